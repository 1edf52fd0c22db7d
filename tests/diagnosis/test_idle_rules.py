import pytest
from support.captures import gpu_event, kernel_csv, kernel_line
from support.programs import Program, diagnosed, finding, saved, unchecked, warned


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path)


def stalled(program, category, name, us, *, steps=11):
    """Kernels of 1 ms, with `us` on the host and 5 µs of launch between them."""
    for step in range(steps):
        if step:
            program.catch_up()
            with program.inside(category, name):
                program.wait(us)
        program.launch("work", 1000)
    return program.report()


def test_a_healthy_run_gets_no_warning(program):
    for step in range(10):
        with program.marker(f"ProfilerStep#{step}"):
            for layer in range(8):
                program.launch(f"layer_{layer}", 500)
            program.block()
    reply = program.report()
    assert warned(reply) == []
    assert reply["breakdown"]["idleNs"] == 10 * 5000


@pytest.mark.parametrize(
    ("category", "name", "kind", "advice"),
    [
        ("cpu_op", "aten::sort", "operator", "off the launching thread"),
        ("cpu_op", "aten::miopen_convolution", "operator", "keep shapes fixed"),
        ("cpu_op", "Torch-Compiled Region: 0/0", "operator", "reduce-overhead"),
        ("python_function", "train.py(12): augment", "source", "off the launching thread"),
        ("user_annotation", "enumerate(DataLoader)#__next__", "source", "num_workers"),
        ("cuda_runtime", "hipGetDeviceProperties", "call", "off the launching thread"),
    ],
)
def test_idle_time_is_put_down_to_what_the_host_was_in(program, category, name, kind, advice):
    with program.operator("aten::add"):
        program.launch("work", 1000)
    idle = finding(stalled(program, category, name, 495, steps=10), "gpu_idle")
    # The run takes 15,500 µs. Each launch still takes its 5 µs.
    assert saved(idle) == ("warning", 9 * 495_000, 28.74)
    assert idle["evidence"]["culprits"][0] == {"name": name, "kind": kind, "idleNs": 9 * 495_000}
    assert name in idle["title"]
    assert advice in idle["advice"]


def test_many_quick_operators_are_cured_by_graphs_and_not_by_editing_pytorch(program):
    for _ in range(20):
        with program.operator("aten::addmm"):
            program.wait(60)
            program.launch("gemm", 10)
    advice = finding(program.report(), "gpu_idle")["advice"]
    assert advice.startswith("The host cannot keep up with the GPU. Use a larger batch, replay the step")


@pytest.mark.parametrize(("us", "expected"), [(190, ["gpu_idle"]), (189, [])])
def test_idle_counts_from_15_percent(program, us, expected):
    # 1,950 of 12,950 µs are 15.06%; 1,940 of 12,940 are 14.99%.
    assert warned(stalled(program, "cpu_op", "aten::sort", us)) == expected


def test_library_frames_give_way_to_the_users_own(program):
    for _ in range(5):
        program.catch_up()
        with (
            program.inside("python_function", 20 * "/deep" + "/model.py(7): forward"),
            program.inside("python_function", "torch/nn/modules/module.py(1780): _call_impl"),
        ):
            program.wait(900)
        program.launch("work", 1000)
    assert finding(program.report(), "gpu_idle")["title"].endswith("/deep/model.py(7): forward")


def test_launched_work_that_does_not_start_is_not_blamed_on_the_host(program):
    with program.marker("step[DECODE bs=4]"):
        program.wait(6000)
        program.launch("first", 100)
        program.launch("second", 100, delay=50_000)
        with program.operator("aten::sort"):
            program.wait(50_000)
    reply = program.report()
    idle = finding(reply, "gpu_idle")
    assert (idle["severity"], idle["saving"], idle["evidence"]["queuedNs"]) == ("info", None, 50_000_000)
    assert "50.0 ms in which launched work did not start" in reply["notes"][0]


def test_queued_time_leads_where_a_faster_host_would_gain_nothing(program):
    with program.marker("ProfilerStep#1"):
        for _ in range(20):
            program.launch("first", 100)
            program.catch_up()
        program.launch("second", 100, delay=50_000)
        # This kernel's launch was not recorded, so it stays late however fast the host is.
        program.run("third", 100, 999, delay=80_000)
        program.wait(130_300)
    assert "work had been launched but did not start" in program.report()["findings"][0]["title"]


def test_warm_up_is_shown_apart_and_the_next_call_leaves_it_out(program):
    for step in range(6):
        with program.marker(f"ProfilerStep#{step}"):
            program.launch("a", 1000)
            program.wait(0 if step else 100_000)
            program.launch("b", 1000)
            program.block()
    reply = program.report()
    assert warned(reply) == []
    assert [step["warmUp"] for step in reply["steps"]] == [True] + 5 * [False]
    assert reply["stepTimes"]["gpuSpan"] == {"medianNs": 2_000_000, "p99Ns": 2_000_000}
    start_ns = finding(reply, "gpu_idle")["next"]["arguments"]["startNs"]
    assert program.report(start_ns=start_ns)["breakdown"]["spanNs"] == 5 * 2_005_000


def test_one_unexplained_pause_is_located_and_never_critical(tmp_path):
    starts = [1000 * n + (10**8 if n > 20 else 0) for n in range(1, 41)]
    lines = (kernel_line("a", start, start + 1000, correlation=n) for n, start in enumerate(starts))
    reply = diagnosed(kernel_csv(tmp_path, *lines))
    idle = finding(reply, "gpu_idle")
    assert (idle["severity"], idle["evidence"]["longestGap"]) == ("warning", {"startNs": 20_000, "idleNs": 10**8})
    assert "--runtime-trace" in idle["advice"]
    assert {"launch_bound", "sync_stall", "allocation_churn"} <= unchecked(reply).keys()


def test_unexplained_gaps_in_every_turn_can_be_critical(tmp_path):
    lines = (kernel_line("a", 10**6 * n, 10**6 * n + 1000, correlation=n) for n in range(1, 41))
    assert finding(diagnosed(kernel_csv(tmp_path, *lines)), "gpu_idle")["severity"] == "critical"


def launching(program, *, launches=1002, kernel_us=2, cost=8, between=0):
    for number in range(launches):
        program.launch("abc"[number % 3], kernel_us, cost=cost)
        program.wait(between)
    return program.report()


def test_many_tiny_launches_are_launch_bound(program):
    bound = finding(launching(program), "launch_bound")
    # In a graph, kernels of 2 µs are taken to lie 1 µs apart. Here they come every 8, in a span of 1,001 × 8 + 2.
    assert saved(bound) == ("critical", 1001 * 5000, 62.48)
    assert finding(program.report(), "gpu_idle") is None
    assert bound["advice"].startswith("a → b → c runs 334 times")


@pytest.mark.parametrize(
    "change", [{"launches": 1000}, {"kernel_us": 10, "cost": 20}, {"cost": 2, "between": 12}], ids=str
)
def test_launch_bound_needs_many_and_tiny_and_costly(program, change):
    assert finding(launching(program, **change), "launch_bound") is None


def test_the_same_kernels_in_a_graph_are_not_launch_bound(program):
    for _ in range(4):
        program.replay([(name, 2) for name in 100 * "abc"])
    assert warned(program.report()) == []


def reading_back(program, *, kernel_us=1000, after_us=195, steps=11):
    for _ in range(steps):
        program.launch("work", kernel_us)
        with program.operator("aten::item"):
            program.block("hipStreamSynchronize")
        program.wait(after_us)
    return program.report()


def test_a_blocking_call_that_drains_the_gpu_is_a_stall(program):
    stall = finding(reading_back(program), "sync_stall")
    # Each gap of 200 µs shrinks to the 1 µs that is assumed between two queued kernels.
    assert saved(stall) == ("warning", 10 * 199_000, 15.31)
    assert warned(program.report()) == ["sync_stall"]
    assert "hipStreamSynchronize (under aten::item)" in stall["title"]
    assert ".item()" in stall["advice"]


@pytest.mark.parametrize(
    "change",
    [{"after_us": 0}, {"after_us": 94}, {"kernel_us": 9000}],
    ids=["waiting on a busy GPU", "0.99 ms", "1.98%"],
)
def test_short_stalls_are_left_alone(program, change):
    assert finding(reading_back(program, **change), "sync_stall") is None


def test_a_blocking_copy_after_each_kernel_is_a_stall(program):
    for _ in range(21):
        program.launch("work", 20)
        start = program.now
        correlation = program.call("hipMemcpy", 175)
        program.events.append(gpu_event("Memcpy DtoH", start + 20, 10, category="gpu_memcpy", correlation=correlation))
    stall = finding(program.report(), "sync_stall")
    # Each turn of 180 µs holds 30 of work.
    assert saved(stall)[:2] == ("critical", pytest.approx(20 * 150_000, rel=0.02))
    assert "pinned memory" in stall["advice"]


def test_a_blocking_call_is_not_blamed_for_more_than_it_waited(program):
    causes = reading_back(program, kernel_us=100, after_us=895)["idleCauses"]
    assert (causes["hostWaitNs"], causes["hostWorkNs"]) == (10 * 100_000, 10 * 800_000)


def allocating(program, us, *, drained=True):
    for step in range(11):
        if step:
            program.catch_up() if drained else program.wait(10)
            program.call("hipMalloc", us)
            program.call("hipFree", 2 * us)
        program.launch("work", 1000)
    return program.report()


def test_allocating_in_the_loop_is_churn(program):
    churn = finding(allocating(program, 20), "allocation_churn")
    # 600 of 11,650 µs.
    assert saved(churn) == ("warning", 600_000, 5.15)
    assert churn["title"] == "20 allocations and frees take 5.2% of the time, led by hipFree"


def test_allocation_under_5_percent_is_left_alone(program):
    assert finding(allocating(program, 19), "allocation_churn") is None


def test_allocation_behind_a_busy_gpu_is_no_warning(program):
    assert warned(allocating(program, 100, drained=False)) == []


def test_allocation_in_start_up_is_no_churn(program):
    program.launch("initialise", 10)
    for _ in range(50):
        program.call("hipMalloc", 500)
    for _ in range(10):
        program.launch("a", 1000)
        program.launch("b", 1000)
    reply = program.report()
    assert (finding(reply, "allocation_churn"), warned(reply)) == (None, [])


def copying(program, us, size, direction="HtoD"):
    for step in range(10):
        with program.marker(f"step {step}"):
            program.copy(us, size, direction)
            program.launch("work", 900)
    return program.report()


@pytest.mark.parametrize(("direction", "words"), [("HtoD", " host to device,"), ("Unknown", "")])
def test_the_title_names_the_direction_of_copies_only_if_it_is_known(program, direction, words):
    assert f"10 transfers,{words} 15" in finding(copying(program, 300, 1_500_000, direction), "transfer_bound")["title"]


@pytest.mark.parametrize(
    ("size", "rate", "advice"), [(1_500_000, 5, "pinned"), (7_500_000, 25, "move less"), (3000, 0.01, "Pack them")]
)
def test_exposed_copies_give_size_direction_and_bandwidth(program, size, rate, advice):
    bound = finding(copying(program, 300, size), "transfer_bound")
    # The first kernel would still wait 5 µs for its launch.
    assert saved(bound) == ("warning", 2_995_000, 24.95)
    assert bound["evidence"]["copies"] == [
        {
            "direction": "host_to_device",
            "count": 10,
            "totalNs": 3_000_000,
            "bytes": 10 * size,
            "gigabytesPerSecond": rate,
        }
    ]
    assert advice in bound["advice"]


def test_copies_of_10_percent_are_left_alone(program):
    assert finding(copying(program, 100, 10**6), "transfer_bound") is None


def test_copies_behind_compute_are_left_alone(program):
    for _ in range(10):
        program.launch("work", 900)
        program.gpu_free -= 800
        program.run("Memcpy HtoD", 800, program.call("hipMemcpyAsync", 5), category="gpu_memcpy", stream=8)
    assert finding(program.report(), "transfer_bound") is None


def test_loading_the_weights_is_no_warning(program):
    program.copy(50_000, 10**9)
    reply = copying(program, 10, 10**5)
    assert warned(reply) == []
    assert finding(reply, "transfer_bound")["evidence"]["startUpNs"] == 50_000_000
    assert finding(reply, "hot_kernel")["evidence"]["busyPercent"] == pytest.approx(100 * 900 / 910, abs=0.01)


def test_findings_are_ranked_by_saving(program):
    for step in range(10):
        with program.marker(f"step {step}"):
            program.copy(600, 10**6)
            program.launch("work", 1000)
            program.catch_up()
            program.call("hipFree", 200)
            with program.operator("aten::sort"):
                program.wait(800)
    assert warned(program.report()) == ["gpu_idle", "transfer_bound", "allocation_churn"]


@pytest.mark.parametrize(("has_graphs", "flag"), [(False, "--enforce-eager"), (True, "--no-async-scheduling")])
def test_a_serving_engines_user_is_given_its_flags(tmp_path, has_graphs, flag):
    program = Program(tmp_path)
    for _ in range(4):
        with program.marker("execute_context_0(0)_generation_8(8)"):
            if has_graphs:
                program.replay([("decode", 100)])
                program.wait(500)
            for _ in range(0 if has_graphs else 20):
                program.launch("decode", 5, cost=20)
    advice = finding(program.report(), "gpu_idle")["advice"]
    assert flag in advice
    assert "torch.compile" not in advice
