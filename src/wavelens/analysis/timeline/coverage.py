"""How much of some stretches of time a GPU was busy."""

from collections.abc import Mapping

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.work import GpuId, work_by_gpu
from wavelens.model.intervals import Integers, covered_before, merged


def busy_ns(
    analysis: Analysis, stretches: Mapping[GpuId, tuple[Integers, Integers]], kind: int | None = None
) -> dict[GpuId, Integers]:
    """For each of a GPU's stretches, return the time in which it ran any work, or work of one kind."""
    totals = {gpu: np.zeros(len(starts), np.int64) for gpu, (starts, _) in stretches.items()}

    def add(segment: Segment) -> None:
        for gpu, work in work_by_gpu(segment.database.whole).items():
            if gpu in stretches:
                chosen = work if kind is None else work.select(work.kinds == kind)
                busy, (starts, ends, rows) = merged(chosen.starts, chosen.ends), segment.own(gpu).cut(*stretches[gpu])
                totals[gpu][rows] += covered_before(*busy, ends) - covered_before(*busy, starts)

    in_segments(analysis, add)
    return totals
