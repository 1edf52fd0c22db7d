"""The few things that a report is made of. They hold only plain data, so they can be cached and sent to the page."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Generic, Literal, TypeVar, get_args

from wavelens.analysis.subjects import Subject
from wavelens.diagnosis.finding import Finding
from wavelens.report.roofline import RooflinePlot
from wavelens.report.units import Unit
from wavelens.runtime.shaping import FLATTENED, HIDDEN, OPTIONAL, Budget, Ranked, shaped

Item = TypeVar("Item")
Value = str | float | Sequence[float] | None
# The colours of a GPU's time, in the order of `Unit.PARTS`, one for the host, and one for anything else.
Tint = Literal["compute", "collective", "copy", "idle", "host", "accent"]
PART_TINTS: tuple[Tint, ...] = ("compute", "collective", "copy", "idle")
# A comparison's verdict is a tone too, and is written before the text.
Tone = Literal["plain", "good", "faint", "note", "warning", "regression", "improvement", "unchanged", "inconclusive"]
# In the order of their folds, of which the first is open.
Topic = Literal["Kernels", "Operators", "The host", "Ranks", "Steps", "Over time", "Memory", "The capture"]
TEXT_WIDTH = 200


@dataclass(frozen=True)
class Cell:
    # Tables sort by the value, and show the text.
    value: Value
    text: str
    subject: Subject | None = field(default=None, metadata=OPTIONAL)


@dataclass(frozen=True)
class Heading:
    title: str
    unit: Unit


@dataclass(frozen=True)
class Column(Generic[Item]):
    """How to make one column of `Rows` from a list of figures."""

    title: str
    unit: Unit
    value: Callable[[Item], Value]
    _: KW_ONLY
    subject: Callable[[Item], Subject | None] = lambda _: None
    # Written before the figure, as "≥" is.
    prefix: Callable[[Item], str] = lambda _: ""
    is_signed: bool = False
    # Replaces the unit's text, for a figure whose unit is the capture's own.
    text: Callable[[Item], str] | None = None

    def cell(self, item: Item) -> Cell:
        value = self.value(item)
        value = float(value) if isinstance(value, float) else shaped(value, TEXT_WIDTH)
        prefix = "" if value is None else self.prefix(item)
        text = self.text(item) if self.text else self.unit.text(value, signed=self.is_signed)
        return Cell(value, prefix + text, self.subject(item))


@dataclass(frozen=True)
class Rows:
    headings: list[Heading]
    rows: Ranked[list[Cell]]
    # What one row is, for saying how many were left out.
    noun: str
    # How many rows the one-screen report shows. With "line", it lists names and shares in one line.
    brief: int | Literal["line"] = field(metadata=HIDDEN)
    # The command, and the page's view of the same name, that lists all the rows.
    listed_by: str | None
    # The page offers a what-if on the subject of each row.
    is_scalable: bool = False
    kind: str = "rows"

    @staticmethod
    def of(
        noun: str,
        items: Ranked[Item] | Iterable[Item],
        *columns: Column[Item],
        brief: int | Literal["line"] = 0,
        listed_by: str | None = None,
    ) -> "Rows":
        ranked = items if isinstance(items, Ranked) else Ranked.of(items)
        rows = ranked.map(lambda item: [column.cell(item) for column in columns])
        return Rows([Heading(column.title, column.unit) for column in columns], rows, noun, brief, listed_by)

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Stat:
    label: str
    text: str
    # Both are given if it is a part of a whole.
    percent: float | None = None
    tint: Tint | None = None


@dataclass(frozen=True)
class Stats:
    """A few labelled figures. If they are the parts of a whole, they are also drawn as bars."""

    title: str
    stats: list[Stat]
    is_brief: bool = field(default=True, metadata=HIDDEN)
    kind: str = "stats"

    def __bool__(self) -> bool:
        return bool(self.stats)


@dataclass(frozen=True)
class Line:
    label: str
    tint: Tint
    values: Sequence[float]


@dataclass(frozen=True)
class Series:
    """A chart. Areas are stacked, and a value holds from its `x` to the next; bars stand side by side."""

    title: str
    style: Literal["areas", "bars"]
    # For areas there is one more of these than there are values.
    x: Sequence[float]
    x_unit: Unit
    lines: list[Line]
    unit: Unit
    kind: str = "series"

    @property
    def heights(self) -> list[float]:
        columns = zip(*(line.values for line in self.lines), strict=True)
        return [sum(column) if self.style == "areas" else max(column) for column in columns]

    @property
    def top(self) -> float:
        return 100 if self.unit is Unit.PERCENT else max(self.heights) or 1


@dataclass(frozen=True)
class Note:
    text: str
    tone: Tone = "plain"
    is_brief: bool = field(default=True, metadata=HIDDEN)
    # It stands in for its panel's tables where there is no room for them.
    is_digest: bool = field(default=False, metadata=HIDDEN)
    kind: str = "note"


@dataclass(frozen=True)
class ShownFinding:
    finding: Finding = field(metadata=FLATTENED)
    # Tells it from other findings, of its rule too, however it is worded. The page's addresses hold it.
    key: str
    # Its saving in words, and its evidence.
    gain: str
    figures: list[Stats | Rows]


@dataclass(frozen=True)
class Findings:
    """`evidence.findings_block` makes one."""

    findings: list[ShownFinding]
    kind: str = "findings"

    def __bool__(self) -> bool:
        return bool(self.findings)


Block = Rows | Stats | Series | RooflinePlot | Note | Findings


@dataclass(frozen=True)
class Panel:
    title: str
    blocks: list[Block]
    # When the one-screen report is too long, panels give way from the highest of these down. 0 always stays.
    expendable: int = field(default=0, metadata=HIDDEN)
    # The page's views that show it.
    views: tuple[str, ...] = field(default=("overview",), metadata=HIDDEN)
    # The page and the HTML report fold the panels of one topic together, below those that have none.
    topic: Topic | None = None

    def with_heading(self) -> "Panel":
        """Drop what repeats the title or a table. The terminal, which shows no titles and few tables, needs both."""
        blocks = [block for block in self.blocks if not (isinstance(block, Note) and block.is_digest)]
        if blocks and isinstance(first := blocks[0], Stats) and first.title.startswith(self.title):
            return replace(self, title=first.title, blocks=[replace(first, title=""), *blocks[1:]])
        return replace(self, blocks=blocks)


@dataclass(frozen=True)
class Document:
    title: str
    subtitles: list[str]
    panels: list[Panel]

    def for_view(self, view: str, budget: Budget) -> "Document":
        """Return the panels of one view, with their tables cut to the budget."""

        def cut(block: Block) -> Block:
            return (
                replace(block, rows=block.rows.cut(budget.length(block.rows.kind)))
                if isinstance(block, Rows)
                else block
            )

        panels = [replace(panel, blocks=list(map(cut, panel.blocks))) for panel in self.panels if view in panel.views]
        return replace(self, panels=panels)

    def with_headings(self) -> "Document":
        """Return it as the page and the HTML report show it: each panel under its title, and by topic."""
        panels = sorted(self.panels, key=lambda panel: (None, *get_args(Topic)).index(panel.topic))
        return replace(self, panels=[panel.with_heading() for panel in panels])
