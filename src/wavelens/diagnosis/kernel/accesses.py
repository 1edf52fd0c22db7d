"""Checks of how a kernel's lanes are spread over LDS banks and cache lines, from counters."""

from typing import TYPE_CHECKING

from wavelens.analysis.kernel.inspection import Inspection
from wavelens.analysis.kernel.roofline import L1, L2, LDS_TIME, MEMORY_BANDWIDTH, MEMORY_UNIT
from wavelens.diagnosis.finding import Finding
from wavelens.diagnosis.kernel.bounds import compute_bound
from wavelens.diagnosis.kernel.checks import avoidable_share, finding_of, mention, trusted_ratios
from wavelens.hardware.mnemonics import instruction_class

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Place

_CONFLICTS_PER_ACCESS = 0.1
# The widest LDS access keeps the banks busy for this long with no conflict: 64 lanes of 16 bytes, 128 bytes a cycle.
_MOST_CYCLES_PER_LDS_INSTRUCTION = 8
POOR_COALESCING = 50
# L1 lookups for a wave's contiguous access of 8 or 16 bytes a lane, and the slack for one that straddles lines.
_CONTIGUOUS_LOOKUPS, _STRADDLING = 16, 1.25


def lds_bank_conflicts(kernel: Inspection) -> Finding | None:
    ratios = trusted_ratios(kernel)
    per_access, per_instruction = ratios.get("lds_conflicts_per_access"), ratios.get("lds_conflicts_per_instruction")
    time_percent = ratios.get("lds_conflict_time_percent")
    # Each fallback is a lower bound: useful cycles are no more than the widest access takes, or than all cycles.
    least = per_access
    if least is None:
        least = max((per_instruction or 0) / _MOST_CYCLES_PER_LDS_INSTRUCTION, (time_percent or 0) / 100)
    if least <= _CONFLICTS_PER_ACCESS:
        return None
    if per_access is not None:
        title = f"loses {per_access:.2f} cycles to LDS bank conflicts for each useful one"
    elif per_instruction is not None:
        title = f"loses {per_instruction:.1f} cycles to LDS bank conflicts for each LDS instruction"
    else:
        title = f"loses at least {time_percent:.0f}% of its LDS cycles to bank conflicts"
    where, place = _most_wasteful(kernel, "lds")
    return finding_of(
        kernel,
        title + where,
        {
            "instruction": place,
            "conflicts_per_access": per_access,
            "conflicts_per_instruction": per_instruction,
            "time_percent": time_percent,
        },
        "Pad each row of the LDS array by one element, or swizzle its index, so that lanes hit different banks.",
        "warning",
        _conflict_fraction(kernel),
        address=place.address if place else None,
        relieves=(LDS_TIME, L1, MEMORY_UNIT) if kernel.gpu.is_nvidia else (LDS_TIME,),
    )


def _conflict_fraction(kernel: Inspection) -> float | None:
    """Take it over the kernel's own duration, since the cycle counter includes the profiler's start and stop."""
    ratios = trusted_ratios(kernel)
    # On NVIDIA shared memory is part of L1, whose time bounds its own.
    if kernel.gpu.is_nvidia and (busy := ratios.get("lds_busy_percent", ratios.get("l1_busy_percent"))):
        return busy / 100 * (1 - 1 / (1 + ratios["lds_conflicts_per_access"]))
    gpu, conflicts = kernel.gpu, kernel.metrics and kernel.metrics.counters.get("SQ_LDS_BANK_CONFLICT")
    if not (conflicts and gpu.clock_mhz and gpu.compute_units and kernel.launches.mean_ns):
        return None
    units = min(gpu.compute_units, kernel.launches.workgroups or gpu.compute_units)
    return min(1, conflicts / units / (kernel.launches.mean_ns * gpu.clock_mhz / 1000))


def uncoalesced_access(kernel: Inspection) -> Finding | None:
    """rocprof-compute's metric reads 25% for contiguous accesses over 4 bytes too. L1 lookups tell those apart.

    It is also a mean over loads and stores, in which contiguous stores can hide scattered loads.
    """
    ratios, most = trusted_ratios(kernel), _STRADDLING * _CONTIGUOUS_LOOKUPS
    percent, lookups = ratios.get("coalescing_percent", 100), ratios.get("l1_lookups_per_instruction")
    advice = (
        "Make neighbouring lanes touch neighbouring addresses: index the innermost dimension by thread, store "
        "structures as arrays, or transpose through LDS."
    )
    if percent < POOR_COALESCING and (lookups is None or lookups > most):
        title = f"has memory accesses that are only {percent:.0f}% coalesced"
        wasted = 1 - _CONTIGUOUS_LOOKUPS / lookups if lookups else 1 - percent / 100
        if lookups is None and not kernel.gpu.is_nvidia:
            advice += " If it moves 8 or 16 bytes a lane, first rule that out as the cause with the memory preset."
    elif (reads := ratios.get("l2_reads_per_load", 0)) > most:
        title = f"has loads that are not coalesced: each fetches {reads:.0f} cache lines from L2"
        wasted = 1 - _CONTIGUOUS_LOOKUPS / reads
    else:
        return None
    # The caches often absorb the waste, and then memory moves the same bytes after the fix.
    metrics = kernel.metrics
    is_fetched = metrics and (metrics.moved_bytes or 0) > _STRADDLING * metrics.amounts.get("needed", 0)
    where, place = _most_wasteful(kernel, "vector_memory")
    figures = ("coalescing_percent", "l1_lookups_per_instruction", "l2_reads_per_load")
    return finding_of(
        kernel,
        title + where,
        {**{name: ratios.get(name) for name in figures}, "instruction": place},
        advice,
        "info" if compute_bound(kernel) else "warning",
        wasted * avoidable_share(kernel),
        address=place.address if place else None,
        relieves=(L1, L2, MEMORY_UNIT, *[MEMORY_BANDWIDTH] * bool(is_fetched)),
    )


def _most_wasteful(kernel: Inspection, kind: str) -> "tuple[str, Place | None]":
    """Return a clause that names the instruction of one class with most requests to spare, where those are known."""
    listed = enumerate(kernel.costs.instructions if kernel.costs else ())
    excess = {at: each.excess_requests or 0 for at, each in listed if instruction_class(each.text) == kind}
    if not kernel.costs or not any(excess.values()):
        return "", None
    position = max(excess, key=excess.__getitem__)
    return f", most of all at {mention(kernel.costs, position)}", kernel.costs.place(position)
