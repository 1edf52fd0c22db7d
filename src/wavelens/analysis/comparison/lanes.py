"""One GPU's timeline in one run, and the steps that cut it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wavelens.analysis.timeline.repeats import find_repeats
from wavelens.analysis.timeline.serving import batch_of
from wavelens.analysis.timeline.work import COMMUNICATION, COMPUTE, COPIES, NONE, Work
from wavelens.model.intervals import Integers, covered_before, merged

PARTS = ("compute", "exposed_communication", "exposed_copies", "idle")
# The first step of a profiler cycle pays for first uses, and for starting the profiler. A short cycle cannot spare it.
_FEWEST_STEPS_WITH_WARM_UP = 4


@dataclass(frozen=True)
class Steps:
    """A GPU's steps, in order."""

    # For each dispatch, a position in the other fields, or NONE.
    of_dispatch: Integers
    begins: Integers
    ends: Integers
    # The markers' names. They are empty for repeats of a kernel sequence.
    names: list[str]
    # The profiler cycle of each step.
    cycles: Integers
    # Time added to each step that no other follows at once, in place of the usual gap after a step.
    added_ns: Integers | int = 0
    # Time between steps in which a server may have had no request.
    waiting_ns: int = 0

    @classmethod
    def marked(
        cls, of_dispatch: Integers, begins: Integers, ends: Integers, names: list[str], cycles: Integers
    ) -> "Steps":
        """Let each step last until the next of its profiler cycle begins, so that the gaps between markers count.

        The gap before a prefill does not, since its length depends on when requests arrive.
        """
        is_prefill = np.array([bool((batch := batch_of(name)) and batch.phase == "prefill") for name in names])
        has_next, gaps = np.append(np.diff(cycles) == 0, False), np.append(begins[1:] - ends[:-1], 0)
        is_followed = has_next & ~np.roll(is_prefill, -1)
        usual_gap = int(np.median(gaps[is_followed])) if is_followed.any() else 0
        waiting_ns = int(gaps[has_next & ~is_followed].sum())
        return cls(of_dispatch, begins, ends + gaps * is_followed, names, cycles, usual_gap * ~is_followed, waiting_ns)

    @cached_property
    def is_warm_up(self) -> NDArray[np.bool_]:
        _, firsts, counts = np.unique(self.cycles, return_index=True, return_counts=True)
        return np.isin(np.arange(len(self.cycles)), firsts[counts >= _FEWEST_STEPS_WITH_WARM_UP])


@dataclass(frozen=True)
class Lane:
    """One GPU's dispatches in order of start, and all its work."""

    work: Work
    # Positions in `Recording.variants`.
    variants: Integers
    starts: Integers
    ends: Integers
    # The starts and ends of its profiler cycles. Time outside them was not recorded, and counts nowhere.
    cycles: tuple[Integers, Integers]
    marked: Steps | None

    @cached_property
    def reach(self) -> Integers:
        """When the dispatches before each one had all ended, and last when all had."""
        return np.append(self.starts[0], np.maximum.accumulate(self.ends))

    @cached_property
    def repeated(self) -> Steps | None:
        """Each repeat lasts from the end of the work before it to the end of its own, so that gaps count."""
        if not (repeats := find_repeats(self.work.codes[self.work.codes >= 0], self.work.kernels)):
            return None
        firsts, stops = repeats.firsts, repeats.stops
        positions = np.arange(len(self.starts))
        step = np.searchsorted(firsts, positions, side="right") - 1
        of_dispatch = np.where(positions < stops[step], step, NONE)
        return Steps(of_dispatch, self.reach[firsts], self.reach[stops], [""] * len(firsts), np.zeros_like(firsts))

    def overlapped_ns(self) -> Integers:
        """Return how long other work ran beside each dispatch."""
        starts, ends = self.work.starts[1:], np.sort(self.work.ends)[:-1]
        if not (is_shared := starts < ends).any():
            return np.zeros_like(self.starts)
        shared = merged(starts[is_shared], ends[is_shared])
        return covered_before(*shared, self.ends) - covered_before(*shared, self.starts)

    def parts_between(self, begins: Integers, ends: Integers) -> Integers:
        """Return a row of PARTS for each stretch of time."""
        covered = [np.zeros_like(begins)]
        for kind in (COMPUTE, COMMUNICATION, COPIES):
            busy = self._busy.get(kind)
            covered.append(covered_before(*busy, ends) - covered_before(*busy, begins) if busy else covered[-1])
        recorded = covered_before(*self.cycles, ends) - covered_before(*self.cycles, begins)
        return np.diff(np.column_stack([*covered, np.maximum(recorded, covered[-1])]))

    @cached_property
    def _busy(self) -> dict[int, tuple[Integers, Integers]]:
        """For each kind of work that occurs, when it or a lower kind was running."""
        kinds = self.work.kinds
        chosen = {kind: self.work.select(kinds <= kind) for kind in (COMPUTE, COMMUNICATION, COPIES) if kind in kinds}
        return {kind: merged(some.starts, some.ends) for kind, some in chosen.items()}
