"""Which files of a folder are one run, and which only repeat others."""

import gzip
import json
import os
import shutil

import pytest
from support.captures import (
    API_HEADER,
    COPY_HEADER,
    CORPUS,
    call_line,
    cli,
    durations,
    event,
    gpu_event,
    kernel_csv,
    kernel_line,
    kineto,
    needs_corpus,
    problems,
    refusal,
    rows,
    write,
)
from support.programs import diagnosed

from wavelens.runtime.context import Context
from wavelens.tools.definition import Call
from wavelens.tools.export import export
from wavelens.tools.studio.files import capture_export
from wavelens.workspace.captures import open_capture, open_runs

SECOND, MINUTE_US = 10**9, 60 * 10**6


def events(start=1000, pid=700, step=None, correlation=1, length=50):
    """One launch and its kernel, which ends `length` + 10 µs after `start`."""
    marker = [event("user_annotation", f"ProfilerStep#{step}", start, 5, pid=pid)] if step is not None else []
    call = event("cuda_runtime", "cudaLaunchKernel", start, 4, pid=pid, correlation=correlation)
    return [*marker, call, gpu_event("k", start + 10, length, correlation=correlation)]


def ranked(rank, world_size=2):
    return {"distributedInfo": {"rank": rank, "world_size": world_size}}


def passed_over(path):
    return dict(rows(path, "SELECT name, passed_over_kind FROM files WHERE passed_over NOT NULL"))


def copies(folder, start, correlation):
    line = f'"MEMORY_COPY","MEMORY_COPY_HOST_TO_DEVICE","Agent 0","Agent 2",{correlation},{start},{start + 9}'
    return write(folder / "run_memory_copy_trace.csv", COPY_HEADER, line)


def test_every_file_is_listed_as_read_or_with_its_reason(tmp_path):
    kernel_csv(tmp_path, kernel_line("k", 1, 3))
    write(tmp_path / "7_kernel_stats.csv", "Name,Calls,TotalDurationNs")
    write(tmp_path / "notes.txt", "hello")
    assert rows(tmp_path, "SELECT name, run, passed_over[:23] FROM files") == [
        ("7_kernel_trace.csv", 0, None),
        ("7_kernel_stats.csv", None, "is a profiler's summary"),
        ("notes.txt", None, "is in an unknown format"),
    ]


@pytest.mark.parametrize(
    ("correlation", "written_earlier_s", "is_leftover"),
    [(5, 0, True), (1, 600, True), (1, 0, False)],
    ids=["its-ids-start-again", "written-ten-minutes-before", "weights-loaded-ten-minutes-before"],
)
def test_a_stream_from_long_before_the_kernels(tmp_path, correlation, written_earlier_s, is_leftover):
    kernels = kernel_csv(tmp_path, kernel_line("k", 700 * SECOND, 701 * SECOND, correlation=5), prefix="run")
    old = copies(tmp_path, 100 * SECOND, correlation)
    os.utime(old, (kernels.stat().st_mtime - written_earlier_s,) * 2)
    assert rows(tmp_path, "SELECT count(*) FROM copies") == [(0 if is_leftover else 1,)]
    assert rows(tmp_path, "SELECT kind, file FROM problems") == [("passed_over", old.name)] * is_leftover


def test_a_leftover_of_another_process_is_known_at_any_distance(tmp_path):
    kernel_csv(tmp_path, kernel_line("k", 500, 600), prefix="run")
    write(tmp_path / "run_hip_api_trace.csv", API_HEADER, call_line("go", 400, 410))
    write(tmp_path / "run_marker_api_trace.csv", API_HEADER, call_line("old", 1, 2, pid=6, domain="MARKER_CORE_API"))
    assert passed_over(tmp_path) == {"run_marker_api_trace.csv": "outdated"}


def test_older_kernels_are_not_dropped_for_a_later_run_without_any(tmp_path):
    kernel_csv(tmp_path, kernel_line("k", 1, 3), prefix="run")
    copies(tmp_path, 100 * SECOND, 1)
    assert "2 unrelated runs" in refusal(tmp_path)


@pytest.mark.parametrize("name", ["7_kernel_trace (1).csv", "7_kernel_trace copy.csv", "backup/7_kernel_trace.csv"])
@pytest.mark.parametrize("separator", [",", ";"])
def test_a_copy_is_read_once_even_if_it_was_saved_again(tmp_path, name, separator):
    original = kernel_csv(tmp_path, kernel_line("k", 1, 3), kernel_line("j", 5, 9))
    write(tmp_path / name, original.read_text().replace(",", separator).strip())
    assert durations(tmp_path) == [("k", 2), ("j", 4)]
    assert passed_over(tmp_path) == {name: "repeat"}


def test_a_copy_that_was_broken_off_is_no_second_run(tmp_path):
    lines = [kernel_line("k", 10 * n + 1, 10 * n + 3) for n in range(9000)]
    kernel_csv(tmp_path, *lines)
    kernel_csv(tmp_path, *lines[:4000], prefix="Copy of 7")
    assert passed_over(tmp_path) == {"Copy of 7_kernel_trace.csv": "repeat"}


def test_a_copy_of_the_calls_does_not_double_them(tmp_path):
    kernel_csv(tmp_path, kernel_line("k", 5, 9))
    calls = write(tmp_path / "7_hip_api_trace.csv", API_HEADER, call_line("go", 1, 2))
    shutil.copy(calls, tmp_path / "7_hip_api_trace (1).csv")
    assert rows(tmp_path, "SELECT count(*) FROM host_calls") == [(1,)]


def test_two_runs_that_differ_in_one_duration_are_not_copies(tmp_path):
    for length in (50, 51):
        kineto(tmp_path / f"{length}.json", events(length=length))
    assert "2 unrelated runs" in refusal(tmp_path)


@pytest.mark.parametrize("source", ["csv", "kineto"])
def test_our_own_exports_are_not_read_beside_their_source(tmp_path, source):
    kernel_csv(tmp_path, kernel_line("k", 1000, 51_000)) if source == "csv" else kineto(tmp_path / "t.json", events())
    capture = open_capture(tmp_path, Context())
    for name in ("a.json", "a.csv", "a.parquet"):
        export(Call(), capture, str(tmp_path / name), None, None)
    portable(tmp_path, tmp_path / "a.rocprof-capture")
    assert durations(tmp_path) == [("k", 50_000)]
    assert passed_over(tmp_path) == {
        "a.json": "derived",
        "a.csv": "unreadable",
        "a.parquet": "unreadable",
        "a.rocprof-capture": "unrelated",
    }


def portable(source, target):
    capture_export(Call(), str(source), str(target))


@pytest.mark.parametrize(
    "label",
    [
        lambda each, rank: each | {"pid": f"[TP{rank:02}] {each['pid']}"},
        lambda each, rank: each | {"args": each["args"] | {"rank": rank}},
        lambda each, rank: each,
    ],
    ids=["sglang", "rank-argument", "unlabelled"],
)
def test_a_merged_trace_beside_its_ranks_is_passed_over(tmp_path, label):
    merged = []
    for rank in (0, 1):
        own = events(1000 + rank, pid=700 + rank)
        kineto(tmp_path / f"w{rank}.json", own, baseTimeNanoseconds=10**18, **ranked(rank))
        merged += [label(each, rank) for each in own]
    kineto(tmp_path / "all.json", merged)
    assert rows(tmp_path, "SELECT run, rank FROM dispatches") == [(0, 0), (0, 1)]
    assert passed_over(tmp_path) == {"all.json": "derived"}


@pytest.mark.parametrize(("later_us", "second_pid"), [(5 * 10**6, 701), (5 * 10**6, 700), (0, 700), (0, 701)])
def test_a_size_in_a_name_is_no_rank(tmp_path, later_us, second_pid):
    kineto(tmp_path / "lora_rank8.json", events())
    kineto(tmp_path / "lora_rank16.json", events(1000 + later_us, pid=second_pid, length=70))
    assert "2 unrelated runs" in refusal(tmp_path)
    assert rows(tmp_path / "*", "SELECT run, rank FROM dispatches") == [(0, None), (1, None)]


def test_named_ranks_from_0_may_have_clocks_that_count_from_different_boots(tmp_path):
    for rank in (0, 1):
        kernel_csv(tmp_path, kernel_line("k", 1 + rank * 10**15, 3 + rank * 10**15), prefix=f"rank{rank}")
    assert rows(tmp_path, "SELECT run, rank FROM dispatches") == [(0, 0), (0, 1)]


def test_a_rank_from_ten_minutes_before(tmp_path):
    def job(folder, **header):
        for rank in (0, 1):
            kineto(
                folder / f"w{rank}.json", events(1 + rank * 10 * MINUTE_US, pid=700 + rank), **ranked(rank), **header
            )
        return folder

    assert "2 unrelated runs" in refusal(job(tmp_path / "one-host", host_name="a"))
    assert [kind for kind, *_ in problems(job(tmp_path / "any-hosts"))] == ["ranks_apart"]
    os.utime(stale := tmp_path / "any-hosts/w0.json", (stale.stat().st_mtime - 600,) * 2)
    assert "2 unrelated runs" in refusal(tmp_path / "any-hosts")


def test_the_report_says_which_files_it_read_and_why_not_the_others(tmp_path):
    shutil.copy(kineto(tmp_path / "run.json", events()), tmp_path / "run (1).json")
    for number in range(200):
        write(tmp_path / f"job{number}.log", "started")
    reply = diagnosed(tmp_path)
    assert reply["filesRead"] == [{"name": "run.json"}]
    assert reply["filesPassedOver"][0] == {"name": "run (1).json", "reason": "is a copy of run.json"}
    assert len(reply["filesPassedOver"]) + reply["omitted"]["filesPassedOver"] == 201
    shown = cli("report", tmp_path).stdout
    assert "Read run.json; passed over run (1).json, which is a copy of run.json, and 200 more." in shown


@pytest.mark.parametrize(
    ("name", "ids"), [("w{rank}.{cycle}.json", (1, 1)), ("iteration_{cycle}/rank{rank}_trace.json", (1, 2))]
)
def test_cycles_are_one_run_with_a_pause_for_each_rank(tmp_path, name, ids):
    for rank in (0, 1):
        for cycle in (0, 1):
            own = events(1000 + rank + 9000 * cycle, pid=700 + rank, step=2 + 5 * cycle, correlation=ids[cycle])
            kineto(tmp_path / name.format(rank=rank, cycle=cycle), own, **ranked(rank))
    assert rows(tmp_path, "SELECT run, rank, start_ns, end_ns FROM pauses") == [
        (0, 0, 1_060_000, 10_000_000),
        (0, 1, 1_061_000, 10_001_000),
    ]
    assert rows(tmp_path, "SELECT step FROM dispatches WHERE rank = 1") == [("ProfilerStep#2",), ("ProfilerStep#7",)]


def test_the_report_leaves_the_pause_between_cycles_out(tmp_path):
    for step, start in ((2, 1000), (7, 5 * 10**6)):
        kineto(tmp_path / f"trace_{step}.json", events(start, step=step, correlation=step))
    reply = diagnosed(tmp_path)
    # Each cycle is 10 µs up to its kernel, and then the kernel's 50 µs.
    assert (reply["wallNs"], reply["stepNs"], reply["totals"]["steps"]) == (120_000, 60_000, 2)
    assert (reply["breakdown"]["spanNs"], reply["breakdown"]["idleNs"]) == (120_000, 20_000)


def test_steps_that_start_again_are_another_run_though_the_pid_is_the_same(tmp_path):
    for run in (0, 1):
        kineto(tmp_path / f"host_700.{10**18 + run}.json", events(1000 + run * MINUTE_US, step=2, correlation=1 + run))
    assert "2 unrelated runs" in refusal(tmp_path)


def test_sglangs_stages_are_one_run(tmp_path):
    for rank in (0, 1):
        for at, stage in enumerate(("EXTEND", "DECODE")):
            own = events(1000 + 9000 * at, pid=700 + rank)
            kineto(tmp_path / f"17.5-TP-{rank}-{stage}.trace.json", own, **ranked(rank))
    assert rows(tmp_path, "SELECT run, rank, count(*) FROM dispatches GROUP BY ALL ORDER BY ALL") == [
        (0, 0, 2),
        (0, 1, 2),
    ]
    assert rows(tmp_path, "SELECT duration_ns FROM pauses") == [(8_940_000,)] * 2


@needs_corpus
def test_real_cycles():
    folder = CORPUS / "kineto/v100-resnet50-data-loader/workers-0"
    recorded = [json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] for path in sorted(folder.glob("*.gz"))]
    first, second = ([each for each in some if each["ph"] == "X" and each["cat"] != "Trace"] for some in recorded)
    pause = max(each["ts"] + each["dur"] for each in first) * 1000, min(each["ts"] for each in second) * 1000
    assert rows(folder, "SELECT start_ns, end_ns FROM pauses") == [pause]
    assert rows(folder, "SELECT count(*), count(DISTINCT step) FROM dispatches") == [(2 * 8772, 12)]


def test_engines_that_are_each_rank_0_are_numbered(tmp_path):
    for engine in (0, 1, 2):
        kineto(tmp_path / f"dp{engine}_rank0.json", events(pid=700 + engine), **ranked(0, 1))
    assert rows(tmp_path, "SELECT run, rank, pid FROM dispatches") == [(0, 0, 700), (0, 1, 701), (0, 2, 702)]
    assert problems(tmp_path) == []


def test_engines_of_several_ranks_keep_their_collectives_apart(tmp_path):
    for number in range(4):
        kineto(tmp_path / f"dp{number // 2}_tp{number % 2}.json", events(pid=700 + number), **ranked(number % 2))
    expected = [(0, 0, 700), (0, 1, 701), (1, 0, 702), (1, 1, 703)]
    assert rows(tmp_path, "SELECT run, rank, pid FROM dispatches") == expected
    assert "The 2 runs take 100 µs in all" in cli("report", tmp_path).stdout


def test_a_folder_of_runs_opens_as_its_runs_where_the_caller_wants_them(tmp_path):
    for length in (50, 60):
        kineto(tmp_path / f"gpu/{length}.json", events(length=length))
        write(tmp_path / f"cpu/{length}.folded", f"main;work {length}")
    for _ in ("cold", "cached"):
        assert [len(each.facts["runs"]) for each in open_runs(str(tmp_path / "gpu"), Context())] == [2]
        assert [each.path.name for each in open_runs(str(tmp_path / "cpu"), Context())] == ["50.folded", "60.folded"]
    assert "2 unrelated runs" in refusal(tmp_path / "gpu")


def test_links_to_folders_are_followed_once_and_never_in_a_loop(tmp_path):
    for rank in (0, 1):
        kineto(tmp_path / f"node{rank}/w.json", events(pid=700 + rank), **ranked(rank))
    kineto(tmp_path / "neighbour/other.json", events(pid=900, length=7))
    job = tmp_path / "job"
    (tmp_path / "node0").rename(job)
    for name, target in {
        "node1": "../node1",
        "again": "../node1",
        "here": ".",
        "up": "..",
        "w2.json": "w.json",
    }.items():
        (job / name).symlink_to(target)
    assert rows(job, "SELECT name FROM files ORDER BY name") == [("again/w.json",), ("w.json",)]


def test_a_pattern_works_whatever_the_working_folder_is_called(tmp_path, monkeypatch):
    folder = tmp_path / "run [1] *?"
    kernel_csv(folder / "out", kernel_line("k", 1, 3))
    monkeypatch.chdir(folder)
    assert durations("o*/7_*") == durations(folder / "out/[0-9]_*") == [("k", 2)]


def test_a_pattern_opens_portable_captures_side_by_side(tmp_path):
    wait = gpu_event("Stream Sync", 1010, 5, category="cuda_sync")
    for run in (0, 1):
        source = kineto(tmp_path / f"{run}.json", [*events(step=run, length=50 + run), wait])
        portable(source, tmp_path / f"{run}.rocprof-capture")
    query = """SELECT d.run, d.id, d.duration_ns, c.run, s.name FROM dispatches d
               JOIN host_calls c ON c.id = launch_id JOIN steps s ON s.id = step_id ORDER BY ALL"""
    expected = [(0, 0, 50_000, 0, "ProfilerStep#0"), (1, 1, 51_000, 1, "ProfilerStep#1")]
    assert rows(tmp_path / "*.rocprof-capture", query) == expected
    assert rows(tmp_path / "*.rocprof-capture", "SELECT kernel, run FROM kernels, syncs") == [
        ("k", 0),
        ("k", 1),
    ]
