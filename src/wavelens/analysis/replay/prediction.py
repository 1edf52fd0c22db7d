"""Replay a job with some changes, and predict its time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.courses import Course, Times, times_of
from wavelens.analysis.replay.draft import Change, Draft
from wavelens.analysis.replay.graph import Doubt
from wavelens.analysis.replay.job import job_of
from wavelens.analysis.replay.lags import Lags, lags_of, pin_past
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.tracks import Track, tracks
from wavelens.analysis.segments.segment import Result, Segment, in_segments
from wavelens.analysis.timeline.in_scope import lead_ins_ns
from wavelens.model.intervals import Integers


@dataclass(frozen=True)
class Replay:
    """Of one segment."""

    draft: Draft
    # The graph's arguments and its result.
    lengths: Integers
    delays: Integers
    is_off: np.ndarray
    ends: Integers
    # For each node, whether an earlier segment decided its time. None if none did.
    is_past: np.ndarray | None
    courses: list[Course]


@figure
def measured(analysis: Analysis) -> Times:
    """Return the time that was recorded, over the same stretches as a replay's."""

    def recorded(segment: Segment) -> list[Course]:
        return [
            Course.of(
                each, each.starts - each.rank.zero_ns, each.ends - each.rank.zero_ns, each.step_stops - each.step_starts
            )
            for each in tracks(segment)
        ]

    times, job = times_of(in_segments(analysis, recorded)), outline(analysis)
    # An unmarked step that spans a cut is in no segment's replay.
    return replace(times, step_ns=float(job.steps_ns.mean())) if job and len(job.steps_ns) else times


@figure
def unchanged(segment: Segment) -> Replay:
    done = _replay(segment, (), {}, is_fix=False, trust=Doubt.LIKELY)
    # It is kept, so it shares the graph's equal array.
    return replace(done, lengths=done.draft.job.graph.lengths)


@figure
def unchanged_times(analysis: Analysis) -> Times:
    return times_of(in_segments(analysis, lambda segment: unchanged(segment).courses))


def replays(
    analysis: Analysis,
    changes: Sequence[Change],
    read: Callable[[Replay], Result],
    *,
    is_fix: bool = False,
    trust: Doubt = Doubt.LIKELY,
) -> list[Result]:
    """Return what is read from each segment's replay.

    A fix leaves start-up as it is. Edges in more doubt than `trust` are left out.
    """
    lags: Lags = {}

    def go_on(segment: Segment) -> Result:
        done = _replay(segment, changes, lags, is_fix=is_fix, trust=trust)
        lags.clear()
        lags.update(lags_of(done.draft.job, done.ends) if segment.cut else {})
        return read(done)

    return in_segments(analysis, go_on)


def _replay(segment: Segment, changes: Sequence[Change], earlier: Lags, *, is_fix: bool, trust: Doubt) -> Replay:
    job = job_of(segment)
    assert job
    draft, graph = Draft(segment, job), job.graph
    for change in changes:
        change.apply(draft)
    is_kept = job.is_lead_in | job.is_start_up if is_fix else job.is_lead_in
    lengths, delays = draft.finished_lengths(is_kept), draft.finished_delays(is_kept)
    is_off = (draft.is_off & ~is_kept[graph.edges.targets]) | (graph.edges.doubts > trust)
    if (delays < 0).any():
        # Work that overlapped the work before it still cannot end before that does.
        delays = np.where(delays < 0, np.maximum(delays, -lengths + np.minimum(graph.lengths + delays, 0)), delays)
    is_past = None
    if earlier:
        is_past = pin_past(job, earlier, lengths, delays := delays.copy())
        is_off |= is_past[graph.edges.targets]
    ends = graph.solve(lengths, delays, is_off)
    courses = [
        Course.of(track, *track.replayed(ends, lengths), _host_work_ns(segment, track, lengths))
        for track in tracks(segment)
    ]
    return Replay(draft, lengths, delays, is_off, ends, is_past, courses)


def _host_work_ns(segment: Segment, track: Track, lengths: Integers) -> int:
    """Return the host's own work in the steps of a GPU that has a lead-in."""
    if not track.gpu or segment.analysis.scope.given or not lead_ins_ns(segment.analysis)[track.id]:
        return 0
    host, steps = track.job.host, track.rank.records.host.steps.select(track.gpu.records.frame.steps)
    starts, ends, _ = track.gpu.records.own.cut(steps.starts, steps.ends)
    rows = host.of_chain(track.chain)
    firsts, lasts = (np.searchsorted(host.times[rows], times, side="right") - 1 for times in (starts, ends))
    passed = np.cumsum(lengths[host.first :][rows])
    return int((passed[lasts] - passed[firsts]).sum())


def scaled(analysis: Analysis, times: Times) -> Times:
    """Scale the recorded times as a change scales the replay's, so that the replay's own small error cancels."""
    before, recorded = unchanged_times(analysis), measured(analysis)
    # A host that ran ahead before the recording would lose that lead in a longer run.
    host_bounds = (ns - max(0, before.host_ns[owner] - before.total_ns) for owner, ns in times.host_ns.items())
    stretch = max(1, max(host_bounds, default=0) / max(1, times.total_ns))
    ratio = times.total_ns / max(1, before.total_ns)
    step_ratio = ratio if times.step_ns is None else times.step_ns / max(1, before.step_ns or 1)
    step_ns = None if recorded.step_ns is None else recorded.step_ns * stretch * step_ratio
    return Times(recorded.total_ns * stretch * ratio, step_ns)


def predicted(
    analysis: Analysis, changes: Sequence[Change], *, is_fix: bool = False, trust: Doubt = Doubt.LIKELY
) -> Times:
    courses = replays(analysis, changes, lambda done: done.courses, is_fix=is_fix, trust=trust)
    return scaled(analysis, times_of(courses))


def after_fix(analysis: Analysis, changes: Sequence[Change]) -> float:
    """Return the job's wall time with a finding's fix."""
    return predicted(analysis, changes, is_fix=True).total_ns
