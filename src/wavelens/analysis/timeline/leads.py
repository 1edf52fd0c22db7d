"""How far the host would have run ahead of the GPU, had it not blocked.

Each wait costs the host that much of its lead. The gaps that follow, up to that length, would not have been there.
"""

import numpy as np

from wavelens.analysis.timeline.queues import QUEUE_DEPTH
from wavelens.analysis.timeline.records import GpuRecords, RankRecords
from wavelens.analysis.timeline.waits import CLOCK_SLACK_NS
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers


def lost_leads(
    rank: RankRecords, gpu: GpuRecords, starts: Integers, lengths: Integers, steady_ns: int
) -> tuple[Integers, Integers]:
    """For each gap of one GPU, return the blocking call that is to blame, and for how much of `lengths`."""
    nothing = np.broadcast_to(NONE, len(starts)), np.broadcast_to(0, len(starts))
    if not len(rank.host.calls):
        return nothing
    waits, place = rank.waits, [each.work.gpu for each in rank.gpus].index(gpu.work.gpu)
    rows = np.flatnonzero(
        (waits.gpus == place) & ~waits.is_full_queue & (waits.ends > np.maximum(waits.starts, steady_ns))
    )
    if not len(rows):
        return nothing
    rows = rows[np.argsort(waits.ends[rows], kind="stable")]
    ends, waited = waits.ends[rows], waits.ends[rows] - np.maximum(waits.starts[rows], steady_ns)
    # Index 0 stands for the time before the first wait.
    latest = np.searchsorted(ends, starts + CLOCK_SLACK_NS, side="right")
    spent = np.bincount(latest, lengths, len(rows) + 1).astype(np.int64)
    done = np.searchsorted(gpu.work.starts, ends)
    total = np.append(0, np.cumsum(waited))
    most = total[1:] - total[np.searchsorted(done, done - QUEUE_DEPTH)]
    leads, culprits = [0], [NONE]
    for call, wait, limit, used in zip(
        waits.calls[rows].tolist(), waited.tolist(), most.tolist(), spent.tolist(), strict=False
    ):
        left = max(leads[-1] - used, 0)
        # A short wait that follows a long one does not take the blame for it.
        culprits.append(call if 10 * wait >= min(left, limit - wait) else culprits[-1])
        leads.append(min(left + wait, limit))
    earlier = np.cumsum(lengths) - lengths - (np.cumsum(spent) - spent)[latest]
    return np.array(culprits)[latest], np.clip(np.array(leads)[latest] - earlier, 0, lengths)
