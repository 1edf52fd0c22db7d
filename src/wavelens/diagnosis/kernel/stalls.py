"""Checks of what a kernel's waves spent their time on, from a thread trace or samples."""

import re
from collections import defaultdict
from typing import TYPE_CHECKING

from wavelens.analysis.kernel.activities import EXECUTING
from wavelens.analysis.kernel.inspection import Inspection
from wavelens.analysis.kernel.roofline import LDS_BANDWIDTH, LDS_TIME, VECTOR_FLOPS, VECTOR_TIME
from wavelens.diagnosis.finding import Finding
from wavelens.diagnosis.kernel.advice import more_waves, widening
from wavelens.diagnosis.kernel.bounds import compute_bound, memory_bound
from wavelens.diagnosis.kernel.checks import (
    FAR_FROM_ROOF,
    finding_of,
    is_near_roof,
    is_the_runtimes,
    measured_costs,
    mention,
)
from wavelens.hardware.instruction_work import is_atomic, is_store
from wavelens.runtime.text import counted

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs, HotCode

# Shares of a kernel's time: of one kind of stall, of all waits on counters together, and of vector work beside a
# matrix pipe that has too little to do.
_STALL_SHARE, _COUNTED_SHARE, _STARVING_SHARE = 0.2, 0.3, 0.3
_WAITS = {
    "memory": ("global memory", "Issue the load earlier, and put other work or other loads between it and its use."),
    "scratch": ("scratch memory", "These are spills or indexed private arrays; lower the register pressure."),
    "lds": ("LDS", "Issue LDS reads further ahead of their use, and check for bank conflicts."),
    "scalar_memory": ("scalar loads", "Give each wave more work, so that loading its arguments counts for less."),
    "lds_or_scalar": ("LDS or scalar loads", "Issue those reads further ahead of their use."),
    "barrier": ("barriers", "Waves arrive unevenly: balance their work, or double-buffer LDS to need fewer barriers."),
    "stores": ("its last stores", "A wave cannot end until they land: give it more work, and write whole lines."),
}
# Those that a wait counter stands for. One s_waitcnt often serves several, so they also count as one class.
_COUNTED = ("memory", "scratch", "lds", "scalar_memory", "lds_or_scalar")
_QUEUES = {
    "lds_issue": (
        "a full LDS pipeline",
        "Reuse more from registers, as with a larger tile for each wave, and check for bank conflicts.",
    ),
    "memory_issue": (
        "a full memory pipeline",
        "Issue fewer accesses, spread them among the arithmetic, and keep lanes contiguous.",
    ),
}
_AT_THE_BANDWIDTH = "This is where it waits for the memory that bounds it, so only less traffic will shorten the wait."
_FEWER_ATOMICS = "Atomics on one address take turns. Reduce within each wave or workgroup first, and then issue one."
_DRAINS = re.compile(r"vmcnt\(0\)|s_wait_loadcnt\w* 0(x0+)?$")


def wait_stall(kernel: Inspection) -> Finding | None:
    if not (costs := measured_costs(kernel)):
        return None
    ranked = sorted(_WAITS, key=lambda name: -costs.share_of(name))
    counted_waits = [name for name in ranked if name in _COUNTED and name in costs.activities]
    if costs.share_of(ranked[0]) > _STALL_SHARE:
        names = ranked[:1]
    elif costs.share_of(*counted_waits) > _COUNTED_SHARE:
        names = counted_waits
    else:
        return None
    what = _WAITS[names[0]][0]
    if len(names) > 1:
        what = ", ".join(f"{_WAITS[name][0]} ({costs.wave_share_of(name):.0%})" for name in names[:3])
    return _stall(kernel, costs, names, f"waits on {what}", _advice_on_wait(kernel, costs, names[0]))


def _advice_on_wait(kernel: Inspection, costs: "Costs", activity: str) -> str:
    """Go by the instruction that is waited for, and by whether the wait is in a loop."""
    wait, load, _ = _worst(costs, activity)
    advice, awaited = _WAITS[activity][1], "" if load is None else costs.instructions[load].text
    if activity == "scalar_memory" and wait in costs.looped:
        return "It loads uniform values in every round of a loop. Load them before the loop, or one round ahead."
    if activity not in ("memory", "lds"):
        return advice
    if is_atomic(awaited):
        return _FEWER_ATOMICS
    drain = _DRAINS.search(costs.instructions[costs.skids.get(wait, wait)].text)
    if is_store(awaited):
        advice = "It waits for its own stores. Keep values in registers, and drop volatile and needless fences."
    elif activity == "memory" and drain and wait in costs.looped:
        advice = (
            f"Each round of the loop waits for all of its loads ({drain[0]}). Pipeline it: load the next round's data "
            "before computing on this round's (num_stages in Triton), so that the wait leaves those loads in flight."
        )
    return advice + widening(awaited) + more_waves(kernel)


def issue_stall(kernel: Inspection) -> Finding | None:
    if not (costs := measured_costs(kernel)):
        return None
    name = max(_QUEUES, key=costs.share_of)
    if costs.share_of(name) <= _STALL_SHARE:
        return None
    (what, advice), queued = _QUEUES[name], costs.instructions[_worst(costs, name)[0]].text
    advice = _FEWER_ATOMICS if is_atomic(queued) else advice + widening(queued)
    relieved = (LDS_BANDWIDTH, LDS_TIME) if name == "lds_issue" and not kernel.gpu.is_nvidia else ()
    return _stall(kernel, costs, [name], f"queues for {what}", advice, *relieved)


def _stall(kernel: Inspection, costs: "Costs", names: list[str], does: str, advice: str, *relieves: str) -> Finding:
    (wait, load, culprit_share), own, share = (
        _worst(costs, names[0]),
        costs.wave_share_of(*names),
        costs.share_of(*names),
    )
    culprit = wait if load is None else load
    title = f"{does} for {own:.0%} of its {costs.listing.unit}"
    if abs(share - own) >= 0.05:
        title += f", which holds up its SIMD for {share:.0%} of the time"
    is_excused = is_near_roof(kernel) or is_the_runtimes(kernel) or memory_bound(kernel)
    # However little a wave stalls, the busiest pipe still has its work to do.
    pipes = costs.percent_by_pipe(costs.live) or {"matrix": 0, "vector": 0}
    # The bytes of a kernel that is bound by them take as long whether or not a wave waits for them.
    is_bandwidth = names[0] in ("memory", "memory_issue", "stores") and memory_bound(kernel)
    return finding_of(
        kernel,
        f"{title}, most of all {'at' if load is None else 'for'} {mention(costs, culprit)}",
        {
            "wait_class": names[0],
            "percent": 100 * own,
            "exposed_percent": 100 * share if costs.listing.waves else None,
            "wait": costs.place(wait),
            "load": None if load is None else costs.place(load),
            "source_line": costs.lines[culprit] or costs.lines[wait],
            "culprit_percent": 100 * culprit_share,
        },
        _AT_THE_BANDWIDTH if is_bandwidth else advice,
        "info" if is_excused else "warning",
        None if is_bandwidth else min(share, 1 - max(pipes["matrix"], pipes["vector"]) / 100),
        address=costs.place(wait).address,
        relieves=relieves,
    )


def _worst(costs: "Costs", activity: str) -> tuple[int, int | None, float]:
    """Find the line, or the load, that costs most. Return its costliest wait, the load, and its waits' share."""
    culprits: defaultdict[object, dict[int, float]] = defaultdict(dict)
    is_own = activity in _QUEUES
    for wait, cost in costs.activities[activity].items():
        load = wait if is_own else costs.blamed.get(wait, wait)
        # Code with no lines queues on many instructions of one kind.
        culprits[costs.lines[load] or (costs.instructions[load].text.split()[0] if is_own else load)][wait] = (
            costs.share(wait, cost)
        )
    waits = max(culprits.values(), key=lambda shares: sum(shares.values()))
    wait = max(waits, key=waits.__getitem__)
    return wait, None if is_own else costs.blamed.get(wait), sum(waits.values())


def instruction_bound(kernel: Inspection) -> Finding | None:
    if not (costs := measured_costs(kernel)) or compute_bound(kernel) or memory_bound(kernel):
        return None
    hot, beside_matrix = costs.hot_code, costs.share_of("vector", "nop")
    pipes = (hot.percent_by_pipe if hot else None) or {}
    position = max(
        (each for name in EXECUTING for each in costs.activities.get(name, {}).items()),
        key=lambda each: costs.share(*each),
        default=(0, 0),
    )[0]
    evidence = {
        "executing_percent": 100 * costs.share_of(*EXECUTING),
        "hot_code": hot,
        "costliest": costs.place(position),
    }
    if hot and "matrix" in hot.mix and beside_matrix >= _STARVING_SHARE and pipes.get("matrix", 0) < FAR_FROM_ROOF:
        busy = f", which keep the matrix pipe only {pipes['matrix']:.0f}% busy" if pipes else ""
        advice = (
            "The matrix pipe waits for this work. Do less of it for each tile: hoist scaling, masks, conversions and "
            "address arithmetic out of the loop, or use larger tiles. "
            "Interleave what remains with the matrix instructions."
        )
        title = f"spends {beside_matrix:.0%} of its time on vector work: {_mix(hot)}{busy}"
        relieved = (VECTOR_FLOPS, VECTOR_TIME)
        return finding_of(
            kernel,
            title,
            evidence,
            advice + more_waves(kernel),
            "warning",
            beside_matrix,
            address=hot.start,
            relieves=relieved,
        )
    if costs.share_of(*EXECUTING) <= 0.5 * costs.share_of(*costs.activities):
        return None
    largest = sorted(
        (name for name in EXECUTING if costs.share_of(name) >= 0.01), key=lambda name: -costs.share_of(name)
    )
    parts = ", ".join(f"{name} {costs.share_of(name):.0%}" for name in largest[:3])
    return finding_of(
        kernel,
        f"executes more than it waits ({parts}), most of all at {mention(costs, position)}",
        evidence,
        "Only less work will speed it up: hoist what is constant out of loops, and use cheaper or packed arithmetic.",
        "info",
        address=costs.place(position).address,
    )


def _mix(hot: "HotCode") -> str:
    nops = f" and {counted(hot.mix['nop'], 'nop')}" if "nop" in hot.mix else ""
    work = f"{counted(hot.mix.get('vector', 0), 'vector instruction')}{nops}"
    where = "its hot loop has" if hot.start else "it runs"
    return f"{where} {work} for {counted(hot.mix['matrix'], 'matrix instruction')}"
