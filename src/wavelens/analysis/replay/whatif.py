"""Answer "what if": a prediction, how sure it is, and what would limit the run afterwards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from wavelens.analysis.figures import Analysis, percent
from wavelens.analysis.ranks.meetings import all_meetings
from wavelens.analysis.replay.changes import GRAPH_LAUNCH_NS, Graphs, MeanCompute, MedianTransfers, Scale
from wavelens.analysis.replay.courses import Course, Times, times_of
from wavelens.analysis.replay.critical_path import CriticalPath, Tally, on_path, path_of, tally_of
from wavelens.analysis.replay.draft import Change
from wavelens.analysis.replay.graph import Doubt
from wavelens.analysis.replay.outline import Outline, outline
from wavelens.analysis.replay.overhead import notable_overhead
from wavelens.analysis.replay.prediction import Replay, measured, predicted, replays, scaled, unchanged_times
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.in_scope import lead_ins_ns
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.shaping import FLATTENED, OPTIONAL, UNCUT, in_json
from wavelens.runtime.text import counted, duration, share

# The replay's own error is mentioned from this share of the run.
_NOTABLE_ERROR = 0.02


@dataclass(frozen=True)
class Prediction:
    measured_ns: int
    predicted_ns: int

    @in_json
    def change_percent(self) -> float | None:
        return percent(self.predicted_ns - self.measured_ns, self.measured_ns)


@dataclass(frozen=True)
class Bounds:
    low_ns: int
    high_ns: int


@dataclass(frozen=True)
class WhatIf:
    changes: list[str]
    job: Prediction = field(metadata=FLATTENED)
    # The mean of the steady steps.
    step: Prediction | None
    # None if no edge had to be inferred.
    range: Bounds | None
    # Both runs as they would be without the profiler, where its cost matters.
    without_profiler: Prediction | None
    step_without_profiler: Prediction | None = field(metadata=OPTIONAL)
    assumptions: list[str] = field(metadata=UNCUT)
    # Of the changed run.
    critical_path: CriticalPath


def what_if(analysis: Analysis, scales: Sequence[Scale], *, balance: bool, graphs: bool) -> WhatIf:
    if not (job := outline(analysis)):
        raise WavelensError("This capture has no timeline to replay. `wavelens report` says what it holds.")
    # Balancing comes first, so that a scale applies to the balanced times.
    changes: list[Change] = [MeanCompute(), MedianTransfers()] if balance else []
    matched = [scale.matched(analysis) for scale in scales]
    changes += [*[Graphs()] * graphs, *(scale for scale, _ in matched)]
    courses, tallies, doubts = zip(*replays(analysis, changes, _read), strict=True)
    before, after = measured(analysis), scaled(analysis, times_of(courses))
    extremes = [after.total_ns]
    for trust, doubt in ((Doubt.NONE, Doubt.LIKELY), (Doubt.POSSIBLE, Doubt.POSSIBLE)):
        if changes and any(doubt in each for each in doubts):
            extremes.append(predicted(analysis, changes, trust=trust).total_ns)
    unprofiled = unprofiled_step = None
    if overhead := notable_overhead(analysis):
        both = predicted(analysis, [*changes, overhead.change])
        unprofiled = Prediction(round(before.total_ns - overhead.total_ns), round(both.total_ns))
        unprofiled_step = _of_step(predicted(analysis, [overhead.change]), both)
    described = ["compute and transfers are balanced"] * balance + ["launches are replayed as graphs"] * graphs
    return WhatIf(
        described + [_described(analysis, *each) for each in matched],
        Prediction(round(before.total_ns), round(after.total_ns)),
        _of_step(before, after),
        Bounds(round(min(extremes)), round(max(extremes))) if job.inferred or min(extremes) < max(extremes) else None,
        unprofiled,
        unprofiled_step,
        list(_assumptions(analysis, job, scales, graphs=graphs, has_overhead=unprofiled is not None)),
        path_of(analysis, tallies, after.total_ns),
    )


def _read(changed: Replay) -> tuple[list[Course], Tally, list[int]]:
    """Also return the doubts that can matter: those of edges whose target starts no later than they allow."""
    edges = changed.draft.job.graph.edges
    is_tight = (changed.ends - changed.lengths)[edges.targets] <= changed.ends[edges.sources] + edges.delays
    return changed.courses, tally_of(changed, on_path(changed)), np.unique(edges.doubts[is_tight]).tolist()


def _of_step(before: Times, after: Times) -> Prediction | None:
    return (
        Prediction(round(before.step_ns), round(after.step_ns))
        if before.step_ns and after.step_ns is not None
        else None
    )


def _described(analysis: Analysis, scale: Scale, counts: Counter[str]) -> str:
    matched = ", ".join(counted(count, noun) for noun, count in counts.items())
    where = "" if scale.rank is None else f" on rank {scale.rank}"
    unnamed = "SELECT kernel FROM kernels WHERE category = $1 AND NOT contains(lower(kernel), lower($1)) LIMIT 1"
    is_widened = scale.category and counts["kernel"] and analysis.database.tuples(unnamed, [scale.category])
    among = f", with the whole category {scale.category}" * bool(is_widened)
    return f"{scale.text} takes {scale.factor:g} times as long{where}: {matched}{among}"


def _assumptions(
    analysis: Analysis, job: Outline, scales: Sequence[Scale], *, graphs: bool, has_overhead: bool
) -> Iterator[str]:
    yield (
        "All other work keeps its recorded length. In truth, kernels that overlap slow each other, and work that moves "
        "to other processes takes cores from the main one."
    )
    if job.inferred:
        yield f"These were not recorded, and are inferred: {'; '.join(job.inferred)}."
    if (meetings := all_meetings(analysis.database.whole)) and not meetings.is_matched.all():
        yield "Collectives that were not matched with other ranks keep their whole length, which includes waiting."
    if graphs:
        yield (
            f"A graph launch takes {duration(GRAPH_LAUNCH_NS)}, and every run of launches can be captured. "
            "Blocking calls and long host work stay."
        )
    if has_overhead:
        yield "The profiler slowed the host, so the recorded run overstates what a change to the host gains."
    if lead_in_ns := max(lead_ins_ns(analysis).values(), default=0):
        yield f"The lead-in of {duration(lead_in_ns)}, queued before the recording, is neither changed nor counted."
    if (outside_ns := in_segments(analysis, _unmeasured_ns)[0]) > _NOTABLE_ERROR * measured(analysis).total_ns:
        yield f"Host time of {duration(outside_ns)} before the first GPU work is not counted. Mark steps to include it."
    error = unchanged_times(analysis).total_ns / max(1, measured(analysis).total_ns) - 1
    if abs(error) > _NOTABLE_ERROR:
        yield f"Replaying the unchanged run misses its time by {share(100 * abs(error))}, so the model lacks something."
    if len(scales) > 1:
        yield "Work that several changes match takes the product of their factors."


def _unmeasured_ns(segment: Segment) -> int:
    """Return how long the host of a capture with no step markers was recorded before the time that is measured."""
    if segment.analysis.scope.given or not (first := tracks(segment)[0]).gpu or len(first.gpu.records.frame.steps):
        return 0
    return int(min(first.starts[0], first.gpu.records.frame.opens[0])) - first.rank.records.extent_ns[0]
