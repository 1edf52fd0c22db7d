"""Find where ranks meet on the host: in Gloo's collectives."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.pairing import Sequence, pair
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.host import NO_SPANS, HostThreads, Spans, picked
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, groups

# A thread that was waiting goes on within this long of the end of what it waited for.
_RESUME_NS = 2_000_000
# On busy cores, it or Gloo's own thread can run this much later. Only a silence of the second length then counts.
_PREEMPTED_NS, _LONG_WAIT_NS = 30_000_000, 1_000_000
_WAIT_FRAME = r"^<built-in method wait of|distributed_c10d\.py"


@dataclass(frozen=True)
class HostMeetings:
    """Each array but `transfers` and `names` has a row for each member. Times are on its own clock."""

    names: list[str]
    transfers: Integers
    meetings: Integers
    # Indexes into the list of ranks.
    ranks: Integers
    arrivals: Integers
    # Where its main thread waited. Both are equal to the arrival if it did not.
    wait_starts: Integers
    wait_ends: Integers


class MainThread:
    """A rank's leading threads, and the moments at which anything began or ended on them."""

    def __init__(self, host: HostThreads, threads: list[int], silent_waits: Spans, loaded: Stretch) -> None:
        layers = (Spans.joined([host.calls, silent_waits]), host.operators, host.sources, host.steps)
        # Libraries' frames can be millions, and matter only where no calls to a GPU show what the thread did.
        frames = NO_SPANS if len(host.calls) else host.frames.select(host.frames.named(_WAIT_FRAME))
        own = [each.select(np.isin(each.threads, threads)) for each in (*layers, frames)]
        self.calls, self.operators, *_, self._wait_frames = own
        times = np.concatenate([column for each in own for column in (each.starts, each.ends)])
        # A range that reaches out of a segment is loaded without what it holds, and would pass for a pause.
        self.moments = np.sort(times[loaded.holds(times)])

    def last_before(self, times: Integers) -> Integers:
        return picked(self.moments, np.searchsorted(self.moments, times) - 1, 0)

    def next_from(self, times: Integers) -> Integers:
        return picked(self.moments, np.searchsorted(self.moments, times), np.iinfo(np.int64).max // 2)

    def is_busy(self, times: Integers) -> np.ndarray:
        """Return whether it was in a GPU call, or in an operator that is not about communication."""
        anyone = np.full(len(times), NONE)
        working = np.append(
            ~self.operators.named(r"(?i)c10d|gloo|barrier|record_param_comms|wait|^autograd::engine"), False
        )
        return np.asarray(
            (self.calls.around(anyone, times, times + 1) != NONE)
            | working[self.operators.around(anyone, times, times + 1)]
        )

    def waits_for(self, collectives: Spans) -> tuple[Integers, Integers]:
        """Return when it began and ceased to wait for each, in order of end. Both are its start if it did not wait."""
        starts, ends = collectives.starts, collectives.ends
        paused, resumed = self.last_before(ends), self.next_from(ends)
        # A program waits as soon as it has asked for a collective, unless its frames show otherwise.
        asked = np.append(self.operators.ends[self.operators.named("^c10d::")], self._wait_frames.starts)
        waited = ~self.is_busy(ends) & ((resumed - ends <= _RESUME_NS) | np.isin(paused, asked))
        since, till = np.where(waited, np.maximum(paused, starts), starts), np.where(waited, ends, starts)

        # A long silence is a wait for the collective that ends nearest to it, if none explains it yet.
        long = np.flatnonzero(np.diff(self.moments) >= _LONG_WAIT_NS)
        long = long[~self.is_busy(self.moments[long]) & ~np.isin(self.moments[long], paused[waited])]
        begun, over = self.moments[long], self.moments[long + 1]
        nearest = np.searchsorted(ends[:-1] + np.diff(ends) // 2, over)
        begun, lengths = np.maximum(begun, starts[nearest]), till - since
        overlaps = (np.minimum(over, ends[nearest]) - begun) * (abs(over - ends[nearest]) <= _PREEMPTED_NS)
        np.maximum.at(lengths, nearest, overlaps)
        is_wait = (overlaps >= _LONG_WAIT_NS) & (overlaps == lengths[nearest])
        since[nearest[is_wait]], till[nearest[is_wait]] = begun[is_wait], (begun + overlaps)[is_wait]
        return since, till


def gloo_meetings(by_rank: list[Spans], threads: list[MainThread]) -> tuple[HostMeetings, list[tuple[int, int, int]]]:
    """Return the meetings, and how far apart they show pairs of ranks' clocks to be."""
    names: list[str] = []
    rows: list[list[Integers]] = []
    members: defaultdict[str, list[tuple[int, Spans]]] = defaultdict(list)
    for rank, spans in enumerate(by_rank):
        for code, own in groups(spans.codes):
            named = spans.select(own)
            members[spans.names[code]].append((rank, named.select(np.argsort(named.ends, kind="stable"))))
    links = []
    for name, some in members.items():
        (reference, ours), first = max(some, key=lambda member: len(member[1])), len(names)
        names += [name] * len(ours)
        for rank, spans in some:
            numbers = np.arange(len(spans))
            if len(spans) == len(ours):
                # Worker threads can finish out of order, but all ranks start their collectives in one order.
                numbers[np.argsort(spans.starts, kind="stable")] = first + np.argsort(ours.starts, kind="stable")
            else:
                numbers += len(names)
                names += [name] * len(spans)
                if pairs := pair(*(Sequence(each.codes, each.starts, each.ends) for each in (ours, spans))):
                    numbers[pairs.other] = first + pairs.reference
            if rank != reference and (is_paired := numbers < first + len(ours)).any():
                apart = np.sort(spans.ends[is_paired] - ours.ends[numbers[is_paired] - first])
                # Ends scatter by milliseconds on busy cores. If they do so both ways, the clocks agree.
                links.append((reference, rank, 0 if apart[0] < 0 < apart[-1] else int(apart[len(apart) // 2])))
            wait_starts, wait_ends = threads[rank].waits_for(spans)
            lengths = np.where(wait_ends > spans.starts, wait_ends, spans.ends) - spans.starts
            rows.append([numbers, np.full(len(spans), rank), spans.starts, wait_starts, wait_ends, lengths])
    *columns, lengths = map(np.concatenate, zip(*rows, np.zeros((6, 0), np.int64), strict=True))
    transfers = np.full(len(names), lengths.max(initial=0))
    np.minimum.at(transfers, columns[0], lengths)
    return HostMeetings(names, transfers, *columns), links
