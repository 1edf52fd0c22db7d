"""DuckDB's instances: how they are set up, and which captures get one of their own."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path

import duckdb

from wavelens.runtime import settings
from wavelens.runtime.files import scratch_folder

# Under this size, starting an instance and opening Parquet for each query take longer than the queries do.
_SMALL_BYTES = 128 * 1024
# With less, a large sum can fail though it spills.
_LEAST_BYTES = 320 * settings.MIB
_catalog_numbers = itertools.count()


def are_small(files: Iterable[Path]) -> bool:
    return sum(file.stat().st_size for file in files) < _SMALL_BYTES


def _threads_for(memory_bytes: int) -> int:
    """Each thread needs its share of the limit, and some operators cannot spill."""
    return max(1, min(8, memory_bytes // (128 * settings.MIB), settings.usable_cores()))


def new_instance(memory_bytes: int, spill_folder: Path | None = None) -> duckdb.DuckDBPyConnection:
    """Without a `spill_folder`, the instance is for small data, and has one thread."""
    connection = duckdb.connect(
        config={
            "memory_limit": f"{memory_bytes}B",
            "temp_directory": str(spill_folder or ""),
            "threads": _threads_for(memory_bytes) if spill_folder else 1,
            # That cache goes by path, and a shared instance outlives the files that it has read.
            "enable_external_file_cache": bool(spill_folder),
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
        }
    )
    return connection.execute("SET enable_progress_bar = false")


_shared_instance = cache(new_instance)


@contextmanager
def spilling_early(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Use a third of the memory meanwhile. This is for sums and joins, which would fill all of it before they spill."""

    def limit(memory_bytes: int) -> None:
        connection.execute(f"SET threads = {_threads_for(memory_bytes)}; SET memory_limit = '{memory_bytes}B'")

    memory_bytes = settings.query_memory_bytes()
    limit(lower := max(memory_bytes // 3, min(memory_bytes, _LEAST_BYTES)))
    try:
        yield
        # DuckDB gives back what the queries freed only when its limit is lowered.
        limit(lower - 1)
    finally:
        limit(memory_bytes)


@contextmanager
def empty_catalog(*, is_small: bool) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection to an empty catalog, in a new instance or, for small data, in a shared one."""
    memory_bytes = settings.query_memory_bytes()
    if not is_small:
        with scratch_folder() as spill, closing(new_instance(memory_bytes, spill)) as connection:
            # Without them, what a large query freed stays with DuckDB, and the analysis's arrays cannot reuse it.
            connection.execute("SET allocator_background_threads = true")
            yield connection
        return
    instance, catalog = _shared_instance(memory_bytes), f"capture_{next(_catalog_numbers)}"
    try:
        with closing(instance.cursor()) as connection:
            yield connection.execute(f"SET enable_progress_bar = false; ATTACH ':memory:' AS {catalog}; USE {catalog}")
    finally:
        try:
            with closing(instance.cursor()) as cleaner:
                cleaner.execute(f"DETACH DATABASE IF EXISTS {catalog}")
        except duckdb.FatalException:
            # After a fault of its own, an instance refuses every query.
            _shared_instance.cache_clear()
