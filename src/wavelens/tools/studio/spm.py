"""Join streamed counters to a thread trace."""

import json
from typing import Annotated

from wavelens.model.documents import Kind
from wavelens.runtime.errors import UsageError, WavelensError
from wavelens.runtime.files import new_output
from wavelens.runtime.replies import Json
from wavelens.runtime.shaping import shaped
from wavelens.tools.definition import Call, CaptureId, Effect, Tool
from wavelens.tools.studio.summary import metadata_of, name_of, summary_of

_REPORT = "spmAttachment"


def spm_attach(
    call: Call,
    capture_id: CaptureId,
    path: Annotated[str, "rocprofv3 JSON with SPM, from the same run."],
    se: Annotated[int, "The shader engine whose clock to use."],
    output: Annotated[str, "A new *.rocprof-capture file."],
) -> Json:
    """Put streamed counters (SPM) on a thread trace's clock, then save and open the two as one capture."""
    from wavelens.analysis.waves.spm_clock import anchors_of, placed_series
    from wavelens.export.attached_counters import write_with_curves

    target, context = call.output_path(output), call.context
    if target.suffix != ".rocprof-capture":
        raise UsageError("output must end in .rocprof-capture.")
    with new_output(target) as draft:
        trace, spm = call.capture(capture_id), call.open(path)
        if _REPORT in metadata_of(trace, context):
            raise WavelensError("The capture already has SPM attached. Start from the thread trace alone.")
        with trace.database(context) as database:
            anchors = anchors_of(database, se)
        with spm.database(context) as database:
            placed, groups = placed_series(database, anchors, se)
        if not placed:
            raise WavelensError(f"{name_of(spm)} has no SPM samples (callback_records.spm_counter_collection).")
        curves = []
        for series in placed:
            clock = {"anchorSe": se, "realtimeTimestamps": list(map(str, series.ticks.tolist()))}
            details = json.dumps(json.loads(series.member.details or "{}") | {"spmClock": clock})
            row = {name: getattr(series.member, name) for name in ("counter", "unit", "scope")} | {"details": details}
            curves.append((row, series.cycles, series.values))
        warnings = list(spm.facts["warnings"])
        if not all(group.ranges_overlap for group in groups):
            warnings.append("Some SPM samples lie wholly outside the thread trace, so they may be from another run.")
        documents = [
            (Kind.PROPERTY, "name", json.dumps(f"{name_of(trace)} + {name_of(spm)}")),
            (Kind.METADATA, _REPORT, json.dumps({"anchorSe": se, "groups": shaped(groups)})),
            *((Kind.WARNING, "spm", warning) for warning in warnings),
        ]
        rows = [{"kind": kind.value, "name": name, "text": text} for kind, name, text in documents]
        write_with_curves(trace.entry(context, check_tables=True).folder, curves, rows, draft, context)
    joined = call.open(str(target))
    return summary_of(call.workspace.add(joined), joined)


TOOLS = (Tool(spm_attach, "waves", Effect.WRITES, is_long=True),)
