"""Estimate what the profiler itself cost the host."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.host.recording_cost import unprofiled, unprofiled_by_count
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.replay.draft import Change
from wavelens.analysis.replay.fixes import FasterHost, NoProfiler
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.prediction import after_fix, measured, predicted
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.records import rank_records
from wavelens.model.intervals import Integers, is_inside, merged

# Operators that only relabel a tensor, those that do little but call one of them, and those that only allocate.
_RELABELLING = r"^aten::(as_strided|view|_reshape_alias|_unsafe_view|alias|resolve_conj|resolve_neg)$"
_WRAPPING = r"^aten::(transpose|slice|select|expand|permute|squeeze|unsqueeze)$"
_ALLOCATING = r"^aten::empty(_strided)?$"
# The most that they take without a profiler.
_RELABELLING_NS, _ALLOCATING_NS = 1_000, 3_000
_FEWEST_SAMPLES = 20
# From this share of the run, predictions are also given without the profiler.
_NOTABLE = 0.05
# Where the median step takes this many times as long as a quick one, it holds a chore that not every step has.
_UNEVEN = 1.3


@dataclass(frozen=True)
class UsualSteps:
    unprofiled_ns: float
    traced_ns: float


@dataclass(frozen=True)
class Overhead:
    # For each operator, where operators that do nothing show it.
    operator_ns: float | None
    # The wall time that the job would lose without it.
    total_ns: float
    # What takes it out of a replay.
    change: Change


@figure
def overhead_of(analysis: Analysis) -> Overhead | None:
    """A step time from a run without the profiler is better evidence than the operators are."""
    if not outline(analysis):
        return None
    recorded, threads, operator_ns = measured(analysis), host_threads(analysis), None
    change: Change | None = None
    if (usual := usual_steps(analysis)) and recorded.step_ns:
        if (cost_ns := usual.traced_ns - usual.unprofiled_ns) > 0:
            change = unprofiled(threads, cost_ns) if threads else _host_pace_for(analysis, recorded.step_ns - cost_ns)
    elif (operator_ns := _operator_cost_ns(analysis)) > 0:
        change = unprofiled_by_count(threads, operator_ns) if threads else NoProfiler(operator_ns)
    return Overhead(operator_ns, recorded.total_ns - after_fix(analysis, [change]), change) if change else None


@figure
def usual_steps(analysis: Analysis) -> UsualSteps | None:
    """Our recorder timed other steps than it traced, and a chore in every other step can tip either median."""
    if not (job := outline(analysis)) or not len(traced := job.steps_ns):
        return None
    if stated_ns := analysis.hints.unprofiled_step_ns:
        return UsualSteps(stated_ns, float(np.median(traced)))
    if analysis.scope.step is not None or not analysis.database.has_rows("unprofiled_steps"):
        return None
    timed = analysis.database.column("SELECT duration_ns FROM unprofiled_steps")
    middle, quick = (UsualSteps(*(float(np.quantile(each, at)) for each in (timed, traced))) for at in (0.5, 0.25))
    is_uneven = max(middle.traced_ns / quick.traced_ns, middle.unprofiled_ns / quick.unprofiled_ns) > _UNEVEN
    return quick if is_uneven else middle


def _operator_cost_ns(analysis: Analysis) -> float:
    def median_ns(pattern: str) -> float | None:
        def own_lengths(segment: Segment) -> Iterator[Integers]:
            for rank in rank_records(segment):
                operators = rank.host.operators
                yield (operators.ends - operators.starts)[operators.named(pattern) & rank.own.holds(operators.starts)]

        lengths = np.concatenate([np.zeros(0), *from_segments(analysis, own_lengths)])
        return float(np.median(lengths)) if len(lengths) >= _FEWEST_SAMPLES else None

    if (inner_ns := median_ns(_RELABELLING)) is None:
        return (median_ns(_ALLOCATING) or 0) - _ALLOCATING_NS
    # An operator's own record shows only the cost inside it. What a wrapper adds has the rest, and some real work.
    outer_ns = median_ns(_WRAPPING)
    return (inner_ns if outer_ns is None else max(outer_ns, inner_ns) / 2) - _RELABELLING_NS


def share_of_idle(analysis: Analysis, operator_ns: float) -> float:
    """Return how much of the idle time the operators that began in it would explain, at this cost each."""

    def counts(segment: Segment) -> Iterator[int]:
        for track in tracks(segment):
            if track.gpu:
                work, starts = track.gpu.records.work, track.rank.records.host.operators.starts + round(operator_ns / 2)
                is_busy = is_inside(*merged(work.starts, work.ends), starts)
                yield int((~is_busy & is_inside(track.starts, track.ends, starts)).sum())

    return sum(from_segments(analysis, counts)) * operator_ns / max(1, timelines(analysis).total.idle_ns)


def notable_overhead(analysis: Analysis) -> Overhead | None:
    overhead = overhead_of(analysis)
    return overhead if overhead and overhead.total_ns > _NOTABLE * measured(analysis).total_ns else None


def _host_pace_for(analysis: Analysis, step_ns: float) -> FasterHost:
    """Find the slowest host with which a step takes no longer than this."""
    low, high = 0.0, 1.0
    for _ in range(7):
        middle = (low + high) / 2
        is_slow = (predicted(analysis, [FasterHost(middle)], is_fix=True).step_ns or 0) > step_ns
        low, high = (low, middle) if is_slow else (middle, high)
    return FasterHost((low + high) / 2)
