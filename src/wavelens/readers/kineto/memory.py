"""Kineto's `[memory]` and `[OutOfMemory]` events as rows of `allocations`."""

from typing import TYPE_CHECKING

import polars as pl

from wavelens.readers.common.columns import integers
from wavelens.readers.common.sink import with_missing
from wavelens.readers.common.tensors import bounded, hexadecimal

if TYPE_CHECKING:
    from wavelens.readers.kineto.header import Header

# c10::DeviceType's CPU, MKLDNN and IDEEP.
_HOST_TYPES = (0, 2, 5)


def as_allocations(kind: str, events: pl.DataFrame) -> pl.DataFrame:
    """A free has negative bytes. Traces of 2021 have neither addresses nor totals."""
    size, on_host = pl.col("bytes"), pl.col("device_type").is_in(_HOST_TYPES).fill_null(pl.col("device") < 0)
    operation = pl.when(size < 0).then(pl.lit("free")).otherwise(pl.lit("allocate" if kind == "memory" else kind))
    events = events.with_columns(bounded("bytes", "allocated_bytes", "reserved_bytes"))
    return events.with_columns(
        size.abs(),
        hexadecimal(events["address"]),
        *(pl.when(~on_host).then(name) for name in ("device", "reserved_bytes")),
        operation=operation,
        on_host=on_host,
    ).drop("device_type")


def with_capacity(allocations: pl.DataFrame, header: "Header") -> pl.DataFrame:
    """These events number GPUs as the header does, also on ROCm."""
    listed = header.device_properties
    ids, sizes = (integers([each.get(key) for each in listed]) for key in ("id", "totalGlobalMem"))
    known = pl.DataFrame({"id": ids, "bytes": sizes}).drop_nulls().unique("id")
    capacity = pl.col("device").replace_strict(known["id"], known["bytes"], default=None, return_dtype=pl.Int64)
    return with_missing(allocations, "device").with_columns(capacity_bytes=capacity)
