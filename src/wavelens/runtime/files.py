"""Writes that either complete or leave nothing behind."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from wavelens.runtime.errors import UsageError, WavelensError

_SCRATCH = ".wavelens-scratch-"


def user_path(text: str) -> Path:
    """A path that a caller typed, made absolute. Links are not followed."""
    if not text.strip() or "\0" in text:
        raise UsageError("The path must be a nonempty string with no NUL.")
    return Path(os.path.expanduser(text)).absolute()  # noqa: PTH111  Path.expanduser can raise.


def read_small_file(path: Path, max_bytes: int, what: str) -> bytes:
    """`what` names the kind of file, to start a sentence."""
    if path.exists() and not path.is_file():
        raise WavelensError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        if path.stat().st_size > max_bytes or len(content := file.read(max_bytes + 1)) > max_bytes:
            raise WavelensError(f"{what} may have at most {max_bytes:,} bytes, and {path} has more.")
    return content


@contextmanager
def new_output(target: Path) -> Iterator[Path]:
    """Yield a scratch path for a file or folder that becomes `target` on success. Nothing is replaced."""
    taken = WavelensError(f"Output already exists; choose a new path: {target}")
    if os.path.lexists(target):
        raise taken
    if not target.parent.is_dir():
        raise WavelensError(f"The folder {target.parent} does not exist; create it first.")
    with ExitStack() as cleanup:
        try:
            draft = cleanup.enter_context(scratch_folder(target.parent)) / "output"
        except OSError as error:
            raise WavelensError(f"Cannot write {target}: {error.strerror}.") from error
        cleanup.enter_context(_removed_if_killed(draft.parents[1]))
        yield draft
        # Claiming the name first is exclusive on every file system, which a rename is not.
        try:
            target.mkdir() if draft.is_dir() else target.touch(exist_ok=False)
        except FileExistsError:
            raise taken from None
        draft.replace(target)


@contextmanager
def _removed_if_killed(folder: Path) -> Iterator[None]:
    """A draft can take gigabytes of a folder that is never written again. This shell's input ends when we do."""
    import subprocess

    argv = ["/bin/sh", "-c", 'read -r line; exec rm -rf -- "$0"', str(folder)]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def write_new(target: Path, content: bytes) -> str:
    """Returns the path as a reply gives it."""
    with new_output(target) as draft:
        draft.write_bytes(content)
    return str(target)


def replace_text(target: Path, text: str) -> None:
    replace_bytes(target, text.encode())


def replace_bytes(target: Path, content: bytes) -> None:
    """Set the content of one of our own files so that readers see the old or the new, never a part."""
    with scratch_folder(target.parent) as scratch:
        draft = scratch / "output"
        draft.write_bytes(content)
        draft.replace(target)


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield a temporary folder in `parent`, or the system's. Those that killed processes left there are removed."""
    parent = parent or Path(tempfile.gettempdir())
    with suppress(OSError):
        for name in os.listdir(parent):  # noqa: PTH208  Paths are slow to make, and the folder may be large.
            if name.startswith(_SCRATCH):
                _remove_if_abandoned(parent / name)
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=parent) as name, Path(name, "lock").open("wb") as lock:
        # Where a file system has no locks, nobody can take this one to remove the folder either.
        with suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
        Path(name, "files").mkdir()
        yield Path(name, "files")


def _remove_if_abandoned(folder: Path) -> None:
    """The lock ends with the process that holds it, and `files` is made only once it is held."""
    with suppress(OSError):
        if folder.lstat().st_uid == os.getuid() and (folder / "files").is_dir():
            with (folder / "lock").open("r+b") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
