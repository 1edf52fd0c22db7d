"""Did a change make it slower, or is that noise?"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError
from wavelens.runtime.replies import Json, plain
from wavelens.runtime.shaping import DEFAULT_TOP, shaped
from wavelens.runtime.text import shortened, some_of
from wavelens.tools.definition import Call, Tool
from wavelens.tools.figures import analysing
from wavelens.tools.shapes import check_top, fitted, warnings_of
from wavelens.tools.stacks import analyze as stacks
from wavelens.tools.stacks.formats import is_stack_profile
from wavelens.tools.stacks.replies import Per
from wavelens.workspace.captures import OpenCapture

if TYPE_CHECKING:
    from wavelens.analysis.comparison.recording import Recording
    from wavelens.report.blocks import Document
    from wavelens.report.comparison.reply import ComparisonReply, Side

MAX_RUNS = 200
_MOST_LISTED, _MOST_ITEMS = 3, 10**12
_MORE = "Raise `top` for more rows; kernels that changed come first, then the largest."

# A run may be missing where a file was taken for a repeat of another, unlike where a log was passed over.
_REPEATED_FILES = "SELECT name || ', which ' || passed_over FROM files WHERE passed_over_kind = 'repeat' ORDER BY name"


def capture_compare(
    call: Call,
    baseline: Annotated[str | list[str], "A capture's id or path, or a list or folder of repeated runs."],
    candidate: Annotated[str | list[str], "The same, after the change."],
    top: Annotated[int | None, "Rows in each list. Default 10."] = None,
    baseline_items: Annotated[float | None, "Samples or tokens in a step, to judge a new batch size per item."] = None,
    candidate_items: Annotated[float | None, ""] = None,
    per: Annotated[Per | None, "For stack profiles: whole runs, or rates."] = None,
    max_memory_growth: Annotated[float | None, "Percent. A peak that grew more is a regression too."] = None,
) -> Json:
    """Tell a regression from noise, across formats too. `verdict` is regression (over 3% in total, or 10% on a
    large kernel), improvement, unchanged or inconclusive. Gives the change per step and per kernel with 95%
    intervals, kernels added and removed, which part of the breakdown moved, and changed operators, modules, counters
    and resources. Of CPU or memory profiles, ranks what grew."""
    items = items_of(baseline_items, candidate_items)
    before, after = side_of(call, "baseline", baseline), side_of(call, "candidate", candidate)
    return compare(before, after, call.context, top, items, per, max_memory_growth)[0]


def items_of(baseline: float | None, candidate: float | None) -> tuple[float, float] | None:
    """Check what the user says of the work in a step of each side."""
    if baseline is None and candidate is None:
        return None
    if baseline is None or candidate is None:
        raise UsageError("State the items in a step of both sides, or of neither.")
    if not all(1 <= items <= _MOST_ITEMS for items in (baseline, candidate)):
        raise UsageError(f"The items in a step must be from 1 to {_MOST_ITEMS:,}.")
    return baseline, candidate


def side_of(call: Call, name: str, given: str | list[str]) -> list[OpenCapture]:
    names = [given] if isinstance(given, str) else given
    _check_count(name, len(names))
    return [run for each in names for run in call.runs(each)]


def compare(
    baseline: Sequence[OpenCapture],
    candidate: Sequence[OpenCapture],
    context: Context,
    top: int | None = None,
    items: tuple[float, float] | None = None,
    per: Per | None = None,
    max_memory_growth: float | None = None,
) -> tuple[Json, "Document"]:
    """Return the reply, and the same as blocks."""
    from wavelens.report.comparison.document import comparison_document
    from wavelens.tools.memory_change import change_in_memory, memory_alone, with_memory

    check_top(top)
    _check_count("baseline", len(baseline))
    _check_count("candidate", len(candidate))
    memory = change_in_memory(baseline, candidate, context, max_memory_growth)
    if any(map(is_stack_profile, captures := (*baseline, *candidate))):
        if items:
            raise UsageError("Stack profiles have no steps, so leave out the items in a step.")
        return stacks.compare(baseline, candidate, context, top, per)
    if per:
        raise UsageError("`per` is for stack profiles. GPU captures are compared by their steps or calls.")
    if memory and not all(each.facts["rows"]["dispatches"] or each.facts["rows"]["ranges"] for each in captures):
        figures, document = memory_alone(memory)
        return dict(plain(fitted(lambda _: figures, top, "Raise `top` for more lines."))), document
    reply = compare_times(baseline, candidate, context, top, items)
    figures, document = shaped(reply), comparison_document(reply)
    if memory:
        figures, document = with_memory(figures, document, memory, is_gate=max_memory_growth is not None)
    return dict(plain(fitted(lambda _: figures, top, _MORE))), document


def compare_times(
    baseline: Sequence[OpenCapture],
    candidate: Sequence[OpenCapture],
    context: Context,
    top: int | None = None,
    items: tuple[float, float] | None = None,
) -> "ComparisonReply":
    from wavelens.analysis.comparison import samples, verdict
    from wavelens.report.comparison.reply import comparison_reply
    from wavelens.tools.kernel.changes import kernel_changes
    from wavelens.tools.operator_changes import operator_changes

    on_host = not any(each.facts["rows"]["dispatches"] for each in (*baseline, *candidate))
    before, old_runs = _side("baseline", baseline, context, on_host=on_host)
    after, new_runs = _side("candidate", candidate, context, on_host=on_host)
    context.progress(0.95, "Comparing")
    comparison = verdict.compare(samples.sample(old_runs, new_runs, items))
    changes = kernel_changes(comparison.kernels, baseline[0], candidate[0], context, top or DEFAULT_TOP)
    return comparison_reply(comparison, before, after, changes, operator_changes(baseline, candidate, context))


def _check_count(side: str, count: int) -> None:
    if not 1 <= count <= MAX_RUNS:
        raise UsageError(f"The {side} must be from 1 to {MAX_RUNS} runs, not {count:,}.")


def _side(
    name: str, captures: Sequence[OpenCapture], context: Context, *, on_host: bool
) -> tuple["Side", list["Recording"]]:
    from wavelens.analysis.comparison.host import host_recordings
    from wavelens.analysis.comparison.recording import recordings
    from wavelens.report.comparison.reply import Side

    # A run given twice would pass for two that agree perfectly.
    distinct = list({capture.key: capture for capture in captures}.values())
    runs, incomplete, repeated = [], [], []
    for capture in distinct:
        with analysing(capture, context) as analysis:
            found = host_recordings(analysis) if on_host else recordings(analysis.database)
            repeated += analysis.database.column(_REPEATED_FILES)
        if not found:
            raise WavelensError(
                f"The {name} {capture.path} has no timed kernel dispatches to compare. `wavelens report` says why."
            )
        # Further counter passes ran other kernels, not the program again.
        runs += (
            [each for each in found if not each.serialized] or [each for each in found if not each.repeats] or found[:1]
        )
        incomplete += [shortened(capture.path.name, 100)] * found[0].has_lost_kernels
    _check_count(name, len(runs))
    problems = ["a capture was given more than once, and counts as one run."] * (len(captures) > len(distinct))
    if incomplete:
        problems.append(
            f"kernels are missing from {some_of(incomplete, _MOST_LISTED)}, and their time passes for idle, so do not "
            "rely on the breakdown. `wavelens report` says more."
        )
    if repeated:
        problems.append(f"passed over {some_of([shortened(each, 200) for each in repeated], _MOST_LISTED)}.")
    if not all(run.is_like(runs[0]) for run in runs):
        problems.append("its runs share few kernels, yet count as repeats. Give only runs of one program.")
    warnings = [warning for capture in distinct for warning in warnings_of(capture, _MOST_LISTED)]
    problems += warnings[:_MOST_LISTED]
    problems += ["there are more problems; `wavelens report` lists them."] * (len(warnings) > _MOST_LISTED)
    paths = [str(capture.path) for capture in distinct]
    # Only a pattern opens a folder of runs in other views.
    link = paths[0] + "/*" * (distinct[0].inputs.allows_runs and distinct[0].path.is_dir())
    return Side.of(paths, link, runs, [f"{name}: {problem}" for problem in problems]), runs


TOOLS = (Tool(capture_compare, "captures", is_long=True),)
