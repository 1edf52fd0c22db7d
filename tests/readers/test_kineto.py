import gzip
import json

import pytest
from support.captures import durations, event, gpu_event, kineto, problems, refusal, report, rows, write

from wavelens.readers.common import json_parallel, json_stream, workers


def raw_kernel(name, ts, dur):
    return f'{{"ph": "X", "cat": "kernel", "name": "{name}", "pid": 0, "tid": 7, "ts": {ts}, "dur": {dur}}}'


def raw_trace(*events):
    return '{"deviceProperties": [], "traceEvents": [\n' + ",\n".join(events) + "\n]}"


@pytest.mark.parametrize(
    ("ts", "dur", "start_ns", "duration_ns"),
    [
        ("1695835573023613.123", "0.001", 1695835573023613123, 1),
        ("4458676983543.183", "41.407", 4458676983543183, 41407),
        ("1695835573023613", "71", 1695835573023613000, 71000),
        ("1.5e3", "2E-3", 1500000, 2),
        ('"12.5"', '"0.25"', 12500, 250),
        ("0.30000000000000004", "4.438999999999", 300, 4439),
    ],
)
def test_microseconds_become_exact_nanoseconds(tmp_path, ts, dur, start_ns, duration_ns):
    path = write(tmp_path / "t.json", raw_trace(raw_kernel("k", ts, dur)))
    assert rows(path, "SELECT start_ns, duration_ns FROM dispatches") == [(start_ns, duration_ns)]


@pytest.mark.parametrize("header_comes_last", [False, True])
def test_base_time_and_rank_apply_wherever_they_stand(tmp_path, header_comes_last):
    header = {"baseTimeNanoseconds": 1711964646000000001, "distributedInfo": {"rank": 3}}
    events = {"traceEvents": [event("cuda_runtime", "go", 1, 1, correlation=5), gpu_event("k", 2.5, 1, correlation=5)]}
    path = write(tmp_path / "t.json", json.dumps(events | header if header_comes_last else header | events))
    assert rows(path, "SELECT start_ns, rank, pid, launch FROM dispatches") == [(1711964646000002501, 3, 700, "go")]
    assert report(path)["origin"] == "1711964646000001001"


def test_a_header_that_was_saved_again_with_floats_keeps_its_base_time_and_rank(tmp_path):
    header = {"baseTimeNanoseconds": 1.711964646e18, "distributedInfo": {"rank": 3.0}}
    path = kineto(tmp_path / "t.json", [gpu_event("k", 2, 1)], **header)
    assert rows(path, "SELECT start_ns, rank FROM dispatches") == [(1711964646000002000, 3)]


def test_annotations_and_waits_on_the_gpu_are_not_work(tmp_path):
    events = [
        gpu_event("whole", 1, 100, category="gpu_user_annotation"),
        gpu_event("Stream Sync", 1, 100, category="cuda_sync"),
        gpu_event("k", 10, 5),
    ]
    assert report(kineto(tmp_path / "t.json", events))["breakdown"]["spanNs"] == 5000


@pytest.mark.parametrize(
    ("launch", "on_call", "on_kernel", "header"),
    [
        ("cudaLaunchKernel", None, 8, {}),
        ("hipExtModuleLaunchKernel", 2048, 2048, {}),
        ("hipExtModuleLaunchKernel", None, 2048, {}),
        ("hipExtModuleLaunchKernel", 2048, None, {}),
        ("hipLaunchKernel", 8, None, {}),
        ("hipExtModuleLaunchKernel", 2048, 2048, {"rocprofiler-sdk_version": 1.0}),
        ("hipLaunchKernel", 8, 8, {"rocprofiler-sdk_version": 1.0}),
    ],
)
def test_grids_are_in_work_items_whatever_launched_them(tmp_path, launch, on_call, on_kernel, header):
    def size(grid):
        return {"grid": [grid, 1, 1], "block": [256, 1, 1]} if grid else {}

    events = [
        gpu_event("k", 10, 5, correlation=1, **size(on_kernel)),
        event("cuda_runtime", launch, 1, 1, correlation=1, **size(on_call)),
    ]
    path = kineto(tmp_path / "t.json", events, **header)
    assert rows(path, "SELECT grid_x, workgroups FROM dispatches") == [(2048, 8)]


def test_pytorch_1_names(tmp_path):
    thread = {"pid": 9, "tid": "thread 9 (python)"}
    events = [
        event("Operator", "ProfilerStep#4", 1, 50, **thread),
        event("Operator", "aten::mm", 2, 10, **thread),
        event("Runtime", "cudaLaunchKernel", 3, 2, pid=9, tid="9", correlation=1),
        event("Kernel", "k", 20, 5, pid=0, tid="stream 7", correlation=1),
        event("Memcpy", "Memcpy HtoD (Pageable -> Device)", 30, 5, pid=0, tid="stream 7", bytes=64),
    ]
    path = kineto(tmp_path / "t.json", events)
    assert rows(path, "SELECT queue, operator, step FROM dispatches") == [(7, "aten::mm", "ProfilerStep#4")]
    assert rows(path, "SELECT kind, bytes FROM copies") == [("host_to_device", 64)]


def test_operator_shapes_do_not_depend_on_indentation(tmp_path):
    shapes = {"Input Dims": [[2, 3], []], "Input type": ["long int", ""]}
    path = kineto(tmp_path / "t.json", [event("cpu_op", "a", 1, 1, **shapes), event("cpu_op", "b", 3, 1)])
    assert rows(path, "SELECT input_dims, input_types FROM ranges") == [("[[2,3],[]]", '["long int",""]'), (None, None)]


def test_the_files_of_a_merged_trace_that_was_split_again_are_all_read(tmp_path):
    for rank in (0, 1):
        events = [gpu_event("k", 5, 1 + rank, rank=rank)]
        kineto(tmp_path / f"r{rank}.json", events, distributedInfo={"rank": rank, "world_size": 2})
    assert rows(tmp_path, "SELECT rank, duration_ns FROM dispatches ORDER BY 1") == [(0, 1000), (1, 2000)]


def test_merged_ranks_keep_their_own_launches(tmp_path):
    events = [
        each
        for rank in (0, 1)
        for each in (
            event("cuda_runtime", f"launch{rank}", 1, 1, pid=700 + rank, correlation=1, rank=rank),
            gpu_event("k", 5, 1, correlation=1, rank=rank),
        )
    ]
    query = "SELECT rank, pid, launch FROM dispatches"
    assert rows(kineto(tmp_path / "t.json", events), query) == [(0, 700, "launch0"), (1, 701, "launch1")]


@pytest.mark.parametrize(
    ("bad", "kept", "kind"),
    [
        (raw_kernel('say "hi", then go', 5, 2), [('say "hi", then go', 2000)], "unescaped_text"),
        (raw_kernel("C:\\dir\\x", 5, 2), [("C:\\dir\\x", 2000)], "unescaped_text"),
        (raw_kernel("b\udcff", 5, 2), [("b\ufffd", 2000)], "bad_bytes"),
        (raw_kernel("b", 5, '2, "args": {"rate": inf}'), [("b", 2000)], "bad_value"),
        (raw_kernel("b", 5, -2), [], "ends_before_start"),
        (raw_kernel("b", 5, "null"), [], "missing_value"),
        ('{"ph": "X", "cat": [[} oops }', [], "malformed"),
        ("17", [], "malformed"),
    ],
)
def test_one_bad_event_costs_no_other(tmp_path, bad, kept, kind):
    text = raw_trace(raw_kernel("a", 1, 1), bad, raw_kernel("z", 10, 3))
    (tmp_path / "t.json").write_bytes(text.encode(errors="surrogateescape"))
    assert durations(tmp_path / "t.json") == [("a", 1000), *kept, ("z", 3000)]
    is_event = kind in ("ends_before_start", "missing_value")
    assert problems(tmp_path / "t.json") == [(kind, 1, "event 2" if is_event else f"byte {text.index(bad)}")]


@pytest.mark.parametrize(("missing", "kept"), [(1, 2), (3, 2), (4, 1), (20, 1), (60, 1), (100, 0)])
def test_a_cut_off_trace_keeps_its_whole_events(tmp_path, missing, kept):
    (tmp_path / "t.json").write_text(raw_trace(raw_kernel("a", 1, 1), raw_kernel("z", 10, 345))[:-missing])
    assert durations(tmp_path / "t.json") == [("a", 1000), ("z", 345000)][:kept]
    assert "truncated" in [kind for kind, *_ in problems(tmp_path / "t.json")]


@pytest.mark.parametrize("packing", ["plain", "gzip", "byte-order-mark"])
@pytest.mark.parametrize("parallel", [False, True])
def test_chunk_edges_and_workers_lose_nothing(tmp_path, monkeypatch, packing, parallel):
    monkeypatch.setattr(json_stream, "CHUNK_BYTES", 3000)
    monkeypatch.setattr(json_parallel, "STRETCH_BYTES", 9000)
    monkeypatch.setattr(workers, "PARALLEL_FROM_BYTES", 0 if parallel else 10**9)
    names = [f"k{n}" + "µ" * (n % 40) for n in range(900)]
    events = [raw_kernel(name, 10 * n + 1, 2) for n, name in enumerate(names)]
    # Text and nested objects that look like a boundary between events.
    for n in range(100, 200):
        events[n] = events[n][:-1] + ', "args": {"note": "},{", "list": [{"ph": 1}, {"ph": 2}]}}'
    events[500], events[800] = "{broken}", raw_kernel("backwards", 9, -1)
    data = raw_trace(*events).encode()
    packed = {"plain": data, "gzip": gzip.compress(data), "byte-order-mark": b"\xef\xbb\xbf" + data}
    (tmp_path / "t.json").write_bytes(packed[packing])
    assert durations(tmp_path / "t.json") == [(name, 2000) for n, name in enumerate(names) if n not in (500, 800)]
    assert problems(tmp_path / "t.json") == [
        ("ends_before_start", 1, "event 800"),
        ("malformed", 1, f"byte {data.index(b'{broken}')}"),
    ]


def test_deep_nesting_is_refused(tmp_path):
    path = write(tmp_path / "t.json", raw_trace('{"ph": "X", "args": {"x": ' + "[" * 200_000 + "]" * 200_000 + "}}"))
    assert "nested too deeply" in refusal(path)


def test_a_gzip_bomb_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("wavelens.readers.common.input_file._ALWAYS_UNPACKED_BYTES", 1 << 20)
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(b'{"schemaVersion": 1, "traceEvents": [' + b" " * (20 << 20)))
    assert "unpacks to over 300 times" in refusal(tmp_path / "t.json.gz")


def test_padding_around_a_category_or_phase_loses_no_kernel(tmp_path):
    events = [gpu_event("a", 1, 2, category=" Kernel "), gpu_event("b", 4, 3) | {"ph": "X "}]
    assert durations(kineto(tmp_path / "t.json", events)) == [("a", 2000), ("b", 3000)]


def test_a_lost_time_is_not_disguised_by_the_base_time(tmp_path):
    events = [gpu_event("lost", 0, 0), gpu_event("a", 10**12, 2), gpu_event("b", 10**12 + 3, 4)]
    path = kineto(tmp_path / "t.json", events, baseTimeNanoseconds=17 * 10**17)
    assert report(path)["breakdown"]["spanNs"] == 7000
    assert problems(path) == [("missing_value", 1, "event 1")]


@pytest.mark.parametrize(
    ("labels", "ranks"),
    [
        (["[TP00] ", "[TP01] "], [0, 1]),
        (["[TP02-DP01-EP02] ", "[TP03-DP01-EP03] "], [2, 3]),
        (["[TP00-PP00] ", "[TP01-PP00] ", "[TP00-PP01] ", "[TP01-PP01] "], [0, 1, 2, 3]),
        (["rank 0: ", "rank 1: "], [0, 1]),
    ],
)
def test_a_label_before_the_pid_gives_the_rank_whatever_the_header_says(tmp_path, labels, ranks):
    events = [
        each | {"pid": f"{label}{each['pid']}"}
        for at, label in enumerate(labels)
        for each in (
            event("cuda_runtime", f"go{at}", 1, 1, pid=700 + at, correlation=1),
            gpu_event("k", 5, 1, correlation=1),
        )
    ]
    path = write(tmp_path / "t.json", json.dumps({"traceEvents": events, "distributedInfo": {"rank": 0}}))
    expected = [(rank, 700 + at, f"go{at}") for at, rank in enumerate(ranks)]
    assert rows(path, "SELECT rank, pid, launch FROM dispatches") == expected


def test_two_recordings_of_a_rank_in_a_merged_file_have_a_pause_between_them(tmp_path):
    spans = [event("Trace", "PyTorch Profiler (0)", start, 100, pid="[TP01] Spans") for start in (900, 1)]
    path = kineto(tmp_path / "t.json", [*spans, gpu_event("k", 5, 1) | {"pid": "[TP01] 0"}])
    assert rows(path, "SELECT rank, start_ns, end_ns FROM pauses") == [(1, 101_000, 900_000)]


def test_processes_merged_without_ranks_are_reported(tmp_path):
    events = [event("cuda_runtime", "go", 1, 1, pid=pid, correlation=1) for pid in (700, 701)]
    assert problems(kineto(tmp_path / "t.json", events)) == [("unlabelled_ranks", 1, None)]


def test_dropped_events_are_counted_and_those_that_may_be_work_warn(tmp_path):
    others = [gpu_event("x", 1, 1, category=category) for category in ("npu_kernel",) * 2 + ("overhead",)]
    events = [
        gpu_event("k", 1, 1),
        *others,
        gpu_event("b", 1, 1) | {"ph": "B"},
        {"ph": "M"},
        {"ph": "f", "cat": "ac2g"},
    ]
    path = kineto(tmp_path / "t.json", events)
    assert problems(path) == [("unknown_events", 3, "2 npu_kernel, 1 kernel of phase B")]
    assert rows(path, "SELECT dropped FROM files") == [("2 npu_kernel, 1 kernel of phase B, 1 overhead",)]


def test_mtia_events_are_kernels_and_copies_by_their_names(tmp_path):
    work = [("fc", {"correlation": 1}), ("dma_request", {"direction": "DEVICE_TO_HOST", "size": 8}), ("event_wait", {})]
    events = [gpu_event(name, 10 + at, 1, category="mtia_ccp_events", **args) for at, (name, args) in enumerate(work)]
    path = kineto(tmp_path / "t.json", [event("mtia_runtime", "runFunction", 1, 1, correlation=1), *events])
    assert rows(path, "SELECT kernel, launch FROM dispatches") == [("fc", "runFunction")]
    assert rows(path, "SELECT kind, bytes FROM copies") == [("device_to_host", 8)]
    assert problems(path) == []


def test_the_range_profiler_gives_counters_and_no_times(tmp_path):
    ranges = [event("cuda_profiler_range", "k", 9 * at, 9, pid=0, dram__bytes=64 * at, note=1) for at in (1, 2)]
    path = kineto(tmp_path / "t.json", ranges)
    assert rows(path, "SELECT kernel, counter, value FROM counters") == [("k", "dram__bytes", n) for n in (64, 128)]
    assert rows(path, "SELECT kernel, duration_ns FROM dispatches") == [("k", None)] * 2
    assert problems(path) == [("no_times", 1, None)]


@pytest.mark.parametrize(("version", "architecture"), [("N/A", "sm_94"), ("6.4.43483", "gfx942")])
def test_only_a_real_hip_version_means_amd(tmp_path, version, architecture):
    gpu = {"id": 0, "computeMajor": 9, "computeMinor": 4}
    path = kineto(tmp_path / "t.json", [gpu_event("k", 1, 1)], deviceProperties=[gpu], hip_runtime_version=version)
    assert rows(path, "SELECT architecture FROM devices") == [(architecture,)]
