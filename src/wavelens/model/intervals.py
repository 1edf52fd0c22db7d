"""Arithmetic on many time intervals at once, in exact integers."""

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.signedinteger[Any]]


def groups(keys: Integers) -> Iterator[tuple[int, Integers | slice]]:
    """Each distinct key with an index that selects its rows."""
    if len(keys) and keys.min() == keys.max():
        yield int(keys[0]), slice(None)
    elif len(keys):
        order = np.argsort(keys, kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[rows[0]]), rows


def distinct_sorted(*arrays: Integers) -> Integers:
    """`np.unique` would hash the values, which for a million distinct ones takes fifty times as long."""
    ordered = np.sort(np.concatenate(arrays))
    return np.append(ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]])


def is_among(values: Integers, ascending: Integers) -> NDArray[np.bool_]:
    """`np.isin` would go through all of `ascending`, which is slow where each rank asks about all ranks' ids."""
    return np.asarray(np.searchsorted(ascending, values, side="right") > np.searchsorted(ascending, values))


def merged(starts: Integers, ends: Integers) -> tuple[Integers, Integers]:
    """The union of some intervals, as disjoint ones in order."""
    if not len(starts):
        return starts, ends
    if not (starts[:-1] <= starts[1:]).all():
        order = np.argsort(starts, kind="stable")
        starts, ends = starts[order], ends[order]
    reach = np.maximum.accumulate(ends)
    breaks = np.flatnonzero(starts[1:] > reach[:-1])
    return starts[np.append(0, breaks + 1)], reach[np.append(breaks, -1)]


def covered_before(starts: Integers, ends: Integers, times: Integers) -> Integers:
    """How much of some disjoint, ascending intervals lies before each time."""
    if not len(starts):
        return np.zeros(np.shape(times), np.int64)
    latest = np.maximum(np.searchsorted(starts, times) - 1, 0) if len(starts) > 1 else 0
    covered = np.minimum(np.maximum(times, starts[0]), ends[latest])
    covered += (np.cumsum(ends - starts) - ends)[latest]
    return np.asarray(covered)


def is_inside(starts: Integers, ends: Integers, times: Integers) -> NDArray[np.bool_]:
    """Whether each time lies in one of some disjoint, ascending intervals."""
    return np.asarray(np.searchsorted(starts, times, side="right") > np.searchsorted(ends, times, side="right"))


def intersection(
    starts: Integers, ends: Integers, other_starts: Integers, other_ends: Integers
) -> tuple[Integers, Integers, Integers]:
    """Cut some intervals to the others, which are disjoint and ascending. Also return each piece's interval."""
    if len(other_starts) == 1:
        starts, ends = np.maximum(starts, other_starts[0]), np.minimum(ends, other_ends[0])
        owners = np.flatnonzero(ends > starts)
        return starts[owners], ends[owners], owners
    firsts = np.searchsorted(other_ends, starts, side="right")
    counts = np.maximum(np.searchsorted(other_starts, ends) - firsts, 0)
    owners = np.repeat(np.arange(len(starts)), counts)
    others = np.arange(len(owners)) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
    return np.maximum(starts[owners], other_starts[others]), np.minimum(ends[owners], other_ends[others]), owners


def union_length(starts: Integers, ends: Integers) -> int:
    """The time covered by at least one interval."""
    if not len(starts):
        return 0
    # Sorted apart, the k-th end precedes the next start exactly where nothing is running.
    starts, ends = _ascending(starts), _ascending(ends)
    gaps = starts[1:] - ends[:-1]
    return int(ends[-1]) - int(starts[0]) - int(np.maximum(gaps, 0, out=gaps).sum())


def overlapping_starts(starts: Integers, ends: Integers) -> Integers:
    """The start times, ascending, at which another interval is still running."""
    starts, ends = _ascending(starts), _ascending(ends)
    return starts[1:][starts[1:] < ends[:-1]]


def innermost(starts: Integers, ends: Integers, inner_starts: Integers, inner_ends: Integers) -> Integers:
    """For each inner interval, the index of the latest-starting interval around it, or -1.

    Ranges need not nest properly. Of two that start together, the shorter is the inner one.
    """
    order = np.lexsort((-ends, starts))
    # Position 0 is a sentinel that encloses everything.
    sorted_ends = np.concatenate(([np.iinfo(np.int64).max], ends[order]))
    found = np.searchsorted(starts[order], inner_starts, side="right")
    if (sorted_ends[found] < inner_ends).any():
        # For each range, the nearest earlier one that ends no sooner; those between cannot enclose more.
        outer = np.maximum(np.arange(len(sorted_ends)) - 1, 0)
        _climb(outer, outer, sorted_ends, sorted_ends)
        _climb(found, outer, sorted_ends, inner_ends)
    return np.concatenate(([-1], order))[found]


def parents(starts: Integers, ends: Integers) -> Integers:
    """For each interval, the index of the innermost other one around it, or -1. Of two equal ones, the first is outer.

    Rounding can end an interval just after the one around it, so its middle decides.
    """
    order = np.lexsort((-ends, starts))
    sorted_ends = np.concatenate(([np.iinfo(np.int64).max], ends[order]))
    outer = np.maximum(np.arange(len(sorted_ends)) - 1, 0)
    found = outer[1:].copy()
    _climb(outer, outer, sorted_ends, sorted_ends)
    _climb(found, outer, sorted_ends, (starts + np.maximum((ends - starts) // 2, 1))[order])
    result = np.empty_like(order)
    result[order] = np.concatenate(([-1], order))[found]
    return result


def lowest_free_lanes(starts: Integers, ends: Integers) -> Integers:
    """A lane for each interval, in order of start, so that no two in a lane overlap."""
    lanes: list[int] = []
    free: list[int] = []
    busy: list[tuple[int, int]] = []
    for start, end in zip(starts.tolist(), ends.tolist(), strict=True):
        while busy and busy[0][0] <= start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (end, lanes[-1]))
    return np.array(lanes, np.int64)


def _ascending(times: Integers) -> Integers:
    return times if (times[:-1] <= times[1:]).all() else np.sort(times)


def _climb(positions: Integers, outer: Integers, ends: Integers, needed_ends: Integers) -> None:
    pending = np.flatnonzero(ends[positions] < needed_ends)
    while len(pending):
        positions[pending] = outer[positions[pending]]
        pending = pending[ends[positions[pending]] < needed_ends[pending]]
