"""The events follow what JAX 0.10 exports from its own recordings, and from real ones of MI300X GPUs."""

import gzip
import json

import pytest
from support.captures import durations, problems, refusal, report, rows

from wavelens.readers.jax import reader

GPU, HOST = 4, 701
CUDA = "regs:32 static_shared:16 dynamic_shared:48 grid:8,2,1 block:128,1,1 occ_pct:50"
ROCM = " grid:8,2,1 block:128,1,1 private_mem:0 group_mem:64 occ_pct:0"


def named(pid, name, tid=None):
    place = {"pid": pid} if tid is None else {"pid": pid, "tid": tid}
    return {"ph": "M", **place, "name": "process_name" if tid is None else "thread_name", "args": {"name": name}}


def span(pid, tid, name, ts, dur, **args):
    return {"ph": "X", "pid": pid, "tid": tid, "ts": ts, "dur": dur, "name": name} | ({"args": args} if args else {})


def trace(path, *events, indent=None):
    names = [named(GPU, "/device:GPU:3"), named(GPU, "Stream #13(Compute)", 13), named(HOST, "/host:CPU")]
    path.parent.mkdir(parents=True, exist_ok=True)
    content = {"displayTimeUnit": "ns", "traceEvents": [*names, *events, {}]}
    path.write_bytes(gzip.compress(json.dumps(content, indent=indent).encode()))
    return path


@pytest.mark.parametrize(
    ("call", "details", "expected"),
    [
        ("loop_fusion", CUDA, ("LaunchKernel", 32, 64)),
        ("hipModuleLaunchKernel", ROCM, ("hipModuleLaunchKernel", None, 64)),
        ("loop_fusion", CUDA.replace("32", "2191500840"), ("LaunchKernel", None, None)),
    ],
    ids=["cuda", "rocm", "rocm-with-stray-registers"],
)
def test_a_kernel_has_its_shape_operation_and_step(tmp_path, call, details, expected):
    link = {"correlation_id": "9", "hlo_op": "fusion.1", "hlo_module": "jit_step"}
    path = trace(
        tmp_path / "a.trace.json.gz",
        span(HOST, 1, "train", 1, 50, step_num="4"),
        span(HOST, 1, "$model.py:12 forward", 2, 40),
        span(HOST, 2, call, 5, 2, **(link if call.startswith("hip") else {"correlation_id": "9"})),
        span(GPU, 13, "loop_fusion", 20.5, 1.25, kernel_details=details, **link),
    )
    query = "SELECT duration_ns, device, stream, work_items, workgroups, operator, step, launch, vgprs, lds_bytes"
    assert rows(path, f"{query} FROM dispatches") == [(1250, 3, 13, 2048, 16, "fusion.1", "train (step 4)", *expected)]
    assert rows(path, "SELECT name FROM ranges WHERE kind = 'python'") == [("model.py(12): forward",)]
    assert [(each["name"], each["dispatches"]) for each in report(path)["operators"]] == [("fusion.1", 1)]
    assert problems(path) == []


def test_copies_are_no_kernels_and_summary_rows_are_no_work(tmp_path):
    path = trace(
        tmp_path / "a.trace.json.gz",
        named(GPU, "XLA Ops", 99),
        named(5, "/device:TPU:0"),
        span(GPU, 99, "fusion", 1, 100),
        span(5, 1, "fusion", 1, 100),
        span(GPU, 13, "MemcpyH2D", 1, 2, memcpy_details="kind_src:pinned kind_dst:device size:4096 dest:0 async:1"),
        span(GPU, 13, "Memset", 4, 1, memset_details="kind:device num_bytes:8 async:1"),
        span(GPU, 13, "k", 6, 3),
        named(GPU, "a stream under another name", 14),
        span(GPU, 14, "other", 10, 1, kernel_details=CUDA),
    )
    assert durations(path) == [("k", 3000), ("other", 1000)]
    assert rows(path, "SELECT kind, bytes FROM copies") == [("host_to_device", 4096), ("fill", 8)]
    assert problems(path) == [("unknown_events", 1, "1 events of /device:TPU:0")]


def test_the_copy_for_perfetto_spells_small_times_otherwise(tmp_path):
    copy = trace(tmp_path / "perfetto_trace.json.gz", span(GPU, 13, "k", 1, 2), span(HOST, 1, "tick", 1, 1e-06))
    own = gzip.decompress(copy.read_bytes()).replace(b"1e-06", b"9.9999999999999995e-07")
    (tmp_path / "a.trace.json.gz").write_bytes(gzip.compress(own))
    assert durations(tmp_path) == [("k", 2000)]


def test_a_trace_that_met_jaxs_cap_is_incomplete(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_EVENTS", 2)
    found = report(trace(tmp_path / "a.trace.json.gz", span(GPU, 13, "k", 1, 2), span(GPU, 13, "k", 4, 2)))
    assert "TF_PROFILER_TRACE_VIEWER_MAX_EVENTS" in found["warnings"][0]
    assert found["findings"][0]["id"] == "incomplete_capture"


def test_the_hosts_of_one_recording_are_one_run(tmp_path):
    folder = tmp_path / "plugins/profile/2026_01_01"
    for length, host in enumerate("ab", 1):
        trace(folder / f"{host}.trace.json.gz", span(GPU, 13, "k", 1, length))
        (folder / f"{host}.xplane.pb").write_bytes(b"\n\x00")
    trace(folder / "perfetto_trace.json.gz", span(GPU, 13, "k", 1, 1), indent=4)
    assert rows(tmp_path, "SELECT run, host, duration_ns FROM dispatches") == [(0, "a", 1000), (0, "b", 2000)]
    trace(folder.with_name("2026_01_02") / "a.trace.json.gz", span(GPU, 13, "k", 1, 7))
    assert "2 unrelated runs" in refusal(tmp_path)
