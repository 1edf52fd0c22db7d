"""Find where ranks meet on the GPU: in collectives, and in sends and their receives."""

import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.collectives import Collectives, all_collectives
from wavelens.analysis.ranks.operations import MESSAGES, ONE_WAY
from wavelens.analysis.ranks.pairing import Sequence, pair
from wavelens.analysis.ranks.waiting import ClockLink, match, offsets_from
from wavelens.analysis.timeline.work import NONE, RankId, per_database
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, groups

# Members that end this near one another ended together, and the rest is their clocks' drift.
_TOGETHER_NS = 1_000_000
# Messages that do not name their peer are paired if they end this near each other.
_SAME_END_NS = 50_000
# Two GPUs are peers only if this share of their messages end together. Fewer do so by chance.
_LEAST_PAIRED = 0.25


@dataclass(frozen=True)
class Meetings:
    """Columns beside those of `Collectives`."""

    # The row of the member that arrived last, which is a row's own if it met no other.
    lasts: Integers
    # Its own time, without waiting.
    transfers: Integers
    # It could not end before the last member arrived. A broadcast's root and a buffered send can.
    had_to_wait: np.ndarray
    is_message: np.ndarray
    is_matched: np.ndarray
    # How far each rank's clock is ahead of the first that it is linked to.
    offsets_ns: dict[RankId, int]
    has_guessed_peers: bool

    @property
    def has_messages(self) -> bool:
        return bool((self.is_message & self.is_matched).any())


@per_database
def all_meetings(database: Database) -> Meetings | None:
    if not (collectives := all_collectives(database)):
        return None
    same, links = match(collectives)
    is_message = np.isin(collectives.operations, MESSAGES)[collectives.operation]
    # A message ends on both sides more nearly at once than a collective does.
    links[:0] = _match_messages(collectives, same)
    _match_in_order(collectives, same)
    by_gpu = offsets_from(links)
    offsets = {collectives.gpus[gpu].owner: by_gpu[gpu] for gpu in sorted(by_gpu, reverse=True)}
    starts, ends = collectives.aligned(offsets)
    has_guessed_peers = _match_by_end(collectives, same, starts, ends, is_message)

    def extreme(values: Integers, pick: np.ufunc, among: np.ndarray | slice = slice(None)) -> Integers:
        """Return, for each row, the least or greatest value in its meeting."""
        found = np.full(len(same), np.iinfo(np.int64).min if pick is np.maximum else np.iinfo(np.int64).max)
        pick.at(found, same[among], values[among])
        return found[same]

    latest_end = extreme(ends, np.maximum)
    shift = (latest_end - ends) * (latest_end - extreme(ends, np.minimum) <= _TOGETHER_NS)
    is_two_way = ~np.isin(collectives.operations, list(ONE_WAY))[collectives.operation]
    shift *= is_two_way | (latest_end - extreme(ends, np.minimum) <= _SAME_END_NS)
    starts, ends = starts + shift, ends + shift
    complete = extreme(starts, np.maximum)
    had_to_wait = ends >= complete
    # A send that is batched with a receive is recorded until both are done, so the quicker side has the true time.
    transfers = np.where(is_message, extreme(ends, np.minimum, had_to_wait), ends) - complete
    return Meetings(
        extreme(np.arange(len(same)), np.maximum, starts == complete),
        np.where(had_to_wait, transfers, ends - starts),
        had_to_wait,
        is_message,
        np.bincount(same)[same] > 1,
        offsets,
        has_guessed_peers,
    )


def _match_messages(collectives: Collectives, same: Integers) -> list[ClockLink]:
    """Pair each send with its receive. Between two ranks of one group, messages keep their order."""
    routes: defaultdict[tuple[int, int | None, int | None], dict[str, Integers]] = defaultdict(dict)
    for operation in {"send", "recv"} & set(collectives.operations):
        rows = np.flatnonzero(collectives.operation == collectives.operations.index(operation))
        for group, in_group in groups(collectives.group[rows]):
            members = _members(collectives, group)
            for gpu, on_gpu in groups(collectives.gpu[rows[in_group]]):
                own, here = rows[in_group][on_gpu], collectives.gpus[gpu].rank
                for peer, to_peer in groups(collectives.peer[own]):
                    others = [rank for rank in members if rank != here] if len(members) == 2 else []
                    if there := (members[peer : peer + 1] if peer != NONE else others[:1]):
                        route = (group, here, there[0]) if operation == "send" else (group, there[0], here)
                        order = np.argsort(collectives.starts[own[to_peer]], kind="stable")
                        routes[route][operation] = own[to_peer][order]
    links = []
    for sends, receives in ((each["send"], each["recv"]) for each in routes.values() if len(each) == 2):
        if len(sends) != len(receives):
            pairs = pair(
                *(
                    Sequence(np.zeros_like(rows), collectives.starts[rows], np.sort(collectives.ends[rows]))
                    for rows in (sends, receives)
                )
            )
            if not pairs:
                continue
            sends, receives = sends[pairs.reference], receives[pairs.other]
        same[receives] = sends
        # Batching can only delay an end, and the ends that it left alone crowd together.
        apart = np.sort(collectives.ends[receives] - collectives.ends[sends])
        crowded = np.argmax(np.searchsorted(apart, apart + _SAME_END_NS) - np.arange(len(apart)))
        links.append((int(collectives.gpu[sends[0]]), int(collectives.gpu[receives[0]]), int(apart[crowded])))
    return links


def _members(collectives: Collectives, group: int) -> list[int]:
    """Return a group's ranks in order. A long list is cut short in the trace, and then those that use it stand in."""
    if listed := re.search(r"\[([\d, ]+)\]$", collectives.groups[group]):
        return list(map(int, re.findall(r"\d+", listed[1])))
    users = (collectives.gpus[gpu].rank for gpu in np.unique(collectives.gpu[collectives.group == group]))
    return sorted(rank for rank in users if rank is not None)


def _match_in_order(collectives: Collectives, same: Integers) -> None:
    """Match broadcasts and the like by their order, where every member recorded as many."""
    rooted = np.flatnonzero(np.isin(collectives.operations, list(ONE_WAY - set(MESSAGES)))[collectives.operation])
    for _, own in groups(collectives.group[rooted] * len(collectives.operations) + collectives.operation[rooted]):
        members = [rooted[own][rows] for _, rows in groups(collectives.gpu[rooted[own]])]
        if len({len(rows) for rows in members}) == 1:
            for rows in members[1:]:
                same[rows] = members[0]


def _match_by_end(
    collectives: Collectives, same: Integers, starts: Integers, ends: Integers, is_message: np.ndarray
) -> bool:
    """Pair the messages that are left if they end together on two GPUs. Return whether there were any.

    Many messages of a pipeline end at one moment, so the nearest GPUs are paired first.
    """
    left = np.flatnonzero(is_message & (np.bincount(same)[same] == 1))
    left = left[np.argsort(ends[left], kind="stable")]
    free, count = [left[own] for _, own in groups(collectives.gpu[left])], len(collectives.gpus)
    # Stages lie a fixed number of ranks apart, and that number divides the job's size.
    for stride in (stride for stride in range(1, len(free)) if count % stride == 0):
        for place in range(len(free) - stride):
            ours, theirs = free[place], free[place + stride]
            if not len(ours) or not len(theirs):
                continue
            nearest = theirs[np.searchsorted(ends[theirs][:-1] + np.diff(ends[theirs]) // 2, ends[ours])]
            fits = abs(ends[nearest] - ends[ours]) <= _SAME_END_NS
            others, firsts = np.unique(nearest[fits], return_index=True)
            own = ours[fits][firsts]
            if len(own) < _LEAST_PAIRED * min(len(ours), len(theirs)):
                continue
            # Two GPUs of one stage also end together, but they start together too.
            if (abs(starts[own] - starts[others]) > _SAME_END_NS).any():
                same[others] = own
                free[place], free[place + stride] = ours[~np.isin(ours, own)], theirs[~np.isin(theirs, others)]
    return sum(map(len, free)) < len(left)
