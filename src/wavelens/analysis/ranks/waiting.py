"""Split each collective into waiting for the last rank and transfer.

With the clocks aligned on its end, the rank that spent least time in a collective arrived last, and that time is the
transfer. Aligning on each collective anew makes the split immune to clocks that drift.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.collectives import Collectives
from wavelens.analysis.ranks.operations import ONE_WAY
from wavelens.analysis.ranks.pairing import Sequence, pair
from wavelens.analysis.ranks.teams import shared_by
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, groups

# Each is another round of pairing.
_MOST_UNNAMED_GROUPS = 16
_END_STAGE_SHARE = 0.6

# Two members, and how far the second one's clock is ahead.
ClockLink = tuple[int, int, int]


@dataclass(frozen=True)
class Waiting:
    """Columns beside those of `Collectives`. Unmatched rows have zeros."""

    # How many GPUs were seen in the collective.
    peers: Integers
    wait_ns: Integers
    # The GPU that came last, or NONE; and how long after the one before it.
    last: Integers
    lead_ns: Integers
    # How many collectives were matched, each counted once.
    matched: int
    # By GPU: how far its clock is ahead of the first GPU that it is linked to.
    offsets_ns: dict[int, int]


def split_waiting(collectives: Collectives) -> Waiting:
    same, links = match(collectives)
    peers, wait, lead = (np.zeros(len(same), np.int64) for _ in range(3))
    last = np.full(len(same), NONE)
    durations = collectives.ends - collectives.starts
    rows = np.flatnonzero(np.bincount(same)[same] > 1)
    rows = rows[np.lexsort((durations[rows], same[rows]))]
    _, firsts, which, counts = np.unique(same[rows], return_index=True, return_inverse=True, return_counts=True)
    shortest, next_shortest = rows[firsts][which], rows[firsts + 1][which]
    peers[rows] = counts[which]
    wait[rows] = durations[rows] - durations[shortest]
    lead[rows] = durations[next_shortest] - durations[shortest]
    last[rows] = np.where(lead[rows] > 0, collectives.gpu[shortest], NONE)
    return Waiting(peers, wait, last, lead, len(firsts), offsets_from(links))


def match(collectives: Collectives) -> tuple[Integers, list[ClockLink]]:
    """For each row, one row that stands for its collective; and the offsets found between pairs of GPUs."""
    same = np.arange(len(collectives.gpu))
    links = []
    for members in members_by_group(collectives):
        # Where groups were not recorded, those that do not fit the first GPU may still fit one another.
        teams: dict[int, Integers] = {}
        while members and len(teams) < _MOST_UNNAMED_GROUPS:
            reference = max(members, key=lambda gpu: len(members[gpu]))
            ours = teams[reference] = members.pop(reference)
            sequence = _sequence(collectives, ours)
            for gpu, theirs in list(members.items()):
                if pairs := pair(sequence, _sequence(collectives, theirs)):
                    same[theirs[pairs.other]] = ours[pairs.reference]
                    links.append((reference, gpu, pairs.offset_ns))
                    del members[gpu]
        if len(teams) > 1:
            links += _join_teams(collectives, teams, same)
    return same, links


def members_by_group(collectives: Collectives) -> Iterator[dict[int, Integers]]:
    """For each group, yield each GPU's rows of the collectives that no member can finish without all the others."""
    is_two_way = np.array([name not in ONE_WAY for name in collectives.operations])[collectives.operation]
    two_way = np.flatnonzero(is_two_way & ~_is_between_stages(collectives))
    for _, in_group in groups(collectives.group[two_way]):
        rows = two_way[in_group]
        yield {gpu: rows[own] for gpu, own in groups(collectives.gpu[rows])}


def _join_teams(collectives: Collectives, teams: dict[int, Integers], same: Integers) -> list[ClockLink]:
    """Match what each team shares with the first. `teams` has one GPU of each, and its rows."""
    least_ns, joined, links = collectives.ends - collectives.starts, np.arange(len(same)), []
    np.minimum.at(least_ns, same, least_ns.copy())
    (first, ours), *others = teams.items()
    for gpu, theirs in others:
        if shared := shared_by(collectives, least_ns, ours, theirs):
            joined[shared.theirs] = shared.ours
            links.append((first, gpu, shared.offset_ns))
    same[:] = joined[same]
    return links


def _is_between_stages(collectives: Collectives) -> np.ndarray:
    """Tell a pipeline's SendRecv kernels from an all-to-all's: its first and last stages run only half as many."""
    is_unnamed = np.array([name == "send_recv" for name in collectives.operations])[collectives.operation]
    counts = np.unique(collectives.gpu[is_unnamed], return_counts=True)[1]
    return np.asarray(is_unnamed & (len(counts) > 2 and np.sort(counts)[1] <= _END_STAGE_SHARE * counts.max()))


def _sequence(collectives: Collectives, rows: Integers) -> Sequence:
    return Sequence(collectives.kernel[rows], collectives.starts[rows], collectives.ends[rows])


def offsets_from(links: list[ClockLink]) -> dict[int, int]:
    """Where links disagree, the earlier one counts."""
    offsets: dict[int, int] = {}
    linked: dict[int, list[int]] = {}
    for one, other, apart in links:
        ours, theirs = (linked.setdefault(gpu, [gpu]) for gpu in (one, other))
        shift = offsets.setdefault(one, 0) + apart - offsets.setdefault(other, 0)
        if ours is not theirs:
            ours, theirs, shift = (ours, theirs, shift) if len(ours) >= len(theirs) else (theirs, ours, -shift)
            ours += theirs
            for gpu in theirs:
                offsets[gpu], linked[gpu] = offsets[gpu] + shift, ours
    zeros = {linked[gpu][0]: offsets[gpu] for gpu in sorted(offsets, reverse=True)}
    return {gpu: offset - zeros[linked[gpu][0]] for gpu, offset in offsets.items()}
