"""Decode many protobuf messages at once, with NumPy.

A trace has some seventy fields for each kernel, and a Python object for each would take minutes. Here every message
advances by one field in each round, so the number of rounds is that of the fields in the longest message.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from wavelens.model.intervals import Integers

_VARINT, _FIXED64, _SIZED, _FIXED32 = 0, 1, 2, 5
_MOST_FIELDS = 2000
_HIGH_BITS = np.uint64(0x8080808080808080)
# Each step closes the gaps that the high bits leave: between bytes, then between pairs, then between halves.
_SQUEEZES = [
    (np.uint64(low), np.uint64(high), np.uint64(shift))
    for low, high, shift in (
        (0x007F007F007F007F, 0x7F007F007F007F00, 1),
        (0x00003FFF00003FFF, 0x3FFF00003FFF0000, 2),
        (0x000000000FFFFFFF, 0x0FFFFFFF00000000, 4),
    )
]


def number(field: int) -> int:
    """Return the tag of an integer field."""
    return field << 3 | _VARINT


def double(field: int) -> int:
    return field << 3 | _FIXED64


def sized(field: int) -> int:
    """Return the tag of a string, or of a nested message."""
    return field << 3 | _SIZED


@dataclass(frozen=True)
class Field:
    """Every occurrence of one field, in no particular order."""

    # The position of the message that each is in.
    owners: Integers
    # The integer; or the length, for a sized field.
    values: Integers
    # Where the content of a sized field or a double begins.
    starts: Integers

    def by_owner(self, count: int) -> Integers:
        """Return one value for each of `count` messages, with 0 where the field is absent."""
        values = np.zeros(count, np.int64)
        values[self.owners] = self.values
        return values


class Buffer:
    def __init__(self, data: bytes) -> None:
        # The padding lets a word be read at any offset.
        self._data = data + bytes(32)
        self.bytes = np.frombuffer(self._data, np.uint8)
        self._words: NDArray[np.uint64] = np.ndarray(len(self._data) - 7, "<u8", self._data, strides=(1,))
        # How many messages have turned out not to be protobuf. Their fields before the damage are kept.
        self.damaged = 0

    def packets(self) -> tuple[Field, int, bool]:
        """Split a stream of field 1. Also return where the whole ones end, and whether damage ended the walk."""
        size = len(self._data) - 32
        # Each byte that could open a packet is decoded at once. The true ones each end where the next begins.
        openings = np.flatnonzero(self.bytes == sized(1))
        if not len(openings) or openings[0]:
            return Field(*[openings[:0]] * 3), 0, size > 0
        lengths, starts = self._varints(openings + 1)
        is_whole = (lengths >= 0) & (lengths <= size - starts)
        if not is_whole[0]:
            return Field(*[openings[:0]] * 3), 0, False
        openings, lengths, starts = openings[is_whole], lengths[is_whole], starts[is_whole]
        following = np.searchsorted(openings, starts + lengths)
        following[np.append(openings, -1)[following] != starts + lengths] = len(openings)
        chosen = _chain(following)
        end = int(starts[chosen[-1]] + lengths[chosen[-1]])
        is_damaged = end < size and self._data[end] != sized(1)
        return Field(np.arange(len(chosen)), lengths[chosen], starts[chosen]), end, is_damaged

    def fields(self, messages: Field, *tags: int) -> list[Field]:
        """Find these fields in the messages that another field holds. Owners are positions in `messages`."""
        found: dict[int, list[tuple[Integers, ...]]] = {tag: [(np.zeros(0, np.int64),) * 3] for tag in tags}
        owners, at, ends = np.arange(len(messages.starts)), messages.starts, messages.starts + messages.values
        for _ in range(_MOST_FIELDS):
            if not (is_open := at < ends).all():
                owners, at, ends = owners[is_open], at[is_open], ends[is_open]
            if not len(at):
                break
            tag, start = self._varints(at)
            value, after = self._varints(start)
            wire = tag & 7
            at = after + value * (wire == _SIZED)
            if (is_fixed := (wire & ~_SIZED) != 0).any():
                widths = np.select([wire == _FIXED64, wire == _FIXED32], [8, 4], len(self._data))
                after, at = np.where(is_fixed, start, after), np.where(is_fixed, start + widths, at)
            if (is_damaged := (at > ends) | (at < after)).any():
                self.damaged += int(is_damaged.sum())
                tag, at = np.where(is_damaged, 0, tag), np.where(is_damaged, ends, at)
            lowest, highest = tag.min(), tag.max()
            for each in (each for each in tags if lowest <= each <= highest):
                rows = slice(None) if lowest == highest else np.flatnonzero(tag == each)
                found[each].append((owners[rows], value[rows], after[rows]))
        self.damaged += int((at < ends).sum())
        return [Field(*map(np.concatenate, zip(*found[tag], strict=True))) for tag in tags]

    def texts(self, field: Field) -> list[str]:
        places = zip(field.starts.tolist(), (field.starts + field.values).tolist(), strict=True)
        return [self._data[start:end].decode(errors="replace") for start, end in places]

    def doubles(self, field: Field) -> NDArray[np.float64]:
        return self._words[field.starts].view(np.float64)

    def _varints(self, at: Integers) -> tuple[Integers, Integers]:
        """Return the number at each offset, and the offset after it."""
        first = self.bytes.take(at)
        if first.max() < 0x80:
            return first.astype(np.int64), at + 1
        words = self._words[at]
        stops = ~words & _HIGH_BITS
        # This has every bit set up to the first byte that ends a number, and all 64 if none of the eight does.
        mask = stops ^ (stops - np.uint64(1))
        values = words & mask
        for low, high, shift in _SQUEEZES:
            values = (values & low) | ((values & high) >> shift)
        after = at + (np.bitwise_count(mask) >> 3)
        if len(long := np.flatnonzero(stops == 0)):
            ninth, tenth = (self.bytes[after[long] + extra].astype(np.uint64) for extra in (0, 1))
            has_tenth = ninth >> np.uint64(7)
            values[long] |= (ninth & np.uint64(0x7F)) << np.uint64(56) | (tenth & has_tenth) << np.uint64(63)
            after[long] += 1 + has_tenth.astype(np.int64)
        return values.view(np.int64), after


def _chain(following: Integers) -> Integers:
    """Return 0, `following[0]` and so on, up to the step that leaves the array. Each round doubles what is known."""
    stop = len(following)
    chain, leap = np.zeros(1, np.int64), np.append(following, stop)
    while chain[-1] != stop:
        chain, leap = np.append(chain, leap[chain]), leap[leap]
    return chain[: np.argmax(chain == stop)]
