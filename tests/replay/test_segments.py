"""A long capture is analysed in segments. Here they are made short, and must not change the answer."""

import errno
import gc
import io
import os
import stat
from contextlib import suppress

import pytest
from support.captures import event, gpu_event, kernel_csv, kernel_line, kineto
from support.machine import Machine
from support.programs import Program, diagnosed, finding, unchecked, warned
from support.random_programs import prediction_error

import wavelens
from wavelens.analysis.segments import cuts, segment, shelf
from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import CancelledError
from wavelens.tools.definition import Call
from wavelens.tools.figures import analysing
from wavelens.tools.whatif import capture_whatif
from wavelens.workspace.captures import open_capture

STEPS = 40


@pytest.fixture
def cut_into(monkeypatch):
    """Cut every capture into about so many segments, and fail unless one really was."""
    counts = []

    def counted(*arguments):
        counts.append(len(found := cuts.cuts_of(*arguments)))
        return found

    def choose(count):
        monkeypatch.setattr(segment, "_MOST_SEGMENTS", count)

    monkeypatch.setattr(segment, "_BYTES_PER_RECORD", settings.query_memory_bytes())
    monkeypatch.setattr(segment, "cuts_of", counted)
    monkeypatch.setattr(cuts, "QUEUE_DEPTH", 8)
    yield choose
    assert max(counts) > 2


def training(folder):
    """A first step of 27 ms, then steps of 8 ms: 3 of loading, kernels of 4 and 1, and a sync."""
    program = Program(folder)
    for step in range(STEPS + 1):
        with program.marker(f"ProfilerStep#{step}"):
            with program.marker("prepare"):
                program.wait(2995 if step else 21_995)
            with program.marker("forward"):
                program.launch("gemm", 4000)
            program.launch("relu", 1000)
            program.block("hipStreamSynchronize")
    return program.write()


@pytest.mark.parametrize("count", [3, 7])
def test_each_step_and_gap_counts_once(tmp_path, cut_into, count):
    cut_into(count)
    capture = wavelens.open(training(tmp_path))
    reply = capture.diagnose()
    assert (reply["wallNs"], reply["stepNs"], reply["startUpNs"]) == (347_000_000, 8_000_000, 27_000_000)
    assert (reply["breakdown"]["computeNs"], reply["breakdown"]["idleNs"]) == (205_000_000, 142_000_000)
    assert reply["idleCauses"]["startUpNs"] == 22_000_000
    # Without the sync, the loading of all steady steps but the first is hidden.
    assert finding(reply, "sync_stall")["saving"]["ns"] == (STEPS - 1) * 3_000_000
    query = "SELECT (SELECT sum(duration_ns) FROM gaps), (SELECT sum(duration_ns) FROM critical_path)"
    assert [column[0].as_py() for column in capture.sql(query).columns] == [142_000_000, 347_000_000]
    faster = capture.whatif({"GEMM": 0.5})
    assert faster["changes"] == ["GEMM takes 0.5 times as long: 41 kernels"]
    assert (faster["predictedNs"], faster["step"]["predictedNs"]) == (265_000_000, 6_000_000)


@pytest.mark.parametrize(
    ("scope", "wall_ms", "compute_ms"),
    [
        ({"step": "31"}, 8, 5),
        ({"marker": "forward"}, 164, 164),
        ({"start_ns": 107_000_000, "end_ns": 267_000_000}, 160, 100),
    ],
)
def test_a_scope_can_span_segments_or_lie_in_one(tmp_path, cut_into, scope, wall_ms, compute_ms):
    cut_into(5)
    reply = diagnosed(training(tmp_path), **scope)
    assert (reply["wallNs"], reply["breakdown"]["computeNs"]) == (wall_ms * 10**6, compute_ms * 10**6)


def test_a_name_that_only_the_last_segment_has_is_matched(tmp_path, cut_into):
    cut_into(4)
    program = Program(tmp_path)
    for name in ["gemm"] * 199 + ["save"]:
        program.launch(name, 100)
        program.block()
    capture = wavelens.open(program.write())
    assert capture.whatif({"save": 0})["predictedNs"] == 199 * 105_000
    with pytest.raises(wavelens.WavelensError, match="No kernel, copy"):
        capture.whatif({"load": 0})


def test_start_up_can_fill_whole_segments_before_an_unmarked_loop(tmp_path, cut_into):
    cut_into(6)
    # 150 different kernels 1 ms apart, and then 100 turns of three kernels, 30 µs each.
    lines = [kernel_line(f"tune_{at}", 10**6 * (1 + at), 10**6 * (1 + at) + 1000) for at in range(150)]
    for at in range(300):
        start = 151 * 10**6 + 30_000 * at
        lines.append(kernel_line(("embed", "layer", "sample")[at % 3], start, start + 30_000))
    reply = diagnosed(kernel_csv(tmp_path, *lines))
    assert (reply["repeats"]["count"], reply["repeats"]["startsWith"]) == (100, ["embed", "layer", "sample"])
    assert (reply["stepNs"], reply["startUpNs"]) == (90_000, 150_000_000)
    assert not warned(reply)


@pytest.mark.parametrize("count", [5, 12])
def test_an_unmarked_step_counts_though_it_spans_a_cut(tmp_path, cut_into, count):
    cut_into(count)
    # Six turns of 200 kernels, which take 30 µs each in the second and fifth turn, and 27 in the others.
    lines, start = [], 10**6
    for turn in range(6):
        for at in range(200):
            lines.append(kernel_line(f"layer_{at}", start, start := start + (30_000 if turn % 3 == 1 else 27_000)))
    step = wavelens.open(kernel_csv(tmp_path, *lines)).whatif({"layer_": 0.5})["step"]
    # The first turn is warm-up, which leaves two of 6 ms and three of 5.4.
    assert (step["measuredNs"], step["predictedNs"]) == (5_640_000, 2_820_000)


@pytest.mark.parametrize(
    ("pauses", "runs"),
    [
        pytest.param((35,), (2, 35, 37), id="late, before a rare kernel"),
        pytest.param((5, 35), (5, 35), id="recurring only in other segments"),
    ],
)
def test_a_pause_that_looks_like_a_first_use_in_its_segment_is_no_start_up(tmp_path, cut_into, pauses, runs):
    cut_into(4)
    program = Program(tmp_path)
    for step in range(STEPS):
        with program.marker(f"ProfilerStep#{step}"):
            program.launch("gemm", 1000)
            program.block()
            program.wait(50_000 * (step in pauses))
            if step in runs:
                program.launch("checksum", 10)
    assert program.report()["idleCauses"]["startUpNs"] == 0


def test_kernels_lost_after_a_buffer_filled_are_counted(tmp_path, cut_into):
    cut_into(4)
    program = Program(tmp_path)
    for at in range(300):
        program.launch("gemm", 40) if at < 200 else program.call("hipLaunchKernel", 5)
        program.wait(45)
    evidence = finding(program.report(), "incomplete_capture")["evidence"]
    assert (evidence["launchesWithoutKernels"], evidence["launches"]) == (100, 300)


@pytest.mark.parametrize(
    ("rule", "compute_us", "transfer_us", "fixed_us"),
    [
        ("straggler", lambda rank, _: 10_000 + 4000 * (rank == 2), lambda _: 200, 10_000),
        ("uneven_work", lambda rank, step: 10_000 + 4000 * (rank == step // 10), lambda _: 200, 11_000),
        # The network is slow for longer than a segment lasts.
        ("slow_transfers", lambda *_: 10_000, lambda step: 200 + 2000 * (15 <= step < 27), 10_000),
    ],
)
def test_ranks_with_their_own_clocks_are_cut_together(tmp_path, cut_into, rule, compute_us, transfer_us, fixed_us):
    def job(compute_us, transfer_us):
        def program(rank):
            for step in range(STEPS):
                start = rank.now
                for _ in range(4):
                    yield from rank.launch("gemm", compute_us(rank.number, step) / 4)
                yield from rank.all_reduce(transfer_us(step), stream=7)
                yield from rank.synchronize()
                rank.step(step, start)

        machine = Machine(4)
        return machine, machine.run(program)

    cut_into(5)
    machine, wall_us = job(compute_us, transfer_us)
    reply = diagnosed(machine.write(tmp_path, [777_000 * rank for rank in range(4)]))
    assert reply["wallNs"] / 1000 == pytest.approx(wall_us, rel=1e-3)
    after_us = wall_us - finding(reply, rule)["saving"]["ns"] / 1000
    assert after_us == pytest.approx(job(lambda *_: fixed_us, lambda _: 200)[1], rel=0.005)


def test_a_backlog_from_one_segment_hides_the_host_in_the_next(tmp_path, cut_into):
    cut_into(4)
    program = Program(tmp_path)
    for host_us, kernel_us in [(995, 5000)] * 20 + [(4995, 1000)] * 20:
        with program.marker("ProfilerStep#1"):
            program.wait(host_us)
            program.launch("gemm", kernel_us)
            program.block("hipStreamSynchronize")
    # Host and GPU each have 120 ms of work, the GPU starts 1 ms later, and 1 µs lies between two kernels.
    assert wavelens.open(program.write()).whatif({"hipStreamSynchronize": 0})["predictedNs"] == 121_039_000


@pytest.mark.parametrize("seed", [0, 12, 34])
def test_a_prediction_is_what_the_changed_program_takes(tmp_path, cut_into, seed):
    cut_into(4)
    assert abs(prediction_error(seed, tmp_path, records_waits=True, steps=STEPS, layers=3, queue_depth=32)) < 0.01


def scratch_files():
    """Count the open files that have no name."""
    count = 0
    for name in os.listdir("/dev/fd"):  # noqa: PTH208
        with suppress(OSError):
            status = os.fstat(int(name))
            count += stat.S_ISREG(status.st_mode) and not status.st_nlink
    return count


def test_a_call_leaves_no_scratch_file_for_the_garbage_collector(tmp_path, cut_into):
    cut_into(3)
    capture = wavelens.open(training(tmp_path))
    gc.disable()
    try:
        before = scratch_files()
        capture.diagnose()
        capture.whatif({"gemm": 0.5})
        assert scratch_files() == before
    finally:
        gc.enable()


def test_a_full_scratch_folder_is_named(tmp_path, cut_into, monkeypatch):
    class Full(io.RawIOBase):
        def writable(self):
            return True

        def tell(self):
            return 0

        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    cut_into(3)
    capture = wavelens.open(training(tmp_path))
    monkeypatch.setattr(shelf.tempfile, "TemporaryFile", lambda: io.BufferedWriter(Full()))
    with pytest.raises(wavelens.WavelensError, match=r"No space left on device\. Free some, or set TMPDIR"):
        capture.diagnose()


def test_cancelling_stops_before_the_next_segment(tmp_path, cut_into):
    cut_into(3)
    context, visited = Context(), []
    with pytest.raises(CancelledError), analysing(open_capture(training(tmp_path), context), context) as analysis:
        segment.in_segments(analysis, lambda each: (visited.append(each), context.cancel()))
    assert len(visited) == 1


def test_a_narrowed_what_if_counts_and_averages_over_all_segments(tmp_path, cut_into):
    cut_into(4)
    program = Program(tmp_path)
    for step in range(STEPS):
        with program.marker(f"ProfilerStep#{step}"):
            program.launch("gemm", 1000 if step < STEPS // 2 else 3000)
            program.block()
    reply = capture_whatif(Call(Context()), str(program.write()), ["gemm=0.5"], balance=True, step=35)
    assert reply["changes"][-1] == "gemm takes 0.5 times as long: 40 kernels"
    # The launch takes 5 µs, and the kernel half of its mean of 2 ms.
    assert (reply["measuredNs"], reply["predictedNs"]) == (3_005_000, 1_005_000)


def test_a_step_at_the_edge_of_a_segment_is_no_barrier(tmp_path, cut_into):
    def program(rank):
        for step in range(STEPS):
            start = rank.now
            for _ in range(4):
                yield from rank.launch("gemm", 700 + 300 * rank.number, host_us=600)
            yield from rank.synchronize()
            rank.step(step, start)

    cut_into(4)
    machine = Machine(2)
    machine.run(program)
    reply = diagnosed(machine.write(tmp_path, [0, 7 * 10**9]))
    assert "no collective was recorded" in unchecked(reply)["straggler"]


def test_a_gpu_that_is_seldom_used_leaves_the_segments_short(tmp_path, cut_into):
    cut_into(5)
    # One GPU runs 1,000 kernels 10 µs apart, and the other 20, each with one of those.
    lines = [kernel_line("gemm", 10_000 * at, 10_000 * at + 6000) for at in range(1, 1001)]
    lines += [kernel_line("log", 10_000 * at, 10_000 * at + 1000, agent=3) for at in range(1, 1001, 50)]
    context = Context()
    with analysing(open_capture(kernel_csv(tmp_path, *lines), context), context) as analysis:
        loads = [each.database.value("SELECT count(*) FROM dispatches") for each in segment.segments(analysis)]
    # A fifth of the work, the margins, and two of the other GPU's gaps at most.
    assert len(loads) == 5
    assert max(loads) <= 204 + 2 * (8 + 16) + 2 * 51
    assert diagnosed(tmp_path)["breakdown"]["idleNs"] == 999 * 4000 + 19 * 499_000


def test_an_idle_gpus_gap_is_on_the_critical_path_once(tmp_path, cut_into):
    cut_into(5)
    # One GPU runs 1,000 kernels 10 µs apart. The other has a gap over a third of them.
    lines = [kernel_line("gemm", 10_000 * at, 10_000 * at + 6000) for at in range(1, 1001)]
    lines += [kernel_line("log", 10_000 * at, 10_000 * at + 1000, agent=3) for at in (100, 150, 500)]
    path = wavelens.open(kernel_csv(tmp_path, *lines)).sql("SELECT sum(duration_ns) FROM critical_path")
    assert path[0][0].as_py() == 999 * 10_000 + 6000


def test_a_rank_can_have_a_segment_to_itself(tmp_path, cut_into):
    cut_into(6)
    # Rank 1 ends before a cut, so its last kernels lie in the margin of a segment that is all rank 0's.
    for rank, count in enumerate((251, 49)):
        program = Program(tmp_path)
        program.path = tmp_path / f"rank{rank}.json"
        for _ in range(count):
            program.launch("gemm", 95)
            program.block()
        program.write(distributedInfo={"rank": rank, "world_size": 2})
    reply = diagnosed(tmp_path)
    assert (reply["wallNs"], reply["breakdown"]["computeNs"]) == (251 * 100_000 - 5000, 300 * 95_000)


def test_a_gpu_can_begin_in_the_gap_of_another(tmp_path, cut_into):
    cut_into(5)
    # Of 1,000 kernels that start 10 µs apart, the second GPU runs those from 600 to 949.
    lines = [kernel_line("gemm", 10_000 * at, 10_000 * at + 6000, agent=2 + (600 <= at < 950)) for at in range(1, 1001)]
    assert diagnosed(kernel_csv(tmp_path, *lines))["wallNs"] == 999 * 10_000 + 6000


def test_gpus_stay_in_step_between_the_stretches_of_a_marker(tmp_path, cut_into):
    cut_into(6)
    events = []
    # Each turn of 3 ms runs a kernel of 1 ms on both GPUs under a marker, then an unmarked one, and waits for all.
    for turn in range(STEPS):
        at, call = 1000 + 3000 * turn, 10 * turn
        events.append(event("user_annotation", "forward", at, 8))
        for place, (name, device, start) in enumerate([("gemm", 0, 20), ("gemm", 1, 20), ("add", 0, 1021)], 1):
            events.append(event("cuda_runtime", "cudaLaunchKernel", at + 4 * place - 3, 2, correlation=call + place))
            events.append(gpu_event(name, at + start, 1000, device=device, correlation=call + place))
        events.append(event("cuda_runtime", "cudaDeviceSynchronize", at + 30, 1995, correlation=call + 4))
    path = kineto(tmp_path / "trace.json", events)
    reply = capture_whatif(Call(Context()), str(path), ["gemm=0.5@1"], marker="forward")
    # The other GPU still takes all of each stretch.
    assert (reply["measuredNs"], reply["predictedNs"]) == (STEPS * 1_000_000, STEPS * 1_000_000)


def test_clocks_that_nothing_ties_are_lined_up_once_for_all_segments(tmp_path, cut_into):
    cut_into(4)
    for rank, kernel_us in enumerate((995, 1015)):
        program = Program(tmp_path)
        program.path = tmp_path / f"rank{rank}.json"
        program.wait(7 * 10**9 * rank)
        for step in range(STEPS):
            with program.marker(f"ProfilerStep#{step}"):
                program.launch("gemm", kernel_us)
                program.block()
        program.write(distributedInfo={"rank": rank, "world_size": 2})
    # They start together, so one begins this step at 35 ms, and the other ends it at 36 times 1.02 ms.
    assert diagnosed(tmp_path, step=35)["wallNs"] == 36_720_000 - 35_000_000
