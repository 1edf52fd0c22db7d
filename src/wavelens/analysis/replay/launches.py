"""Put one rank into the graph: its streams, the launches that feed them, and the host's waits for them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.replay.builder import Builder
from wavelens.analysis.replay.delays import delays_of
from wavelens.analysis.replay.graph import Doubt, Edges, Link
from wavelens.analysis.replay.threads import Team
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.host import Spans, picked
from wavelens.analysis.timeline.queues import EARLIEST, QUEUE_DEPTH
from wavelens.analysis.timeline.records import GpuRecords, RankRecords
from wavelens.analysis.timeline.work import COMMUNICATION, NONE
from wavelens.model.intervals import Integers, groups, merged

# One edge in this many is enough to hold the host to a full queue, and keeps the graph quick to solve.
_QUEUE_STRIDE = 32
# A helper thread that is quiet for this long is waiting for something to do.
_HELPER_PAUSE_NS = 200_000


@dataclass(frozen=True)
class RankNodes:
    """Where one rank lies in the graph."""

    records: RankRecords
    teams: list[Team]
    # The number of its first team's chain.
    first_chain: int
    # What its clock reads at the graph's time 0.
    zero_ns: int
    # For each position in `Queues`, the node that ends with the work. A collective's arrival is the node before.
    exits: Integers
    # The calls that launch work, and the node at which each hands it over.
    launching: Integers
    launch_nodes: Integers
    usual_gap_ns: int
    has_inferred_waits: bool

    @property
    def chains(self) -> range:
        return range(self.first_chain, self.first_chain + len(self.teams))

    @property
    def entries(self) -> Integers:
        """For each position in `Queues`, the node that waits for the work to be ready."""
        return np.asarray(self.exits - (self.records.queues.kinds == COMMUNICATION))

    def chains_of(self, threads: Integers) -> Integers:
        return chains_of(self.teams, self.first_chain, threads)

    def by_chain(self, spans: Spans) -> Iterator[tuple[int, Integers, Integers]]:
        """Yield each of its chains with the time that the spans cover on it."""
        for chain, rows in groups(self.chains_of(spans.threads)):
            if chain != NONE:
                yield chain, *merged(spans.starts[rows], spans.ends[rows])


@dataclass(frozen=True)
class GpuNodes:
    rank: RankNodes
    records: GpuRecords
    # For each row of its work, the node that ends with it.
    nodes: Integers

    @property
    def chain(self) -> int:
        """The chain that drives it."""
        rank, first = self.rank, self.records.launches[(self.records.launches != NONE).argmax()]
        if first == NONE:
            return rank.first_chain
        chain = int(rank.chains_of(rank.records.host.calls.threads[[first]])[0])
        leader = rank.teams[chain - rank.first_chain].leader
        return chain if leader is None else rank.first_chain + leader


def gpu_nodes(rank: RankNodes) -> list[GpuNodes]:
    gpus = [GpuNodes(rank, gpu, np.empty(len(gpu.work.starts), np.int32)) for gpu in rank.records.gpus]
    for lane in rank.records.queues.lanes:
        gpus[lane.gpu].nodes[lane.rows] = rank.exits[lane.positions]
    return gpus


def chains_of(teams: list[Team], first_chain: int, threads: Integers) -> Integers:
    """Return each thread's chain, or NONE if it is in no team."""
    chains = np.full(len(threads), NONE, np.int32)
    for place, team in enumerate(teams):
        chains[np.isin(threads, team.threads)] = first_chain + place
    return chains


def add_rank(
    builder: Builder, rank: RankRecords, teams: list[Team], first_chain: int, zero_ns: int, lengths: Integers
) -> RankNodes:
    """`lengths` has each work's own time, which for a collective leaves out its waiting."""
    queues, calls = rank.queues, rank.host.calls
    chains = chains_of(teams, first_chain, calls.threads)
    handed_ns = _handovers(rank)
    launching = np.flatnonzero(handed_ns != EARLIEST)
    handles = np.zeros(len(calls) + 1, np.int64)
    handles[launching] = builder.add_moments(chains[launching], handed_ns[launching], calls.starts[launching])
    sources, handed = handles[queues.launches], picked(handed_ns, queues.launches, EARLIEST)
    is_older = _anchor_older_work(builder, rank, first_chain, sources, handed)

    delays = delays_of(rank, handed, is_older)
    waits, gap_ns = delays.waits, delays.usual_gap_ns
    # A collective has two nodes: its arrival, which its edges lead to, and its transfer.
    has_arrival = queues.kinds == COMMUNICATION
    exits = np.cumsum(1 + has_arrival, dtype=np.int32) - 1
    entries = exits - has_arrival
    heads = np.array([lane.first for lane in queues.lanes], np.int64)
    node_lengths, node_delays = np.zeros((2, len(queues) + has_arrival.sum()), np.int64)
    node_lengths[exits], node_delays[entries] = lengths, delays.in_stream
    node_delays[entries[heads]] = 0
    first = builder.add_chains(node_lengths, node_delays, entries[heads].astype(np.int64))
    exits, entries = exits + first, entries + first

    fed = np.flatnonzero(handed != EARLIEST)
    builder.add_edges(Edges.of(sources[fed], entries[fed], delays.after_launch[fed], Link.LAUNCH))
    builder.add_edges(
        Edges.of(exits[waits.awaited], entries[waits.waiting], delays.after_wait, Link.STREAM_WAIT, waits.doubts)
    )
    _add_host_waits(builder, rank, chains, handed_ns, exits)
    _add_possible_waits(builder, rank, first_chain, chains, handed, entries, exits)
    _pace_helpers(builder, rank, teams, first_chain, chains)
    is_recorded = np.isin(waits.waiting, rank.recorded_waits.waiting) & (waits.doubts == Doubt.NONE)
    is_inferred = bool(rank.own.holds(queues.starts[waits.waiting[~is_recorded]]).any())
    return RankNodes(rank, teams, first_chain, zero_ns, exits, launching, handles[launching], gap_ns, is_inferred)


def _handovers(rank: RankRecords) -> Integers:
    """Return when each call had handed its first work to the GPU, or EARLIEST if it has none."""
    queues, calls, waits = rank.queues, rank.host.calls, rank.waits
    firsts = np.full(len(calls) + 1, -EARLIEST)
    np.minimum.at(firsts, queues.launches, queues.starts)
    handed = np.where(firsts[:-1] == -EARLIEST, EARLIEST, np.clip(firsts[:-1], calls.starts, calls.ends))
    # A call that waits for its own copy has handed it over first. On an idle stream, the time before it is staging.
    rows, own = waits.calls[waits.waits], waits.awaited
    is_behind = (queues.launches[own] == rows) & (queues.lane_of[own - 1] == queues.lane_of[own]) & (own > 0)
    rows = rows[is_behind & (queues.ends[own - 1] > calls.starts[rows])]
    handed[rows] = calls.starts[rows]
    return handed


def _anchor_older_work(
    builder: Builder, rank: RankRecords, chain: int, sources: Integers, handed: Integers
) -> np.ndarray:
    """Tie the lead-in, and a lane that starts with no launch, to its cycle's opening. Return which work that is."""
    queues = rank.queues
    is_older = np.zeros(len(queues), bool)
    for lane in queues.lanes:
        frame, starts = rank.gpus[lane.gpu].frame, queues.starts[lane.positions]
        firsts = np.searchsorted(starts, frame.opens)
        cycles = np.flatnonzero(firsts < len(starts))
        positions = lane.first + firsts[cycles]
        is_first = queues.starts[positions] <= frame.starts[cycles]
        kept = is_first & ((frame.starts > frame.opens)[cycles] | (handed[positions] == EARLIEST))
        kept |= (
            (cycles == 0)
            & (handed[positions] == EARLIEST)
            & (queues.starts[positions] <= rank.gpus[lane.gpu].work.ends[0])
        )
        positions, opens = positions[kept], frame.opens[cycles[kept]]
        sources[positions], handed[positions], is_older[positions] = builder.add_moments(chain, opens), opens, True
    return is_older


def _add_host_waits(
    builder: Builder, rank: RankRecords, chains: Integers, handed_ns: Integers, exits: Integers
) -> None:
    queues, waits = rank.queues, rank.waits
    is_own = np.zeros(len(waits.calls), bool)
    is_own[waits.waits[queues.launches[waits.awaited] == waits.calls[waits.waits]]] = True
    handed = handed_ns[waits.calls]
    starts = np.where(is_own, np.maximum(waits.starts, handed), waits.starts)
    # A launch waits before it hands its work over, and a blocking copy after.
    ends = np.maximum(np.where(is_own | (handed == EARLIEST), waits.ends, np.minimum(waits.ends, handed - 1)), starts)
    handles = builder.add_waits(chains[waits.calls], starts, ends)
    is_queue = waits.is_full_queue[waits.waits]
    # Of a burst of waits for a full queue, only some and the last need an edge.
    is_followed = np.append(np.diff(waits.starts) < _HELPER_PAUSE_NS + (ends - starts)[:-1], False)[: len(starts)]
    is_kept = ~is_queue | ~is_followed[waits.waits] | (waits.waits % _QUEUE_STRIDE == 0)
    delays = np.minimum(ends[waits.waits] - queues.ends[waits.awaited], 0)
    for link, own in ((Link.HOST_WAIT, ~is_queue), (Link.FULL_QUEUE, is_queue & is_kept)):
        builder.add_edges(
            Edges.of(exits[waits.awaited[own]], handles[waits.waits[own]], delays[own], link, waits.is_guessed[own])
        )


def _add_possible_waits(
    builder: Builder,
    rank: RankRecords,
    chain: int,
    chains: Integers,
    handed: Integers,
    entries: Integers,
    exits: Integers,
) -> None:
    """Add the edges that only the high end of a range uses: a queue that could fill, and a host that was not traced."""
    queues = rank.queues
    for lane in queues.lanes:
        launched = lane.first + np.flatnonzero(np.diff(queues.launches[lane.positions], prepend=NONE) != 0)
        older, newer = launched[: -QUEUE_DEPTH : QUEUE_DEPTH // 4], launched[QUEUE_DEPTH :: QUEUE_DEPTH // 4]
        kept = queues.ends[older] <= handed[newer]
        rows = queues.launches[newer[kept]]
        moments = builder.add_moments(chains[rows], handed[newer[kept]], rank.host.calls.starts[rows] - 1)
        builder.add_edges(Edges.of(exits[older[kept]], moments, 0, Link.FULL_QUEUE, Doubt.POSSIBLE))
    if len(queues) and not len(rank.host.calls):
        late = np.flatnonzero(queues.starts - np.roll(queues.ends, 1) >= LAUNCH_LATENCY_NS)
        opens = queues.starts.min(keepdims=True)
        anchors = np.repeat(builder.add_moments(chain, opens), len(late))
        builder.add_edges(Edges.of(anchors, entries[late], queues.starts[late] - opens, Link.LAUNCH, Doubt.POSSIBLE))


def _pace_helpers(builder: Builder, rank: RankRecords, teams: list[Team], first_chain: int, chains: Integers) -> None:
    """A helper's pauses end when its leader gets as far as it had in the recording."""
    calls = rank.host.calls
    for place, team in enumerate(teams):
        if team.leader is not None:
            own = np.flatnonzero(chains == first_chain + place)
            own = own[np.argsort(calls.starts[own], kind="stable")]
            resumes = calls.starts[own]
            stopped = np.append(calls.starts.min(), np.maximum.accumulate(calls.ends[own])[:-1])
            is_pause = resumes - stopped >= _HELPER_PAUSE_NS
            ends = builder.add_waits(first_chain + place, stopped[is_pause], resumes[is_pause])
            builder.add_edges(
                Edges.of(builder.add_moments(first_chain + team.leader, resumes[is_pause]), ends, 0, Link.THREAD)
            )
