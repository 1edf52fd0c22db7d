"""Time by step."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.subjects import TimeRange
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.loops import RepeatTotals
from wavelens.analysis.timeline.steps import Phase, Step, StepTimes, phase_totals, step_times, step_totals
from wavelens.report.blocks import Block, Column, Line, Note, Rows, Series, Stat, Stats
from wavelens.report.section import Section
from wavelens.report.units import Unit
from wavelens.runtime.shaping import HIDDEN, MOST_ROWS, ListKind, Ranked
from wavelens.runtime.text import counted, duration

_BRIEF_STEPS = 3


@dataclass(frozen=True)
class StepFigures:
    steps: Ranked[Step]
    step_times: StepTimes | None
    phases: Ranked[Phase]
    repeats: RepeatTotals | None
    # The first rank's steps that launched work.
    charted: list[Step] = field(metadata=HIDDEN)


@figure
def _figures(analysis: Analysis) -> StepFigures:
    steps = step_totals(analysis)
    working = [step for step in steps if step.has_work]
    return StepFigures(
        Ranked.of(steps, weight=lambda step: step.length_ns),
        step_times(steps) if steps else None,
        Ranked.of(phase_totals(analysis), ListKind.MINOR),
        timelines(analysis).repeats,
        [step for step in working if step.rank == working[0].rank][:MOST_ROWS],
    )


def _phases(figures: StepFigures) -> Iterator[Block]:
    yield Rows.of(
        "batch size",
        figures.phases,
        Column("phase", Unit.TEXT, lambda row: row.phase),
        Column("batch", Unit.COUNT, lambda row: row.batch_size),
        Column("steps", Unit.COUNT, lambda row: row.steps),
        Column("median", Unit.NS, lambda row: row.median_ns),
        Column("p99", Unit.NS, lambda row: row.p99_ns),
        Column("in kernels", Unit.NS, lambda row: row.kernel_ns),
        Column("tokens/s", Unit.COUNT, lambda row: row.tokens_per_second),
        Column(
            "most time in",
            Unit.TEXT,
            lambda row: ", ".join(f"{each.category} {each.percent:.0f}%" for each in row.categories[:2]),
        ),
        brief=5,
    )


def _steps(figures: StepFigures) -> Iterator[Block]:
    if (repeats := figures.repeats) and repeats.dispatches > 1:
        yield Note(
            f"No step markers; the same {repeats.dispatches:,} kernels ran {repeats.count:,} times: "
            f"{duration(repeats.period.median_ns)} each (p99 {duration(repeats.period.p99_ns)}), "
            f"{duration(repeats.kernel.median_ns)} in kernels"
        )
    if not (times := figures.step_times):
        return
    is_few, has_ranks = figures.steps.total <= _BRIEF_STEPS, len({step.rank for step in figures.steps.first()}) > 1
    on_gpu = not any(step.is_on_host for step in figures.charted)
    measures = {"on host": times.host} | ({"GPU span": times.gpu_span, "kernel time": times.kernel} if on_gpu else {})
    gpu_columns: list[Column[Step]] = [
        Column("GPU span", Unit.NS, lambda row: row.gpu_span_ns),
        Column("kernel time", Unit.NS, lambda row: row.kernel_ns),
        Column("dispatches", Unit.COUNT, lambda row: row.dispatches),
    ]
    stats = [Stat(name, f"{duration(each.median_ns)} (p99 {duration(each.p99_ns)})") for name, each in measures.items()]
    yield Stats(f"Median of {counted(figures.steps.total, 'step')}", stats, is_brief=not (is_few or figures.phases))
    yield Rows.of(
        "step",
        figures.steps,
        Column(
            "step" if is_few else "slowest steps",
            Unit.NAME,
            lambda row: row.name + f", rank {row.rank}" * has_ranks + " (warm-up)" * row.warm_up,
            subject=lambda row: TimeRange(row.start_ns, row.start_ns + row.length_ns, row.rank if has_ranks else None),
        ),
        Column("on host", Unit.NS, lambda row: row.host_ns),
        *gpu_columns * on_gpu,
        brief=0 if figures.phases else _BRIEF_STEPS if is_few else 1,
    )
    if len(steps := figures.charted) > 1:
        lines = [
            Line("GPU span", "idle", [step.gpu_span_ns or 0 for step in steps]),
            Line("kernel time", "compute", [step.kernel_ns for step in steps]),
        ]
        lines = lines if on_gpu else [Line("on host", "accent", [step.host_ns for step in steps])]
        title = "Each step" + f" of rank {steps[0].rank}" * has_ranks
        yield Series(title, "bars", list(range(1, len(steps) + 1)), Unit.COUNT, lines, Unit.NS)


SECTIONS = (
    Section("Prefill and decode", _figures, _phases, expendable=3),
    Section("Steps", _figures, _steps, expendable=3, topic="Steps"),
)
