"""Rules about ranks that wait for one another, where no one worker is to blame."""

from collections.abc import Iterator

import numpy as np

from wavelens.analysis import subjects
from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.ranks.meetings import all_meetings
from wavelens.analysis.replay.changes import MeanCompute, MedianTransfers
from wavelens.analysis.replay.fixes import ScaledWork, Unlinked
from wavelens.analysis.replay.graph import Link
from wavelens.analysis.replay.slow_transfers import slow_transfers_of
from wavelens.analysis.replay.workload import workload
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.work import COMPUTE, GpuId
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.absent_ranks import if_absent
from wavelens.diagnosis.finding import WARNING_FROM, Finding, Fix, Saving, ToolCall
from wavelens.diagnosis.host_advice import where_uneven
from wavelens.diagnosis.host_work import lone_detours
from wavelens.diagnosis.savings import saving_across_ranks, saving_if, time_with
from wavelens.diagnosis.straggler import straggler_of
from wavelens.runtime.text import counted, duration, share, some_of

_MOST_NAMED = 8
_LEAST_VARIATION = 0.02
# On a CPU, times vary by chance. Where no shapes show that the work does too, they must vary this much.
_LEAST_WITHOUT_SHAPES = 0.25
# The share of a balanced run that a bubble must take.
_LEAST_BUBBLE = 0.05
_BALANCED = (MeanCompute(), MedianTransfers())


def uneven_stages(analysis: Analysis) -> Iterator[Finding]:
    return filter(None, [_heavy_ranks(analysis)])


def uneven_work(analysis: Analysis) -> Iterator[Finding]:
    return filter(None, [_changing_work(analysis)])


def pipeline_bubble(analysis: Analysis) -> Iterator[Finding]:
    return filter(None, [_bubble(analysis)])


def slow_transfers(analysis: Analysis) -> Iterator[Finding]:
    return filter(None, [_slow_transfers(analysis)])


def explains_waiting(analysis: Analysis) -> bool:
    return any(check(analysis) for check in (_heavy_ranks, _changing_work, _bubble))


def _is_worth_it(saving: Saving | None) -> bool:
    return bool(saving and saving.percent >= WARNING_FROM)


def _has_messages(analysis: Analysis) -> bool:
    return bool((meetings := all_meetings(analysis.database.whole)) and meetings.has_messages)


def _balancing(analysis: Analysis) -> ToolCall:
    return follow_ups.call(analysis, "capture_whatif", balance=True)


def _named(gpus: list[GpuId]) -> tuple[str, list[int | None]]:
    """Return what they are called, and their numbers."""
    has_ranks = all(gpu.rank is not None for gpu in gpus)
    numbers = sorted((gpu.rank if has_ranks else gpu.device for gpu in gpus), key=lambda number: number or 0)
    noun = ("rank" if has_ranks else "device") + "s" * (len(gpus) > 1)
    return f"{noun} {some_of(list(map(str, numbers)), _MOST_NAMED)}", numbers


@figure
def _heavy_ranks(analysis: Analysis) -> Finding | None:
    if not (load := workload(analysis)) or len(heavy := load.heavy) < 2 or (load.inputs and not load.inputs.heavy):
        return None
    totals, steps = load.totals_ns, load.compute_ns.shape[1]
    factors = dict(zip(load.gpus, (totals.mean() / np.maximum(totals, 1)).tolist(), strict=True))
    saving = saving_across_ranks(analysis, "all ranks have the same work", ScaledWork(COMPUTE, factors))
    if not _is_worth_it(saving):
        return None
    words, numbers = _named([load.gpus[at] for at in heavy])
    theirs, others = totals[heavy].mean() / steps, np.delete(totals, heavy).mean() / steps
    advice = "Spread the work evenly, such as shards, tables or experts."
    if _has_messages(analysis):
        advice = "Move layers off their stage. The first and last stages also hold the embedding and the loss."
    advice += " If their work is equal already, check what they share: a node, its cooling or its power cap."
    advice += if_absent(analysis, "the gain is estimated from the steps that all have")
    return Finding(
        f"{words.capitalize()} compute for {duration(theirs)} a step, and the others wait after {duration(others)}",
        {"ranks": numbers[:64], "count": len(heavy), "compute_ns": theirs, "others_compute_ns": others, "steps": steps},
        advice + " Only one step was recorded: record more to see whether it is always these." * (steps == 1),
        _balancing(analysis),
        subject=subjects.Rank(),
        saving=saving,
    )


@figure
def _changing_work(analysis: Analysis) -> Finding | None:
    if not (load := workload(analysis)) or lone_detours(analysis):
        return None
    least = _LEAST_WITHOUT_SHAPES if host_threads(analysis) and not load.inputs else _LEAST_VARIATION
    if min(load.variation, (load.inputs or load).variation) < least:
        return None
    # On the host, no other finding claims a difference that the inputs show to be chance.
    change = MeanCompute(is_per_gpu=not load.inputs or bool(load.inputs.heavy))
    saving = saving_if(analysis, "each rank's work is the same in every step", change)
    if not _is_worth_it(saving):
        return None
    slowest = [load.gpus[at] for at in load.slowest]
    evidence, where, shapes = where_uneven(analysis, load)
    return Finding(
        f"The slowest rank changes from step to step, and computes {share(100 * load.variation)} longer than the mean"
        + where,
        {
            "excess_percent": 100 * load.variation,
            "slowest_by_step": [gpu.device if gpu.rank is None else gpu.rank for gpu in slowest[:16]],
            "steps": len(slowest),
            **evidence,
        },
        f"No one worker is to blame: the batches are uneven, as sequence lengths are.{shapes} Give each rank and "
        "micro-batch equal cost: bucket by length, or pack by the sum of squared lengths, which is what "
        "attention costs.",
        _balancing(analysis),
        subject=subjects.Rank(),
        saving=saving,
    )


@figure
def _bubble(analysis: Analysis) -> Finding | None:
    """Uneven work also makes stages wait, so the bubble is what would remain in a balanced run."""
    if not _has_messages(analysis) or not timelines(analysis).total.compute_ns:
        return None
    unlinked = Unlinked((Link.MESSAGE,))
    balanced_ns = time_with(analysis, [Fix(_BALANCED)])
    bubble = 1 - time_with(analysis, [Fix((*_BALANCED, unlinked))]) / max(1, balanced_ns)
    if bubble < _LEAST_BUBBLE:
        return None
    is_uneven = straggler_of(analysis) or _heavy_ranks(analysis) or _changing_work(analysis)
    return Finding(
        f"Filling and draining the pipeline takes {share(100 * bubble)} of the time, even with equal stages",
        {"bubble_percent": 100 * bubble, "balanced_ns": balanced_ns},
        "Stages wait for the first micro-batch, and after the last. Use more micro-batches in a step, an interleaved "
        "or zero-bubble schedule, or fewer stages. Twice the micro-batches halves it."
        + " Even out the work first."
        * bool(is_uneven),
        _balancing(analysis),
        subject=subjects.Rank(),
        saving=None
        if is_uneven
        else saving_if(analysis, "twice the micro-batches halve the bubble", unlinked, part=0.5),
        stake_percent=100 * bubble,
    )


@figure
def _slow_transfers(analysis: Analysis) -> Finding | None:
    if not (slow := slow_transfers_of(analysis)):
        return None
    saving = saving_if(analysis, "no transfer is slower than its like", MedianTransfers(only_slower=True))
    if not _is_worth_it(saving):
        return None
    most_ns = max(slow.excess_ns.values())
    hit = [gpu for gpu, ns in slow.excess_ns.items() if 2 * ns > most_ns]
    words, numbers = _named(hit)
    caveat = if_absent(analysis, "this may be waiting for what is absent: check that first, with all the traces")
    certainty = caveat.lstrip() or "All members had arrived, so this is not waiting."
    return Finding(
        f"{counted(slow.count, 'transfer')} of {slow.comparable:,} take far longer than their like, up to "
        f"{duration(slow.longest_ns)} against {duration(slow.usual_ns)}"
        + f", on {words}"
        * (len(hit) < len(slow.excess_ns)),
        {"slow": slow.count, "longest_ns": slow.longest_ns, "usual_ns": slow.usual_ns, "ranks": numbers[:64]},
        f"{certainty} Look for congestion, a flapping or slower link, or other traffic at those moments: "
        "NCCL_DEBUG=INFO shows each pair's transport, and the switches count their errors.",
        _balancing(analysis),
        subject=subjects.Rank(),
        saving=saving,
    )
