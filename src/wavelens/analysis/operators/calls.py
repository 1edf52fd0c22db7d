"""Add up a capture's work by operator call, and gather the calls that are alike into groups.

It leaves two temporary tables, which the other modules of this package query:

- `operator_work` has the `id` and `call` of each kernel that an operator launched;
- `operator_calls` has each `call` with its `group_id`, `range_id`, `gpu`, `step_id`, `start_ns`, `end_ns` and `ns`.

Collectives are left out: they mostly wait for other ranks. In a trace with no kernels, an operator's own time on the
host stands in for them.
"""

from dataclasses import astuple, dataclass, fields

import numpy as np
import pyarrow as pa

from wavelens.analysis.figures import Analysis
from wavelens.analysis.narrowing import ranges_in_scope
from wavelens.analysis.operators.context import PROCESS, THREAD, Needs, create_contexts, is_one_of
from wavelens.analysis.operators.graph_shapes import link_replays
from wavelens.analysis.operators.models.inputs import Recorded
from wavelens.analysis.operators.owners import OperatorNames, create_owners
from wavelens.analysis.timeline.devices import Device, device_of
from wavelens.analysis.timeline.work import GPU_KEY, GpuId, KnownKernel
from wavelens.model.categories import COLLECTIVE
from wavelens.model.database import Database, literal
from wavelens.model.intervals import groups, parents
from wavelens.model.part_columns import nullable

GPU = f"(hash({', '.join(GPU_KEY)}) >> 1)::BIGINT"
# The kernels that only change a tensor's layout for the one that does the work.
_REARRANGING = r"^batched_transpose|^transpose_[NC]|nchwToNhwc|nhwcToNchw|tensorTransform|direct_copy_kernel"
_INPUTS = "name, input_dims, input_types, input_values, input_strides"


@dataclass(frozen=True)
class AlikeCalls:
    """Calls with the same inputs and the same longest kernel, on one kind of GPU."""

    id: int
    recorded: Recorded
    device: Device
    # The longest of a call's kernels, and its workgroups. On the host there is none.
    kernel: KnownKernel | None
    workgroups: int | None
    # Of all the kernels of one call.
    all_workgroups: int | None
    step: str | None
    # On the host: it passed its work on to operators inside it.
    delegates: bool
    # The id in `ranges` of one of them, unless they were replayed from a graph.
    example: int | None
    calls: int
    ns: int
    rearranging_ns: int


def is_on_host(database: Database) -> bool:
    return not database.has_rows("dispatches")


def alike_calls(analysis: Analysis) -> list[AlikeCalls]:
    database, names = analysis.database, OperatorNames.of(analysis.database)
    kernels = database.records(KnownKernel, "SELECT kernel, label, category FROM kernels ORDER BY kernel")
    database.execute(f"CREATE OR REPLACE TEMP VIEW operator_work AS {_work(analysis, names)}")
    database.execute(
        """CREATE OR REPLACE TEMP TABLE summed_calls AS
           SELECT call, any_value(record_id) AS record_id, any_value(gpu) AS gpu, any_value(step_id) AS step_id,
                  min(start_ns) AS start_ns, max(end_ns) AS end_ns, sum(ns)::BIGINT AS ns, arg_max(code, ns) AS code,
                  arg_max_null(workgroups, ns) AS workgroups, sum(workgroups)::DOUBLE AS all_workgroups,
                  sum(if(rearranges, ns, 0))::BIGINT AS rearranging_ns, bool_or(delegates) AS delegates
           FROM operator_work GROUP BY call"""
    )
    create_contexts(database, "SELECT record_id FROM summed_calls", names.by_needs)
    records = f"SELECT id AS record_id, {_INPUTS}, context FROM ranges LEFT JOIN operator_contexts USING (id)"
    if analysis.hints.graphs:
        records += " UNION ALL BY NAME FROM graph_operators"
    devices = _register_devices(analysis)
    graph_names = [each.name for graph in analysis.hints.graphs for each in graph.operators.values()]
    by_needs = OperatorNames.among(graph_names).by_needs
    needs_step, needs_grid = (
        is_one_of([*names.by_needs.get(needs, ()), *by_needs.get(needs, ())]) for needs in (Needs.STEP, Needs.GRID)
    )
    database.execute(
        f"""CREATE OR REPLACE TEMP TABLE operator_calls AS
            SELECT call.*, if(record_id >= 0, record_id, NULL) AS range_id, device,
                   (hash(inputs, code, device, delegates, if(needs_step, step, 0), if(needs_grid, all_workgroups, 0))
                    >> 1)::BIGINT AS group_id
            FROM summed_calls call
            JOIN (SELECT record_id, hash({_INPUTS}, context) AS inputs, {needs_step} AS needs_step,
                         {needs_grid} AS needs_grid FROM ({records})) USING (record_id)
            LEFT JOIN (SELECT id AS step_id, hash(name) AS step FROM main.steps) USING (step_id)
            LEFT JOIN (SELECT {GPU} AS gpu, kind AS device FROM gpu_kinds) USING (gpu);
            DROP TABLE summed_calls"""
    )
    rows = database.tuples(
        f"""SELECT {_INPUTS}, context, group_id, device, code, workgroups, try(all_workgroups::BIGINT), step, delegates,
                   example, calls, ns, rearranging_ns
            FROM (SELECT group_id, device, code, delegates, max(record_id) AS record_id, max(range_id) AS example,
                         max(workgroups) AS workgroups, max(all_workgroups) AS all_workgroups, max(step_id) AS step_id,
                         count(*) AS calls, sum(ns) AS ns, sum(rearranging_ns) AS rearranging_ns
                  FROM operator_calls GROUP BY ALL)
            JOIN ({records}) USING (record_id)
            LEFT JOIN (SELECT id AS step_id, name AS step FROM main.steps) USING (step_id)
            ORDER BY ns DESC, name, input_dims, group_id"""
    )
    # The table stays in memory for the whole analysis, which needs half of its columns.
    for column in ("record_id", "code", "workgroups", "all_workgroups", "rearranging_ns", "delegates", "device"):
        database.execute(f"ALTER TABLE operator_calls DROP COLUMN {column}")
    width = len(fields(Recorded))
    return [
        AlikeCalls(id, Recorded(*row[:width]), devices[device or 0], None if code is None else kernels[code], *rest)
        for row in rows
        for id, device, code, *rest in [row[width:]]
    ]


def _work(analysis: Analysis, names: OperatorNames) -> str:
    """A query of each piece of work. Its `record_id` names the inputs: a range's id, or below 0 a graph's operator."""
    database = analysis.database
    if is_on_host(database):
        create_owners(database, "operator_owners", "SELECT id FROM ranges", names)
        return _host_work(database)
    create_owners(database, "operator_owners", "SELECT operator_id FROM dispatches", names)
    call = record = "coalesce(owner_id, operator_id)"
    replays = ""
    if analysis.hints.graphs:
        link_replays(database, analysis.hints.graphs)
        call = f"if(node IS NULL, {record}, -1 - (hash(launch_id, node) >> 2)::BIGINT)"
        record, replays = f"coalesce(node, {record})", "LEFT JOIN replayed_operators USING (id)"
    return f"""
        SELECT id, {call} AS call, {record} AS record_id, {GPU} AS gpu, step_id, start_ns, end_ns, duration_ns AS ns,
               code, workgroups, rearranges, false AS delegates
        FROM dispatches LEFT JOIN operator_owners USING (operator_id) {replays}
        JOIN (SELECT kernel, row_number() OVER (ORDER BY kernel) - 1 AS code,
                     regexp_matches(kernel, {literal(_REARRANGING)}) AS rearranges, category
              FROM kernels) USING (kernel)
        WHERE category <> '{COLLECTIVE}' AND record_id IS NOT NULL AND duration_ns IS NOT NULL"""


def _host_work(database: Database) -> str:
    ids, threads, starts, ends = database.arrays(
        f"SELECT id, {THREAD}, start_ns, end_ns FROM ranges WHERE kind = 'operator' AND end_ns >= start_ns ORDER BY id"
    )
    inner_ns = np.zeros(len(ids), np.int64)
    for _, rows in groups(threads):
        around, own = parents(starts[rows], ends[rows]), np.arange(len(ids))[rows]
        np.add.at(inner_ns, own[around[around >= 0]], (ends - starts)[own[around >= 0]])
    database.register("inner_times", pa.table([nullable(ids), nullable(inner_ns)], ["id", "inner_ns"]))
    return f"""
        SELECT id, coalesce(owner_id, id) AS call, call AS record_id, process AS gpu, own.start_ns, own.end_ns,
               if(own.start_ns < step.end_ns, step_id, NULL) AS step_id, greatest(0, duration_ns - inner_ns) AS ns,
               NULL::BIGINT AS code, NULL::BIGINT AS workgroups, false AS rearranges, inner_ns > 0 AS delegates
        FROM (SELECT *, {PROCESS} AS process FROM {ranges_in_scope(database)} JOIN inner_times USING (id)) own
        LEFT JOIN operator_owners ON id = operator_id
        ASOF LEFT JOIN (SELECT id AS step_id, {PROCESS} AS process, start_ns, end_ns FROM steps) step
        USING (process, start_ns)"""


def _register_devices(analysis: Analysis) -> list[Device]:
    """Create `gpu_kinds`, which gives each GPU its place in the returned list. The first stands for no GPU."""
    gpus = [GpuId(**gpu) for gpu in analysis.database.whole.distinct("dispatches", GPU_KEY)]
    places = {Device(): 0}
    kinds = [places.setdefault(device_of(analysis, gpu), len(places)) for gpu in gpus]
    columns = [[astuple(gpu)[at] for gpu in gpus] for at in range(len(GPU_KEY))]
    select = ", ".join(
        f"unnest(?::{'VARCHAR' if key == 'host' else 'BIGINT'}[]) AS {key}" for key in (*GPU_KEY, "kind")
    )
    analysis.database.execute(f"CREATE OR REPLACE TEMP TABLE gpu_kinds AS SELECT {select}", [*columns, kinds])
    return list(places)
