"""Find the kernel sequence that repeats, which stands in for steps where no marker names them.

A kernel that runs once per repeat cuts the trace into pieces with the same content. Content is compared as a sum of
hashes, so kernels of different streams may change places.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.work import GpuId, KnownKernel, Work
from wavelens.model.categories import COPY
from wavelens.model.intervals import Integers

_FEWEST_REPEATS = 3
_LEAST_COVERAGE = 0.5
# A piece may differ this much in length from the usual one, as when attention changes kernels with the context.
_LENGTH_TOLERANCE = 0.15
# One loop lies inside another if it is at least this many times shorter.
_NESTING = 4
_SHORTEST_LAYER = 4
_OPENING_KERNELS = 4


class Rhythm(NamedTuple):
    """Where a loop is cut: so many kernels before each run of the one with this code."""

    anchor: int
    lead: int


class RepeatTimes(NamedTuple):
    """Those of one segment's repeats."""

    spans_ns: Integers
    # From each repeat's start to the next one's, where one follows at once.
    periods_ns: Integers
    kernel_ns: Integers
    dispatches: Integers
    # The codes of each one's first few kernels.
    openings: Integers
    kernels: list[KnownKernel]
    gpu: GpuId


@dataclass(frozen=True)
class Repeats:
    # Kernels only.
    work: Work
    # Each repeat is `work[first:stop]`.
    firsts: Integers
    stops: Integers
    rhythm: Rhythm

    @property
    def spans_ns(self) -> Integers:
        return self.work.ends[self.stops - 1] - self.work.starts[self.firsts]

    def times_in(self, own: Stretch) -> RepeatTimes:
        work, starts = self.work, self.work.starts[self.firsts]
        kept, running = own.holds(starts), np.append(0, np.cumsum(work.ends - work.starts))
        return RepeatTimes(
            self.spans_ns[kept],
            np.diff(starts)[(self.firsts[1:] == self.stops[:-1]) & kept[:-1]],
            (running[self.stops] - running[self.firsts])[kept],
            (self.stops - self.firsts)[kept],
            work.codes.take(self.firsts[kept, None] + np.arange(_OPENING_KERNELS), mode="clip"),
            work.kernels,
            work.gpu,
        )


def find_repeats(work: Work, earlier: Rhythm | None = None) -> Repeats | None:
    """Find the loop that a user would call a step: a token or a batch, not a layer or a whole request.

    If it goes on from an `earlier` segment, it is cut at the same place.
    """
    work = work.select(work.codes >= 0)
    # ROCm makes small copies and fills with kernels, whose number changes from one step to the next.
    is_telling = np.array([kernel.category not in (COPY, "fill") for kernel in work.kernels], bool)[work.codes]
    if not (found := _find(work.select(is_telling), earlier)) or len(found.firsts) < _FEWEST_REPEATS:
        return None
    if is_telling.all():
        return found
    rows = np.flatnonzero(is_telling)
    is_followed = np.append(found.stops[:-1] == found.firsts[1:], False)
    stops = np.where(is_followed, np.roll(rows[found.firsts], -1), rows[found.stops - 1] + 1)
    return Repeats(work, rows[found.firsts], stops, found.rhythm)


def _find(work: Work, earlier: Rhythm | None) -> Repeats | None:
    if len(work.codes) < _FEWEST_REPEATS:
        return None
    hashes = np.random.default_rng(0).integers(2**63, size=len(work.kernels), dtype=np.uint64)
    content = np.append(np.uint64(0), np.cumsum(hashes[work.codes]))
    order = np.argsort(work.codes.astype(np.min_scalar_type(len(work.kernels))), kind="stable")
    loops = [
        loop
        for anchors in np.split(order, np.cumsum(np.bincount(work.codes))[:-1])
        if (loop := _loop(anchors, content))
    ]
    levels: list[_Loop] = []
    for loop in sorted(loops, key=lambda loop: (-loop.length, -loop.covered, loop.anchors[0])):
        if not levels or loop.length * _NESTING <= levels[-1].length:
            levels.append(loop)
    if not levels:
        return None
    # If the sequence repeats per request, per token and per layer, one token counts as a step.
    is_request = len(levels) > 2 and levels[2].length >= _SHORTEST_LAYER
    chosen = levels[1] if is_request else levels[0]
    for loop in loops:
        if earlier and work.codes[loop.anchors[0]] == earlier.anchor and is_near(loop.length, chosen.length):
            return _cut(work, loop, earlier.lead, content)
    return _cut(work, chosen, _lead(work, chosen), content)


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
    is_usual = is_near(lengths, length)
    if lengths[is_usual].sum() + length < _LEAST_COVERAGE * total or is_usual.mean() < _LEAST_COVERAGE:
        return None
    _, which, counts = np.unique(np.diff(content[anchors])[is_usual], return_inverse=True, return_counts=True)
    # In a program that ran twice, any piece occurs twice, but not twice in a row.
    is_most = (2 * counts > max(2, len(which))) & (which[1:] == which[:-1]).any()
    recurs = (counts >= max(_FEWEST_REPEATS, len(which) // 10)) | is_most
    covered = int(lengths[is_usual][recurs[which]].sum())
    return _Loop(anchors, length, covered) if covered and covered + length >= _LEAST_COVERAGE * total else None


def _lead(work: Work, loop: _Loop) -> int:
    """Return how many kernels before its anchor the loop begins."""
    first = int(loop.anchors[np.argmax(np.diff(loop.anchors) == loop.length)])
    before = np.arange(first - 1, max(-1, first - loop.length), -1)
    return int(np.argmin(np.append(work.codes[before] == work.codes[before + loop.length], False)))


def _cut(work: Work, loop: _Loop, lead: int, content: np.ndarray) -> Repeats:
    firsts = loop.anchors[loop.anchors >= lead] - lead
    stops = np.append(firsts[1:], len(work.codes))
    is_usual = is_near(stops - firsts, loop.length)
    # The last repeat of a loop is followed by something else.
    exact = np.minimum(firsts + loop.length, stops)
    is_last = ~is_usual & np.isin(content[exact] - content[firsts], (content[stops] - content[firsts])[is_usual])
    kept = is_usual | is_last
    return Repeats(
        work, firsts[kept], np.where(is_last, exact, stops)[kept], Rhythm(int(work.codes[loop.anchors[0]]), lead)
    )


def is_near(lengths: Integers | float, usual: float) -> np.ndarray:
    return np.asarray(np.abs(lengths - usual) <= _LENGTH_TOLERANCE * usual)
