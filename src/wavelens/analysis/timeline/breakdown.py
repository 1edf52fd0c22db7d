"""Where each GPU's time went. The four parts add up to the span exactly."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from wavelens.analysis.figures import percent
from wavelens.analysis.timeline.work import COMMUNICATION, COMPUTE, COPIES, Activity
from wavelens.model.intervals import Integers, covered_before, merged, union_length
from wavelens.runtime.shaping import in_json

_SLICES = 200


@dataclass(frozen=True)
class Breakdown:
    span_ns: int
    compute_ns: int
    exposed_communication_ns: int
    exposed_copies_ns: int
    idle_ns: int
    # Exposed or not.
    communication_ns: int

    @property
    def parts_ns(self) -> tuple[int, ...]:
        return self.compute_ns, self.exposed_communication_ns, self.exposed_copies_ns, self.idle_ns

    @property
    def parts_percent(self) -> list[float]:
        return [percent(ns, self.span_ns) or 0 for ns in self.parts_ns]

    @in_json
    def compute_percent(self) -> float | None:
        return percent(self.compute_ns, self.span_ns)

    @in_json
    def exposed_communication_percent(self) -> float | None:
        return percent(self.exposed_communication_ns, self.span_ns)

    @in_json
    def exposed_copies_percent(self) -> float | None:
        return percent(self.exposed_copies_ns, self.span_ns)

    @in_json
    def idle_percent(self) -> float | None:
        return percent(self.idle_ns, self.span_ns)

    @in_json
    def communication_overlap_percent(self) -> float | None:
        return percent(self.communication_ns - self.exposed_communication_ns, self.communication_ns)

    @classmethod
    def summed(cls, breakdowns: Sequence["Breakdown"]) -> "Breakdown":
        """Add up several GPUs, so that the parts still add up to the span."""
        return cls(*(sum(getattr(each, part.name) for each in breakdowns) for part in fields(cls)))


def breakdown_of(activity: Activity) -> Breakdown:
    kinds, (starts, ends) = activity.everything.kinds, activity.work_in_scope()

    def covered(*chosen: int) -> int:
        mask = (kinds >= min(chosen)) & (kinds <= max(chosen))
        return union_length(starts, ends) if mask.all() else union_length(starts[mask], ends[mask])

    compute = covered(COMPUTE)
    communication = covered(COMMUNICATION)
    with_communication = covered(COMPUTE, COMMUNICATION) if communication else compute
    busy = covered(COMPUTE, COPIES) if COPIES in kinds else with_communication
    span = int((activity.window_ends - activity.window_starts).sum())
    return Breakdown(span, compute, with_communication - compute, busy - with_communication, span - busy, communication)


def exposed_in_start_up_ns(activity: Activity, steady_ns: int, kind: int) -> int:
    """The exposed communication, or exposed copies, before the steady state."""
    work = activity.everything
    early = work.select((work.starts < steady_ns) & (work.kinds <= kind))
    if steady_ns <= activity.window_starts[0] or kind not in early.kinds:
        return 0
    starts, ends = activity.in_scope(early.starts), activity.in_scope(np.minimum(early.ends, steady_ns))
    is_other = early.kinds != kind
    return union_length(starts, ends) - union_length(starts[is_other], ends[is_other])


def busy_so_far(activity: Activity) -> Integers:
    """Return four rows: even times through the span, and how much of each of `busy_profile`'s parts came before."""
    work, (starts, ends) = activity.everything, activity.work_in_scope()
    first, last = (int(activity.in_scope(edge)[0]) for edge in (activity.window_starts[:1], activity.window_ends[-1:]))
    edges = np.linspace(0, last - first, _SLICES + 1).astype(np.int64)
    covered = [np.zeros_like(edges)]
    for kind in (COMPUTE, COMMUNICATION, COPIES):
        if kind in work.kinds:
            chosen = slice(None) if work.kinds.max() <= kind else work.kinds <= kind
            covered.append(covered_before(*merged(starts[chosen], ends[chosen]), first + edges))
        else:
            covered.append(covered[-1])
    return np.array([edges, *np.diff(covered, axis=0)])


def busy_profile(segments: Sequence[Integers]) -> list[list[float]]:
    """Return the percentages of compute, exposed communication and exposed copies in 200 slices of the span."""
    times, *parts = np.cumsum(np.concatenate([np.zeros((4, 1)), *map(np.diff, segments)], axis=1), axis=1)
    edges = np.linspace(0, times[-1], _SLICES + 1).astype(np.int64)
    covered = np.diff([np.interp(edges, times, part) for part in parts])
    return list((100 * covered / np.maximum(1, np.diff(edges))).round(1).tolist())
