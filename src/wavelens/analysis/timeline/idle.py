"""Idle time added up by cause and by culprit, and the time that the host spent launching and allocating."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from wavelens.analysis.timeline.culprits import CAUSES, Cause
from wavelens.analysis.timeline.gaps import Gaps
from wavelens.analysis.timeline.host import CallKind
from wavelens.analysis.timeline.range_names import Chore
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import covered_before
from wavelens.runtime.shaping import MOST_ROWS

# The host has paused in its launching if a gap is this long, or if one piece of its code fills the second.
_PAUSE_NS, LONG_PIECE_NS = 1_000_000, 100_000
_HASH_FACTOR = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class Culprit:
    """A host call, operator, marker or Python frame that kept a GPU waiting."""

    cause: Cause
    name: str
    # call, operator, or source for a marker or frame.
    kind: str
    idle_ns: int
    # What lay around it where it cost most.
    operator: str | None
    source: str | None
    # Where the host went after a blocking call, while the GPU had nothing left to do.
    then: str | None


@dataclass(frozen=True)
class Gap:
    # From the capture's origin.
    start_ns: int
    idle_ns: int


@dataclass(frozen=True)
class AllocatingCall:
    name: str
    count: int
    total_ns: int
    # The part in which the GPU was idle.
    idle_ns: int


class Place(NamedTuple):
    """Where the host was while a GPU was idle."""

    cause: Cause
    call: str | None
    operator: str | None
    source: str | None
    then: str | None
    chore: Chore
    # The gap was long enough to be a pause in launching, and not just the pace of it.
    is_pause: bool

    @property
    def innermost(self) -> tuple[str, str | None]:
        """Its kind and name."""
        return (
            ("call", self.call)
            if self.call
            else ("operator", self.operator)
            if self.operator
            else ("source", self.source)
        )


@dataclass(frozen=True)
class Idle:
    causes: Counter[Cause]
    places: Counter[Place]
    longest_gap: Gap | None
    launches: int = 0
    launch_ns: int = 0
    allocations: list[AllocatingCall] = field(default_factory=list)


def culprits_in(places: Mapping[Place, int]) -> list[Culprit]:
    """Return one for each cause and innermost name, the costliest first."""
    around: defaultdict[tuple[Cause, str, str], Counter[tuple[str | None, ...]]] = defaultdict(Counter)
    for place, ns in places.items():
        kind, name = place.innermost
        if name:
            around[place.cause, name, kind][
                place.call and place.operator, (place.call or place.operator) and place.source, place.then
            ] += ns
    found = [Culprit(*key, some.total(), *some.most_common(1)[0][0]) for key, some in around.items()]
    return sorted(found, key=lambda culprit: (-culprit.idle_ns, culprit.name))[:MOST_ROWS]


def idle_of(gaps: Gaps, origin_ns: int) -> Idle:
    named, host = gaps.named, gaps.host
    is_pause = (gaps.ends - gaps.starts)[np.searchsorted(gaps.starts, named.starts, side="right") - 1] >= _PAUSE_NS
    is_pause |= named.ends - named.starts >= LONG_PIECE_NS
    columns = (
        named.causes,
        named.calls,
        named.operators,
        named.sources,
        named.afterwards,
        named.chores.clip(0),
        is_pause,
    )
    # A hash tells the combinations apart, since there can be too many to number.
    keys = np.zeros(len(is_pause), np.int64)
    for column in columns:
        keys = keys * _HASH_FACTOR + column
    _, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
    totals = np.zeros(len(firsts), np.int64)
    np.add.at(totals, which, named.ends - named.starts)
    layers = (host.calls.names, host.operators.names, host.sources.names, host.sources.names)
    causes, places = gaps.unnamed_ns(), Counter[Place]()
    for ns, cause, *codes, chore, pause in zip(
        totals.tolist(), *(column[firsts].tolist() for column in columns), strict=True
    ):
        call, operator, source, then = (
            None if code == NONE else names[code] for names, code in zip(layers, codes, strict=True)
        )
        causes[CAUSES[cause]] += ns
        places[Place(CAUSES[cause], call, operator, source, then, Chore(chore), pause)] += ns
    longest = gaps.longest and Gap(gaps.longest[0] - origin_ns, gaps.longest[1])
    return Idle(causes, places, longest, *_call_figures(gaps)) if len(host.calls) else Idle(causes, places, longest)


def _call_figures(gaps: Gaps) -> tuple[int, int, list[AllocatingCall]]:
    """Return the number of launches, their time, and the allocating calls. Start-up does not count."""
    activity, calls, kinds = gaps.activity, gaps.host.calls, gaps.host.call_kinds
    counts = (calls.starts >= gaps.steady_ns) | (gaps.steady_ns <= activity.window_starts[0])
    is_here = gaps.own.holds(calls.starts)
    lengths = np.where(
        is_here & counts & ~gaps.is_paid_once, activity.in_scope(calls.ends) - activity.in_scope(calls.starts), 0
    )
    is_own = np.zeros(len(kinds) + 1, bool)
    is_own[calls.rows_of(activity.own.launches)] = True
    is_launch = is_own[:-1] & is_here & (kinds == CallKind.LAUNCH)
    rows = np.flatnonzero((kinds == CallKind.ALLOCATION) & (lengths > 0))
    (idle,) = np.diff(covered_before(gaps.starts, gaps.ends, np.array([calls.starts[rows], calls.ends[rows]])), axis=0)
    allocations = []
    for code in np.unique(calls.codes[rows]):
        own = calls.codes[rows] == code
        sums = (int(own.sum()), int(lengths[rows][own].sum()), int(idle[own].sum()))
        allocations.append(AllocatingCall(calls.names[code], *sums))
    return int(is_launch.sum()), int(lengths[is_launch].sum()), allocations


def summed_idle(gpus: Sequence[Idle]) -> Idle:
    """Add up several GPUs, or one's segments."""
    total = Idle(Counter(), Counter(), None)
    calls: defaultdict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, np.int64))
    for gpu in gpus:
        total.causes.update(gpu.causes)
        total.places.update(gpu.places)
        for call in gpu.allocations:
            calls[call.name] += (call.count, call.total_ns, call.idle_ns)
    return Idle(
        total.causes,
        total.places,
        max(filter(None, (gpu.longest_gap for gpu in gpus)), key=lambda gap: gap.idle_ns, default=None),
        sum(gpu.launches for gpu in gpus),
        sum(gpu.launch_ns for gpu in gpus),
        sorted((AllocatingCall(name, *sums.tolist()) for name, sums in calls.items()), key=lambda call: -call.total_ns),
    )
