"""Time the repeats of each GPU that has no marked steps. They are found in all its kernels, a byte or two for each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.records import gpus_with_work
from wavelens.analysis.timeline.repeats import Repeats, find_repeats
from wavelens.analysis.timeline.steps import Quantiles, warm_up_count
from wavelens.analysis.timeline.work import GpuId, KnownKernel, Work
from wavelens.model.intervals import Integers

_OPENING_KERNELS = 4


@dataclass(frozen=True)
class RepeatTotals:
    """What stands in for step times where no marker names the steps."""

    count: int
    warm_up: int
    dispatches: int
    period: Quantiles
    kernel: Quantiles
    starts_with: list[str]
    rank: int | None
    device: int | None


@dataclass(frozen=True)
class Loop:
    """One GPU's repeats."""

    starts: Integers
    ends: Integers
    # For each but the last, whether the next follows at once.
    is_followed: np.ndarray
    totals: RepeatTotals

    @property
    def steady_steps(self) -> Integers:
        """Three rows: when each starts, stops, and again starts."""
        starts, followed = self.starts, self.is_followed
        starts, stops = (starts[:-1][followed], starts[1:][followed]) if followed.any() else (starts, self.ends)
        return np.array([starts, stops, starts])[:, starts >= self.starts[self.totals.warm_up]]


def loops_of(analysis: Analysis, gpus: Set[GpuId]) -> dict[GpuId, Loop]:
    def kernels_of(segment: Segment) -> Iterator[Work]:
        for _, gpu, activity in gpus_with_work(segment):
            if (work := activity.own).gpu in gpus:
                is_chosen = (work.codes >= 0) & (work.ends > activity.window_starts[0])
                yield work.select(is_chosen & gpu.own.holds(work.starts))

    pieces: defaultdict[GpuId, list[Integers]] = defaultdict(list)
    for work in from_segments(analysis, kernels_of) if gpus else ():
        kernels = work.kernels
        pieces[work.gpu].append(work.codes.astype(np.min_scalar_type(len(kernels))))
    codes = {gpu: np.concatenate(pieces.pop(gpu)) for gpu in list(pieces)}
    repeats = {gpu: found for gpu, own in codes.items() if (found := find_repeats(own, kernels))}

    # For each repeat's first and last kernel: its start or end, and all the kernel time up to there.
    edges: defaultdict[GpuId, tuple[list[Integers], list[Integers]]] = defaultdict(lambda: ([], []))
    passed, passed_ns = Counter[GpuId](), Counter[GpuId]()
    for work in from_segments(analysis, kernels_of) if repeats else ():
        if found := repeats.get(gpu := work.gpu):
            running = passed_ns[gpu] + np.append(0, np.cumsum(work.ends - work.starts))
            firsts, lasts = (
                rows[(rows >= 0) & (rows < len(work.codes))]
                for rows in (found.firsts - passed[gpu], found.stops - 1 - passed[gpu])
            )
            edges[gpu][0].append(np.array([work.starts[firsts], running[firsts]]))
            edges[gpu][1].append(np.array([work.ends[lasts], running[lasts + 1]]))
            passed[gpu], passed_ns[gpu] = passed[gpu] + len(work.codes), int(running[-1])
    return {
        gpu: _loop(gpu, found, codes[gpu], kernels, *(np.concatenate(side, axis=1) for side in edges[gpu]))
        for gpu, found in repeats.items()
    }


def _loop(
    gpu: GpuId, repeats: Repeats, codes: Integers, kernels: list[KnownKernel], firsts: Integers, lasts: Integers
) -> Loop:
    starts, ends, (spans_ns, kernel_ns) = firsts[0], lasts[0], lasts - firsts
    warm_up, is_followed = warm_up_count(spans_ns.tolist()), repeats.firsts[1:] == repeats.stops[:-1]
    periods = np.diff(starts)[is_followed][warm_up:]
    opening = codes[repeats.firsts[warm_up] : repeats.stops[warm_up]][:_OPENING_KERNELS]
    totals = RepeatTotals(
        count=len(starts),
        warm_up=warm_up,
        dispatches=int(np.median((repeats.stops - repeats.firsts)[warm_up:])),
        period=Quantiles.of(periods if len(periods) else spans_ns),
        kernel=Quantiles.of(kernel_ns[warm_up:]),
        starts_with=[kernels[code].label for code in opening],
        rank=gpu.rank,
        device=gpu.device,
    )
    return Loop(starts, ends, is_followed, totals)
