"""Let a segment's replay go on from the state in which the one before left each thread and stream.

Otherwise each segment would begin with the leads and backlogs that were recorded, which a change does not keep.
"""

from collections.abc import Iterator

import numpy as np

from wavelens.analysis.replay.job import Job
from wavelens.analysis.replay.launches import RankNodes
from wavelens.model.intervals import Integers

# By stream, thread or rank: some recorded times, and how much later the replay got there.
Lags = dict[object, tuple[Integers, Integers]]


def lags_of(job: Job, ends: Integers) -> Lags:
    """A rank's is that of its main thread."""
    lags: Lags = {}
    for rank, keys, nodes, recorded in _chains(job):
        own = recorded, ends[nodes] - (recorded - rank.zero_ns)
        lags |= {key: own for key in keys if key not in lags}
    return lags


def pin_past(job: Job, earlier: Lags, lengths: Integers, delays: Integers) -> np.ndarray:
    """Set the delays so that each node from before the segment's own time has its earlier lag. Return which those are.

    The edges that lead to them must be left out.
    """
    pinned = []
    for rank, keys, nodes, recorded in _chains(job):
        count = np.searchsorted(recorded, rank.records.own.since)
        if count and (known := next(filter(None, map(earlier.get, keys)), None)):
            lags = known[1][np.maximum(np.searchsorted(known[0], recorded[:count], side="right") - 1, 0)]
            pinned.append((nodes[:count], recorded[:count] - rank.zero_ns, lags))
    # Only the differences matter, and no time may be negative.
    least = min((lags.min() for *_, lags in pinned), default=0)
    is_past, heads = np.zeros(len(lengths), bool), job.graph.heads
    for nodes, recorded, lags in pinned:
        rows = slice(heads[np.searchsorted(heads, nodes[0], side="right") - 1], nodes[-1] + 1)
        is_past[rows], delays[rows] = True, -lengths[rows]
        delays[nodes] += np.diff(recorded + lags - least, prepend=0)
    return is_past


def _chains(job: Job) -> Iterator[tuple[RankNodes, list[object], Integers, Integers]]:
    """Yield each with its rank, what it is known by, its nodes, and when each was recorded to end."""
    for rank in job.ranks:
        queues = rank.records.queues
        for lane in queues.lanes:
            yield rank, [lane.stream], rank.exits[lane.positions], queues.finished[lane.positions]
        for chain, team in zip(rank.chains, rank.teams, strict=True):
            rows = job.host.of_chain(chain)
            nodes = np.arange(job.host.first + rows.start, job.host.first + rows.stop)
            yield rank, [*team.threads, rank.records.host.rank], nodes, job.host.times[rows]
