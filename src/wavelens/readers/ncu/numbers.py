"""Read the numbers of a CSV page. ncu follows the machine's locale, and a spreadsheet may rewrite only some cells.

Most cells show their own marks. Only one such as 65,536 or 1.420 needs its metric, or the rest of the file, to decide.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from wavelens.runtime.errors import WavelensError

_SPACES = re.compile("[\\s'’]")  # noqa: RUF001
_AMBIGUOUS = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
# Groups have three digits, or two before the last in India. One mark may serve for both, as in 1,487,113,75.
_NUMBER = re.compile(
    r"(?P<whole>-?(?:[1-9]\d{0,2}(?P<group>[.,])(?:\d{2,3}(?P=group)){0,30}\d{3}(?!\d|[eE])|\d{1,99}))"
    r"(?:(?P<point>[.,])(?P<decimals>\d*))?(?P<power>[eE][-+]?\d{1,2})?"
)
# ncu prints no decimals, or this many.
_DETAILS_DECIMALS, _RAW_DECIMALS = 2, 6


@dataclass
class _Habits:
    """What the cells that are not ambiguous show."""

    decimal_marks: set[str] = field(default_factory=set)
    decimals: set[int] = field(default_factory=set)
    # A spreadsheet would have dropped them, which can leave three decimals of six.
    keeps_zeros: bool = False


@dataclass
class Numbers:
    file_name: str
    separator: str
    # Yields every cell that may hold a number, at the cost of a pass over the file.
    cells: Callable[[], Iterable[str]]
    is_details_page: bool = False

    def read(self, cell: str, name: str, *, is_count: bool) -> float | None:
        """Return None for a cell that holds no number."""
        text = _bare(cell)
        if found := _AMBIGUOUS.fullmatch(text):
            return float(text.replace(found[1], "" if self._is_grouped(text, found[1], name, is_count) else "."))
        if not (found := _NUMBER.fullmatch(text)):
            return None
        return float(
            f"{found['whole'].replace(found['group'] or ',', '')}.{found['decimals'] or 0}{found['power'] or ''}"
        )

    def _is_grouped(self, text: str, mark: str, name: str, is_count: bool) -> bool:
        if is_count and not text.endswith("000"):
            return True
        habits = self._habits
        is_short = self.is_details_page and 0 <= max(habits.decimals, default=-1) <= _DETAILS_DECIMALS
        if 3 not in habits.decimals and (is_count or is_short or habits.keeps_zeros):
            return True
        # Without other signs, the separator would not be the decimal mark too.
        marks = habits.decimal_marks or ({"."} if self.separator == "," else set())
        if len(marks) != 1:
            why = (
                "the file mixes decimal commas with decimal points or comma groups"
                if marks
                else "no other number tells"
            )
            raise WavelensError(
                f"{self.file_name} gives {name} as {text}, which is {text.replace(mark, '')} or "
                f"{float(text.replace(mark, '.')):g}, and {why}. Open the .ncu-rep, or export it again with "
                "`LC_ALL=C ncu --import REPORT --csv`."
            )
        return mark not in marks

    @cached_property
    def _habits(self) -> _Habits:
        habits = _Habits()
        for text in map(_bare, self.cells()):
            if not _AMBIGUOUS.fullmatch(text) and (found := _NUMBER.fullmatch(text)):
                decimals = found["decimals"] or ""
                habits.decimal_marks.update(found["point"] or "", {",": ".", ".": ",", None: ""}[found["group"]])
                habits.decimals.add(len(decimals))
                habits.keeps_zeros |= len(decimals) == _RAW_DECIMALS and decimals.endswith("0")
        return habits


def _bare(cell: str) -> str:
    """A metric with instances may list them in brackets after its total."""
    return _SPACES.sub("", cell.partition(" (")[0])
