"""ROCm leaves sizes off GPU events and puts them on the call, which can come before or after."""

from typing import NamedTuple

import polars as pl

from wavelens.readers.common import vocabulary
from wavelens.readers.common.sink import with_missing

_SIZES = [f"{name}_{axis}" for name in ("grid", "workgroup") for axis in vocabulary.AXES]
_DETAILS = {"dispatches": [*_SIZES, "lds_bytes"], "copies": ["bytes"]}
_ALL_DETAILS = [name for names in _DETAILS.values() for name in names]
_ID = pl.col("correlation_id")


class _Batch(NamedTuple):
    first_id: int
    last_id: int
    compressed: bytes


class LaunchDetails:
    """What a file's calls say of their GPU work. It stays compressed, and only the ids at hand are unpacked."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._ranks: set[int | None] = set()

    @property
    def is_empty(self) -> bool:
        return not self._batches

    def add(self, calls: pl.DataFrame) -> None:
        has_details = any(calls[name].null_count() < len(calls) for name in _ALL_DETAILS)
        if not has_details and set(calls["name"].unique().to_list()).isdisjoint(vocabulary.WORK_ITEM_LAUNCHES):
            return
        takes_work_items = pl.col("name").is_in(vocabulary.WORK_ITEM_LAUNCHES).alias("takes_work_items")
        is_telling = takes_work_items | pl.any_horizontal(pl.col(_ALL_DETAILS).is_not_null())
        telling = calls.filter(is_telling & _ID.is_not_null()).select("rank", _ID, takes_work_items, *_ALL_DETAILS)
        if len(telling):
            self._ranks.update(telling["rank"].unique())
            self._batches.append(_Batch(*_id_range(telling), telling.write_ipc(None, compression="zstd").getvalue()))

    def completed(self, table: str, work: pl.DataFrame) -> pl.DataFrame:
        """Give some rows of `dispatches` or `copies` the details that they lack."""
        if self.is_empty or "correlation_id" not in work or not work["correlation_id"].count():
            return work
        first_id, last_id = _id_range(work)
        batches = [each for each in self._batches if each.first_id <= last_id and each.last_id >= first_id]
        if not batches:
            return work
        # Only a file of merged ranks has several, and only there can ids repeat.
        keys, details = ["correlation_id", *["rank"] * (len(self._ranks) > 1)], _DETAILS[table]
        work = with_missing(work, *keys, *details)
        is_wanted = _ID.is_in(work["correlation_id"].implode())
        launches = pl.concat(pl.read_ipc(each.compressed).filter(is_wanted) for each in batches)
        launches = launches.unique(keys).with_columns(vocabulary.in_work_items(pl.col("takes_work_items")))
        both = work.join(launches, on=keys, how="left", suffix="_launch", maintain_order="left")
        if table == "dispatches":
            undo = pl.when("takes_work_items")
            both = both.with_columns(
                pl.col(f"grid_{axis}") // undo.then(f"workgroup_{axis}").otherwise(1) for axis in vocabulary.AXES
            )
        return both.with_columns(pl.coalesce(name, f"{name}_launch") for name in details).select(work.columns)


def _id_range(rows: pl.DataFrame) -> tuple[int, int]:
    first, last = rows.select(first=_ID.min(), last=_ID.max()).row(0)
    return first, last
