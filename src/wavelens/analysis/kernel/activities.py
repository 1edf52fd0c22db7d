"""What a kernel's waves were doing for each part of an instruction's cost: executing, or one kind of waiting."""

import re
from collections import Counter
from typing import TYPE_CHECKING

from wavelens.hardware.mnemonics import instruction_class, is_sass

if TYPE_CHECKING:
    from wavelens.analysis.kernel.listing import Costed

# The other activities are waits.
EXECUTING = ("vector", "matrix", "scalar", "nop", "branch")
_BY_AWAITED = {"vector_memory": "memory", "scratch": "scratch", "scalar_memory": "scalar_memory", "lds": "lds"}
_BY_COUNTER = {"(vm|vs|load|store)cnt": "memory", "lgkm": "lds_or_scalar", "dscnt": "lds", "kmcnt": "scalar_memory"}
# These are no waits, but their cost is nearly all the time until they can go on.
_HELD_UP = {
    "barrier": "barrier",
    "vector_memory": "memory_issue",
    "scratch": "scratch",
    "lds": "lds_issue",
    "end": "stores",
}
_BY_NVIDIA_REASON = {
    "long_scoreboard": "memory",
    "barrier": "barrier",
    "membar": "barrier",
    "drain": "stores",
    "imc_miss": "scalar_memory",
    "no_instructions": "other",
    "sleeping": "other",
}


def activities_of(own: "Costed", text: str, awaited: str | None) -> Counter[str]:
    """`text` is that of the instruction, or of the wait whose samples it got. `awaited` is the class of its load."""
    kind = instruction_class(text)
    if is_sass(text):
        return _by_reason(own, kind, awaited)
    if text.startswith("s_sleep"):
        name = "other"
    elif kind != "wait":
        name = _HELD_UP.get(kind, kind if kind in EXECUTING else "")
    elif awaited:
        name = _BY_AWAITED.get(awaited, "other")
    else:
        name = next((name for pattern, name in _BY_COUNTER.items() if re.search(pattern, text)), "other")
    return Counter({name: own.cost} if name else {})


def _by_reason(own: "Costed", kind: str, awaited: str | None) -> Counter[str]:
    """NVIDIA's instructions wait for their own operands, and each sample says why."""
    executing = kind if kind in EXECUTING else "scalar"
    names = _BY_NVIDIA_REASON | dict.fromkeys(
        ("lg_throttle", "mio_throttle", "tex_throttle"), _HELD_UP.get(kind, executing)
    )
    # Reading a thread's index queues behind other instructions' work, and is no arithmetic.
    names |= {"mio_throttle": "other"} if own.text.startswith("S2R") else {}
    # The short scoreboard also serves special functions and FP64.
    names |= {"short_scoreboard": "lds"} if awaited == "lds" else {}
    names |= {"long_scoreboard": "scratch"} if awaited == "scratch" else {}
    costs = Counter({executing: own.cost - sum(own.stall_reasons.values())})
    for reason, samples in own.stall_reasons.items():
        costs[names.get(reason, executing)] += samples
    return +costs
