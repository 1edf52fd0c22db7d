"""Start the process that ends a lease after its client has gone."""

import fcntl
import subprocess
import sys
from contextlib import suppress

from wavelens.cloud.rental import Rental, load_rental
from wavelens.runtime.errors import WavelensError

# -P keeps the user's project out of the import path.
_PROGRAM = (sys.executable, "-P", "-m", "wavelens.cloud.watch")


def keep_watch(rental: Rental) -> None:
    """Start the rental's watchdog unless it runs. It inherits the lock, and so holds it from its first instant."""
    if rental.expires_at is None:
        return
    rental.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (rental.folder / "watchdog.log").open("ab") as log:
        try:
            fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return
        # The shell leaves at once, so a client that kills its tree of children no longer finds the watchdog in it.
        script = '"$@" & echo "Started process $!" || true'
        argv = ["/bin/sh", "-c", script, "sh", *_PROGRAM, rental.key]
        subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True, check=True)


def revive() -> None:
    """After a restart of this machine, put a saved lease under watch again."""
    # A command that has nothing to do with renting must not fail over this.
    with suppress(WavelensError, OSError):
        if not (rental := load_rental()):
            return
        from wavelens.cloud.settings import load_settings
        from wavelens.cloud.tokens import main_token

        # A watchdog without the means would keep out one that has them.
        if main_token() and load_settings().api_url == rental.api_url:
            keep_watch(rental)
