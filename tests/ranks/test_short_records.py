"""A rank whose profiler started late or stopped early has no less work than its peers."""

import pytest
from support.captures import report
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
    assert "lacks all or part of 1 rank" in found["straggler"]["advice"]


def test_a_peer_that_stops_early_leaves_the_saving_whole(tmp_path):
    found = findings(tmp_path, job_events(slow_gpu=only(2, 300)), 1, range(5))
    # 300 µs of a step of 1,440.
    assert found["straggler"]["saving"]["percent"] == pytest.approx(20.83, abs=0.1)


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


def test_waiting_for_a_missing_rank_is_not_blamed_on_the_network(tmp_path):
    events = job_events(slow_gpu=lambda rank, step: 900 * (rank == 2 and step % 3 == 1))
    found = findings(tmp_path, events, 0, range(10), skip=(2,))
    for name in ("slow_transfers", "exposed_communication"):
        assert found[name]["advice"].startswith("The capture lacks all or part of 1 rank, so")
