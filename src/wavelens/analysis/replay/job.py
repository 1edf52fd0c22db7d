"""Build the graph of one segment of a capture: every rank, on one clock."""

from dataclasses import dataclass, replace

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.ranks.clocks import zeros_of
from wavelens.analysis.ranks.collectives import Collectives, all_collectives
from wavelens.analysis.ranks.meetings import Meetings, all_meetings
from wavelens.analysis.ranks.waiting import offsets_from
from wavelens.analysis.replay.barriers import unrecorded_barriers
from wavelens.analysis.replay.builder import Builder, HostNodes
from wavelens.analysis.replay.graph import Edges, Graph, Link
from wavelens.analysis.replay.host_meetings import HostMeetings, MainThread, gloo_meetings
from wavelens.analysis.replay.launches import GpuNodes, RankNodes, add_rank, gpu_nodes
from wavelens.analysis.replay.paid_once import lead_in_nodes, start_up_nodes, start_up_of
from wavelens.analysis.replay.silent_waits import SilentWaits, silent_waits
from wavelens.analysis.replay.threads import Team, teams_of
from wavelens.analysis.replay.transfers import (
    Transfers,
    add_host_meetings,
    add_meetings,
    collective_positions,
    transfers_on_gpus,
)
from wavelens.analysis.segments.segment import Segment
from wavelens.analysis.timeline.host import NO_SPANS, spans_by_rank
from wavelens.analysis.timeline.records import RankRecords, rank_records
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, groups


@dataclass(frozen=True)
class Job:
    graph: Graph
    host: HostNodes
    ranks: list[RankNodes]
    gpus: list[GpuNodes]
    transfers: Transfers
    # For each node. No change touches the lead-in, and a finding's fix does not touch start-up either.
    is_lead_in: np.ndarray
    is_start_up: np.ndarray
    # The kinds of edge that were not recorded, in words.
    inferred: list[str]
    # Where hosts meet, with indexes into `ranks`.
    host_meetings: tuple[HostMeetings, ...]


@figure
def job_of(segment: Segment) -> Job | None:
    """Return None for a capture with nothing timed."""
    if not (records := rank_records(segment)):
        return None
    teams = [teams_of(rank.host, _active_threads(rank)) for rank in records]
    # Collectives are few, and are matched over the whole capture.
    analysis = segment.analysis
    collectives, meetings = all_collectives(analysis.database.whole), all_meetings(analysis.database.whole)
    gloo = spans_by_rank(segment.database.whole, "ranges", "starts_with(name, 'gloo:')")
    silent = [silent_waits(rank.queues) for rank in records]
    threads = [
        MainThread(rank.host, some[0].threads, waits.spans, segment.loaded(rank.host.rank))
        for rank, some, waits in zip(records, teams, silent, strict=True)
        if gloo or len(records) > 1
    ]
    on_host, links = gloo_meetings([gloo.get(rank.host.rank, NO_SPANS) for rank in records], threads)
    offsets = {records[place].host.rank: offset for place, offset in offsets_from(links).items()}
    offsets |= meetings.offsets_ns if meetings else {}
    # A segment is too short to tell whose clock is another, except where Gloo shows it.
    settled = segment.cut.zeros if segment.cut and not links else {}
    extents = {rank.host.rank: rank.extent_ns for rank in records}
    zeros = zeros_of(extents, settled or offsets, are_settled=bool(settled))

    builder, ranks = Builder(), []
    rows_by_gpu = {gpu: collectives.rows_of(at) for at, gpu in enumerate(collectives.gpus)} if collectives else {}
    exits = np.zeros(len(collectives.gpu) if collectives else 0, np.int64)
    first_chain = 0
    for rank, some, zero, waits in zip(records, teams, zeros.tolist(), silent, strict=True):
        lengths = rank.queues.ends - rank.queues.starts
        positions, rows = collective_positions(rank, collectives, rows_by_gpu)
        if meetings:
            lengths[positions] = meetings.transfers[rows]
        _add_landmarks(builder, rank, some, first_chain, np.concatenate(start_up_of(segment, rank)))
        ranks.append(add_rank(builder, rank, some, first_chain, zero, lengths))
        _add_silent_waits(builder, ranks[-1], waits)
        exits[rows] = ranks[-1].exits[positions]
        first_chain += len(some)
    if meetings:
        add_meetings(builder, meetings, exits)
    mains = np.array([rank.first_chain for rank in ranks])
    host_transfers = add_host_meetings(builder, on_host, mains, Link.COLLECTIVE)
    barriers = _barriers(records, threads, zeros, on_host, collectives)
    add_host_meetings(builder, barriers, mains, Link.BARRIER)

    graph, host = builder.build(np.repeat(zeros, list(map(len, teams))))
    ranks = [replace(rank, launch_nodes=builder.nodes(rank.launch_nodes)) for rank in ranks]
    gpus = [gpu for rank in ranks for gpu in gpu_nodes(rank)]
    return Job(
        graph,
        host,
        ranks,
        gpus,
        Transfers(*transfers_on_gpus(analysis.database.whole, exits), host_transfers, on_host.names),
        lead_in_nodes(len(graph.lengths), gpus),
        start_up_nodes(segment, host, ranks, gpus),
        _inferred_edges(analysis, ranks, silent, meetings, on_host, barriers),
        (on_host, barriers),
    )


def _barriers(
    records: list[RankRecords],
    threads: list[MainThread],
    zeros: Integers,
    on_host: HostMeetings,
    collectives: Collectives | None,
) -> HostMeetings:
    is_one_job = len(records) > 1 and len({rank.host.rank.run for rank in records}) == 1
    # A job that meets only through Gloo has all its barriers recorded.
    if not is_one_job or (on_host.names and not any(rank.gpus for rank in records)):
        return unrecorded_barriers([], zeros[:0], on_host, [])
    return unrecorded_barriers(threads, zeros, on_host, _process_groups(collectives, records) if collectives else [])


def _inferred_edges(
    analysis: Analysis,
    ranks: list[RankNodes],
    silent: list[SilentWaits],
    meetings: Meetings | None,
    on_host: HostMeetings,
    barriers: HostMeetings,
) -> list[str]:
    teams = [team for rank in ranks for team in rank.teams]
    has_gpus = any(rank.records.gpus for rank in ranks)
    inferred = {
        "waits between streams": any(rank.has_inferred_waits for rank in ranks),
        "what blocking calls wait for": any(rank.records.has_inferred_host_waits for rank in ranks),
        "hand-overs between host threads": any(len(team.threads) > 1 or team.leader is not None for team in teams),
        "waits for a full launch queue": any(rank.records.waits.is_full_queue.any() for rank in ranks),
        "waits of the host that no call shows": any(len(each.awaited) for each in silent),
        "the peers of messages": bool(meetings and meetings.has_guessed_peers),
        "waits for Gloo": bool(on_host.names),
        "barriers on the host": any(
            rank.records.own.holds(barriers.arrivals[barriers.ranks == place]).any() for place, rank in enumerate(ranks)
        ),
        "launches, since no host calls were recorded": has_gpus and not analysis.database.has_rows("host_calls"),
    }
    return [words for words, is_so in inferred.items() if is_so]


def _active_threads(rank: RankRecords) -> Integers:
    """Return the threads that launch work or wait for it."""
    is_active = np.zeros(len(rank.host.calls) + 1, bool)
    is_active[rank.queues.launches] = is_active[rank.waits.calls] = True
    threads = rank.host.calls.threads[is_active[:-1]]
    return np.unique(threads[np.diff(threads, prepend=NONE) != 0])


def _process_groups(collectives: Collectives, records: list[RankRecords]) -> list[Integers]:
    """Return each group's members, as indexes into `records`."""
    places = {rank.host.rank: place for place, rank in enumerate(records)}
    owners = np.array([places.get(gpu.owner, 0) for gpu in collectives.gpus])[collectives.gpu]
    return [np.unique(owners[rows]) for _, rows in groups(collectives.group)]


def _add_landmarks(builder: Builder, rank: RankRecords, teams: list[Team], first_chain: int, others: Integers) -> None:
    """Give the host's chains nodes at the moments that predictions are measured between."""
    steps = rank.host.steps
    for place, team in enumerate(teams):
        own = np.isin(steps.threads, team.threads)
        edges = np.append(others, rank.extent_ns) if team.leader is None else rank.extent_ns[1:]
        builder.add_moments(first_chain + place, np.concatenate([edges, steps.starts[own], steps.ends[own]]))


def _add_silent_waits(builder: Builder, rank: RankNodes, waits: SilentWaits) -> None:
    ends = builder.add_waits(rank.chains_of(waits.spans.threads), waits.spans.starts, waits.spans.ends)
    delays = waits.spans.ends - rank.records.queues.ends[waits.awaited]
    builder.add_edges(Edges.of(rank.exits[waits.awaited], ends, delays, Link.HOST_WAIT))
