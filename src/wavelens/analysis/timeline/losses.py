"""Signs that the profiler dropped kernels, whose time would then pass for idle."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.operators.graph_shapes import IS_REPLAYED
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.host import CallKind, HostThreads, picked
from wavelens.analysis.timeline.work import RankId, by_rank, per_database, work_by_gpu
from wavelens.model.database import Database
from wavelens.model.intervals import Integers

# Fewer missing kernels than this share cannot change a conclusion.
TOLERATED_LOSS = 0.005
# Work launched this near either end of the recording, as a share of it, may have run outside.
_EDGE = 0.05
_MOST_REPLAYS_CHECKED = 200


@dataclass(frozen=True)
class LostLaunches:
    rank: int | None
    launches: int
    lost: int = 0
    first_lost_ns: int = 0

    @property
    def is_serious(self) -> bool:
        return self.lost > TOLERATED_LOSS * self.launches


@dataclass(frozen=True)
class ShortReplay:
    start_ns: int
    kernels: int
    usual_kernels: int


@dataclass(frozen=True)
class _Replay:
    # Hashes of its GPU, and of the kernels that it ran.
    lane: int
    content: int
    launch_id: int
    start_ns: int
    kernels: int


class _Launches(NamedTuple):
    """One rank's in one segment."""

    launches: int
    # How many are in scope; and of those that have no kernel, the starts and whether each is in scope.
    chosen: int
    bare: Integers
    is_bare_chosen: np.ndarray
    # The first and last launch, and the last that has a kernel, if any.
    first_ns: int
    last_ns: int
    last_run_ns: int | None
    work_starts_ns: int
    work_ends_ns: int


def has_lost_kernels(database: Database) -> bool:
    """Check all the signs below, without computing a report."""
    if any(each.is_serious for each in lost_launches(Analysis(database))) or short_replays(database):
        return True
    # Counters are collected for chosen kernels, so their ids skip by design.
    if database.value("SELECT bool_or(serialized) FROM runs"):
        return False
    return bool(skipped_dispatches(database) > TOLERATED_LOSS * database.value("SELECT count(*) FROM dispatches"))


def lost_launches(analysis: Analysis) -> list[LostLaunches]:
    """Count each rank's launches that have no kernel, well inside the recording."""
    found: defaultdict[RankId, list[_Launches]] = defaultdict(list)
    for rank, launches in from_segments(analysis, _launches):
        found[rank].append(launches)
    return [_lost(rank, some) for rank, some in found.items()]


def _lost(rank: RankId, segments: list[_Launches]) -> LostLaunches:
    counts, chosen, bare, is_chosen, firsts, lasts, last_runs, work_starts, work_ends = zip(*segments, strict=True)
    if (last_run := max((ns for ns in last_runs if ns is not None), default=None)) is None:
        # This file does not tie kernels to launches.
        return LostLaunches(rank.rank, sum(counts))
    times, margin = np.concatenate(bare), _EDGE * (max(*work_ends, *lasts) - min(*work_starts, *firsts))
    # When recording stops, the launches that are still queued lose their kernels, and nothing is amiss.
    is_tail_lost = max(lasts) > max(work_ends) + margin and (times > last_run).sum() >= _EDGE * sum(counts)
    times = times[(times > min(firsts) + margin) & ((times < last_run) | is_tail_lost) & np.concatenate(is_chosen)]
    return LostLaunches(rank.rank, sum(chosen), len(times), int(times.min()) if len(times) else 0)


def _launches(segment: Segment) -> Iterator[tuple[RankId, _Launches]]:
    database = segment.database
    in_scope = {gpu.owner for gpu in work_by_gpu(database)}
    for rank, some in groupby(work_by_gpu(database.whole).values(), lambda work: work.gpu.owner):
        host, works = HostThreads(database, rank), list(some)
        calls, launches = host.calls, np.flatnonzero(host.call_kinds == CallKind.LAUNCH)
        starts = calls.starts[launches]
        if rank not in in_scope or not (is_own := segment.own(rank).holds(starts)).any():
            continue
        has_work = np.isin(launches, calls.rows_of(np.concatenate([work.launches for work in works])))
        is_chosen = is_own
        if database.is_narrowed:
            is_chosen = is_own & np.isin(calls.ids[launches], _calls_in_scope(database).get(rank, [starts[:0]])[0])
        bare = np.flatnonzero(is_own & ~has_work)
        bare = bare[~_overlaps(host, launches[bare], launches[has_work]) & ~_is_captured(host, starts[bare])]
        found = _Launches(
            int(is_own.sum()),
            int(is_chosen.sum()),
            starts[bare],
            is_chosen[bare],
            int(starts.min()),
            int(starts.max()),
            int(starts[has_work].max()) if has_work.any() else None,
            int(min(work.starts[0] for work in works)),
            int(max(work.ends.max() for work in works)),
        )
        yield rank, found


@per_database
def _calls_in_scope(database: Database) -> dict[RankId, list[Integers]]:
    return by_rank(database, "host_calls", "id", "FROM host_calls")


def _overlaps(host: HostThreads, bare: Integers, fruitful: Integers) -> np.ndarray:
    """A launch that passes through two APIs is recorded twice, and only one record gets the kernel."""
    calls, found = host.calls, np.zeros(len(bare), bool)
    for thread in np.unique(calls.threads[bare]):
        here, others = calls.threads[bare] == thread, fruitful[calls.threads[fruitful] == thread]
        begun = np.searchsorted(np.sort(calls.starts[others]), calls.ends[bare[here]])
        found[here] = begun > np.searchsorted(np.sort(calls.ends[others]), calls.starts[bare[here]], side="right")
    return found


def _is_captured(host: HostThreads, times: Integers) -> np.ndarray:
    """Launches into a graph run nothing."""
    calls = host.calls

    def latest(word: str) -> Integers:
        starts = np.sort(calls.starts[calls.named(word)])
        return picked(starts, np.searchsorted(starts, times) - 1)

    return latest("BeginCapture") > latest("EndCapture")


def short_replays(database: Database) -> list[ShortReplay]:
    """Graph launches that ran only some of the kernels of the launches before and after them.

    No capture says which graph a launch replays, and an engine keeps many, so fewer kernels alone prove nothing.
    """
    replays = database.records(
        _Replay,
        f"""SELECT hash(run, rank, host, pid, device) AS lane, launch_id, min(start_ns) AS start_ns,
                   count(*) AS kernels, sum(hash(kernel)) AS content
            FROM dispatches WHERE {IS_REPLAYED} GROUP BY ALL ORDER BY lane, start_ns""",
    )
    seen = Counter((replay.lane, replay.content) for replay in replays)
    most: dict[int, int] = {}
    for (lane, _), count in seen.items():
        most[lane] = max(count, most.get(lane, 0))
    pairs: list[tuple[_Replay, _Replay]] = []
    before, between = None, []
    for replay in replays:
        key = replay.lane, replay.content
        if 2 * seen[key] <= most[replay.lane]:
            between.append(replay)
            continue
        if before and key == (before.lane, before.content):
            pairs += [(odd, replay) for odd in between if odd.kernels < replay.kernels]
        before, between = replay, []
    return _subsets(database, pairs[:_MOST_REPLAYS_CHECKED])


def _subsets(database: Database, pairs: list[tuple[_Replay, _Replay]]) -> list[ShortReplay]:
    if not pairs:
        return []
    rows = database.tuples(
        "SELECT launch_id, histogram(hash(kernel)) AS kernels FROM dispatches "
        "WHERE launch_id IN (SELECT unnest(?)) GROUP BY launch_id",
        [[replay.launch_id for pair in pairs for replay in pair]],
    )
    kernels: dict[int, Counter[int]] = {launch: Counter(counts) for launch, counts in rows}
    return [
        ShortReplay(odd.start_ns, odd.kernels, usual.kernels)
        for odd, usual in pairs
        if kernels[odd.launch_id] <= kernels[usual.launch_id]
    ]


def skipped_dispatches(database: Database) -> int:
    """ROCm's tools number a process's dispatches one by one, so a missing number is a missing kernel."""
    return int(
        database.value(
            """SELECT coalesce(sum(greatest(skipped, 0)), 0) FROM (
                    SELECT max(dispatch_id)::HUGEINT - min(dispatch_id) + 1 - count(*) AS skipped
                    FROM main.dispatches WHERE dispatch_id IS NOT NULL GROUP BY run, host, rank, pid)"""
        )
    )
