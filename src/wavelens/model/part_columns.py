"""Read and fill whole columns of a stored table by row number.

This goes through Arrow, which keeps repeated names as a dictionary throughout; DuckDB would spell out
kilobytes of kernel name for every row.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from wavelens.model.intervals import Integers
from wavelens.model.parts import next_part_path, parts_of
from wavelens.model.schema import TABLES

MISSING = np.iinfo(np.int64).min


def nullable(values: Integers) -> pa.Array:
    # pa.array would import pandas, if it is installed, which takes longer than all the rest.
    validity = np.packbits(values != MISSING, bitorder="little")
    return pa.Array.from_buffers(pa.int64(), len(values), [pa.py_buffer(validity), pa.py_buffer(values)])


def names_by_id(folder: Path, table: str) -> Callable[[Integers], pa.Array]:
    """Return a function from ids, which may be `MISSING`, to the names of those rows."""
    chunks = [chunk for part in parts_of(folder, table) for chunk in _read(part, table, ["name"])["name"].chunks]
    # Joining no chunks would import pandas too.
    names = pa.chunked_array(chunks or [pa.nulls(0, pa.dictionary(pa.int32(), pa.string()))]).combine_chunks()
    codes = np.from_dlpack(names.indices)

    def named(ids: Integers) -> pa.Array:
        # Arrow's `take` would import its compute functions, which takes longer than linking a small capture.
        found, is_given = np.full(len(ids), MISSING), ids != MISSING
        found[is_given] = codes[ids[is_given]]
        return pa.DictionaryArray.from_arrays(nullable(found), names.dictionary)

    return named


def fill_columns(folder: Path, table: str, columns_for: Callable[[range], Mapping[str, pa.Array]]) -> None:
    """Fill in what each row lacks, a part at a time. `columns_for` gives the values for a part's ids."""
    done, old_parts, writing = 0, parts_of(folder, table), None
    # One part is rewritten while the next one's values are found.
    with ThreadPoolExecutor(1) as thread:
        for part in old_parts:
            with part.open("rb") as source:
                ids = range(done, done := done + pq.read_metadata(source).num_rows)
            columns = columns_for(ids)
            if writing:
                writing.result()
            writing = thread.submit(_write_filled, part, table, columns)
    if writing:
        writing.result()
    # Not before now, since `columns_for` may query the table.
    for part in old_parts:
        part.unlink()


def _write_filled(part: Path, table: str, columns: Mapping[str, pa.Array]) -> None:
    rows = _read(part, table, None)
    for name, values in columns.items():
        if name in rows.column_names and not rows[name].null_count:
            continue
        if name in rows.column_names and rows[name].null_count < len(rows):
            import pyarrow.compute as pc

            values = pc.coalesce(rows[name], values)
        rows = rows.select([other for other in rows.column_names if other != name]).append_column(name, values)
    with next_part_path(part.parent, table).open("wb") as target:
        pq.write_table(rows, target, compression="lz4", use_dictionary=_texts(table), store_schema=False)


def _texts(table: str) -> list[str]:
    return [name for name, sql_type in TABLES[table].stored.items() if sql_type == "VARCHAR"]


def _read(part: Path, table: str, columns: list[str] | None) -> pa.Table:
    with part.open("rb") as source:
        texts = set(_texts(table)) & set(pq.read_schema(source).names)
        return pq.ParquetFile(source, read_dictionary=texts).read(columns)
