"""The fixes in the best order. Savings overlap, so each fix is replayed on top of those before it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from wavelens.analysis.figures import Analysis
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.prediction import measured
from wavelens.diagnosis.finding import Finding, Fix
from wavelens.diagnosis.savings import time_with
from wavelens.runtime.shaping import UNCUT

_MOST_FIXES = 6
# A fix that takes less than this share off the run is not worth making.
_LEAST_GAIN = 0.01
# Trying every order takes many replays, so the fixes of a larger graph keep the order of their own savings.
_MOST_NODES_TO_REORDER = 500_000


@dataclass(frozen=True)
class PlannedFix:
    id: str
    assumes: str = field(metadata=UNCUT)
    # The whole job's wall time after this fix and all before it, and what this one adds to the gain.
    predicted_ns: int
    gain_ns: int


def plan_for(analysis: Analysis, findings: Sequence[Finding]) -> list[PlannedFix]:
    """`findings` are in order of their savings."""
    left = [(each.id, each.saving, each.saving.fix) for each in findings if each.saving and each.saving.fix]
    if not left or not (job := outline(analysis)):
        return []
    del left[_MOST_FIXES:]
    plan: list[PlannedFix] = []
    made: list[Fix] = []
    now_ns = round(measured(analysis).total_ns)
    while left:
        tried = left if made and job.nodes <= _MOST_NODES_TO_REORDER else left[:1]
        times = [time_with(analysis, [*made, fix]) if made else now_ns - (own.ns or 0) for _, own, fix in tried]
        after_ns = round(min(times))
        id, saving, fix = left.pop(times.index(min(times)))
        if now_ns - after_ns >= _LEAST_GAIN * measured(analysis).total_ns:
            plan.append(PlannedFix(id, saving.assumes or "", after_ns, now_ns - after_ns))
            made, now_ns = [*made, fix], after_ns
        elif len(tried) > 1:
            break
    return plan
