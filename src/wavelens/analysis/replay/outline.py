"""What is known of a whole job's graph, without its arrays."""

from dataclasses import dataclass, replace

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.graph import Link
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.steady import steady_states
from wavelens.analysis.timeline.work import GpuId, RankId
from wavelens.model.intervals import Integers


@dataclass(frozen=True)
class TrackOutline:
    """As recorded: its time in scope from first to last, and its steady steps."""

    start_ns: int
    end_ns: int
    step_starts: Integers
    step_stops: Integers

    def with_steps(self, rows: Integers) -> "TrackOutline":
        return replace(self, step_starts=self.step_starts[rows], step_stops=self.step_stops[rows])


@dataclass(frozen=True)
class Outline:
    # By GPU, or by rank where there is no GPU work.
    tracks: dict[RankId, TrackOutline]
    nodes: int
    # The kinds of edge that were not recorded, in words.
    inferred: list[str]
    meets_on_host: bool
    # Ranks wait for one another somewhere.
    has_meetings: bool

    @property
    def gpus(self) -> dict[GpuId, TrackOutline]:
        return {owner: track for owner, track in self.tracks.items() if isinstance(owner, GpuId)}

    @property
    def steps_ns(self) -> Integers:
        return np.concatenate([track.step_stops - track.step_starts for track in self.tracks.values()])


@figure
def outline(analysis: Analysis) -> Outline | None:
    """Return None if there is no timeline to replay."""
    # This visits all segments too, which takes less memory before one of them is open.
    steady = steady_states(analysis)
    if not (parts := list(filter(None, in_segments(analysis, _outline)))):
        return None
    found: dict[RankId, TrackOutline] = {}
    for part in parts:
        for owner, track in part.tracks.items():
            found[owner] = replace(found.get(owner, track), end_ns=track.end_ns)
    for gpu, own in steady.items():
        found[gpu] = replace(found[gpu], step_starts=own.step_starts, step_stops=own.step_stops)
    return Outline(
        {owner: found[owner] for owner in sorted(found, key=RankId.order)},
        sum(part.nodes for part in parts),
        list(dict.fromkeys(words for part in parts for words in part.inferred)),
        any(part.meets_on_host for part in parts),
        any(part.has_meetings for part in parts),
    )


def _outline(segment: Segment) -> Outline | None:
    if not (some := tracks(segment)):
        return None
    job = some[0].job
    return Outline(
        {
            each.id: TrackOutline(int(each.starts[0]), int(each.ends[-1]), each.step_starts, each.step_stops)
            for each in some
        },
        len(job.graph.lengths),
        job.inferred,
        any(each.names for each in job.host_meetings),
        bool(np.isin(job.graph.edges.links, (Link.COLLECTIVE, Link.MESSAGE, Link.BARRIER)).any()),
    )
