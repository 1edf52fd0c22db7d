"""The report and the kernel table, as the page draws them."""

from dataclasses import replace
from typing import Annotated

from wavelens.analysis.scope import Scope
from wavelens.model.categories import COLLECTIVE
from wavelens.report.blocks import Findings, Note
from wavelens.runtime.replies import Json
from wavelens.runtime.shaping import DEFAULT_TOP, UNROUNDED, Budget, shaped, within
from wavelens.tools.compare import compare, items_of, side_of
from wavelens.tools.definition import Call, CaptureId, GpuName, Tool
from wavelens.tools.diagnose import hints_of, report_of
from wavelens.tools.kernels import SortKey, kernel_rows
from wavelens.tools.memory import memory_of
from wavelens.tools.operators import By, operators_of
from wavelens.tools.shapes import check_top, page_json
from wavelens.tools.studio.summary import names_of, summary_of

_MOST_KERNELS, _MOST_COMPARED, _MOST_OPERATORS = 1000, 200, 200
_MOST_MEMORY_ROWS = 25
_NAME_WIDTH = 2000

Narrowing = Annotated[Scope, "As capture_diagnose narrows."]
GraphCapture = Annotated[str | None, "As in capture_diagnose."]


def contents(call: Call, capture_id: CaptureId) -> Json:
    """The capture's summary, with the rows in each table and in those parts of one that a view needs."""
    from wavelens.analysis.timeline.work import GPU_KEY

    capture = call.capture(capture_id)

    def count_parts() -> Json:
        with capture.database(call.context) as database:
            return database.rows(
                f"""SELECT (SELECT count(*) FROM ranges WHERE kind = 'python') AS python_frames,
                           (SELECT count(*) FROM ranges WHERE kind = 'operator') AS operators,
                           (SELECT count(*) FROM kernels WHERE category = '{COLLECTIVE}') AS collective_kernels,
                           (SELECT greatest(0, count(*) - 1)
                            FROM (SELECT DISTINCT {", ".join(GPU_KEY)} FROM dispatches)) AS further_gpus"""
            )[0]

    parts = capture.entry(call.context).derived("page-parts", count_parts)
    name = names_of([capture, *call.workspace.captures.values()])[0]
    return {**summary_of(capture_id, capture), "name": name, "rows": capture.facts["rows"] | parts}


def current_ids(call: Call, paths: Annotated[list[str], ""]) -> Json:
    """For each path, its id if it is open and unchanged, which keeps how it was opened. Otherwise the path."""
    return {"ids": [call.workspace.current_id(path, call.context) or path for path in paths]}


def report(
    call: Call,
    capture_id: CaptureId,
    view: Annotated[str, "The page's view, whose panels are wanted."],
    scope: Narrowing,
    top: Annotated[int, "Rows per table."] = DEFAULT_TOP,
    gpu: GpuName = None,
    graph_capture: GraphCapture = None,
) -> Json:
    """The report as blocks."""
    check_top(top)
    _, document = report_of(call.capture(capture_id), call.context, scope, hints_of(call, graph_capture, None, gpu))
    return page_json(document, view, top)


def finding(
    call: Call,
    capture_id: CaptureId,
    key: Annotated[str, ""],
    scope: Narrowing,
    gpu: GpuName = None,
    graph_capture: GraphCapture = None,
) -> Json:
    """The `finding` with this key in the report or among those on memory, or null."""
    capture = call.capture(capture_id)
    _, document = report_of(capture, call.context, scope, hints_of(call, graph_capture, None, gpu))
    on_memory = memory_of(capture, call.context)[1].panels if capture.facts["rows"]["allocations"] else []
    blocks = (block for panel in (*document.panels, *on_memory) for block in panel.blocks)
    findings = (each for block in blocks if isinstance(block, Findings) for each in block.findings)
    found = next((each for each in findings if each.key == key), None)
    return within(Budget.of(DEFAULT_TOP), shaped({"finding": found}, places=UNROUNDED))


def memory_tables(
    call: Call,
    capture_id: CaptureId,
    device: Annotated[str | None, "Its name."] = None,
    rank: Annotated[int | None, "Without a device, this rank's fullest is shown."] = None,
) -> Json:
    """What `wavelens memory` shows, as blocks; the `names` of all devices; and the `device` that is shown."""
    capture = call.capture(capture_id)
    figures, document = memory_of(capture, call.context)
    devices = figures["devices"].first()
    device = device or next((row["name"] for row in devices if rank is not None and row["rank"] == rank), None)
    if device is not None:
        _, document = memory_of(capture, call.context, device)
    shown = page_json(document, top=_MOST_MEMORY_ROWS)
    return {**shown, "names": [row["name"] for row in devices], "device": device}


def comparison(
    call: Call,
    baseline: Annotated[list[str], "Runs."],
    candidate: Annotated[list[str], "Runs."],
    baseline_items: Annotated[float | None, "In a step."] = None,
    candidate_items: Annotated[float | None, "In a step."] = None,
) -> Json:
    """What `capture_compare` says, as blocks."""
    before, after = side_of(call, "baseline", baseline), side_of(call, "candidate", candidate)
    reply, document = compare(before, after, call.context, _MOST_COMPARED, items_of(baseline_items, candidate_items))
    # Warnings would be missed below long tables, so panels of text come first.
    panels = sorted(document.panels, key=lambda panel: not all(isinstance(block, Note) for block in panel.blocks))
    return {**page_json(replace(document, panels=panels), top=_MOST_COMPARED), "isOfStacks": "grew" in reply}


def operator_tables(
    call: Call,
    capture_id: CaptureId,
    by: Annotated[By, ""],
    scope: Narrowing,
    gpu: GpuName = None,
    graph_capture: GraphCapture = None,
) -> Json:
    """What `wavelens ops` shows, as blocks."""
    hints = hints_of(call, graph_capture, None, gpu)
    _, document = operators_of(call.capture(capture_id), call.context, by, "time", scope, hints)
    return page_json(document, top=_MOST_OPERATORS)


def kernel_table(
    call: Call,
    capture_id: CaptureId,
    scope: Narrowing,
    sort: Annotated[SortKey, ""] = "total",
    reverse: Annotated[bool, ""] = False,
    contains: Annotated[str, "Part of a name."] = "",
) -> Json:
    """What `wavelens kernels` lists."""
    rows = kernel_rows(call.capture(capture_id), call.context, sort, contains, scope=scope)
    shown = shaped((rows[::-1] if reverse else rows)[:_MOST_KERNELS], _NAME_WIDTH, UNROUNDED)
    return {"kernels": shown, "total": len(rows), "dispatches": sum(row.count for row in rows)}


def gpu_products(call: Call) -> Json:
    """The GPUs whose peaks are known."""
    from wavelens.hardware.products import PRODUCTS

    return {"products": [each.product for each in PRODUCTS]}


TOOLS = tuple(
    Tool(function, "captures")
    for function in (
        contents,
        current_ids,
        report,
        finding,
        operator_tables,
        memory_tables,
        comparison,
        kernel_table,
        gpu_products,
    )
)
