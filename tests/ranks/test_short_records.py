"""A rank whose profiler started late or stopped early has no less work than its peers."""

import pytest
from support.captures import event, gpu_event, report
from support.distributed_jobs import job_events, only, write_job

EVENTS_A_STEP = 7


def findings(folder, events, rank, steps, **options):
    events[rank] = events[rank][steps.start * EVENTS_A_STEP : steps.stop * EVENTS_A_STEP]
    found = report(write_job(folder, events, **options))["findings"]
    return {each["id"]: each for each in found if each["severity"] != "info"}


def skewed(rank, time):
    return 70_000 * rank


@pytest.mark.parametrize("steps", [range(1), range(5), range(8), range(4, 10), range(3, 7)], ids=str)
@pytest.mark.parametrize("short", [0, 1])
def test_the_straggler_is_named_though_a_peer_is_short(tmp_path, short, steps):
    found = findings(tmp_path, job_events(slow_gpu=only(2, 300)), short, steps, clock=skewed)
    assert list(found) == ["straggler"]
    assert found["straggler"]["evidence"]["rank"] == 2
    assert f"has rank {short} for only part of the time" in found["straggler"]["advice"]


@pytest.mark.parametrize("steps", [range(5), range(4, 10)], ids=str)
@pytest.mark.parametrize("short", [1, 2])
def test_the_saving_is_that_of_the_whole_run(tmp_path, short, steps):
    found = findings(tmp_path, job_events(slow_gpu=only(2, 300)), short, steps)
    # 300 µs of a step of 1,440. A record's edge is known only to a step, of the five or six that it has.
    assert found["straggler"]["saving"]["percent"] == pytest.approx(20.83, rel=0.2)


@pytest.mark.parametrize("steps", [range(1), range(5), range(4, 10)], ids=str)
@pytest.mark.parametrize("ranks", [2, 4])
def test_a_healthy_job_stays_healthy(tmp_path, ranks, steps):
    assert not findings(tmp_path, job_events(ranks), 1, steps)


def test_a_short_straggler_is_compared_by_its_rate(tmp_path):
    found = findings(tmp_path, job_events(slow_gpu=only(2, 300)), 2, range(6))
    doing = found["straggler"]["evidence"]["doing"]
    assert (found["straggler"]["evidence"]["rank"], doing["mostly"]) == (2, "compute")
    # 300 µs in each of its six steps.
    assert doing["extraComputeNs"] == pytest.approx(1_800_000, rel=0.03)
    assert "slow_transfers" not in found


def test_two_slow_ranks_are_named_though_a_peer_is_short(tmp_path):
    found = findings(tmp_path, job_events(8, slow_gpu=lambda rank, step: 300 * (rank in (4, 5))), 1, range(5))
    assert found["uneven_stages"]["evidence"]["ranks"] == [4, 5]


def test_the_gain_of_balancing_holds_though_the_slow_ranks_stop_early(tmp_path):
    events = job_events(8, slow_gpu=lambda rank, step: 300 * (rank in (4, 5)))
    events[4] = events[4][: 6 * EVENTS_A_STEP]
    found = findings(tmp_path, events, 5, range(6))
    # The mean is 75 µs above the fast ones, so a step of 1,440 gains 225.
    assert found["uneven_stages"]["saving"]["percent"] == pytest.approx(15.6, rel=0.05)
    # What is left of the waiting for them is not the network's.
    assert found.get("exposed_communication", {"saving": {"percent": 0}})["saving"]["percent"] < 3


def without_arguments(events, name):
    """As Nsight Systems records a job, and older PyTorch."""
    for each in (each for own in events for each in own if each["name"].startswith("nccl")):
        each.update(name=name, args={key: each["args"][key] for key in ("device", "stream", "correlation")})
    return events


def test_a_job_with_only_unnamed_exchanges_says_which_record_is_short(tmp_path):
    events = without_arguments(job_events(2), "ncclDevKernel_SendRecv")
    events[1] = events[1][: 5 * EVENTS_A_STEP]
    reply = report(write_job(tmp_path, events))
    assert not [each["title"] for each in reply["findings"] if each["severity"] != "info"]
    assert "shorter record of rank 1" in str(reply["notChecked"])


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_peer_that_goes_on_alone_does_not_make_the_straggler_a_late_starter(tmp_path, ranks):
    events = job_events(ranks, slow_gpu=only(1, 300))
    for own in events[::2]:
        own += [
            event("user_annotation", "ProfilerStep#10", 24_400, 5100),
            event("cuda_runtime", "hipLaunchKernel", 24_410, 4, correlation=99),
            gpu_event("evaluate", 24_500, 3000, correlation=99),
        ]
    doing = findings(tmp_path, events, 1, range(10))["straggler"]["evidence"]["doing"]
    assert (doing["mostly"], doing["lateStartNs"]) == ("compute", 0)


def test_ranks_with_more_steps_are_not_blamed_for_them(tmp_path):
    events = job_events(groups=[(0, 1), (2, 3)])
    events[2] = events[2][: 5 * EVENTS_A_STEP]
    assert not findings(tmp_path, events, 3, range(5))


def test_collectives_that_could_not_be_matched_are_not_called_transfers(tmp_path):
    events = job_events(2)
    events[0] += [gpu_event("ncclDevKernel_Broadcast", 22_000, 9000, stream=20)]
    # 9,000 µs, against the 20 all-reduces of 40.
    assert (
        "92% of their time could not be matched"
        in findings(tmp_path, events, 0, range(11))["exposed_communication"]["advice"]
    )


def test_waiting_for_a_missing_rank_is_not_blamed_on_the_network(tmp_path):
    events = job_events(slow_gpu=lambda rank, step: 900 * (rank == 2 and step % 3 == 1))
    found = findings(tmp_path, events, 0, range(10), skip=(2,))
    for name in ("slow_transfers", "exposed_communication"):
        assert found[name]["advice"].startswith("The capture lacks 1 rank, so")
