"""Find where the host waited for the GPU, and for which work.

A call's name is only a hint. Any call that returns only after GPU work has ended is taken to have waited for it.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.timeline.host import CallKind, picked
from wavelens.analysis.timeline.queues import EARLIEST, QUEUE_DEPTH, Queues
from wavelens.analysis.timeline.recorded_waits import RecordedWaits
from wavelens.analysis.timeline.work import COPIES, COPY_KINDS, NONE
from wavelens.model.intervals import Integers, distinct_sorted

# A GPU's clock can be this far from its host's, and a waiting thread takes up to this long to wake.
CLOCK_SLACK_NS, _WAKE_NS = 10_000, 50_000
# A shorter call is not suspected of waiting.
_LONG_CALL_NS = 100_000
# This share of the calls of one name must behave alike for all of them to be taken as blocking.
_NEARLY_ALL = 0.9
_SHALLOWEST_QUEUE, _FEWEST_POLLS = 16, 3
_WHOLE_DEVICE = r"(Device|Ctx|Thread)Synchronize|^(hip|cuda|cu)(Mem|Host)?Free(?!\w*Async)"
_DEVICE_TO_HOST = -1 - COPY_KINDS.index("device_to_host")

# Some calls, as rows in `HostThreads.calls`, and the position in `Queues` of work that each waited for.
Pairs = tuple[Integers, Integers]


@dataclass(frozen=True)
class HostWaits:
    """The calls that wait for the GPU, whether or not they had to this time."""

    calls: Integers
    # The part of each call that was waiting. The rest is the host's own work.
    starts: Integers
    ends: Integers
    # It was a launch that found the queue full, which costs nothing: the GPU has all that work to do.
    is_full_queue: np.ndarray
    # Each wait, by its index above, with each position in `Queues` that it waits for.
    waits: Integers
    awaited: Integers
    # A guess, because the call did not have to wait and does not say for which stream.
    is_guessed: np.ndarray
    # Which GPU of the rank it waited for longest.
    gpus: Integers
    # The calls whose stream or event was not recorded.
    inferred: Integers


def host_waits(queues: Queues, recorded: RecordedWaits) -> HostWaits:
    calls = queues.host.calls
    starts = _with_polling(queues)
    is_open = np.ones(len(calls), bool)
    on_host = ~recorded.is_on_gpu
    is_open[recorded.calls[on_host]] = False
    on_host &= recorded.awaited != NONE
    own = _for_own_work(queues)
    is_open[own[0]] = False
    is_event = is_open & (calls.named("EventSynchronize") | (starts < calls.starts))
    is_device = is_open & calls.named(_WHOLE_DEVICE)
    is_stream = is_open & (queues.host.call_kinds == CallKind.BLOCKING) & ~is_event & ~is_device
    sure = [
        (recorded.calls[on_host], recorded.awaited[on_host]),
        own,
        *_finished_lanes(queues, np.flatnonzero(is_device)),
    ]
    unnamed = _unnamed(queues, is_open & ~is_event & ~is_device & ~is_stream)
    is_open[unnamed[0]] = False
    is_open &= ~is_event & ~is_device & ~is_stream
    held = distinct_sorted(_slow_at_deepest(queues, is_open), _stalled_behind_older_work(queues, is_open))
    full = _just_before_return(queues, held, calls.starts)
    guessed = [*_for_streams(queues, np.flatnonzero(is_stream)), _for_events(queues, np.flatnonzero(is_event), starts)]
    pairs = [*sure, unnamed, full, *guessed]
    rows, awaited = (np.concatenate(column) for column in zip(*pairs, strict=True))
    is_guessed = np.arange(len(rows)) >= len(rows) - sum(len(each[0]) for each in guessed)
    is_possible = queues.ends[awaited] <= calls.ends[rows] + CLOCK_SLACK_NS
    rows, awaited, is_guessed = rows[is_possible], awaited[is_possible], is_guessed[is_possible]

    order = np.lexsort((queues.ends[awaited], rows))
    rows, awaited, is_guessed = rows[order], awaited[order], is_guessed[order]
    is_last = np.append(rows[1:] != rows[:-1], True)[: len(rows)]
    waiting, longest = rows[is_last], awaited[is_last]
    return HostWaits(
        waiting,
        starts[waiting],
        np.clip(queues.ends[longest], starts[waiting], calls.ends[waiting]),
        np.isin(waiting, full[0]),
        np.cumsum(is_last) - is_last,
        awaited,
        is_guessed & (queues.ends[awaited] <= starts[rows]),
        np.array([lane.gpu for lane in queues.lanes], np.int64)[queues.lane_of[longest]],
        np.append(rows[is_guessed], unnamed[0]),
    )


def _with_polling(queues: Queues) -> Integers:
    """Return when each call began. The last query of a polling loop on a launching thread stands for the loop."""
    calls = queues.host.calls
    if not (is_query := calls.named(r"(Event|Stream)Query")).any():
        return calls.starts
    order = np.lexsort((calls.starts, calls.threads))
    threads, is_query = calls.threads[order], is_query[order]
    follows = is_query[1:] & is_query[:-1] & (threads[1:] == threads[:-1])
    firsts, lasts = np.flatnonzero(np.diff(follows, prepend=False, append=False)).reshape(-1, 2).T
    launchers = np.unique(picked(calls.threads, queues.launches))
    is_loop = (lasts - firsts + 1 >= _FEWEST_POLLS) & np.isin(threads[firsts], launchers)
    # Queries that lie far apart are checks made in passing, as an allocator's are.
    is_loop &= calls.starts[order[lasts]] - calls.starts[order[firsts]] < _LONG_CALL_NS * (lasts - firsts)
    starts = calls.starts.copy()
    starts[order[lasts[is_loop]]] = calls.starts[order[firsts[is_loop]]]
    return starts


def _for_own_work(queues: Queues) -> Pairs:
    """Find the copies and launches that return only when their own work is done, as a copy to pageable memory does."""
    calls, positions = queues.host.calls, np.flatnonzero(queues.launches != NONE)
    rows = queues.launches[positions]
    tails = calls.ends[rows] - queues.ends[positions]
    is_named = queues.host.call_kinds[rows] == CallKind.BLOCKING
    is_done = tails >= -CLOCK_SLACK_NS * is_named
    if not is_done.any():
        return rows[:0], positions[:0]
    codes = queues.gather([work.codes for work in queues.works])[positions]
    # Short work on an idle GPU can end before its call returns. Only a long wait proves that the call blocks.
    is_proof = is_done & (queues.ends[positions] - calls.starts[rows] >= _LONG_CALL_NS) & (tails <= _WAKE_NS)
    is_proof &= (queues.ends[positions] - queues.starts[positions] >= _WAKE_NS) | (
        queues.ends[positions - 1] - calls.starts[rows] >= _WAKE_NS
    )
    kinds = calls.codes[rows] * (len(COPY_KINDS) + 1) - np.minimum(codes, 0)
    always = np.bincount(kinds, is_done) >= _NEARLY_ALL * np.bincount(kinds)
    is_alike = always[kinds] & ((np.bincount(kinds, is_proof) > 0)[kinds] | (codes == _DEVICE_TO_HOST))
    blocks = is_done & (is_named | is_alike | (is_proof & (queues.kinds[positions] == COPIES)))
    return rows[blocks], positions[blocks]


def _finished_lanes(queues: Queues, rows: Integers) -> Iterator[Pairs]:
    """For each lane, yield the calls by whose return all that had been launched there was done."""
    calls = queues.host.calls
    for lane, own in queues.lanes_for(rows):
        last = queues.last_launched(lane, calls.starts[rows[own]])
        is_done = (last != NONE) & (queues.ends[last] <= calls.ends[rows[own]] + CLOCK_SLACK_NS)
        yield rows[own[is_done]], last[is_done]


def _latest(pairs: list[Pairs], times: Integers) -> Pairs:
    """Keep, for each call, the work whose time is the latest."""
    rows, positions = (np.concatenate(column) for column in zip((times[:0], times[:0]), *pairs, strict=True))
    order = np.lexsort((times[positions], rows))
    kept = order[np.append(np.diff(rows[order]) > 0, True)[: len(order)]]
    return rows[kept], positions[kept]


def _for_streams(queues: Queues, rows: Integers) -> Iterator[Pairs]:
    """A call is taken to wait for the stream that was launched to last, and for one that ended just as it returned."""
    if len(rows):
        finished = list(_finished_lanes(queues, rows))
        yield _latest(finished, queues.called)
        yield _just_before_return(queues, rows, queues.host.calls.starts)


def _just_before_return(queues: Queues, rows: Integers, starts: Integers) -> Pairs:
    """Pair calls with the earlier work that ended last while they ran."""
    ends, found = queues.host.calls.ends, []
    for lane, own in queues.lanes_for(rows):
        last = np.minimum(queues.last_launched(lane, starts[rows[own]]), queues.last_finished(lane, ends[rows[own]]))
        is_inside = (last != NONE) & (queues.ends[last] > starts[rows[own]])
        found.append((rows[own[is_inside]], last[is_inside]))
    return _latest(found, queues.ends)


def _for_events(queues: Queues, rows: Integers, starts: Integers) -> Pairs:
    """An event stands for the work that was launched last before it was recorded. The latest that was done is meant."""
    calls = queues.host.calls
    if not len(rows):
        return rows, rows
    records = np.flatnonzero(calls.named("EventRecord"))
    launched = [
        (records[own], queues.last_launched(lane, calls.starts[records[own]]))
        for lane, own in queues.lanes_for(records)
    ]
    _, marked = _latest([(some[last != NONE], last[last != NONE]) for some, last in launched], queues.called)
    marked = marked[np.argsort(queues.ends[marked], kind="stable")]
    awaited = picked(marked, np.searchsorted(queues.ends[marked], calls.ends[rows] + CLOCK_SLACK_NS, side="right") - 1)
    is_known = (awaited != NONE) & (queues.called[awaited] < starts[rows])
    had_to_wait = calls.ends[rows] - starts[rows] > _WAKE_NS
    is_known &= ~had_to_wait | (calls.ends[rows] - queues.ends[awaited] <= 2 * _WAKE_NS)
    return _latest(
        [(rows[is_known], awaited[is_known]), _just_before_return(queues, rows[~is_known & had_to_wait], starts)],
        queues.ends,
    )


def _unnamed(queues: Queues, is_open: np.ndarray) -> Pairs:
    """Find other long calls that returned just as a stream ran dry."""
    calls = queues.host.calls
    lengths = calls.ends - calls.starts
    long = np.flatnonzero(is_open & (lengths >= _LONG_CALL_NS))
    rows, awaited = _latest(list(_finished_lanes(queues, long)), queues.ends)
    tails = calls.ends[rows] - queues.ends[awaited]
    is_prompt = tails <= np.minimum(_WAKE_NS, lengths[rows] // 4)
    rows, awaited = rows[is_prompt], awaited[is_prompt]
    # A call that is always slow meets that moment now and then by chance.
    hits, tries = (np.bincount(calls.codes[some], minlength=len(calls.names)) for some in (rows, long))
    is_habit = (2 * hits >= tries)[calls.codes[rows]]
    return rows[is_habit], awaited[is_habit]


def _slow_at_deepest(queues: Queues, is_open: np.ndarray) -> Integers:
    """Find the launches that were slow while the most work was queued. Each waited for a place to come free."""
    calls, positions = queues.host.calls, np.flatnonzero(queues.launches != NONE)
    if not len(rows := queues.launches[positions]):
        return positions
    # A graph launch takes one place, however many kernels it owns.
    is_last = is_open[rows] & np.append(rows[1:] != rows[:-1], True)[: len(rows)]
    positions, rows = positions[is_last], rows[is_last]
    # Work from before the recording holds its places too.
    older = (queues.called == EARLIEST) & np.isin(queues.lane_of, queues.lane_of[positions])
    launched = np.sort(np.append(calls.starts[rows], queues.called[older]))
    done = np.sort(np.append(queues.ends[positions], queues.ends[older]))
    depths = np.searchsorted(launched, calls.starts[rows]) - np.searchsorted(done, calls.starts[rows])
    if depths.max(initial=0) < _SHALLOWEST_QUEUE:
        return np.zeros(0, np.int64)
    lengths = calls.ends[rows] - calls.starts[rows]
    is_shallow = depths < depths.max() / 2
    usual = np.median(lengths[is_shallow]) if is_shallow.any() else lengths.min()
    is_slow = (lengths > 2 * usual) & ((depths >= _NEARLY_ALL * depths.max()) | (lengths > 20 * usual) & ~is_shallow)
    return np.asarray(rows[is_slow])


def _stalled_behind_older_work(queues: Queues, is_open: np.ndarray) -> Integers:
    """Find the long launches into a queue that was already full when the recording began.

    That queue also holds work whose launch came before the recording, and launches whose work came after it.
    """
    calls, older = queues.host.calls, np.count_nonzero(queues.called == EARLIEST)
    if 2 * older < QUEUE_DEPTH or older == len(queues):
        return np.zeros(0, np.int64)
    is_launch = queues.host.call_kinds == CallKind.LAUNCH
    rows = np.flatnonzero(is_open & is_launch & ~calls.named("Graph") & (calls.ends - calls.starts >= _LONG_CALL_NS))
    cut_off = calls.starts[is_launch & (calls.starts > queues.called.max())]
    launched, done = np.sort(np.append(queues.called, cut_off)), np.sort(queues.ends)
    depths = np.searchsorted(launched, calls.starts[rows]) - np.searchsorted(done, calls.starts[rows])
    return np.asarray(rows[2 * depths >= QUEUE_DEPTH])
