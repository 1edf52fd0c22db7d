import pytest
from support.captures import (
    API_HEADER,
    call_line,
    event,
    gpu_event,
    kernel_csv,
    kernel_line,
    kineto,
    report,
    rows,
    write,
)

from wavelens.model import links as linking
from wavelens.model.parts import parts_of
from wavelens.readers.common import json_parallel, json_stream, parts
from wavelens.runtime.context import Context
from wavelens.workspace.captures import open_capture


def launch(ts, correlation, name="hipLaunchKernel", **where):
    return event("cuda_runtime", name, ts, 2, correlation=correlation, **where)


def links(tmp_path, events):
    return rows(kineto(tmp_path / "t.json", events), "SELECT kernel, operator, marker, step FROM dispatches")


def test_the_launch_decides_and_not_the_time_on_the_gpu(tmp_path):
    events = [
        event("user_annotation", "ProfilerStep#1", 1, 99),
        event("user_annotation", "ProfilerStep#2", 100, 100),
        event("user_annotation", "forward", 5, 60),
        event("cpu_op", "aten::linear", 10, 40),
        event("cpu_op", "aten::t", 11, 3),
        event("cpu_op", "aten::mm", 20, 10),
        launch(22, 1),
        launch(35, 2),
        launch(80, 3),
        *(gpu_event(name, 120 + 10 * n, 5, correlation=n + 1) for n, name in enumerate("abcd")),
    ]
    assert links(tmp_path, events) == [
        ("a", "aten::mm", "forward", "ProfilerStep#1"),
        ("b", "aten::linear", "forward", "ProfilerStep#1"),
        ("c", None, None, "ProfilerStep#1"),
        ("d", None, None, None),
    ]


def test_another_thread_shares_the_step_but_not_operators_or_markers(tmp_path):
    events = [
        event("user_annotation", "ProfilerStep#1", 1, 99),
        event("user_annotation", "backward", 5, 60),
        event("cpu_op", "aten::item", 10, 40),
        launch(20, 1, tid=701),
        launch(20, 2, pid=800, tid=700),
        gpu_event("same process", 120, 5, correlation=1),
        gpu_event("other process", 130, 5, correlation=2),
    ]
    assert links(tmp_path, events) == [
        ("same process", None, None, "ProfilerStep#1"),
        ("other process", None, None, None),
    ]


def test_steps_own_the_work_that_they_launched(tmp_path):
    events = [
        event("user_annotation", "ProfilerStep#1", 1, 10),
        event("user_annotation", "step 7", 2, 8),
        event("user_annotation", "ProfilerStep#2", 11, 30),
        launch(3, 1, "hipGraphLaunch"),
        launch(12, 2),
        gpu_event("a", 100, 4, correlation=1),
        gpu_event("b", 110, 6, correlation=1),
        gpu_event("c", 120, 2, correlation=2),
    ]
    reply = report(kineto(tmp_path / "t.json", events))
    assert [(s["name"], s["hostNs"], s["gpuSpanNs"], s["kernelNs"], s["dispatches"]) for s in reply["steps"]] == [
        ("ProfilerStep#1", 10_000, 16_000, 10_000, 2),
        ("ProfilerStep#2", 30_000, 2_000, 2_000, 1),
    ]
    assert reply["stepTimes"]["host"] == {"medianNs": 20_000, "p99Ns": 29_800}


def test_links_launch_sizes_and_a_late_header_reach_every_part(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_PART_BYTES", 1)
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(json_parallel, "STRETCH_BYTES", 2000)
    events = []
    for n in range(1, 41):
        events += [
            event("cpu_op", f"op{n}", 10 * n, 5),
            event("cuda_runtime", "hipLaunchKernel", 10 * n + 1, 2, correlation=n, grid=[n, 1, 1], block=[64, 1, 1]),
            gpu_event("k", 10 * n, 1, correlation=n),
        ]
    path = kineto(tmp_path / "t.json", events)
    path.write_text(path.read_text().rstrip().removesuffix("}") + ', "baseTimeNanoseconds": 7}')
    assert rows(path, "SELECT id, start_ns, operator, grid_x FROM dispatches") == [
        (n - 1, 10_000 * n + 7, f"op{n}", 64 * n) for n in range(1, 41)
    ]


@pytest.mark.parametrize(("early", "late", "pid"), [([700], [], 700), ([], [700], 700), ([700], [800], None)])
def test_work_with_no_launch_belongs_to_the_only_process_that_calls(tmp_path, monkeypatch, early, late, pid):
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 500)
    monkeypatch.setattr(json_parallel, "STRETCH_BYTES", 500)
    before, after = ([launch(1, 99, pid=each) for each in pids] for pids in (early, late))
    events = [*before, *(gpu_event("k", 10 + n, 1, correlation=n) for n in range(1, 21)), *after]
    assert rows(kineto(tmp_path / "t.json", events), "SELECT DISTINCT pid FROM dispatches") == [(pid,)]


def test_ranges_compete_across_batches(tmp_path, monkeypatch):
    monkeypatch.setattr(linking, "_BATCH_ROWS", 2)
    events = [
        event("user_annotation", "ProfilerStep#1", 1, 99, tid=701),
        event("user_annotation", "ProfilerStep#2", 1, 30, tid=702),
        event("user_annotation", "ProfilerStep#3", 40, 40),
        event("cpu_op", "inner first", 20, 10),
        *(event("cpu_op", f"outer {n}", 10 - n, 80 + 2 * n) for n in range(4)),
        event("cpu_op", "inner last", 50, 10),
        *(launch(ts, n) for n, ts in enumerate((22, 35, 52), 1)),
        *(gpu_event(name, 120 + 10 * n, 5, correlation=n) for n, name in enumerate("abc", 1)),
    ]
    assert links(tmp_path, events) == [
        ("a", "inner first", None, "ProfilerStep#2"),
        ("b", "outer 0", None, "ProfilerStep#1"),
        ("c", "inner last", None, "ProfilerStep#3"),
    ]


def test_an_operators_work_takes_its_launches_in_turn_across_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_PART_BYTES", 1)
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 500)
    monkeypatch.setattr(json_parallel, "STRETCH_BYTES", 500)
    operator = {"External id": 7}
    events = [event("cuda_runtime", "hipLaunchKernel", 10 + 5 * n, 2, **operator) for n in range(8)]
    events += [gpu_event("k", 100 + n, 1, **operator) for n in range(8)]
    path = kineto(tmp_path / "t.json", events)
    assert rows(path, "SELECT launch_id FROM dispatches") == [(n,) for n in range(8)]
    assert len(parts_of(open_capture(path, Context()).entry(Context()).folder, "dispatches")) > 1


def test_small_ranks_share_a_part_and_keep_their_own_links_and_late_headers(tmp_path):
    for rank in range(3):
        # Every rank has the same ids, process and thread, and only the last says late where its times count from.
        events = [event("cpu_op", f"op{rank}", 10, 5), launch(11, 1), gpu_event("k", 20, 1, correlation=1)]
        path = kineto(tmp_path / f"rank{rank}.json", events, distributedInfo={"rank": rank, "world_size": 3})
    path.write_text(path.read_text().rstrip().removesuffix("}") + ', "baseTimeNanoseconds": 7}')
    expected = [(0, 20_000, "op0"), (1, 20_000, "op1"), (2, 20_007, "op2")]
    assert rows(tmp_path, "SELECT rank, start_ns, operator FROM dispatches") == expected
    assert len(parts_of(open_capture(tmp_path, Context()).entry(Context()).folder, "dispatches")) == 1


def test_the_launch_is_the_hip_call_around_an_hsa_doorbell(tmp_path):
    kernel_csv(tmp_path, kernel_line("k", 100, 110, correlation=2))
    write(tmp_path / "7_hip_api_trace.csv", API_HEADER, call_line("hipLaunchKernel", 10, 50, correlation=1))
    doorbell = call_line("hsa_signal_store_screlease", 30, 40, correlation=2, domain="HSA_CORE_API")
    write(tmp_path / "7_hsa_api_trace.csv", API_HEADER, doorbell)
    assert rows(tmp_path, "SELECT launch FROM dispatches") == [("hipLaunchKernel",)]
