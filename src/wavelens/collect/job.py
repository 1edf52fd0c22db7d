"""One profile's two folders: where the profiler writes on the host, and where its files end up here."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import filelock

from wavelens.collect import records
from wavelens.collect.request import INJECTING_VARIABLES, Launch
from wavelens.export.scrubbing import remove_environment
from wavelens.hosts.host import Environment, Host, MissingProgramError, UnreachableError
from wavelens.readers.thread_trace.att_files import find_decoder
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError, explain
from wavelens.runtime.replies import Json
from wavelens.runtime.secrets import hide_secrets, without_secrets
from wavelens.runtime.settings import MIB

# With less, a profiler leaves empty or cut files and says nothing.
LOW_SPACE_BYTES = 16 * MIB
_PREPARE = """command -v -- "$1" >/dev/null || { [ -f "./$1" ] && echo here; exit 127; }
case $1 in */*) [ -f "$1" ] && [ -x "$1" ] || exit 126 ;; esac
scratch=$(mktemp -d "${TMPDIR:-/tmp}/wavelens-XXXXXXXX") || exit 1
mkdir "$scratch/out" "$scratch/tmp" && pwd && echo "$scratch"
"""


def make_scratch(host: Host, launch: Launch, context: Context) -> tuple[str, str]:
    """Check that the program can start. Return its working folder and a new scratch folder, on the host."""
    program = launch.argv[0]
    prepared = host.run(["sh", "-c", _PREPARE, "sh", program], context, cwd=launch.cwd, env=launch.env)
    if prepared.exit_code == 127:
        advice = f" Did you mean ./{program[:200]}?" * ("/" not in program and prepared.stdout.tail.endswith("here\n"))
        if " " in program:
            advice = " argv is not run by a shell: give each word apart."
        raise MissingProgramError(f"The program {program[:200]} was not found on {host.name}.{advice}")
    if prepared.exit_code == 126:
        raise WavelensError(
            f"{program[:200]} on {host.name} is no executable file. Use chmod +x, or put its interpreter first."
        )
    if not prepared.succeeded:
        raise WavelensError(f"Cannot make a scratch folder on {host.name}: {prepared.stderr.tail[-500:]}")
    cwd, scratch = prepared.stdout.tail.splitlines()[-2:]
    return cwd, scratch


class Job:
    """One profile being recorded. One process owns it until `close`; another may take over if the owner dies."""

    def __init__(self, host: Host, folder: Path, record: Json) -> None:
        self.host, self.folder, self.record = host, folder, record
        self.id = folder.name
        self.warnings: list[str] = []
        self._owner = filelock.FileLock(folder / ".owner", thread_local=False)
        try:
            self._owner.acquire(timeout=0)
        except filelock.Timeout:
            raise WavelensError(f"Profile {self.id} is still being recorded by another call or process.") from None

    @classmethod
    def create(cls, host: Host, launch: Launch, tracer: str, capture_mode: str, context: Context) -> "Job":
        cwd, scratch = make_scratch(host, launch, context)
        record = {
            "tracer": tracer,
            "captureMode": capture_mode,
            # A finding's `next` repeats the command and its environment in replies.
            "argv": hide_secrets(launch.argv),
            "cwd": cwd,
            "env": without_secrets(launch.env),
            "profiler": launch.profiler,
            "host": None if host.is_local else host.name,
            "scratch": scratch,
        }
        folder = records.new_folder()
        job = cls(host, folder, record)
        records.write_record(folder, record)
        return job

    @property
    def cwd(self) -> str:
        return str(self.record["cwd"])

    def note(self, **facts: object) -> None:
        """Add facts to `profile.json`, for a process that takes the job over. A failure to write is ignored."""
        self.record |= facts
        with suppress(OSError):
            records.write_record(self.folder, self.record)

    @property
    def _writes_in_place(self) -> bool:
        # nsys's files and rocpd hold secrets until they are scrubbed, so they must not be left here by a crash.
        return self.host.is_local and self.record["tracer"] != "nsys" and not self.record.get("writesRocpd")

    def there(self, name: str = ".") -> str:
        """Return the path on the host that becomes `self.folder / name`."""
        return str(Path(self.folder if self._writes_in_place else f"{self.record['scratch']}/out", name))

    def environment(self, launch: Launch, extra: Mapping[str, str] | None = None) -> Environment:
        if self.record["tracer"] == "torch":
            # PyTorch's profiler needs no care, and torch.compile would lose the cache that it keeps under TMPDIR.
            return launch.env
        # Not the job's own folder, whose path is too long for the sockets that vLLM and Ray make there.
        scratch = f"{self.record['scratch']}/tmp"
        # vLLM's forked workers would skip the exit handler in which a profiler writes its files.
        is_vllm = any(Path(word).name == "vllm" or word.startswith("vllm.") for word in launch.argv[:3])
        # rocprofv3 knows nothing of WAVELENS_DECODER.
        decoder = find_decoder() if self.host.is_local else None
        return {
            **({"ROCPROF_ATT_LIBRARY_PATH": str(decoder.parent)} if decoder else {}),
            **({"VLLM_WORKER_MULTIPROC_METHOD": "spawn"} if is_vllm else {}),
            "ROCPROF_TMPDIR": scratch,
            **launch.env,
            **dict.fromkeys(INJECTING_VARIABLES),
            "TMPDIR": scratch,
            **(extra or {}),
        }

    def free_bytes(self, context: Context) -> int:
        """Return the free space of the fullest of the host's disks that the profiler writes to."""
        listing = self.host.ask('df -Pk -- "$@"', context, self.there(), self.record["scratch"])
        return 1024 * min(map(int, re.findall(r"(\d+) +(?:\d+%|-) ", listing)), default=LOW_SPACE_BYTES)

    def check_space(self, context: Context) -> None:
        if (free := self.free_bytes(context)) < LOW_SPACE_BYTES:
            raise WavelensError(f"The disk is full on {self.host.name}: {free // 1024:,} KiB free. {self.space_advice}")

    @property
    def space_advice(self) -> str:
        return f"Free some space under {self.there()} and {self.record['scratch']}, then run again."

    def fetch(self, name: str, context: Context) -> None:
        """Move the folder `name` here from the host, and remove the environment from its files."""
        try:
            if not self._writes_in_place:
                self.host.make_folder(self.there(name), context)
                self.host.get(self.there(), [name], self.folder, context)
                self.host.remove(self.there(name), context)
        finally:
            is_discarded = self.record.get("discardsEnvironment", False)
            self.warnings += remove_environment(self.folder / name, nsys_discarded_it=is_discarded)

    def close(self) -> None:
        """Fetch what is left and tidy the host. Files that cannot be fetched stay there, for a later `close`."""
        try:
            if scratch := self.record["scratch"]:
                self.fetch(".", Context())
                self.host.remove(scratch, Context())
                self.note(scratch=None)
        except (WavelensError, OSError) as error:
            reason = explain(error)
            when = "it is back" if isinstance(error, UnreachableError) else "that is fixed"
            self.warnings.append(
                f"Files remain on {self.host.name} in {self.there()}: {reason} "
                f"""When {when}, `wavelens call profile_stop '{{"id": "{self.id}"}}'` fetches them."""
            )
        finally:
            self._owner.release()
