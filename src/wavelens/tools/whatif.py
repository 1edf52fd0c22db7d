"""Predict what a change would gain, by replaying the capture."""

import re
from typing import Annotated

from wavelens.analysis.scope import Scope
from wavelens.report.blocks import TEXT_WIDTH, Document
from wavelens.runtime.errors import UsageError
from wavelens.runtime.replies import Json, plain
from wavelens.runtime.shaping import shaped
from wavelens.runtime.text import shortened
from wavelens.tools.definition import Call, CaptureId, Tool
from wavelens.tools.diagnose import hints_of
from wavelens.tools.figures import analysing
from wavelens.tools.shapes import check_top, fitted, warnings_of
from wavelens.workspace.captures import OpenCapture

MOST_SCALES, LARGEST_FACTOR = 20, 1000
_SCALE = re.compile(r"(?s)(.+)=\s*(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)\s*(?:@\s*(?:rank\s*)?(\d{1,9}))?\s*")


def capture_whatif(
    call: Call,
    capture_id: CaptureId,
    scale: Annotated[
        list[str] | dict[str, float] | None,
        "TEXT=FACTOR[@RANK]: whatever has TEXT in its name, or as category, takes FACTOR times as long: a kernel, "
        "copy or transfer, or the host time of a call, operator, marker or frame. 0 also removes its waits.",
    ] = None,
    scale_kernels: Annotated[list[str] | None, "The same, for the GPU work launched under TEXT."] = None,
    balance: Annotated[bool, "Even out compute and transfers over ranks and steps."] = False,
    graphs: Annotated[bool, "Replay each step's launches as a graph."] = False,
    top: Annotated[int | None, ""] = None,
    start_ns: Annotated[int | None, "This and the next five narrow, as in capture_diagnose."] = None,
    end_ns: Annotated[int | None, ""] = None,
    step: Annotated[str | int | None, ""] = None,
    marker: Annotated[str | None, ""] = None,
    device: Annotated[int | None, ""] = None,
    rank: Annotated[int | None, ""] = None,
    unprofiled_step_ms: Annotated[float | None, ""] = None,
) -> Json:
    """Predict a change's gain before making it: the job's wall time as `measuredNs` and `predictedNs`, the same per
    `step`, and the `criticalPath` afterwards. Changes combine."""
    scope = Scope(start_ns, end_ns, None if step is None else str(step), marker, device, rank)
    scales = [f"{text}={factor}" for text, factor in scale.items()] if isinstance(scale, dict) else scale
    return predict(
        call,
        call.capture(capture_id),
        scope,
        scales or [],
        scale_kernels or [],
        balance,
        graphs,
        top,
        unprofiled_step_ms,
    )[0]


def predict(
    call: Call,
    capture: OpenCapture,
    scope: Scope,
    scales: list[str],
    kernel_scales: list[str],
    balance: bool,
    graphs: bool,
    top: int | None = None,
    unprofiled_step_ms: float | None = None,
) -> tuple[Json, Document]:
    from wavelens.analysis.replay.changes import Scale
    from wavelens.analysis.replay.whatif import what_if
    from wavelens.report.whatif import whatif_document

    check_top(top)
    if len(scales) + len(kernel_scales) > MOST_SCALES:
        raise UsageError(f"A what-if can scale at most {MOST_SCALES} things.")
    changes = [
        Scale(*_parsed(text), is_launched)
        for is_launched, some in ((False, scales), (True, kernel_scales))
        for text in some
    ]
    with analysing(capture, call.context, scope, hints_of(call, None, unprofiled_step_ms)) as analysis:
        answer = what_if(analysis, changes, balance=balance, graphs=graphs)
    about = {"name": capture.path.name, "path": str(capture.path), "scope": shaped(scope.given or None, TEXT_WIDTH)}
    figures = about | shaped(answer, TEXT_WIDTH) | {"warnings": warnings_of(capture, 3)}
    reply = dict(plain(fitted(lambda _: figures, top, "Raise `top` for more rows.")))
    return reply, whatif_document(answer, capture.path.name, scope.description)


def _parsed(text: str) -> tuple[str, float, int | None]:
    found = _SCALE.fullmatch(text.replace("\0", ""))
    if not found or not found[1].strip() or float(found[2]) > LARGEST_FACTOR:
        raise UsageError(
            f"Cannot scale by {shortened(text, 100)!r}. Give TEXT=FACTOR, or TEXT=FACTOR@RANK, with a factor from 0 to "
            f"{LARGEST_FACTOR}: gemm=0.5 halves every gemm."
        )
    return found[1].strip(), float(found[2]), None if found[3] is None else int(found[3])


TOOLS = (Tool(capture_whatif, "captures", is_long=True),)
