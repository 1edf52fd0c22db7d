"""Decide what held back each piece of GPU work, and so which of its edges keeps the delay that was recorded.

A kernel that was launched early and waited for its stream has the usual launch latency, not the long gap since its
launch. Keeping every recorded gap would reproduce the run, and predict that nothing helps.
"""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.replay.graph import Doubt
from wavelens.analysis.replay.stream_waits import StreamWaits, evident_waits, stated_waits
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.queues import EARLIEST
from wavelens.analysis.timeline.records import RankRecords
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers

# What is assumed where a capture shows no launch onto an idle stream, or no two kernels back to back.
_USUAL_LATENCY_NS, _USUAL_GAP_NS = 5_000, 1_000


@dataclass(frozen=True)
class Delays:
    # For each position in `Queues`: after the work before it in its stream, and after its launch.
    in_stream: Integers
    after_launch: Integers
    # The waits for other streams, and the delay of each.
    waits: StreamWaits
    after_wait: Integers
    # Between two kernels that run back to back.
    usual_gap_ns: int


def delays_of(rank: RankRecords, handed: Integers, is_older: np.ndarray) -> Delays:
    """`handed` has when each work was handed to the GPU. `is_older` marks that from before the recording."""
    queues = rank.queues
    starts, before = queues.starts, np.roll(queues.ends, 1)
    before[[lane.first for lane in queues.lanes]] = EARLIEST
    in_stream, after_launch = starts - before, starts - handed
    latency = _usual(after_launch[(handed > before) & ~is_older], _USUAL_LATENCY_NS)
    # Work from before the first launch is not known to have been waiting, but it can be all there is to go by.
    is_waiting = (handed + latency < before) & ((queues.called != EARLIEST) | (queues.launches == NONE).all())
    gap = _usual(in_stream[is_waiting], min(_USUAL_GAP_NS, max(0, in_stream.min(initial=_USUAL_GAP_NS))))

    # When each could have started, first by its own launch and stream, and then with its waits for other streams.
    by_launch = handed + latency > before + gap
    own_ready = np.where(by_launch, handed + latency, before + gap)
    ready, stated = own_ready.copy(), stated_waits(rank)
    is_used = stated.doubts != Doubt.POSSIBLE
    np.maximum.at(ready, stated.waiting[is_used], queues.ends[stated.awaited[is_used]] + gap)
    ready[is_older] = starts[is_older]
    evident = evident_waits(queues, ready)
    ready[evident.waiting] = queues.ends[evident.awaited] + gap
    waits, by_wait = StreamWaits.joined(stated, evident), (ready != own_ready) & ~is_older
    is_binding = by_wait[waits.waiting] & (queues.ends[waits.awaited] + gap == ready[waits.waiting])
    is_binding &= waits.doubts != Doubt.POSSIBLE

    # The edges that did not bind get the usual delay.
    after_wait = starts[waits.waiting] - queues.ends[waits.awaited]
    np.minimum(in_stream, gap, out=in_stream, where=by_launch | by_wait)
    np.minimum(after_launch, latency, out=after_launch, where=~by_launch | by_wait)
    np.minimum(after_wait, gap, out=after_wait, where=~is_binding)
    waits = StreamWaits(waits.awaited, waits.waiting, np.where(is_binding, Doubt.NONE, waits.doubts))
    return Delays(in_stream, after_launch, waits, after_wait, gap)


def _usual(delays: Integers, default: int) -> int:
    delays = delays[delays < LAUNCH_LATENCY_NS]
    return max(0, int(np.median(delays[:: len(delays) // 10_000 + 1]))) if len(delays) else default
