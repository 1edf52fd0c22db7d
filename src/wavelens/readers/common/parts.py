"""Write batches of rows as Parquet parts, on a thread of their own."""

from collections import Counter, defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import polars as pl

from wavelens.model.parts import part_path
from wavelens.model.schema import TABLES
from wavelens.runtime.settings import MIB

_PART_BYTES = 32 * MIB
# Polars copies a row group together before it encodes it, and is a fifth slower with its own larger ones.
_ROW_GROUP_ROWS = 2**16

Amendment = Callable[[pl.DataFrame], pl.DataFrame]


class PartWriter:
    """Small files share a part, since every query opens every part. Call `flush` after the last file."""

    def __init__(self, folder: Path) -> None:
        self.rows: Counter[str] = Counter()
        self.folder = folder
        # Thread traces number their instructions through, so that one number names one instruction.
        self.next_instruction = 0
        self._part_count = 0
        self._pending: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        # Rows of the files before the current one, which no amendment may touch, and their size.
        self._finished: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self._finished_bytes: Counter[str] = Counter()
        self._parts_of_file: defaultdict[str, list[Path]] = defaultdict(list)
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def append(self, table: str, frame: pl.DataFrame) -> None:
        if "id" in TABLES[table].stored:
            frame = frame.hstack(
                [pl.int_range(self.rows[table], self.rows[table] + len(frame), eager=True).alias("id")]
            )
        self.rows[table] += len(frame)
        self._pending[table].append(frame)
        if _size(self._pending[table]) >= _PART_BYTES:
            self._write_finished(table)
            self._parts_of_file[table].append(self._write(table, self._pending.pop(table)))

    def amend(self, table: str, change: Amendment) -> None:
        """Change the rows that the current file has given so far."""
        self._wait()
        self._pending[table] = [change(frame) for frame in self._pending[table]]
        for part in self._parts_of_file[table]:
            write_part([change(pl.read_parquet(part.read_bytes()))], part)

    def next_part(self, table: str) -> Path:
        self._part_count += 1
        return part_path(self.folder, table, self._part_count - 1)

    def end_file(self) -> None:
        for table, frames in self._pending.items():
            self._finished[table] += frames
            self._finished_bytes[table] += _size(frames)
            if self._finished_bytes[table] >= _PART_BYTES:
                self._write_finished(table)
        self._pending.clear()
        self._parts_of_file.clear()

    def flush(self) -> None:
        """End the current file, and return once all rows are on disk."""
        self.end_file()
        for table in list(self._finished):
            self._write_finished(table)
        self._wait()

    def close(self) -> None:
        self._thread.shutdown()

    def _write_finished(self, table: str) -> None:
        del self._finished_bytes[table]
        if frames := self._finished.pop(table, None):
            self._write(table, frames)

    def _write(self, table: str, frames: list[pl.DataFrame]) -> Path:
        part = self.next_part(table)
        self._wait()
        self._writing = self._thread.submit(write_part, frames, part)
        return part

    def _wait(self) -> None:
        if self._writing:
            self._writing.result()


def _size(frames: list[pl.DataFrame]) -> int:
    return sum(int(frame.estimated_size()) for frame in frames)


def write_part(frames: list[pl.DataFrame], part: Path) -> None:
    frame = pl.concat(frames, how="diagonal_relaxed")
    recorded = [column.name for column in frame if column.null_count() < len(frame)]
    try:
        with part.open("wb") as output:
            frame[recorded].write_parquet(output, compression="lz4", row_group_size=_ROW_GROUP_ROWS)
    except pl.exceptions.ComputeError as error:
        # This is how Polars reports a full disk.
        raise OSError(str(error)) from error
