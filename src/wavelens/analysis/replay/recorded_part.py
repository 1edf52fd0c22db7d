"""Replay a fix only where the ranks that it involves were all recorded, and extend its gain to the whole run."""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.replay.draft import Change, Draft
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.segments.cuts import Stretch

# A smaller part of a run says too little about the rest.
LEAST_COVERED = 0.2


@dataclass(frozen=True)
class Within:
    """A change to GPU work applies only in a stretch of the job's clock."""

    stretch: Stretch
    change: Change

    def apply(self, draft: Draft) -> None:
        short, outside = short_records(draft.segment.analysis.database.whole), [np.zeros(0, np.int64)]
        for gpu in draft.job.gpus:
            work = gpu.records.work
            outside.append(gpu.nodes[~self.stretch.holds(work.starts - short.offset_ns(work.gpu))])
        kept = draft.lengths[nodes := np.concatenate(outside)]
        self.change.apply(draft)
        draft.lengths[nodes] = kept


def covered_share(analysis: Analysis, stretch: Stretch) -> float:
    """Return how much of the run in scope lies in a stretch of the job's clock."""
    if stretch == Stretch() or not (run := _run_in_scope(analysis)):
        return 1
    return max(0, min(run.till, stretch.till) - max(run.since, stretch.since)) / max(1, run.till - run.since)


@figure
def _run_in_scope(analysis: Analysis) -> Stretch | None:
    """On the job's clock. Return None if there is no GPU work."""
    if not (job := outline(analysis)) or not job.gpus:
        return None
    short = short_records(analysis.database.whole)
    return Stretch(
        min(track.start_ns - short.offset_ns(gpu) for gpu, track in job.gpus.items()),
        max(track.end_ns - short.offset_ns(gpu) for gpu, track in job.gpus.items()),
    )
