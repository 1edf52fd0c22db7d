"""Show a database through a scope, so that an analysis need not know of it.

In the narrowed database, `dispatches`, `copies`, `steps` and `host_calls` hold only what is in scope. `main.dispatches`
and so on hold everything.
"""

from collections import defaultdict

from wavelens.analysis.scope import Scope
from wavelens.analysis.timeline.serving import PHASES, batch_of
from wavelens.analysis.timeline.work import GPU_KEY, GpuId, per_database
from wavelens.model.database import Database, literal
from wavelens.model.schema import GPU_TABLES
from wavelens.runtime.errors import UsageError
from wavelens.runtime.text import shortened, some_of

_ALL_WORK = " UNION ALL BY NAME ".join(f"FROM main.{table}" for table in GPU_TABLES)
_WORK = " UNION ALL BY NAME ".join(f"FROM {table}" for table in GPU_TABLES)


def narrowed(whole: Database, scope: Scope, origin_ns: int) -> Database:
    """`whole` is not changed, so any number of scopes can share it."""
    if not scope.given:
        return whole
    database = whole.overlay()
    execute = database.execute
    first, last = scope.bounds_ns(origin_ns)
    is_on_host = not any(map(database.has_rows, GPU_TABLES)) and database.has_rows("ranges")
    shared = ["true" if scope.rank is None else f"rank = {_present(database, 'rank', scope.rank, is_on_host)}"]
    if scope.has_times:
        shared.append(f"end_ns > {first} AND start_ns < {last}")
    on_gpu, on_host = list(shared), list(shared)
    if scope.device is not None:
        on_gpu.append(f"device = {_present(database, 'device', scope.device, False)}")
    if scope.step is not None:
        _choose(database, "step", scope.step)
        on_gpu.append("step_id IN (SELECT id FROM chosen_step)")
        on_host.append("id IN (SELECT call_id FROM calls_in_step)")
    if scope.marker is not None:
        _choose(database, "marker", scope.marker)
        on_gpu.append("launch_id IN (SELECT call_id FROM calls_in_marker)")
        on_host.append("id IN (SELECT call_id FROM calls_in_marker)")
    for table in GPU_TABLES:
        execute(f"CREATE VIEW {table} AS FROM main.{table} WHERE {' AND '.join(on_gpu)}")
    execute(f"CREATE VIEW host_calls AS FROM main.host_calls WHERE {' AND '.join(on_host)}")
    if is_on_host:
        _narrow_host(database, scope, shared)
        return database
    execute(f"CREATE VIEW steps AS FROM main.steps WHERE id IN (SELECT step_id FROM ({_WORK}))")
    if not database.value(f"SELECT count(*) FROM ({_WORK})"):
        length = database.value(f"SELECT max(end_ns) FROM ({_ALL_WORK})")
        ends = f" The last ends {length - origin_ns:,} ns after the origin." if length and scope.start_ns else ""
        raise UsageError(f"No kernel or copy is in that part of the capture; widen it.{ends}")
    return database


def ranges_in_scope(database: Database) -> str:
    """Return the name of the view that holds them, for a capture with no GPU work."""
    return "ranges_in_scope" if database.is_narrowed and not any(map(database.has_rows, GPU_TABLES)) else "ranges"


def _narrow_host(database: Database, scope: Scope, conditions: list[str]) -> None:
    """With no GPU work, the steps and the ranges themselves are chosen, the latter as `ranges_in_scope`."""
    in_steps = [*conditions, *["id IN (SELECT id FROM chosen_step)"] * (scope.step is not None)]
    database.execute(f"CREATE VIEW steps AS FROM main.steps WHERE {' AND '.join(in_steps)}")
    inside = [
        f"""EXISTS (FROM chosen_{noun} around
                    WHERE hash(around.run, around.rank, around.pid) = hash(r.run, r.rank, r.pid)
                      AND r.start_ns >= around.start_ns AND r.start_ns < around.end_ns)"""
        for noun in ("step", "marker")
        if getattr(scope, noun) is not None
    ]
    database.execute(f"CREATE VIEW ranges_in_scope AS FROM ranges r WHERE {' AND '.join([*conditions, *inside])}")
    if not database.value("SELECT EXISTS (FROM ranges_in_scope)"):
        raise UsageError("Nothing was recorded in that part of the capture; widen it.")


def _present(database: Database, column: str, wanted: int, is_on_host: bool) -> int:
    source = "ranges" if is_on_host else f"({_ALL_WORK})"
    values = database.column(f"SELECT DISTINCT {column} FROM {source} WHERE {column} IS NOT NULL ORDER BY 1")
    if wanted not in values:
        known = f"It has {some_of([str(value) for value in values], 16)}." if values else f"It records no {column}s."
        raise UsageError(f"No {column} {wanted} did {'any' if is_on_host else 'GPU'} work in this capture. {known}")
    return wanted


def ranges_meant(database: Database, noun: str, wanted: str) -> str:
    """Return a query for the steps or markers that a user's text means."""
    source = "main.steps" if noun == "step" else "(FROM main.ranges WHERE kind = 'marker')"
    text = literal(wanted.replace("\0", ""))
    tests = [f"name = {text}", f"contains(lower(name), lower({text}))"]
    if noun == "step" and wanted.lower() in PHASES:
        names = database.column(f"SELECT DISTINCT name FROM {source}")
        of_phase = [name for name in names if (batch := batch_of(name)) and batch.phase == wanted.lower()]
        tests.insert(0, f"name IN ({', '.join(map(literal, [None, *of_phase]))})")
    elif noun == "step" and wanted.isdecimal():
        # Serving engines do not number their steps, so there a number is a position.
        numbered = r"regexp_extract(name, '^\D*(\d+)$', 1)"
        tests = [f"{numbered} = {text}", f"{numbered} = '' AND position::VARCHAR = {text}"]
    position = "row_number() OVER (PARTITION BY run, host, rank, pid ORDER BY start_ns) - 1 AS position"
    for test in tests:
        query = f"FROM (SELECT *, {position} FROM {source})" if "position::" in test else f"FROM {source}"
        if database.value(f"SELECT count(*) {query} WHERE {test}"):
            return f"{query} WHERE {test}"
    names = database.column(f"SELECT name FROM {source} GROUP BY name ORDER BY sum(duration_ns) DESC, name")
    listed = some_of([shortened(name, 60) for name in names], 8)
    known = f"It has {listed}." if names else f"It has no {noun}s; narrow by time instead."
    raise UsageError(f"No {noun} of this capture matches {shortened(wanted, 100)!r}. {known}")


def _choose(database: Database, noun: str, wanted: str) -> None:
    """Fill `chosen_NOUN` with the ranges that are meant, and `calls_in_NOUN` with the host calls inside them."""
    database.execute(f"CREATE TABLE chosen_{noun} AS {ranges_meant(database, noun, wanted)}")
    # A marker around `backward()` must cover autograd's threads, which have no markers of their own.
    process = "hash(run, host, rank, pid) AS process"
    marked = "hash(run, host, rank, pid, tid) IN (SELECT hash(run, host, rank, pid, tid) FROM chosen_marker)"
    lane = f"if({marked}, coalesce(tid, 0), -1)" if noun == "marker" else "-1"
    database.execute(
        f"""
        CREATE TABLE calls_in_{noun} AS
        WITH lanes AS (SELECT {process}, unnest([coalesce(tid, 0), -1]) AS lane, id, start_ns, end_ns
                       FROM chosen_{noun}),
             outermost AS (
                FROM lanes QUALIFY end_ns > coalesce(max(end_ns) OVER (
                    PARTITION BY process, lane ORDER BY start_ns, end_ns DESC, id
                    ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING), -1))
        SELECT call.id AS call_id, outermost.id AS range_id
        FROM (SELECT id, start_ns, {process}, {lane} AS lane FROM main.host_calls) call
        ASOF JOIN outermost USING (process, lane, start_ns)
        WHERE call.start_ns < outermost.end_ns"""
    )


@per_database
def marker_windows(database: Database) -> dict[GpuId, list[tuple[int, int]]]:
    """In a database narrowed by marker, return each occurrence from its first GPU work to its last."""
    windows = defaultdict(list)
    for *gpu, start, end in database.tuples(
        f"""SELECT {", ".join(GPU_KEY)}, min(start_ns), max(end_ns)
            FROM ({_WORK}) JOIN calls_in_marker ON call_id = launch_id
            WHERE start_ns <= end_ns GROUP BY {", ".join(GPU_KEY)}, range_id"""
    ):
        windows[GpuId(*gpu)].append((start, end))
    return windows
