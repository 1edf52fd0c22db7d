"""The child process of `sandbox`: one SELECT on a locked, throwaway DuckDB instance."""

import glob
import json
import math
import resource
import signal
import sys
from pathlib import Path

import duckdb

from wavelens.model.database import Database, literal
from wavelens.model.engine import new_instance
from wavelens.model.sandbox import OUT_OF_MEMORY, REFUSED, Query
from wavelens.model.schema import TABLES
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.replies import encode, encoded_size
from wavelens.runtime.settings import MIB
from wavelens.runtime.text import shortened

_INTERPRETER_BYTES = 768 * MIB
_MAX_SPILL = "8GiB"


def main() -> int:
    request = json.load(sys.stdin)
    query = Query(**request["query"])
    # Ends this process even if its parent is killed first.
    signal.alarm(math.ceil(request["timeout_s"]) + 1)
    folder, derived = Path(request["folder"]), {name: Path(file) for name, file in request["derived"].items()}
    database = Database(
        folder, new_instance(request["memory_bytes"], Path(request["spill"])), lambda _: derived, Context()
    )
    try:
        # All tables are defined, so that SHOW TABLES lists them.
        connection = database.connection_for(" ".join(TABLES))
        _lock_down(connection, [*folder.glob("*.parquet"), *derived.values()])
        sys.stdout.buffer.write(_answer(connection, query, request["memory_bytes"]))
    except (duckdb.Error, WavelensError, MemoryError, UnicodeError) as error:
        sys.stdout.buffer.write(_explained(error).encode(errors="replace"))
        return REFUSED
    return 0


def _lock_down(connection: duckdb.DuckDBPyConnection, files: list[Path]) -> None:
    allowed = ", ".join(literal(path) for part in map(str, files) for path in {part, glob.escape(part)})
    for setting in (
        f"allowed_paths = [{allowed}]",
        f"max_temp_directory_size = '{_MAX_SPILL}'",
        "enable_external_access = false",
        "lock_configuration = true",
    ):
        connection.execute(f"SET {setting}")


def _answer(connection: duckdb.DuckDBPyConnection, query: Query, memory_bytes: int) -> bytes:
    if query.output == "arrow":
        import pyarrow  # noqa: F401  Its allocator reserves address space, so it loads before the limit.
    _limit_memory(memory_bytes)
    statements = connection.extract_statements(query.text)
    # The settings alone would still let COPY … TO overwrite the cache's own files.
    if len(statements) != 1 or statements[0].type != duckdb.StatementType.SELECT:
        raise WavelensError(
            "Captures are read-only: the query must be exactly one SELECT. For PIVOT, list the values with IN."
        )
    result = connection.execute(statements[0])
    return _as_arrow(result, query) if query.output == "arrow" else _as_json(result, query)


def _limit_memory(memory_bytes: int) -> None:
    if sys.platform == "linux":
        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = data_pages * resource.getpagesize() + memory_bytes + _INTERPRETER_BYTES
        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or limit < ceiling:
            resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def _as_json(result: duckdb.DuckDBPyConnection, query: Query) -> bytes:
    columns = encode([column[0] for column in result.description])
    rows: list[str] = []
    room, stopped = query.max_bytes - encoded_size(columns), None
    while not stopped and (row := result.fetchone()) is not None:
        text = encode(_non_finite_named(row) if query.names_non_finite else row)
        room -= len(text.encode()) + 1
        if len(rows) == query.max_rows or room < 0:
            stopped = "rows" if len(rows) == query.max_rows else "bytes"
        else:
            rows.append(text)
    return f'{{"columns":{columns},"rows":[{",".join(rows)}],"stopped":{encode(stopped)}}}'.encode()


def _non_finite_named(value: object) -> object:
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case list() | tuple():
            return list(map(_non_finite_named, value))
        case dict():
            return {key: _non_finite_named(item) for key, item in value.items()}
    return value


def _as_arrow(result: duckdb.DuckDBPyConnection, query: Query) -> bytes:
    import pyarrow as pa

    batches: pa.RecordBatchReader = result.to_arrow_reader(65_536)
    output, rows = pa.BufferOutputStream(), 0
    with pa.ipc.new_stream(output, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
            rows += len(batch)
            if rows > query.max_rows or output.tell() > query.max_bytes:
                raise WavelensError(
                    f"The result passed its limit of {query.max_rows:,} rows or {query.max_bytes // MIB} MiB. "
                    "Aggregate, select fewer columns, or use `wavelens export`."
                )
    return bytes(output.getvalue())


def _explained(error: Exception) -> str:
    message = shortened(str(error), 1500)
    if isinstance(error, duckdb.OutOfMemoryException | MemoryError) or "bad_alloc" in message:
        return OUT_OF_MEMORY
    if isinstance(error, duckdb.PermissionException):
        return "A query can read only the capture's tables: no other files, network or extensions."
    if isinstance(error, duckdb.CatalogException | duckdb.BinderException):
        return (
            f"{message}\nThe tables are {', '.join(TABLES)}. "
            "The schema, which is the reply to no query, has their columns and the derived tables."
        )
    return message


if __name__ == "__main__":
    sys.exit(main())
