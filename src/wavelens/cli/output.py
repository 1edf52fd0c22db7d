"""Results go to stdout; progress and errors go to stderr."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from wavelens.runtime.context import Context
from wavelens.runtime.replies import Json, Prose, as_object, encode
from wavelens.runtime.text import printable
from wavelens.tools.definition import Call

if TYPE_CHECKING:
    from rich.console import Console, RenderableType

_PIPED_WIDTH = 120
_QUIET_START_S = 0.5
_LOG_EVERY_S = 2


def show(reply: Json | Prose, as_json: bool, render: Callable[[], Iterable["RenderableType"]]) -> None:
    if as_json:
        _write(encode(as_object(reply)) + "\n", "utf-8")
    elif isinstance(reply, Prose):
        _write(reply + "\n", sys.stdout.encoding)
    else:
        console = plain_console()
        with console.capture() as captured:
            for part in render():
                # A plain string is one line that must stay whole, for copying or for grep.
                console.print(part, soft_wrap=isinstance(part, str))
        _write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()), sys.stdout.encoding)


def _write(content: str, encoding: str) -> None:
    sys.stdout.buffer.write(content.encode(encoding, errors="replace"))
    sys.stdout.flush()


def plain_console() -> "Console":
    """Nothing in a capture's text is taken for markup."""
    from rich.console import Console

    return Console(width=screen_width(), highlight=False, markup=False, emoji=False)


def screen_width() -> int:
    import shutil

    return shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns


def print_error(message: str) -> None:
    print("wavelens: " + "\n".join(map(printable, message.split("\n"))), file=sys.stderr)


@contextmanager
def working(*later_modules: str) -> Iterator[Call]:
    """A call whose progress shows once it has run for long enough to wonder."""
    on_terminal = sys.stderr.isatty()
    due = time.monotonic() + (_QUIET_START_S if on_terminal else _LOG_EVERY_S)

    def draw(fraction: float, message: str) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        line = f"{fraction:4.0%} {printable(message)}"
        if on_terminal:
            bar = "█" * round(20 * fraction)
            sys.stderr.write(f"\r\x1b[K{f'{bar:░<20} {line}'[: screen_width() - 1]}")
        else:
            due = time.monotonic() + _LOG_EVERY_S
            sys.stderr.write(line + "\n")
        sys.stderr.flush()

    try:
        yield Call(Context(draw, later_modules))
    finally:
        if on_terminal:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
