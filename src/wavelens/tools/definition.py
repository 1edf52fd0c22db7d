"""A tool is a typed function: its name, docstring and annotations are its whole definition."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError, explain_os_error
from wavelens.runtime.files import user_path
from wavelens.runtime.replies import Json
from wavelens.runtime.text import shortened
from wavelens.workspace.captures import OpenCapture, Workspace, open_capture, open_runs
from wavelens.workspace.jobs import Jobs
from wavelens.workspace.trail import Trail

if TYPE_CHECKING:
    from wavelens.tools.arguments import Arguments

# A default reply stays under 16 KB; the rest is room for the keys around its lists.
REPLY_BYTES = 15_000

CaptureId = Annotated[str, "A capture's file, folder or id."]
GpuName = Annotated[str | None, "Such as MI300X, where the capture does not say."]
Toolset = Literal["captures", "waves", "files", "profiling", "tuning", "cloud", "services", "always"]


class Effect(Enum):
    """The most that a tool does, the cache aside. A read-only server lists the first three."""

    READS = auto()
    CHANGES_WORKSPACE = auto()
    # Only to a path that it got from `Call.output_path`.
    WRITES_IF_ASKED = auto()
    WRITES = auto()
    RUNS_PROGRAMS = auto()
    # Can delete or overwrite what the user has, or spend money.
    DESTROYS = auto()

    @property
    def is_harmless(self) -> bool:
        return self in (Effect.READS, Effect.CHANGES_WORKSPACE, Effect.WRITES_IF_ASKED)


@dataclass(frozen=True)
class Service:
    """The server that a call came through."""

    jobs: Jobs = field(default_factory=Jobs)
    url: str | None = None
    token_file: Path | None = None
    # None where no page is served.
    trail: Trail | None = None


@dataclass(frozen=True)
class Call:
    """What every tool gets as its first argument."""

    context: Context = field(default_factory=Context)
    workspace: Workspace = field(default_factory=Workspace)
    request_id: int | str | None = None
    may_write: bool = True
    service: Service = field(default_factory=Service)
    # Is told of each capture that the reply rests on.
    on_open: Callable[[OpenCapture], None] = lambda _: None

    def capture(self, id_or_path: str) -> OpenCapture:
        return self._noted(self.workspace.get(id_or_path, self.context))

    def open(self, path: str) -> OpenCapture:
        return self._noted(open_capture(path, self.context))

    def runs(self, id_or_path: str) -> list[OpenCapture]:
        """Open a capture, or a folder of repeated runs."""
        if self.workspace.is_id(id_or_path):
            return [self.capture(id_or_path)]
        return list(map(self._noted, open_runs(id_or_path, self.context)))

    def _noted(self, capture: OpenCapture) -> OpenCapture:
        self.on_open(capture)
        return capture

    def output_path(self, path: str, *, is_folder: bool = False) -> Path:
        """Where the caller wants a file or folder; write it with `new_output`."""
        if not self.may_write:
            raise WavelensError("This server is read-only and writes no files. Leave out the output path.")
        if path.endswith("/") and not is_folder:
            raise UsageError(f"{shortened(path, 200)} names a folder, and the output is one file. Add the file's name.")
        return user_path(path)


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    toolset: Toolset
    effect: Effect = Effect.READS
    # Can outlast a client's patience, so a server offers to run it as a job.
    is_long: bool = False
    # On a server, calls of tools that name the same queue run one at a time, in order of arrival.
    queue: str | None = None
    # Talks to other machines or services.
    is_open_world: bool = False
    # Chisel and mcp-coroot spell their arguments as Python does; rocprof studio uses camel case.
    is_snake_case: bool = False

    @property
    def name(self) -> str:
        return self.function.__name__

    @property
    def description(self) -> str:
        return " ".join((self.function.__doc__ or "").split())

    @property
    def input_schema(self) -> Json:
        return self._arguments.schema

    def run(self, call: Call, arguments: Mapping[str, Any]) -> Any:
        return self.bind(arguments)(call)

    def bind(self, arguments: Mapping[str, Any], *, names_all: bool = True) -> Callable[[Call], Any]:
        """Check JSON arguments now, to run later. With `names_all`, an error lists those that the tool takes."""
        checked = self._arguments.check(arguments, names_all=names_all)

        def run(call: Call) -> Any:
            try:
                return self.function(call, **checked)
            except OSError as error:
                raise WavelensError(explain_os_error(error)) from error

        return run

    @cached_property
    def _arguments(self) -> "Arguments":
        # Imported late, so that the commands that call a function directly start sooner.
        from wavelens.tools.arguments import Arguments

        return Arguments(self.function, is_snake_case=self.is_snake_case)
