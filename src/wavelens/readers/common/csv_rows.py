"""Read CSV rows in blocks. A clean block is one Polars call; any other goes to `csv_repair`."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module

import polars as pl

from wavelens.model.problems import Fault
from wavelens.readers.common.csv_repair import Block, Shape, parse_carefully
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.sink import AT, Sink
from wavelens.runtime.allocator import keep_freed_memory
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.settings import MIB

BLOCK_BYTES = 12 * MIB
LONGEST_LINE_BYTES = 16 * MIB
_BLOCKS_AHEAD = 2


def read_rows(file: InputFile, shape: Shape, sink: Sink) -> Iterator[pl.DataFrame]:
    """Yield frames with the columns of `shape` and each row's line number. Faults go to the sink."""
    sink.place_unit = "line"
    first_line = shape.layout.header_line + 1
    for block in _parsed_ahead(file, shape.styled_as(file.head)):
        for fault, lines in block.faults.items():
            if lines:
                sink.problem(fault, len(lines), f"line {first_line + min(lines)}")
        places = pl.int_range(len(block.rows), eager=True) if block.lines is None else block.lines
        yield block.rows.hstack([(places + first_line).alias(AT)])
        first_line += block.line_count
    if file.is_cut_off and Fault.TRUNCATED not in sink.problems:
        sink.problem(Fault.TRUNCATED, 1, f"line {first_line}")


def sample_rows(file: InputFile, shape: Shape) -> pl.DataFrame:
    return pl.concat(sample_ends(file, shape), how="diagonal")


def sample_ends(file: InputFile, shape: Shape) -> list[pl.DataFrame]:
    """Return some rows from the start of the file, and some from its end."""
    shape = shape.styled_as(file.head)
    samples = [file.head[shape.layout.body_offset :], file.tail.partition(b"\n")[2]]
    return [_parse(sample[: sample.rfind(b"\n") + 1] or sample, shape).rows for sample in samples]


def _parsed_ahead(file: InputFile, shape: Shape) -> Iterator[Block]:
    with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool, ThreadPoolExecutor(1) as importer:
        if file.size > BLOCK_BYTES:
            keep_freed_memory()
            # NumPy goes first: `_count` imports it too, and two threads are safe only if both start at its top.
            importer.map(import_module, ("numpy", *file.context.later_modules))
        parsing: deque[Future[Block]] = deque()
        for data in _whole_rows(file, shape.layout.body_offset):
            parsing.append(pool.submit(_parse, data, shape, file.is_cut_off))
            if len(parsing) > _BLOCKS_AHEAD:
                yield parsing.popleft().result()
        while parsing:
            yield parsing.popleft().result()


def _whole_rows(file: InputFile, body_offset: int) -> Iterator[bytes]:
    unfinished = b""
    for block in file.blocks(BLOCK_BYTES, whole_lines=True):
        data, body_offset = unfinished + block[body_offset:], 0
        end = data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1
        unfinished = data[end:]
        if len(unfinished) >= LONGEST_LINE_BYTES:
            raise WavelensError(f"{file.name} has a line longer than the limit of {LONGEST_LINE_BYTES // MIB} MiB.")
        if end:
            yield data[:end]
    if unfinished:
        yield unfinished


def _parse(data: bytes, shape: Shape, file_is_cut_off: bool = False) -> Block:
    # Polars takes every point for a decimal one.
    has_points = shape.style.decimal_mark == "." or (shape.layout.separator == "," and not shape.style.decimal_mark)
    is_readable = has_points or not any(kind.is_float() for kind in shape.types.values())
    if is_readable and data.endswith(b"\n") and (rows := _parse_clean(data, shape)) is not None:
        return Block(rows[list(shape.types)], None, len(rows), {})
    return parse_carefully(data, shape, file_is_cut_off)


def _parse_clean(data: bytes, shape: Shape) -> pl.DataFrame | None:
    try:
        # Every column is parsed, because Polars notices a surplus field only then.
        rows = pl.read_csv(data, has_header=False, separator=shape.layout.separator, schema=shape.schema)
    except pl.exceptions.PolarsError:
        return None
    # Polars pads short rows and drops stray quotes without a word. In a clean block the last column is
    # full, and every row has the same even number of quotes: two for each quoted field.
    first_row = data[: data.find(b"\n")]
    quotes = first_row.count(b'"')
    if rows.is_empty() or rows.to_series(-1).has_nulls() or not shape.is_well_quoted(first_row):
        return None
    return rows if _count(data, b'"') == quotes * len(rows) else None


def _count(data: bytes, character: bytes) -> int:
    # Imported here, so that parsing starts before NumPy has loaded.
    import numpy as np

    # Several times faster than bytes.count, and it lets other threads run.
    codes = np.frombuffer(data, np.uint8)
    step = MIB // 4
    return sum(int(np.count_nonzero(codes[at : at + step] == ord(character))) for at in range(0, len(codes), step))
