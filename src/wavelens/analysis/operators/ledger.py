"""The ledger: what each operator and input shape took, and the least that it could have taken."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.operators.calls import AlikeCalls, alike_calls, is_on_host
from wavelens.analysis.operators.catalog import entry_of
from wavelens.analysis.operators.limits import Limit, limit_of, precision_used
from wavelens.analysis.operators.models.cost import Cost, Kind
from wavelens.analysis.operators.models.inputs import UNFIT, Inputs, total_bytes
from wavelens.analysis.operators.models.streaming import described
from wavelens.analysis.timeline.serving import batch_of
from wavelens.hardware.peaks import Peaks, Precision
from wavelens.model.database import Database
from wavelens.model.derivation import Batch
from wavelens.model.engine import spilling_early

# The categories of kernel that can do a matrix operator's work.
_MATRIX_CATEGORIES = ("GEMM", "convolution", "attention", "MoE", "other")
# Adding up fewer by call takes little memory.
_MANY_DISPATCHES = 100_000
_LARGEST_INTEGER = 2**63 - 1


@dataclass(frozen=True)
class Group:
    """Alike calls, with the cost of one."""

    alike: AlikeCalls
    kind: Kind
    shape: str
    cost: Cost | None
    # Without a model, those of its inputs.
    bytes: int | None
    precision: Precision | None
    peaks: Peaks | None
    limit: Limit | None

    @property
    def operator(self) -> str:
        return self.alike.recorded.name

    @property
    def label(self) -> str | None:
        return self.alike.kernel.label if self.alike.kernel else None

    @property
    def peaks_of(self) -> str | None:
        return self.peaks.label if self.peaks else None

    @property
    def assumption(self) -> str | None:
        return self.cost.assumption if self.cost else None

    @property
    def mean_ns(self) -> float:
        return self.alike.ns / self.alike.calls


@dataclass
class Totals:
    """Sums over any calls. A sum to which no call added anything is None."""

    calls: int = 0
    ns: int = 0
    modelled_ns: int = 0
    flops: int | None = None
    bytes: int | None = None
    # The time of the calls that have a limit. The figures below cover only those.
    limited_ns: int = 0
    least_ns: float | None = None
    # What reaching a realistic share of the peak would take off them.
    saving_ns: float | None = None
    ns_by_bound: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, groups: Iterable[Group]) -> "Totals":
        totals = cls()
        for group in groups:
            totals.add(group, group.alike.calls, group.alike.ns)
        return totals

    def add(self, group: Group, calls: int, ns: int) -> None:
        self.calls += calls
        self.ns += ns
        if group.bytes is not None:
            self.bytes = (self.bytes or 0) + calls * group.bytes
        if group.cost:
            self.modelled_ns += ns
            self.flops = (self.flops or 0) + calls * group.cost.flops
        if limit := group.limit:
            self.limited_ns += ns
            self.least_ns = (self.least_ns or 0) + calls * limit.least_ns
            self.saving_ns = (self.saving_ns or 0) + max(0, ns - calls * limit.realistic_ns)
            self.ns_by_bound[limit.bound] += ns

    @property
    def peak_percent(self) -> float | None:
        return 100 * self.least_ns / self.limited_ns if self.least_ns is not None and self.limited_ns else None

    @property
    def bound(self) -> str | None:
        return next((bound for bound, _ in self.ns_by_bound.most_common(1)), None)


@dataclass(frozen=True)
class Row:
    """One operator and input shape, on one kind of GPU."""

    # The costliest first. They differ in strides, scalar arguments or kernels.
    groups: list[Group]
    totals: Totals

    @property
    def main(self) -> Group:
        return self.groups[0]


@dataclass(frozen=True)
class Ledger:
    # The costliest first.
    rows: list[Row]
    groups: dict[int, Group]
    # The trace has no kernels, and times are the host's.
    is_on_host: bool
    total_ns: int


@figure
def ledger(analysis: Analysis) -> Ledger:
    database = analysis.database
    has_operators = analysis.hints.graphs or database.value("SELECT EXISTS (FROM ranges WHERE kind = 'operator')")
    is_large = has_operators and analysis.row_count("dispatches") > _MANY_DISPATCHES
    with spilling_early(database.connection_for("")) if is_large else nullcontext():
        groups = {alike.id: _group(alike) for alike in alike_calls(analysis)} if has_operators else {}
    members = defaultdict(list)
    for group in groups.values():
        recorded = group.alike.recorded
        inputs = (recorded.name, recorded.input_dims, recorded.input_types, group.shape, group.precision)
        members[*inputs, group.kind, group.cost is None, group.peaks_of].append(group)
    rows = sorted((Row(some, Totals.of(some)) for some in members.values()), key=lambda row: -row.totals.ns)
    return Ledger(rows, groups, is_on_host(database), sum(row.totals.ns for row in rows))


def _group(alike: AlikeCalls) -> Group:
    kernel = alike.kernel.kernel if alike.kernel else ""
    inputs = Inputs(alike.recorded, kernel, alike.all_workgroups, batch=batch_of(alike.step or ""))
    kind, entry = entry_of(alike.recorded.name) or (Kind.OTHER, None)
    category = alike.kernel and alike.kernel.category
    passes_work_on = alike.delegates or (kind.is_matrix and category not in (None, *_MATRIX_CATEGORIES))
    if entry and entry.is_wrapper and passes_work_on:
        kind, entry = Kind.OTHER, None
    cost, shape, moved = None, "", None
    with suppress(*UNFIT):
        if entry and entry.model and alike.recorded.input_dims:
            cost = entry.model(inputs)
            shape, moved = cost.shape, cost.bytes
    with suppress(*UNFIT):
        if not cost and alike.recorded.input_dims:
            shape, moved = described(tensors := inputs.tensors()), total_bytes(tensors)
    precision, peaks = precision_used(cost, kernel) if cost else None, alike.device.peaks
    limit = limit_of(kind, cost, precision, peaks) if cost else None
    return Group(alike, kind, shape, cost, moved, precision, peaks, limit)


def cost_batches(database: Database) -> Iterator[Batch]:
    """The rows of the table `operator_costs`."""
    found = ledger(Analysis(database))
    rows = [_cells(row, found.is_on_host) for row in found.rows]
    if rows:
        yield {name: [row[name] for row in rows] for name in rows[0]}


def _cells(row: Row, is_on_host: bool) -> dict[str, object]:
    main, totals = row.main, row.totals
    return {
        "operator": main.operator,
        "kind": main.kind.value,
        "calls": totals.calls,
        "host_ns" if is_on_host else "gpu_ns": totals.ns,
        # A job's FLOPs can pass 2^63.
        "flops": None if totals.flops is None else float(totals.flops),
        "bytes": totals.bytes and min(totals.bytes, _LARGEST_INTEGER),
        "modelled": main.cost is not None,
        "least_ns": totals.least_ns,
        "bound": totals.bound,
        "saving_ns": totals.saving_ns,
        "shape": main.shape or None,
        "precision": main.precision,
        "assumption": main.assumption,
        "peaks_of": main.peaks_of,
        "kernel": main.alike.kernel and main.alike.kernel.kernel,
        **{name: getattr(main.alike.recorded, name) for name in ("input_dims", "input_types", "input_strides")},
    }
