"""Replay a job with some changes, and predict its time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.courses import Course, Times, times_of
from wavelens.analysis.replay.draft import Change, Draft
from wavelens.analysis.replay.graph import Doubt
from wavelens.analysis.replay.job import job_of
from wavelens.analysis.replay.tracks import Track, tracks
from wavelens.analysis.segments.segment import Segment, in_segments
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

    return times_of(in_segments(analysis, recorded))


@figure
def unchanged(segment: Segment) -> Replay:
    done = replay(segment, ())
    # It is kept, so it shares the graph's equal array.
    return replace(done, lengths=done.draft.job.graph.lengths)


@figure
def unchanged_times(analysis: Analysis) -> Times:
    return times_of(in_segments(analysis, lambda segment: unchanged(segment).courses))


def replay(segment: Segment, changes: Sequence[Change], *, is_fix: bool = False, trust: Doubt = Doubt.LIKELY) -> Replay:
    """A fix leaves start-up as it is. Edges in more doubt than `trust` are left out."""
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
    ends = graph.solve(lengths, delays, is_off)
    courses = [
        Course.of(track, *track.replayed(ends, lengths), _host_work_ns(segment, track, lengths))
        for track in tracks(segment)
    ]
    return Replay(draft, lengths, delays, is_off, ends, courses)


def _host_work_ns(segment: Segment, track: Track, lengths: Integers) -> int:
    """Return the host's own work for a track, if it starts with a lead that a longer run would not keep giving it."""
    if not track.gpu or segment.analysis.scope.given:
        return 0
    (frame, own), host = (track.gpu.records.frame, track.gpu.records.own), track.job.host
    steps, called = track.rank.records.host.steps.select(frame.steps), track.rank.records.host.calls.starts
    if len(steps) and (frame.lead_in_ns or segment.cut):
        starts, ends, _ = own.cut(steps.starts, steps.ends)
    elif segment.cut and len(called := called[track.rank.launching]):
        starts, ends, _ = own.cut(called.min(keepdims=True), called.max(keepdims=True))
    else:
        return 0
    rows = host.of_chain(track.chain)
    firsts, lasts = (np.searchsorted(host.times[rows], times, side="right") - 1 for times in (starts, ends))
    passed = np.cumsum(lengths[host.first :][rows])
    return int((passed[lasts] - passed[firsts]).sum())


def scaled(analysis: Analysis, times: Times) -> Times:
    """Scale the recorded times as a change scales the replay's, so that the replay's own small error cancels."""
    before, recorded = unchanged_times(analysis), measured(analysis)
    # A host that ran ahead before the recording, or before a segment, cannot use that lead more than once.
    host_bounds = (ns - max(0, before.host_ns[owner] - before.total_ns) for owner, ns in times.host_ns.items())
    stretch = max(1, max(host_bounds, default=0) / max(1, times.total_ns))
    total_ns = recorded.total_ns * stretch * times.total_ns / max(1, before.total_ns)
    if recorded.step_ns is None or times.step_ns is None:
        return Times(total_ns, None)
    return Times(total_ns, recorded.step_ns * stretch * times.step_ns / max(1, before.step_ns or 1))


def predicted(
    analysis: Analysis, changes: Sequence[Change], *, is_fix: bool = False, trust: Doubt = Doubt.LIKELY
) -> Times:
    courses = in_segments(analysis, lambda segment: replay(segment, changes, is_fix=is_fix, trust=trust).courses)
    return scaled(analysis, times_of(courses))


def after_fix(analysis: Analysis, changes: Sequence[Change]) -> float:
    """Return the job's wall time with a finding's fix."""
    return predicted(analysis, changes, is_fix=True).total_ns
