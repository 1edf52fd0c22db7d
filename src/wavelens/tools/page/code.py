"""A kernel's report, and its whole listing with the costs that the report ranks."""

from dataclasses import replace
from typing import Annotated

from wavelens.analysis.figures import Hints
from wavelens.analysis.scope import WHOLE, Scope
from wavelens.report.blocks import Panel
from wavelens.runtime.replies import Json
from wavelens.runtime.shaping import DEFAULT_TOP, UNROUNDED, shaped
from wavelens.tools.definition import Call, CaptureId, GpuName, Tool
from wavelens.tools.diagnose import hints_of
from wavelens.tools.kernel.inspection import figures_of, inspect_kernel
from wavelens.tools.kernels import kernel_rows
from wavelens.tools.operators import operator_figures_of
from wavelens.tools.page.reports import GraphCapture, Narrowing
from wavelens.tools.shapes import page_json
from wavelens.workspace.captures import OpenCapture

_MOST_INSTRUCTIONS = 100_000
_MOST_KERNELS = 1000
_KERNELS_WITH_CODE = """
    SELECT label, list(instruction) FILTER (instruction = ?) IS NOT NULL AS is_wanted
    FROM instructions LEFT JOIN kernels USING (kernel) GROUP BY label
    ORDER BY is_wanted DESC, sum(latency_cycles) DESC NULLS LAST, sum(pc_samples) DESC NULLS LAST, label"""


def code_listing(
    call: Call,
    capture_id: CaptureId,
    kernel: Annotated[str | None, "Default: the costliest that has code."] = None,
    instruction: Annotated[int | None, "Default to the kernel that has this one."] = None,
) -> Json:
    """`instructions` in order, each with its `number` and the position that it `waitsFor`; and costs by line."""
    from wavelens.analysis.kernel.inspection import known_kernels

    capture = call.capture(capture_id)
    with capture.database(call.context) as database:
        measured = [label for label, _ in database.tuples(_KERNELS_WITH_CODE, [instruction])]
        labels = list(filter(None, measured or [row.label for row in known_kernels(database)]))[:_MOST_KERNELS]
    inspected, _, warnings = inspect_kernel(capture, call.context, kernel or next(iter(labels), None))
    reply = {"kernel": inspected.label, "kernels": labels, "architecture": inspected.gpu.architecture}
    if not (costs := inspected.costs):
        return {**reply, "instructions": [], "warnings": warnings}
    if len(costs.instructions) > _MOST_INSTRUCTIONS:
        warnings.append(
            f"Only the first {_MOST_INSTRUCTIONS:,} of {len(costs.instructions):,} instructions are listed."
        )
    if costs.listing.unit and costs.doubt:
        warnings.append(f"Do not rely on the costs: {costs.doubt}.")
    rows = [
        {**shaped(costs.row(at), places=UNROUNDED), "number": each.number, "waitsFor": costs.blamed.get(at)}
        for at, each in enumerate(costs.instructions[:_MOST_INSTRUCTIONS])
    ]
    listing = {"unit": costs.listing.unit, "total": costs.total, "instructions": rows}
    return {**reply, **(listing | shaped({"lines": costs.by_line()}, places=UNROUNDED)), "warnings": warnings}


def kernel_report(
    call: Call,
    capture_id: CaptureId,
    kernel: Annotated[str | None, "As kernel_inspect takes it."] = None,
    shape: Annotated[int | None, "A position in `shapes`."] = None,
    scope: Narrowing = WHOLE,
    gpu: GpuName = None,
    graph_capture: GraphCapture = None,
) -> Json:
    """What `kernel_inspect` finds, as blocks; its row of the kernel table as `total`; and its `durations`."""
    from wavelens.analysis.drawing.durations import durations_of
    from wavelens.analysis.narrowing import narrowed
    from wavelens.report.kernel.panels import kernel_document, launch_text, roofline_plot

    capture = call.capture(capture_id)
    totals, remarks = kernel_rows(capture, call.context, scope=scope), []
    if scope.given and kernel and not any(kernel in (row.label, row.name) for row in totals):
        remarks.append(f"It does not run within {scope.description}, so these are its figures in the whole capture.")
        totals, scope = kernel_rows(capture, call.context), WHOLE
    inspected, shapes, warnings = inspect_kernel(capture, call.context, kernel, shape, gpu=gpu, scope=scope)
    total = next((row for row in totals if row.label == inspected.label), None)
    with capture.database(call.context) as whole:
        durations = durations_of(narrowed(whole, scope, capture.origin_ns), inspected.label, capture.origin_ns)
    figures = figures_of(capture, inspected, shapes, warnings)
    document = kernel_document(figures, roofline_plot(inspected))
    rates = _rates(call, capture, inspected.label, scope, hints_of(call, graph_capture, None, gpu))
    return page_json(replace(document, panels=[*rates, *document.panels]), top=DEFAULT_TOP) | {
        **{key: getattr(figures, key) for key in ("kernel", "name", "verdict", "summary")},
        "shapes": [launch_text(each.launches) for each in shapes[:_MOST_KERNELS]],
        "shape": [each.launches for each in shapes].index(inspected.launches),
        "hasCode": bool(inspected.costs),
        **shaped({"total": total, "durations": durations, "remarks": remarks}, places=UNROUNDED),
    }


def _rates(call: Call, capture: OpenCapture, label: str, scope: Scope, hints: Hints) -> list[Panel]:
    from wavelens.report.operators import kernel_rates

    if not capture.facts["rows"]["ranges"]:
        return []
    return kernel_rates(operator_figures_of(capture, call.context, "shape", "time", scope, hints), label)


TOOLS = (Tool(code_listing, "waves"), Tool(kernel_report, "captures"))
