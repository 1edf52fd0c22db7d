"""One run, as the arrays that a comparison draws its samples from."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.comparison.lanes import Lane, Steps
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.framing import frame_of
from wavelens.analysis.timeline.host import HostThreads
from wavelens.analysis.timeline.losses import has_lost_kernels
from wavelens.analysis.timeline.work import NONE, RankId, Work, work_by_gpu
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, union_length

_GRID, _WORKGROUP = "[grid_x, grid_y, grid_z]", "[workgroup_x, workgroup_y, workgroup_z]"
_VARIANT = "(hash(kernel, grid_x, grid_y, grid_z, workgroup_x, workgroup_y, workgroup_z) >> 1)::BIGINT"


@dataclass(frozen=True)
class Variant:
    """A kernel in one launch shape. An axis that was not recorded is None."""

    id: int
    kernel: str
    label: str
    category: str
    grid: list[int | None]
    workgroup: list[int | None]


@dataclass(frozen=True)
class Recording:
    variants: list[Variant]
    lanes: list[Lane]
    hardware: list[str]
    has_lost_kernels: bool
    # These are as in the table `runs`.
    format: str
    versions: str | None
    serialized: bool
    repeats: bool
    # It has no GPU work. Each rank is then a lane, whose outermost operators stand for kernels.
    is_on_host: bool = False

    def is_like(self, other: "Recording") -> bool:
        """Tell whether the two share most kernels, as runs of one program do."""
        ours, theirs = ({variant.kernel for variant in run.variants} for run in (self, other))
        return 2 * len(ours & theirs) >= min(len(ours), len(theirs))

    @property
    def span_ns(self) -> int:
        """From the first marked step or GPU work to the last, less pauses, in the rank that took longest."""
        ranks: defaultdict[RankId, list[tuple[Integers, Integers]]] = defaultdict(list)
        for lane in self.lanes:
            ranks[lane.work.gpu.owner].append(lane.cycles)
        return max(
            int(max(ends[-1] for _, ends in gpus) - min(starts[0] for starts, _ in gpus))
            - min(int((starts[1:] - ends[:-1]).sum()) for starts, ends in gpus)
            for gpus in ranks.values()
        )

    @property
    def kernel_ns(self) -> float:
        """How long the mean GPU ran at least one kernel."""
        return float(np.mean([union_length(lane.starts, lane.ends) for lane in self.lanes]))


def recordings(database: Database) -> list[Recording]:
    """Return the runs that have timed dispatches."""
    found, is_incomplete = [], has_lost_kernels(database)
    works = list(work_by_gpu(database).values())
    for run, *facts in database.tuples("SELECT run, format, versions, serialized, repeats FROM runs ORDER BY run"):
        variants = database.records(
            Variant,
            f"""SELECT {_VARIANT} AS id, kernel, label, category, {_GRID} AS grid, {_WORKGROUP} AS workgroup
                FROM (SELECT DISTINCT kernel, COLUMNS('^(grid|workgroup)_[xyz]$') FROM dispatches
                      WHERE run = {run} AND start_ns <= end_ns)
                JOIN kernels USING (kernel) ORDER BY id""",
        )
        ids = np.array([variant.id for variant in variants], np.int64)
        if lanes := [_lane(database, work, ids) for work in works if work.gpu.run == run and work.codes.max() >= 0]:
            found.append(Recording(variants, lanes, _hardware(database, run), is_incomplete, *facts))
    return found


def _hardware(database: Database, run: int) -> list[str]:
    return database.column(
        f"""SELECT DISTINCT coalesce(architecture, name) || coalesce(' with ' || compute_units || ' CUs', '') AS kind
            FROM devices WHERE run = {run} AND kind IS NOT NULL
            AND coalesce(device IN (SELECT DISTINCT device FROM dispatches WHERE run = {run}), true) ORDER BY 1"""
    )


def _lane(database: Database, work: Work, variant_ids: Integers) -> Lane:
    columns = database.arrays(
        f"SELECT {_VARIANT}, start_ns, end_ns, coalesce(step_id, {NONE}) FROM dispatches "
        f"WHERE {work.gpu.condition} AND start_ns <= end_ns"
    )
    order = np.argsort(columns[1], kind="stable")
    ids, starts, ends, step_ids = (column[order] for column in columns)
    host = HostThreads(database, work.gpu.owner)
    frame, marked = frame_of(work, host.calls.rows_of(work.launches), host, Stretch()), None
    if len(frame.steps):
        places = np.full(len(host.steps) + 1, NONE)
        places[frame.steps] = np.arange(len(frame.steps))
        names = [host.steps.names[code] for code in host.steps.codes[frame.steps]]
        cycles = np.searchsorted(frame.opens, frame.step_starts, side="right") - 1
        marked = Steps.marked(places[host.steps.rows_of(step_ids)], frame.step_starts, frame.step_ends, names, cycles)
    return Lane(work, np.searchsorted(variant_ids, ids), starts, ends, (frame.starts, frame.ends), marked)
