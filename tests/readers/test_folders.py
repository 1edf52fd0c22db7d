import gzip

import pytest
from support.captures import (
    API_HEADER,
    COUNTER_HEADER,
    call_line,
    counter_line,
    durations,
    gpu_event,
    kernel_csv,
    kernel_line,
    kineto,
    refusal,
    report,
    rows,
    write,
)


def rank_trace(path, rank, world_size=2, start=10):
    return kineto(path, [gpu_event("k", start, 1 + rank)], distributedInfo={"rank": rank, "world_size": world_size})


def test_ranks_are_one_capture_with_a_timeline_each(tmp_path):
    rank_trace(tmp_path / "node-a/x.json", 1)
    rank_trace(tmp_path / "node-b/y.json", 0)
    assert [(gpu["rank"], gpu["spanNs"]) for gpu in report(tmp_path)["devices"]] == [(0, 1000), (1, 2000)]


def test_a_rank_can_come_from_the_files_name(tmp_path):
    for rank in (2, 10):
        kineto(tmp_path / f"trace_rank{rank}.json", [gpu_event("k", 10, 1)])
    assert rows(tmp_path, "SELECT rank FROM dispatches") == [(2,), (10,)]


def test_two_windows_of_the_same_ranks_are_listed(tmp_path):
    for window, start in (("early", 10), ("late", 500)):
        for rank in (0, 1):
            rank_trace(tmp_path / f"{window}-{rank}.json", rank, start=start)
    assert "2 unrelated runs:\n  early-*  (Kineto JSON)\n  late-*  (Kineto JSON)" in refusal(tmp_path)
    assert report(tmp_path / "late-*")["totals"]["dispatches"] == 2


def test_ranks_of_different_jobs_are_not_merged(tmp_path):
    rank_trace(tmp_path / "a.json", 0, world_size=2)
    rank_trace(tmp_path / "b.json", 1, world_size=8)
    assert "2 unrelated runs" in refusal(tmp_path)


def test_processes_that_ran_together_are_one_run_and_keep_their_own_ids(tmp_path):
    for pid in (101, 102):
        kernel_csv(tmp_path / "node", kernel_line("k", 500, 600, agent=pid - 100, tid=pid), prefix=pid)
        write(tmp_path / f"node/{pid}_hip_api_trace.csv", API_HEADER, call_line(f"go{pid}", 1, 2, pid=pid, tid=pid))
    assert rows(tmp_path, "SELECT run, pid, launch FROM dispatches") == [(0, 101, "go101"), (0, 102, "go102")]


@pytest.mark.parametrize(("second_start", "second_tid"), [(10**10, 8), (100, 7)])
def test_runs_at_other_times_or_of_the_same_thread_are_unrelated(tmp_path, second_start, second_tid):
    kernel_csv(tmp_path, kernel_line("k", 100, 200), prefix="before")
    kernel_csv(tmp_path, kernel_line("k", second_start, second_start + 50, tid=second_tid), prefix="then")
    message = refusal(tmp_path)
    assert "before_kernel_trace.csv" in message
    assert "then_kernel_trace.csv" in message
    assert [(gpu["run"], gpu["spanNs"]) for gpu in report(tmp_path / "*")["devices"]] == [(0, 100), (1, 50)]


def test_passes_count_each_dispatch_once(tmp_path):
    for number, counter in ((1, "A"), (2, "B"), (10, "C")):
        start = 1000 * number
        lines = [counter_line("k", counter, number, start, start + number, pid=number)]
        lines += [counter_line("late", counter, 0, start + 50, start + 57, dispatch=2, pid=number)] * (number > 1)
        write(tmp_path / f"pass_{number}/node/{number}_counter_collection.csv", COUNTER_HEADER, *lines)
    assert durations(tmp_path) == [("k", 1), ("late", 7)]
    assert rows(tmp_path, "SELECT run, counter FROM counters WHERE kernel = 'k'") == [(0, "A"), (1, "B"), (2, "C")]


def test_passes_that_also_traced_kernels_do_not_double_them(tmp_path):
    for number in (1, 2):
        folder, start = tmp_path / f"pmc_{number}", 1000 * number
        kernel_csv(folder, kernel_line("k", start, start + 5))
        write(folder / "7_counter_collection.csv", COUNTER_HEADER, counter_line("k", f"C{number}", 1, start, start + 5))
    assert durations(tmp_path) == [("k", 5)]
    assert report(tmp_path)["totals"]["counters"] == 2


def test_counters_of_another_program_are_unrelated(tmp_path):
    kernel_csv(tmp_path, kernel_line("ours", 100, 200))
    write(tmp_path / "8_counter_collection.csv", COUNTER_HEADER, counter_line("theirs", "A", 1, 10**10, 10**10, pid=8))
    assert "2 unrelated runs" in refusal(tmp_path)


def test_twins_scratch_files_and_strangers_are_passed_over(tmp_path):
    plain = kernel_csv(tmp_path, kernel_line("k", 1, 3))
    (tmp_path / "7_kernel_trace.csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    kernel_csv(tmp_path / ".rocprofv3", kernel_line("scratch", 1, 3))
    write(tmp_path / "notes.txt", "hello")
    assert durations(tmp_path) == [("k", 2)]
    assert report(tmp_path)["warnings"] == []


def test_an_unreadable_member_is_reported(tmp_path):
    rank_trace(tmp_path / "rank0.json", 0)
    (tmp_path / "rank1.json").touch()
    assert report(tmp_path)["warnings"] == ["rank1.json: could not be read and was left out (rank1.json is empty)."]


def test_paths_that_hold_nothing(tmp_path):
    assert "it is empty" in refusal(tmp_path)
    write(tmp_path / "notes.txt", "hello")
    write(tmp_path / "plot.png", "hello")
    assert "among notes.txt, plot.png" in refusal(tmp_path)
    assert "No such file or folder" in refusal(tmp_path / "missing")
    assert "not a regular file" in refusal("/dev/null")


@pytest.mark.parametrize(
    ("name", "start", "remedy"),
    [
        ("cpu.prof", bytes(8) + b"\x03" + bytes(15), "pprof -proto"),
        ("7_results.pftrace", b"\nQ2J\x10", "--output-format"),
        ("t.json", b'{"traceEvents": [{"ph": "X", "cat": "v8", "name": "gc", "ts": 1, "dur": 2}]}', "a Chrome trace"),
        ("t.json", b'{"deviceProperties": [], "traceEvents": [{"ph": "X", "cat": "npu", "ts": 1}]}', "a Chrome trace"),
        ("t.json", b'[{"cat" : "Kernel","name" :"model_loading_uri","args" : {"stream": 1}}]', "ONNX Runtime"),
        ("et.json", b'{"schema": "1.0.1", "pid": 5, "nodes": [{"name": "a"}]}', "execution trace"),
        ("sum.csv", b"Processing [a.sqlite]\nTime (%),Total Time (ns),Instances,Name\n65.1,2689,1,k\n", "nsys stats"),
        ("gpu.csv", b"Start (ns),Duration (ns),CorrId,GrdX,Name\n1,2,3,4,k\n", "nsys stats"),
        ("exec.csv", b"API Start (ns),API Dur (ns),Kernel Name\n1,2,k\n", "nsys stats"),
        ("range.csv", b"Name,Projected Start (ns),Projected Duration (ns)\na,1,2\n", "nsys stats"),
        ("t.json", b'[{"cat": "Node", "args": {"provider": "CUDAExecutionProvider"}}]', "ONNX Runtime"),
        ("t.json", b'{"span_indx": "0", "deviceProperties": [], "traceEvents": []}', "PaddlePaddle"),
        ("t.json", b'{"traceEvents": [{"cat": "Op", "args": {"name": "/device:GPU:0", "op": "A"}}]}', "TensorFlow"),
        ("nvprof.csv", b'==41== Profiling result:\n"Type","Time(%)","Time","Calls"\n', "nvprof"),
        ("table.csv", b"id,kernel,start_ns,end_ns,duration_ns,run\n0,k,1,2,1,0\n", "wavelens export"),
        ("renamed.pb", b"\n\x90\x01\x08\x01\x12\x0d/device:GPU:0\x1a\x00", ".trace.json.gz"),
    ],
)
def test_another_profilers_file_is_named_with_the_way_to_a_readable_one(tmp_path, name, start, remedy):
    (tmp_path / name).write_bytes(start)
    assert remedy in refusal(tmp_path / name)
    write(tmp_path / "notes.txt", "hello")
    assert remedy in refusal(tmp_path)


def test_odd_characters_in_paths(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVELENS_HOME", str(tmp_path / "it's [my] home=1*"))
    path = kernel_csv(tmp_path / "run [1] 'x' \udcff", kernel_line("k", 1, 3))
    assert report(path.parent)["totals"]["kernelNs"] == 2


def test_a_prefix_used_again_for_another_format_is_another_run(tmp_path):
    kineto(tmp_path / "t.json", [gpu_event("old", 10**7, 1)])
    (tmp_path / "t.json.gz").write_bytes(gzip.compress((tmp_path / "t.json").read_bytes()))
    assert durations(tmp_path) == [("old", 1000)]
    kineto(tmp_path / "t.json", [gpu_event("new", 10**12, 1)])
    assert "2 unrelated runs" in refusal(tmp_path)


def test_ranks_recorded_a_month_apart_are_not_one_job(tmp_path):
    for rank in (0, 1):
        events = [gpu_event("k", 10 + rank * 30 * 86400 * 10**6, 1)]
        kineto(tmp_path / f"worker{rank}.json", events, distributedInfo={"rank": rank, "world_size": 2})
    assert "2 unrelated runs" in refusal(tmp_path)


def test_an_empty_file_named_like_its_neighbours_is_reported(tmp_path):
    rank_trace(tmp_path / "worker0.json", 0)
    write(tmp_path / "worker1.json")
    write(tmp_path / "notes.json")
    assert rows(tmp_path, "SELECT kind, file FROM problems") == [("unreadable_file", "worker1.json")]


def test_repeated_counter_runs_side_by_side_keep_all_their_dispatches(tmp_path):
    for pid, start in ((7, 10), (8, 10**13)):
        line = counter_line("k", "SQ_WAVES", 1, start, start + pid, pid=pid)
        write(tmp_path / f"{pid}_counter_collection.csv", COUNTER_HEADER, line)
    assert durations(tmp_path / "*") == [("k", 7), ("k", 8)]
