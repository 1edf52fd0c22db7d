"""Each expected time is worked out by hand, or comes from running the changed program on the simulated machine."""

import json

import pytest
from support.captures import CORPUS, cli, event, gpu_event, kernel_csv, kernel_line, kineto, needs_corpus
from support.distributed_jobs import job_events, write_job
from support.machine import COMMUNICATION, MAIN, SIDE, Machine
from support.programs import Program
from support.random_programs import prediction_error

import wavelens


def whatif(path, *options):
    done = cli("whatif", path, *options, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def recorded(folder, program, ranks=1, **options):
    machine = Machine(ranks, **options)
    machine.run(program)
    return machine.write(folder, [40_000 * rank for rank in range(ranks)])


@pytest.fixture
def looping(tmp_path):
    """Ten steps: 3 ms of loading, kernels of 4 and 1 ms, and a sync."""
    program = Program(tmp_path)
    for step in range(10):
        with program.marker(f"ProfilerStep#{step}"):
            with program.marker("prepare"):
                program.wait(2995)
            with program.operator("aten::mm"):
                program.launch("gemm", 4000)
            program.launch("relu", 1000)
            with program.operator("aten::item"):
                program.block("hipStreamSynchronize")
    return program.write()


@pytest.mark.parametrize(
    ("options", "total_ms"),
    [
        ((), 80),
        (("--scale", "gemm=0.5"), 60),
        (("--scale", "GEMM=2"), 120),
        (("--scale", "prepare=0"), 50.05),
        # Only the first step's loading is not hidden.
        (("--scale", "aten::item=0"), 53),
        # Then the host is the limit, and the last step's kernels follow it.
        (("--scale", "aten::item=0", "--scale", "gemm=0.25"), 32.05),
        (("--scale-kernels", "aten::mm=0.5"), 60),
        (("--scale", "aten::mm=0.5"), 79.975),
    ],
)
def test_changes_combine(looping, options, total_ms):
    reply = whatif(looping, *options)
    assert (reply["measuredNs"], reply["step"]["measuredNs"]) == (80_000_000, 8_000_000)
    assert reply["predictedNs"] == pytest.approx(total_ms * 1e6, rel=1e-3)


@pytest.mark.parametrize("text", ["gemm", "GEMM"])
def test_a_category_stands_for_its_kernels_whatever_they_are_called(tmp_path, text):
    program = Program(tmp_path)
    with program.operator("aiter::gemm_a16w16"):
        program.launch("Cijk_Alik_Bljk_BBS_MT128x128x64", 4000)
    program.launch("_matmul_ogs", 2000)
    program.launch("relu", 1000)
    reply = whatif(program.write(), "--scale", f"{text}=0.5")
    assert reply["measuredNs"] - reply["predictedNs"] == pytest.approx(3_000_000, rel=1e-2)
    assert "2 kernels" in reply["changes"][0]
    assert "category GEMM" in reply["changes"][0]


@pytest.mark.parametrize("text", ["copy", "copies", "host to device"])
def test_copies_answer_to_the_names_that_a_report_gives_them(tmp_path, text):
    events = [gpu_event("Memcpy HtoD (Pinned -> Device)", 1000, 600, category="gpu_memcpy"), gpu_event("k", 1600, 400)]
    reply = whatif(kineto(tmp_path / "t.json", events), "--scale", f"{text}=0.5")
    assert (reply["measuredNs"], reply["predictedNs"]) == (1_000_000, 700_000)


@pytest.mark.parametrize("text", ["all_reduce", "AllReduce"])
def test_an_operation_stands_for_its_transfers_whatever_their_kernel_is_called(tmp_path, text):
    reply = whatif(write_job(tmp_path, job_events(2, transfer=400)), "--scale", f"{text}=0.5")
    assert reply["measuredNs"] - reply["predictedNs"] == 10 * 200_000


def test_changes_to_the_same_work_multiply_and_it_says_so(looping):
    reply = whatif(looping, "--scale", "gemm=0.5", "--scale", "gem=0.5")
    assert reply["predictedNs"] == 50_000_000
    assert "product of their factors" in reply["assumptions"][-1]


@pytest.mark.parametrize(
    "arguments", [("whatif", "--scale", "\udcff=1"), ("report", "--marker", "\udcff"), ("sql", "SELECT '\udcff'")]
)
def test_a_stray_byte_in_an_argument_is_a_plain_error(looping, arguments):
    done = cli(arguments[0], looping, *arguments[1:])
    assert done.returncode == 2, done.stderr
    assert "Traceback" not in done.stderr


def test_it_says_what_limits_the_run_afterwards(looping):
    path = whatif(looping, "--scale", "aten::item=0", "--scale", "gemm=0.25")["criticalPath"]
    assert (path["parts"][0]["name"], path["frames"][0]["name"]) == ("host", "prepare")
    assert path["frames"][0]["ns"] == pytest.approx(10 * 2_995_000, rel=1e-3)


def test_narrowing_chooses_what_is_measured(looping):
    reply = whatif(looping, "--scale", "gemm=0.5", "--step", "3")
    assert (reply["measuredNs"], reply["predictedNs"]) == (8_000_000, 6_000_000)


def test_the_command_the_tool_and_python_agree(looping):
    arguments = json.dumps({"captureId": str(looping), "scale": ["gemm=0.5"]})
    assert json.loads(cli("call", "capture_whatif", arguments).stdout)["predictedNs"] == 60_000_000
    assert wavelens.open(looping).whatif({"gemm": 0.5})["predictedNs"] == 60_000_000
    assert "60.0 ms" in cli("whatif", looping, "--scale", "gemm=0.5").stdout


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("gemn=0.5", "nearest names: gemm"),
        ("gemm", "Give TEXT=FACTOR"),
        ("gemm=-1", "from 0"),
        ("gemm=1@3", "no rank 3"),
    ],
)
def test_a_change_that_cannot_be_made_says_why(looping, scale, message):
    done = cli("whatif", looping, "--scale", scale)
    assert (done.returncode, message in " ".join(done.stderr.split())) == (2, True)


def test_kernels_without_launches_keep_their_gaps(tmp_path):
    lines = (kernel_line("a", 10**6 * n, 10**6 * n + 600_000, correlation=n) for n in range(1, 11))
    reply = whatif(kernel_csv(tmp_path, *lines), "--scale", "a=0.5")
    assert reply["predictedNs"] == 10 * 300_000 + 9 * 400_000
    # If the host set the pace, only the last kernel would end sooner.
    assert reply["range"] == {"lowNs": 6_600_000, "highNs": 9_300_000}


def overlapping(rank):
    for step in range(5):
        start = rank.now
        rank.copy(600, stream=SIDE)
        copied = rank.record(SIDE)
        yield from rank.launch("gemm", 1000)
        rank.wait(MAIN, copied)
        yield from rank.launch("softmax", 500)
        yield from rank.synchronize()
        rank.step(step, start)


@pytest.mark.parametrize("records_waits", [True, False])
def test_a_wait_that_did_not_bind_still_limits_a_gain(tmp_path, records_waits):
    reply = whatif(recorded(tmp_path, overlapping, records_waits=records_waits), "--scale", "gemm=0.1")
    truth_us = Machine(scales=[("gemm", 0.1, None)]).run(overlapping)
    assert reply["predictedNs"] == pytest.approx(1000 * truth_us, rel=0.01)
    assert ("waits between streams" in reply["criticalPath"]["inferredEdges"]) != records_waits
    assert records_waits or reply["range"]["lowNs"] < 0.7 * reply["predictedNs"]


def test_hidden_work_is_not_on_the_critical_path(tmp_path):
    path = wavelens.open(recorded(tmp_path, overlapping)).diagnose()["criticalPath"]
    assert [(row["name"], row["ns"]) for row in path["kernels"]] == [("gemm", 5_000_000), ("softmax", 2_500_000)]
    assert "copies" not in [part["name"] for part in path["parts"]]
    assert sum(part["ns"] for part in path["parts"]) == pytest.approx(path["totalNs"], abs=5)


def test_graphs_are_predicted_as_the_machine_runs_them(tmp_path):
    def program(as_graph):
        def run(rank):
            for step in range(5):
                start = rank.now
                rank.work_on_host("train.py(3): sample", 1000)
                if as_graph:
                    rank.launch_graph([("add", 5)] * 200)
                for _ in range(0 if as_graph else 200):
                    yield from rank.launch("add", 5)
                yield from rank.item()
                rank.step(step, start)

        return run

    reply = whatif(recorded(tmp_path, program(False)), "--graphs")
    # The trace shows no two kernels back to back, so their gap is taken for 1 µs, and it is 1.5.
    assert reply["predictedNs"] == pytest.approx(1000 * Machine().run(program(True)) - 5 * 200 * 500, rel=0.01)


def test_graphs_do_not_spare_the_first_launch_its_loading(tmp_path):
    events = [gpu_event("fill", 0, 1)]
    for number, (start, length) in enumerate([(10, 500_000), (500_020, 5), (500_040, 5)], 1):
        events.append(event("cuda_runtime", "cudaLaunchKernel", start, length, correlation=number))
        events.append(gpu_event("k", start + length + 5, 2, correlation=number))
    assert whatif(kineto(tmp_path / "t.json", events), "--graphs")["predictedNs"] == pytest.approx(500e6, rel=0.001)


def test_a_change_to_one_rank_reaches_the_others(tmp_path):
    def program(rank):
        for step in range(4):
            start = rank.now
            yield from rank.launch("gemm", 3000 if rank.number == 1 else 2000)
            rank.wait(COMMUNICATION, rank.record(MAIN))
            yield from rank.all_reduce(500)
            yield from rank.synchronize()
            rank.step(step, start)

    job = recorded(tmp_path, program, 3)
    gains = {
        scale: (reply := whatif(job, "--scale", scale))["measuredNs"] - reply["predictedNs"]
        for scale in ("gemm=0.5@0", "gemm=0.5@1", "nccl=0")
    }
    assert gains == pytest.approx({"gemm=0.5@0": 0, "gemm=0.5@1": 4_000_000, "nccl=0": 2_000_000}, abs=30_000)


def test_a_collective_that_is_removed_waits_for_no_one(tmp_path):
    def program(rank):
        for step in range(4):
            yield from rank.launch("gemm", 3000 if rank.number == step % 2 else 1000)
            yield from rank.all_reduce(500, MAIN)

    reply = whatif(recorded(tmp_path, program, 2), "--scale", "nccl=0")
    assert (reply["measuredNs"], reply["predictedNs"]) == pytest.approx((4 * 3.5e6, 2 * 3e6 + 2 * 1e6), rel=0.01)


def test_messages_that_name_no_peer_are_paired_by_their_ends(tmp_path):
    def program(rank):
        for _ in range(8):
            if rank.number:
                yield from rank.message("recv", rank.number - 1, 100)
            yield from rank.launch("stage", 1000)
            if rank.number < 3:
                yield from rank.message("send", rank.number + 1, 100)

    machine = Machine(4)
    machine.run(program)
    for each in (each for rank in machine.ranks for each in rank.events):
        each["args"] = {key: value for key, value in each.get("args", {}).items() if key.islower()}
    reply = whatif(machine.write(tmp_path), "--scale", "stage=2@2")
    truth_us = Machine(4, scales=[("stage", 2, 2)]).run(program)
    assert reply["predictedNs"] == pytest.approx(1000 * truth_us, rel=0.01)


def test_a_device_stands_for_a_rank_where_none_is_recorded(tmp_path):
    events = [gpu_event("gemm", 0, length, device=device) for device, length in enumerate((1000, 3000))]
    assert whatif(kineto(tmp_path / "t.json", events), "--scale", "gemm=0.1@1")["predictedNs"] == 1_000_000


@pytest.mark.parametrize("records_waits", [True, False])
def test_seeded_programs_are_predicted_within_3_percent(tmp_path, records_waits):
    """`benchmarks/replay_accuracy.py` runs 500 of them."""
    seeds = range(records_waits, 24, 2)
    errors = [prediction_error(seed, tmp_path / str(seed), records_waits=records_waits) for seed in seeds]
    assert sum(abs(error) > 0.03 for error in errors) <= 1


@needs_corpus
def test_a_real_loader_fix_is_predicted():
    folder = CORPUS / "kineto/v100-resnet50-data-loader"
    predicted = whatif(min((folder / "workers-0").glob("*.gz")), "--scale", "DataLoader=0")["step"]["predictedNs"]
    # The median ProfilerStep with four workers, by Python's json module.
    assert predicted == pytest.approx(125e6, rel=0.1)
