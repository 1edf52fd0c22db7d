"""DuckDB over a folder of Parquet parts. Each table is defined when a query first names it."""

import copy
import glob
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import duckdb

from wavelens.model.derivation import words_in
from wavelens.model.engine import are_small, empty_catalog
from wavelens.model.parts import next_part_path, parts_of
from wavelens.model.schema import TABLES, Table
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.replies import Json
from wavelens.runtime.text import sendable

if TYPE_CHECKING:
    import pyarrow as pa
    from numpy.typing import NDArray

Record = TypeVar("Record")
# Given a query's words, builds the derived tables that they name, and returns each one's Parquet file.
DerivedFiles = Callable[[Set[str]], Mapping[str, Path]]


def literal(value: str | int | Path | None) -> str:
    if value is None:
        return "NULL"
    return str(value) if isinstance(value, int) else "'" + str(value).replace("'", "''") + "'"


def matching(values: Mapping[str, str | int | None]) -> str:
    """A condition that the columns have these values, where null equals null."""
    return " AND ".join(
        f"{name} IS NULL" if value is None else f"{name} = {literal(value)}" for name, value in values.items()
    )


class Database:
    def __init__(
        self, folder: Path, connection: duckdb.DuckDBPyConnection, derived: DerivedFiles, context: Context
    ) -> None:
        self.folder, self.context = folder, context
        # What ends with the call that opened it. Its overlays share this.
        self.cleanup = ExitStack()
        # In a narrowed database, the one that shows everything. SQL reaches its tables as `main.NAME`.
        self.whole = self
        # In the database of a segment, `whole` shows only that segment. This one shows all the capture.
        self.root = self
        self.schema = "main"
        # What analyses have fetched from it, by the function that did.
        self.fetched: dict[object, Any] = {}
        self._derived = derived
        self._defined: set[str | Path] = set()
        self._kinds: dict[str, str] = {}
        self._connection = connection
        self._connections = [connection]

    @property
    def is_narrowed(self) -> bool:
        return self.whole is not self

    def overlay(self) -> Self:
        """A second handle on the same instance. The views that it creates hide the tables of the same name from it."""
        schema = f"overlay_{len(self._connections)}"
        overlay = copy.copy(self)
        overlay.schema, overlay.fetched, overlay._connection = schema, {}, self._connection.cursor()
        catalog = self.value("SELECT current_database()")
        overlay._connection.execute(f"USE {catalog}; CREATE SCHEMA {schema}; SET search_path = '{schema},main'")
        self._connections.append(self.cleanup.enter_context(overlay._connection))
        return overlay

    def connection_for(self, query: str) -> duckdb.DuckDBPyConnection:
        """The connection, with each table that `query` names defined."""
        words = words_in(query)
        for name, file in self._derived(words).items():
            if file not in self._defined:
                self._define(name, file)
        for name in (words & TABLES.keys()) - self._defined:
            self._define(name)
        return self._connection

    def execute(self, query: str, parameters: Sequence[object] = ()) -> duckdb.DuckDBPyConnection:
        # A name from a command line can hold stray bytes, which then match nothing.
        query, parameters = sendable(query), [sendable(each) if isinstance(each, str) else each for each in parameters]
        return self.connection_for(query).execute(query, parameters)

    def batches(self, query: str, size: int) -> "Iterator[pa.RecordBatch]":
        """Stream a large result."""
        yield from self.connection_for(query).sql(query).to_arrow_reader(size)

    def register(self, name: str, table: object) -> None:
        """Let queries read an Arrow table."""
        self._connection.register(name, table)

    def interrupt(self) -> None:
        for connection in self._connections:
            connection.interrupt()

    def records(self, kind: Callable[..., Record], query: str, parameters: Sequence[object] = ()) -> list[Record]:
        """One `kind` for each row. The columns are named as its fields."""
        result = self.execute(query, parameters)
        names = [column[0] for column in result.description]
        return [kind(**dict(zip(names, row, strict=True))) for row in result.fetchall()]

    def rows(self, query: str, parameters: Sequence[object] = ()) -> list[Json]:
        return self.records(dict, query, parameters)

    def tuples(self, query: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        return self.execute(query, parameters).fetchall()

    def column(self, query: str) -> list[Any]:
        return [row[0] for row in self.tuples(query)]

    def value(self, query: str) -> Any:
        return self.column(query)[0]

    def arrays(self, query: str, parameters: Sequence[object] = ()) -> "list[NDArray[Any]]":
        """The columns of a query that gives only numbers, none of them null."""
        return list(self.execute(query, parameters).fetchnumpy().values())

    def has_rows(self, table: str) -> bool:
        return bool(parts_of(self.folder, table))

    def write(self, table: str, query: str, parameters: Sequence[object] = ()) -> None:
        """Make the result of `query` the content of `table`, which the query may read."""
        draft = self.folder / "draft.parquet"
        columns = ", ".join(f'"{name}"::{sql_type} AS "{name}"' for name, sql_type in TABLES[table].stored.items())
        padded = f"{_no_rows(TABLES[table])} UNION ALL BY NAME ({query})"
        save = f"COPY (SELECT {columns} FROM ({padded})) TO {literal(draft)} (COMPRESSION lz4)"
        ((written,),) = self.tuples(save, parameters)
        old_parts = parts_of(self.folder, table)
        draft.rename(next_part_path(self.folder, table)) if written else draft.unlink()
        for part in old_parts:
            part.unlink()
        self.reload(table)

    def distinct(self, table: str, columns: Sequence[str]) -> list[Json]:
        """The combinations of some integer or short text columns that occur, in order.

        Row groups mostly hold one process and GPU each, and then their statistics answer without a scan.
        """
        scan = f"SELECT DISTINCT {', '.join(columns)} FROM {table} ORDER BY ALL"
        if are_small(parts_of(self.folder, table)):
            return self.rows(scan) if self.has_rows(table) else []
        groups = f"""
            SELECT file_name, row_group_id, path_in_schema AS name, stats_min_value AS value,
                   stats_null_count = row_group_num_rows
                   OR (stats_null_count = 0 AND stats_min_value = stats_max_value) AS is_constant
            FROM parquet_metadata({self._part_list(table)}) WHERE name IN ('id', {", ".join(map(literal, columns))})"""
        types = TABLES[table].stored
        values = ", ".join(f"max(value) FILTER (name = '{name}')::{types[name]} AS {name}" for name in columns)
        rows = self.rows(
            f"SELECT DISTINCT {values}, bool_and(name = 'id' OR is_constant IS TRUE) AS is_exact "
            f"FROM ({groups}) GROUP BY file_name, row_group_id ORDER BY ALL"
        )
        if all(row["is_exact"] for row in rows):
            return [{name: row[name] for name in columns} for row in rows]
        return self.rows(scan)

    def extent(self, table: str) -> tuple[int, int | None, int | None]:
        """Return a table's number of rows, first start and last end. The row groups' statistics have all three."""
        if not self.has_rows(table):
            return 0, None, None
        ((rows, first, last),) = self.tuples(
            f"""SELECT coalesce(sum(row_group_num_rows) FILTER (column_id = 0), 0),
                       min(if(path_in_schema = 'start_ns', stats_min_value, NULL)::BIGINT),
                       max(if(path_in_schema = 'end_ns', stats_max_value, NULL)::BIGINT)
                FROM parquet_metadata({self._part_list(table)})"""
        )
        return rows, first, last

    def write_columns(self, table: str, columns: Mapping[str, Sequence[object]]) -> None:
        """Set a small table from Python lists."""
        if any(columns.values()):
            select = ", ".join(f'unnest(?) AS "{name}"' for name in columns)
            self.write(table, f"SELECT {select}", list(columns.values()))

    def _part_list(self, table: str) -> str:
        return "[" + ", ".join(literal(glob.escape(str(part))) for part in parts_of(self.folder, table)) + "]"

    def reload(self, table: str) -> None:
        """Call this after changing a table's parts."""
        self._defined.discard(table)

    def _define(self, name: str, derived_file: Path | None = None) -> None:
        """A derived file under a stored table's name adds columns to it, row for row."""
        sources = [f"({self._stored_rows(TABLES[name])})"] if name in TABLES else []
        if derived_file:
            sources.append(f"read_parquet({literal(glob.escape(str(derived_file)))}, hive_partitioning = false)")
        files = [*parts_of(self.folder, name), *filter(None, [derived_file])]
        drop = f"DROP {self._kinds[name]} IF EXISTS main.{name};" if name in self._kinds else ""
        self._kinds[name] = kind = "TABLE" if files and are_small(files) else "VIEW"
        self._connection.execute(f"{drop} CREATE {kind} main.{name} AS FROM {' POSITIONAL JOIN '.join(sources)}")
        self._defined |= {name, derived_file or name}

    def _stored_rows(self, table: Table) -> str:
        if not self.has_rows(table.name):
            columns = ", ".join(f'NULL::{column.type} AS "{column.name}"' for column in table.columns)
            return f"SELECT {columns} WHERE false"
        # A part holds only the columns that its file recorded; the empty relation supplies the rest.
        source = (
            f"{_no_rows(table)} UNION ALL BY NAME FROM read_parquet({self._part_list(table.name)}, "
            "union_by_name = true, hive_partitioning = false)"
        )
        columns = ", ".join(
            f'{column.formula} AS "{column.name}"' if column.formula else f'"{column.name}"' for column in table.columns
        )
        return f"SELECT {columns} FROM ({source})"


def _no_rows(table: Table) -> str:
    columns = ", ".join(f'NULL::{sql_type} AS "{name}"' for name, sql_type in table.stored.items())
    return f"SELECT {columns} WHERE false"


@contextmanager
def connect(
    folder: Path, context: Context, derived: DerivedFiles = lambda _: {}, *, will_grow: bool = False
) -> Iterator[Database]:
    """Open a capture's tables for our own queries. A user's SQL goes through `sandbox` instead."""
    with empty_catalog(is_small=not will_grow and are_small(folder.glob("*.parquet"))) as connection:
        database = Database(folder, connection, derived, context)
        try:
            with context.stopping_with(database.interrupt):
                yield database
        except duckdb.OutOfMemoryException as error:
            raise WavelensError("This capture needs more memory; raise WAVELENS_MEMORY_MIB.") from error
        except duckdb.IOException as error:
            raise WavelensError(str(error)) from error
        finally:
            database.cleanup.close()
