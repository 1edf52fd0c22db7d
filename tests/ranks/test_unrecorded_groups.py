"""Jobs of two tensor-parallel pairs whose process groups were not recorded, as with rocprofv3."""

import random

import pytest
from support.machine import COMMUNICATION, MAIN, Machine
from support.programs import diagnosed, finding


def job(slowness, *, overlaps=False, is_data_parallel=True):
    """Return the machine and its wall time. Rank 3 computes so many times as long."""

    def program(rank):
        def reduce(group, us, stream=MAIN):
            rank.counts[group] += 1
            yield from rank.launch("ncclDevKernel_Generic", us, stream, meeting=(group, rank.counts[group]), members=2)

        draw, (pair, place) = random.Random(rank.number), divmod(rank.number, 2)
        for step in range(6):
            start, buckets = rank.now, []
            for layer in range(1, 13):
                yield from rank.launch("gemm", 1000 * draw.uniform(0.95, 1.05) * (slowness if rank.number == 3 else 1))
                yield from reduce(("tensor", pair), 100 if is_data_parallel else 100 + 500 * pair)
                if is_data_parallel and layer % (4 if overlaps else 12) == 0:
                    rank.wait(COMMUNICATION, rank.record(MAIN))
                    yield from reduce(("data", place), 400, COMMUNICATION)
                    buckets.append(rank.record(COMMUNICATION))
            for bucket in buckets:
                rank.wait(MAIN, bucket)
            yield from rank.launch("adam", 300)
            yield from rank.synchronize()
            rank.step(step, start)

    machine = Machine(4)
    return machine, machine.run(program)


@pytest.mark.parametrize("overlaps", [False, True])
def test_the_other_pair_waits_for_a_straggler_in_the_gradients(tmp_path, overlaps):
    machine, wall_us = job(1.5, overlaps=overlaps)
    reply = diagnosed(machine.write(tmp_path, [777_000 * rank for rank in range(4)]))
    found = finding(reply, "straggler")
    assert found["evidence"]["rank"] == 3
    assert wall_us - found["saving"]["ns"] / 1000 == pytest.approx(job(1, overlaps=overlaps)[1], rel=0.02)
    assert [each["clockOffsetNs"] for each in reply["ranks"]["gpus"]] == [777_000_000 * rank for rank in range(4)]


def test_pairs_that_never_meet_stay_apart(tmp_path):
    machine, _ = job(1.5, is_data_parallel=False)
    reply = diagnosed(machine.write(tmp_path, [777_000 * rank for rank in range(4)]))
    # Nothing ties the second pair's clocks to the first's.
    assert [each["clockOffsetNs"] for each in reply["ranks"]["gpus"]] == [0, 777_000_000] * 2
