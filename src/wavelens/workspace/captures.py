"""Open a path as a capture, through the cache, and keep the captures that a client has opened."""

import os
import re
import shutil
import threading
from collections.abc import Iterator, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from wavelens.analysis.derived import DERIVATIONS
from wavelens.model import cache
from wavelens.model.derivation import Derivation
from wavelens.model.pc_samples import SamplingMethod
from wavelens.readers.inputs import Inputs, SeveralRunsError, find_inputs
from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError, explain_os_error
from wavelens.runtime.replies import Json, plain
from wavelens.runtime.text import some_of
from wavelens.workspace.views import moved

if TYPE_CHECKING:
    from wavelens.collect.live import LiveProfile
    from wavelens.model.database import Database
    from wavelens.workspace.project_format import Entry, Project


@dataclass(frozen=True)
class OpenCapture:
    """An input as it was when it was opened."""

    path: Path
    key: str
    facts: Json
    inputs: Inputs
    stamps: dict[Path, tuple[int, ...]]

    @property
    def origin_ns(self) -> int:
        """The time of the earliest record, from which replies count."""
        return int(self.facts["origin_ns"] or 0)

    def is_current(self, context: Context) -> bool:
        """Tell whether its path still holds this capture. A log or a report in its folder may come, go or change."""
        try:
            now = _identify(self.path)[1]
        except WavelensError:
            return False
        changed = {path for path, _ in now.items() ^ self.stamps.items()}
        if not changed:
            return True
        if not cache.find(self.key, check_tables=True):
            return False

        from wavelens.readers.recognition import are_bystanders

        with self.database(context) as database:
            passed_over = {row["name"] for row in database.rows("SELECT name FROM files WHERE passed_over NOT NULL")}
        return are_bystanders(changed, self.inputs, passed_over, bool(self.facts["rows"]["stack_types"]), context)

    def check_unchanged(self, context: Context) -> None:
        if not self.is_current(context):
            raise _changed(self.path)

    def entry(self, context: Context, *, check_tables: bool = False) -> cache.Entry:
        """Return its entry in the cache, read again if that is lost or damaged."""
        if entry := cache.find(self.key, check_tables=check_tables):
            return entry
        if _key_now(self.inputs) != self.key:
            raise _changed(self.path)
        return _import(self.inputs, self.key, context)

    @contextmanager
    def database(self, context: Context) -> Iterator["Database"]:
        from wavelens.model.database import connect

        with self.folder(context) as folder, connect(folder, context, partial(self.derived_files, context)) as database:
            yield database

    def derived_files(self, context: Context, words: Set[str]) -> dict[str, Path]:
        """Build the derived tables that a query with these words needs, and return each one's file."""

        def write(derivation: Derivation, draft: Path) -> None:
            with self.database(context) as database:
                derivation.write(database, draft)

        return {
            each.table.name: self.entry(context).derived_file(each.table.name, partial(write, each), context)
            for each in DERIVATIONS
            if each.is_named_by(words)
        }

    @contextmanager
    def folder(self, context: Context) -> Iterator[Path]:
        """Its tables' folder. Damage that comes after they were checked can only show as a failure to read."""
        folder = self.entry(context, check_tables=True).folder
        try:
            yield folder
        except Exception as error:
            if not re.search(rf"{self.key}\S*(\.parquet|/derived-)|TProtocolException", str(error)):
                raise
            shutil.rmtree(folder, ignore_errors=True)
            # The lines after the first quote our SQL.
            reason = str(error).partition("\n")[0]
            raise WavelensError(
                f"The cached tables of {self.path} could not be read, and were removed. Try again. ({reason})"
            ) from error


def open_capture(
    path: str | os.PathLike[str],
    context: Context,
    sampling_method: SamplingMethod | None = None,
    *,
    has_wave_states: bool = True,
) -> OpenCapture:
    inputs, stamps = _identify(path)
    return _open(replace(inputs, sampling_method=sampling_method, has_wave_states=has_wave_states), stamps, context)


def open_runs(path: str | os.PathLike[str], context: Context) -> list[OpenCapture]:
    """Open a capture, or a folder of repeated runs. A capture in the result can itself hold several runs."""
    inputs, stamps = _identify(path)
    together = replace(inputs, allows_runs=True)
    with suppress(SeveralRunsError):
        # Finding that there are several runs takes a look at each file, which a cached answer spares.
        if not cache.find(_key_of(together)):
            return _profiles_apart(_open(inputs, stamps, context), context)
    return _profiles_apart(_open(together, stamps, context), context)


def _profiles_apart(capture: OpenCapture, context: Context) -> list[OpenCapture]:
    """The stacks of a capture's runs are added up, so each run's file must be a capture of its own."""
    files = [capture.inputs.folder / run["name"] for run in capture.facts["runs"]]
    are_profiles = len(files) > 1 and capture.facts["rows"]["stack_types"] and all(map(Path.is_file, files))
    return [open_capture(file, context) for file in files] if are_profiles else [capture]


def _open(inputs: Inputs, stamps: dict[Path, tuple[int, ...]], context: Context) -> OpenCapture:
    key = _key_of(inputs)
    return OpenCapture(inputs.path, key, (cache.find(key) or _import(inputs, key, context)).facts, inputs, stamps)


def _identify(path: str | os.PathLike[str]) -> tuple[Inputs, dict[Path, tuple[int, ...]]]:
    with _explaining_os_errors():
        inputs = find_inputs(path)
        statuses = {file: file.stat() for file in (*inputs.files, *inputs.companions)}
    return inputs, {file: (it.st_size, it.st_mtime_ns, it.st_ctime_ns, it.st_ino) for file, it in statuses.items()}


def _key_of(inputs: Inputs) -> str:
    options = (inputs.sampling_method, inputs.has_wave_states, inputs.allows_runs, settings.categories())
    with _explaining_os_errors():
        return cache.key_for(inputs.path, [*inputs.files, *inputs.companions], repr(options))


def _key_now(inputs: Inputs) -> str:
    """Return the key that the same path and options would have now."""
    now, _ = _identify(inputs.path)
    return _key_of(replace(inputs, files=now.files, companions=now.companions))


@contextmanager
def _explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WavelensError(f"Cannot read {explain_os_error(error)}.") from error


def _changed(path: Path) -> WavelensError:
    return WavelensError(f"{path} has changed since it was opened. Open it again.")


def _import(inputs: Inputs, key: str, context: Context) -> cache.Entry:
    def fill(folder: Path) -> Json:
        from wavelens.readers.importer import import_capture

        return import_capture(inputs, folder, context, lambda: _key_now(inputs) != key)

    return cache.build(key, fill, context)


@dataclass(frozen=True)
class OpenProject:
    """The project that was last opened or saved."""

    path: Path
    document: "Project"
    # By capture id.
    entries: dict[str, "Entry"]
    warnings: list[str]
    # The captures that were left out because they had changed.
    changed: list[Path]
    # Differs each time that a project is opened, so that a page knows when to go to its place.
    opening: str = field(default_factory=lambda: os.urandom(8).hex())


class Workspace:
    """The captures that have ids. Ids count up from "0", last for one process and are never reused."""

    def __init__(self) -> None:
        self._captures: dict[str, OpenCapture] = {}
        # The ids whose files changed, and the ids that they were opened again as.
        self._successors: dict[str, str] = {}
        self._numbers = count()
        self._lock = threading.RLock()
        self._view: Json | None = None
        self._revision = 0
        self.project: OpenProject | None = None
        # By capture id, all that `workspace_select` has chosen.
        self.selections: dict[str, Json] = {}
        self.live_profile: LiveProfile | None = None
        # What must end when the server does, such as a program that outlives the call that started it.
        self.on_shutdown = ExitStack()

    @property
    def captures(self) -> dict[str, OpenCapture]:
        with self._lock:
            return dict(self._captures)

    @property
    def view(self) -> tuple[int, Json | None]:
        """How often the view has moved, and what it points at."""
        with self._lock:
            return self._revision, self._view

    def follow(self, change: Json) -> None:
        """Move the view. The keys are those of `workspace_select`."""
        with self._lock:
            self._view = moved(self._view or {}, change)
            self._revision += 1

    def add(self, capture: OpenCapture) -> str:
        """Give the capture an id. It replaces those that were opened from its path before the files changed."""
        earlier = {each: other for each, other in self.captures.items() if other.path == capture.path}
        outdated = [each for each, other in earlier.items() if not other.is_current(Context())]
        with self._lock:
            capture_id = str(next(self._numbers))
            for each in outdated:
                self._captures.pop(each, None)
                self._successors[each] = capture_id
            self._captures[capture_id] = capture
            self.follow({"captureIds": list(self._captures), "captureId": capture_id, "view": "dispatch"})
        return capture_id

    def replace_all(self, captures: Sequence[OpenCapture], active: int | None, view: Json) -> dict[str, OpenCapture]:
        """Close every capture and open these in one step, with the view on the one at `active`."""
        with self._lock:
            self._captures = {str(next(self._numbers)): capture for capture in captures}
            ids = list(self._captures)
            self.follow({"captureIds": ids, "captureId": None if active is None else ids[active], **view})
            return self.captures

    def get(self, id_or_path: str, context: Context) -> OpenCapture:
        """A path means its files as they are now. An id whose files have changed since is refused."""
        if not self.is_id(id_or_path):
            return open_capture(id_or_path, context)
        if successor := self._successors.get(id_or_path):
            raise WavelensError(f"Capture {id_or_path} has changed on disk, and was opened again as {successor}.")
        if not (capture := self.captures.get(id_or_path)):
            raise self._not_open(id_or_path)
        if not capture.is_current(context):
            raise WavelensError(
                f"Capture {id_or_path} is out of date: {capture.path} has changed since it was opened. "
                "Open it again, or give its path."
            )
        return capture

    def is_id(self, name: str) -> bool:
        """Tell whether a name is meant as an id, open or not, and not as a path."""
        return name in self.captures or name in self._successors or (name.isdecimal() and not os.path.lexists(name))

    def current_id(self, path: str, context: Context) -> str | None:
        """Return the latest id that this path was opened as, unless its files have changed since."""
        named = [(each, capture) for each, capture in self.captures.items() if plain(capture.path) == path]
        return next((each for each, capture in named[-1:] if capture.is_current(context)), None)

    def close(self, id_or_path: str) -> str:
        """Returns the id that was closed: for a path, the latest one that it was opened as."""
        with self._lock:
            for capture_id, capture in reversed(self._captures.items()):
                is_its_path = "\0" not in id_or_path and str(capture.path) == os.path.realpath(id_or_path)
                if capture_id == id_or_path or (id_or_path not in self._captures and is_its_path):
                    del self._captures[capture_id]
                    shown = (self._view or {}).get("captureId")
                    if shown == capture_id:
                        shown = next(iter(self._captures), None)
                    self.follow({"captureIds": list(self._captures), "captureId": shown})
                    return capture_id
        raise self._not_open(id_or_path)

    def _not_open(self, name: str) -> WavelensError:
        ids = some_of(list(self.captures), 20) or "none"
        return WavelensError(f"Capture not open: {name!r} is no open capture's id or path. Open ids: {ids}.")
