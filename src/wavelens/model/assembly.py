"""What follows from the readers' rows once all are written: dispatches, names, steps, links and totals."""

from wavelens.model.categories import categorize, chosen_categories
from wavelens.model.database import Database, literal
from wavelens.model.documents import with_stated_facts
from wavelens.model.gpu_times import check_gpu_times
from wavelens.model.kernel_names import KernelName
from wavelens.model.labels import distinct_labels
from wavelens.model.pc_samples import SamplingMethod, add_sampled_instructions
from wavelens.model.problems import Fault, Problem
from wavelens.model.ranks import missing_ranks
from wavelens.model.schema import TABLES, TIMED_TABLES
from wavelens.model.thread_traces import KERNEL_TABLES, SHADER_CLOCK, complete_thread_traces, with_cycle_bounds
from wavelens.runtime import settings
from wavelens.runtime.replies import Json
from wavelens.runtime.text import PADDING

# Conventions nest (SGLang's marker lies inside vLLM's style of marker), so only the first found is used.
_STEP_NAMES = (
    r"execute_\w*context_.*generation_.*",
    r"step\[.*\]",
    r"ProfilerStep#\d+",
    r".* \(step \d+\)",
    r"(?i)((train|training|decode|time)[ _-]?)?(step|iter|iteration)([ _:#=-]*\d+)?",
    r"(?i)batch[ _:#=-]*\d+",
)


def assemble(database: Database, problems: list[Problem], sampling_method: SamplingMethod | None = None) -> Json:
    """Complete the tables, and return the facts that describe the capture without a query."""
    if database.has_rows("counters"):
        _add_counted_dispatches(database)
    problems = problems + add_sampled_instructions(database, sampling_method)
    complete_thread_traces(database)
    name_kernels(database)
    if database.has_rows("devices"):
        database.write("devices", "SELECT DISTINCT ON (run, host, rank, device) * FROM devices ORDER BY ALL")
    if database.has_rows("ranges"):
        _find_steps(database)
    leads_ns = {}
    if database.has_rows("host_calls") or database.has_rows("ranges"):
        from wavelens.model.links import link_gpu_work

        leads_ns = link_gpu_work(database)
    found = [*problems, *missing_ranks(database), *check_gpu_times(database, leads_ns)]
    problems = sorted(found, key=lambda one: list(Fault).index(one.fault))
    database.write_columns(
        "problems",
        {
            "kind": [problem.fault.name.lower() for problem in problems],
            **{
                name: [getattr(problem, name) for problem in problems]
                for name in ("file", "count", "location", "message")
            },
        },
    )
    return facts_of(database)


def _add_counted_dispatches(database: Database) -> None:
    """Without a trace, the counter rows are the only record of the dispatches.

    Passes repeat the same program, so each kernel is taken from the first pass that saw it.
    """
    database.write(
        "dispatches",
        """
        WITH programs AS (
            SELECT run, if(repeats, 0, run) AS program FROM runs
            WHERE program NOT IN (SELECT run FROM dispatches JOIN runs USING (run) WHERE NOT serialized)),
        first_runs AS (
            SELECT kernel, min(run) AS run FROM counters JOIN programs USING (run)
            WHERE (kernel, program) NOT IN (SELECT DISTINCT (kernel, run) FROM dispatches)
            GROUP BY kernel, program),
        first_rows AS (
            SELECT min(id) AS id FROM counters SEMI JOIN first_runs USING (kernel, run)
            GROUP BY run, host, rank, pid, device, kernel, coalesce(dispatch_id, correlation_id, start_ns))
        SELECT * REPLACE (row_number() OVER (ORDER BY counted NULLS FIRST, id) - 1 AS id)
        FROM (FROM dispatches UNION ALL BY NAME
              SELECT *, true AS counted FROM counters WHERE id IN (FROM first_rows))
        ORDER BY id""",
    )


def name_kernels(database: Database) -> None:
    tables = filter(database.has_rows, ("counters", "compiled_kernels", *KERNEL_TABLES))
    query = " UNION ".join(
        f"SELECT DISTINCT kernel FROM {table} WHERE kernel NOT NULL" for table in ("dispatches", *tables)
    )
    recorded = [row["kernel"] for row in database.rows(query)]
    # Editors pad cells. Looking at the distinct names here spares the readers a pass over every row.
    if any(name != name.strip(PADDING) for name in recorded):
        for table in filter(database.has_rows, ("dispatches", "counters")):
            database.write(table, f"SELECT * REPLACE (trim(kernel, ?) AS kernel) FROM {table}", [PADDING])
    names = [KernelName.parse(name) for name in sorted({name.strip(PADDING) for name in recorded})]
    chosen = chosen_categories(settings.categories())
    database.write_columns(
        "kernels",
        {
            "kernel": [name.recorded for name in names],
            "label": distinct_labels(names),
            "category": [categorize(name, chosen) for name in names],
        },
    )


def _find_steps(database: Database) -> None:
    cases = " ".join(
        f"WHEN regexp_full_match(name, {literal(pattern)}) THEN {order}" for order, pattern in enumerate(_STEP_NAMES)
    )
    database.write(
        "steps",
        f"""SELECT *, CASE {cases} END AS convention FROM ranges WHERE kind = 'marker' AND end_ns > start_ns
            QUALIFY convention = min(convention) OVER (PARTITION BY run) ORDER BY id""",
    )


def facts_of(database: Database) -> Json:
    """What describes complete tables without a query."""
    # Beside waves, which count cycles, a queue's few events do not decide the capture's unit.
    queues = () if database.has_rows("residencies") else ("queue_events",)
    extents = {table: database.extent(table) for table in TABLES}
    _, starts, ends = zip(*(extents[table] for table in (*TIMED_TABLES, "monitors", *queues)), strict=True)
    facts: Json = {
        "origin_ns": min((time for time in starts if time is not None), default=None),
        "end_ns": max((time for time in ends if time is not None), default=None),
        "rows": {table: extent[0] for table, extent in extents.items()},
    }
    if facts["rows"]["counter_samples"]:
        in_cycles = f"SELECT id FROM counter_series WHERE clock = '{SHADER_CLOCK}'"
        (sampled,) = database.rows(
            f"SELECT min(time), max(time) FROM counter_samples WHERE series_id NOT IN ({in_cycles})"
        )
        times = [time for time in (*sampled.values(), facts["origin_ns"], facts["end_ns"]) if time is not None]
        facts["origin_ns"], facts["end_ns"] = min(times, default=None), max(times, default=None)
    if facts["rows"]["pc_samples"] and facts["origin_ns"] is None:
        facts |= database.rows("SELECT min(time_ns) AS origin_ns, max(time_ns) AS end_ns FROM pc_samples")[0]
    facts["runs"] = database.rows("FROM runs ORDER BY run")
    facts["counter_names"] = database.value("SELECT count(DISTINCT counter) FROM counters")
    # A machine can hold GPUs of several kinds; those that did work describe the capture.
    facts["architecture"] = (
        database.has_rows("devices")
        and database.value(
            """SELECT arg_max(architecture, coalesce(device IN (SELECT DISTINCT device FROM dispatches), false))
           FROM devices"""
        )
    ) or None
    facts["warnings"] = [row["message"] for row in database.rows("SELECT message FROM problems")]
    return with_cycle_bounds(database, with_stated_facts(database, facts))
