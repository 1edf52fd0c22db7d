"""Each GPU's collective kernels, with what the capture says about them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.narrowing import ranges_in_scope
from wavelens.analysis.ranks.operations import bytes_of_input, operation_of
from wavelens.analysis.timeline.work import GPU_KEY, NONE, GpuId, RankId, per_database
from wavelens.model.categories import COLLECTIVE
from wavelens.model.database import Database
from wavelens.model.intervals import Integers
from wavelens.model.ranks import attendance

_GPU = ", ".join(GPU_KEY)
_DETAILS = "kernel, collective, group_size, process_group, message_bytes, nccl_marker, input_dims, input_types"


@dataclass(frozen=True)
class Collectives:
    """Those of all GPUs, in order of GPU and then of end."""

    gpus: list[GpuId]
    operations: list[str]
    groups: list[str]
    # Positions in those three lists. Only collectives of one group can be the same one.
    gpu: Integers
    operation: Integers
    group: Integers
    kernel: Integers
    # NONE where unknown. The size is that of the whole buffer, gathered or before it is scattered.
    group_size: Integers
    bytes: Integers
    # Where a message goes to or comes from, counted within its group.
    peer: Integers
    starts: Integers
    ends: Integers
    ids: Integers
    # Ids in `steps`, or NONE.
    steps: Integers
    streams: Integers

    def rows_of(self, gpu: int) -> slice:
        return slice(*np.searchsorted(self.gpu, [gpu, gpu + 1]))

    def aligned(self, offsets_ns: Mapping[RankId, int]) -> tuple[Integers, Integers]:
        """Return the starts and ends on one clock, given how far each rank's is ahead."""
        leads = np.array([offsets_ns.get(gpu.owner, 0) for gpu in self.gpus], np.int64)[self.gpu]
        return self.starts - leads, self.ends - leads


@dataclass(frozen=True)
class _Kind:
    """What the capture says about some collectives."""

    kind_key: int
    run: int
    kernel: str
    collective: str | None
    group_size: int | None
    process_group: str | None
    message_bytes: int | None
    nccl_marker: str | None
    input_dims: str | None
    input_types: str | None

    @property
    def operation(self) -> str:
        return operation_of(self.collective, self.nccl_marker, self.kernel)

    def bytes(self, group_size: int | None) -> int | None:
        size = self.message_bytes or bytes_of_input(self.input_dims, self.input_types)
        if size and not self.message_bytes and self.operation == "all_gather":
            return size * group_size if group_size and size * group_size < 2**62 else None
        return size


@per_database
def all_collectives(database: Database) -> Collectives | None:
    """Return the collectives that the database shows, or None if there are none."""
    names = f"SELECT kernel FROM kernels WHERE category = '{COLLECTIVE}'"
    if not database.value(f"SELECT count(*) FROM ({names})"):
        return None
    # Counter collection runs kernels one at a time, which says nothing about who waits in a normal run.
    return _collectives(
        database,
        f"""FROM dispatches
            LEFT JOIN (SELECT id AS marker_id, name AS nccl_marker, input_dims, input_types FROM ranges
                       WHERE kind = 'marker' AND starts_with(name, 'nccl:')) USING (marker_id)
            WHERE kernel IN ({names}) AND start_ns <= end_ns AND run IN (SELECT run FROM runs WHERE NOT serialized)""",
    )


def gloo_collectives(database: Database) -> Collectives | None:
    """Return those of a job with no GPU work. Each rank stands for one GPU without a number."""
    if database.has_rows("dispatches") or not database.has_rows("ranges"):
        return None
    return _collectives(
        database,
        f"""SELECT *, name AS kernel, NULL AS device, NULL AS peer, NULL AS collective, NULL AS group_size,
                   NULL AS process_group, NULL AS message_bytes, NULL AS nccl_marker, NULL AS step_id,
                   NULL AS stream, NULL AS queue
            FROM {ranges_in_scope(database)}
            WHERE starts_with(name, 'gloo:') AND start_ns <= end_ns""",
    )


def _collectives(database: Database, source: str) -> Collectives | None:
    database.execute(
        f"""CREATE OR REPLACE TEMP TABLE collective_calls AS
            SELECT {_GPU}, start_ns, end_ns, id, coalesce(peer, {NONE}) AS peer, {_DETAILS},
                   coalesce(step_id, {NONE}) AS step_id, coalesce(stream, queue, {NONE}) AS stream,
                   (hash({_GPU}) >> 1)::BIGINT AS gpu_key, (hash(run, {_DETAILS}) >> 1)::BIGINT AS kind_key
            FROM ({source})"""
    )
    gpus = database.tuples(f"SELECT DISTINCT {_GPU}, gpu_key FROM collective_calls ORDER BY ALL")
    kinds = database.records(_Kind, f"SELECT DISTINCT kind_key, run, {_DETAILS} FROM collective_calls ORDER BY 1")
    gpu_keys, kind_keys, peers, starts, ends, ids, steps, streams = database.arrays(
        """SELECT gpu_key, kind_key, peer, start_ns, end_ns, id, step_id, stream FROM collective_calls
           ORDER BY end_ns, start_ns, kind_key"""
    )
    database.execute("DROP TABLE collective_calls")
    if not gpus:
        return None
    keys = np.array([gpu[-1] for gpu in gpus])
    gpu = np.argsort(keys)[np.searchsorted(np.sort(keys), gpu_keys)]
    order = np.argsort(gpu, kind="stable")
    kind = np.searchsorted([each.kind_key for each in kinds], kind_keys[order])
    operations, operation = np.unique([each.operation for each in kinds], return_inverse=True)
    groups, group = np.unique([f"{each.run} {each.process_group}" for each in kinds], return_inverse=True)
    _, kernel = np.unique([each.kernel for each in kinds], return_inverse=True)
    world_sizes = {job.run: job.expected for job in attendance(database.whole)}
    sizes = [each.group_size or world_sizes.get(each.run) for each in kinds]
    return Collectives(
        [GpuId(*gpu[:-1]) for gpu in gpus],
        operations.tolist(),
        groups.tolist(),
        gpu[order],
        operation[kind],
        group[kind],
        kernel[kind],
        np.array([size or NONE for size in sizes])[kind],
        np.array([each.bytes(size) or NONE for each, size in zip(kinds, sizes, strict=True)])[kind],
        peers[order],
        starts[order],
        ends[order],
        ids[order],
        steps[order],
        streams[order],
    )
