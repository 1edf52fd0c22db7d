"""Read a `.pftrace` a block at a time, and store its events as the model's rows."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import polars as pl

from wavelens.model.problems import Fault
from wavelens.readers.common import vocabulary
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.recognized import Recognized, Survey
from wavelens.readers.common.sink import AT, Sink
from wavelens.readers.formats import Format
from wavelens.readers.pftrace.events import EventDecoder, Packets
from wavelens.readers.pftrace.wire import Buffer, Field, number, sized
from wavelens.runtime.allocator import keep_freed_memory
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.settings import MIB

BLOCK_BYTES = 2 * MIB
_MAX_PACKET_BYTES = 64 * MIB
_BOOT_CLOCK = 6
_SAMPLES = "samples of bytes copied or allocated"
_LOST = "its buffer was full; raise --perfetto-buffer-size, or write --output-format rocpd"


def recognize(file: InputFile, format: Format) -> Recognized:
    # Its writer shortens kernels that overlap, so any other format of the same run is better.
    prefix = vocabulary.without_results_suffix(file.stem)
    return Recognized(file, format, partial(_read, file), partial(_survey, file), prefix, preference=-2)


def _survey(file: InputFile) -> Survey:
    """A stream of packets cannot be entered in the middle, so this sees only the first events."""
    buffer = Buffer(file.head)
    packets, _, _ = buffer.packets()
    rows = EventDecoder().decode(Packets(buffer, packets)).rows.filter(pl.col("start_ns") <= pl.col("end_ns"))
    if rows.is_empty():
        return Survey()
    start, end, pid = rows.select(pl.min("start_ns"), pl.max("end_ns"), pl.first("pid")).row(0)
    # rocprofv3 reads the clocks as the program exits. `rocpd convert`, which spells a record's kind, does so later.
    (clocks,) = buffer.fields(buffer.fields(packets, sized(6))[0], sized(1))
    ids, times = (each.by_owner(len(clocks.owners)) for each in buffer.fields(clocks, number(1), number(2)))
    is_converted = b"_API" in file.head or b"KERNEL_DISPATCH" in file.head
    exit_ns = end if is_converted else int(times[ids == _BOOT_CLOCK].max(initial=end))
    kernels = frozenset(_kernels(rows)["kernel"].drop_nulls())
    return Survey((start, exit_ns), pid=pid, launchers=frozenset([pid]), kernels=kernels)


def _read(file: InputFile, sink: Sink) -> None:
    """NumPy releases the interpreter's lock, so one block's fields are found while the last is decoded and stored."""
    keep_freed_memory()
    sink.place_unit = "packet"
    decoder, pending = EventDecoder(), deque[tuple[int, Future[Packets]]]()
    with ThreadPoolExecutor(1) as thread:
        for offset, buffer, packets in _blocks(file, sink):
            pending.append((offset, thread.submit(Packets, buffer, packets)))
            if len(pending) > 1:
                _add(sink, decoder, *pending.popleft())
        for last in pending:
            _add(sink, decoder, *last)


def _blocks(file: InputFile, sink: Sink) -> Iterator[tuple[int, Buffer, Field]]:
    """Yield each block's offset in the file, and its whole packets."""
    rest, offset = b"", 0
    for block in file.blocks(BLOCK_BYTES):
        data = rest + block
        buffer = Buffer(data)
        packets, end, is_damaged = buffer.packets()
        yield offset, buffer, packets
        rest, offset = data[end:], offset + end
        if is_damaged:
            sink.problem(Fault.EVENTS_LOST, 1, f"it is damaged at byte {offset}, and nothing after that can be read")
            return
        if len(rest) > _MAX_PACKET_BYTES:
            raise WavelensError(f"{file.name} has a packet over the limit of {_MAX_PACKET_BYTES // MIB} MiB.")
    sink.problem(Fault.TRUNCATED, bool(rest), f"byte {offset}")


def _add(sink: Sink, decoder: EventDecoder, offset: int, packets: Future[Packets]) -> None:
    events = decoder.decode(packets.result())
    sink.problem(Fault.MALFORMED, events.damaged, f"a packet after byte {offset}")
    sink.problem(Fault.EVENTS_LOST, bool(events.losses), _LOST)
    rows = events.rows.with_columns(pl.col("correlation_id").replace(0, None), pl.col("category").fill_null("unnamed"))
    kernels = _kernels(rows)
    sink.add("dispatches", kernels)
    if not events.counters.is_empty():
        sink.add("counters", kernels.join(events.counters, on=AT, maintain_order="left"))
    if len(kernels) < len(rows):
        _add_copies_and_calls(sink, rows.filter(pl.col("category") != "kernel_dispatch"))
    sink.drop({_SAMPLES: events.counter_samples}, [_SAMPLES])


def _add_copies_and_calls(sink: Sink, rows: pl.DataFrame) -> None:
    category, kind = pl.col("category"), vocabulary.copy_kind(pl.col("name"))
    device = vocabulary.copy_device(kind, pl.col("source"), pl.col("destination"))
    sink.add("copies", rows.filter(category == "memory_copy").with_columns(kind=kind, device=device))
    is_call = category.str.ends_with("_api")
    # The calls that pause the profiler or name a thread share the markers' category.
    domain = pl.when(pl.col("name").str.contains("^roctx(Profiler|Name|GetThreadId)")).then(pl.lit("marker_control"))
    vocabulary.add_traced_calls(sink, rows.filter(is_call).with_columns(domain=domain.otherwise(category)))
    others = rows.filter(~is_call, category != "memory_copy")["category"]
    sink.drop(dict(others.value_counts().rows()))


def _kernels(rows: pl.DataFrame) -> pl.DataFrame:
    """The other formats name a kernel without the suffix of its descriptor."""
    kernels = rows.filter(category="kernel_dispatch")
    distinct = kernels["name"].unique()
    bare = distinct.str.replace(r"(\.kd| \[clone \.kd\])$", "")
    return kernels.with_columns(kernel=pl.col("name").replace(distinct, bare)).drop("name")
