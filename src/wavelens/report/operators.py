"""The reply of `ops`: every shape, operator, module or line against its limit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from wavelens.analysis.figures import Analysis, figure, percent
from wavelens.analysis.operators.breakdown import NOWHERE, Account, By, accounts_of, charges, class_accounts
from wavelens.analysis.operators.ledger import Totals, ledger
from wavelens.analysis.operators.places import class_of
from wavelens.analysis.operators.totals import operator_totals
from wavelens.analysis.operators.utilisation import Coverage, StepLimits, coverage, step_limits
from wavelens.analysis.stated_gpu import overruled
from wavelens.analysis.subjects import Kernel, Range, Subject
from wavelens.analysis.timeline.kernels import category_totals, kernel_ns
from wavelens.diagnosis.shape_causes import cause_of
from wavelens.diagnosis.wording import RECORD_GRAPH, RECORD_SHAPES
from wavelens.model.categories import COLLECTIVE
from wavelens.report.blocks import Block, Column, Document, Note, Panel, Rows, Stat, Stats
from wavelens.report.units import Unit
from wavelens.runtime.shaping import FLATTENED, HIDDEN, OPTIONAL, ListKind, Ranked
from wavelens.runtime.text import duration, share, shortened

Order = Literal["time", "saving", "idle"]
# With less of the kernel time modelled, a step's FLOPs are only a lower bound. Less than this is not worth a note.
_WELL_MODELLED_PERCENT, _NOTABLE_PERCENT = 90, 5


@dataclass(frozen=True)
class CallFacts:
    """What only a row by shape has."""

    # Its place by time, from 1, which `--row` takes.
    row: int
    kind: str
    shape: str
    precision: str | None
    kernel: str | None
    cause: str | None
    assumption: str | None = field(metadata=OPTIONAL)


@dataclass(frozen=True)
class OperatorRow:
    name: str
    call: CallFacts | None = field(metadata=FLATTENED)
    calls: int
    # In a trace with no kernels, the host's time.
    total_ns: int
    percent: float | None
    backward_ns: int
    recomputed_ns: int
    idle_ns: int
    flops: int | None
    bytes: int | None
    least_ns: float | None
    peak_percent: float | None
    bound: str | None
    saving_ns: float | None
    subject: Subject | None = field(metadata=HIDDEN)


@dataclass(frozen=True)
class KindRow:
    kind: str
    calls: int
    total_ns: int
    percent: float | None
    peak_percent: float | None
    saving_ns: float | None


@dataclass(frozen=True)
class OperatorFigures:
    by: By
    time_of: Literal["gpu", "host"]
    peaks_of: list[str]
    coverage: Coverage = field(metadata=FLATTENED)
    step: StepLimits | None
    rows: Ranked[OperatorRow]
    # By module: each class, with all that runs inside it.
    classes: Ranked[OperatorRow] = field(metadata=OPTIONAL)
    kinds: list[KindRow]
    notes: list[str]


@figure
def kind_rows(analysis: Analysis) -> list[KindRow]:
    members = defaultdict(list)
    for group in ledger(analysis).groups.values():
        members[group.kind.value].append(group)
    rows = [
        KindRow(
            kind, sums.calls, sums.ns, percent(sums.ns, ledger(analysis).total_ns), sums.peak_percent, sums.saving_ns
        )
        for kind, sums in zip(members, map(Totals.of, members.values()), strict=True)
    ]
    return sorted(rows, key=lambda row: -row.total_ns)


def operator_figures(analysis: Analysis, by: By, order: Order) -> OperatorFigures:
    found, charged = ledger(analysis), charges(analysis, by)
    weights: dict[Order, Callable[[OperatorRow], float]] = {
        "time": lambda row: row.total_ns,
        "saving": lambda row: row.saving_ns or 0,
        "idle": lambda row: row.idle_ns,
    }

    def ranked(accounts: list[Account], kind: ListKind) -> Ranked[OperatorRow]:
        rows = [_row(analysis, account, number, by) for number, account in enumerate(accounts, 1)]
        return Ranked.of(sorted(rows, key=weights[order], reverse=True), kind)

    accounts = accounts_of(analysis, by, charged)
    peaks = sorted({group.peaks.label for group in found.groups.values() if group.peaks})
    return OperatorFigures(
        by,
        "host" if found.is_on_host else "gpu",
        peaks,
        coverage(analysis),
        step_limits(analysis),
        ranked(accounts, ListKind.MAIN),
        ranked(class_accounts(charged) if by == "module" else [], ListKind.MINOR),
        kind_rows(analysis),
        [*overruled(analysis.database, analysis.hints.gpu), *_notes(analysis, by, peaks)],
    )


def _row(analysis: Analysis, account: Account, number: int, by: By) -> OperatorRow:
    totals, call = account.totals, None
    last = account.name.rpartition("/")[2]
    is_module = by == "module" and class_of(last) != last
    subject: Subject | None = Range(f"nn.Module: {last}" if is_module else account.name)
    if account.row:
        main, cause = account.row.main, cause_of(account.row.main)
        cause_name = cause.name if cause else None
        call = CallFacts(number, main.kind.value, main.shape, main.precision, main.label, cause_name, main.assumption)
        subject = Kernel(main.label) if main.label else subject
    return OperatorRow(
        *(account.name, call, totals.calls, totals.ns, percent(totals.ns, ledger(analysis).total_ns)),
        *(account.backward_ns, account.recomputed_ns, account.idle_ns, totals.flops, totals.bytes),
        *(totals.least_ns, totals.peak_percent, totals.bound, totals.saving_ns),
        subject=None if account.name.startswith("(") else subject,
    )


def _notes(analysis: Analysis, by: By, peaks: list[str]) -> Iterator[str]:
    found, database = ledger(analysis), analysis.database
    replayed = percent(operator_totals(analysis).unshaped_replayed_ns, kernel_ns(analysis)) or 0
    if replayed > _NOTABLE_PERCENT:
        unmatched = "the given trace has no captured graph that matches them"
        yield f"Replays are {share(replayed)} of kernel time: {unmatched if analysis.hints.graphs else RECORD_GRAPH}."
    if not found.rows:
        yield f"No kernel has an operator; {RECORD_SHAPES}, or emit_nvtx(record_shapes=True) under nsys."
        return
    if not any(group.alike.recorded.input_dims for group in found.groups.values()):
        yield f"No shapes were recorded, so nothing has a limit; {RECORD_SHAPES}."
    elif found.is_on_host:
        yield "The trace has no kernels, so times are the host's, and there is no peak to hold them against."
    elif not peaks:
        yield "The GPU's peaks are not known, so nothing has a limit. If it is a listed one, name it with --gpu."
    elif any("assumed" in label for label in peaks):
        yield f"Peaks are those of the {' and '.join(peaks)}. If it ran on another GPU, name it with --gpu."
    if (unlaunched := coverage(analysis).unlaunched_percent or 0) > _NOTABLE_PERCENT:
        yield f"{share(unlaunched)} of kernel time has no recorded launch, and so no operator. It is in no figure here."
    if any(row.category == COLLECTIVE for row in category_totals(analysis)):
        yield "Collectives are left out; `wavelens report` has them."
    if by in NOWHERE and not database.value("SELECT EXISTS (FROM ranges WHERE kind = 'python')"):
        yield f"No Python frames were recorded, so markers stand in for each {by}; record with with_stack=True."


def operators_document(figures: OperatorFigures, title: str, subtitles: list[str], warnings: Sequence[str]) -> Document:
    remarks: list[Block] = [
        *(Note(note, "note") for note in figures.notes),
        *(Note(each, "warning") for each in warnings),
    ]
    panels = [
        Panel("Limits", [*filter(None, _limits(figures)), *remarks]),
        Panel(f"By {figures.by}", [_table(figures, figures.by, figures.rows)] * bool(figures.rows)),
        Panel("By class", [_table(figures, "class, with all inside it", figures.classes)] * bool(figures.classes)),
    ]
    return Document(title, subtitles, [panel for panel in panels if panel.blocks])


def kernel_rates(figures: OperatorFigures, label: str) -> list[Panel]:
    """Return the rows by shape that this kernel runs, which hold its rates against the peaks."""
    own = [row for row in figures.rows.first() if row.subject == Kernel(label)]
    return [Panel("The operators that it runs", [_table(figures, figures.by, Ranked.of(own))])] if own else []


def _limits(figures: OperatorFigures) -> Iterator[Block]:
    modelled = figures.coverage.modelled_percent
    if modelled:
        whose = "the host's time in operators" if figures.time_of == "host" else "kernel time"
        against = f", against the peaks of the {' and '.join(figures.peaks_of)}" * bool(figures.peaks_of)
        yield Note(f"{share(modelled)} of {whose} has a cost model{against}.")
    if step := figures.step:
        at_least = "at least " * ((modelled or 0) < _WELL_MODELLED_PERCENT)
        mfu, hfu = step.model_flops_utilisation_percent, step.hardware_flops_utilisation_percent
        stats = (
            ("takes", duration(step.step_ns)),
            ("realistic", step.realistic_ns and duration(step.realistic_ns)),
            ("least possible", step.least_ns and duration(step.least_ns)),
            ("model FLOPs", step.model_flops and f"{at_least}{Unit.NUMBER.text(step.model_flops / 1e9)} G"),
            ("model FLOPs utilisation", mfu and at_least + share(mfu)),
            ("with recomputation", hfu != mfu and share(hfu)),
        )
        title = f"A step (mean of {step.steps:,})" if step.steps else "The whole capture"
        yield Stats(title, [Stat(label, str(text)) for label, text in stats if text])
    yield kinds_line("By kind", figures.kinds)


def kinds_line(title: str, kinds: list[KindRow]) -> Stats:
    def text(row: KindRow) -> str:
        return share(row.percent) + (f" (at {row.peak_percent:.0f}% of peak)" if row.peak_percent is not None else "")

    return Stats(title, [Stat(row.kind, text(row)) for row in kinds if (row.percent or 0) >= 1])


def _table(figures: OperatorFigures, heading: str, rows: Ranked[OperatorRow]) -> Rows:
    def name(row: OperatorRow) -> str:
        if not row.call:
            return _end_of(row.name) if figures.by in NOWHERE else row.name
        words = (shortened(row.name.removeprefix("aten::"), 60), row.call.precision, row.call.shape)
        return " ".join(filter(None, words)) + " (estimated)" * bool(row.call.assumption)

    columns: list[Column[OperatorRow]] = [
        Column("row", Unit.COUNT, lambda row: row.call.row if row.call else None),
        Column(heading, Unit.NAME, name, subject=lambda row: row.subject),
        Column("calls", Unit.COUNT, lambda row: row.calls),
        Column("host time" if figures.time_of == "host" else "GPU time", Unit.NS, lambda row: row.total_ns),
        Column("share", Unit.PERCENT, lambda row: row.percent),
        Column("backward", Unit.NS, lambda row: row.backward_ns or None if figures.by in NOWHERE else None),
        Column("recomputed", Unit.NS, lambda row: row.recomputed_ns or None),
        Column("idle", Unit.NS, lambda row: row.idle_ns or None),
        Column("GFLOP/s", Unit.NUMBER, _rate_without_a_peak),
        Column("of peak", Unit.PERCENT, lambda row: row.peak_percent),
        Column("bound", Unit.TEXT, lambda row: row.bound if row.call else None),
        Column("could save", Unit.NS, lambda row: row.saving_ns or None),
        Column("cause", Unit.TEXT, lambda row: row.call.cause if row.call else None),
    ]
    filled = (column for column in columns if any(column.value(row) is not None for row in rows.first(100)))
    return Rows.of(
        heading.partition(",")[0], rows, *(each for each in filled if each.title != "GFLOP/s" or not figures.peaks_of)
    )


def _rate_without_a_peak(row: OperatorRow) -> float | None:
    return row.flops / row.total_ns if row.flops and row.total_ns else None


def _end_of(path: str) -> str:
    """The last parts of a module's or a file's path tell it from the others."""
    *outer, parent, own = ["", "", *path.split("/")]
    return path if not any(outer) else f"…/{parent}/{own}"
