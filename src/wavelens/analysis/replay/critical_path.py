"""What a run's time consists of: the work on the chain of waits that were binding. Hidden work is not on it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wavelens.analysis.figures import Analysis, figure, percent
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.replay.courses import windows_of
from wavelens.analysis.replay.job import Job
from wavelens.analysis.replay.launches import RankNodes
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.prediction import Replay, measured, unchanged
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, from_segments, in_segments
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.host import Spans, picked
from wavelens.analysis.timeline.work import COMMUNICATION, COMPUTE, COPIES, NONE
from wavelens.model.intervals import Integers, covered_before, parents
from wavelens.runtime.shaping import ListKind, Ranked

# A path can be as long as the graph, and its times are worked out in pieces to save memory.
_NODES_AT_ONCE = 2**16


class Part(StrEnum):
    COMPUTE = "compute"
    COMMUNICATION = "communication"
    COPIES = "copies"
    HOST = "host"
    # Between a launch and its kernel, or two kernels.
    LAUNCH_LATENCY = "launch_latency"
    # Longer delays, whose cause was not recorded.
    UNEXPLAINED = "unexplained"
    # A rank's recording began after another's.
    LATE_START = "late_start"
    START_UP = "start_up"


@dataclass(frozen=True)
class Share:
    name: str
    ns: int
    percent: float | None


@dataclass(frozen=True)
class RankShare:
    rank: int | None
    ns: int
    percent: float | None


@dataclass(frozen=True)
class CriticalPath:
    """Times are over the whole job. The lists leave out start-up."""

    total_ns: int
    parts: list[Share]
    kernels: Ranked[Share]
    collectives: Ranked[Share]
    # An operator's time is that of its kernels and its own on the host.
    operators: Ranked[Share]
    # Host time, by the innermost marker or frame of the user's, and by call into the GPU's runtime.
    frames: Ranked[Share]
    host_calls: Ranked[Share]
    ranks: Ranked[RankShare]
    inferred_edges: list[str]


@dataclass(frozen=True)
class OnPath:
    """For each node, how much of its own length and of the delay before it is on the path and in scope."""

    own: Integers
    delay: Integers


class Tally(NamedTuple):
    """One segment's time on the path, by each of the lists of `CriticalPath`."""

    parts: Counter[Part]
    kernels: Counter[str]
    collectives: Counter[str]
    operators: Counter[str]
    frames: Counter[str]
    host_calls: Counter[str]
    # It is empty for a job of one rank.
    ranks: Counter[int | None]


def on_path(done: Replay) -> OnPath:
    job = done.draft.job
    found = OnPath(*np.zeros((2, len(done.ends)), np.int64))
    for run, windows in path_windows(done).items():
        last = _last_node(job, done, run, int(windows[1][-1]))
        path = job.graph.critical_path(done.ends, done.is_off, done.lengths, done.delays, last)
        reached = 0
        for nodes in np.split(path, range(_NODES_AT_ONCE, len(path), _NODES_AT_ONCE)):
            times = np.maximum.accumulate(np.append(reached, done.ends[nodes]))
            passed = covered_before(*windows, times)
            begun = covered_before(*windows, np.maximum(times[1:] - done.lengths[nodes], times[:-1]))
            found.delay[nodes], found.own[nodes], reached = begun - passed[:-1], passed[1:] - begun, times[-1]
    if done.is_past is not None:
        found.own[done.is_past] = found.delay[done.is_past] = 0
    return found


def path_windows(done: Replay) -> dict[int, tuple[Integers, Integers]]:
    """Return, by run, the stretches of replayed time in which a segment's path counts.

    An idle GPU's gap can reach far into later segments, which count that time for the other GPUs of its rank.
    """
    some, courses = tracks(done.draft.segment), []
    tills: dict[int, int] = {}
    for track in some:
        till = (track.gpu or track.rank).records.own.till
        tills[track.rank.first_chain] = min(till, tills.get(track.rank.first_chain, till))
    for track, course in zip(some, done.courses, strict=True):
        if (till := tills[track.rank.first_chain]) < track.ends[-1]:
            (last,) = track.moments(np.array([till]), done.ends, done.lengths)
            courses.append(replace(course, starts=np.minimum(course.starts, last), ends=np.minimum(course.ends, last)))
        else:
            courses.append(course)
    return windows_of(courses)


def _last_node(job: Job, done: Replay, run: int, end_ns: int) -> int:
    """Return the last GPU work, unless the host ends the stretch in scope after that."""
    lasts = [gpu.nodes[done.ends[gpu.nodes].argmax()] for gpu in job.gpus if gpu.records.work.gpu.run == run]
    last = max(lasts, key=done.ends.__getitem__, default=NONE)
    if last != NONE and done.ends[last] >= end_ns:
        return int(last)
    chains = (chain for rank in job.ranks if rank.records.host.rank.run == run for chain in rank.chains)
    return int(max((job.host.first + job.host.of_chain(chain).stop - 1 for chain in chains), key=done.ends.__getitem__))


@figure
def recorded_path(segment: Segment) -> OnPath:
    return on_path(unchanged(segment))


@figure
def critical_path(analysis: Analysis) -> CriticalPath:
    tallies = in_segments(analysis, lambda segment: tally_of(unchanged(segment), recorded_path(segment)))
    return path_of(analysis, tallies, measured(analysis).total_ns)


def kernels_on_path_ns(analysis: Analysis, labels: Collection[str]) -> int:
    """Return how much of the run the kernels with these labels make up, start-up included."""

    def times(segment: Segment) -> Iterator[int]:
        for gpu in unchanged(segment).draft.job.gpus:
            work = gpu.records.work
            codes = [code for code, kernel in enumerate(work.kernels) if kernel.label in labels]
            yield int(recorded_path(segment).own[gpu.nodes[np.isin(work.codes, codes)]].sum())

    return sum(from_segments(analysis, times))


def tally_of(done: Replay, path: OnPath) -> Tally:
    job = done.draft.job
    own, delay = (times * ~job.is_start_up if job.is_start_up.any() else times for times in (path.own, path.delay))
    parts = Counter({Part.START_UP: int(path.own.sum() + path.delay.sum() - own.sum() - delay.sum())})
    kernels, collectives, operators, frames, calls = (Counter[str]() for _ in range(5))
    ranks: Counter[int | None] = Counter()
    for gpu in job.gpus:
        work, times = gpu.records.work, own[gpu.nodes]
        if not times.any():
            continue
        for kind, part in ((COMPUTE, Part.COMPUTE), (COMMUNICATION, Part.COMMUNICATION), (COPIES, Part.COPIES)):
            parts[part] += int(times.sum(where=work.kinds == kind))
        for kind, totals in ((COMPUTE, kernels), (COMMUNICATION, collectives)):
            chosen = (work.kinds == kind) & (work.codes >= 0)
            totals.update({work.kernels[code].label: ns for code, ns in _sums(work.codes[chosen], times[chosen])})
        operators.update(_by_launching_operator(gpu.rank, gpu.records.launches, times))
        ranks[work.gpu.rank] += int(times.sum())
    for name, ns in zip(job.transfers.host_names, own[job.transfers.on_host].tolist(), strict=True):
        collectives[name] += ns
        parts[Part.COMMUNICATION] += ns
    on_gpus = delay[: job.host.first]
    parts[Part.LAUNCH_LATENCY] = int(on_gpus.sum(where=on_gpus < LAUNCH_LATENCY_NS))
    parts[Part.UNEXPLAINED] = int(on_gpus.sum()) - parts[Part.LAUNCH_LATENCY]
    parts[Part.HOST], parts[Part.LATE_START] = int(own[job.host.first :].sum()), int(delay[job.host.first :].sum())
    for rank in job.ranks:
        host = rank.records.host
        ranks[host.rank.rank] += int(delay[rank.entries].sum())
        for chain in rank.chains:
            if (times := own[job.host.first :][job.host.of_chain(chain)]).any():
                ranks[host.rank.rank] += int(times.sum())
                path_time = partial(_path_time, done, chain, times)
                for spans, totals in ((host.operators, operators), (host.sources, frames), (host.calls, calls)):
                    totals.update(_own_times(spans.select(rank.chains_of(spans.threads) == chain), path_time))
    # Where there is no GPU, it is the operators that compute.
    for thread in host_threads(done.draft.segment.analysis):
        times = own[job.host.first :][job.host.of_chain(thread.track.chain)]
        starts, ends = (_path_time(done, thread.track.chain, times, each) for each in thread.computing)
        parts.update({Part.COMPUTE: (computed_ns := int((ends - starts).sum())), Part.HOST: -computed_ns})
    return Tally(parts, kernels, collectives, operators, frames, calls, ranks if len(job.ranks) > 1 else Counter())


def path_of(analysis: Analysis, tallies: Sequence[Tally], total_ns: float) -> CriticalPath:
    """The parts are scaled to add up to `total_ns`."""
    parts, kernels, collectives, operators, frames, calls, ranks = Tally(
        *(sum(each, Counter[Any]()) for each in zip(*tallies, strict=True))
    )
    scale = total_ns / max(1, parts.total())

    def shares(totals: Counter[str] | Counter[Part]) -> list[Share]:
        return [Share(str(name), round(ns * scale), percent(ns, parts.total())) for name, ns in totals.most_common()]

    def ranked(totals: Counter[str]) -> Ranked[Share]:
        return Ranked.of(shares(totals), ListKind.MINOR)

    by_rank = [RankShare(rank, round(ns * scale), percent(ns, parts.total())) for rank, ns in ranks.most_common()]
    return CriticalPath(
        round(total_ns),
        shares(parts),
        ranked(kernels),
        ranked(collectives),
        ranked(operators),
        ranked(frames),
        ranked(calls),
        Ranked.of(by_rank, ListKind.MINOR),
        whole.inferred if (whole := outline(analysis)) else [],
    )


def _sums(codes: Integers, times: np.ndarray) -> Iterator[tuple[int, int]]:
    sums = np.bincount(codes, times)
    return ((code, round(sums[code])) for code in np.flatnonzero(sums).tolist())


def _by_launching_operator(rank: RankNodes, launches: Integers, times: Integers) -> dict[str, int]:
    calls, operators = rank.records.host.calls, rank.records.host.operators
    if not len(operators):
        return {}
    own = (launches != NONE) & (times > 0)
    starts = calls.starts[launches[own]]
    codes = picked(operators.codes, operators.around(calls.threads[launches[own]], starts, starts + 1))
    return {operators.names[code]: ns for code, ns in _sums(codes[codes != NONE], times[own][codes != NONE])}


def _path_time(done: Replay, chain: int, own: Integers, moments: Integers) -> np.ndarray:
    """Return how much of the path a chain had made up by each recorded moment. `own` has each node's part."""
    times = done.draft.job.host.times[done.draft.job.host.of_chain(chain)]
    return np.asarray(np.interp(done.draft.paced(chain, moments), done.draft.paced(chain, times), np.cumsum(own)))


def _own_times(spans: Spans, path_time: Callable[[Integers], np.ndarray]) -> dict[str, int]:
    """Add up the path's time in each name, less that in the spans nested in it."""
    inside = path_time(spans.ends) - path_time(spans.starts)
    spans, inside = spans.select(inside > 0), inside[inside > 0]
    outer = parents(spans.starts, spans.ends)
    inside = inside - np.bincount(outer[outer != NONE], inside[outer != NONE], len(inside))
    return {spans.names[code]: ns for code, ns in _sums(spans.codes, np.maximum(inside, 0))}
