"""Windows of a live HIP program, each recorded by attaching rocprofv3."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from math import inf

from wavelens.collect.attach_window import Window, forget_attachments
from wavelens.collect.live import LiveProfile
from wavelens.collect.profiler import find_profiler
from wavelens.collect.records import result_files
from wavelens.collect.request import Collection, Launch
from wavelens.collect.rocprof_flags import collection_flags, output_flags
from wavelens.hardware.counter_passes import fits
from wavelens.hosts.host import Host
from wavelens.hosts.supervisor import DESCENDANTS
from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError
from wavelens.runtime.replies import Json
from wavelens.runtime.text import shortened

# The collection's flags, and whether the window is triggered.
_Request = tuple[list[str], bool]

_GPU_PROCESSES = f"""{DESCENDANTS}
for pid in "$1" $(descendants "$1"); do ! ls -l /proc/"$pid"/fd | grep -q '/dev/kfd$' || echo "$pid"; done 2>/dev/null
"""
_NO_THREAD_TRACE = (
    "No window has a thread trace. Up to ROCm 10.0, an attached profiler cannot trace code that was loaded earlier. "
    "Use profile_run with att, and kernelIterationRange to reach a later launch."
)


class LiveRocprof(LiveProfile):
    def __init__(self, host: Host, launch: Launch, context: Context) -> None:
        self._profiler = find_profiler(host, launch, context)
        self._profiler.require("--attach", "a live profile", "7.1")
        self.windows: list[Window] = []
        self.counters_asked: set[str] = set()
        self._first_request: _Request | None = None
        super().__init__(host, launch, "rocprofv3", "attach", context)

    def trigger(self, collection: Collection, duration_ms: int | None, context: Context) -> tuple[Window, list[str]]:
        """Open a window, which is timed if it has a duration. Returns it and warnings."""
        with self.busy:
            self.check_running()
            if self.windows and self.windows[-1].is_open:
                raise WavelensError(
                    "A window is still open. Watch profile_status (windowRunning), or end it with end:true."
                )
            warnings = collection.cautions()
            flags = self._flags(collection, warnings)
            request = (flags, duration_ms is None)
            self._check_same(request)
            is_in_step = "--attach-sync-output" in self._profiler.flags
            window = Window(self.job, len(self.windows) + 1, duration_ms, writes_in_step=is_in_step)
            timing = [] if duration_ms is None else ["--attach-duration-msec", str(duration_ms)]
            start = [self._profiler.path, *output_flags(collection, window.output), *flags]
            rest = [*timing, *(["--attach-sync-output"] if is_in_step else [])]
            pids = self._targets(context)
            commands = [[*start, "--attach", pid, *rest] for pid in pids]
            env = self.job.environment(self.launch, {"PYTHONUNBUFFERED": "1"})
            try:
                window.open(commands, env, self.process, context)
            except BaseException:
                self._roll_back(window, request, pids)
                raise
            self._first_request = request
            self.counters_asked.update(collection.counters or ())
            self.windows.append(window)
            self.trigger_count += 1
            return window, warnings

    def end_window(self, context: Context) -> tuple[Window, bool]:
        """The last window, and whether it has detached."""
        with self.busy:
            if not self.windows:
                raise WavelensError("No window is open. Open one with triggered:true.")
            window = self.windows[-1]
            if window.duration_ms is not None and window.is_attached:
                raise WavelensError("The open window is timed and detaches on its own; end:true is for triggered ones.")
            return window, window.end(context)

    def status(self) -> Json:
        window = self.windows[-1] if self.windows and self.windows[-1].is_open else None
        is_triggered = window is not None and window.duration_ms is None
        return {**super().status(), "windowRunning": window is not None, "windowTriggered": is_triggered}

    def _flags(self, collection: Collection, warnings: list[str]) -> list[str]:
        if collection.counters and not fits(collection.counters, None):
            raise UsageError(
                "These counters need several passes, and a window has one. Ask for fewer, or use profile_run."
            )
        return collection_flags(collection, self._profiler, warnings)

    def _check_same(self, request: _Request) -> None:
        if self._first_request and request != self._first_request:
            flags, is_triggered = self._first_request
            raise UsageError(
                "Every window of one process must ask for the same collection and mode, or rocprofv3 aborts it. "
                f"The first was {'triggered' if is_triggered else 'timed'}, with {shortened(' '.join(flags), 1000)}. "
                "To change that, use profile_stop and start again."
            )

    def _roll_back(self, window: Window, request: _Request, pids: list[str]) -> None:
        shutil.rmtree(window.folder, ignore_errors=True)
        leftovers = [window.staging]
        if window.has_touched_program:
            self._first_request = request
        elif self._first_request is None:
            # rocprofv3 notes the options before it checks them. The program has seen none, so this note may go.
            leftovers += [f"/tmp/rocprofv3_attach_{pid}.pkl" for pid in pids]
        with suppress(WavelensError):
            self.job.host.ask('rm -rf -- "$@"', Context(), *leftovers)

    def _targets(self, context: Context) -> list[str]:
        """The processes that use the GPU, which under vLLM or torchrun are children."""
        pids = [str(self.process.pid)]
        if "--attach-children" not in self._profiler.flags:
            pids = self.job.host.ask(_GPU_PROCESSES, context, *pids).split() or pids
        self.job.note(attachedPids=sorted({*self.job.record.get("attachedPids", ()), *pids}))
        return pids

    def _arming(self) -> Mapping[str, str]:
        return {"ROCP_TOOL_ATTACH": "1"}

    def _before_stop(self, context: Context) -> None:
        if self.windows:
            self.windows[-1].detach(context)
            self.windows[-1].wait(inf, Context())

    def _after_stop(self) -> Json:
        job = self.job
        for window in self.windows:
            if not result_files(window.folder):
                # A program that ends while attached writes them as it exits.
                window.take_files()
            troubles = window.troubles()
            if not result_files(window.folder):
                troubles = troubles or ["the program may have launched nothing while it was open"]
                job.warnings.append(f"{window.name} produced no files: {'; '.join(troubles)}.")
            elif troubles:
                job.warnings.append(f"{window.name}: {'; '.join(troubles)}.")
        wants_thread_trace = self._first_request and "--att" in self._first_request[0]
        if wants_thread_trace and not any(job.folder.rglob("*.att")):
            job.warnings.append(_NO_THREAD_TRACE)
        job.host.remove(job.there(".attach"), Context())
        forget_attachments(job)
        return {}
