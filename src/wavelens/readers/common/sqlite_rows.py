"""Fetch a query's rows from SQLite as frames, here or on several cores.

Making a Python object of each value holds the interpreter's lock, so sharing the work takes processes.
"""

import sqlite3
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import chain, islice
from typing import Any

import polars as pl

from wavelens.readers.common.workers import local_workers
from wavelens.runtime.allocator import keep_freed_memory

_BATCH_ROWS = 20_000
SHARE_ROWS = 40_000

Schema = Mapping[str, pl.DataType]
# Damage ends a query, but the rows before it are sound.
Fetched = pl.DataFrame | sqlite3.DatabaseError


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def connect(uri: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, uri=True)
    connection.text_factory = bytes
    # Without this, SQLite refuses a cut-off file outright instead of giving the pages that it has.
    connection.execute("PRAGMA writable_schema = ON")
    return connection


def fetch(connection: sqlite3.Connection, query: str, schema: Schema) -> Iterator[Fetched]:
    # One flat list, whose slices are the columns, is quicker to fill and to cut than a list of rows.
    values: list[Any] = []
    try:
        rows = connection.execute(query)
        while True:
            values.extend(chain.from_iterable(islice(rows, _BATCH_ROWS)))
            if len(values) < _BATCH_ROWS * len(schema):
                break
            yield _frame(values, schema)
            values.clear()
    except sqlite3.DatabaseError as error:
        yield error
    if values:
        yield _frame(values, schema)


def fetch_in_shares(
    uri: str, query: str, schema: Schema, table: str, row_ids: range, workers: int
) -> Iterator[Fetched]:
    """The same rows as `fetch`, if each comes from one row of `table`."""
    keep_freed_memory()
    with local_workers(workers) as pool:
        running: deque[Future[list[Fetched]]] = deque()
        for first in row_ids[::SHARE_ROWS]:
            last = min(first + SHARE_ROWS - 1, row_ids[-1])
            running.append(pool.submit(_fetch_share, uri, query, schema, table, first, last))
            if len(running) > workers:
                yield from running.popleft().result()
        while running:
            yield from running.popleft().result()


def _fetch_share(uri: str, query: str, schema: Schema, table: str, first: int, last: int) -> list[Fetched]:
    keep_freed_memory()
    with closing(connect(uri)) as connection:
        # A temporary view hides the table of its name, so the query needs no change.
        share = f"SELECT * FROM main.{quoted(table)} WHERE rowid BETWEEN {first} AND {last}"
        connection.execute(f"CREATE TEMP VIEW {quoted(table)} AS {share}")
        frame = _fetch_as_text(connection, query, schema)
        return list(fetch(connection, query, schema)) if frame is None else [frame]


def _fetch_as_text(connection: sqlite3.Connection, query: str, schema: Schema) -> pl.DataFrame | None:
    """Twice as quick, since no value becomes a Python object. None wherever the text could be misread."""
    if pl.Float64() in schema.values():
        # SQLite prints only 15 digits.
        return None
    cells = ", ".join(f"cell{at}" for at in range(len(schema)))
    lines = f"WITH share({cells}) AS ({query}) SELECT group_concat(json_array(0, {cells}, 0), char(10)) FROM share"
    with suppress(sqlite3.DatabaseError, pl.exceptions.PolarsError):
        (text,) = connection.execute(lines).fetchone()
        # A JSON array that has no escapes is a row of CSV, whose first and last cells take the brackets.
        if text and b"\\" not in text and b'"null"' not in text:
            types = {name: pl.String() if dtype == pl.Binary else dtype for name, dtype in schema.items()}
            types = {"[": pl.String(), **types, "]": pl.String()}
            rows = pl.read_csv(text, has_header=False, schema=types, null_values="null").drop("[", "]")
            return rows.cast(dict(schema))  # type: ignore[arg-type]
    return None


def _frame(values: list[Any], schema: Schema) -> pl.DataFrame:
    return pl.DataFrame(
        pl.Series(name, values[at :: len(schema)], dtype, strict=False)
        for at, (name, dtype) in enumerate(schema.items())
    )
