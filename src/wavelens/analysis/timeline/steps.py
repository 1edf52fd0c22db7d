"""Time by step. A step owns the GPU work that it launched, whenever that ran."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.records import rank_records
from wavelens.analysis.timeline.serving import batch_of
from wavelens.model.intervals import Integers
from wavelens.runtime.shaping import HIDDEN

# Leading steps are warm-up while they take this many times as long as their like.
_WARM_UP_FACTOR = 1.5
_FEWEST_TO_COMPARE = 3


@dataclass(frozen=True)
class Step:
    """One step of one process. Its GPU times are None if it launched nothing."""

    id: int = field(metadata=HIDDEN)
    run: int = field(metadata=HIDDEN)
    pid: int | None = field(metadata=HIDDEN)
    gpu_start_ns: int | None = field(metadata=HIDDEN)
    name: str
    rank: int | None
    host_ns: int
    gpu_span_ns: int | None
    kernel_ns: int
    dispatches: int
    # From the capture's origin.
    start_ns: int
    # Wall time: from its marker, or the end of earlier GPU work, to where the next step starts.
    duration_ns: int
    warm_up: bool = False
    # The capture has no GPU work at all.
    is_on_host: bool = field(default=False, metadata=HIDDEN)

    @property
    def length_ns(self) -> int:
        return max(self.host_ns, self.gpu_span_ns or 0)

    @property
    def has_work(self) -> bool:
        return self.gpu_span_ns is not None or self.is_on_host

    @property
    def is_steady(self) -> bool:
        """A profiler that is stopped mid-step leaves a stub, so a step without work does not count."""
        return self.has_work and not self.warm_up


@dataclass(frozen=True)
class Quantiles:
    median_ns: float | None
    p99_ns: float | None

    @classmethod
    def of(cls, values: Sequence[float] | np.ndarray) -> "Quantiles":
        return cls(*np.quantile(values, [0.5, 0.99]).tolist()) if len(values) else cls(None, None)


@dataclass(frozen=True)
class StepTimes:
    duration: Quantiles
    host: Quantiles
    gpu_span: Quantiles
    kernel: Quantiles


@dataclass(frozen=True)
class CategoryShare:
    category: str
    percent: float


@dataclass(frozen=True)
class Phase:
    """A serving engine's steps of one phase and batch size."""

    phase: str
    batch_size: int
    steps: int
    tokens: int | None
    total_ns: int
    median_ns: float | None
    p99_ns: float | None
    kernel_ns: float | None
    tokens_per_second: float | None
    categories: list[CategoryShare]


@figure
def step_totals(analysis: Analysis) -> list[Step]:
    """Return every process's steps, in order of time."""
    if not analysis.database.has_rows("steps"):
        return []
    steps = analysis.database.records(
        Step,
        f"""
        WITH work AS (
            SELECT step_id, count(duration) AS dispatches, sum(duration) AS kernel_ns,
                   min(start_ns) AS gpu_start_ns, max(end_ns) - min(start_ns) AS gpu_span_ns
            FROM (SELECT step_id, start_ns, end_ns, duration_ns AS duration FROM dispatches
                  UNION ALL SELECT step_id, start_ns, end_ns, NULL FROM copies)
            GROUP BY step_id)
        SELECT id, name, run, rank, pid, start_ns - {analysis.origin_ns} AS start_ns,
               duration_ns AS host_ns, duration_ns,
               gpu_start_ns, gpu_span_ns, coalesce(kernel_ns, 0) AS kernel_ns, coalesce(dispatches, 0) AS dispatches,
               {not analysis.database.has_rows("dispatches")} AS is_on_host
        FROM steps LEFT JOIN work ON work.step_id = steps.id
        ORDER BY run, rank, start_ns, id""",
    )
    steps = _with_wall_times(analysis, steps)
    processes = defaultdict(list)
    for step in steps:
        # Our own recorder has let the warm-up pass, and on the host nothing is slow for being recorded first.
        if step.has_work and not (step.is_on_host and analysis.database.has_rows("unprofiled_steps")):
            processes[step.run, step.rank, step.pid].append(step)
    warm_up = {step.id for some in processes.values() for step in _warm_up(some)}
    return [replace(step, warm_up=True) if step.id in warm_up else step for step in steps]


class StepIds(NamedTuple):
    """Each is in ascending order."""

    every: Integers
    steady: Integers
    warm_up: Integers


@figure
def step_ids(analysis: Analysis) -> StepIds:
    steps = sorted(step_totals(analysis), key=lambda step: step.id)
    ids = np.array([step.id for step in steps], np.int64)
    return StepIds(ids, ids[[step.is_steady for step in steps]], ids[[step.warm_up for step in steps]])


def _with_wall_times(analysis: Analysis, steps: list[Step]) -> list[Step]:
    """Set the duration of each step that launched work, and take the lead-in out of its span."""
    bounds: dict[int, tuple[int, int, int]] = {}
    for step_id, *own in from_segments(analysis, _step_bounds):
        # Of a process's GPUs, the last to get there counts.
        start, stop, since = map(max, own, bounds.get(step_id, own))
        bounds[step_id] = start, stop, since

    def timed(step: Step) -> Step:
        start, stop, since = bounds[step.id]
        lead_in_ns = max(0, since - (step.gpu_start_ns or since))
        return replace(step, duration_ns=stop - start, gpu_span_ns=max(0, (step.gpu_span_ns or 0) - lead_in_ns))

    return [timed(step) if step.id in bounds else step for step in steps]


def _step_bounds(segment: Segment) -> Iterator[tuple[int, ...]]:
    """For each step on each GPU, yield its id, its start and stop, and the start of its cycle."""
    for rank in rank_records(segment):
        for gpu in rank.gpus:
            frame, steps = gpu.frame, rank.host.steps.select(gpu.frame.steps)
            opened = frame.starts[np.searchsorted(frame.starts, frame.step_starts, side="right") - 1]
            columns = (steps.ids, frame.step_starts, frame.step_stops, opened)
            yield from map(tuple, np.column_stack(columns)[gpu.own.holds(steps.starts)].tolist())


def _warm_up(steps: list[Step]) -> list[Step]:
    # A prefill is slower than a decode by nature, so serving steps are compared only with those of their batch.
    batches = [(batch := batch_of(step.name)) and (batch.phase, batch.tokens) for step in steps]
    alike = [step for step, batch in zip(steps, batches, strict=True) if batch == batches[0]]
    slow = alike[: warm_up_count([step.length_ns for step in alike])]
    return [step for step, leading in zip(slow, steps, strict=False) if step is leading]


def warm_up_count(times: Sequence[int]) -> int:
    if len(times) < _FEWEST_TO_COMPARE:
        return 0
    return int(np.argmin(np.array(times) > _WARM_UP_FACTOR * np.median(times)))


def step_times(steps: list[Step]) -> StepTimes:
    counted = [step for step in steps if step.is_steady] or steps
    return StepTimes(
        Quantiles.of([step.duration_ns for step in counted]),
        Quantiles.of([step.host_ns for step in counted]),
        Quantiles.of([step.gpu_span_ns for step in counted if step.gpu_span_ns is not None]),
        Quantiles.of([step.kernel_ns for step in counted]),
    )


@figure
def phase_totals(analysis: Analysis) -> list[Phase]:
    """Return the costliest phase first."""
    members: defaultdict[tuple[str, int], list[Step]] = defaultdict(list)
    tokens: dict[int, int] = {}
    for step in step_totals(analysis):
        if (batch := batch_of(step.name)) and step.is_steady and not step.is_on_host:
            members[batch.phase, batch.requests].append(step)
            tokens[step.id] = batch.tokens or 0
    if not members:
        return []
    by_step: defaultdict[int, Counter[str]] = defaultdict(Counter)
    for step_id, category, ns in analysis.database.tuples(
        "SELECT step_id, category, sum(duration_ns) FROM dispatches JOIN kernels USING (kernel) GROUP BY ALL ORDER BY 2"
    ):
        by_step[step_id][category] = ns or 0
    phases = []
    for (phase, requests), some in members.items():
        categories = sum((by_step[step.id] for step in some), Counter[str]())
        spans, counts = [step.gpu_span_ns or 0 for step in some], [tokens[step.id] for step in some]
        times, produced = Quantiles.of(spans), sum(counts) * all(counts)
        phases.append(
            Phase(
                phase,
                batch_size=requests,
                steps=len(some),
                tokens=produced or None,
                total_ns=sum(spans),
                median_ns=times.median_ns,
                p99_ns=times.p99_ns,
                kernel_ns=Quantiles.of([step.kernel_ns for step in some]).median_ns,
                tokens_per_second=1e9 * produced / sum(spans) if produced and sum(spans) else None,
                categories=[
                    CategoryShare(name, 100 * ns / categories.total()) for name, ns in categories.most_common(3)
                ],
            )
        )
    return sorted(phases, key=lambda row: -row.total_ns)
