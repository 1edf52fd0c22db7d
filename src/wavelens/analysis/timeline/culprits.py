"""Name the host call, operator or Python frame that kept a GPU waiting."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from wavelens.analysis.timeline.host import CallKind, HostThreads, Spans, picked
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, distinct_sorted


class Cause(StrEnum):
    LAUNCH_LATENCY = "launch_latency"
    HOST_WAIT = "host_wait"
    HOST_WORK = "host_work"
    QUEUED = "queued"
    START_UP = "start_up"
    # The capture has no host activity.
    UNKNOWN = "unknown"

    @property
    def code(self) -> int:
        return CAUSES.index(self)


CAUSES = list(Cause)


class Pieces(NamedTuple):
    """Stretches of idle time, each with one cause and one culprit."""

    starts: Integers
    ends: Integers
    causes: Integers
    # Indexes into the names of the host's calls, operators and sources, or NONE.
    calls: Integers
    operators: Integers
    sources: Integers
    # The source that the host went to after a blocking call.
    afterwards: Integers
    # The `Chore` that the host was at, or NONE.
    chores: Integers

    @classmethod
    def without_culprits(cls, starts: Integers, ends: Integers, causes: np.ndarray) -> "Pieces":
        return cls(starts, ends, causes, *np.full((5, len(starts)), NONE))

    @classmethod
    def after_calls(cls, starts: Integers, ends: Integers, calls: Integers, host: HostThreads) -> "Pieces":
        """Blame each stretch on a blocking call."""
        layers = zip((host.calls, host.operators, host.sources), places_of(calls, host), strict=True)
        codes = (picked(layer.codes, rows) for layer, rows in layers)
        return cls(starts, ends, np.full(len(starts), Cause.HOST_WAIT.code), *codes, *np.full((2, len(starts)), NONE))

    @classmethod
    def joined(cls, *some: "Pieces") -> "Pieces":
        return cls(*map(np.concatenate, zip(*some, strict=True)))

    def select(self, rows: np.ndarray) -> "Pieces":
        return Pieces(*(column[rows] for column in self))


@dataclass(frozen=True)
class Stretches:
    """Idle time with nothing launched: disjoint, and in order."""

    starts: Integers
    ends: Integers
    # The threads that launched the work after each and before it, or NONE.
    threads: Integers
    earlier_threads: Integers
    is_start_up: np.ndarray
    # The blocking call without which the host would have been ahead, and until when that is so.
    drains: Integers
    drained_until: Integers


def name_culprits(stretches: Stretches, host: HostThreads, is_first_use: np.ndarray, is_blocking: np.ndarray) -> Pieces:
    """The last two arguments describe each of the host's calls."""
    layers = (host.calls, host.operators, host.sources, host.chores)
    if not len(stretches.starts) or not any(map(len, layers)):
        causes = np.where(stretches.is_start_up, Cause.START_UP.code, Cause.UNKNOWN.code)
        return Pieces.without_culprits(stretches.starts, stretches.ends, causes)

    owners, starts, ends = _pieces(stretches, layers, stretches.drained_until)
    threads = stretches.threads[owners]
    rows = np.array([layer.around(threads, starts, ends) for layer in layers])
    # At a hand-over, as from the main thread to autograd's, the next launcher has not begun yet.
    blank = np.flatnonzero((rows == NONE).all(axis=0) & (stretches.earlier_threads[owners] != threads))
    earlier = stretches.earlier_threads[owners[blank]]
    rows[:, blank] = [layer.around(earlier, starts[blank], ends[blank]) for layer in layers]

    # The user's frame or marker around a backward pass is on the thread that waits for autograd's.
    unplaced = np.flatnonzero((rows[2] == NONE) & np.isin(threads, host.autograd_threads))
    if len(unplaced) and len(host.sources):
        known, counts = np.unique(host.sources.threads, return_counts=True)
        caller = known[(counts * ~np.isin(known, host.autograd_threads)).argmax()]
        rows[2, unplaced] = host.sources.around(np.full(len(unplaced), caller), starts[unplaced], ends[unplaced])

    causes = np.where(picked(is_blocking, rows[0], False), Cause.HOST_WAIT.code, Cause.HOST_WORK.code)
    is_start_up = stretches.is_start_up[owners] | picked(is_first_use, rows[0], False).astype(bool)
    # An allocation is its own fault, wherever it stands.
    is_allocation = picked(host.call_kinds, rows[0], CallKind.OTHER) == CallKind.ALLOCATION
    drained = np.flatnonzero((ends <= stretches.drained_until[owners]) & ~is_allocation & ~is_start_up)
    afterwards = np.full(len(starts), NONE)
    afterwards[drained] = rows[2, drained]
    rows[:3, drained] = places_of(stretches.drains[owners[drained]], host)
    causes[drained] = Cause.HOST_WAIT.code
    causes[is_start_up] = Cause.START_UP.code
    afterwards[afterwards == rows[2]] = NONE
    call, operator, source, chore = (picked(layer.codes, row) for layer, row in zip(layers, rows, strict=True))
    return Pieces(starts, ends, causes, call, operator, source, picked(host.sources.codes, afterwards), chore)


def places_of(calls: Integers, host: HostThreads) -> Integers:
    """Return three rows: the calls, and the operator and the source around each."""
    distinct, which = np.unique(calls, return_inverse=True)
    place = (host.calls.threads[distinct], host.calls.starts[distinct], host.calls.starts[distinct] + 1)
    return np.array([distinct, host.operators.around(*place), host.sources.around(*place)])[:, which]


def _pieces(stretches: Stretches, layers: tuple[Spans, ...], cuts: Integers) -> tuple[Integers, Integers, Integers]:
    """Cut the stretches wherever something starts or ends on the host: each piece's stretch, start and end."""

    def owners_of(times: Integers) -> Integers:
        owners = np.searchsorted(stretches.starts, times, side="right") - 1
        return np.where(times < stretches.ends[owners], owners, NONE)

    edges = [times[owners_of(times) != NONE] for layer in layers for times in (layer.starts, layer.ends)]
    points = distinct_sorted(stretches.starts, stretches.ends, cuts, *edges)
    owners = owners_of(points[:-1])
    inside = owners != NONE
    return owners[inside], points[:-1][inside], points[1:][inside]
