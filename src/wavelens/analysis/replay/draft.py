"""A job's lengths and edges while changes are made to them."""

from collections import defaultdict
from typing import Protocol

import numpy as np

from wavelens.analysis.replay.graph import Link
from wavelens.analysis.replay.job import Job
from wavelens.analysis.segments.segment import Segment
from wavelens.model.intervals import Integers, covered_before, is_inside


class Change(Protocol):
    def apply(self, draft: "Draft") -> None: ...


class Draft:
    def __init__(self, segment: Segment, job: Job) -> None:
        self.segment, self.job = segment, job
        # Changes edit the lengths of GPU work here, and those of host time through `pace`.
        self.lengths = job.graph.lengths.astype(float)
        # Some nodes, and the factor for what their delays have beyond the usual gap.
        self.shorter_gaps: list[tuple[Integers, int, float]] = []
        self.is_off = np.zeros(len(job.graph.edges.sources), bool)
        # Added to the host's nodes once they are paced.
        self.extra_host_ns = np.zeros(len(job.host.times))
        self._paces: defaultdict[int, list[tuple[Integers, Integers, float]]] = defaultdict(list)

    def pace(self, chain: int, starts: Integers, ends: Integers, factor: float) -> None:
        """Make the host's own work in some disjoint, ascending stretches take `factor` times as long."""
        if len(starts):
            self._paces[chain].append((starts, ends, factor))

    def drop_waits(self, chain: int, starts: Integers, ends: Integers) -> None:
        """Let the host go on without waiting, wherever it began to wait in these stretches."""
        host, edges = self.job.host, self.job.graph.edges
        own = host.of_chain(chain)
        rows = slice(*np.searchsorted(edges.targets, [host.first + own.start, host.first + own.stop]))
        began = host.times[edges.targets[rows] - host.first - 1]
        self.is_off[rows] |= is_inside(starts, ends, began) & (edges.links[rows] != Link.FULL_QUEUE)

    def drop_meetings(self, nodes: Integers) -> None:
        """Let the collectives and messages among these nodes end without waiting for other ranks."""
        edges = self.job.graph.edges
        rows = np.flatnonzero((edges.links == Link.COLLECTIVE) | (edges.links == Link.MESSAGE))
        # On a GPU, the node before a collective's is its arrival, which other ranks' edges also lead to.
        arrivals = np.intersect1d(nodes, self.job.transfers.nodes) - 1
        self.is_off[rows] |= np.isin(edges.targets[rows], np.append(nodes, arrivals))

    def paced(self, chain: int, times: Integers) -> np.ndarray:
        """Return how much changed host time a chain has spent by each recorded moment, waits included."""
        passed = (times - self.job.host.times[self.job.host.bounds[chain]]).astype(float)
        if not (paces := self._paces.get(chain)):
            return np.asarray(passed)
        starts, ends, factor = paces[0]
        if len(paces) == 1:
            return np.asarray(passed - (1 - factor) * covered_before(starts, ends, times))
        cuts = np.sort(np.concatenate([edges for starts, ends, _ in paces for edges in (starts, ends)]))
        factors = np.ones(len(cuts) - 1)
        for starts, ends, factor in paces:
            factors[is_inside(starts, ends, cuts[:-1])] *= factor
        saved = np.append(0, np.cumsum(np.diff(cuts) * (1 - factors)))
        return np.asarray(passed - np.interp(times - cuts[0], cuts - cuts[0], saved))

    def finished_lengths(self, is_kept: np.ndarray) -> Integers:
        """Return every node's new length, and end the editing. Those in `is_kept` stay as they were recorded."""
        host, lengths, extra_ns = self.job.host, self.lengths, self.extra_host_ns
        del self.lengths, self.extra_host_ns
        on_host = lengths[host.first :]
        for chain in self._paces:
            at_nodes = self.paced(chain, host.times[rows := host.of_chain(chain)])
            on_host[rows] = np.diff(at_nodes, prepend=at_nodes[0]) * ~host.is_waiting[rows]
        # Taking the profiler's cost out never leaves less than a tenth.
        np.maximum(on_host + extra_ns, on_host / 10, out=on_host)
        np.copyto(lengths, self.job.graph.lengths, where=is_kept)
        return np.asarray(np.rint(lengths, out=lengths), np.int64)

    def finished_delays(self, is_kept: np.ndarray) -> Integers:
        delays = self.job.graph.delays.copy() if self.shorter_gaps else self.job.graph.delays
        for nodes, usual_ns, factor in self.shorter_gaps:
            own = nodes[~is_kept[nodes]]
            delays[own] -= np.rint(np.maximum(delays[own] - usual_ns, 0) * (1 - factor)).astype(np.int64)
        return delays
