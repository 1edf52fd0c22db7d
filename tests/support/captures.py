"""Small captures written by hand, and ways to question them."""

import io
import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest

import wavelens
from wavelens.cli.main import run
from wavelens.runtime.context import Context
from wavelens.workspace.captures import open_capture

CORPUS = Path(os.environ.get("WAVELENS_CORPUS", Path(__file__).parents[3] / "shared/corpus"))
needs_corpus = pytest.mark.skipif(
    not CORPUS.is_dir() and not os.environ.get("CI"), reason=f"no corpus at {CORPUS}; set WAVELENS_CORPUS"
)

KERNEL_HEADER = (
    '"Kind","Agent_Id","Queue_Id","Stream_Id","Thread_Id","Dispatch_Id","Kernel_Id","Kernel_Name",'
    '"Correlation_Id","Start_Timestamp","End_Timestamp","LDS_Block_Size","Scratch_Size","VGPR_Count",'
    '"Accum_VGPR_Count","SGPR_Count","Workgroup_Size_X","Workgroup_Size_Y","Workgroup_Size_Z",'
    '"Grid_Size_X","Grid_Size_Y","Grid_Size_Z"'
)
API_HEADER = '"Domain","Function","Process_Id","Thread_Id","Correlation_Id","Start_Timestamp","End_Timestamp"'
COUNTER_HEADER = (
    '"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Name",'
    '"Workgroup_Size","Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"'
)
COPY_HEADER = (
    '"Kind","Direction","Source_Agent_Id","Destination_Agent_Id","Correlation_Id","Start_Timestamp","End_Timestamp"'
)


def require(found, reason):
    """Skip for want of a program, except in CI, which installs them all."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return found


def kernel_line(name, start, end, *, correlation=1, queue=1, agent=2, tid=7):
    return (
        f'"KERNEL_DISPATCH","Agent {agent}",{queue},0,{tid},{correlation},5,"{name}",{correlation},'
        f"{start},{end},512,0,32,0,48,64,2,1,1024,6,1"
    )


def call_line(name, start, end, *, correlation=1, domain="HIP_RUNTIME_API", pid=7, tid=7):
    return f'"{domain}","{name}",{pid},{tid},{correlation},{start},{end}'


def counter_line(name, counter, value, start, end, *, dispatch=1, pid=7):
    return f'{dispatch},{dispatch},"Agent 2",1,{pid},{pid},1000,"{name}",64,"{counter}",{value},{start},{end}'


def write(path, *lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))
    return path


def kernel_csv(folder, *lines, prefix="7"):
    return write(folder / f"{prefix}_kernel_trace.csv", KERNEL_HEADER, *lines)


def event(category, name, ts, dur, *, pid=700, tid=700, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def gpu_event(name, ts, dur, *, category="kernel", stream=7, device=0, **args):
    return event(category, name, ts, dur, pid=device, tid=stream, device=device, stream=stream, **args)


def kineto(path, events, **header):
    return write(
        path, json.dumps({"schemaVersion": 1, "deviceProperties": [], **header, "traceEvents": events}, indent=1)
    )


def sqlite(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)
    return path


def rows(path, query):
    """Skips the sandbox's process, which has tests of its own."""
    with open_capture(path, Context()).database(Context()) as database:
        return database.execute(query).fetchall()


def durations(path):
    return rows(path, "SELECT kernel, duration_ns FROM dispatches ORDER BY id")


def problems(path):
    return rows(path, "SELECT kind, count, location FROM problems ORDER BY kind")


def report(path):
    return wavelens.open(path).diagnose()


def refusal(path):
    with pytest.raises(wavelens.WavelensError) as caught:
        wavelens.open(path)
    return str(caught.value)


def cli(*arguments, **environment):
    """Runs in this process, which spares a second of imports. Only one thread may use it at a time."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True) for _ in range(2))
    # Piped output has no terminal to take its width from.
    variables = mock.patch.dict(os.environ, {"COLUMNS": os.environ.get("COLUMNS", "120"), **environment})
    with variables, redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as ended:
        run(list(map(str, arguments)))
    return subprocess.CompletedProcess(
        arguments, ended.value.code, *(each.buffer.getvalue().decode() for each in (out, err))
    )


def cli_process(*arguments, **environment):
    argv = [sys.executable, "-m", "wavelens", *map(str, arguments)]
    return subprocess.run(argv, capture_output=True, text=True, env={**os.environ, **environment})
