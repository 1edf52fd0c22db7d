"""Find the collectives that join teams of GPUs, where process groups were not recorded.

A team, such as a tensor-parallel group, shares most of its collectives. A few others, such as those of the gradients,
span teams. They show where a whole team waits, and time after time is released just as another team finishes.
"""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.collectives import Collectives
from wavelens.model.intervals import Integers

_TOGETHER_NS = 50_000
_FEWEST_WAITS, _NEARLY_ALL = 3, 0.8


@dataclass(frozen=True)
class Shared:
    """The rows of the same collectives on two GPUs."""

    ours: Integers
    theirs: Integers
    # How far their clock is ahead.
    offset_ns: int


def shared_by(collectives: Collectives, least_ns: Integers, ours: Integers, theirs: Integers) -> Shared | None:
    """The rows are those of one GPU of each team. `least_ns` has the least time that any of its team spent in each."""
    ours, theirs = (_in_program_order(collectives, rows) for rows in (ours, theirs))
    if not np.array_equal(collectives.kernel[ours], collectives.kernel[theirs]):
        return None
    by_end = np.argsort(collectives.ends[ours], kind="stable")
    ours, theirs = ours[by_end], theirs[by_end]
    apart = collectives.ends[theirs] - collectives.ends[ours]
    quicker = np.minimum(least_ns[ours], least_ns[theirs])
    waits = np.flatnonzero(abs(least_ns[ours] - least_ns[theirs]) > np.maximum(quicker // 2, 2 * _TOGETHER_NS))
    # Each wait is held against the one before, so that clocks may drift.
    is_alike = abs(np.diff(apart[waits])) <= _TOGETHER_NS
    if len(waits) < _FEWEST_WAITS or is_alike.mean() < _NEARLY_ALL:
        return None
    waits = waits[1:][is_alike]
    offsets = apart[waits][np.searchsorted(waits, np.arange(len(apart))).clip(max=len(waits) - 1)]
    is_shared = abs(apart - offsets) <= _TOGETHER_NS
    return Shared(ours[is_shared], theirs[is_shared], int(offsets[len(offsets) // 2]))


def _in_program_order(collectives: Collectives, rows: Integers) -> Integers:
    """Streams overlap differently on each GPU, so take one after another, in the order of their first use."""
    rows = rows[np.argsort(collectives.starts[rows], kind="stable")]
    _, firsts, which = np.unique(collectives.streams[rows], return_index=True, return_inverse=True)
    return rows[np.argsort(firsts[which], kind="stable")]
