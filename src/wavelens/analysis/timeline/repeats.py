"""Find the kernel sequence that repeats, which stands in for steps where no marker names them.

A kernel that runs once per repeat cuts the trace into pieces with the same content. Content is compared as a sum of
hashes, so kernels of different streams may change places.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.timeline.work import KnownKernel
from wavelens.model.categories import COPY
from wavelens.model.intervals import Integers, groups

_FEWEST_REPEATS = 3
_LEAST_COVERAGE = 0.5
# A piece may differ this much in length from the usual one, as when attention changes kernels with the context.
_LENGTH_TOLERANCE = 0.15
# One loop lies inside another if it is at least this many times shorter.
_NESTING = 4
_SHORTEST_LAYER = 4
_SORTED_AT_ONCE, _MOST_PARTS = 2**22, 16


@dataclass(frozen=True)
class Repeats:
    # Each repeat is `codes[first:stop]`.
    firsts: Integers
    stops: Integers


def find_repeats(codes: Integers, kernels: list[KnownKernel]) -> Repeats | None:
    """Find the loop that a user would call a step: a token or a batch, not a layer or a whole request.

    `codes` are one GPU's dispatches in order, as indexes into `kernels`.
    """
    # ROCm makes small copies and fills with kernels, whose number changes from one step to the next.
    is_telling = np.array([kernel.category not in (COPY, "fill") for kernel in kernels], bool)[codes]
    if not (found := _find(codes[is_telling], len(kernels))) or len(found.firsts) < _FEWEST_REPEATS:
        return None
    others = np.flatnonzero(~is_telling)
    firsts, lasts = (
        rows + np.searchsorted(others - np.arange(len(others)), rows, side="right")
        for rows in (found.firsts, found.stops - 1)
    )
    is_followed = np.append(found.stops[:-1] == found.firsts[1:], False)
    return Repeats(firsts, np.where(is_followed, np.roll(firsts, -1), lasts + 1))


def _occurrences(codes: Integers) -> Iterator[Integers]:
    """Yield where each kernel runs. Sorting all at once would take 16 bytes for each dispatch."""
    parts = min(len(codes) // _SORTED_AT_ONCE + 1, _MOST_PARTS)
    for part in range(parts):
        rows = np.flatnonzero(codes % parts == part).astype(np.int32)
        yield from (rows[own] for _, own in groups(codes[rows]))


def _find(codes: Integers, kernel_count: int) -> Repeats | None:
    if len(codes) < _FEWEST_REPEATS:
        return None
    hashes = np.random.default_rng(0).integers(2**32, size=kernel_count, dtype=np.uint32)
    content = np.append(np.uint32(0), hashes[codes])
    np.cumsum(content, out=content)
    loops = [loop for anchors in _occurrences(codes) if (loop := _loop(anchors, content))]
    levels: list[_Loop] = []
    for loop in sorted(loops, key=lambda loop: (-loop.length, -loop.covered, loop.anchors[0])):
        if not levels or loop.length * _NESTING <= levels[-1].length:
            levels.append(loop)
    if not levels:
        return None
    # If the sequence repeats per request, per token and per layer, one token counts as a step.
    is_request = len(levels) > 2 and levels[2].length >= _SHORTEST_LAYER
    return _aligned(codes, levels[1] if is_request else levels[0], content)


@dataclass(frozen=True)
class _Loop:
    anchors: Integers
    length: int
    covered: int


def _loop(anchors: Integers, content: np.ndarray) -> _Loop | None:
    if len(anchors) < _FEWEST_REPEATS:
        return None
    lengths = np.diff(anchors)
    length = int(np.median(lengths))
    total = len(content) - 1
    is_usual = _is_near(lengths, length)
    if lengths[is_usual].sum() + length < _LEAST_COVERAGE * total or is_usual.mean() < _LEAST_COVERAGE:
        return None
    _, which, counts = np.unique(np.diff(content[anchors])[is_usual], return_inverse=True, return_counts=True)
    # In a program that ran twice, any piece occurs twice, but not twice in a row.
    is_most = (2 * counts > max(2, len(which))) & (which[1:] == which[:-1]).any()
    recurs = (counts >= max(_FEWEST_REPEATS, len(which) // 10)) | is_most
    covered = int(lengths[is_usual][recurs[which]].sum())
    return _Loop(anchors, length, covered) if covered and covered + length >= _LEAST_COVERAGE * total else None


def _aligned(codes: Integers, loop: _Loop, content: np.ndarray) -> Repeats:
    """Move the cuts back from the anchor to where the loop begins."""
    first = int(loop.anchors[np.argmax(np.diff(loop.anchors) == loop.length)])
    before = np.arange(first - 1, max(-1, first - loop.length), -1)
    lead = int(np.argmin(np.append(codes[before] == codes[before + loop.length], False)))
    firsts = loop.anchors[loop.anchors >= lead].astype(np.int64) - lead
    stops = np.append(firsts[1:], len(codes))
    is_usual = _is_near(stops - firsts, loop.length)
    # The last repeat of a loop is followed by something else.
    exact = np.minimum(firsts + loop.length, stops)
    is_last = ~is_usual & np.isin(content[exact] - content[firsts], (content[stops] - content[firsts])[is_usual])
    kept = is_usual | is_last
    return Repeats(firsts[kept], np.where(is_last, exact, stops)[kept])


def _is_near(lengths: Integers, usual: int) -> np.ndarray:
    return np.asarray(np.abs(lengths - usual) <= _LENGTH_TOLERANCE * usual)
