"""Each GPU's steady steps in the whole capture, and where its start-up ends. Repeats stand in for unmarked steps."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.loops import Loop, loops_of
from wavelens.analysis.timeline.records import gpus_with_work
from wavelens.analysis.timeline.steps import step_ids
from wavelens.analysis.timeline.work import COMPUTE, COPY_KINDS, GpuId
from wavelens.model.intervals import Integers, covered_before, is_among


@dataclass(frozen=True)
class Steady:
    step_starts: Integers
    step_stops: Integers
    # When each step was begun, which for a marked one is on the host.
    begun: Integers
    # When start-up ends, or 0. A user who narrows the capture has said which part counts, so it then has none.
    since_ns: int
    # What comes less than a turn before the first repeat is only the opening of the loop's first turn.
    has_warm_up: bool
    loop: Loop | None


@figure
def steady_states(analysis: Analysis) -> dict[GpuId, Steady]:
    """Return one for each GPU that has work in scope."""
    steady_ids = step_ids(analysis).steady
    opens: dict[GpuId, int] = {}
    marked: defaultdict[GpuId, list[Integers]] = defaultdict(list)
    for gpu, opens_ns, steps in from_segments(analysis, lambda segment: _marked_steps(segment, steady_ids)):
        opens.setdefault(gpu, opens_ns)
        if steps is not None:
            marked[gpu].append(steps)
    loops, found = loops_of(analysis, opens.keys() - marked.keys()), {}
    is_whole = not analysis.database.is_narrowed
    filled = _filled_before_loops(analysis, opens, loops) if is_whole else set()
    for gpu in sorted(opens, key=GpuId.order):
        opens_ns, loop = opens[gpu], loops.get(gpu)
        starts, stops, begun = (
            loop.steady_steps if loop else np.concatenate([np.zeros((3, 0), np.int64), *marked[gpu]], axis=1)
        )
        since_ns = int(starts[0]) if len(starts) and is_whole and gpu not in filled else 0
        turn_ns = np.median(loop.ends - loop.starts) if loop else 0
        found[gpu] = Steady(starts, stops, begun, since_ns, bool(since_ns and since_ns - opens_ns > turn_ns), loop)
    return found


def _marked_steps(segment: Segment, steady_ids: Integers) -> Iterator[tuple[GpuId, int, Integers | None]]:
    """Yield each GPU, when its scope opens, and the first three fields of `Steady` if it has marked steps."""
    for rank, gpu, activity in gpus_with_work(segment):
        frame, windows = gpu.frame, (activity.window_starts, activity.window_ends)
        markers = rank.host.steps.select(frame.steps)
        is_steady = is_among(markers.ids, steady_ids) & gpu.own.holds(markers.starts)
        # A step that the scope cuts does not count.
        is_steady &= (
            np.diff(covered_before(*windows, np.array([frame.step_starts, frame.step_ends])), axis=0)[0]
            == frame.step_ends - frame.step_starts
        )
        last_inside = windows[1][np.searchsorted(windows[1], frame.step_ends).clip(max=len(windows[1]) - 1)]
        steps = np.array([frame.step_starts, np.minimum(frame.step_stops, last_inside), markers.starts])
        yield gpu.work.gpu, int(windows[0][0]), steps[:, is_steady] if len(markers) else None


def _filled_before_loops(analysis: Analysis, opens: dict[GpuId, int], loops: dict[GpuId, Loop]) -> set[GpuId]:
    """Return the GPUs whose time before their loop is mostly in kernels that never run in it.

    That is no start-up: a prefill comes so before decoding.
    """
    begins = {
        gpu: int(start) for gpu, loop in loops.items() for start in loop.steady_steps[0, :1] if start > opens[gpu]
    }

    def by_code(segment: Segment) -> Iterator[tuple[GpuId, np.ndarray]]:
        for _, records, _ in gpus_with_work(segment):
            if (gpu := (work := records.work).gpu) in begins:
                is_early = (work.starts >= opens[gpu]) & (work.starts < begins[gpu]) & records.own.holds(work.starts)
                early_ns = (work.ends - work.starts) * (is_early & (work.kinds == COMPUTE))
                codes, count = work.codes + len(COPY_KINDS), len(work.kernels) + len(COPY_KINDS)
                yield (
                    gpu,
                    np.array([np.bincount(codes, each, count) for each in (early_ns, work.starts >= begins[gpu])]),
                )

    sums: dict[GpuId, np.ndarray] = {}
    for gpu, some in from_segments(analysis, by_code) if begins else ():
        sums[gpu] = sums.get(gpu, 0) + some
    return {
        gpu
        for gpu, (early_ns, later_runs) in sums.items()
        if 2 * early_ns[later_runs == 0].sum() > begins[gpu] - opens[gpu]
    }
