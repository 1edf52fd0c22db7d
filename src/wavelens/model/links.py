"""Tie GPU work to its launch, and each launch to the operator, marker and step around it.

GPU timestamps play no part: a kernel can run long after the step that launched it has ended. The table of launches
lives in DuckDB, which can spill it, and only one part's launches, with the ranges beside them, are held as arrays.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from wavelens.model.database import Database
from wavelens.model.intervals import Integers, groups, innermost
from wavelens.model.part_columns import MISSING, fill_columns, names_by_id, nullable
from wavelens.model.schema import GPU_TABLES

_SCOPES = {
    "operator": "ranges WHERE kind = 'operator'",
    "marker": "ranges WHERE kind = 'marker' AND id NOT IN (SELECT id FROM steps)",
    "step": "steps WHERE true",
}
_PROCESS = "run, host, rank, pid"
_PLACE = f"(hash({_PROCESS}) >> 1)::BIGINT, (hash({_PROCESS}, tid) >> 1)::BIGINT, start_ns, end_ns"
# Up to PyTorch 2.1, the external id of GPU work repeats its correlation id, and names no operator.
_HAS_OPERATOR_ONLY = (
    "external_id > 0 AND external_id IS DISTINCT FROM correlation_id AND id NOT IN (SELECT id FROM launched)"
)


@dataclass(frozen=True)
class _Spans:
    """Calls or ranges. Their processes and threads are hashes, so that all ranks are fetched at once."""

    ids: Integers
    processes: Integers
    threads: Integers
    starts: Integers
    ends: Integers


def link_gpu_work(database: Database) -> None:
    call_names, range_names = (names_by_id(database.folder, table) for table in ("host_calls", "ranges"))

    def links_with_names(ids: range) -> dict[str, pa.Array]:
        links = _links(database, ids)
        columns = {name: nullable(values) for name, values in links.items()}
        columns["launch"] = call_names(links["launch_id"])
        return columns | {scope: range_names(links[f"{scope}_id"]) for scope in _SCOPES}

    for table in filter(database.has_rows, GPU_TABLES):
        _find_launches(database, table)
        fill_columns(database.folder, table, links_with_names)
        database.reload(table)
        database.execute("DROP TABLE launched")


def _launches_of(database: Database, table: str) -> str:
    # A profiler may count its ids from 1 again in each cycle.
    in_one_cycle = """NOT EXISTS (FROM pauses WHERE run = work.run AND rank IS NOT DISTINCT FROM work.rank
        AND (call.start_ns <= start_ns) <> (work.start_ns <= start_ns))"""
    # An id can be shared by a call and those that it makes (HIP into HSA); the outermost is the launch.
    return f"""
        WITH pairs AS (
            SELECT work.id, arg_min(call.id, call.start_ns) AS launch_id
            FROM {table} work JOIN host_calls call
              ON work.correlation_id = call.correlation_id AND work.run = call.run
             AND work.host IS NOT DISTINCT FROM call.host AND work.rank IS NOT DISTINCT FROM call.rank
             AND coalesce(work.pid = call.pid, work.tid = call.tid, true)
            WHERE {in_one_cycle if database.has_rows("pauses") else "true"}
            GROUP BY work.id)
        SELECT pairs.*, api, run, host, rank, pid, tid, start_ns, end_ns
        FROM pairs JOIN host_calls ON host_calls.id = launch_id"""


def _by_external_id(table: str) -> str:
    """Work that no correlation id placed takes its operator's launches in turn, or else the operator's own place."""
    key = "hash(run, host, rank, external_id) AS operator_key"
    turn = "row_number() OVER (PARTITION BY operator_key ORDER BY start_ns, id) AS turn"
    place = "api, run, host, rank, pid, tid, start_ns, end_ns"
    return f"""
        WITH work AS (SELECT id, correlation_id, {key}, {turn} FROM {table} WHERE {_HAS_OPERATOR_ONLY}),
             calls AS (SELECT id AS launch_id, correlation_id AS own_id, {place}, {key}, {turn} FROM host_calls
                       WHERE regexp_matches(name, '{"Launch" if table == "dispatches" else "Mem(cpy|set)"}')),
             with_launch AS (SELECT id, launch_id, {place} FROM work ASOF JOIN calls USING (operator_key, turn)
                             WHERE coalesce(correlation_id, 0) = 0 OR own_id IS NULL)
        FROM with_launch UNION ALL
        SELECT DISTINCT ON (id) id, {MISSING}, {place} FROM work ANTI JOIN with_launch USING (id)
        JOIN (SELECT * EXCLUDE (id), NULL AS api, {key} FROM ranges) USING (operator_key)"""


def _find_launches(database: Database, table: str) -> None:
    database.execute(f"CREATE TEMP TABLE launched AS {_launches_of(database, table)}")
    row_count, launched = database.tuples(f"SELECT count(*), (SELECT count(*) FROM launched) FROM {table}")[0]
    if launched < row_count and database.value(f"SELECT count(*) FROM {table} WHERE {_HAS_OPERATOR_ONLY}"):
        database.execute(f"INSERT INTO launched {_by_external_id(table)}")


def _links(database: Database, ids: range) -> dict[str, Integers]:
    """Return, for these rows of GPU work, each one's launch and the range of each kind around it."""
    source = f"FROM launched WHERE id >= {ids.start} AND id < {ids.stop}"
    rows, pids, tids, is_hsa, *columns = database.arrays(
        f"""SELECT id - {ids.start}, coalesce(pid, {MISSING})::BIGINT, coalesce(tid, {MISSING})::BIGINT,
                   coalesce(api = 'hsa', false), launch_id, {_PLACE} {source}"""
    )
    launches = _Spans(*columns)
    found = {"pid": pids, "tid": tids, "launch_id": launches.ids}
    if len(rows):
        ((first_rank, last_rank),) = database.tuples(f"SELECT min(rank), max(rank) {source}")
        nearby = (
            f"start_ns <= {launches.ends.max()} AND end_ns >= {launches.starts.min()} "
            f"AND (rank IS NULL OR rank BETWEEN {first_rank or 0} AND {last_rank or 0})"
        )

        def around_launches(candidates: str, *, any_thread: bool = False) -> Integers:
            spans = _Spans(*database.arrays(f"SELECT id, {_PLACE} FROM {candidates} AND {nearby}"))
            return _enclosing(spans, launches, any_thread=any_thread)

        # Where HSA is traced too, the id can be that of a doorbell rung deep inside the HIP call.
        if is_hsa.any():
            outer = around_launches("host_calls WHERE api = 'hip'")
            found["launch_id"] = np.where(is_hsa & (outer != MISSING), outer, launches.ids)
        for scope, candidates in _SCOPES.items():
            # Autograd launches the backward pass from threads of its own, during the main thread's step.
            found[f"{scope}_id"] = around_launches(candidates, any_thread=scope == "step")
    links = {name: np.full(len(ids), MISSING) for name in ("pid", "tid", "launch_id", *map("{}_id".format, _SCOPES))}
    for name, values in found.items():
        links[name][rows] = values
    return links


def _enclosing(ranges: _Spans, calls: _Spans, *, any_thread: bool) -> Integers:
    """Return the id of the innermost range around each call: on its thread, or failing that in its process."""
    found = np.full(len(calls.ids), MISSING)
    # The midpoint forgives a call that pokes out of its range because both were rounded to 1 µs.
    middles = calls.starts + (calls.ends - calls.starts) // 2
    places = [(ranges.threads, calls.threads), *[(ranges.processes, calls.processes)] * any_thread]
    for range_places, call_places in places:
        candidates, pending = dict(groups(range_places)), np.flatnonzero(found == MISSING)
        for place, rows in groups(call_places[pending]):
            if (own := candidates.get(place)) is not None:
                asked = pending[rows]
                inner = innermost(ranges.starts[own], ranges.ends[own], calls.starts[asked], middles[asked])
                found[asked] = np.append(ranges.ids[own], MISSING)[inner]
    return found
