"""Predict what a change would gain."""

from typing import Annotated

import typer

from wavelens.cli.commands.narrowing import Device, End, Marker, Rank, Start, Step
from wavelens.cli.commands.options import AsJson, CapturePath, Categories, Scheduler, TakesPatterns

app = typer.Typer()


@app.command(cls=TakesPatterns)
def whatif(
    path: CapturePath,
    scale: Annotated[
        list[str] | None,
        typer.Option(
            metavar="TEXT=FACTOR[@RANK]",
            help="Whatever has TEXT in its name, or as its category, takes FACTOR times as long: a kernel, copy or "
            "transfer, or the host time of a call, operator, marker or frame. 0 also removes its waits.",
        ),
    ] = None,
    scale_kernels: Annotated[
        list[str] | None,
        typer.Option(metavar="TEXT=FACTOR[@RANK]", help="The same, for the GPU work that was launched under TEXT."),
    ] = None,
    balance: Annotated[
        bool, typer.Option("--balance", help="Even out compute and transfers over ranks and steps.")
    ] = False,
    graphs: Annotated[bool, typer.Option("--graphs", help="Replay each step's launches as a graph.")] = False,
    top: Annotated[int | None, typer.Option(help="Rows per list.")] = None,
    start: Start = None,
    end: End = None,
    step: Step = None,
    marker: Marker = None,
    device: Device = None,
    rank: Rank = None,
    unprofiled_step_ms: Annotated[float | None, typer.Option(help="Step time without the profiler.")] = None,
    _categories: Categories = None,
    _scheduler: Scheduler = None,
    as_json: AsJson = False,
) -> None:
    """Predict what a change would gain, before making it.

    For example: wavelens whatif trace.json --scale gemm=0.5 --scale aten::item=0. Changes combine.
    """
    from wavelens.analysis.scope import Scope
    from wavelens.cli import output, terminal, widgets
    from wavelens.runtime.shaping import Budget
    from wavelens.tools.whatif import predict

    scope = Scope(start, end, step, marker, device, rank)
    with output.working() as call:
        reply, document = predict(
            call, call.open(path), scope, scale or [], scale_kernels or [], balance, graphs, top, unprofiled_step_ms
        )
    shown = document.for_view("overview", Budget.of(top or 6))
    output.show(reply, as_json, lambda: [*terminal.render(shown), *widgets.problems(reply["warnings"])])
