"""What a replay measures: the stretches of each GPU's time that are in scope, and its steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.job import Job, job_of
from wavelens.analysis.replay.launches import GpuNodes, RankNodes
from wavelens.analysis.segments.segment import Segment
from wavelens.analysis.timeline.host import HostThreads, Spans
from wavelens.analysis.timeline.in_scope import gpus_in_scope
from wavelens.analysis.timeline.steps import step_ids
from wavelens.analysis.timeline.work import COMMUNICATION, RankId
from wavelens.model.intervals import Integers, covered_before, intersection, is_among, merged


@dataclass(frozen=True)
class Track:
    """One GPU with the chain that drives it, or that chain alone if there is no GPU work. Times are as recorded."""

    job: Job
    rank: RankNodes
    chain: int
    gpu: GpuNodes | None
    starts: Integers
    ends: Integers
    # For each stretch, when the host was done with it, or its start if that is not known.
    host_ends: Integers
    # Of the steady steps.
    step_starts: Integers
    step_stops: Integers

    @property
    def id(self) -> RankId:
        return self.gpu.records.work.gpu if self.gpu else self.rank.records.host.rank

    @cached_property
    def _by_end(self) -> tuple[Integers, Integers, Integers]:
        assert self.gpu
        ends = self.gpu.records.work.ends
        if (ends[:-1] <= ends[1:]).all():
            return ends, self.gpu.nodes, ends
        order = np.argsort(ends, kind="stable")
        return ends[order], self.gpu.nodes[order], np.maximum.accumulate(ends)

    def replayed(self, ends: Integers, lengths: Integers) -> tuple[Integers, Integers, Integers]:
        """Given each node's end and length, return the starts and ends of its stretches, and the steps' lengths."""
        starts, stops, step_starts, step_stops = np.split(
            self.moments(np.concatenate([self.starts, self.ends, self.step_starts, self.step_stops]), ends, lengths),
            np.cumsum([len(self.starts), len(self.ends), len(self.step_starts)]),
        )
        # A stretch ends when both its GPU work and its host work have.
        later = np.maximum(self._on_host(self.host_ends, ends) - stops, 0) * (self.host_ends > self.starts)
        # The last step of a stretch ends with it.
        is_last = np.isin(self.step_stops, self.ends)
        step_stops[is_last] += later[np.searchsorted(self.ends, self.step_stops[is_last])]
        return starts, np.maximum(stops + later, starts), step_stops - step_starts

    def _on_host(self, times: Integers, ends: Integers) -> Integers:
        host = self.job.host
        rows = host.of_chain(self.chain)
        zero = host.times[rows.start]
        return np.asarray(np.rint(np.interp(times - zero, host.times[rows] - zero, ends[host.first :][rows])), np.int64)

    def moments(self, times: Integers, ends: Integers, lengths: Integers) -> Integers:
        """Return when the replay gets as far as the recording had at each of some times."""
        on_host = self._on_host(times, ends)
        if not self.gpu:
            return on_host
        work, nodes = self.gpu.records.work, self.gpu.nodes
        recorded, by_end, reach = self._by_end
        done, begun = np.searchsorted(recorded, times, side="right"), np.searchsorted(work.starts, times)
        reached = np.maximum.accumulate(ends[by_end])
        before = np.where(done > 0, reached[done - 1], 0)
        following = np.minimum(begun, len(nodes) - 1)
        is_collective = work.kinds[following] == COMMUNICATION
        resumes = np.where(
            is_collective, ends[nodes[following] - 1], ends[nodes[following]] - lengths[nodes[following]]
        )
        # In a gap, it is where the host has got to, but after the work before the gap and not after the next.
        idle = np.maximum(before, np.where(begun < len(nodes), np.minimum(on_host, resumes), on_host))
        # Inside some work, it is as far from the next end, in proportion.
        coming = np.minimum(done, len(nodes) - 1)
        since = np.where(done > 0, recorded[done - 1], work.starts[0])
        earlier = np.where(done > 0, before, ends[nodes[0]] - lengths[nodes[0]])
        running = earlier + np.rint(
            (reached[coming] - earlier) * ((times - since) / np.maximum(recorded[coming] - since, 1))
        ).astype(np.int64)
        is_end, is_start = (done > 0) & (recorded[done - 1] == times), work.starts[following] == times
        is_inside = (begun > 0) & (reach[begun - 1] > times)
        return np.asarray(np.select([is_end, is_start, is_inside], [before, resumes, running], idle))


@figure
def tracks(segment: Segment) -> list[Track]:
    if not (job := job_of(segment)):
        return []
    analysis, in_scope = segment.analysis, gpus_in_scope(segment)
    if not job.gpus:
        return [track for rank in job.ranks if (track := _host_track(analysis, job, rank))]
    is_whole = analysis.scope.marker is None and not analysis.scope.has_times
    found = []
    for gpu in job.gpus:
        if not (chosen := in_scope.get(gpu.records.work.gpu)):
            continue
        host, frame = gpu.rank.records.host, gpu.records.frame
        starts, ends = chosen.loaded.window_starts, chosen.loaded.window_ends
        host_ends = starts
        if is_whole and len(frame.steps):
            last_steps = frame.steps[np.maximum(np.searchsorted(frame.step_starts, ends) - 1, 0)]
            host_ends = np.minimum(host.steps.ends[last_steps], ends)
        elif is_whole and len(starts) == 1:
            starts, ends, host_ends = _with_loop_edges(host, starts, ends, has_lead_in=bool(frame.lead_in_ns))
        starts, stops, rows = gpu.records.own.cut(starts, ends)
        # The host need not be done where a stretch is only cut.
        host_ends = np.where(stops < ends[rows], starts, host_ends[rows])
        found.append(Track(job, gpu.rank, gpu.chain, gpu, starts, stops, host_ends, *chosen.steady_steps))
    return found


def _with_loop_edges(host: HostThreads, starts: Integers, ends: Integers, *, has_lead_in: bool) -> tuple[Integers, ...]:
    """With no steps, take in the host work that opens the loop's first turn and closes its last.

    That is whatever also occurs while the GPU works. Setting up and tearing down do not. Return a `Track`'s `starts`,
    `ends` and `host_ends`.
    """
    first, last = int(starts[0]), int(ends[0])
    opens, closes = first, first
    for spans in (host.sources, host.operators):
        is_inside = (spans.starts >= first) & (spans.ends <= last)
        counts = np.bincount(spans.codes[is_inside], minlength=len(spans.names))[spans.codes]
        longest = np.zeros(len(spans.names), np.int64)
        np.maximum.at(longest, spans.codes[is_inside], (spans.ends - spans.starts)[is_inside])
        recurs = (counts > 0) & (spans.ends - spans.starts <= 2 * longest[spans.codes])
        two_turns_ns = 2 * (last - first) / (counts + 1)
        opens = min(opens, spans.starts[recurs & (first - spans.starts <= two_turns_ns)].min(initial=first))
        closes = max(closes, spans.ends[recurs & (spans.ends - last <= two_turns_ns)].max(initial=first))
    return np.array([first if has_lead_in else opens]), np.array([max(last, closes)]), np.array([closes])


def _host_track(analysis: Analysis, job: Job, rank: RankNodes) -> Track | None:
    scope, host = analysis.scope, rank.records.host
    if scope.rank not in (None, host.rank.rank):
        return None
    steps: Spans = host.steps.select(is_among(host.steps.ids, step_ids(analysis).every))
    starts, ends = merged(steps.starts, steps.ends) if len(steps) else np.array([rank.records.extent_ns]).T
    if len(steps) and scope.step is None:
        cycles = np.flatnonzero(np.diff(np.searchsorted(host.pauses.ends, starts, side="right"), prepend=-1))
        starts, ends = starts[cycles], ends[np.append(cycles[1:] - 1, -1)]
    if scope.marker is not None:
        marked = analysis.database.arrays(f"SELECT start_ns, end_ns FROM chosen_marker WHERE {host.rank.condition}")
        starts, ends, _ = intersection(starts, ends, *merged(*marked))
    if scope.has_times:
        starts, ends, _ = intersection(starts, ends, *np.array([scope.bounds_ns(analysis.origin_ns)]).T)
    # A step that the scope cuts does not count.
    covered = covered_before(starts, ends, steps.ends) - covered_before(starts, ends, steps.starts)
    is_steady = is_among(steps.ids, step_ids(analysis).steady)
    steady = steps.select(is_steady & (covered == steps.ends - steps.starts))
    steady = steady.select(np.argsort(steady.starts))
    return (
        Track(job, rank, rank.first_chain, None, starts, ends, starts, steady.starts, steady.ends)
        if len(starts)
        else None
    )
