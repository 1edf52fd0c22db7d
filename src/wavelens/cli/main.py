"""The command line's entry point."""

import atexit
import gc
import os
import signal
import sys
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from wavelens.cli.commands import (
    compare,
    gpu,
    kernel,
    memory,
    operators,
    profile,
    prove,
    report,
    serve,
    stacks,
    tables,
    tune,
    whatif,
)
from wavelens.cli.help_page import HelpPage
from wavelens.runtime.errors import UsageError, WavelensError, explain

# These start none of the user's programs, which would inherit our settings for libraries.
_ONLY_READ = {"report", "demo", "whatif", "compare", "ops", "memory", "kernels", "kernel", "stacks", "sql", "export"}
_signals: list[int] = []

app = typer.Typer(
    cls=HelpPage,
    help="Say why a GPU program or a service is slow, and whether a change helped. "
    "Every command takes --help and --json.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for commands in (report, whatif, memory, operators, kernel, profile, prove, compare, tune, stacks, tables, gpu, serve):
    app.add_typer(commands.app)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"wavelens {version('wavelens')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Options that come before a command."""
    from wavelens.cloud.watchdog import revive

    revive()


def main() -> None:
    signal.signal(signal.SIGTERM, _unwind)
    # A shell's background jobs ignore Ctrl-C.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, _unwind)
    # Collecting cycles among the libraries' own objects is a tenth of a short run.
    gc.set_threshold(200_000)
    if _ONLY_READ.intersection(sys.argv[1:2]):
        # We multiply no matrices, and each of OpenBLAS's threads spins for a tenth of a second once NumPy loads.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Registered first, it runs after the libraries' own handlers.
    atexit.register((at_exit := ExitStack()).close)
    try:
        run(sys.argv[1:])
    except SystemExit as ending:
        if isinstance(ending.code, int):
            at_exit.callback(_leave, ending.code)
        raise


def _unwind(number: int, _: object) -> None:
    """Unwinding, unlike dying, removes half-written files."""
    _signals.append(number)
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


def _leave(status: int) -> None:
    """End without taking each module apart, which is a twentieth of a short run."""
    # Output that cannot be written is left for Python's own exit to report.
    with suppress(OSError, ValueError):
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.flush()
        os._exit(status)


def run(arguments: list[str]) -> None:
    """Run one command line. It always ends by raising `SystemExit`."""
    try:
        app(arguments, prog_name="wavelens")
    except Exception as error:
        # Native code, such as DuckDB, replaces the signal's exception with one of its own.
        if _signals:
            sys.exit(128 + _signals[0])
        if not isinstance(error, WavelensError | OSError):
            raise

        from wavelens.cli.output import print_error

        print_error(explain(error))
        sys.exit(2 if isinstance(error, UsageError) else 1)
