"""Turn a long JSON array into frames on several cores.

Decoding holds the interpreter's lock, so this takes processes. Workers get stretches that were cut at a
guessed record boundary. One that does not decode (damage, a wrong guess, the array's end) goes back to
the stream, which alone mends records and reports faults.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.json_stream import CHUNK_BYTES, NEXT_RECORD, CutOffError, JsonStream, decode_all
from wavelens.readers.common.workers import local_workers, workers_for
from wavelens.runtime import settings
from wavelens.runtime.files import scratch_folder

STRETCH_BYTES = 16 * settings.MIB
# How far past its size a stretch's end is looked for.
_BOUNDARY_WITHIN_BYTES = 256 * 1024

Record = TypeVar("Record")
Result = TypeVar("Result")


class _Place(NamedTuple):
    path: Path
    offset: int
    size: int

    def read(self) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size)


def converted(
    file: InputFile,
    stream: JsonStream,
    record_type: type[Record],
    convert: Callable[[Iterable[list[Record]]], Result],
    batch_bytes: int = CHUNK_BYTES,
) -> Iterator[Result]:
    """`convert` of each stretch of the next array, in order. It must be a module's top-level function.

    It gets `batch_bytes` at a time. Fewer are quicker, if `convert` spends little on a batch as such.
    """
    workers = workers_for(file)
    batches = stream.batches(record_type, batch_bytes)
    # The first records only teach the stream what a boundary looks like.
    stretch_bytes = 1 if workers > 1 else STRETCH_BYTES
    ended: list[Exception] = []
    work = partial(_convert_stretch, record_type=record_type, convert=convert, batch_bytes=batch_bytes)

    def stretch(end: int) -> Iterator[list[Record]]:
        try:
            while stream.offset < end:
                yield next(batches)
        except (StopIteration, CutOffError) as ending:
            ended.append(ending)

    with ExitStack() as cleanup:
        pool = folder = None
        while not ended:
            yield convert(stretch(stream.offset + stretch_bytes))
            stretch_bytes = STRETCH_BYTES
            if workers > 1 and not ended:
                # Not before now, since a large file has short arrays too.
                folder = folder or cleanup.enter_context(scratch_folder())
                pool = pool or cleanup.enter_context(local_workers(workers))
                sources = _in_place(file, stream) if file.is_plain else _copied(stream, folder, workers + 1)
                yield from _while_clean(file, stream, sources, pool, workers, work)
    if isinstance(ended[0], CutOffError):
        raise ended[0]


def _while_clean(
    file: InputFile,
    stream: JsonStream,
    sources: Iterator[_Place],
    pool: Executor,
    workers: int,
    work: Callable[[_Place, re.Pattern[bytes]], Result | None],
) -> Iterator[Result]:
    running: deque[tuple[_Place, Future[Result | None]]] = deque()
    done_until = stream.offset
    while True:
        for source in islice(sources, workers + 1 - len(running)):
            running.append((source, pool.submit(work, source, stream.boundary)))
        if not running or (result := running[0][1].result()) is None:
            break
        source = running.popleft()[0]
        done_until = source.offset + source.size
        yield result
    if file.is_plain:
        stream.skip_to(done_until)
    else:
        stream.put_back([source.read() for source, _ in running])


def _copied(stream: JsonStream, folder: Path, most_at_once: int) -> Iterator[_Place]:
    """Yield the next stretches, in a few files that take turns. A pipe would be slower, and hold more copies."""
    for number, data in enumerate(iter(lambda: stream.take_records(STRETCH_BYTES), b"")):
        # Ext4 would send a file that is overwritten to the disk at once.
        (path := folder / str(number % most_at_once)).unlink(missing_ok=True)
        path.write_bytes(data)
        yield _Place(path, 0, len(data))


def _in_place(file: InputFile, stream: JsonStream) -> Iterator[_Place]:
    """Yield the next stretches of a plain file. It is read only near each cut, since the workers can read the rest."""
    start = stream.offset
    while True:
        # Smaller ones near the end keep every worker busy, and leave the stream little to read alone.
        size = min(STRETCH_BYTES, max(settings.MIB, (file.size - start) // 4))
        if not (found := stream.boundary.search(_Place(file.path, start + size, _BOUNDARY_WITHIN_BYTES).read())):
            return
        file.context.check()
        file.on_progress(min(1, start / file.size))
        yield (place := _Place(file.path, start, size + found.end()))
        start += place.size


def _convert_stretch(
    source: _Place,
    boundary: re.Pattern[bytes],
    record_type: type[Record],
    convert: Callable[[Iterable[list[Record]]], Result],
    batch_bytes: int,
) -> Result | None:
    data = source.read()
    if not NEXT_RECORD.match(data):
        return None
    decoder = msgspec.json.Decoder(list[record_type])  # type: ignore[valid-type]

    def batches() -> Iterator[list[Record]]:
        end = 0
        while (start := data.find(b"{", end)) >= 0:
            found = boundary.search(data, start + batch_bytes)
            end = found.end() if found else len(data)
            yield decode_all(decoder, memoryview(data)[start:end])

    try:
        return convert(batches())
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
