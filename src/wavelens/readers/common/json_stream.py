"""Walk a JSON document of any size, decoding its long arrays a chunk at a time.

The quick way guesses where a chunk's last record ends and has msgspec decode up to there; a wrong guess
cannot parse. Record by record is the way through an array's end and past damage.
"""

import json
import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from wavelens.model.problems import Fault
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.json_repair import decode_record
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.settings import MIB

# A worker decodes without Polars, which the sink needs.
if TYPE_CHECKING:
    from wavelens.readers.common.sink import Sink

# Small enough that the decoded records are still in the processor's cache when they become columns.
CHUNK_BYTES = MIB // 2
MAX_VALUE_BYTES = 64 * MIB
_USUAL_RECORD_BYTES = 8 * 1024

_NOT_FILLER = re.compile(rb"[^\s,:]")
_FIRST_KEY = re.compile(rb'\{\s*("[^"\\]{0,80}")')
_RECORD_END = re.compile(rb"\}(?=\s*(?:,\s*\{|,?\s*\]))")
NEXT_RECORD = re.compile(rb"[\s,]*\{")
_SCANNER = json.JSONDecoder(strict=False)

Record = TypeVar("Record")


class CutOffError(Exception):
    """The document ended in the middle."""


class JsonStream:
    """After each step of `fields` or `items`, the caller must consume exactly one value."""

    def __init__(self, file: InputFile, sink: "Sink") -> None:
        self._file = file
        self._sink = sink
        self._blocks = file.blocks(CHUNK_BYTES)
        self._buffer = b""
        self._text: str | None = None
        self._at = 0
        self._buffer_offset = 0
        self._returned: deque[bytes] = deque()
        # Matches the end of a record of the array being read, when another follows.
        self.boundary = _RECORD_END

    @property
    def offset(self) -> int:
        return self._buffer_offset + self._at

    @property
    def location(self) -> str:
        return f"byte {self.offset}"

    def fields(self) -> Iterator[str]:
        for _ in self._members(b"{", b"}"):
            yield str(self.value())

    def items(self) -> Iterator[None]:
        return self._members(b"[", b"]")

    def value(self) -> Any:
        """The next value, which must be small."""
        self._peek()
        end = self._value_end()
        if end is None:
            raise WavelensError(f"{self._file.name} is not valid JSON at {self.location}.")
        data, self._at = self._buffer[self._at : end], end
        return _SCANNER.decode(data.decode(errors="replace"))

    def skip(self) -> None:
        if self._peek() == b"[":
            for _ in self.batches(msgspec.Raw):
                pass
        elif self._peek() == b"{":
            for _ in self.fields():
                self.skip()
        else:
            self.value()

    def read_until(self, pattern: re.Pattern[bytes]) -> bytes:
        """The bytes before the next match, or all that are left. Reading goes on after the match."""
        while not (found := pattern.search(self._buffer, self._at)) and self._read_more():
            pass
        before, after = found.span() if found else (len(self._buffer), len(self._buffer))
        data, self._at = self._buffer[self._at : before], after
        return data

    def batches(
        self, record_type: type[Record], size: int = CHUNK_BYTES, *, strict: bool = True
    ) -> Iterator[list[Record]]:
        """The next array's records, about `size` bytes at once. Damaged ones are mended or skipped, and reported.

        Unless `strict`, an integer may be written as `110.0`, up to 2^53.
        """
        many: msgspec.json.Decoder[list[Record]]
        many = msgspec.json.Decoder(list[record_type], strict=strict)  # type: ignore[valid-type]
        one = msgspec.json.Decoder(record_type, strict=strict)
        first_keys: set[bytes] = set()
        for _ in self.items():
            if len(self._buffer) - self._at < CHUNK_BYTES // 2:
                self._read_more()
            if key := _FIRST_KEY.match(self._buffer, self._at):
                first_keys.add(re.escape(key[1]))
            # Nested objects seldom start with the key that the records do.
            self.boundary = re.compile(rb"\}(?=\s*,\s*\{\s*(?:%b))" % b"|".join(sorted(first_keys)))
            records = self._quickly(many, size) if key else None
            if records is None:
                records = []
                try:
                    self._one_by_one(one, records)
                except CutOffError:
                    yield records
                    raise
            yield records

    def take_records(self, size: int) -> bytes:
        """Between two batches: about `size` bytes that look like whole records. Nothing checks that they are."""
        self._read_more(size - (len(self._buffer) - self._at))
        end = self._last_boundary()
        if end is None or not NEXT_RECORD.match(self._buffer, self._at):
            return b""
        data, self._at = self._buffer[self._at : end], end
        return data

    def put_back(self, taken: list[bytes]) -> None:
        """Undo the latest calls of `take_records`."""
        data = b"".join([*taken, self._buffer[self._at :]])
        self._returned.extendleft(data[at : at + CHUNK_BYTES] for at in range(0, len(data), CHUNK_BYTES)[::-1])
        self._buffer_offset = self.offset - sum(map(len, taken))
        self._buffer, self._text, self._at = b"", None, 0

    def skip_to(self, offset: int) -> None:
        """Between two batches of a plain file: go on from a later record."""
        if offset > self.offset:
            self._blocks = self._file.blocks_from(offset, CHUNK_BYTES)
            self._buffer, self._text, self._at, self._buffer_offset = b"", None, 0, offset

    def _last_boundary(self) -> int | None:
        for start in (max(self._at, len(self._buffer) - _USUAL_RECORD_BYTES), self._at):
            if found := list(self.boundary.finditer(self._buffer, start)):
                return found[-1].end()
        return None

    def _quickly(self, decoder: "msgspec.json.Decoder[list[Record]]", size: int) -> list[Record] | None:
        found = self.boundary.search(self._buffer, self._at + size)
        if (end := found.end() if found else self._last_boundary()) is None:
            return None
        try:
            records = decode_all(decoder, memoryview(self._buffer)[self._at : end])
        except (msgspec.DecodeError, UnicodeDecodeError):
            return None
        self._at = end
        return records

    def _one_by_one(self, decoder: "msgspec.json.Decoder[Record]", records: list[Record]) -> None:
        """Go on to the end of the array or of the bytes at hand."""
        buffer = self._buffer
        while self._buffer is buffer and self._peek() != b"]":
            guess = self._peek() == b"{" and _RECORD_END.search(self._buffer, self._at, self._at + _USUAL_RECORD_BYTES)
            end = guess.end() if guess else self._at
            record, faults = decode_record(decoder, self._buffer[self._at : end])
            if record is None:
                end = self._value_end() or self._damaged_record_end()
                record, faults = decode_record(decoder, self._buffer[self._at : end])
            for fault in faults:
                self._sink.problem(fault, 1, self.location)
            if record is not None:
                records.append(record)
            self._at = end

    def _damaged_record_end(self) -> int:
        if not self.boundary.search(self._buffer, self._at):
            self._read_more()
        found = self.boundary.search(self._buffer, self._at) or _RECORD_END.search(self._buffer, self._at)
        if not found:
            raise CutOffError
        return found.end()

    def _value_end(self) -> int | None:
        """Where the value at hand ends, or None if it is not JSON."""
        while True:
            # Latin-1 keeps the offsets of characters equal to those of bytes.
            self._text = self._text or self._buffer.decode("latin-1")
            try:
                end = _SCANNER.raw_decode(self._text, self._at)[1]
                if end < len(self._text) or not self._read_more():
                    return end
            except json.JSONDecodeError as error:
                if error.pos < len(self._text) - len("Infinity") and not error.msg.startswith("Unterminated"):
                    return None
                if not self._read_more():
                    raise CutOffError from None
            except ValueError:
                return None

    def _members(self, opener: bytes, closer: bytes) -> Iterator[None]:
        if self._peek() != opener:
            # An empty list or map can be written as null.
            self.skip()
            return
        self._at += 1
        while self._peek() != closer:
            yield
        self._at += 1

    def _peek(self) -> bytes:
        while not (found := _NOT_FILLER.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._read_more():
                raise CutOffError
        self._at = found.start()
        return found.group()

    def _read_more(self, size: int = 0) -> bool:
        if len(self._buffer) - self._at > MAX_VALUE_BYTES:
            raise WavelensError(
                f"{self._file.name} has a JSON value at {self.location} "
                f"that is larger than the limit of {MAX_VALUE_BYTES // MIB} MiB."
            )
        # A long value is scanned again after each read, so reads grow with it.
        blocks, missing = [], size or 1 + len(self._buffer) - self._at
        while missing > 0 and (block := self._returned.popleft() if self._returned else next(self._blocks, b"")):
            blocks.append(block)
            missing -= len(block)
        if blocks:
            self._buffer_offset += self._at
            self._buffer, self._text, self._at = b"".join([self._buffer[self._at :], *blocks]), None, 0
        return bool(blocks)


def decode_all(decoder: "msgspec.json.Decoder[list[Record]]", records: memoryview) -> list[Record]:
    data = b"".join((b"[", records, b"]"))
    # msgspec does not check the bytes of the fields that it skips.
    data.isascii() or data.decode()
    return decoder.decode(data)


@contextmanager
def streaming(file: InputFile, sink: "Sink") -> Iterator[JsonStream]:
    """A stream whose early end leaves the block and becomes a problem, so that what was read is kept."""
    stream = JsonStream(file, sink)
    try:
        yield stream
    except CutOffError:
        sink.problem(Fault.TRUNCATED, 1, stream.location)
    except RecursionError:
        raise WavelensError(f"{file.name} has JSON nested too deeply at {stream.location}.") from None
