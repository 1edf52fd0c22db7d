"""The figures that come from walking each GPU's timeline. One walk gives them all, since fetching it is the cost."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.breakdown import (
    Breakdown,
    breakdown_of,
    busy_profile,
    busy_so_far,
    exposed_in_start_up_ns,
)
from wavelens.analysis.timeline.culprits import Cause
from wavelens.analysis.timeline.devices import Device, device_of
from wavelens.analysis.timeline.fusion import KernelRun, merged_runs, small_kernel_runs
from wavelens.analysis.timeline.idle import Idle, summed_idle
from wavelens.analysis.timeline.in_scope import gpus_in_scope, lead_ins_ns
from wavelens.analysis.timeline.loops import RepeatTotals
from wavelens.analysis.timeline.steady import steady_states
from wavelens.analysis.timeline.work import COMMUNICATION, COPIES, GpuId
from wavelens.model.intervals import Integers
from wavelens.runtime.shaping import FLATTENED, HIDDEN, in_json


@dataclass(frozen=True)
class GpuTime:
    gpu: GpuId = field(metadata=FLATTENED)
    device: Device = field(metadata=HIDDEN)
    # From the capture's origin.
    start_ns: int
    breakdown: Breakdown = field(metadata=FLATTENED)
    # From `busy_profile`.
    profile: list[list[float]] = field(metadata=HIDDEN)
    idle: Idle = field(metadata=HIDDEN)

    @in_json
    def name(self) -> str | None:
        return self.device.name


@dataclass(frozen=True)
class Timelines:
    """Times are summed over the GPUs."""

    gpus: list[GpuTime]
    total: Breakdown
    idle: Idle
    lead_in_ns: int
    start_up_ns: int
    start_up_copies_ns: int
    start_up_communication_ns: int
    repeats: RepeatTotals | None
    small_kernel_runs: list[KernelRun]

    @property
    def steady_ns(self) -> int:
        """The span without start-up."""
        return max(1, self.total.span_ns - max(self.start_up_ns, self.idle.causes[Cause.START_UP]))

    def share(self, ns: float) -> float:
        """Return a time as a fraction of the span."""
        return ns / max(1, self.total.span_ns)


class _Walked(NamedTuple):
    """One GPU in one segment."""

    start_ns: int
    breakdown: Breakdown
    busy: Integers
    idle: Idle
    runs: list[KernelRun]
    # The three of `Timelines`, from `start_up_ns` on.
    paid_once_ns: tuple[int, ...]


@figure
def timelines(analysis: Analysis) -> Timelines:
    walks: defaultdict[GpuId, list[_Walked]] = defaultdict(list)
    for gpu, walked in from_segments(analysis, _walk):
        walks[gpu].append(walked)
    gpus, repeats = [], [each.loop.totals for each in steady_states(analysis).values() if each.loop]
    for gpu in sorted(walks, key=GpuId.order):
        starts, breakdowns, busy, idle, *_ = zip(*walks[gpu], strict=True)
        parts = Breakdown.summed(breakdowns), busy_profile(busy), summed_idle(idle)
        gpus.append(GpuTime(gpu, device_of(analysis, gpu), starts[0] - analysis.origin_ns, *parts))
    everything = [each for some in walks.values() for each in some]
    start_up, copies, communication = (sum(each.paid_once_ns[at] for each in everything) for at in range(3))
    return Timelines(
        gpus,
        Breakdown.summed([gpu.breakdown for gpu in gpus]),
        summed_idle([gpu.idle for gpu in gpus]),
        lead_ins_ns(analysis).total(),
        start_up,
        copies,
        communication,
        max(repeats, key=lambda each: each.count * each.dispatches, default=None),
        merged_runs([run for each in everything for run in each.runs]),
    )


def _walk(segment: Segment) -> Iterator[tuple[GpuId, _Walked]]:
    for gpu, each in gpus_in_scope(segment).items():
        activity, own, start_ns = each.activity, each.records.own, int(each.activity.window_starts[0])
        paid_once_ns = (
            int(np.diff(activity.in_scope(np.array([start_ns, each.steady_ns])))[0]),
            *(exposed_in_start_up_ns(activity, each.steady_ns, kind) for kind in (COPIES, COMMUNICATION)),
        )
        times = breakdown_of(activity), busy_so_far(activity), each.idle
        yield gpu, _Walked(start_ns, *times, small_kernel_runs(activity.own, own), paid_once_ns)
