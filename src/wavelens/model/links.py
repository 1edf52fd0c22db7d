"""Tie GPU work to its launch, and each launch to the operator, marker and step around it.

GPU timestamps play no part: a kernel can run long after the step that launched it has ended. Memory holds one part's
launches at a time, and the ranges beside them pass by in batches.
"""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from wavelens.model.database import Database, literal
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
_HAS_OPERATOR = "external_id > 0 AND external_id IS DISTINCT FROM correlation_id"
_BATCH_ROWS = 2**18


class _Spans(NamedTuple):
    """Calls or ranges. Their processes and threads are hashes, so that all ranks are fetched at once."""

    ids: Integers
    processes: Integers
    threads: Integers
    starts: Integers
    ends: Integers


def link_gpu_work(database: Database) -> dict[str, int]:
    """Return, by table, the most nanoseconds by which work starts before its launch. That is cheap to see here."""
    leads_ns = dict.fromkeys(GPU_TABLES, 0)
    call_names, range_names = (names_by_id(database.folder, table) for table in ("host_calls", "ranges"))

    def links_with_names(table: str, ids: range) -> dict[str, pa.Array]:
        _find_launches(database, table, ids)
        links, lead_ns = _links(database, table, ids)
        leads_ns[table] = max(leads_ns[table], lead_ns)
        database.execute("DROP TABLE launched")
        columns = {name: nullable(values) for name, values in links.items()}
        columns["launch"] = call_names(links["launch_id"])
        return columns | {scope: range_names(links[f"{scope}_id"]) for scope in _SCOPES}

    for table in filter(database.has_rows, GPU_TABLES):
        fill_columns(database.folder, table, partial(links_with_names, table))
        database.reload(table)
    return leads_ns


def _within(ids: range) -> str:
    return f"id >= {ids.start} AND id < {ids.stop}"


def _near(database: Database, rows: str, column: str) -> str:
    """A condition that holds wherever rank and `column` equal those of one of `rows`. It spares most row groups."""
    bounds = database.tuples(f"SELECT min(rank), max(rank), min({column}), max({column}) FROM {rows}")[0]
    return "(rank IS NULL OR rank BETWEEN {} AND {}) AND {column} BETWEEN {} AND {}".format(
        *map(literal, bounds), column=column
    )


def _launches_of(database: Database, work: str) -> str:
    # A profiler may count its ids from 1 again in each cycle.
    in_one_cycle = """NOT EXISTS (FROM pauses WHERE run = work.run AND rank IS NOT DISTINCT FROM work.rank
        AND (call.start_ns <= start_ns) <> (work.start_ns <= start_ns))"""
    # An id can be shared by a call and those that it makes (HIP into HSA); the outermost is the launch.
    return f"""
        WITH calls AS NOT MATERIALIZED (FROM host_calls WHERE {_near(database, work, "correlation_id")}),
        pairs AS (
            SELECT work.id, arg_min(call.id, call.start_ns) AS launch_id
            FROM {work} work JOIN calls call
              ON work.correlation_id = call.correlation_id AND work.run = call.run
             AND work.host IS NOT DISTINCT FROM call.host AND work.rank IS NOT DISTINCT FROM call.rank
             AND coalesce(work.pid = call.pid, work.tid = call.tid, true)
            WHERE {in_one_cycle if database.has_rows("pauses") else "true"}
            GROUP BY work.id)
        SELECT pairs.*, api, run, host, rank, pid, tid, start_ns, end_ns
        FROM pairs JOIN calls ON calls.id = launch_id"""


def _by_external_id(database: Database, table: str, unplaced: str) -> str:
    """Work that no correlation id placed takes its operator's launches in turn, or else the operator's own place."""
    key = "hash(run, host, rank, external_id) AS operator_key"
    turn = "row_number() OVER (PARTITION BY operator_key ORDER BY start_ns, id) AS turn"
    place = "api, run, host, rank, pid, tid, start_ns, end_ns"
    is_wanted = f"{_near(database, unplaced, 'external_id')} AND external_id IN (SELECT external_id FROM {unplaced})"
    # An operator's work can lie in several parts, and all of it takes turns.
    siblings = f"(FROM {table} WHERE {_HAS_OPERATOR} AND {is_wanted})"
    return f"""
        WITH work AS (SELECT id, correlation_id, {key}, {turn}
                      FROM {siblings} ANTI JOIN ({_launches_of(database, siblings)}) USING (id)),
             calls AS (SELECT id AS launch_id, correlation_id AS own_id, {place}, {key}, {turn} FROM host_calls
                       WHERE {is_wanted}
                         AND regexp_matches(name, '{"Launch" if table == "dispatches" else "Mem(cpy|set)"}')),
             with_launch AS (SELECT id, launch_id, {place} FROM work ASOF JOIN calls USING (operator_key, turn)
                             WHERE coalesce(correlation_id, 0) = 0 OR own_id IS NULL)
        FROM with_launch UNION ALL
        SELECT DISTINCT ON (id) id, {MISSING}, {place} FROM work ANTI JOIN with_launch USING (id)
        JOIN (SELECT * EXCLUDE (id), NULL AS api, {key} FROM ranges WHERE {is_wanted}) USING (operator_key)"""


def _find_launches(database: Database, table: str, ids: range) -> None:
    """Create the table `launched`, for these rows of GPU work."""
    in_part = _within(ids)
    launches = _launches_of(database, f"(FROM {table} WHERE {in_part})")
    unplaced = f"(FROM {table} WHERE {in_part} AND {_HAS_OPERATOR} AND id NOT IN (SELECT id FROM launched))"
    launched = database.value(f"CREATE TEMP TABLE launched AS {launches}")
    if launched < len(ids) and database.value(f"SELECT count(*) FROM {unplaced}"):
        database.execute(f"INSERT INTO launched FROM ({_by_external_id(database, table, unplaced)}) WHERE {in_part}")


def _links(database: Database, table: str, ids: range) -> tuple[dict[str, Integers], int]:
    """Return each row's launch and the range of each kind around that, and the greatest lead over a launch."""
    rows, pids, tids, is_hsa, *columns = database.arrays(
        f"""SELECT id - {ids.start}, coalesce(pid, {MISSING})::BIGINT, coalesce(tid, {MISSING})::BIGINT,
                   coalesce(api = 'hsa', false), launch_id, {_PLACE} FROM launched"""
    )
    launches = _Spans(*columns)
    found = {"pid": pids, "tid": tids, "launch_id": launches.ids}
    if len(rows):
        ((first_rank, last_rank),) = database.tuples("SELECT min(rank), max(rank) FROM launched")
        nearby = (
            f"start_ns <= {launches.ends.max()} AND end_ns >= {launches.starts.min()} "
            f"AND (rank IS NULL OR rank BETWEEN {first_rank or 0} AND {last_rank or 0})"
        )

        def around_launches(candidates: str, *, any_thread: bool = False) -> Integers:
            batches = database.batches(f"SELECT id, {_PLACE} FROM {candidates} AND {nearby}", _BATCH_ROWS)
            spans = (_Spans._make(map(np.from_dlpack, batch.columns)) for batch in batches)
            return _enclosing_among(spans, launches, any_thread=any_thread)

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
    (starts,) = database.arrays(f"SELECT coalesce(start_ns, {2**62}) FROM {table} WHERE {_within(ids)}")
    return links, int((launches.starts - starts[rows]).max(initial=0))


def _enclosing_among(batches: Iterable[_Spans], calls: _Spans, *, any_thread: bool) -> Integers:
    """Each batch competes with the ranges that have won so far. A few copies can span a whole trace's ranges."""
    found, ranges = np.full(len(calls.ids), MISSING), None
    for batch in batches:
        if ranges:
            has_won = np.isin(ranges.ids, found[found != MISSING])
            ranges = _Spans(*(np.append(old[has_won], new) for old, new in zip(ranges, batch, strict=True)))
        ranges = ranges or batch
        found = _enclosing(ranges, calls, any_thread=any_thread)
    return found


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
