"""Gather decoded JSON values into compact columns, a small batch at a time.

Python's objects are packed and freed while they are still in the processor's cache. Nothing here needs Polars, so a
worker starts without it, and what it sends back is small. `columns.unpacked` makes the Series.
"""

import struct
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

# A batch this small, with the objects that it decodes to, fits in a core's own cache.
BATCH_BYTES = 64 * 1024
ABSENT = msgspec.Raw(b"null")
_ENCODER = msgspec.json.Encoder()


class Integers:
    def __init__(self) -> None:
        # For each batch: its 64-bit integers, its length if it has only nulls, or else its values as they are.
        self.pieces: list[bytes | int | list[Any]] = []

    def extend(self, values: list[Any]) -> None:
        if values[0] is None and values.count(None) == len(values):
            self.pieces.append(len(values))
            return
        try:
            self.pieces.append(struct.Struct(f"{len(values)}q").pack(*values))
        except struct.error:
            self.pieces.append(values)


class _Numbering(dict[Any, int]):
    def __missing__(self, value: object) -> int:
        self[value] = number = len(self)
        return number


class Texts:
    """Text that repeats. Each row is the number of one of the distinct values."""

    def __init__(self) -> None:
        self.numbers = bytearray()
        self._numbering = _Numbering()

    @property
    def distinct(self) -> list[Any]:
        return list(self._numbering)

    def extend(self, values: list[Any]) -> None:
        is_one_value = values[0] is values[-1] and values.count(values[0]) == len(values)
        self.numbers += self._numbered(values[:1]) * len(values) if is_one_value else self._numbered(values)

    def _numbered(self, values: list[Any]) -> bytes:
        try:
            return struct.Struct(f"{len(values)}I").pack(*map(self._numbering.__getitem__, values))
        except TypeError:
            return self._numbered([str(value) if isinstance(value, list | dict) else value for value in values])


class JsonTexts(Texts):
    """JSON that repeats, which is kept as text. `tidy` sees each distinct value once."""

    def __init__(self, tidy: Callable[[str], str]) -> None:
        super().__init__()
        self._tidy = tidy

    @property
    def distinct(self) -> list[Any]:
        return [None if line == b"null" else self._tidy(line.decode()) for line in self._numbering]

    def _numbered(self, values: list[msgspec.Raw]) -> bytes:
        return super()._numbered(_json_lines(values).split(b"\n")[:-1])


class Numerals:
    """Numbers that stay text, a line for each, since they can be quoted or have more digits than a float."""

    def __init__(self) -> None:
        self.lines = bytearray()

    def extend(self, values: list[msgspec.Raw]) -> None:
        self.lines += _json_lines(values).replace(b'"', b"")


Packed = Integers | Texts | Numerals
Packing = Callable[[], Packed]


def extend_columns(
    columns: dict[str, Packed], values: Mapping[str, list[Any]], packings: Mapping[str, Packing], usual: Packing
) -> None:
    """Add one batch. The first makes the columns."""
    if not columns:
        columns |= {name: packings.get(name, usual)() for name in values}
    for name, column in columns.items():
        column.extend(values[name])


def _json_lines(values: list[msgspec.Raw]) -> bytes:
    """Far quicker than taking each one's bytes."""
    lines = _ENCODER.encode_lines(values)
    if lines.count(b"\n") != len(values):
        lines = b"\0".join([*values, b""]).replace(b"\n", b" ").replace(b"\0", b"\n")
    return lines
