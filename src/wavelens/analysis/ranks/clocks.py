"""Put all ranks on one clock."""

from collections.abc import Mapping

import numpy as np

from wavelens.analysis.timeline.work import RankId
from wavelens.model.intervals import Integers


def zeros_of(
    extents: Mapping[RankId, tuple[int, ...]], offsets: Mapping[RankId, int], *, are_settled: bool = False
) -> Integers:
    """Given each rank's first and last time, return what its clock reads when the first rank of its run begins.

    If the offsets `are_settled`, they hold even for ranks that do not overlap.
    """
    leads = np.array([offsets.get(rank, 0) for rank in extents], np.int64)
    firsts, lasts = np.array(list(extents.values()), np.int64).T - leads
    runs = np.array([rank.run for rank in extents])
    zeros = np.zeros_like(leads)
    for run in np.unique(runs):
        own = np.flatnonzero(runs == run)
        # A rank that nothing ties to the first, and that does not overlap it, has another clock. They start together.
        is_apart = ((firsts[own] > lasts[own[0]]) | (lasts[own] < firsts[own[0]])) & (not are_settled)
        zeros[own] = leads[own] + np.where(is_apart, firsts[own], firsts[own][~is_apart].min())
    return zeros
