"""How long each GPU did nothing but wait for other ranks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.job import job_of
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.tracks import Track, tracks
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.work import COMMUNICATION, GpuId
from wavelens.model.intervals import Integers, covered_before, merged


@dataclass(frozen=True)
class RankWaits:
    # In collectives and messages, with no other work beside them.
    in_kernels_ns: int
    # Idle, while its host waited at a barrier or for Gloo.
    on_host_ns: int


@figure
def rank_waits(analysis: Analysis) -> dict[GpuId, RankWaits]:
    """The result is empty if no ranks were seen to meet."""
    totals = defaultdict[GpuId, Integers](lambda: np.zeros(2, np.int64))
    for gpu, *times in from_segments(analysis, _waits) if (job := outline(analysis)) and job.has_meetings else ():
        totals[gpu] += times
    return {gpu: RankWaits(*times.tolist()) for gpu, times in totals.items()}


def _waits(segment: Segment) -> Iterator[tuple[GpuId, int, int]]:
    job = job_of(segment)
    assert job
    places = {rank.first_chain: place for place, rank in enumerate(job.ranks)}
    for track in tracks(segment):
        if gpu := track.gpu:
            work, place = gpu.records.work, places[track.rank.first_chain]
            begun = np.where(work.kinds == COMMUNICATION, work.ends - job.graph.lengths[gpu.nodes], work.starts)
            waits = (np.array([each.wait_starts, each.wait_ends])[:, each.ranks == place] for each in job.host_meetings)
            busy_ns = _covered_ns(track, work.starts, work.ends)
            with_waits_ns = _covered_ns(track, *np.concatenate([[work.starts, work.ends], *waits], axis=1))
            yield work.gpu, max(0, busy_ns - _covered_ns(track, begun, work.ends)), with_waits_ns - busy_ns


def _covered_ns(track: Track, starts: Integers, ends: Integers) -> int:
    union = merged(starts, ends)
    return int((covered_before(*union, track.ends) - covered_before(*union, track.starts)).sum())
