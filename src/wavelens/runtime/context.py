"""Progress and cancellation for one call."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from wavelens.runtime.errors import CancelledError

ProgressListener = Callable[[float, str], None]


class Context:
    """Handed to all long work. Any thread may call `cancel`."""

    def __init__(self, on_progress: ProgressListener | None = None, later_modules: Sequence[str] = ()) -> None:
        # What the call will import after reading. A reader that leaves the interpreter idle loads them meanwhile.
        self.later_modules = later_modules
        self._on_progress = on_progress
        self._fraction = 0.0
        self._stoppers: list[Callable[[], None]] = []
        self._lock = threading.Lock()
        self.cancelled = False

    def progress(self, fraction: float, message: str) -> None:
        """Report that `fraction` of the call is done. Listeners only ever see it rise."""
        self.check()
        if self._on_progress and fraction > self._fraction:
            self._fraction = fraction
            self._on_progress(fraction, message)

    def check(self) -> None:
        if self.cancelled:
            raise CancelledError("Cancelled.")

    def pause(self, seconds: float) -> None:
        """Sleep, unless the call is cancelled."""
        cancelled = threading.Event()
        with self.stopping_with(cancelled.set):
            cancelled.wait(seconds)

    def cancel(self) -> None:
        with self._lock:
            self.cancelled = True
            for stop in self._stoppers:
                stop()

    @contextmanager
    def stopping_with(self, stop: Callable[[], None]) -> Iterator[None]:
        """Call `stop` if the call is cancelled while the block runs."""
        with self._lock:
            self.check()
            self._stoppers.append(stop)
        try:
            yield
        finally:
            with self._lock:
                self._stoppers.remove(stop)
            self.check()
