"""Seeded programs for the simulated machine, each with a change whose gain is to be predicted."""

import random
from dataclasses import dataclass, replace

from support.machine import COMMUNICATION, MAIN, SIDE, Machine
from wavelens.analysis.scope import WHOLE
from wavelens.runtime.context import Context
from wavelens.tools.definition import Call
from wavelens.tools.whatif import predict

KERNELS = ("gemm_kernel", "softmax_kernel", "add_kernel")


@dataclass(frozen=True)
class Design:
    seed: int
    ranks: int
    is_pipeline: bool
    steps: int
    layers: int
    kernel_us: tuple
    host_us: float
    load_us: float
    log_us: float
    sync: str | None
    prefetches: bool
    has_backward_thread: bool
    has_markers: bool
    as_graph: bool
    slow_rank: float
    transfer_us: float
    queue_depth: int


def design_of(seed):
    draw = random.Random(seed)
    ranks, scale = draw.choice([1, 1, 1, 2, 4]), draw.choice([10, 60, 400])
    return Design(
        seed,
        ranks,
        is_pipeline=ranks > 1 and draw.random() < 0.35,
        steps=draw.randint(4, 7),
        layers=draw.randint(3, 12),
        kernel_us=tuple(scale * draw.uniform(0.3, 3) for _ in KERNELS),
        host_us=draw.uniform(5, 60),
        load_us=draw.choice([0, 300, 3000, 15000]) * draw.uniform(0.5, 1.5),
        log_us=draw.choice([0, 0, 500, 4000]),
        sync=draw.choice([None, None, "item", "to_cpu", "device", "event"]),
        prefetches=draw.random() < 0.4,
        has_backward_thread=draw.random() < 0.5,
        has_markers=draw.random() < 0.8,
        as_graph=ranks == 1 and draw.random() < 0.15,
        slow_rank=draw.choice([1, 1, 1.5]),
        transfer_us=scale * draw.uniform(1, 12),
        queue_depth=draw.choice([1024, 1024, 1024, 32]),
    )


def program_of(design):
    def layers(rank, draw):
        pace = design.slow_rank if rank.number == design.ranks - 1 else 1
        return [(name, us * pace * draw.uniform(0.9, 1.1)) for name, us in zip(KERNELS, design.kernel_us, strict=True)]

    def compute(rank, draw, count):
        if design.as_graph:
            rank.launch_graph([kernel for _ in range(count) for kernel in layers(rank, draw)])
            return
        for name, us in (kernel for _ in range(count) for kernel in layers(rank, draw)):
            operator = "aten::mm" if "gemm" in name else "aten::add"
            yield from rank.launch(name, us, operator=operator, host_us=design.host_us * draw.uniform(0.8, 1.2))

    def pipeline(rank, draw):
        for direction in (1, -1):
            for _ in range(3):
                if 0 <= rank.number - direction < design.ranks:
                    yield from rank.message("recv", rank.number - direction, design.transfer_us / 4)
                yield from compute(rank, draw, 2)
                if 0 <= rank.number + direction < design.ranks:
                    yield from rank.message("send", rank.number + direction, design.transfer_us / 4)

    def data_parallel(rank, draw):
        yield from compute(rank, draw, design.layers)
        rank.thread, buckets = 701 if design.has_backward_thread else 700, []
        for _ in range(3):
            yield from compute(rank, draw, design.layers // 2)
            if design.ranks > 1:
                rank.wait(COMMUNICATION, rank.record(MAIN))
                yield from rank.all_reduce(design.transfer_us)
                buckets.append(rank.record(COMMUNICATION))
        for bucket in buckets:
            rank.wait(MAIN, bucket)
        rank.thread = 700

    def program(rank):
        draw, previous = random.Random(design.seed * 100 + rank.number), None
        for number in range(design.steps):
            start = rank.now
            if design.load_us:
                rank.work_on_host("train.py(10): load_input", design.load_us * draw.uniform(0.8, 1.2))
            rank.copy(2 * design.kernel_us[0], stream=SIDE if design.prefetches else MAIN)
            if design.prefetches:
                rank.wait(MAIN, rank.record(SIDE))
            yield from (pipeline if design.is_pipeline else data_parallel)(rank, draw)
            yield from rank.launch("adam_kernel", design.kernel_us[2], operator="aten::_fused_adam_")
            if design.sync == "event":
                recorded = rank.record(MAIN)
                yield from rank.wait_for_event(previous) if previous else ()
                previous = recorded
            elif design.sync:
                yield from {"item": rank.item, "to_cpu": lambda: rank.to_cpu(3), "device": rank.synchronize}[
                    design.sync
                ]()
            if design.log_us:
                rank.work_on_host("train.py(30): log_metrics", design.log_us)
            if design.has_markers:
                rank.step(number, start)

    return program


def changes_of(design):
    """One or two scales, each a text, a factor, and a rank or None."""
    draw = random.Random(-1 - design.seed)
    texts = [*KERNELS, "_kernel", "Memcpy HtoD", *["aten::mm"] * (not design.as_graph)]
    texts += (
        ["load_input"] * 2 * bool(design.load_us)
        + ["log_metrics"] * bool(design.log_us)
        + ["nccl"] * 2 * (design.ranks > 1)
    )
    choices = [(text, draw.choice([0, 0.25, 0.5, 2, 4])) for text in texts]
    removable = {"item": "aten::item", "device": "torch.cuda.synchronize", "event": "Event.synchronize"}
    choices += [(removable[design.sync], 0)] * 3 if design.sync in removable else []
    chosen = dict(draw.sample(choices, draw.randint(1, 2)))
    if "_kernel" in chosen:
        chosen = {text: factor for text, factor in chosen.items() if text not in KERNELS}
    is_one_rank = design.ranks > 1 and draw.random() < 0.3
    return [
        (text, factor, design.ranks - 1 if is_one_rank and text != "nccl" else None) for text, factor in chosen.items()
    ]


def prediction_error(seed, folder, *, records_waits, **design_changes):
    """Predict the changed program's time from the original's trace alone, run it, and return the relative error."""
    design = replace(design_of(seed), **design_changes)
    program, changes = program_of(design), changes_of(design)
    original = Machine(design.ranks, records_waits=records_waits, queue_depth=design.queue_depth, seed=seed)
    original.run(program)
    original.write(folder, [random.Random(seed + rank).uniform(0, 5e5) for rank in range(design.ranks)])
    truth_us = Machine(design.ranks, scales=changes, queue_depth=design.queue_depth, seed=seed + 1).run(program)
    scales = [f"{text}={factor}{'' if rank is None else f'@{rank}'}" for text, factor, rank in changes]
    call = Call(Context())
    reply, _ = predict(call, call.open(str(folder)), WHOLE, scales, [], balance=False, graphs=False)
    return reply["predictedNs"] / 1000 / truth_us - 1
