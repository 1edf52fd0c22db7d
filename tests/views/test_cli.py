import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import get_args

import pytest
from support.captures import cli, event, gpu_event, kernel_csv, kernel_line, kineto

from wavelens.cli import widgets
from wavelens.cli.main import run
from wavelens.readers.common import csv_rows
from wavelens.tools.definition import Toolset

LONG_NAME = "void gemm<" + "ck::Sequence<1, 2>, " * 200 + "0>(int)"


@pytest.fixture
def path(tmp_path):
    lines = [kernel_line("Softmax", 100 * n, 100 * n + 10) for n in (1, 2, 3)]
    return kernel_csv(tmp_path, *lines, kernel_line(LONG_NAME, 1000, 1100))


def test_report_shows_the_breakdown_with_bars(path):
    done = cli("report", path)
    assert done.returncode == 0
    words = [line.split() for line in done.stdout.splitlines()]
    assert ["GPU", "span", "1.00", "µs"] in words
    assert ["░", "idle", "870", "ns", "87.0%", "█" * 26 + "▏"] in words


@pytest.mark.parametrize("columns", [80, 120])
def test_the_demo_fits_a_screen_and_says_that_it_is_synthetic(columns):
    lines = cli("demo", COLUMNS=str(columns)).stdout.partition("\nThe sample is in")[0].splitlines()
    assert any("synthetic sample" in line for line in lines)
    assert 20 < len(lines) <= 45
    assert max(map(len, lines)) <= columns


def test_the_command_line_and_the_tool_agree(path):
    by_tool = cli("call", "capture_diagnose", json.dumps({"captureId": str(path)}))
    assert json.loads(by_tool.stdout) == json.loads(cli("report", path, "--json").stdout)
    assert json.loads(by_tool.stdout)["totals"]["kernelNs"] == 130


@pytest.mark.parametrize(
    ("options", "totals"),
    [
        ([], [100, 30]),
        (["--sort", "count"], [30, 100]),
        (["--filter", "SOFT"], [30]),
        (["--category", "gemm"], [100]),
        (["--limit", "1"], [100]),
        (["--filter", "("], [100]),
    ],
)
def test_kernels_sorts_and_filters(path, options, totals):
    assert [row["totalNs"] for row in json.loads(cli("kernels", path, "--json", *options).stdout)["kernels"]] == totals


def test_full_names_come_on_request(path):
    assert LONG_NAME not in cli("kernels", path).stdout
    assert LONG_NAME in cli("kernels", path, "--full-names").stdout


def test_sql_prints_a_table_or_the_schema(path):
    done = cli("sql", path, "SELECT category, count(*) AS n FROM kernels GROUP BY 1 ORDER BY 1")
    assert done.stdout == "category  n\nGEMM      1\nsoftmax   1\n"
    assert "dispatches (4 rows)" in cli("sql", path).stdout


@pytest.mark.parametrize("command", [["report"], ["kernels"], ["kernels", "--full-names"], ["sql", "FROM kernels"]])
def test_a_name_cannot_steer_the_terminal(tmp_path, command):
    path = kernel_csv(tmp_path, kernel_line("\x1b[2J[red]x[/oops]", 1, 2))
    output = cli(command[0], path, *command[1:]).stdout
    assert "\x1b" not in output
    assert "\\x1b[2J[red]x[/oops]" in output


def test_no_color_is_honoured(path):
    assert "\x1b[32m" in cli("report", path, FORCE_COLOR="1", TERM="xterm").stdout
    assert "\x1b[32m" not in cli("report", path, FORCE_COLOR="1", TERM="xterm", NO_COLOR="1").stdout


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["report", "/no/such/file"], 1, "No such file"),
        (["report"], 2, "Missing argument"),
        (["report", "{path}", "--top", "0"], 2, "from 1 to 1000"),
        (["kernels", "{path}", "--category", "cake"], 2, "Choose from collective"),
        (["sql", "{path}", "SELEC 1"], 1, "syntax error"),
        (["export", "{path}", "out.xyz"], 2, "--format"),
        (["call", "nothing"], 2, "Unknown tool"),
        (["call", "capture_sql", "[1"], 2, "not JSON"),
        (["call", "capture_sql", "[1]"], 2, "must be an object"),
    ],
)
def test_failures_have_a_status_and_a_message_on_stderr(path, arguments, status, message):
    done = cli(*(argument.format(path=path) for argument in arguments))
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(("redirection", "is_done"), [(">&-", True), ("> /dev/full", False)])
def test_buffered_output_that_has_nowhere_to_go_gives_no_traceback(redirection, is_done):
    argv = ["sh", "-c", f'PYTHONUNBUFFERED= "$0" -m wavelens --version {redirection}', sys.executable]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert (done.returncode == 0, "Traceback" in done.stderr) == (is_done, False)


def modules_loaded_by(*arguments):
    argv = [sys.executable, "-X", "importtime", "-m", "wavelens", *arguments]
    log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_a_report_loads_only_what_it_needs_and_help_no_heavy_library(tmp_path):
    launch = event("cuda_runtime", "cudaLaunchKernel", 1, 2, correlation=1)
    path = kineto(tmp_path / "t.json", [launch, gpu_event("k", 5, 10, correlation=1, grid=[1, 1, 1])])
    cold = modules_loaded_by("report", path)
    assert {"wavelens.model.links", "wavelens.analysis.kernel.inspection"} <= cold
    assert not cold & {"wavelens.analysis.kernel.costs", "wavelens.analysis.memory.usage", "pyarrow.compute"}
    for loaded in (modules_loaded_by("--help"), modules_loaded_by("report", path)):
        assert "typer" in loaded
        assert not loaded & {"duckdb", "polars", "pyarrow", "numpy", "mcp"}


@pytest.mark.parametrize("command", ["kernels", "report"])
def test_the_modules_that_load_while_a_long_csv_is_parsed_exist(tmp_path, monkeypatch, command):
    asked = []
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(csv_rows, "import_module", asked.append)
    path = kernel_csv(tmp_path, *(kernel_line("k", 100 * n, 100 * n + 10) for n in range(1, 99)))
    with pytest.raises(SystemExit, match="0"):
        run([command, str(path)])
    assert len(asked) > 1
    assert [name for name in asked if not find_spec(name)] == []


def test_kernels_says_what_to_use_on_a_thread_trace(path):
    shown = cli("kernels", Path(__file__).parents[1] / "stored/thread-trace-v1.rocprof-capture").stdout
    assert "No dispatches" in shown and "`wavelens kernel`" in shown and "match" not in shown
    assert cli("kernels", path, "--filter", "cake").stdout.startswith("No kernels match.")


@pytest.mark.parametrize(
    "arguments",
    [
        ["export", "{out}.csv/"],
        ["export", "{out}/", "--format", "perfetto"],
        ["export", "{out}/", "--format", "csv", "--table", "kernels"],
        ["report", "--html", "{out}/"],
        ["kernel", "--svg", "{out}/"],
    ],
)
def test_a_file_is_not_written_under_the_name_of_a_folder(path, tmp_path, arguments):
    done = cli(arguments[0], path, *(each.format(out=tmp_path / "out") for each in arguments[1:]))
    assert done.returncode == 2 and "Add the file's name" in " ".join(done.stderr.split())
    assert not list(tmp_path.glob("out*"))


def test_a_folder_of_tables_may_end_in_a_slash(path, tmp_path):
    assert cli("export", path, f"{tmp_path}/out/", "--format", "csv").returncode == 0
    assert (tmp_path / "out/dispatches.csv").is_file()


def test_help_lists_every_toolset_that_can_be_chosen():
    listed = " ".join(cli("serve", "--help").stdout.split()).partition("Only these: ")[2].partition(".")[0]
    assert set(listed.split(", ")) == {"core", "all", *get_args(Toolset)} - {"always"}


def test_a_note_cannot_steer_the_terminal():
    (note,) = widgets.problems(["in \x1b[2Jk.hip"])
    assert "\x1b" not in note.plain and note.plain.endswith("k.hip")
