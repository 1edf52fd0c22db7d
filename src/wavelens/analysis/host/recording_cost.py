"""Where a profiler's cost lies on a thread that no GPU waits for.

It is not spread evenly. Each recorded call costs about the same, so the cost lies where calls are dense. Python also
interprets more slowly while it is traced. A long operator, a sleep or a library's compiled code takes as long as ever.
"""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.host.threads import HostThread, Stretches, overlap_ns, without
from wavelens.analysis.replay.draft import Draft
from wavelens.analysis.timeline.host import Spans, picked
from wavelens.analysis.timeline.range_names import PYTHON_FRAME
from wavelens.model.intervals import distinct_sorted, innermost, merged

# Calls are dense where something begins or ends at least this often.
_DENSE_NS = 20_000
# The most of the dense time, of Python's own time, and of any time that can be the profiler's.
_MOST_SHARES = (0.8, 0.6, 0.9)
# About what recording one Python call costs, with PyTorch 2.13 on a server's core.
_FRAME_NS = 500


@dataclass(frozen=True)
class Unprofiled:
    """The change that takes the profiler's cost out of a replay."""

    # A chain, some of its time, and the factor for that.
    paces: list[tuple[int, Stretches, float]]

    def apply(self, draft: Draft) -> None:
        for chain, stretches, factor in self.paces:
            draft.pace(chain, *stretches, factor)


def unprofiled(threads: list[HostThread], cost_ns: float) -> Unprofiled:
    """Take `cost_ns` out of the usual step, from the likeliest places first."""
    paces, taken_ns = [], 0.0
    for places, most in zip(zip(*map(_places, threads), strict=True), _MOST_SHARES, strict=True):
        usual_ns = max(np.median(overlap_ns(own, *thread.steps)) for thread, own in zip(threads, places, strict=True))
        # The last place is all the time, of which the others have already lost some.
        usual_ns -= taken_ns * (most == _MOST_SHARES[-1])
        if (share := min(most, (cost_ns - taken_ns) / max(1, usual_ns))) > 0:
            paces += [(thread.track.chain, own, 1 - share) for thread, own in zip(threads, places, strict=True)]
            taken_ns += share * usual_ns
    return Unprofiled(paces)


def unprofiled_by_count(threads: list[HostThread], operator_ns: float) -> Unprofiled:
    """With no unprofiled step to go by, each operator is taken to cost this much, and each frame a little."""
    paces = []
    for thread in threads:
        dense = _places(thread)[0]
        cost_ns = operator_ns * len(thread.operators) + _FRAME_NS * len(thread.frames)
        paces.append(
            (thread.track.chain, dense, 1 - min(_MOST_SHARES[0], cost_ns / max(1, np.diff(dense, axis=0).sum())))
        )
    return Unprofiled(paces)


def _places(thread: HostThread) -> tuple[Stretches, Stretches, Stretches]:
    """Return the thread's dense time, its other time in Python's own frames, and all its time."""
    ranges = Spans.joined([thread.frames, thread.operators])
    cuts = distinct_sorted(ranges.starts, ranges.ends)
    is_dense = np.diff(cuts) < _DENSE_NS
    starts, ends = cuts[:-1][~is_dense], cuts[1:][~is_dense]
    is_python = np.append(thread.frames.named(PYTHON_FRAME), np.zeros(len(thread.operators), bool))
    is_interpreted = picked(is_python, innermost(ranges.starts, ranges.ends, starts, ends), False).astype(bool)
    return (
        merged(cuts[:-1][is_dense], cuts[1:][is_dense]),
        without((starts[is_interpreted], ends[is_interpreted]), thread.waits),
        (thread.track.starts, thread.track.ends),
    )
