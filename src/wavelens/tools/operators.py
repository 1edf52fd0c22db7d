"""Every operator against its limit, and a script that reproduces one call."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from wavelens.analysis.figures import NO_HINTS, Hints
from wavelens.analysis.scope import WHOLE, Scope
from wavelens.report.blocks import TEXT_WIDTH, Document
from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError
from wavelens.runtime.files import new_output
from wavelens.runtime.replies import Json, plain
from wavelens.runtime.shaping import Budget, shaped
from wavelens.runtime.text import counted, shortened
from wavelens.tools.definition import Call, CaptureId, Effect, GpuName, Tool
from wavelens.tools.diagnose import hints_of
from wavelens.tools.figures import analysing
from wavelens.tools.shapes import check_top, fitted, warnings_of
from wavelens.workspace.captures import OpenCapture

if TYPE_CHECKING:
    from wavelens.report.operators import OperatorFigures

By = Literal["shape", "operator", "module", "line"]
Order = Literal["time", "saving", "idle"]
DEFAULT_ROWS = 20

_BUDGETS = [Budget(rows, rows // 2 + 1, rows) for rows in (DEFAULT_ROWS, 15, 10, 5, 1)]
_MORE = "Raise `top` for more rows, or query the table operator_costs with capture_sql."


def capture_operators(
    call: Call,
    capture_id: CaptureId,
    by: Annotated[By, ""] = "shape",
    sort: Annotated[Order, ""] = "time",
    top: Annotated[int | None, "Rows."] = None,
    step: Annotated[str | int | None, "As in capture_diagnose."] = None,
    rank: Annotated[int | None, ""] = None,
    graph_capture: Annotated[str | None, ""] = None,
    gpu: GpuName = None,
    reproduce: Annotated[str | None, "Write a script and tuning spec for `row` to this new folder."] = None,
    row: Annotated[str | int | None, "By shape: its number, or part of its name."] = None,
) -> Json:
    """PyTorch operators against their limits: GPU time, idle time caused, share of peak and what a realistic peak would
    save, with backward joined to forward. Also the step's FLOPs utilisation and least possible time."""
    check_top(top)
    capture, hints = call.capture(capture_id), hints_of(call, graph_capture, None, gpu)
    scope = Scope(step=None if step is None else str(step), rank=rank)
    files = reproduced(call, capture, reproduce, None if row is None else str(row), scope, hints)
    return operators_reply(capture, operators_of(capture, call.context, by, sort, scope, hints)[0] | files, top)


def operator_figures_of(
    capture: OpenCapture, context: Context, by: By, order: Order, scope: Scope, hints: Hints
) -> "OperatorFigures":
    """Those of the whole capture are cached."""

    def compute() -> "OperatorFigures":
        from wavelens.report.operators import operator_figures

        context.progress(0.93, "Adding up the operators")
        with analysing(capture, context, scope, hints) as analysis:
            return operator_figures(analysis, by, order)

    is_whole = (scope, hints) == (WHOLE, NO_HINTS)
    return capture.entry(context).derived(f"operator-figures-{by}-{order}", compute) if is_whole else compute()


def operators_of(
    capture: OpenCapture, context: Context, by: By, order: Order, scope: Scope = WHOLE, hints: Hints = NO_HINTS
) -> tuple[Json, Document]:
    """Return the figures and their blocks. These are cached too, so that a repeated call loads no analysis."""

    def compute() -> tuple[Json, Document]:
        from wavelens.report.operators import operators_document

        figures = operator_figures_of(capture, context, by, order, scope, hints)
        subtitles = [f"operators by {by}", *[f"Narrowed to {scope.description}"] * bool(scope.given)]
        return shaped(figures, TEXT_WIDTH), operators_document(
            figures, capture.path.name, subtitles, warnings_of(capture, 3)
        )

    if (scope, hints) != (WHOLE, NO_HINTS):
        return compute()
    return capture.entry(context).derived(f"operators-{by}-{order}", compute)


def operators_reply(capture: OpenCapture, figures: Json, top: int | None) -> Json:
    reply = {"name": capture.path.name, "path": str(capture.path), **figures, "warnings": warnings_of(capture, 3)}
    return dict(plain(fitted(lambda _: reply, top, _MORE, _BUDGETS)))


def reproduced(
    call: Call, capture: OpenCapture, folder: str | None, row: str | None, scope: Scope, hints: Hints
) -> Json:
    """Write the files for one row by shape, if a folder is given, and return the reply's key for them."""
    if folder is None:
        if row is not None:
            raise UsageError("`row` chooses the call to reproduce; give a folder as `reproduce` too.")
        return {}
    target = call.output_path(folder, is_folder=True)
    files = _reproduction(capture, call.context, row, scope, hints)
    with new_output(target) as draft:
        draft.mkdir()
        for name, text in files.items():
            Path(draft, name).write_text(text)
    return {"reproduction": dict(zip(("script", "spec"), (str(target / name) for name in files), strict=True))}


def _reproduction(
    capture: OpenCapture, context: Context, row: str | None, scope: Scope, hints: Hints
) -> dict[str, str]:
    from wavelens.analysis.operators.ledger import ledger
    from wavelens.analysis.operators.reproduction import reproduction_of

    with analysing(capture, context, scope, hints) as analysis:
        groups = [each.main for each in ledger(analysis).rows]
    wanted = (row or "1").strip()
    for number, group in enumerate(groups, 1):
        if wanted == str(number) if wanted.isdecimal() else wanted.lower() in f"{group.operator} {group.shape}".lower():
            return reproduction_of(group)
    if not groups:
        raise WavelensError("This capture has no operators, so there is no call to reproduce.")
    raise UsageError(f"None of the {counted(len(groups), 'row')} by shape is {shortened(wanted, 100)!r}.")


TOOLS = (Tool(capture_operators, "captures", Effect.WRITES_IF_ASKED, is_long=True),)
