"""List, query and export a capture's tables."""

from typing import Annotated, Literal

import typer

from wavelens.cli.commands.options import AsJson, CapturePath, Categories, TakesPatterns

app = typer.Typer()


@app.command(cls=TakesPatterns)
def kernels(
    path: CapturePath,
    sort: Annotated[
        Literal["total", "count", "median", "p99", "mean", "min", "max", "name"], typer.Option(help="Order.")
    ] = "total",
    contains: Annotated[str, typer.Option("--filter", help="Only names or labels with this text, in any case.")] = "",
    category: Annotated[str, typer.Option(help="Only this category, such as GEMM.")] = "",
    limit: Annotated[
        int | None, typer.Option("--limit", "--top", min=1, help="Most rows.  [default: 40; all with --json]")
    ] = None,
    full_names: Annotated[bool, typer.Option("--full-names", help="Print names as recorded.")] = False,
    _categories: Categories = None,
    as_json: AsJson = False,
) -> None:
    """List the kernels with their times."""
    from wavelens.cli import output
    from wavelens.tools.kernels import kernel_page, kernel_rows

    with output.working("wavelens.model.assembly", "wavelens.cli.kernels_view") as call:
        capture = call.open(path)
        rows = kernel_rows(capture, call.context, sort, contains, category)
    from wavelens.cli import kernels_view, widgets

    reply = kernel_page(capture, rows, limit or (None if as_json else 40))
    has_dispatches = capture.facts["rows"]["dispatches"]
    nothing = "No kernels match." if has_dispatches else "No dispatches to list. `wavelens report` says what is here."
    table = kernels_view.render(rows, limit or 40, sort, full_names) if rows else [nothing]
    output.show(reply, as_json, lambda: [*table, *widgets.problems(reply["warnings"])])


@app.command(cls=TakesPatterns)
def sql(
    path: CapturePath,
    query: Annotated[str | None, typer.Argument(help="One SELECT. Leave out to see the tables.")] = None,
    limit: Annotated[int, typer.Option(help="Most rows.")] = 10_000,
    timeout: Annotated[float, typer.Option(help="Seconds that the query may take.")] = 30,
    as_json: AsJson = False,
) -> None:
    """Query a capture's tables, read-only."""
    from wavelens.cli import output, sql_view
    from wavelens.tools.sql import sql_reply

    with output.working() as call:
        reply = sql_reply(call.open(path), call.context, query, limit, timeout)
    output.show(reply, as_json, lambda: sql_view.render(reply))


@app.command(cls=TakesPatterns)
def export(
    path: CapturePath,
    target: Annotated[
        str, typer.Argument(metavar="OUTPUT", help="A new .json, .parquet or .csv file, or a new folder.")
    ],
    file_format: Annotated[
        Literal["perfetto", "parquet", "csv", "html", "pprof", "folded", "speedscope"] | None,
        typer.Option("--format", help="[default: by extension]"),
    ] = None,
    table: Annotated[str | None, typer.Option(help="[default: dispatches for a file, all for a folder]")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a Perfetto trace, Parquet, CSV, a flame graph or pprof."""
    from wavelens.cli import output, widgets
    from wavelens.tools.export import export

    with output.working() as call:
        reply = export(call, call.open(path), target, file_format, table)
    written = ", ".join(f"{name} {count:,}" for name, count in reply["rows"].items())
    line = widgets.text(f"Wrote {reply['path']}{f' (rows: {written})' * bool(written)}.")
    output.show(reply, as_json, lambda: [line, *widgets.problems(reply["warnings"])])
