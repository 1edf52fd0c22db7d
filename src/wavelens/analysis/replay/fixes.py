"""The changes that stand for the fixes which findings advise."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import remembered
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.replay.changes import PAUSE_NS
from wavelens.analysis.replay.draft import Draft
from wavelens.analysis.replay.graph import Link
from wavelens.analysis.timeline.fusion import absorbed_rows
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.host import CallKind, Spans
from wavelens.analysis.timeline.idle import LONG_PIECE_NS
from wavelens.analysis.timeline.range_names import Chore
from wavelens.analysis.timeline.work import COMMUNICATION, COMPUTE, NONE, GpuId, RankId
from wavelens.model.intervals import Integers, distinct_sorted, innermost, intersection, is_among, merged


@dataclass(frozen=True)
class FasterKernels:
    """Some dispatches take a fraction of their time. Of several fixes to one dispatch, the best counts."""

    # A query of their `id`, `start_ns` and `factor`. They can be too many to hold.
    query: str

    def apply(self, draft: Draft) -> None:
        if draft.job.gpus:
            nodes, factors = remembered(draft.segment.computed, self.query, lambda: self._factors(draft))
            draft.lengths[nodes] = np.minimum(draft.lengths[nodes], draft.job.graph.lengths[nodes] * factors)

    def _factors(self, draft: Draft) -> tuple[Integers, np.ndarray]:
        works = [gpu.records.work for gpu in draft.job.gpus]
        first, last = min(work.starts[0] for work in works), max(work.starts[-1] for work in works)
        ids, factors = draft.segment.analysis.database.arrays(
            f"SELECT id::INTEGER, factor FROM ({self.query}) WHERE start_ns BETWEEN {first} AND {last}"
        )
        loaded = np.concatenate([np.where(work.codes >= 0, work.ids, NONE) for work in works])
        _, rows, chosen = np.intersect1d(loaded, ids, return_indices=True)
        return np.concatenate([gpu.nodes for gpu in draft.job.gpus])[rows], factors[chosen]


@dataclass(frozen=True)
class WithoutCalls:
    """These operators' calls, by their ids in `ranges`, take no time on the host."""

    ids: Integers

    def apply(self, draft: Draft) -> None:
        ids = np.sort(self.ids)
        for rank in draft.job.ranks:
            operators = rank.records.host.operators
            for chain, starts, ends in rank.by_chain(operators.select(is_among(operators.ids, ids))):
                draft.pace(chain, starts, ends, 0)


@dataclass(frozen=True)
class Fused:
    """Of each recurring run of small kernels, only the longest is launched and runs."""

    def apply(self, draft: Draft) -> None:
        host, recorded = draft.job.host, draft.job.graph.lengths
        for gpu in draft.job.gpus:
            rows, rank = absorbed_rows(gpu.records.work), gpu.rank
            draft.lengths[gpu.nodes[rows]] = 0
            short = gpu.nodes[rows][draft.job.graph.delays[gpu.nodes[rows]] < LAUNCH_LATENCY_NS]
            draft.shorter_gaps.append((short, 0, 0))
            # A graph's launch stays, since it also serves other kernels.
            owned = np.bincount(gpu.records.launches + 1, minlength=len(rank.records.host.calls) + 1)[1:]
            is_gone = np.isin(rank.launching, gpu.records.launches[rows]) & (owned[rank.launching] == 1)
            nodes = rank.launch_nodes[is_gone & (recorded[rank.launch_nodes] < PAUSE_NS)]
            draft.extra_host_ns[nodes - host.first] -= recorded[nodes]


@dataclass(frozen=True)
class Hidden:
    """All work of one kind, copies or communication, takes no time."""

    kind: int

    def apply(self, draft: Draft) -> None:
        for gpu in draft.job.gpus:
            draft.lengths[gpu.nodes[gpu.records.work.kinds == self.kind]] = 0
        if self.kind == COMMUNICATION and not draft.job.gpus:
            draft.lengths[draft.job.transfers.on_host] = 0


@dataclass(frozen=True)
class WithoutCopies:
    """These copies, by id, are never made."""

    ids: Integers

    def apply(self, draft: Draft) -> None:
        ids = np.sort(self.ids)
        for gpu in draft.job.gpus:
            nodes = gpu.nodes[(gpu.records.work.codes < 0) & is_among(gpu.records.work.ids, ids)]
            draft.lengths[nodes] = 0
            draft.shorter_gaps.append((nodes, 0, 0))


@dataclass(frozen=True)
class Unlinked:
    """Nothing waits on edges of these kinds."""

    links: tuple[Link, ...]

    def apply(self, draft: Draft) -> None:
        draft.is_off |= np.isin(draft.job.graph.edges.links, self.links)


@dataclass(frozen=True)
class NoSyncs:
    """The calls that wait for the GPU are gone. Frees are not among them."""

    # A rank that stays as it is, unless it is the only one.
    spared: RankId | None = None

    def apply(self, draft: Draft) -> None:
        for rank in [rank for rank in draft.job.ranks if rank.records.host.rank != self.spared] or draft.job.ranks:
            host, waits = rank.records.host, rank.records.waits
            own = ~waits.is_full_queue & (host.call_kinds[waits.calls] != CallKind.ALLOCATION)
            calls = host.calls.select(waits.calls[own])
            polled = Spans(calls.ids, calls.threads, calls.codes, waits.starts[own], calls.ends, calls.names)
            for chain, starts, ends in rank.by_chain(polled):
                draft.drop_waits(chain, starts, ends)
                draft.pace(chain, starts, ends, 0)
            # A call that also launches work would still have to do that.
            for chain, starts, ends in rank.by_chain(calls.select(~np.isin(waits.calls[own], rank.launching))):
                draft.pace(chain, starts, ends, 0)


@dataclass(frozen=True)
class NoAllocations:
    """Allocations and frees take no time, and wait for nothing."""

    def apply(self, draft: Draft) -> None:
        for rank in draft.job.ranks:
            host = rank.records.host
            for chain, starts, ends in rank.by_chain(host.calls.select(host.call_kinds == CallKind.ALLOCATION)):
                draft.pace(chain, starts, ends, 0)
                draft.drop_waits(chain, starts, ends)


@dataclass(frozen=True)
class NoChore:
    """A chore, such as loading data, takes none of the launching thread's time."""

    chore: Chore

    def apply(self, draft: Draft) -> None:
        for rank in draft.job.ranks:
            chores = rank.records.host.chores
            for chain, starts, ends in rank.by_chain(chores.select(chores.codes == self.chore)):
                draft.pace(chain, starts, ends, 0)


@dataclass(frozen=True)
class LessHostTime:
    """The calls or operators of one name take no time."""

    name: str

    def apply(self, draft: Draft) -> None:
        for rank in draft.job.ranks:
            for layer in (rank.records.host.calls, rank.records.host.operators):
                for chain, starts, ends in rank.by_chain(layer.called(self.name)):
                    draft.pace(chain, starts, ends, 0)


@dataclass(frozen=True)
class NoPauses:
    """The long stretches between launches are gone where the innermost of the named code is `own`.

    Code is named by its call, operator, marker, frame or chore. None stands for all code outside the named.
    """

    own: frozenset[str | None]
    spared: frozenset[str | Chore | None]

    def apply(self, draft: Draft) -> None:
        host = draft.job.host
        for rank in draft.job.ranks:
            threads = rank.records.host
            layers = threads.calls, threads.operators, threads.sources
            own = [layer.called(*self.own) for layer in layers]
            chores = np.isin(threads.chores.codes, [each for each in self.spared if isinstance(each, Chore)])
            spared = [threads.chores.select(chores), *(layer.called(*self.spared) for layer in layers)]
            named, own_count = Spans.joined([*own, *spared]), sum(map(len, own))
            for chain in rank.chains:
                times, spans = host.times[host.of_chain(chain)], named.select(rank.chains_of(named.threads) == chain)
                long = np.flatnonzero(draft.job.graph.lengths[host.first :][host.of_chain(chain)] >= LONG_PIECE_NS)
                edges = distinct_sorted(times[:1], times[-1:], spans.starts, spans.ends)
                around = innermost(spans.starts, spans.ends, edges[:-1], edges[1:])
                is_gone = np.append(spans.ids < own_count, None in self.own)[around]
                gone = merged(edges[:-1][is_gone], edges[1:][is_gone])
                draft.pace(chain, *intersection(*merged(times[long - 1], times[long]), *gone)[:2], 0)


@dataclass(frozen=True)
class FasterHost:
    """All host work takes `factor` of its time, or only that for one GPU. Without host calls, the gaps do."""

    factor: float = 0
    gpu: GpuId | None = None

    def apply(self, draft: Draft) -> None:
        job = draft.job
        gpus = [gpu for gpu in job.gpus if self.gpu in (None, gpu.records.work.gpu)]
        chains = {gpu.chain for gpu in gpus} if self.gpu else {chain for rank in job.ranks for chain in rank.chains}
        for chain in chains:
            rows = job.host.of_chain(chain)
            draft.pace(chain, job.host.times[rows][:1], job.host.times[rows][-1:], self.factor)
            if self.gpu:
                # Its host may also have begun late.
                draft.shorter_gaps.append((np.array([job.host.first + rows.start]), 0, self.factor))
        for gpu in gpus:
            entries = gpu.nodes - (gpu.records.work.kinds == COMMUNICATION)
            draft.shorter_gaps.append((entries[gpu.records.launches < 0], gpu.rank.usual_gap_ns, self.factor))


@dataclass(frozen=True)
class ScaledWork:
    """On each of these GPUs, or ranks without one, all work of one kind takes so many times as long."""

    kind: int
    factors: Mapping[GpuId, float]

    def apply(self, draft: Draft) -> None:
        for gpu in draft.job.gpus:
            draft.lengths[gpu.nodes[gpu.records.work.kinds == self.kind]] *= self.factors.get(gpu.records.work.gpu, 1)
        for thread in host_threads(draft.segment.analysis) if self.kind == COMPUTE else ():
            draft.pace(thread.track.chain, *thread.computing, self.factors.get(thread.id, 1))


@dataclass(frozen=True)
class NoProfiler:
    """Each operator costs the host this much less."""

    operator_ns: float

    def apply(self, draft: Draft) -> None:
        host = draft.job.host
        for rank in draft.job.ranks:
            operators = rank.records.host.operators
            chains = rank.chains_of(operators.threads)
            for chain in rank.chains:
                rows = host.of_chain(chain)
                begun = np.searchsorted(np.sort(operators.starts[chains == chain]), host.times[rows])
                draft.extra_host_ns[rows] -= self.operator_ns * np.diff(begun, prepend=begun[0])
