"""Each GPU that has work in scope, with its steady steps and its start-up."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.gaps import Gaps
from wavelens.analysis.timeline.idle import Idle, idle_of
from wavelens.analysis.timeline.records import GpuRecords, RankRecords, gpus_with_work
from wavelens.analysis.timeline.steady import Steady, steady_states
from wavelens.analysis.timeline.work import Activity, GpuId, RankId
from wavelens.model.intervals import Integers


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
    records: GpuRecords
    # With the segment's margins.
    loaded: Activity

    @property
    def steady(self) -> Steady:
        return steady_states(self.segment.analysis)[self.records.work.gpu]

    @cached_property
    def activity(self) -> Activity:
        """Its windows are cut to the segment's own time."""
        starts, ends, _ = self.records.own.cut(self.loaded.window_starts, self.loaded.window_ends)
        return replace(self.loaded, window_starts=starts, window_ends=ends)

    @property
    def steady_steps(self) -> tuple[Integers, Integers]:
        """When each of the segment's own steady steps starts and stops. A repeat can be too long for the margin."""
        steady = self.steady
        kept = self.records.own.holds(steady.begun) & (steady.step_stops <= self.records.frame.ends[-1])
        return steady.step_starts[kept], steady.step_stops[kept]

    @property
    def steady_ns(self) -> int:
        """When start-up ends, as far as the segment shows it."""
        return int(np.clip(self.steady.since_ns, self.loaded.window_starts[0], self.loaded.window_ends[-1]))

    def gaps(self) -> Gaps:
        return Gaps(self.segment, self.rank, self.records, self.loaded, self.steady_ns)

    @cached_property
    def _from_gaps(self) -> tuple[Idle, StartUp]:
        """The gaps themselves are too large to keep."""
        gaps, ends_ns = self.gaps(), self.steady_ns if self.steady.has_warm_up else None
        return idle_of(gaps, self.segment.analysis.origin_ns), StartUp(ends_ns, *gaps.start_up)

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
    return {gpu.work.gpu: GpuInScope(segment, rank, gpu, loaded) for rank, gpu, loaded in gpus_with_work(segment)}


@figure
def lead_ins_ns(analysis: Analysis) -> Counter[RankId]:
    """Return each GPU's, over all its profiler cycles."""

    def own(segment: Segment) -> Counter[RankId]:
        return Counter({gpu: each.lead_in_ns for gpu, each in gpus_in_scope(segment).items()})

    return sum(in_segments(analysis, own), Counter())
