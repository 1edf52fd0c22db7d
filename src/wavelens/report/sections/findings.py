"""What is wrong and what to do about it, and what could not be judged."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.overhead import usual_steps
from wavelens.analysis.subjects import Rank
from wavelens.diagnosis.rules import Diagnosis, diagnosis
from wavelens.report.blocks import Block, Column, Note, Rows
from wavelens.report.evidence import findings_block
from wavelens.report.section import Section
from wavelens.report.sections.memory import with_memory_faults
from wavelens.report.units import Unit
from wavelens.runtime.shaping import FLATTENED, HIDDEN, ListKind, Ranked
from wavelens.runtime.text import duration


@dataclass(frozen=True)
class Verdict:
    diagnosis: Diagnosis = field(metadata=FLATTENED)
    is_all_clear: bool = field(metadata=HIDDEN)
    # Unprofiled steps were timed too, so that a prediction can be held against a later `wavelens prove`.
    has_timed_steps: bool = field(metadata=HIDDEN)


@figure
def _verdict(analysis: Analysis) -> Verdict:
    found = diagnosis(analysis)
    found = replace(found, findings=Ranked.of(with_memory_faults(analysis, found.findings.first()), ListKind.FINDINGS))
    has_warnings = analysis.row_counts["problems"] or any(each.severity != "info" for each in found.findings.first())
    return Verdict(found, bool(outline(analysis)) and not has_warnings, bool(usual_steps(analysis)))


def _findings(verdict: Verdict) -> Iterator[Block]:
    if verdict.is_all_clear:
        yield Note("No warnings.", "good")
    yield findings_block(verdict.diagnosis.findings.first())


def _plan(verdict: Verdict) -> Iterator[Block]:
    """A single fix gets no table, since its finding says what it gains."""
    first = next(iter(verdict.diagnosis.findings.first(1)), None)
    saving = first.saving if first and first.severity != "info" else None
    if verdict.has_timed_steps and saving and saving.predicted_step_ns:
        step = duration(saving.predicted_step_ns)
        yield Note(f"With the first fix, the mean step should take {step}. `wavelens prove` checks that.", "good")
    if len(plan := verdict.diagnosis.plan) < 2:
        return
    # Findings of one rule share their id, and differ in what they assume.
    is_ambiguous = len({each.id for each in plan[:3]}) < len(plan[:3])
    steps = ", then ".join(
        f"{each.assumes if is_ambiguous else each.id} ({duration(each.predicted_ns)})" for each in plan[:3]
    )
    yield Note(f"Plan, with the run's time after each fix: {steps}.", "good", is_digest=True)
    yield Rows.of(
        "fix",
        plan,
        Column("if, one after another", Unit.NAME, lambda row: row.assumes),
        Column("finding", Unit.TEXT, lambda row: row.id),
        Column("gains", Unit.NS, lambda row: row.gain_ns),
        Column("run takes", Unit.NS, lambda row: row.predicted_ns),
    )


def _about_ranks(verdict: Verdict) -> Iterator[Block]:
    yield findings_block(each for each in verdict.diagnosis.findings.first() if isinstance(each.subject, Rank))


def _not_checked(verdict: Verdict) -> Iterator[Block]:
    by_reason = defaultdict(list)
    for each in verdict.diagnosis.not_checked:
        by_reason[each.reason].append(each.id)
    for reason, ids in by_reason.items():
        yield Note(f"Not checked ({', '.join(ids)}): {reason}", "faint")


SECTIONS = (
    Section("Findings", _verdict, _findings),
    Section("Plan", _verdict, _plan),
    Section("Findings", _verdict, _about_ranks, views=("ranks",)),
)
NOT_CHECKED = Section("Not checked", _verdict, _not_checked, expendable=1, topic="The capture")
