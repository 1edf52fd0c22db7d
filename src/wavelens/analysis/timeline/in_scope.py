"""Each GPU that has work in scope, with its steady steps and its start-up."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.gaps import Gaps
from wavelens.analysis.timeline.idle import Idle, idle_of
from wavelens.analysis.timeline.records import GpuRecords, RankRecords, rank_records
from wavelens.analysis.timeline.repeats import Repeats, Rhythm, find_repeats
from wavelens.analysis.timeline.steps import step_totals, warm_up_count
from wavelens.analysis.timeline.work import COMPUTE, Activity, GpuId, RankId
from wavelens.model.intervals import Integers, covered_before


@dataclass(frozen=True)
class StartUp:
    """What a GPU pays once, on the capture's own clock."""

    # None if its first step is steady.
    ends_ns: int | None
    # The idle time in which kernels were loaded or compiled, and that before `ends_ns`.
    gap_starts: Integers
    gap_ends: Integers


@dataclass(frozen=True)
class GpuInScope:
    segment: Segment
    rank: RankRecords
    # Its place among the rank's GPUs.
    place: int
    # With the segment's margins.
    loaded: Activity

    @property
    def records(self) -> GpuRecords:
        return self.rank.gpus[self.place]

    @cached_property
    def activity(self) -> Activity:
        """Its windows are cut to the segment's own time."""
        starts, ends, _ = self.records.own.cut(self.loaded.window_starts, self.loaded.window_ends)
        return replace(self.loaded, window_starts=starts, window_ends=ends)

    @property
    def _steady_markers(self) -> dict[int, int]:
        return _steady_markers(self.segment.analysis).get((self.loaded.own.gpu.run, self.loaded.own.gpu.rank), {})

    @cached_property
    def repeats(self) -> Repeats | None:
        work, rhythms = self.loaded.own, _rhythms(self.segment.analysis)
        if len(self.records.frame.steps) or (self.segment.cut and self._steady_markers):
            return None
        if found := find_repeats(work.select(work.ends > self.loaded.window_starts[0]), rhythms.get(work.gpu)):
            rhythms[work.gpu] = found.rhythm
        return found

    @cached_property
    def _loaded_steps(self) -> tuple[Integers, Integers, Integers]:
        """When each steady step starts and stops, and when it was begun. Repeats stand in where none is marked."""
        if repeats := self.repeats:
            starts, ends = repeats.work.starts[repeats.firsts], repeats.work.ends[repeats.stops - 1]
            is_followed = repeats.firsts[1:] == repeats.stops[:-1]
            bounds = (starts[:-1][is_followed], starts[1:][is_followed]) if is_followed.any() else (starts, ends)
            is_steady = bounds[0] >= starts[warm_up_count(repeats.spans_ns.tolist()) * self.records.own.is_opening]
            return bounds[0][is_steady], bounds[1][is_steady], bounds[0][is_steady]
        frame, windows = self.records.frame, (self.loaded.window_starts, self.loaded.window_ends)
        markers = self.rank.host.steps.select(frame.steps)
        is_steady = np.isin(markers.ids, list(self._steady_markers))
        # A step that the scope cuts does not count.
        is_steady &= (
            np.diff(covered_before(*windows, np.array([frame.step_starts, frame.step_ends])), axis=0)[0]
            == frame.step_ends - frame.step_starts
        )
        last_inside = windows[1][np.searchsorted(windows[1], frame.step_ends[is_steady]).clip(max=len(windows[1]) - 1)]
        stops = np.minimum(frame.step_stops[is_steady], last_inside)
        return frame.step_starts[is_steady], stops, markers.starts[is_steady]

    @property
    def steady_steps(self) -> tuple[Integers, Integers]:
        """When each of the segment's own steady steps starts and stops."""
        starts, stops, begun = self._loaded_steps
        return starts[kept := self.records.own.holds(begun)], stops[kept]

    @cached_property
    def steady_ns(self) -> int:
        """When start-up ends. A user who narrows the capture has said which part counts, so it then has none."""
        loaded, own, (starts, _, begun) = self.loaded, self.records.own, self._loaded_steps
        first_marker_ns = min(self._steady_markers.values(), default=0)
        if loaded.own is not loaded.everything:
            steady_ns = 0
        elif len(starts):
            steady_ns = starts[0] * (own.is_opening or first_marker_ns == begun[0])
        else:
            steady_ns = first_marker_ns * (first_marker_ns >= own.till)
        steady_ns = int(np.clip(steady_ns, loaded.window_starts[0], loaded.window_ends[-1]))
        return int(loaded.window_starts[0]) if self.repeats and self._is_other_phase(steady_ns) else steady_ns

    def _is_other_phase(self, loop_ns: int) -> bool:
        """Time before a loop is no start-up if other kernels fill most of it, as a prefill's do before decoding."""
        work, opens = self.loaded.own, self.loaded.window_starts[0]
        is_early = work.starts < loop_ns
        if not is_early.any():
            return False
        is_other = (
            is_early & (work.kinds == COMPUTE) & (work.starts >= opens) & ~np.isin(work.codes, work.codes[~is_early])
        )
        return bool(2 * (work.ends[is_other] - work.starts[is_other]).sum() > loop_ns - opens)

    def gaps(self) -> Gaps:
        return Gaps(self.segment, self.rank, self.place, self.loaded, self.steady_ns)

    @cached_property
    def _from_gaps(self) -> tuple[Idle, StartUp]:
        """The gaps themselves are too large to keep."""
        # What comes less than a turn before the first repeat is the opening of the loop's first turn.
        turn_ns = np.median(self.repeats.spans_ns) if self.repeats else 0
        gaps, has_warm_up = self.gaps(), self.steady_ns - self.loaded.window_starts[0] > turn_ns
        return idle_of(gaps, self.segment.analysis.origin_ns), StartUp(
            self.steady_ns if has_warm_up else None, *gaps.start_up
        )

    @property
    def idle(self) -> Idle:
        return self._from_gaps[0]

    @property
    def start_up(self) -> StartUp:
        return self._from_gaps[1]

    @property
    def lead_in_ns(self) -> int:
        """It is 0 if the scope starts elsewhere than the recording does."""
        frame = self.records.frame
        return frame.lead_in_ns if self.loaded.window_starts[0] == frame.starts[0] else 0


@figure
def gpus_in_scope(segment: Segment) -> dict[GpuId, GpuInScope]:
    # Visiting all segments for this takes less memory before this one's records are fetched.
    _steady_markers(segment.analysis)
    found = (
        GpuInScope(segment, rank, place, gpu.activity)
        for rank in rank_records(segment)
        for place, gpu in enumerate(rank.gpus)
        if gpu.activity
    )
    return {each.records.work.gpu: each for each in found if len(each.activity.window_starts)}


@figure
def lead_ins_ns(analysis: Analysis) -> Counter[RankId]:
    """Return each GPU's, over all its profiler cycles."""

    def own(segment: Segment) -> Counter[RankId]:
        return Counter({gpu: each.lead_in_ns for gpu, each in gpus_in_scope(segment).items()})

    return sum(in_segments(analysis, own), Counter())


@figure
def _steady_markers(analysis: Analysis) -> dict[tuple[int, int | None], dict[int, int]]:
    """By run and rank, the id and start of each step that is in scope, and not warm-up."""
    found: defaultdict[tuple[int, int | None], dict[int, int]] = defaultdict(dict)
    for step in step_totals(analysis):
        if step.is_steady:
            found[step.run, step.rank][step.id] = step.start_ns + analysis.origin_ns
    return found


@figure
def _rhythms(analysis: Analysis) -> dict[GpuId, Rhythm]:
    """Each segment leaves here how it cut a GPU's loop, for the next."""
    return {}
