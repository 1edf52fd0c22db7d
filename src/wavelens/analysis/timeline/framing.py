"""Where a GPU's recording really begins and ends, and where each of its steps does."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.host import HostThreads, picked
from wavelens.analysis.timeline.work import NONE, Work
from wavelens.model.intervals import Integers

_EARLIEST, _LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
# With fewer launches than this share, the file does not tie work to launches, and none is known to be older.
_LEAST_LAUNCHED = 0.1
# A stall at the opening counts as lead-in if it is this long, follows only a few kernels, and dwarfs all before it.
_LEAST_STALL_NS, _OPENING_WORK, _DWARFS = 1_000_000, 16, 10
# Host time that closes the last step counts if it is this share of the step. Less is only the step's own return.
_LEAST_TAIL = 0.05


@dataclass(frozen=True)
class Frame:
    """One GPU's profiler cycles and steps."""

    # For each cycle: its first record, the end of its lead-in or else its start, and its end.
    opens: Integers
    starts: Integers
    ends: Integers
    # The rows in `HostThreads.steps` of the steps that launched work here, in order.
    steps: Integers
    # A step starts at its marker, unless earlier work is still running. It ends with its marker or its own work.
    step_starts: Integers
    step_ends: Integers
    # The start of the next step in its cycle, or else its own end.
    step_stops: Integers
    # The time that went to work from before the recording, in the cycles that the segment answers for.
    lead_in_ns: int


def frame_of(work: Work, launches: Integers, host: HostThreads, own: Stretch) -> Frame:
    """`launches` has each work's row in `host.calls`."""
    cuts = np.unique([0, *np.searchsorted(work.starts, host.pauses.ends), len(work.starts)])
    cycles = [_cycle(work, slice(*bounds), launches, host) for bounds in pairwise(cuts)]
    opens, starts, *others = map(np.concatenate, zip(*cycles, strict=True))
    if not own.is_opening:
        # A margin opens as a recording does, but its lead-in is no part of the segment.
        starts[0] = np.clip(own.since, opens[0], starts[0])
    ends, steps, step_starts, step_ends, step_stops = others
    lead_in_ns = int((starts - opens)[own.holds(opens)].sum())
    return Frame(opens, starts, ends, steps, step_starts, step_ends, step_stops, lead_in_ns)


def _cycle(work: Work, rows: slice, launches: Integers, host: HostThreads) -> tuple[Integers, ...]:
    starts, ends = work.starts[rows], work.ends[rows]
    own_steps = host.steps.rows_of(work.steps[rows]) if len(host.steps) else np.zeros(0, np.int64)
    steps = np.flatnonzero(np.bincount(own_steps[own_steps != NONE], minlength=1))
    steps = steps[np.argsort(host.steps.starts[steps], kind="stable")]
    marked, unmarked = host.steps.starts[steps], host.steps.ends[steps]
    opens = min(starts[0], marked[0]) if len(steps) else starts[0]
    start = max(opens, _lead_in_end(work, rows, launches[rows], host, opens)) if len(host.calls) else opens
    end = ends.max()
    if not len(steps):
        return *np.array([[opens], [start], [end]]), steps, marked, marked, marked
    own_ends = np.full(len(host.steps) + 1, _EARLIEST)
    np.maximum.at(own_ends, own_steps, ends)
    before = ends[: np.argmax(own_steps != NONE)].max(initial=start)
    step_starts = np.maximum(marked, np.maximum.accumulate(np.append(before, own_ends[steps[:-1]])))
    step_ends = np.maximum(own_ends[steps], step_starts)
    has_tail = unmarked - step_ends > _LEAST_TAIL * (step_ends - step_starts)
    step_ends = np.where(has_tail, unmarked, step_ends)
    stops = np.append(step_starts[1:], step_ends[-1])
    return *np.array([[opens], [start], [max(end, stops[-1])]]), steps, step_starts, np.minimum(step_ends, stops), stops


def _lead_in_end(work: Work, rows: slice, launches: Integers, host: HostThreads, opens: int) -> int:
    """Return when the work that was queued before the recording had ended, or `opens` if there was none.

    Some profilers record that work without its launches. Others leave it out, and the first launches then stall.
    """
    starts, ends, lanes, is_launched = work.starts[rows], work.ends[rows], work.lanes[rows], launches != NONE
    if is_launched.mean() < _LEAST_LAUNCHED:
        return opens
    main = np.bincount(lanes[is_launched]).argmax()
    first = int(np.argmax(is_launched & (lanes == main)))
    if (older := ~is_launched[:first]).any():
        end = int(min(ends[:first][older].max(), starts[first]))
        return end if starts[0] - opens < end - starts[0] else opens
    few = slice(_OPENING_WORK)
    ready = np.maximum(
        picked(host.calls.ends, launches[few], _LATEST), np.maximum.accumulate(np.append(opens, ends[few])[:-1])
    )
    stalls = np.where(is_launched[few], starts[few] - np.minimum(ready, starts[few]), 0)
    longest = stalls.argmax()
    return (
        int(starts[longest]) if stalls[longest] >= max(_LEAST_STALL_NS, _DWARFS * (ready[longest] - opens)) else opens
    )
