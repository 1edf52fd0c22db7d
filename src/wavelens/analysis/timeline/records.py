"""Each rank's GPU work and host activity as arrays, with the part of it that is in scope."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.narrowing import marker_windows
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.segments.segment import Segment
from wavelens.analysis.timeline.framing import Frame, frame_of
from wavelens.analysis.timeline.host import CallKind, HostThreads, ranks_on_host
from wavelens.analysis.timeline.queues import Queues
from wavelens.analysis.timeline.recorded_waits import RecordedWaits, recorded_waits
from wavelens.analysis.timeline.waits import HostWaits, host_waits
from wavelens.analysis.timeline.work import COPIES, NONE, Activity, RankId, Work, work_by_gpu
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, intersection, merged


@dataclass(frozen=True)
class GpuRecords:
    """One GPU in the whole capture."""

    work: Work
    # For each work, its row in `HostThreads.calls`, or NONE.
    launches: Integers
    frame: Frame
    # What its segment answers for. All else here includes the segment's margins.
    own: Stretch
    # None if the scope has no work on it.
    activity: Activity | None


@dataclass(frozen=True)
class RankRecords:
    database: Database
    host: HostThreads
    gpus: list[GpuRecords]
    own: Stretch

    @cached_property
    def extent_ns(self) -> tuple[int, int]:
        """From the first record to the last. A Python frame that runs only once can enclose the profiler itself."""
        layers = list(filter(len, (self.host.calls, self.host.operators, self.host.steps))) or [self.host.sources]
        sources = self.host.sources
        markers = sources.select(~sources.named(r"\(\d+\): ") | (np.bincount(sources.codes)[sources.codes] > 1))
        edges = [(each.starts, each.ends) for each in (*layers, markers) if len(each)]
        edges += [(gpu.work.starts, gpu.work.ends) for gpu in self.gpus]
        return int(min(starts.min() for starts, _ in edges)), int(max(ends.max() for _, ends in edges))

    @cached_property
    def queues(self) -> Queues:
        return Queues([gpu.work for gpu in self.gpus], [gpu.launches for gpu in self.gpus], self.host)

    @cached_property
    def recorded_waits(self) -> RecordedWaits:
        return recorded_waits(self.database, self.queues)

    @cached_property
    def waits(self) -> HostWaits:
        return host_waits(self.queues, self.recorded_waits)

    @cached_property
    def is_blocking(self) -> np.ndarray:
        """For each host call, whether it waits for the GPU. An allocation that does so is its own fault."""
        kinds = self.host.call_kinds
        is_blocking = kinds == CallKind.BLOCKING
        if len(kinds):
            is_blocking[self.waits.calls[~self.waits.is_full_queue]] = True
        return np.asarray(is_blocking & (kinds != CallKind.ALLOCATION))

    @property
    def has_inferred_host_waits(self) -> bool:
        return bool(self.own.holds(self.host.calls.starts[self.waits.inferred]).any())


@figure
def rank_records(segment: Segment) -> list[RankRecords]:
    """Return every rank that did GPU work, in scope or not. If none did, return those that worked on the host."""
    database = segment.database
    in_scope = work_by_gpu(database)
    gpus: defaultdict[RankId, list[GpuRecords]] = defaultdict(list)
    hosts: dict[RankId, HostThreads] = {}
    for gpu, work in work_by_gpu(database.whole).items():
        host, own = hosts.setdefault(gpu.owner, HostThreads(database, gpu.owner)), segment.own(gpu)
        launches = _launches(work, host) if len(host.calls) else work.launches
        records = GpuRecords(work, launches, frame_of(work, launches, host, own), own, None)
        if chosen := in_scope.get(gpu):
            windows = _windows(segment.analysis, records, chosen, host)
            records = replace(records, activity=Activity(chosen, work, *windows))
        gpus[gpu.owner].append(records)
    if not gpus and not database.has_rows("dispatches"):
        hosts = {rank: HostThreads(database, rank) for rank in ranks_on_host(database.whole)}
    return [RankRecords(database, host, gpus[rank], segment.own(rank)) for rank, host in hosts.items()]


def gpus_with_work(segment: Segment) -> Iterator[tuple[RankRecords, GpuRecords, Activity]]:
    """Yield the GPUs of which some of the segment's own time is in scope."""
    for rank in rank_records(segment):
        for gpu in rank.gpus:
            if gpu.activity and len(gpu.own.cut(gpu.activity.window_starts, gpu.activity.window_ends)[0]):
                yield rank, gpu, gpu.activity


def _launches(work: Work, host: HostThreads) -> Integers:
    """Return each work's row in `host.calls`. Copies that name no call are paired in order with as many calls."""
    calls, launches = host.calls, host.calls.rows_of(work.launches)
    if len(loose := np.flatnonzero((launches == NONE) & (work.kinds == COPIES))):
        free = np.flatnonzero(calls.named("Memcpy") & (np.bincount(launches + 1, minlength=len(calls) + 1)[1:] == 0))
        if len(free) == len(loose) == np.count_nonzero(work.kinds == COPIES):
            launches[loose] = free[np.argsort(calls.starts[free], kind="stable")]
    return launches


def _windows(analysis: Analysis, gpu: GpuRecords, own: Work, host: HostThreads) -> tuple[Integers, Integers]:
    """Return the stretches of a GPU's time that are in scope."""
    scope, frame = analysis.scope, gpu.frame
    starts, ends = frame.starts, frame.ends
    if scope.marker is not None:
        starts, ends = merged(*np.array(marker_windows(analysis.database)[own.gpu]).T)
    elif scope.step is not None:
        is_chosen = np.isin(host.steps.ids[frame.steps], own.steps)
        stops = np.where(np.append(is_chosen[1:], False), frame.step_stops, frame.step_ends)
        starts, ends = merged(frame.step_starts[is_chosen], stops[is_chosen])
    elif scope.has_times:
        # A user who asks for the lead-in gets it.
        starts = frame.opens
    if scope.has_times:
        starts, ends, _ = intersection(starts, ends, *np.array([scope.bounds_ns(analysis.origin_ns)]).T)
    return (starts, ends) if len(starts) else (own.starts[:1], own.ends.max(keepdims=True))
