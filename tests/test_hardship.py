"""A kill, a full disk or a hostile size harms nothing of the user's, and the next run works."""

import gc
import gzip
import json
import os
import resource
import shutil
import signal
import subprocess
import sys

import anyio
import pytest
from support.captures import cli, kernel_csv, kernel_line, refusal, report, rows, write
from support.processes import eventually
from typer.testing import CliRunner

import wavelens
from wavelens import WavelensError
from wavelens.cli.main import app
from wavelens.runtime.context import Context
from wavelens.runtime.files import scratch_folder
from wavelens.server.serving import _until_stopped
from wavelens.tools.definition import Call
from wavelens.workspace.captures import open_capture

# Dies as it opens or renames a file whose path has the given word, when the work is done and not yet published.
KILLED = """
import os, sys
event, word = sys.argv.pop(1), sys.argv.pop(1)
sys.addaudithook(lambda name, about: name == event and word in str(about[0]) and os.kill(os.getpid(), 9))
from wavelens.cli.main import main
main()
"""
# Its export is one query that writes a few rows and never ends.
ENDLESS = """
import signal
from wavelens.cli.main import main
from wavelens.export import tables
signal.signal(signal.SIGINT, signal.default_int_handler)
query = "COPY (FROM range(1000000000000000) WHERE range < 10000 OR hash(range) = 1) TO '{}'"
tables.write_table = lambda database, table, output, kind: database.execute(query.format(output))
main()
"""


@pytest.fixture
def path(tmp_path):
    return kernel_csv(tmp_path / "in", *(kernel_line(f"k{at % 7}", 10 * at + 1, 10 * at + 4) for at in range(2000)))


def killed(event, word, *arguments):
    done = subprocess.run([sys.executable, "-c", KILLED, event, word, *map(str, arguments)], capture_output=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def capped(limit, amount, *arguments):
    def cap():
        resource.setrlimit(limit, (amount, amount))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    argv = [sys.executable, "-B", "-m", "wavelens", *map(str, arguments)]
    done = subprocess.run(argv, capture_output=True, text=True, preexec_fn=cap)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return " ".join(done.stderr.split())


@pytest.mark.parametrize(("event", "word"), [("open", "dispatches-"), ("os.rename", ".draft")])
def test_a_killed_import_is_done_again(path, home, event, word):
    killed(event, word, "report", path)
    assert list(home.glob("cache/captures/*.draft"))
    assert report(path)["totals"]["kernelNs"] == 2000 * 3
    assert not list(home.glob("cache/captures/*.draft"))


@pytest.mark.parametrize("command", ["export", "capture_export"])
def test_a_killed_write_leaves_no_half_file(path, tmp_path, command):
    target = tmp_path / ("out.csv" if command == "export" else "out.rocprof")
    as_tool = ("call", command, json.dumps({"captureId": str(path), "path": str(target)}))
    arguments = (command, path, target) if command == "export" else as_tool
    report(path)
    killed("open", str(target), *arguments)
    assert not target.exists()
    eventually(lambda: not list(tmp_path.glob(".*")))
    # A power cut leaves no process to clean up.
    (tmp_path / ".wavelens-scratch-left/files").mkdir(parents=True)
    (tmp_path / ".wavelens-scratch-left/lock").touch()
    with scratch_folder(tmp_path) as in_use:
        assert cli(*arguments).returncode == 0
        assert list(tmp_path.glob(".*")) == [in_use.parent]
    assert len(rows(target, "FROM dispatches") if command != "export" else target.read_text().splitlines()[1:]) == 2000


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_during_a_query_ends_the_command_quietly_and_leaves_nothing(path, tmp_path, number, status):
    report(path)
    argv = [sys.executable, "-c", ENDLESS, "export", path, tmp_path / "out.csv"]
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as command:
        try:
            eventually(lambda: list(tmp_path.glob(".wavelens-scratch-*/files/*")))
            command.send_signal(number)
            said = command.communicate(timeout=60)[1]
        finally:
            command.kill()
    assert (command.returncode, said.replace("90% Writing out.csv", "").strip()) == (status, "")
    assert [each.name for each in tmp_path.iterdir()] == ["in"]


def test_an_import_with_no_room_says_where_and_works_once_there_is(path, home):
    assert f"Cannot write the cache in {home}" in capped(resource.RLIMIT_FSIZE, 4000, "report", path)
    assert report(path)["totals"]["kernelNs"] == 2000 * 3


@pytest.mark.parametrize("name", ["out.json", "out.csv", "out.parquet"])
def test_an_export_with_no_room_leaves_nothing(path, tmp_path, name):
    report(path)
    assert "File too large" in capped(resource.RLIMIT_FSIZE, 4000, "export", path, tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == ["in"]


def zeroed(files):
    """Damage that leaves sizes and times alone, as a power cut does."""
    assert files
    for part in files:
        stamp = part.stat()
        part.write_bytes(bytes(stamp.st_size))
        os.utime(part, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))


@pytest.mark.parametrize("ask", [report, lambda path: wavelens.open(path).sql("FROM dispatches").to_pylist()])
def test_unseen_damage_to_a_cached_table_costs_no_call(path, home, ask):
    open_capture(path, Context())
    zeroed(list(home.glob("cache/captures/*/dispatches-*")))
    answer = ask(path)
    shutil.rmtree(home / "cache")
    assert answer == ask(path)


def test_damage_in_the_middle_of_a_call_costs_that_call_and_shows_no_sql(path, home):
    capture = open_capture(path, Context())
    with pytest.raises(WavelensError, match="Try again") as caught, capture.database(Context()) as database:
        zeroed(list(home.glob("cache/captures/*/dispatches-*")))
        database.execute("FROM dispatches")
    assert "LINE 1" not in str(caught.value)
    assert report(path)["totals"]["kernelNs"] == 3 * 2000


def test_unseen_damage_to_a_derived_table_costs_no_call(path, home):
    idle = "SELECT sum(duration_ns) FROM gaps"
    assert rows(path, idle) == [(7 * 1999,)]
    zeroed(list(home.glob("cache/captures/*/derived-gaps")))
    assert rows(path, idle) == [(7 * 1999,)]


def test_a_pattern_that_the_shell_expanded_is_explained():
    done = CliRunner().invoke(app, ["report", "rank0.json", "rank1.json", "rank2.json"])
    assert done.exit_code == 2
    assert "2 arguments too many, from rank1.json on" in done.output
    assert "in quotes" in done.output


def test_a_server_collects_cycles_though_the_command_line_had_put_that_off():
    before = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        anyio.run(_until_stopped, anyio.lowlevel.checkpoint, Call())
        assert gc.get_threshold()[0] <= 10_000
    finally:
        gc.set_threshold(*before)


def test_an_export_into_a_read_only_folder_names_its_target(path):
    # Even root cannot write in /proc.
    result = CliRunner().invoke(app, ["export", str(path), "/proc/kernels.csv"])
    assert str(result.exception).startswith("Cannot write /proc/kernels.csv: ")


def test_a_pipe_is_called_one():
    ends = os.pipe()
    assert "Save the capture to a file first" in refusal(f"/dev/fd/{ends[0]}")
    for end in ends:
        os.close(end)


def test_a_gzip_bomb_is_refused_in_little_memory(tmp_path):
    # Gzip members can follow each other, so 16 GiB need not be packed.
    bomb = tmp_path / "t.json.gz"
    bomb.write_bytes(gzip.compress(b'{"traceEvents": [') + gzip.compress(b" " * (16 << 20)) * 1024)
    assert "unpacks to over 300 times" in capped(resource.RLIMIT_DATA, 2 << 30, "report", bomb)


def test_deep_nesting_is_refused_in_little_memory(tmp_path):
    deep = write(tmp_path / "t.json", '{"deviceProperties": [], "traceEvents": [{"args": ' + "[" * 5_000_000)
    assert "nested too deeply" in capped(resource.RLIMIT_DATA, 2 << 30, "report", deep)
