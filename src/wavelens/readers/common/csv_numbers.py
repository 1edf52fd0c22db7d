"""Read numbers as a spreadsheet saves them. How it writes them is decided once for a file, from its first rows."""

import csv
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import polars as pl

_SPACES = "[\\s'’]"  # noqa: RUF001
# Groups have three digits, or two before the last in India.
_GROUPED = r"^-?[1-9]\d{{0,2}}({0}\d{{2,3}})*{0}\d{{3}}({1}\d*)?$"
# This could be a thousand and more, or one and a bit.
_AMBIGUOUS = r"^-?[1-9]\d{0,2}[.,]\d{3}$"
_E_NOTATION = r"^\d[.,]?(\d*)[eE]\+?(\d+)$"
# A time in E notation is used if its last digit is worth no more than 10 ns.
_COARSEST_POWER = 1


@dataclass(frozen=True)
class NumberStyle:
    # None where no number shows it.
    decimal_mark: str | None = None
    # The most decimals of a time in E notation. Others have fewer only because trailing zeros are dropped.
    time_decimals: int = 0

    @classmethod
    def of(cls, sample: bytes, separator: str, types: Mapping[int, pl.DataType], times: list[int]) -> "NumberStyle":
        """`types` has the numeric fields by position, and `times` the positions of those that are times."""
        rows: list[list[str]] = []
        with suppress(csv.Error):
            rows.extend(
                csv.reader(sample.decode(errors="replace").splitlines(), delimiter=separator, skipinitialspace=True)
            )
        marks, decimals = [], 0
        for at, data_type in types.items():
            for cell in {row[at] for row in rows if at < len(row) and not row[at].isdigit()}:
                cell = re.sub(_SPACES, "", cell)
                marks.append(_decimal_mark_in(cell, data_type.is_integer()))
                if at in times and (found := re.match(_E_NOTATION, cell)):
                    decimals = max(decimals, len(found[1]))
        return cls(max(".,", key=marks.count) if any(marks) else None, decimals)

    def plain(self, name: str, is_integer: bool, separator: str) -> pl.Expr:
        """Return the column's text without digit groups, and with a decimal point."""
        cell = pl.col(name).str.replace_all(_SPACES, "")
        # A decimal mark would not be the separator too. Without other signs, a lone mark is a decimal one.
        known = self.decimal_mark or ("." if separator == "," else None)
        for group, decimal in (",.", ".,"):
            is_grouped = cell.str.contains(_GROUPED.format(re.escape(group), re.escape(decimal)))
            if known != decimal and not (is_integer and not known):
                is_grouped &= ~cell.str.contains(_AMBIGUOUS)
            cell = pl.when(is_grouped).then(cell.str.replace_all(group, "", literal=True)).otherwise(cell)
        return cell.str.replace(",", ".").replace("", None).alias(name)

    def is_guess(self, name: str, separator: str) -> pl.Expr:
        return pl.col(name).str.strip_chars().str.contains(_AMBIGUOUS) & (not self.decimal_mark and separator != ",")

    def is_rounded(self, time: pl.Expr) -> pl.Expr:
        """1.62068E+14 has lost the digits that a duration is made of."""
        decimals = time.str.extract(_E_NOTATION, 1).str.len_chars().cast(pl.Int64).clip(self.time_decimals)
        power = time.str.extract(_E_NOTATION, 2).cast(pl.Int64, strict=False)
        return (power - decimals > _COARSEST_POWER).fill_null(False)


def _decimal_mark_in(cell: str, is_integer: bool) -> str | None:
    """Return the decimal mark that this number implies, if it implies one."""
    if re.match(_AMBIGUOUS, cell) and (not is_integer or cell.endswith("000")):
        return None
    for group, decimal in (",.", ".,"):
        if re.match(_GROUPED.format(re.escape(group), re.escape(decimal)), cell):
            return decimal
    found = re.fullmatch(r"-?\d*([.,])\d+([eE][-+]?\d+)?", cell)
    return found[1] if found else None
