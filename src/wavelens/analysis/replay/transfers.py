"""Put the meetings of ranks into the graph, and tell which of their transfers are alike."""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.collectives import Collectives, all_collectives
from wavelens.analysis.ranks.meetings import Meetings, all_meetings
from wavelens.analysis.ranks.short_records import lacks_a_member
from wavelens.analysis.replay.builder import Builder
from wavelens.analysis.replay.graph import Edges, Link
from wavelens.analysis.replay.host_meetings import HostMeetings
from wavelens.analysis.timeline.records import RankRecords
from wavelens.analysis.timeline.work import COMMUNICATION, NONE, GpuId, per_database
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, groups


@dataclass(frozen=True)
class Transfers:
    """The nodes that hold the transfers of collectives and messages, on GPUs and on the host."""

    nodes: Integers
    # Equal for those that should take equally long.
    kinds: Integers
    # It is known to hold no waiting, and to be as large as the others of its kind.
    is_comparable: np.ndarray
    # The median of its kind in the whole capture: of all, and of those that are comparable.
    median_ns: np.ndarray
    comparable_ns: np.ndarray
    # The nodes of Gloo's collectives, and their names.
    on_host: Integers
    host_names: list[str]


def collective_positions(
    rank: RankRecords, collectives: Collectives | None, rows_by_gpu: dict[GpuId, slice]
) -> tuple[Integers, Integers]:
    """Return the positions in `Queues` of a rank's collectives, and their rows in `collectives`."""
    own = [np.arange(some.start, some.stop) for gpu in rank.gpus if (some := rows_by_gpu.get(gpu.work.gpu))]
    if not own or not collectives:
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    rows, positions = np.concatenate(own), np.flatnonzero(rank.queues.kinds == COMMUNICATION)
    ids = rank.queues.gather([gpu.work.ids for gpu in rank.gpus])[positions]
    _, ours, theirs = np.intersect1d(ids, collectives.ids[rows], assume_unique=True, return_indices=True)
    return positions[ours], rows[theirs]


def add_meetings(builder: Builder, meetings: Meetings, exits: Integers) -> None:
    """All members' arrivals lead to that of the one that came last, and from there to each member's transfer."""
    hubs = exits[meetings.lasts] - 1
    # One that lies outside the segment has no node.
    is_guest = (meetings.lasts != np.arange(len(exits))) & (exits > 0) & (hubs >= 0)
    for link, own in ((Link.MESSAGE, meetings.is_message), (Link.COLLECTIVE, ~meetings.is_message)):
        arriving, leaving = own & is_guest, own & is_guest & meetings.had_to_wait
        builder.add_edges(Edges.of(exits[arriving] - 1, hubs[arriving], 0, link))
        builder.add_edges(Edges.of(hubs[leaving], exits[leaving], 0, link))


def add_host_meetings(builder: Builder, meetings: HostMeetings, mains: Integers, link: Link) -> Integers:
    """Each meeting is a chain of one node, whose length is the transfer. Return those nodes."""
    count, chains = len(meetings.names), mains[meetings.ranks]
    nodes = builder.add_chains(meetings.transfers, np.zeros(count, np.int64), np.arange(count)) + np.arange(count)
    builder.add_edges(Edges.of(builder.add_moments(chains, meetings.arrivals), nodes[meetings.meetings], 0, link))
    waited = (meetings.wait_ends > meetings.arrivals) | (link is Link.BARRIER)
    ends = builder.add_waits(chains[waited], meetings.wait_starts[waited], meetings.wait_ends[waited])
    builder.add_edges(Edges.of(nodes[meetings.meetings[waited]], ends, 0, link))
    return nodes


def transfers_on_gpus(
    database: Database, exits: Integers
) -> tuple[Integers, Integers, np.ndarray, np.ndarray, np.ndarray]:
    """Return the first five fields of `Transfers`. `exits` has each collective's node, or 0."""
    kinds, is_comparable, median_ns, comparable_ns = (column[exits > 0] for column in _alike(database))
    return exits[exits > 0], kinds, is_comparable, median_ns, comparable_ns


@per_database
def _alike(database: Database) -> tuple[np.ndarray, ...]:
    if not (collectives := all_collectives(database)) or not (meetings := all_meetings(database)):
        return np.zeros(0, np.int64), np.zeros(0, bool), np.zeros(0), np.zeros(0)
    is_sized = collectives.bytes > 0
    # Where no size was recorded, a collective's place in its step stands for it. A pipeline's messages are all alike.
    places = np.where(is_sized | meetings.is_message, 0, _places_in_step(collectives))
    sizes = collectives.bytes * is_sized
    described = np.array([collectives.kernel, collectives.operation, collectives.group_size, sizes, places])
    kinds = np.unique(described, axis=1, return_inverse=True)[1].ravel()
    is_comparable = meetings.is_matched & meetings.had_to_wait & (places != NONE) & ~lacks_a_member(database)
    comparable_ns = medians(meetings.transfers, np.where(is_comparable, kinds, NONE))
    return kinds, is_comparable, medians(meetings.transfers, kinds), comparable_ns


def medians(lengths: np.ndarray, kinds: Integers) -> np.ndarray:
    """For each length, return the median of those of its kind."""
    found = np.zeros(len(lengths))
    for _, rows in groups(kinds):
        found[rows] = np.median(lengths[rows])
    return found


def _places_in_step(collectives: Collectives) -> Integers:
    """Return how many collectives come before each in its step, or NONE outside steps."""
    order = np.lexsort((collectives.starts, collectives.steps, collectives.gpu))
    is_first = (np.diff([collectives.gpu[order], collectives.steps[order]], prepend=NONE) != 0).any(axis=0)
    counted, places = np.arange(len(order)), np.empty_like(order)
    places[order] = counted - np.maximum.accumulate(counted * is_first)
    return np.where(collectives.steps == NONE, NONE, places)
