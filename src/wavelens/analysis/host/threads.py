"""The main thread of each rank, in a capture with no GPU work."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.draft import Draft
from wavelens.analysis.replay.tracks import Track, tracks
from wavelens.analysis.segments.segment import segments
from wavelens.analysis.timeline.host import HostThreads, Spans
from wavelens.analysis.timeline.work import NONE, GpuId
from wavelens.model.intervals import Integers, covered_before, groups, intersection, merged, parents

# Disjoint and ascending starts and ends.
Stretches = tuple[Integers, Integers]
# These operators only hold other work: a compilation, or a compiled function with all its Python.
_CONTAINERS = r"^(dynamo|entire_frame_compile|Torch-Compiled Region.*|TorchDynamo Cache Lookup)$|\(dynamo_timed\)"


@dataclass(frozen=True)
class HostThread:
    track: Track

    @property
    def host(self) -> HostThreads:
        return self.track.rank.records.host

    @property
    def id(self) -> GpuId:
        """What stands for it where ranks are told apart by their GPU."""
        return GpuId(**vars(self.host.rank), device=None)

    @property
    def steps(self) -> Stretches:
        """The steady steps, or else all the time in scope."""
        track = self.track
        if not len(track.step_starts):
            return track.starts, track.ends
        # Steps can touch, and rounding can make them overlap.
        return track.step_starts, np.minimum(track.step_stops, np.append(track.step_starts[1:], track.step_stops[-1]))

    def own(self, spans: Spans) -> Spans:
        return spans.select(np.isin(spans.threads, self.track.rank.teams[0].threads))

    @cached_property
    def operators(self) -> Spans:
        return self.own(self.host.operators)

    @cached_property
    def frames(self) -> Spans:
        return self.own(self.host.frames)

    @cached_property
    def outermost(self) -> Spans:
        """The operators that no other one called, in order. Those that a compiler runs while it traces are left out."""
        chores = self.own(self.host.chores)
        working = self.operators.select(~self.operators.named(_CONTAINERS))
        working = working.select(overlap_ns(union(chores.called("compiling")), working.starts, working.ends) == 0)
        found = working.select(parents(working.starts, working.ends) == NONE)
        return found.select(np.argsort(found.starts, kind="stable"))

    @cached_property
    def waits(self) -> Stretches:
        """Where it waited for other ranks, or for a transfer."""
        job = self.track.job
        place = [rank.first_chain for rank in job.ranks].index(self.track.rank.first_chain)
        some = [np.array([each.wait_starts, each.wait_ends])[:, each.ranks == place] for each in job.host_meetings]
        starts, ends = np.concatenate(some, axis=1)
        return merged(starts[ends > starts], ends[ends > starts])

    @cached_property
    def computing(self) -> Stretches:
        """Where it ran an operator, and did not wait in it."""
        return without(union(self.outermost), self.waits)

    def pace_steps(self, draft: Draft, factors: np.ndarray) -> None:
        """Make the operators of each step take so many times as long."""
        starts, ends, steps = intersection(*self.steps, *self.computing)
        # Steps with nearly the same factor share one change, which keeps a long recording quick to replay.
        for hundredths, rows in groups(np.rint(100 * factors).astype(np.int64)[steps]):
            draft.pace(self.track.chain, starts[rows], ends[rows], hundredths / 100)


@figure
def host_threads(analysis: Analysis) -> list[HostThread]:
    """Return those in scope. The list is empty if the capture has GPU work."""
    # A capture with no GPU work is never cut, so each thread is whole.
    first = segments(analysis)[0]
    return [] if first.cut else [HostThread(track) for track in tracks(first) if not track.gpu]


def union(*some: Spans) -> Stretches:
    joined = Spans.joined(list(some))
    return merged(joined.starts, joined.ends)


def overlap_ns(stretches: Stretches, starts: Integers, ends: Integers) -> Integers:
    """Return how much of each interval the stretches cover."""
    return covered_before(*stretches, ends) - covered_before(*stretches, starts)


def without(stretches: Stretches, holes: Stretches) -> Stretches:
    limits = np.iinfo(np.int64)
    return intersection(*stretches, np.append(limits.min, holes[1]), np.append(holes[0], limits.max))[:2]
