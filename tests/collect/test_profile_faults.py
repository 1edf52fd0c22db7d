import json
import os
import shlex
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.captures import cli
from support.processes import eventually, is_alive
from support.profiling import PROGRAM, names

from wavelens.hosts.gpu_lock import gpu_turn
from wavelens.hosts.host import Host
from wavelens.runtime.context import Context
from wavelens.runtime.errors import CancelledError, WavelensError

pytestmark = pytest.mark.usefixtures("undiagnosed")


def once_ready(client, action):
    threading.Thread(target=lambda: eventually(lambda: client.pids) and action()).start()


def fake_df(folder, free_kib):
    """`free_kib` is shell code."""
    (folder / "bin").mkdir()
    line = f"/dev/sda1 100 100 {free_kib} 100% /"
    (folder / "bin/df").write_text(f'#!/bin/sh\necho Filesystem 1024-blocks Used Available Capacity; echo "{line}"\n')
    (folder / "bin/df").chmod(0o755)
    return f"{folder}/bin:{os.environ['PATH']}"


def test_a_failing_program_keeps_its_capture(client):
    reason, artifacts = client.failure("--then=fail", preset="roofline")
    assert reason.startswith("Process failed: ") and "hipErrorOutOfMemory (exit status 1)" in reason
    assert (artifacts["runs"], artifacts["dispatches"]) == (1, 10)


def test_a_crash_is_named(client):
    reason, artifacts = client.failure("--then=crash")
    assert "Memory access fault" in reason and "killed by SIGSEGV" in reason
    assert artifacts["captureId"] is None and "Memory access fault" in Path(artifacts["stderr"]).read_text()


def test_a_flood_is_stopped_and_what_ran_is_kept(client, monkeypatch):
    monkeypatch.setenv("WAVELENS_LOG_MIB", "1")
    reason, artifacts = client.failure("--then=flood")
    assert reason.startswith("Process exceeded its time or output budget: it printed over 1 MiB")
    assert Path(artifacts["stdout"]).stat().st_size == 1 << 20 and artifacts["dispatches"] == 10


def test_a_profiler_that_ignores_signals_is_killed_with_its_workers(client, monkeypatch):
    monkeypatch.setenv("WAVELENS_GRACE_SECONDS", "1")
    argv = ["sh", "-c", f"trap '' TERM; exec {PROGRAM} --then=hang --workers=2 --ready={client.ready}"]
    reason, _ = client.failure(argv=argv, timeoutSeconds=2)
    assert "still running after 2 s" in reason and "killed 1 s after SIGTERM" in reason
    assert eventually(lambda: not any(map(is_alive, client.pids)))


@pytest.mark.parametrize("words", [["--launches=0"], ["--then=skip-handlers"]])
def test_a_clean_exit_with_no_dispatches_is_explained(client, words):
    reply = client.run(*words, preset="roofline")
    assert (reply["captureId"], reply["runs"]) == (None, 1)
    assert "no dispatch was recorded" in reply["warnings"][0] and "os._exit" in reply["warnings"][0]


def test_a_full_disk_is_named_before_during_and_after_the_run(client, monkeypatch, tmp_path):
    assert "the disk is full" in client.failure("--then=fill-disk")[0]
    monkeypatch.setenv("PATH", fake_df(tmp_path, f"$([ $(ls {client.ready} | wc -l) = 1 ] && echo 900000 || echo 8)"))
    assert client.run()["warnings"][0].startswith("Files may be cut short. The disk is full on local: 8 KiB free")
    reason, artifacts = client.failure()
    assert "8 KiB free" in reason and artifacts["runs"] == 0


def test_a_run_waits_for_the_gpu(client):
    with ThreadPoolExecutor() as pool:
        with gpu_turn(Host(), Context()):
            messages = []
            client.call = type(client.call)(Context(lambda _, message: messages.append(message)))
            running = pool.submit(client.run)
            eventually(lambda: messages)
            with pytest.raises(TimeoutError):
                running.result(0.5)
            assert messages == ["Waiting for the GPU of local"] and client.pids == []
        assert running.result()["dispatches"] == 10


@pytest.mark.parametrize("host", ["gpubox", "docker:box"])
def test_passes_run_on_another_host_and_come_home(client, gpubox, host):
    reply = client.run("it's $x", host=host, counters=["FETCH_SIZE", "WRITE_SIZE"], env={"STANDIN_ROCM": "6.2"})
    assert client.rows(reply["captureId"], "SELECT count(DISTINCT counter), count(*) FROM counters") == [(2, 20)]
    assert json.loads(Path(reply["stdout"]).read_text())["words"] == ["it's $x"]
    assert all(reply["directory"] not in command[3] for command in client.commands)
    assert not any(gpubox.scratch.iterdir()) and not any(client.folder.glob("wavelens-*"))


def test_cancelling_ends_the_remote_program_and_fetches_its_files(client, gpubox):
    once_ready(client, client.call.context.cancel)
    with pytest.raises(CancelledError, match="recorded so far is in") as caught:
        client.run("--then=wait", host="gpubox")
    assert not is_alive(client.pids[0])
    assert any(Path(str(caught.value).split()[-1].rstrip(".")).rglob("*kernel_trace.csv"))


def test_after_a_dropped_connection_a_new_one_fetches_the_files(client, gpubox):
    once_ready(client, gpubox.drop_connections)
    reason, artifacts = client.failure("--then=wait", host="gpubox")
    assert "connection to gpubox dropped" in reason and artifacts["dispatches"] == 10
    assert not is_alive(client.pids[0])


def test_files_on_a_host_that_went_away_are_fetched_when_it_is_back(client, gpubox):
    once_ready(client, gpubox.stop)
    _, artifacts = client.failure("--then=wait", host="gpubox")
    program, *advised = shlex.split(artifacts["warnings"][0].split("`")[-2])
    eventually(lambda: not is_alive(client.pids[0]))
    gpubox.start()
    assert (program, json.loads(cli(*advised).stdout)["dispatches"]) == ("wavelens", 10)
    assert not any(gpubox.scratch.iterdir())


def test_after_the_server_is_killed_the_next_finds_its_files(client, tmp_path):
    script = (
        "import sys, time, pathlib; from support.profiling import Client; from support.processes import eventually\n"
        "client = Client(pathlib.Path(sys.argv[1]))\n"
        "started = client.launch('profile_start', ['--then=wait'], tracer='rocprofv3')\n"
        "eventually(lambda: client.pids); client.tool('profile_trigger', id=started['id'], triggered=True)\n"
        "client.tool('profile_trigger', id=started['id'], end=True); print(started['pid'], flush=True); time.sleep(600)"
    )
    (tmp_path / "first").mkdir()
    argv, tests = [sys.executable, "-c", script, tmp_path / "first"], Path(__file__).parents[1]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=tests) as server:
        try:
            pid = int(server.stdout.readline())
            (earlier,) = client.tool("workspace")["recentProfiles"]
            with pytest.raises(WavelensError, match="still being recorded"):
                client.tool("profile_stop", id=earlier["id"])
        finally:
            server.kill()
    eventually(lambda: not is_alive(pid))
    assert "kernel_trace.csv" in names(client.tool("profile_status", id=earlier["id"]))
    stopped = client.tool("profile_stop", id=earlier["id"])
    assert stopped["dispatches"] == 2 and "interrupted" in stopped["warnings"][0]
    assert not Path(f"/tmp/rocprofv3_attach_{pid}.pkl").exists()


def test_a_record_from_a_newer_release_is_refused(client):
    reply = client.run(argv=["true"])
    Path(reply["directory"], "profile.json").write_text('{"version": 2}')
    with pytest.raises(WavelensError, match="newer wavelens"):
        client.tool("profile_stop", id=reply["id"])
