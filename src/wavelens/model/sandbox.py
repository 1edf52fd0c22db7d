"""Run a user's SQL.

It runs in a child process, because DuckDB's own interrupt and memory limit do not reach inside one
huge expression such as `repeat('x', 4e9)`.
"""

import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import UsageError, WavelensError
from wavelens.runtime.files import scratch_folder
from wavelens.runtime.processes import run_process
from wavelens.runtime.text import sendable

MAX_QUERY_CHARACTERS = 100_000
MAX_TIMEOUT_S = 3600
DEFAULT_TIMEOUT_S = 30
REFUSED = 10
OUT_OF_MEMORY = "The query passed its memory limit. Aggregate or filter more, or raise WAVELENS_MEMORY_MIB."


@dataclass(frozen=True)
class Query:
    text: str
    # JSON is `{columns, rows, stopped}`, where `stopped` names the limit that cut it short.
    # Arrow is an IPC stream, and passing a limit is an error.
    output: Literal["json", "arrow"]
    max_rows: int
    max_bytes: int
    # In JSON, NaN and infinity are text and not null.
    names_non_finite: bool = False


def run_query(folder: Path, derived: Mapping[str, Path], query: Query, timeout_s: float, context: Context) -> bytes:
    if query.text != sendable(query.text):
        raise UsageError("The query holds bytes that are not UTF-8.")
    if len(query.text) > MAX_QUERY_CHARACTERS:
        raise UsageError(f"The query is longer than the limit of {MAX_QUERY_CHARACTERS:,} characters.")
    if not 0 < timeout_s <= MAX_TIMEOUT_S:
        raise UsageError(f"The timeout must be above 0 and at most {MAX_TIMEOUT_S} seconds.")
    with scratch_folder() as spill:
        request = {
            "query": asdict(query),
            "folder": str(folder),
            "derived": {name: str(file) for name, file in derived.items()},
            "spill": str(spill),
            "memory_bytes": settings.query_memory_bytes(),
            "timeout_s": timeout_s,
        }
        argv = [sys.executable, "-P", "-m", "wavelens.model.sandbox_worker"]
        try:
            done = run_process(argv, context, timeout_s=timeout_s, stdin=json.dumps(request).encode())
        except subprocess.TimeoutExpired:
            raise WavelensError(
                f"The query passed its time limit of {timeout_s:g} s. "
                "Narrow it, or give it longer with timeoutSeconds (--timeout)."
            ) from None
    if done.returncode == REFUSED:
        raise WavelensError(done.stdout.decode(errors="replace"))
    if done.returncode:
        raise WavelensError(f"The query's process died with status {done.returncode}. {OUT_OF_MEMORY}")
    return done.stdout
