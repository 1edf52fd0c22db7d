"""Collectives, and who waits in them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from wavelens.analysis import subjects
from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.ranks.summary import GpuWaiting, OperationTotal, communication
from wavelens.report.blocks import Block, Column, Note, Rows, Stat, Stats
from wavelens.report.section import Section
from wavelens.report.units import Unit
from wavelens.runtime.shaping import HIDDEN, ListKind, Ranked
from wavelens.runtime.text import counted, duration


@dataclass(frozen=True)
class Ranks:
    world_size: int | None
    present: int | None
    missing: list[int]
    missing_count: int
    matched_collectives: int
    wait_ns: int | None
    transfer_ns: int | None
    operations: Ranked[OperationTotal]
    gpus: Ranked[GpuWaiting]
    has_short_records: bool = field(metadata=HIDDEN)


@dataclass(frozen=True)
class RankFigures:
    ranks: Ranks | None


@figure
def _figures(analysis: Analysis) -> RankFigures:
    if not (found := communication(analysis)):
        return RankFigures(None)
    job, gpus = found.job, found.gpus
    ranks = Ranks(
        job.expected if job else None,
        len(job.present) if job else None,
        job.first_missing if job else [],
        found.missing_count,
        found.matched,
        sum(gpu.wait_ns for gpu in gpus) if gpus else None,
        sum(gpu.transfer_ns for gpu in gpus) if gpus else None,
        Ranked.of(found.operations, ListKind.GPUS),
        Ranked.extremes(gpus, ListKind.GPUS, lambda gpu: -gpu.wait_ns),
        bool(short_records(analysis.database.whole).stretches),
    )
    return RankFigures(ranks)


def _collectives(figures: RankFigures) -> Iterator[Block]:
    if not (ranks := figures.ranks):
        return
    if ranks.missing_count and ranks.present:
        yield Note(f"The capture holds {ranks.present:,} of {counted(ranks.world_size or 0, 'rank')}.", is_brief=False)
    yield Rows.of(
        "operation",
        ranks.operations,
        Column(
            "collective", Unit.TEXT, lambda row: row.operation + (f" of {row.group_size:,}" if row.group_size else "")
        ),
        Column("calls", Unit.COUNT, lambda row: row.calls),
        Column("total", Unit.NS, lambda row: row.total_ns),
        Column("waiting", Unit.NS, lambda row: row.wait_ns),
        Column("transfer", Unit.NS, lambda row: row.transfer_ns),
        Column("size", Unit.BYTES, lambda row: row.median_bytes),
        # Waiting that could not be told apart counts as transfer.
        Column(
            "bus GB/s",
            Unit.NUMBER,
            lambda row: row.bus_gb_per_s,
            prefix=lambda row: "≥" if row.wait_ns is None or ranks.missing_count or ranks.has_short_records else "",
        ),
        brief=3,
    )


def _waiting(figures: RankFigures) -> Iterator[Block]:
    if not (ranks := figures.ranks) or not ranks.gpus:
        return
    noun = "GPU" if any(row.gpu.device is not None for row in ranks.gpus.first()) else "rank"
    sums = [Stat("waiting", duration(ranks.wait_ns)), Stat("transfer", duration(ranks.transfer_ns))]
    has_runs = len({row.gpu.run for _, row in ranks.gpus.entries}) > 1
    yield Stats(f"{counted(ranks.matched_collectives, 'collective')} matched", sums)
    yield Rows.of(
        noun,
        ranks.gpus,
        Column(
            noun,
            Unit.TEXT,
            lambda row: f"run {row.gpu.run} " * has_runs + row.gpu.name,
            subject=lambda row: subjects.Rank(row.gpu.rank, row.gpu.device),
        ),
        Column("waiting", Unit.NS, lambda row: row.wait_ns),
        Column("transfer", Unit.NS, lambda row: row.transfer_ns),
        Column("clock offset", Unit.NS, lambda row: row.clock_offset_ns, is_signed=True),
        Column("came last", Unit.SHARE, lambda row: row.last_percent),
        brief=8,
    )


SECTIONS = (
    Section("Collectives", _figures, _collectives, expendable=1, views=("overview", "ranks"), topic="Ranks"),
    Section("Who waits for whom", _figures, _waiting, expendable=2, views=("overview", "ranks"), topic="Ranks"),
)
