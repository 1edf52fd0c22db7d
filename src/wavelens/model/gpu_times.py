"""Find the kernels and copies whose recorded times cannot be true, and set those times aside.

Such a row stays, so that counts and launches still add up, but its start and end become null.
"""

from itertools import pairwise

from wavelens.model.database import Database
from wavelens.model.intervals import groups, overlapping_starts
from wavelens.model.problems import Fault, Problem
from wavelens.runtime.text import duration

_GPU = "run, rank, host, pid, device"
_LANE = f"(hash({_GPU}, queue) >> 1)::BIGINT"
_TIMED = "end_ns > start_ns AND queue IS NOT NULL"
_COLUMNS = f"id, {_GPU}, queue, stream, start_ns, end_ns, duration_ns, launch_id"
_KERNELS = f"SELECT {_COLUMNS}, hash(kernel) AS name, 'dispatches' AS source FROM dispatches"
# The driver moves unified memory beside the streams, with no launch.
_COPIES = f"SELECT {_COLUMNS}, hash(kind, bytes) AS name, 'copies' AS source FROM copies WHERE migration IS NULL"
# The work that each table's rows are judged among. Copies are often too few to be judged alone.
_AMONG = {"dispatches": f"({_KERNELS})", "copies": f"({_KERNELS} UNION ALL {_COPIES})"}
# ROCm's firmware and dependent launches overlap neighbours by a few microseconds, which is harmless.
_OVERLAP_NS = 20_000
# A late end makes a kernel this many times longer than others of its name.
_OVERLONG = 3
# Host and GPU clocks disagree by less than this in a sound trace, and drift by less than the second figure.
_SKEW_NS, _DRIFT_NS = 10**6, 10**8
# More kernels than this share, all before their launches, point to the clock and not to the records.
_ISOLATED = 0.02
_WINDOW_ROWS = 2**21


def check_gpu_times(database: Database, leads_ns: dict[str, int]) -> list[Problem]:
    """Run this after linking, which tells when work was launched, and how far each table's work can precede that."""
    early = [table for table, lead_ns in leads_ns.items() if lead_ns > _SKEW_NS]
    problems = [problem for table in early for problem in _before_their_launches(database, table)]
    overlaps, has_long_overlap = _queue_overlaps(database)
    if has_long_overlap and (overlong := _overlong(database, "dispatches")):
        problems, overlaps = problems + overlong, _queue_overlaps(database)[0]
    if database.has_rows("copies") and _has_covering_copy(database):
        problems += _overlong(database, "copies")
    return problems + overlaps


def _queue_overlaps(database: Database) -> tuple[list[Problem], bool]:
    """Count kernels that start before the last on their queue has ended, and tell whether any does so by far."""
    timed = f"FROM dispatches WHERE {_TIMED}"
    lane = _LANE if len(database.distinct("dispatches", [*_GPU.split(", "), "queue"])) > 1 else "0::TINYINT"
    count, first_late, is_long = 0, dict[int, int](), False
    for opens, closes in _windows(database):
        running = f"{timed} AND start_ns < {closes} AND end_ns > {opens}"
        lanes, starts, ends = database.arrays(f"SELECT {lane}, start_ns, end_ns {running}")
        for key, here in groups(lanes):
            late = overlapping_starts(starts[here], ends[here])
            if len(late := late[late >= opens]):
                count += len(late)
                first_late.setdefault(key, late[0])
                is_long = is_long or bool(len(overlapping_starts(starts[here] + _OVERLAP_NS, ends[here])))
    if not count:
        return [], False
    ordered = database.tuples(f"SELECT DISTINCT {_GPU}, queue, {lane} {timed} ORDER BY ALL")
    *_, queue, key = next(row for row in ordered if row[-1] in first_late)
    example = database.value(f"SELECT max(id) {timed} AND {lane} = {key} AND start_ns = {first_late[key]}")
    return [Problem(Fault.QUEUE_OVERLAP, None, count, f"dispatches.id {example}, queue {queue}")], is_long


def _windows(database: Database) -> list[tuple[int, int]]:
    """Cut all time into windows that share the dispatches' span, so that memory does not follow their number."""
    rows, first, last = database.extent("dispatches")
    count = rows // _WINDOW_ROWS + 1
    cuts = [] if first is None or last is None else [first + (last - first) * at // count for at in range(1, count)]
    return list(pairwise([-(2**62), *cuts, 2**62]))


def _has_covering_copy(database: Database) -> bool:
    """A quick test that spares most captures the search for overlong copies."""
    long_copies = f"SELECT {_LANE} FROM copies WHERE {_TIMED} AND duration_ns > {_SKEW_NS}"
    if not database.value(f"SELECT count(*) FROM ({long_copies})"):
        return False
    for opens, closes in _windows(database):
        lanes, starts, ends = database.arrays(
            f"""SELECT {_LANE}, start_ns, end_ns FROM {_AMONG["copies"]}
                WHERE {_TIMED} AND start_ns < {closes} AND end_ns > {opens} AND {_LANE} IN ({long_copies})"""
        )
        if any(len(overlapping_starts(starts[here] + _OVERLAP_NS, ends[here])) for _, here in groups(lanes)):
            return True
    return False


def _overlong(database: Database, table: str) -> list[Problem]:
    """Set aside work that ends after later work on its stream, and that is far longer than its namesakes.

    A kernel that always does so really runs beside the others: some tracers give several streams one number.
    One with no sound namesake is judged only where the stream is recorded, and by outlasting three successors.
    """
    (ids,) = database.arrays(
        f"""WITH ordered AS (
                SELECT id, name, source, duration_ns, stream,
                       coalesce(end_ns > {_OVERLAP_NS} + min(end_ns) OVER later, false) AS covers,
                       end_ns > lead(end_ns, 3) OVER in_order AS covers_three
                FROM {_AMONG[table]} WHERE {_TIMED}
                WINDOW in_order AS (PARTITION BY {_GPU}, queue, stream ORDER BY start_ns, end_ns),
                       later AS (in_order ROWS BETWEEN 1 FOLLOWING AND 8 FOLLOWING)),
            names AS (
                SELECT name, median(duration_ns) AS usual_ns, count(*) AS calls, bool_and(covers) AS always_covers
                FROM ordered GROUP BY name),
            sound AS (SELECT name, median(duration_ns) AS sound_ns FROM ordered WHERE NOT covers GROUP BY name)
            SELECT id FROM ordered JOIN names USING (name) LEFT JOIN sound USING (name)
            WHERE source = '{table}' AND covers AND (
                duration_ns > {_OVERLONG} * if(calls > 2, usual_ns, sound_ns)
                OR (always_covers AND calls = 1 AND covers_three AND stream NOT NULL))
            ORDER BY id"""
    )
    return _set_aside(database, table, Fault.OVERLONG_KERNEL, ids.tolist())


def _before_their_launches(database: Database, table: str) -> list[Problem]:
    """Early work is set aside if it is rare, out of its stream's order, or far earlier than the rest."""
    leads = f"""SELECT work.*, call.start_ns AS launch_ns, call.start_ns - work.start_ns AS lead_ns
                FROM {_AMONG[table]} work JOIN host_calls call ON call.id = work.launch_id
                WHERE work.start_ns NOT NULL"""
    ids, is_false = database.arrays(
        f"""SELECT id, coalesce(
                   count(*) FILTER (lead_ns > {_SKEW_NS}) OVER gpu <= greatest(1, {_ISOLATED} * count(*) OVER gpu)
                   OR start_ns + {_SKEW_NS} < max(start_ns) OVER launched_earlier
                   OR lead_ns > {_DRIFT_NS} + 2 * greatest(0, median(lead_ns) OVER gpu), false)
            FROM ({leads})
            WINDOW gpu AS (PARTITION BY {_GPU}),
                   launched_earlier AS (PARTITION BY {_GPU}, queue, stream ORDER BY launch_ns
                                        RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
            QUALIFY lead_ns > {_SKEW_NS} AND source = '{table}' ORDER BY id"""
    )
    kept = ids[~is_false] if table == "dispatches" else []
    problems = [Problem(Fault.CLOCK_OFFSET, None, len(kept), f"dispatches.id {kept[0]}")] if len(kept) else []
    return problems + _set_aside(database, table, Fault.BEFORE_LAUNCH, ids[is_false].tolist())


def _set_aside(database: Database, table: str, fault: Fault, ids: list[int]) -> list[Problem]:
    if not ids:
        return []
    named = "kind, duration_ns FROM copies"
    if table == "dispatches":
        named = "label, duration_ns FROM dispatches JOIN kernels USING (kernel)"
    ((name, duration_ns),) = database.tuples(f"SELECT {named} WHERE id = {ids[0]}")
    untimed = ", ".join(f"if(is_false, NULL, {column}) AS {column}" for column in ("start_ns", "end_ns"))
    marked = f"SELECT *, id IN (SELECT unnest(?)) AS is_false FROM {table}"
    database.write(table, f"SELECT * REPLACE ({untimed}) FROM ({marked}) ORDER BY id", [ids])
    return [Problem(fault, None, len(ids), f"{table}.id {ids[0]}, {name}, {duration(duration_ns)}")]
