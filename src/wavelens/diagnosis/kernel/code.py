"""Checks of a kernel's instructions, which need no run. Where there are costs or counters, they give the saving."""

from typing import TYPE_CHECKING

from wavelens.analysis.kernel import patterns
from wavelens.analysis.kernel.inspection import Inspection
from wavelens.analysis.kernel.roofline import FP64_TIME, MEMORY_BANDWIDTH, SM_THROUGHPUT, VECTOR_FLOPS, VECTOR_TIME
from wavelens.diagnosis.finding import Finding
from wavelens.diagnosis.kernel.bounds import compute_bound
from wavelens.diagnosis.kernel.checks import (
    AT_ROOF,
    FAR_FROM_ROOF,
    NOTABLE_SHARE,
    finding_of,
    is_the_runtimes,
    mention,
    trusted_ratios,
    trusted_roofline,
)
from wavelens.hardware.instruction_work import WIDEST_BYTES, bytes_per_lane
from wavelens.runtime.text import counted

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs

_ARITHMETIC = (VECTOR_FLOPS, VECTOR_TIME, FP64_TIME, SM_THROUGHPUT, "instruction issue")


def fp64_arithmetic(kernel: Inspection) -> Finding | None:
    costs, busy = _code_of(kernel), trusted_ratios(kernel).get("fp64_busy_percent")
    found = patterns.double_precision(costs) if costs else patterns.DoublePrecision([], [], is_accidental=False)
    share = sum(map(costs.share, found.arithmetic + found.conversions)) if costs and costs.is_measured else None
    share = share if busy is None else busy / 100
    is_crippling = kernel.gpu.has_slow_fp64 and 100 * (share or 0) >= FAR_FROM_ROOF
    if not (found.is_accidental or is_crippling) or (share is not None and share < NOTABLE_SHARE):
        return None
    title = f"widens its values to double only for {counted(len(found.arithmetic), 'FP64 instruction')}"
    if is_crippling:
        title = f"spends {share:.0%} of its time on FP64 arithmetic, which this GPU runs at a sliver of its FP32 rate"
    place = None
    # A conversion may cost more, but it stands on the line that made its operand, where no double is to be seen.
    if costs and (positions := found.arithmetic):
        position = max(positions, key=lambda at: (costs.share(at), at in costs.looped))
        place, title = costs.place(position), f"{title}, as at {mention(costs, position)}"
    return finding_of(
        kernel,
        title,
        {"fp64_instructions": len(found.arithmetic) or None, "fp64_busy_percent": busy, "instruction": place},
        "If single precision will do, use float throughout. A literal such as 0.5 makes its whole expression double: "
        "write 0.5f, and call sqrtf and expf. -Wdouble-promotion finds the rest.",
        "warning",
        share,
        address=place.address if place else None,
        relieves=_ARITHMETIC,
    )


def integer_division(kernel: Inspection) -> Finding | None:
    if not (costs := _code_of(kernel)) or not (divisions := patterns.divisions_in_loops(costs)):
        return None
    share = None
    if costs.is_measured:
        arithmetic = [
            at for name in ("vector", "scalar") for at in costs.activities.get(name, ()) if at in costs.looped
        ]
        part = min(1, patterns.INSTRUCTIONS_PER_DIVISION * len(divisions) / max(1, len(arithmetic)))
        if (share := part * sum(map(costs.share, arithmetic))) < NOTABLE_SHARE:
            return None
    return finding_of(
        kernel,
        f"has {counted(len(divisions), 'integer division')} in a loop, as at {mention(costs, divisions[0])}",
        {"divisions": len(divisions), "instruction": costs.place(divisions[0])},
        "A GPU has no instruction for / or % of integers, so each takes dozens. Make the divisor a compile-time "
        "constant, divide once before the loop, or carry the quotient and remainder along as counters.",
        "warning",
        share,
        address=costs.place(divisions[0]).address,
        relieves=_ARITHMETIC,
    )


def narrow_loads(kernel: Inspection) -> Finding | None:
    """Wider loads move the same bytes, so they gain nothing at the memory's roof or at the arithmetic's."""
    if not (costs := _code_of(kernel)) or not (loads := patterns.narrow_loads(costs)) or compute_bound(kernel):
        return None
    bandwidth = (roofline := trusted_roofline(kernel)) and roofline.named(MEMORY_BANDWIDTH)
    if bandwidth and bandwidth.running_percent >= AT_ROOF:
        return None
    if costs.is_measured and costs.share_of("memory", "memory_issue") < 4 * NOTABLE_SHARE:
        return None
    position = min(loads, key=lambda at: bytes_per_lane(costs.instructions[at].text) or 0)
    width, is_looped = max(bytes_per_lane(costs.instructions[at].text) or 0 for at in loads), position in costs.looped
    # A kernel that takes one float for each thread is as it should be.
    if width == 4 and not is_looped and len(loads) < 4:
        return None
    return finding_of(
        kernel,
        f"has {counted(len(loads), 'load')} of at most {counted(width, 'byte')} a lane{' in its loops' * is_looped}, "
        f"as at {mention(costs, position)}",
        {"loads": len(loads), "bytes_per_lane": width, "instruction": costs.place(position)},
        f"One load can move {WIDEST_BYTES} bytes a lane. Give each lane neighbouring values, and read them through an "
        "aligned vector type such as float4 (in Triton, make the last dimension contiguous and a multiple of 16).",
        "warning" if width < 4 and is_looped else "info",
        address=costs.place(position).address,
    )


def _code_of(kernel: Inspection) -> "Costs | None":
    costs = kernel.costs
    return costs if costs and costs.live and not costs.doubt and not is_the_runtimes(kernel) else None
