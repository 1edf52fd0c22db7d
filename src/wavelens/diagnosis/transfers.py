"""The rules about copies that compute does not hide, and about unified memory."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

from rich.filesize import decimal

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.fixes import Hidden, WithoutCopies
from wavelens.analysis.subjects import Kernel
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.kernels import (
    CopyTotal,
    copy_totals,
)
from wavelens.analysis.timeline.work import COPIES
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.finding import WARNING_FROM, Finding
from wavelens.diagnosis.savings import saving_if, saving_in_kernels
from wavelens.diagnosis.wording import NEXT_LIMIT
from wavelens.runtime.text import counted, duration, share

_EXPOSED_SHARE = 0.1
# Below this, a copy's fixed cost outweighs its bytes.
_SMALL_COPY_BYTES, _SMALL_COPY_NS = 256 * 1024, 15_000
# PCIe 4.0 x16 carries about 25 GB/s from pinned memory.
_FULL_LINK_GIGABYTES_PER_S = 20
# A prefetch is a copy that the program asked for.
_MIGRATIONS = "FROM copies WHERE migration <> 'prefetch'"


@dataclass(frozen=True)
class _Migrations:
    count: int
    total_ns: int
    bytes: int | None
    evictions: int


@dataclass(frozen=True)
class _StalledKernel:
    label: str
    calls: int
    total_ns: int
    # The median of its calls during which no page moved, if there are any.
    undisturbed_ns: float | None

    @property
    def lost_ns(self) -> int:
        return 0 if self.undisturbed_ns is None else max(0, round(self.total_ns - self.calls * self.undisturbed_ns))


@figure
def _migrations(analysis: Analysis) -> _Migrations:
    return analysis.database.records(
        _Migrations,
        f"""SELECT count(*) AS count, coalesce(sum(duration_ns), 0) AS total_ns, sum(bytes) AS bytes,
                   count(*) FILTER (migration = 'eviction') AS evictions {_MIGRATIONS}""",
    )[0]


def _stalled_kernels(analysis: Analysis) -> list[_StalledKernel]:
    return analysis.database.records(
        _StalledKernel,
        f"""WITH stalled AS (
                SELECT DISTINCT call.id, true AS is_stalled FROM ({_MIGRATIONS}) AS move ASOF JOIN dispatches AS call
                ON move.run = call.run AND move.pid IS NOT DISTINCT FROM call.pid
                AND move.device IS NOT DISTINCT FROM call.device AND move.start_ns >= call.start_ns
                WHERE move.start_ns < call.end_ns)
            SELECT label, count(is_stalled) AS calls, sum(duration_ns) FILTER (is_stalled) AS total_ns,
                   median(duration_ns) FILTER (is_stalled IS NULL) AS undisturbed_ns
            FROM (SELECT id, kernel, duration_ns FROM dispatches) LEFT JOIN stalled USING (id)
            JOIN kernels USING (kernel) GROUP BY label HAVING count(is_stalled) ORDER BY 3 DESC, 1""",
    )


def page_migration(analysis: Analysis) -> Iterator[Finding]:
    if not (moved := _migrations(analysis)).count:
        return
    kernels = _stalled_kernels(analysis)
    size = f" ({decimal(moved.bytes)})" if moved.bytes else ""
    title = f"Unified memory moved on demand {counted(moved.count, 'time')}{size}, in {duration(moved.total_ns)}"
    if kernels:
        title += f": {kernels[0].label} took {duration(kernels[0].total_ns / kernels[0].calls)} while pages moved"
        title += f", and {duration(usual)} otherwise" if (usual := kernels[0].undisturbed_ns) else ""
    advice = (
        "A kernel stands still on each page fault, so its time says little about its code. Call cudaMemPrefetchAsync "
        "before the launch, keep the host off the data between kernels, or use cudaMalloc and explicit copies."
    )
    if moved.evictions:
        advice += " Pages were evicted, so the data does not fit the GPU: work through it in parts that do."
    # Handling a fault takes longer than the move that ends it, so the moves' own time is a lower bound.
    moving = moved.total_ns / max(1, sum(each.total_ns for each in kernels))
    lost = {each.label: max(each.lost_ns, min(1, moving) * each.total_ns) for each in kernels}
    moves = WithoutCopies(*analysis.database.arrays(f"SELECT id {_MIGRATIONS}"))
    saving = saving_in_kernels(analysis, "no page moves on demand", lost, moves)
    # A small lower bound says nothing of a kernel that never ran undisturbed, so then no saving is given.
    stake_percent = 100 * timelines(analysis).share(sum(each.total_ns for each in kernels if not each.undisturbed_ns))
    yield Finding(
        title,
        {**asdict(moved), "kernels": kernels[:3]},
        advice,
        follow_ups.sql(
            analysis,
            """SELECT migration, kind, count(*) AS moves, sum(bytes) AS bytes, sum(duration_ns) AS total_ns FROM copies
               WHERE migration NOT NULL GROUP BY ALL ORDER BY total_ns DESC""",
        ),
        subject=Kernel(kernels[0].label) if kernels else None,
        saving=None if saving and saving.percent < WARNING_FROM <= stake_percent else saving,
        stake_percent=stake_percent,
        severity="warning",
    )


def transfer_bound(analysis: Analysis) -> Iterator[Finding]:
    exposed_ns = timelines(analysis).total.exposed_copies_ns
    if timelines(analysis).share(exposed_ns) <= _EXPOSED_SHARE:
        return
    steady_ns = exposed_ns - timelines(analysis).start_up_copies_ns
    is_recurring = steady_ns > _EXPOSED_SHARE * timelines(analysis).steady_ns
    if not (copies := copy_totals(analysis)):
        return
    if 2 * _migrations(analysis).total_ns > sum(each.total_ns for each in copies):
        # The advice below would be wrong for these, and `page_migration` has its own.
        return
    top = copies[0]
    direction = "" if top.direction == "other" else f", {top.direction.replace('_', ' ')}"
    speed = top.gigabytes_per_second
    rate = f", {decimal(top.bytes or 0)} at {speed:,.1f} GB/s" if speed else ""
    saving = saving_if(analysis, "the copies are hidden behind compute, or gone", Hidden(COPIES))
    is_limited = saving and 2 * saving.percent < 100 * timelines(analysis).share(steady_ns)
    yield Finding(
        f"Copies that compute does not hide take {share(100 * timelines(analysis).share(exposed_ns))} of the time: "
        f"{counted(top.count, 'transfer')}{direction}{rate}",
        {"exposed_ns": exposed_ns, "start_up_ns": exposed_ns - steady_ns, "copies": copies[:3]},
        _advice(top) + f" {NEXT_LIMIT}" * bool(is_limited)
        if is_recurring
        else f"{duration(exposed_ns - steady_ns)} of it is start-up, which is paid once.",
        follow_ups.sql(
            analysis,
            """SELECT kind, operator, launch, count(*) AS calls, sum(bytes) AS bytes, sum(duration_ns) AS total_ns
               FROM copies
               GROUP BY ALL ORDER BY total_ns DESC LIMIT 20""",
        ),
        saving=saving,
        severity=None if is_recurring else "info",
    )


def _advice(copies: CopyTotal) -> str:
    count, size = copies.count, copies.bytes
    if size / count < _SMALL_COPY_BYTES if size else copies.total_ns / count < _SMALL_COPY_NS:
        return "These copies are small, so each costs mostly latency. Pack them into one, or keep the data on the GPU."
    if copies.direction == "device_to_device":
        return "Avoid the copy: work in place or swap pointers, and look for needless clone() and contiguous() calls."
    if (copies.gigabytes_per_second or 0) > _FULL_LINK_GIGABYTES_PER_S:
        return (
            "That is near PCIe speed, so move less: keep on the GPU what is used again, such as weights, and send "
            "narrower types. Overlap the rest with compute on a second stream."
        )
    return (
        "Copy from pinned memory, asynchronously on a second stream, so that the next input moves while the GPU "
        "computes. Send narrower types, and keep on the GPU what is used again."
    )
