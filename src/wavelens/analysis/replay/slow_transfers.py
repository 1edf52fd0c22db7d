"""Find the transfers that take far longer than their like."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.replay.job import job_of
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.work import GpuId

# A transfer is slow if it takes this many times the median of its kind.
_SLOW = 1.5


@dataclass(frozen=True)
class SlowTransfers:
    count: int
    # How many could be compared with their like.
    comparable: int
    # The one that overran most, and what is usual for it.
    longest_ns: int
    usual_ns: float
    # For each GPU, the time that they took beyond the usual.
    excess_ns: dict[GpuId, float]


def slow_transfers_of(analysis: Analysis) -> SlowTransfers | None:
    """Start-up and the lead-in do not count."""
    count = comparable = 0
    excess_ns, worst = defaultdict[GpuId, float](float), (0.0, 0, 0.0)
    for gpu, lengths, usual, is_steady in from_segments(analysis, _comparable):
        is_slow = (lengths > _SLOW * usual) & is_steady
        count, comparable = count + int(is_slow.sum()), comparable + len(lengths)
        excess_ns[gpu] += (lengths - usual)[is_slow].sum()
        if is_slow.any():
            worst = max(
                worst, *zip(*(each[is_slow].tolist() for each in (lengths - usual, lengths, usual)), strict=True)
            )
    return SlowTransfers(count, comparable, *worst[1:], excess_ns) if count else None


def _comparable(segment: Segment) -> Iterator[tuple[GpuId, np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each GPU with its transfers' lengths, their usual lengths, and whether each is in the steady state."""
    if not (job := job_of(segment)) or not (known := job.transfers.is_comparable).any():
        return
    usual = np.full(job.host.first, np.nan)
    usual[job.transfers.nodes[known]] = job.transfers.comparable_ns[known]
    for gpu in job.gpus:
        nodes = gpu.nodes[~np.isnan(usual[gpu.nodes]) & gpu.records.own.holds(gpu.records.work.starts)]
        yield (
            gpu.records.work.gpu,
            job.graph.lengths[nodes],
            usual[nodes],
            ~job.is_start_up[nodes] & ~job.is_lead_in[nodes],
        )
