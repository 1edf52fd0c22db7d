"""The Chrome trace container, which Kineto, rocprof v1 and rpd each fill in their own way."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from wavelens.model.problems import Fault
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.json_parallel import converted
from wavelens.readers.common.json_stream import CHUNK_BYTES, streaming
from wavelens.readers.common.sink import Sink

EVENTS_KEY = re.compile(rb'"traceEvents"\s*:')
_NEVER = re.compile(rb"(?!)")

Event = TypeVar("Event")
Result = TypeVar("Result")


class ChromeTrace:
    def __init__(self, file: InputFile, sink: Sink) -> None:
        # All that is not an event. Some of it comes after them, so it is whole only once they are read.
        self.header = b""
        self._file = file
        self._sink = sink
        sink.place_unit = "event"

    def events(
        self,
        event_type: type[Event],
        convert: Callable[[Iterable[list[Event]]], Result],
        batch_bytes: int = CHUNK_BYTES,
    ) -> Iterator[Result]:
        """What `convert` makes of each stretch of events. It may run in another process."""
        with streaming(self._file, self._sink) as stream:
            is_bare_list = self._file.head.lstrip().startswith(b"[")
            if not is_bare_list:
                self.header = stream.read_until(EVENTS_KEY)
            yield from converted(self._file, stream, event_type, convert, batch_bytes)
            location = stream.location
            trailer = stream.read_until(_NEVER)
            self.header += trailer
            if re.search(rb'"ph"\s*:', trailer):
                self._sink.problem(Fault.MALFORMED, len(re.findall(rb'"ph"\s*:', trailer)), location)
            elif not is_bare_list and not trailer.rstrip().endswith(b"}"):
                self._sink.problem(Fault.TRUNCATED, 1, stream.location)


def times_in(sample: bytes) -> frozenset[object]:
    """Return the starts and durations in a piece of a trace, by which a copy is known however it is laid out."""
    found = re.findall(rb'"(ts|dur)"\s*:\s*"?(\d+(?:\.\d+)?(?:[eE][-+]?\d+)?)[\s",}]', sample)
    # Every rank's sample is kept, so a sign tells the two apart, where a pair would triple the memory.
    return frozenset(float(value) if key == b"ts" else -float(value) for key, value in found)


def header_value(header: bytes, key: str) -> Any:
    """One value of the header, or None. Looked up alone, so that damage elsewhere does not cost it."""
    quoted = b'"%b"' % key.encode()
    if quoted in header and (found := re.search(re.escape(quoted) + rb"\s*:\s*", header)):
        with suppress(ValueError, RecursionError):
            value = json.JSONDecoder(strict=False).raw_decode(header[found.end() :].decode(errors="replace"))[0]
            # JSON can spell half of a surrogate pair, which no table can hold.
            return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return None
