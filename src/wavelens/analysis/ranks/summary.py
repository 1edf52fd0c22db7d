"""The figures of a job's communication: by operation, and by GPU."""

from dataclasses import dataclass, field

import numpy as np

from wavelens.analysis.figures import Analysis, figure, percent
from wavelens.analysis.ranks.collectives import Collectives, all_collectives, gloo_collectives
from wavelens.analysis.ranks.operations import bus_factor
from wavelens.analysis.ranks.waiting import Waiting, split_waiting
from wavelens.analysis.timeline.coverage import busy_ns
from wavelens.analysis.timeline.work import COMPUTE, GpuId
from wavelens.model.intervals import groups, merged
from wavelens.model.ranks import Attendance, attendance
from wavelens.runtime.shaping import FLATTENED, HIDDEN, in_json


@dataclass(frozen=True)
class OperationTotal:
    operation: str
    group_size: int | None
    calls: int
    total_ns: int
    # None unless some were matched across ranks.
    wait_ns: int | None
    transfer_ns: int | None
    median_bytes: int | None
    bus_gb_per_s: float | None


@dataclass(frozen=True)
class GpuWaiting:
    gpu: GpuId = field(metadata=FLATTENED)
    clock_offset_ns: int | None
    matched: int = field(metadata=HIDDEN)
    times_last: int = field(metadata=HIDDEN)
    wait_ns: int
    transfer_ns: int

    @in_json
    def last_percent(self) -> float | None:
        return percent(self.times_last, self.matched)


@dataclass(frozen=True)
class Latest:
    """The GPU that holds the others up longest."""

    waiting: GpuWaiting
    peers: int
    median_lead_ns: float
    cost_ns: int


@dataclass(frozen=True)
class Communication:
    # Of the run that lacks most ranks.
    job: Attendance | None
    matched: int = 0
    operations: list[OperationTotal] = field(default_factory=list)
    gpus: list[GpuWaiting] = field(default_factory=list)
    latest: Latest | None = None

    @property
    def missing_count(self) -> int:
        return self.job.missing_count if self.job else 0


@figure
def communication(analysis: Analysis) -> Communication | None:
    """Return wait and transfer times per rank, or None for one GPU without collectives."""
    database = analysis.database
    jobs = attendance(database.whole)
    job = max(jobs, key=lambda each: each.missing_count, default=None)
    if not (collectives := all_collectives(database) or gloo_collectives(database)):
        return Communication(job) if any(job.expected > 1 for job in jobs) else None
    waiting = split_waiting(collectives)
    gpus, latest = _by_gpu(analysis, collectives, waiting) if waiting.matched else ([], None)
    return Communication(job, waiting.matched, _operations(collectives, waiting), gpus, latest)


def _operations(collectives: Collectives, waiting: Waiting) -> list[OperationTotal]:
    sizes, size_of_row = np.unique(collectives.group_size, return_inverse=True)
    durations = collectives.ends - collectives.starts
    found = []
    for key, rows in groups(collectives.operation * len(sizes) + size_of_row):
        operation, size = collectives.operations[key // len(sizes)], int(sizes[key % len(sizes)])
        is_matched, volumes = waiting.peers[rows] > 0, collectives.bytes[rows]
        transfer = durations[rows] - waiting.wait_ns[rows]
        # Unmatched ones hold an unknown wait, so they count only where none is matched.
        timed = (volumes > 0) & (is_matched | ~is_matched.any())
        factor = bus_factor(operation, size if size > 0 else int(waiting.peers[rows].max()))
        transfer_ns = transfer[timed].sum(dtype=float)
        found.append(
            OperationTotal(
                operation=operation,
                group_size=size if size > 0 else None,
                calls=len(transfer),
                total_ns=int(durations[rows].sum()),
                wait_ns=int(waiting.wait_ns[rows].sum()) if is_matched.any() else None,
                transfer_ns=int(transfer[is_matched].sum()) if is_matched.any() else None,
                median_bytes=int(np.median(volumes[volumes > 0])) if (volumes > 0).any() else None,
                bus_gb_per_s=float(factor * volumes[timed].sum(dtype=float) / transfer_ns)
                if factor and transfer_ns
                else None,
            )
        )
    return sorted(found, key=lambda row: -row.total_ns)


def _by_gpu(analysis: Analysis, collectives: Collectives, waiting: Waiting) -> tuple[list[GpuWaiting], Latest | None]:
    count = len(collectives.gpus)
    matched = np.bincount(collectives.gpu[waiting.peers > 0], minlength=count)
    is_last = waiting.last == collectives.gpu
    times_last = np.bincount(collectives.gpu[is_last], minlength=count)
    # Of those that are last more often than not, the one that holds the others up longest.
    leads = np.bincount(collectives.gpu[is_last], waiting.lead_ns[is_last], minlength=count)
    latest = int(np.lexsort((leads, 2 * times_last > matched))[-1])
    gpus, held_up = [], {}
    for gpu in range(count):
        rows = collectives.rows_of(gpu)
        starts, waits, peers = collectives.starts[rows], waiting.wait_ns[rows], waiting.peers[rows]
        arrivals = starts + waits
        held = (waiting.last[rows] == latest) & (gpu != latest)
        held_up[collectives.gpus[gpu]] = merged(arrivals[held] - waiting.lead_ns[rows][held], arrivals[held])
        gpus.append(
            GpuWaiting(
                collectives.gpus[gpu],
                clock_offset_ns=waiting.offsets_ns.get(gpu),
                matched=int(matched[gpu]),
                times_last=int(times_last[gpu]),
                wait_ns=int(waits.sum()),
                transfer_ns=int((collectives.ends[rows] - arrivals)[peers > 0].sum()),
            )
        )
    own = is_last & (collectives.gpu == latest)
    if not own.any():
        return gpus, None
    group_size = int(waiting.peers[own].max())
    computed = busy_ns(analysis, held_up, COMPUTE)
    held_up_ns = sum(int((ends - starts - computed[gpu]).sum()) for gpu, (starts, ends) in held_up.items())
    # The run is as much longer for the last GPU as for those that wait for it.
    cost_ns = held_up_ns * group_size // (group_size - 1)
    return gpus, Latest(gpus[latest], group_size, float(np.median(waiting.lead_ns[own])), cost_ns)
