"""Many tracers write Chrome's format, and some use Kineto's categories. Only the writer's own signs decide."""

import json

import pytest
from support.captures import durations, event, refusal, rows, write


def row_named(name, pid=1):
    return {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}


@pytest.mark.parametrize(
    "trace",
    [
        {"traceEvents": [event("kernel", "sys_read", 1, 2)]},
        {"schemaVersion": 1, "traceEvents": [event("kernel", "cell 3", 1, 2, correlation="a1")]},
        {"traceEvents": [event("cpu_op", "aten::add", 1, 2), event("cuda_runtime", "launch", 1, 2)]},
        {"traceEvents": [*(row_named("p" * 1000, pid) for pid in range(300)), event("kernel", "k", 1, 2)]},
        [event("kernel", "k", 1, 2, stream=3)],
        [row_named("GPU0"), event("render", "frame", 1, 2, pid=1)],
    ],
)
def test_another_tracers_events_are_not_taken_for_gpu_work(tmp_path, trace):
    assert "a Chrome trace from none of the profilers" in refusal(write(tmp_path / "t.json", json.dumps(trace)))


@pytest.mark.parametrize("sort_keys", [False, True])
@pytest.mark.parametrize(
    "first",
    [
        event("Operator", "aten::add", 1, 2, **{"Input dims": [], "External id": 4}),
        event("Runtime", "cudaMalloc", 1, 2, cbid=20, correlation=4),
        event("cuda_runtime", "hipMalloc", 1, 2, cid=98, correlation=4),
        event("gpu_memset", "Memset", 1, 2, device=0, context=1, stream=7, correlation=4),
        event("python_function", "train.py(3): step", 1, 2, **{"Python parent id": None, "Python id": 1}),
        {"ph": "M", "name": "process_labels", "pid": 0, "ts": 1, "args": {"labels": "GPU 0"}},
    ],
)
def test_kineto_is_known_without_its_header_by_any_kind_of_event(tmp_path, first, sort_keys):
    path = write(tmp_path / "t.json", json.dumps([first, event("kernel", "k", 5, 3)], sort_keys=sort_keys, indent=2))
    assert rows(path, "SELECT format_id FROM runs") == [("kineto",)]
    assert durations(path) == [("k", 3000)]
