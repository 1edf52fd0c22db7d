"""Tell steps that grow steadily longer from steps that only vary."""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.timeline.coverage import busy_ns
from wavelens.analysis.timeline.steps import phase_totals
from wavelens.analysis.timeline.work import GpuId

_FEWEST_STEPS, _GROWTH = 4, 1.5
# Steps on a CPU vary more, and a few can grow by chance.
_FEWEST_ON_HOST = 10
# The correlation between a step's place and its length. One lasting jump reaches it too.
_STEADY = 0.7


@dataclass(frozen=True)
class Drift:
    steps: int
    first_ns: float
    last_ns: float
    # All the time beyond that of the first steps.
    excess_ns: int
    # Most of the growth is GPU work.
    is_on_gpu: bool


@figure
def drift_of(analysis: Analysis) -> Drift | None:
    """A serving engine's steps differ by their batches, so they are not judged."""
    if not (job := outline(analysis)) or len(phase_totals(analysis)) > 1:
        return None
    owner, track = next(iter(job.tracks.items()))
    lengths = track.step_stops - track.step_starts
    if len(lengths) < (_FEWEST_STEPS if job.gpus else _FEWEST_ON_HOST):
        return None
    edge = max(2, len(lengths) // 10)
    first, last = float(np.median(lengths[:edge])), float(np.median(lengths[-edge:]))
    if last < _GROWTH * first or np.corrcoef(np.arange(len(lengths)), lengths)[0, 1] < _STEADY:
        return None
    # One late jump is a stall, and not a drift.
    if np.median(lengths[len(lengths) // 2 :]) < first + (last - first) / 4:
        return None
    is_on_gpu = False
    if isinstance(owner, GpuId):
        busy = busy_ns(analysis, {owner: (track.step_starts, track.step_stops)})[owner]
        is_on_gpu = bool(2 * (np.median(busy[-edge:]) - np.median(busy[:edge])) > last - first)
    return Drift(len(lengths), first, last, int(np.maximum(lengths - first, 0).sum()), is_on_gpu)
