"""What a rule is, and what it can say."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Literal

from wavelens.analysis.figures import Analysis
from wavelens.analysis.subjects import Subject
from wavelens.runtime.shaping import HIDDEN, OPTIONAL, UNCUT, VERBATIM

if TYPE_CHECKING:
    from wavelens.analysis.replay.draft import Change

Severity = Literal["info", "warning", "critical"]
# Percentages that a fix could save.
WARNING_FROM, CRITICAL_FROM = 2, 30


class Data(Enum):
    """What a rule relies on, and a validity check can put in doubt."""

    # That a GPU with nothing recorded on it was idle, and would have been without the profiler.
    GAPS = auto()
    COUNTERS = auto()


@dataclass(frozen=True)
class Fix:
    """What stands for a fix in a replay."""

    changes: tuple["Change", ...]
    # The fix gains so many times what the changes do.
    part: float = 1


@dataclass(frozen=True)
class Saving:
    """What a fix would gain, as a share of the whole and in the unit that fits."""

    percent: float
    ns: float | None = None
    bytes: float | None = field(default=None, metadata=OPTIONAL)
    cycles: float | None = field(default=None, metadata=OPTIONAL)
    # What the prediction takes the fix to achieve.
    assumes: str | None = field(default=None, metadata=OPTIONAL)
    # Given where the profiler's own cost matters.
    percent_without_profiler: float | None = field(default=None, metadata=OPTIONAL)
    # The mean step after the fix, as it would be without the profiler.
    predicted_step_ns: float | None = field(default=None, metadata=OPTIONAL)
    fix: Fix | None = field(default=None, metadata=HIDDEN)

    @property
    def real_percent(self) -> float:
        """What the program itself would gain, when it is not being profiled."""
        return self.percent if self.percent_without_profiler is None else self.percent_without_profiler


@dataclass(frozen=True)
class ToolCall:
    tool: str
    # Spelt as the tool spells them.
    arguments: Mapping[str, object] = field(metadata=VERBATIM)


@dataclass(frozen=True)
class Finding:
    # `rules.diagnosis` sets this to the rule's name.
    id: str = field(default="", kw_only=True)
    # None leaves it to the size of the saving.
    severity: Severity | None = field(default=None, kw_only=True)
    # One line, with the figure that matters.
    title: str = field(metadata=UNCUT)
    # Only shown, never looked up. Keys are in snake case and end in their unit, and lists are short.
    evidence: Mapping[str, object]
    advice: str = field(metadata=UNCUT)
    # The call that digs further.
    next: ToolCall | None
    _: KW_ONLY
    subject: Subject | None = None
    saving: Saving | None = None
    # Without a saving, it ranks by the percentage of the run that it is about.
    stake_percent: float = field(default=0, metadata=HIDDEN)
    # Rules that need any of this stay silent, and give the title as their reason.
    distrusts: tuple[Data, ...] = field(default=(), metadata=HIDDEN)


@dataclass(frozen=True)
class NotChecked:
    """The capture lacks what the rule needs. The reason says how to record it."""

    id: str = field(default="", kw_only=True)
    reason: str = field(metadata=UNCUT)


@dataclass(frozen=True)
class Rule:
    # Its name is the id of its findings.
    check: Callable[[Analysis], Iterable[Finding | NotChecked]]
    needs: tuple[Data, ...] = ()
