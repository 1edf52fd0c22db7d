"""The main job, on a capture or on the sample."""

from typing import Annotated

import typer

from wavelens.cli.commands.narrowing import Device, End, Marker, Rank, Start, Step
from wavelens.cli.commands.options import (
    AsJson,
    CapturePath,
    Categories,
    GpuName,
    GraphCapture,
    Scheduler,
    TakesPatterns,
)
from wavelens.readers.formats import SUPPORTED

app = typer.Typer()


_HTML_ROWS = 25


@app.command(cls=TakesPatterns, epilog=SUPPORTED)
def report(
    path: CapturePath,
    top: Annotated[int | None, typer.Option(help="Show every section, with this many rows per list.")] = None,
    html: Annotated[str | None, typer.Option(help="Also write a self-contained page.", metavar="FILE")] = None,
    start: Start = None,
    end: End = None,
    step: Step = None,
    marker: Marker = None,
    device: Device = None,
    rank: Rank = None,
    graph_capture: GraphCapture = None,
    unprofiled_step_ms: Annotated[
        float | None, typer.Option(help="Step time without the profiler, to check its overhead.")
    ] = None,
    _categories: Categories = None,
    gpu: GpuName = None,
    _scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Say why it is slow: ranked findings, and where the time went.

    A folder with a trace for each rank is one capture, and adds stragglers and exposed collectives. With no capture
    yet, use `wavelens profile`.
    """
    from wavelens.analysis.scope import Scope
    from wavelens.cli import output, terminal
    from wavelens.runtime.shaping import DEFAULT_TOP, Budget
    from wavelens.tools.diagnose import hints_of, reply_of, report_of
    from wavelens.tools.shapes import check_top

    check_top(top)
    scope = Scope(start, end, step, marker, device, rank)
    with output.working("wavelens.report.capture") as call:
        capture = call.open(path)
        hints = hints_of(call, graph_capture, unprofiled_step_ms, gpu)
        figures, document = report_of(capture, call.context, scope, hints, top)
        if html is not None:
            from wavelens.cli.html_report import write_html

            write_html(document.for_view("overview", Budget.of(top or _HTML_ROWS)), call.output_path(html))
    shown = document.for_view("overview", Budget.of(top or DEFAULT_TOP))
    output.show(reply_of(capture, figures, top), as_json, lambda: terminal.render(shown, brief=not top))


@app.command()
def demo(
    folder: Annotated[
        str | None, typer.Argument(metavar="FOLDER", help="Instead, write a sample for each guide to this new folder.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Report on a synthetic sample. Needs no GPU."""
    from wavelens.cli import output
    from wavelens.demo import CONTENTS, cached_sample, write_guide_samples
    from wavelens.runtime.files import user_path

    if folder is None:
        sample = cached_sample()
        report(str(sample), as_json=as_json)
        if not as_json:
            print(f"\nThe sample is in {sample}. `wavelens demo FOLDER` writes more, to try each command on.")
        return
    target = user_path(folder)
    write_guide_samples(target)
    lines = [f"Wrote synthetic samples to {target}. Nothing in them was measured."]
    lines += (f"  {name + '/':14} {content}" for name, content in CONTENTS.items())
    output.show({"path": str(target), "samples": CONTENTS}, as_json, lambda: lines)
