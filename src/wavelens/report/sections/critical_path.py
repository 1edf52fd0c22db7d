"""The time of a step, and what it consists of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.critical_path import CriticalPath, Part, Share, critical_path
from wavelens.analysis.replay.drift import Drift, drift_of
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.prediction import measured
from wavelens.analysis.subjects import Kernel, Range, Rank, Subject
from wavelens.analysis.timeline.steps import Quantiles, phase_totals, step_totals
from wavelens.diagnosis.rules import diagnosis
from wavelens.diagnosis.wording import brief
from wavelens.report.blocks import Block, Column, Note, Rows, Stat, Stats, Tint
from wavelens.report.section import Section
from wavelens.report.units import Unit
from wavelens.runtime.shaping import HIDDEN, Ranked
from wavelens.runtime.text import duration, share

_TINTS: dict[str, Tint] = {
    Part.COMPUTE: "compute",
    Part.COMMUNICATION: "collective",
    Part.COPIES: "copy",
    Part.HOST: "host",
}
_WORDS: dict[str, str] = {Part.HOST: "host work", Part.UNEXPLAINED: "unexplained delays", Part.START_UP: "start-up"}
# A smaller percentage of the path is left out of the headline.
_NOTABLE = 3
# With no kernels to list, the one-screen report has room for so many parts of the path.
_BRIEF_ON_HOST = 6
# One name is singled out from this percentage on.
_LEADING = 30


@dataclass(frozen=True)
class PathFigures:
    # The whole job, and the median of its steady steps.
    wall_ns: int | None = None
    step_ns: float | None = None
    critical_path: CriticalPath | None = None
    steps: int = field(default=0, metadata=HIDDEN)
    are_marked: bool = field(default=False, metadata=HIDDEN)
    drift: Drift | None = field(default=None, metadata=HIDDEN)
    runs: int = field(default=1, metadata=HIDDEN)
    is_on_host: bool = field(default=False, metadata=HIDDEN)
    # Records are missing, so the path's parts would mislead.
    has_false_gaps: bool = field(default=False, metadata=HIDDEN)


@figure
def _figures(analysis: Analysis) -> PathFigures:
    if not (job := outline(analysis)):
        return PathFigures()
    # Prefill and decode steps have no one length.
    has_one_kind = len({phase.phase for phase in phase_totals(analysis)}) < 2
    return PathFigures(
        round(measured(analysis).total_ns),
        Quantiles.of(job.steps_ns).median_ns if has_one_kind else None,
        critical_path(analysis),
        max(len(track.step_starts) for track in job.tracks.values()),
        bool(step_totals(analysis)),
        drift_of(analysis),
        len({owner.run for owner in job.tracks}),
        not job.gpus,
        any(each.id == "incomplete_capture" and each.distrusts for each in diagnosis(analysis).findings.first()),
    )


def _headline(figures: PathFigures) -> Iterator[Block]:
    if not (path := figures.critical_path):
        return
    whole, noun = f"the run takes {duration(figures.wall_ns)}", "step" if figures.are_marked else "repeat"
    if figures.runs > 1:
        whole = f"the {figures.runs:,} runs take {duration(figures.wall_ns)} in all"
    steady_ns = sum(each.ns for each in path.parts if each.name != Part.START_UP)
    if not figures.are_marked and 100 * figures.steps * (figures.step_ns or 0) < _NOTABLE * steady_ns:
        # A few kernels that happen to repeat say nothing of a run that spends its time elsewhere.
        time = whole.capitalize()
    elif drift := figures.drift:
        time = f"The {noun}s go from {duration(drift.first_ns)} to {duration(drift.last_ns)}, and {whole}"
    elif figures.step_ns and figures.steps > 1:
        time = f"A {noun} takes {duration(figures.step_ns)} (the median of {figures.steps:,}), and {whole}"
    elif figures.step_ns and duration(figures.step_ns) == duration(figures.wall_ns):
        time = f"The one {noun} takes {duration(figures.step_ns)}"
    else:
        time = f"A {noun} takes {duration(figures.step_ns)}, and {whole}" if figures.step_ns else whole.capitalize()
    parts = [f"{share(each.percent)} {_part_name(each.name)}" for each in path.parts if (each.percent or 0) >= _NOTABLE]
    if not parts or figures.has_false_gaps:
        yield Note(f"{time}.")
    else:
        yield Note(f"{time}. Its critical path: {', '.join(parts)}{_leader(path)}.")


def _leader(path: CriticalPath) -> str:
    """Name the one kernel, collective, frame or call that makes up most of the path, if any stands out."""
    lists = (path.kernels, path.collectives, path.frames, path.host_calls)
    most = max((each for some in lists for each in some.first()), key=lambda each: each.ns, default=None)
    return f"; {share(most.percent)} is in {brief(most.name, 50)}" if most and (most.percent or 0) >= _LEADING else ""


def _part_name(part: str) -> str:
    return _WORDS.get(part, part.replace("_", " "))


def path_blocks(path: CriticalPath, title: str, brief: int = 0) -> Iterator[Block]:
    parts = [
        Stat(_part_name(each.name), duration(each.ns), each.percent, _TINTS.get(each.name, "idle"))
        for each in path.parts
    ]
    yield Stats(f"{title}: {duration(path.total_ns)}", parts, is_brief=False)
    lists: list[tuple[str, Ranked[Share], Callable[[str], Subject]]] = [
        ("kernel", path.kernels, Kernel),
        ("collective", path.collectives, Kernel),
        ("operator", path.operators, Range),
        ("host frame", path.frames, Range),
        ("host call", path.host_calls, Range),
    ]
    rows = [(kind, each, subject(each.name)) for kind, shares, subject in lists for each in shares.first()]
    rows += [
        ("rank", Share(f"rank {each.rank}", each.ns, each.percent), Rank(each.rank)) for each in path.ranks.first()
    ]
    table = Rows.of(
        "entry",
        sorted(rows, key=lambda row: -row[1].ns),
        Column("on the critical path", Unit.NAME, lambda row: row[1].name, subject=lambda row: row[2]),
        Column("as", Unit.TEXT, lambda row: row[0]),
        Column("time", Unit.NS, lambda row: row[1].ns),
        Column("share", Unit.SHARE, lambda row: row[1].percent),
        brief=brief,
    )
    yield replace(table, is_scalable=True)
    if path.inferred_edges:
        yield Note(f"Inferred: {'; '.join(path.inferred_edges)}.", "faint", is_brief=False)


def _path(figures: PathFigures) -> Iterator[Block]:
    if figures.critical_path:
        yield from path_blocks(figures.critical_path, "Critical path", _BRIEF_ON_HOST * figures.is_on_host)


HEADLINE = Section("", _figures, _headline)
SECTIONS = (Section("Critical path", _figures, _path),)
