"""Run the program of a job once, and say in plain words how it went wrong."""

import errno
import signal
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from wavelens.collect.job import Job
from wavelens.collect.request import Launch
from wavelens.hosts.host import Outcome
from wavelens.hosts.logs import log_limit_bytes
from wavelens.hosts.process import grace_seconds
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.replies import Json
from wavelens.runtime.settings import MIB

_STDERR_CHARS = 4000
_OVER_BUDGET = "Process exceeded its time or output budget"
_KNOWN_COMPLAINTS = {
    "rocprof-trace-decoder library path not found": "A thread trace needs AMD's decoder; `wavelens doctor` says how",
    "ptrace": "Attaching needs ptrace rights; `wavelens doctor` says how to grant them",
}


class RunFailedError(WavelensError):
    """The program or its profiler ended badly. What was written so far is kept."""


@dataclass
class Runner:
    job: Job
    launch: Launch
    context: Context
    timeout_s: float
    # The folder with the logs of the latest run.
    logs: Path | None = None
    runs: int = 0
    # Of all runs together.
    counters_asked: set[str] = field(default_factory=set)
    # What a tracer adds to the reply.
    details: Json = field(default_factory=dict)

    def run(
        self,
        name: str,
        prefix: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        until: Callable[[], bool] | None = None,
    ) -> Outcome:
        """Run `prefix` and the program, with logs in the job's folder `name`."""
        self.runs += 1
        self.context.progress(0.8 * self.runs / (self.runs + 4), f"Running {self.launch.argv[0]} (run {self.runs})")
        self.logs = self.job.folder / name
        self.logs.mkdir(parents=True, exist_ok=True)
        return self.job.host.run(
            [*prefix, *self.launch.argv],
            self.context,
            timeout_s=self.timeout_s,
            cwd=self.job.cwd,
            env=self.job.environment(self.launch, env),
            logs=self.logs,
            until=until,
        )

    def check(self, outcome: Outcome) -> None:
        """Raise `RunFailedError` unless the run ended well."""
        job = self.job
        if outcome.ending == "disconnected":
            raise RunFailedError(f"Process failed: the connection to {job.host.name} dropped, which ends the program")
        if outcome.ending != "exited":
            raise RunFailedError(f"{_OVER_BUDGET}: {self._budget(outcome)}")
        errors = [log.write_error.errno for log in (outcome.stdout, outcome.stderr) if log.write_error]
        if errno.ENOSPC in errors or "No space left on device" in outcome.stderr.tail:
            raise RunFailedError(
                f"Process failed: the disk is full, so its files are cut short. {job.space_advice[:-1]}"
            )
        if outcome.exit_code:
            said = outcome.stderr.tail.strip()[-_STDERR_CHARS:]
            raise RunFailedError(f"Process failed: {said} ({explain_exit(outcome.exit_code, said)})")
        if outcome.was_killed:
            job.warnings.append("Children of the program outlived it and had to be killed, so their files are missing.")
        # A profiler's writes fail silently.
        try:
            job.check_space(self.context)
        except WavelensError as error:
            self.context.check()
            job.warnings.append(f"Files may be cut short. {error}")

    def _budget(self, outcome: Outcome) -> str:
        cause = f"it printed over {log_limit_bytes() // MIB} MiB (WAVELENS_LOG_MIB)"
        if outcome.is_lease_ending:
            cause = "it was still running as the lease was ending (renew it with `wavelens gpu up --hours`)"
        elif outcome.ending == "timeout":
            cause = f"it was still running after {self.timeout_s:g} s (timeoutSeconds)"
        if outcome.was_killed:
            return f"{cause}, and was killed {grace_seconds()} s after SIGTERM (WAVELENS_GRACE_SECONDS)"
        return f"{cause}, and was stopped"


def explain_exit(code: int, stderr: str) -> str:
    explanation = f"exit status {code}"
    with suppress(ValueError):
        name = signal.Signals(code - 128).name
        explanation = f"killed by {name}; a profiler writes its files at exit, so a crash can lose them"
    return ". ".join([explanation, *(advice for text, advice in _KNOWN_COMPLAINTS.items() if text in stderr)])
