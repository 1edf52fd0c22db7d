"""The changes that a user can ask about: `--scale`, `--balance` and `--graphs`."""

import difflib
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from wavelens.analysis.figures import Analysis, figure, remembered
from wavelens.analysis.host.threads import host_threads, overlap_ns
from wavelens.analysis.ranks.collectives import all_collectives
from wavelens.analysis.ranks.operations import operation_named
from wavelens.analysis.replay.draft import Draft
from wavelens.analysis.replay.job import Job, job_of
from wavelens.analysis.replay.launches import GpuNodes, RankNodes
from wavelens.analysis.replay.transfers import medians
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.host import CallKind, Spans, picked, spans_by_rank
from wavelens.analysis.timeline.work import COMPUTE, COPY_KINDS, GpuId, Work
from wavelens.model.categories import CATEGORIES
from wavelens.model.database import Database, literal
from wavelens.model.intervals import Integers, is_among, is_inside, merged
from wavelens.runtime.errors import UsageError
from wavelens.runtime.text import shortened, some_of

# What PyTorch's traces call each kind of copy, so that either name matches.
_COPY_NAMES = ("Memset", "Memcpy HtoD", "Memcpy DtoH", "Memcpy DtoD", "Memcpy HtoH", "Memcpy")
GRAPH_LAUNCH_NS = 10_000
# Between two launches, a longer stretch than this, and than ten usual ones, is work of its own.
PAUSE_NS = 200_000
# A launch or an operator that takes longer than this is loading, tuning or compiling, which no graph spares.
_SET_UP_NS = 2_000_000


@dataclass(frozen=True)
class Scale:
    """Whatever has `text` in its name, or as its category or collective operation, takes `factor` times as long."""

    text: str
    factor: float
    # Where a capture records no ranks, this is a device.
    rank: int | None = None
    # It is the GPU work that such ranges launched which changes, and not their own host time.
    is_launched: bool = False
    minds_case: bool = True

    @property
    def category(self) -> str | None:
        """A user who reads "GEMM" in a report means those kernels, though AMD's are not called so."""
        return next((each for each in CATEGORIES if each.lower() == self.text.lower() and not self.is_launched), None)

    def apply(self, draft: Draft) -> None:
        found = self._find(draft.segment, draft.job)
        for nodes in (found.kernels, found.copies, found.on_host):
            draft.lengths[nodes] *= self.factor
            if not self.factor:
                draft.drop_meetings(nodes)
        for rank, spans in found.ranges:
            for chain, starts, ends in rank.by_chain(spans):
                draft.pace(chain, starts, ends, self.factor)
                if not self.factor:
                    draft.drop_waits(chain, starts, ends)

    def matched(self, analysis: Analysis) -> tuple["Scale", Counter[str]]:
        """Return it as it matches, and how many of what. Letter case counts only if that leaves a match."""
        for scale in (self, replace(self, minds_case=False)):
            if counts := sum(in_segments(analysis, scale._counts, ignore_scope=True), Counter[str]()):
                return scale, counts
        raise UsageError(self._why_unmatched(analysis))

    def _counts(self, segment: Segment) -> Counter[str]:
        job = job_of(segment)
        assert job
        found, is_own = self._find(segment, job), np.zeros(job.host.first, bool)
        for gpu in job.gpus:
            is_own[gpu.nodes] = gpu.records.own.holds(gpu.records.work.starts)
        ranges = sum(rank.records.own.holds(spans.starts).sum() for rank, spans in found.ranges)
        counts = {"kernel": is_own[found.kernels].sum(), "copy": is_own[found.copies].sum(), "host range": ranges}
        return Counter({noun: int(count) for noun, count in counts.items()})

    def _find(self, segment: Segment, job: Job) -> "_Matches":
        def are_named(names: list[str]) -> np.ndarray:
            return np.array(
                [self.text in name if self.minds_case else self.text.lower() in name.lower() for name in names], bool
            )

        text = literal(self.text)
        condition = f"contains(name, {text})" if self.minds_case else f"contains(lower(name), lower({text}))"
        # They are fetched once, since a what-if replays its changes several times.
        layers = remembered(
            segment.computed,
            condition,
            lambda: [spans_by_rank(segment.database.whole, each, condition) for each in ("host_calls", "ranges")],
        )
        ranges = [
            (rank, spans)
            for rank in job.ranks
            if (some := [layer[rank.records.host.rank] for layer in layers if rank.records.host.rank in layer])
            and len(spans := self._on_chosen_threads(job, rank, Spans.joined(some)))
        ]
        nothing = np.zeros(0, np.int64)
        if self.is_launched:
            return _Matches(np.concatenate([nothing, *(_launched_in(*each) for each in ranges)]), nothing, nothing, [])
        kernels, copies = [nothing], [nothing]
        is_named = are_named(_names_by_code(job.gpus[0].records.work) if job.gpus else [])
        known = job.gpus[0].records.work.kernels if job.gpus else []
        is_named[: len(known)] |= np.array([each.category == self.category for each in known], bool)
        transfers = _ids_of_operation(segment.analysis.database.whole, operation_named(self.text))
        for gpu in (gpu for gpu in job.gpus if self.rank in (None, _number_of(gpu))):
            codes = gpu.records.work.codes
            kernels.append(gpu.nodes[(is_named[codes] | is_among(gpu.records.work.ids, transfers)) & (codes >= 0)])
            copies.append(gpu.nodes[is_named[codes] & (codes < 0)])
        on_host = job.transfers.on_host[are_named(job.transfers.host_names)]
        return _Matches(np.concatenate(kernels), np.concatenate(copies), on_host, ranges)

    def _on_chosen_threads(self, job: Job, rank: RankNodes, spans: Spans) -> Spans:
        if self.rank in (None, rank.records.host.rank.rank):
            return spans
        chains = [gpu.chain for gpu in job.gpus if gpu.rank is rank and _number_of(gpu) == self.rank]
        return spans.select(np.isin(rank.chains_of(spans.threads), chains))

    def _why_unmatched(self, analysis: Analysis) -> str:
        known = sorted(set[int]().union(*in_segments(analysis, _numbers, ignore_scope=True)))
        if self.rank is not None and self.rank not in known:
            return f"The capture has no rank {self.rank}. It has {some_of(list(map(str, known)), 16) or 'none'}."
        what = (
            "operator, marker or frame that launched work"
            if self.is_launched
            else "kernel, copy, call, operator, marker or frame"
        )
        near = "; ".join(_near_matches(analysis.database.whole, self.text))
        where = "" if self.rank is None else f" of rank {self.rank}"
        return f"No {what}{where} has {shortened(self.text, 100)!r} in its name. The nearest names: {near or 'none'}."


@dataclass(frozen=True)
class _Matches:
    """What a `Scale` changes."""

    # Nodes of the graph. Those on the host are Gloo's transfers.
    kernels: Integers
    copies: Integers
    on_host: Integers
    ranges: list[tuple[RankNodes, Spans]]


def _ids_of_operation(database: Database, operation: str | None) -> Integers:
    """Return them sorted. One NCCL kernel runs many operations, so its name does not tell."""
    if not operation or not (found := all_collectives(database)) or operation not in found.operations:
        return np.zeros(0, np.int64)
    return np.sort(found.ids[found.operation == found.operations.index(operation)])


def _number_of(gpu: GpuNodes) -> int | None:
    """Return its rank, or else its device."""
    own = gpu.records.work.gpu
    return own.device if own.rank is None else own.rank


def _numbers(segment: Segment) -> set[int]:
    job = job_of(segment)
    assert job
    numbers = (*map(_number_of, job.gpus), *(rank.records.host.rank.rank for rank in job.ranks))
    return {number for number in numbers if number is not None}


def _names_by_code(work: Work) -> list[str]:
    """Return a list that `Work.codes` can index, with all that each kind of work is called."""
    copies = [
        f"{name}\n{kind}\n{kind.replace('_', ' ')}\ncopy\ncopies"
        for name, kind in zip(_COPY_NAMES, COPY_KINDS, strict=True)
    ]
    return [*(f"{each.kernel}\n{each.label}" for each in work.kernels), *reversed(copies)]


def _launched_in(rank: RankNodes, spans: Spans) -> Integers:
    """Return the nodes of the GPU work that was launched inside some host ranges."""
    calls = rank.records.host.calls
    is_under, chains = np.zeros(len(calls), bool), rank.chains_of(calls.threads)
    middles = calls.starts + (calls.ends - calls.starts) // 2
    for chain, starts, ends in rank.by_chain(spans):
        is_under[chains == chain] = is_inside(starts, ends, middles[chains == chain])
    return np.asarray(rank.exits[picked(is_under, rank.records.queues.launches, False).astype(bool)])


def _near_matches(database: Database, text: str) -> list[str]:
    names = database.column(
        """SELECT label FROM kernels UNION ALL (
           SELECT name FROM (SELECT name, duration_ns FROM ranges UNION ALL SELECT name, duration_ns FROM host_calls)
           WHERE name NOT NULL GROUP BY name ORDER BY sum(duration_ns) DESC LIMIT 5000)"""
    )
    wanted = text.lower()[:100]

    def likeness(name: str) -> float:
        shared = sum(
            block.size
            for block in difflib.SequenceMatcher(None, wanted, name.lower()[:200]).get_matching_blocks()
            if block.size > 1
        )
        return shared - len(name) / 1000

    return [shortened(name, 80) for name in sorted(names, key=likeness, reverse=True)[:5]]


@dataclass(frozen=True)
class MeanCompute:
    """Each kernel that computes takes its mean time: over all GPUs, or on each GPU by itself.

    Where there is no GPU work, the operators of each step together take their mean time.
    """

    is_per_gpu: bool = False

    def apply(self, draft: Draft) -> None:
        threads = host_threads(draft.segment.analysis)
        times = [overlap_ns(thread.computing, *thread.steps) for thread in threads]
        for thread, own in zip(threads, times, strict=True):
            thread.pace_steps(draft, np.concatenate([own] if self.is_per_gpu else times).mean() / np.maximum(own, 1))
        whole = _compute_sums(draft.segment.analysis)
        for gpus in filter(None, [[gpu] for gpu in draft.job.gpus] if self.is_per_gpu else [draft.job.gpus]):
            nodes, codes = map(
                np.concatenate, zip(*(_computing(draft.job, gpu, Stretch()) for gpu in gpus), strict=True)
            )
            ns, counts = whole[gpus[0].records.work.gpu] if self.is_per_gpu else np.sum(list(whole.values()), axis=0)
            # Whatever earlier changes did to a kernel's time, they also do to its mean.
            now, then = (np.bincount(codes, each[nodes]) + 1 for each in (draft.lengths, draft.job.graph.lengths))
            draft.lengths[nodes] = (ns / np.maximum(counts, 1))[codes] * (now / then)[codes]


def _computing(job: Job, gpu: GpuNodes, own: Stretch) -> tuple[np.ndarray, np.ndarray]:
    work = gpu.records.work
    kept = (work.kinds == COMPUTE) & (work.codes >= 0) & ~job.is_lead_in[gpu.nodes] & own.holds(work.starts)
    return gpu.nodes[kept], work.codes[kept]


@figure
def _compute_sums(analysis: Analysis) -> dict[GpuId, np.ndarray]:
    """For each GPU, return two rows: each kernel's time, and its number of dispatches."""
    totals: dict[GpuId, np.ndarray] = {}

    def add(segment: Segment) -> None:
        job = job_of(segment)
        assert job
        for gpu in job.gpus:
            (nodes, codes), work = _computing(job, gpu, gpu.records.own), gpu.records.work
            sums = [np.bincount(codes, weights, len(work.kernels)) for weights in (job.graph.lengths[nodes], None)]
            totals[work.gpu] = totals.get(work.gpu, 0) + np.array(sums)

    in_segments(analysis, add, ignore_scope=True)
    return totals


@dataclass(frozen=True)
class MedianTransfers:
    """Each transfer takes the median time of its kind."""

    # Only those change that are known to be slower than their like.
    only_slower: bool = False

    def apply(self, draft: Draft) -> None:
        transfers = draft.job.transfers
        chosen = transfers.is_comparable | (not self.only_slower)
        nodes, kinds = transfers.nodes[chosen], transfers.kinds[chosen]
        # Whatever earlier changes did to a kind's time, they also do to its median.
        now, then = (medians(lengths[nodes], kinds) + 1 for lengths in (draft.lengths, draft.job.graph.lengths))
        usual = (transfers.comparable_ns if self.only_slower else transfers.median_ns)[chosen] * now / then
        draft.lengths[nodes] = np.minimum(usual, draft.lengths[nodes]) if self.only_slower else usual


@dataclass(frozen=True)
class Graphs:
    """Each run of launches becomes one graph launch. Other host work, and blocking calls, stay as they are."""

    def apply(self, draft: Draft) -> None:
        for rank in draft.job.ranks:
            self._on_rank(draft, rank)

    def _on_rank(self, draft: Draft, rank: RankNodes) -> None:
        host, threads = draft.job.host, rank.records.host
        order = np.argsort(rank.launch_nodes)
        calls, nodes = rank.launching[order], rank.launch_nodes[order] - host.first
        # A launch's node holds the host time since the moment before it, which inside a run is the last launch.
        since_ns = draft.job.graph.lengths[host.first :][nodes]
        follows = np.diff(nodes, prepend=nodes[:1]) == 1
        pause_ns = max(PAUSE_NS, 10 * np.median(since_ns[follows])) if follows.any() else 0
        continues_run = follows & (since_ns < pause_ns)
        is_kernel = ((threads.call_kinds == CallKind.LAUNCH) & ~threads.calls.named("Graph"))[calls]
        # The time between a run's launches goes. So do its first and last launch, with the operators around them.
        inner = nodes[continues_run]
        outer = threads.calls.select(calls[is_kernel & ~(continues_run & np.roll(continues_run, -1))])
        for chain, starts, ends in rank.by_chain(outer):
            operators = threads.operators.select(rank.chains_of(threads.operators.threads) == chain)
            is_around = np.searchsorted(starts, operators.ends) > np.searchsorted(starts, operators.starts)
            starts, ends = np.append(starts, operators.starts[is_around]), np.append(ends, operators.ends[is_around])
            is_brief = ends - starts < max(pause_ns, _SET_UP_NS)
            own = inner[(inner >= host.bounds[chain]) & (inner < host.bounds[chain + 1])]
            between_starts, between_ends = merged(host.times[own - 1], host.times[own])
            removed = merged(np.append(starts[is_brief], between_starts), np.append(ends[is_brief], between_ends))
            draft.pace(chain, *removed, 0)
        opens_run = is_kernel & ~continues_run
        draft.extra_host_ns[nodes[opens_run]] += np.minimum(GRAPH_LAUNCH_NS, since_ns[opens_run])
