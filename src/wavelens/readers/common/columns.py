"""Build Polars columns from decoded JSON values, which may be of any type.

These avoid the Series methods that plan a query, whose tenth of a millisecond each is most of what a small file costs.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, groupby
from typing import Any

import polars as pl

from wavelens.readers.common.packing import Numerals, Packed, Texts

_NO_INTEGER, _NO_TEXT = pl.Series([None], dtype=pl.Int64), pl.Series([None], dtype=pl.String)


def integers(values: Sequence[Any]) -> pl.Series:
    """Numbers, also when written as text. Anything else is null."""
    return _column(values, _NO_INTEGER)


def texts(values: Sequence[Any]) -> pl.Series:
    return _column(values, _NO_TEXT)


def _column(values: Sequence[Any], null: pl.Series) -> pl.Series:
    if values and values[0] is None and values.count(None) == len(values):
        return null.new_from_index(0, len(values))
    return pl.Series(values, dtype=null.dtype, strict=False)


def frame_of(columns: Mapping[str, pl.Series]) -> pl.DataFrame:
    """Polars checks a list more quickly than a dictionary."""
    return pl.DataFrame([column.alias(name) for name, column in columns.items()])


def constant(value: int | str, count: int) -> pl.Series:
    return _single(value).new_from_index(0, count)


@lru_cache(256)
def _single(value: int | str) -> pl.Series:
    return pl.Series([value])


def unpacked(column: Packed) -> pl.Series:
    import numpy as np

    if isinstance(column, Numerals):
        return texts(column.lines[:-1].decode().split("\n"))
    if isinstance(column, Texts):
        distinct, numbers = texts(column.distinct), np.frombuffer(column.numbers, np.uint32)
        return distinct[numbers] if len(distinct) > 1 else distinct.new_from_index(0, len(numbers))
    runs = []
    for kind, pieces in groupby(column.pieces, type):
        run: list[Any] = list(pieces)
        if kind is bytes:
            runs.append(pl.Series(np.frombuffer(b"".join(run), np.int64)))
        else:
            runs.append(_NO_INTEGER.new_from_index(0, sum(run)) if kind is int else integers(list(chain(*run))))
    return pl.concat(runs, rechunk=True) if len(runs) > 1 else runs[0]


def nanoseconds(microseconds: pl.Series) -> pl.Series:
    """Read from their text, since a float loses nanoseconds once times pass about 100 days."""
    return microseconds.cast(pl.Decimal(38, 3), strict=False).to_physical().cast(pl.Int64, strict=False)
