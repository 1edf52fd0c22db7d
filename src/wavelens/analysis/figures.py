"""One capture under one scope, and the figures that have been worked out from it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from wavelens.analysis.scope import WHOLE, Scope

if TYPE_CHECKING:
    from wavelens.analysis.operators.graph_shapes import Graph
    from wavelens.model.database import Database

Figure = TypeVar("Figure")


@dataclass(frozen=True)
class Hints:
    """What the user knows of a run and its capture does not say."""

    unprofiled_step_ns: float | None = None
    # From a trace that was made while the program captured its graphs.
    graphs: Sequence["Graph"] = ()
    # The product that it ran on. The table `devices` already reflects this.
    gpu: str | None = None


NO_HINTS = Hints()


@dataclass(frozen=True)
class Analysis:
    # Narrowed to the scope.
    database: "Database"
    # The time of the earliest record. Times that users see count from it.
    origin_ns: int = 0
    # By table, in the whole capture.
    row_counts: Mapping[str, int] = field(default_factory=dict)
    scope: Scope = WHOLE
    hints: Hints = NO_HINTS
    path: str = ""
    # The arguments of `profile_run` that made the capture, if it did.
    recorded_with: Mapping[str, Any] | None = None
    computed: dict[object, object] = field(default_factory=dict, init=False)

    def row_count(self, table: str) -> int:
        """A derived table's analysis is given no counts."""
        return self.row_counts[table] if self.row_counts else self.database.extent(table)[0]


class _Remembering(Protocol):
    @property
    def computed(self) -> dict[object, object]: ...


# An analysis, or one of its segments.
Source = TypeVar("Source", bound=_Remembering)


def figure(compute: Callable[[Source], Figure]) -> Callable[[Source], Figure]:
    """Compute a figure when a rule, a section or another figure first asks for it, and only once."""
    return wraps(compute)(lambda source: remembered(source.computed, compute, lambda: compute(source)))


def remembered(known: dict[object, object], key: object, compute: Callable[[], Figure]) -> Figure:
    if key not in known:
        known[key] = compute()
    return cast(Figure, known[key])


def percent(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if part is not None and whole else None
