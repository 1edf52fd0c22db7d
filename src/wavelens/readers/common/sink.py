"""Where a reader puts one file's rows. The checks that every format needs happen here."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

import polars as pl

from wavelens.model.problems import Fault, Problem
from wavelens.model.schema import TABLES
from wavelens.readers.common.columns import constant, frame_of
from wavelens.readers.common.parts import Amendment, PartWriter
from wavelens.runtime.text import sendable, tally

# An optional column with each row's place in its file.
AT = "at"
POLARS_TYPES: dict[str, pl.DataType] = {
    "BIGINT": pl.Int64(),
    "DOUBLE": pl.Float64(),
    "VARCHAR": pl.String(),
    "BOOLEAN": pl.Boolean(),
    "INTEGER[]": pl.List(pl.Int32),
}

_START, _END = pl.col("start_ns"), pl.col("end_ns")
# Past these, the difference of two times could overflow.
_MIN_TIME_NS, _MAX_TIME_NS = -(2**60), 2**62
# A start of 0 among times later than this is one that the profiler never filled in.
FAR_FROM_ZERO_NS = 10**12


class Sink:
    def __init__(
        self,
        writer: PartWriter,
        file_name: str,
        defaults: Mapping[str, int | str | None],
        tables: Collection[str] = TABLES,
    ) -> None:
        self.problems: dict[Fault, Problem] = {}
        self.records = 0
        # Columns of `runs` that the file states.
        self.about_run: dict[str, object] = {}
        # When the profiler was recording, in a format whose files can be cycles of one run.
        self.window_ns: tuple[int, int] | None = None
        # Events that no table takes, by kind.
        self.dropped: Counter[str] = Counter()
        self._unknown: Counter[str] = Counter()
        # What the `at` column counts.
        self.place_unit = "record"
        self.writer = writer
        self._file_name = file_name
        self.defaults = defaults
        self._tables = tables

    def add(self, table: str, frame: pl.DataFrame, *, times_optional: bool = False) -> None:
        """Keep the sound rows. Columns that the table lacks are ignored; those not given are null."""
        self.records += len(frame)
        if table not in self._tables or frame.is_empty():
            return
        stored = TABLES[table].stored
        if "start_ns" in stored:
            frame = self._sound_rows(frame, times_optional)
        if frame.is_empty():
            return
        columns = {column.name: column for column in frame if column.name in stored}
        for name, value in self.defaults.items():
            if name in stored and value is not None:
                given = columns.get(name)
                is_unset = given is None or given.null_count() == len(frame)
                columns[name] = constant(value, len(frame)) if is_unset else _filled(columns[name], value)
        typed = {name: column.cast(POLARS_TYPES[stored[name]], strict=False) for name, column in columns.items()}
        self.writer.append(table, frame_of(typed))

    def add_rows(self, table: str, rows: Sequence[Mapping[str, object]]) -> None:
        """Add the few rows of a small table. Text that Python decoded, as in a path, is made storable here."""
        rows = [{name: sendable(cell) if isinstance(cell, str) else cell for name, cell in row.items()} for row in rows]
        self.add(table, pl.DataFrame(rows, strict=False, infer_schema_length=None))

    def rows_so_far(self, table: str) -> int:
        """The id that the table's next row will get."""
        return self.writer.rows[table]

    def amend(self, table: str, change: Amendment) -> None:
        """Apply what the file says only after its rows. Columns that were all null may be absent."""
        self.writer.amend(table, change)

    def problem(self, fault: Fault, count: int = 1, location: str | None = None) -> None:
        if fault in self.problems:
            self.problems[fault].count += count
        elif count:
            self.problems[fault] = Problem(fault, self._file_name, count, location)

    def drop(self, counts: Mapping[str, int], harmless: Collection[str] = ()) -> None:
        """Count events that are not stored. A kind that is not known to be `harmless` may be work, so it warns."""
        self.dropped += Counter(counts)
        self._unknown += Counter({kind: count for kind, count in counts.items() if kind not in harmless})
        if self._unknown:
            problem = Problem(Fault.UNKNOWN_EVENTS, self._file_name, self._unknown.total(), tally(self._unknown))
            self.problems[problem.fault] = problem

    def flag(self, fault: Fault, rows: pl.DataFrame) -> None:
        if not rows.is_empty():
            self.problem(fault, len(rows), f"{self.place_unit} {rows[AT][0]}" if AT in rows else None)

    def _sound_rows(self, frame: pl.DataFrame, times_optional: bool) -> pl.DataFrame:
        frame = with_missing(frame, "start_ns", "end_ns")
        names = [name for name in ("kernel", "name", "counter") if name in frame]
        if _is_plainly_sound(frame, names):
            return frame
        unusable_time = (
            ~_START.is_between(_MIN_TIME_NS, _MAX_TIME_NS, "none")
            | ~_END.is_between(_MIN_TIME_NS, _MAX_TIME_NS, "none")
            | ((_START == 0) & (_END.median() > FAR_FROM_ZERO_NS))
        )
        missing = pl.any_horizontal(
            unusable_time.fill_null(not times_optional), *(pl.col(name).is_null() for name in names)
        )
        for fault, is_bad in ((Fault.MISSING_VALUE, missing), (Fault.ENDS_BEFORE_START, _END < _START)):
            bad = frame.select(is_bad.fill_null(False)).to_series()
            self.flag(fault, frame.filter(bad))
            frame = frame.filter(~bad)
        return frame


def _filled(column: pl.Series, value: int | str) -> pl.Series:
    return column.fill_null(value) if column.has_nulls() else column


def _is_plainly_sound(frame: pl.DataFrame, names: list[str]) -> bool:
    """A quick test that nearly every batch passes."""
    starts, ends = frame["start_ns"], frame["end_ns"]
    if any(frame[name].has_nulls() for name in ("start_ns", "end_ns", *names)):
        return False
    return (starts > 0).all() and (starts <= ends).all() and (ends < _MAX_TIME_NS).all()


def with_missing(frame: pl.DataFrame, *names: str) -> pl.DataFrame:
    """Add the integer columns that the frame lacks, as nulls."""
    absent = [pl.lit(None, pl.Int64).alias(name) for name in names if name not in frame]
    return frame.with_columns(absent) if absent else frame
