"""Decide where to cut a capture, and which records each segment needs.

All ranks are cut at about one moment, and each GPU where some work starts, so that no gap is split. A segment also
loads a margin: the launches of its work, its steps whole, and enough on each side to explain what happens at a cut.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wavelens.analysis.ranks.clocks import zeros_of
from wavelens.analysis.ranks.meetings import all_meetings
from wavelens.analysis.timeline.queues import QUEUE_DEPTH
from wavelens.analysis.timeline.work import GPU_KEY, IS_ON_GPU, GpuId, RankId
from wavelens.model.database import Database
from wavelens.model.intervals import Integers

_LONG_AGO, _NEVER = 1 - 2**63, 2**63 - 1
# The least margin on each side, as a share of a segment's work.
_MARGIN = 0.04
# Where margins would load the work more often than this, segments are made longer.
_MOST_LOADS = 1.7
_BINS_PER_SEGMENT = 1024
_GPU = ", ".join(GPU_KEY)
_TIMED = f"SELECT {_GPU}, start_ns, end_ns, launch_id, step_id FROM {{}} WHERE start_ns <= end_ns"
_WORK = f"({_TIMED.format('dispatches')} UNION ALL {_TIMED.format('copies')} AND {IS_ON_GPU})"


class Stretch(NamedTuple):
    """From one time up to another, on a rank's own clock."""

    since: int = _LONG_AGO
    till: int = _NEVER

    @property
    def is_opening(self) -> bool:
        """It is the first of its rank or GPU."""
        return self.since == _LONG_AGO

    def holds(self, times: Integers) -> np.ndarray:
        return np.asarray((times >= self.since) & (times < self.till))

    def cut(self, starts: Integers, ends: Integers) -> tuple[Integers, Integers, Integers]:
        """Return the parts of some intervals that lie in it, and the intervals' rows."""
        rows = np.flatnonzero((ends > self.since) & (starts < self.till))
        return np.maximum(starts[rows], self.since), np.minimum(ends[rows], self.till), rows


@dataclass(frozen=True)
class Cut:
    """One segment's times."""

    # By rank and by GPU, the time that it answers for. Those of all segments adjoin.
    own: dict[RankId, Stretch]
    loaded: dict[RankId, Stretch]
    # What each rank's clock reads when the whole capture begins.
    zeros: dict[RankId, int]


class _Bins(NamedTuple):
    """One GPU's work, added up by stretch of time and by step, in order of start."""

    starts: Integers
    counts: Integers
    # From the first launch to the last end, and over the whole step.
    sinces: Integers
    tills: Integers

    def needed_for(self, first: int, last: int) -> Stretch:
        """A step lasts until the next one starts, so that is loaded too."""
        rows = np.flatnonzero((self.tills >= first) & (self.sinces <= last))
        around = slice(rows[0], rows[-1] + 2)
        return Stretch(int(self.sinces[around].min()), int(self.tills[around].max()))


def cuts_of(database: Database, most: int) -> list[Cut]:
    """Return up to so many, or none if the capture is best left whole."""
    rows = database.tuples(f"SELECT run, rank, host, min(start_ns), max(end_ns) FROM {_WORK} GROUP BY ALL ORDER BY ALL")
    if not (extents := {RankId(*row[:3]): row[3:] for row in rows}):
        return []
    meetings = all_meetings(database)
    zeros = dict(zip(extents, zeros_of(extents, meetings.offsets_ns if meetings else {}).tolist(), strict=True))
    longest_ns = max(last - first for first, last in extents.values())
    bins = _bins(database, longest_ns // (most * max(32, _BINS_PER_SEGMENT // len(extents))) + 1)
    count, total = most, sum(own.counts.sum() for own in bins.values())
    while count > 1:
        cuts = _cuts(bins, zeros, count)
        loads = sum(
            own.counts[cut.loaded[gpu.owner].holds(own.starts)].sum()
            for cut in cuts
            for gpu, own in bins.items()
            if gpu.owner in cut.loaded
        )
        if len(cuts) > 1 and loads <= _MOST_LOADS * total:
            return cuts
        count = count * 3 // 4
    return []


def _bins(database: Database, width_ns: int) -> dict[GpuId, _Bins]:
    # A bin's earliest launch is that of its first work, or else the one that was recorded first.
    rows = database.tuples(
        f"""WITH binned AS MATERIALIZED (
                SELECT {_GPU}, step_id, min(start_ns) AS start_ns, count(*) AS count, max(end_ns) AS till,
                       min(launch_id) AS one, arg_min(launch_id, start_ns) AS other
                FROM {_WORK} GROUP BY {_GPU}, step_id, start_ns // {width_ns}),
            calls AS MATERIALIZED (
                SELECT id, start_ns FROM host_calls WHERE id IN (SELECT unnest([one, other]) FROM binned)),
            whole_steps AS (
                SELECT step_id, min(steps.start_ns) AS step_since, max(greatest(end_ns, till)) AS step_till
                FROM binned JOIN steps ON id = step_id GROUP BY step_id)
            SELECT {_GPU},
                   list([start_ns, count, least(start_ns, one_ns, other_ns, step_since), greatest(till, step_till)])
            FROM binned LEFT JOIN whole_steps USING (step_id)
            LEFT JOIN calls AS ones(one, one_ns) USING (one) LEFT JOIN calls AS others(other, other_ns) USING (other)
            GROUP BY ALL"""
    )
    return {GpuId(*row[:-1]): _Bins(*np.array(sorted(row[-1])).T) for row in rows}


def _cuts(bins: dict[GpuId, _Bins], zeros: dict[RankId, int], count: int) -> list[Cut]:
    """Give each segment an equal share of the work. Those that get none are left out."""
    times, passed = _work_passed([(own.starts - zeros[gpu.owner], own.counts) for gpu, own in bins.items()])
    shares = (np.arange(count + 1) + np.array([[-_MARGIN], [0], [_MARGIN]])).clip(0, count) / count
    # On the common clock: each cut, and how far the margins reach on both sides of it.
    moments = times[np.searchsorted(passed, shares * passed[-1])]
    cuts, by_rank = [Cut({}, {}, zeros) for _ in range(count)], defaultdict[RankId, dict[GpuId, _Bins]](dict)
    for gpu, own in bins.items():
        by_rank[gpu.owner][gpu] = own
    for rank, gpus in by_rank.items():
        _add_rank(cuts, rank, gpus, *(moments + zeros[rank]))
    return [cut for cut in cuts if cut.loaded]


def _add_rank(
    cuts: list[Cut], rank: RankId, gpus: dict[GpuId, _Bins], earlier: Integers, moments: Integers, later: Integers
) -> None:
    starts, passed = _work_passed([(own.starts, own.counts) for own in gpus.values()])
    _share_out(cuts, rank, starts, moments)
    for gpu, own in gpus.items():
        _share_out(cuts, gpu, own.starts, moments)
    # How far the host could have run ahead depends on as much earlier work as the queues hold. They are counted
    # together, or else a GPU that is seldom used would have each segment load all before it.
    before = passed[np.searchsorted(starts, earlier).clip(1) - 1]
    firsts = np.minimum(earlier, starts[np.searchsorted(passed, before - QUEUE_DEPTH * len(gpus))])
    for cut, first, last in zip(cuts, firsts, later[1:], strict=False):
        needs = [
            own.needed_for(first, last if cut.own[gpu].till == _NEVER else max(last, cut.own[gpu].till))
            for gpu, own in gpus.items()
            if gpu in cut.own
        ]
        if needs:
            sinces, tills = zip(cut.own[rank], *needs, strict=True)
            cut.loaded[rank] = Stretch(min(sinces), max(tills))


def _work_passed(some: list[tuple[Integers, Integers]]) -> tuple[Integers, Integers]:
    """Given the starts and counts of some GPUs' bins, return all starts in order, and the work up to each."""
    starts, counts = np.concatenate(some, axis=1)
    order = np.argsort(starts)
    return starts[order], np.cumsum(counts[order])


def _share_out(cuts: list[Cut], owner: RankId, starts: Integers, moments: Integers) -> None:
    """Cut the time of a rank or a GPU at the first of its `starts` from each moment on."""
    inner = np.concatenate([[_LONG_AGO], starts[1:], [_NEVER]])[np.searchsorted(starts, moments[1:-1])]
    for cut, (since, till) in zip(cuts, pairwise([_LONG_AGO, *inner.tolist(), _NEVER]), strict=True):
        if since < till:
            cut.own[owner] = Stretch(since, till)
