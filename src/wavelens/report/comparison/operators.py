"""What changed between two runs, by operator, module, line and host frame."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from wavelens.analysis.operators.matching import Change, OperatorComparison
from wavelens.analysis.operators.models.cost import Kind
from wavelens.report.blocks import Column, Note, Panel, Rows
from wavelens.report.units import Unit
from wavelens.runtime.shaping import HIDDEN, OPTIONAL, ListKind, Ranked
from wavelens.runtime.text import duration, share

_NAME_WIDTH, _MOST_KINDS = 120, 3


@dataclass(frozen=True)
class OperatorChanges:
    """The keys that a comparison's reply gains where both sides have operators."""

    operators_matched_percent: float
    operators: Ranked[Change]
    modules: Ranked[Change] = field(metadata=OPTIONAL)
    lines: Ranked[Change] = field(metadata=OPTIONAL)
    host_frames: Ranked[Change] = field(metadata=OPTIONAL)
    per: str = field(metadata=HIDDEN)

    @classmethod
    def of(cls, found: OperatorComparison) -> "OperatorChanges":
        def ranked(changes: list[Change], kind: ListKind = ListKind.MINOR) -> Ranked[Change]:
            return Ranked.of(changes, kind).map(
                lambda row: replace(
                    row,
                    name=_end_of(row.name),
                    shape=row.shape and _end_of(row.shape),
                    candidate_name=row.candidate_name and _end_of(row.candidate_name),
                )
            )

        modules, lines, frames = map(ranked, (found.modules, found.lines, found.host_frames))
        return cls(found.matched_percent, ranked(found.operators, ListKind.MAIN), modules, lines, frames, found.per)


def _end_of(name: str, width: int = _NAME_WIDTH) -> str:
    return name if len(name) <= width else "…" + name[1 - width :]


def frame_sentence(frame: Change) -> str:
    before, after = duration(frame.baseline_ns), duration(frame.candidate_ns)
    return f"On the host, {_end_of(frame.name, 60)} takes {before} before and {after} now."


def sentences(found: OperatorComparison, has_changed: bool) -> Iterator[str]:
    """For the summary. On one kind of GPU, differences are worth a word only if the verdict found a change."""
    is_other_gpu = all(found.gpus) and found.gpus[0] != found.gpus[1]
    if not has_changed and not is_other_gpu:
        return
    before, after = (f"on the {gpu}" for gpu in found.gpus) if is_other_gpu else ("before", "now")

    def times(change: Change) -> str:
        return f"{duration(change.baseline_ns)} {before} and {duration(change.candidate_ns)} {after}"

    frame, in_operators_ns = next(iter(found.host_frames), None), abs(sum(row.change_ns for row in found.operators))
    if frame and abs(frame.change_ns) > in_operators_ns and not is_other_gpu:
        yield frame_sentence(frame)
        # Beside a change this much larger, the operators' are no news.
        if abs(frame.change_ns) > 2 * sum(abs(row.change_ns) for row in found.kinds):
            return
    # The catch-all kind tells the reader nothing.
    if kinds := [f"{row.name} takes {times(row)}" for row in found.kinds if row.name != Kind.OTHER]:
        yield f"In a {found.per}, {'; '.join(kinds[:_MOST_KINDS])}."
    if is_other_gpu:
        return
    module, line = (max((abs(row.change_ns) for row in rows), default=0) for rows in (found.modules, found.lines))
    # A line that changed far more than any module lies outside the model.
    noun, rows = ("line", found.lines) if line > 2 * module else ("module", found.modules)
    if rows:
        yield f"The {noun} that changed most is {_end_of(rows[0].name, 60)}: {times(rows[0])}."


def operator_panels(changes: OperatorChanges) -> Iterator[Panel]:
    def name(row: Change) -> str:
        names = " → ".join(each.removeprefix("aten::") for each in (row.name, row.candidate_name) if each)
        return f"{names} {row.shape}" if row.shape else names

    def table(noun: str, rows: Ranked[Change]) -> Rows:
        return Rows.of(
            noun,
            rows,
            Column(f"{noun}, per {changes.per}", Unit.NAME, name),
            Column("baseline", Unit.NS, lambda row: row.baseline_ns or None),
            Column("candidate", Unit.NS, lambda row: row.candidate_ns or None),
            Column("change", Unit.NS, lambda row: row.change_ns, is_signed=True),
        )

    matched = Note(f"{share(changes.operators_matched_percent)} of the operators' time has a match.", "faint")
    yield Panel("Operators, by how much they changed", [table("operator", changes.operators), matched])
    yield Panel("Modules that changed", [table("module", changes.modules)])
    yield Panel("Lines that changed", [table("line", changes.lines)])
    yield Panel("Host frames that changed", [table("host frame", changes.host_frames)])
