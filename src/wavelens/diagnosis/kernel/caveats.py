"""What a reader should doubt in a kernel's figures, and the gaps in them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from wavelens.analysis.kernel.counters import LONG_DISPATCH_NS, Metrics
from wavelens.analysis.kernel.inspection import Inspection
from wavelens.analysis.kernel.roofline import MEMORY_BANDWIDTH
from wavelens.diagnosis.kernel.accesses import POOR_COALESCING, uncoalesced_access
from wavelens.hardware.counter_metrics import NEVER_ZERO
from wavelens.hardware.occupancy import family_of
from wavelens.hardware.wording import reworded
from wavelens.runtime.text import counted, shortened, some_of

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs

_MOST_NAMED = 6


def caveats(kernel: Inspection) -> list[str]:
    notes = [*kernel.usage.notes, *_about_launch(kernel), *(_about_costs(kernel.costs) if kernel.costs else ())]
    if kernel.metrics:
        notes += [*_gaps(kernel, kernel.metrics), *_about_metrics(kernel, kernel.metrics)]
    return [reworded(note, for_nvidia=kernel.gpu.is_nvidia) for note in notes]


def why_no_roof(kernel: Inspection) -> str | None:
    """Say what the counters lack for placing the kernel under its roofs."""
    roofline, metrics = kernel.roofline, kernel.metrics
    if roofline is None or not metrics:
        return "it has no counters"
    if roofline.impossible or kernel.blank_dispatches:
        return "its counters cannot be right"
    if not kernel.launches.mean_ns:
        return "its duration is not known"
    if metrics.moved_bytes is None:
        return "its memory traffic was not counted"
    if not roofline.named(MEMORY_BANDWIDTH):
        return "this GPU's peak bandwidth is not known"
    return None if roofline.gflops_per_s is not None else "its arithmetic was not counted"


def why_no_plot(kernel: Inspection) -> str | None:
    if reason := why_no_roof(kernel):
        return reason
    if kernel.roofline and not kernel.roofline.gflops_per_s:
        return (
            "it does no floating-point work"
            if kernel.metrics and kernel.metrics.counts_all_flops
            else "it does none of the arithmetic that was counted"
        )
    if kernel.roofline and not kernel.roofline.flops_per_byte:
        return "it moves no bytes to or from memory"
    return None if kernel.roofline and kernel.roofline.peak_gflops_per_s else "this GPU's peak FLOP/s is not known"


def _about_launch(kernel: Inspection) -> Iterator[str]:
    if kernel.occupancy and kernel.occupancy.is_upper_bound and kernel.launches.workgroup_size:
        yield (
            "Occupancy is an upper bound: this capture records static LDS only, and Triton's and `extern __shared__` "
            "are dynamic. A rocpd or JSON capture has it, as does Triton's .json beside its code object."
        )
    if kernel.usage.resources and kernel.gpu.architecture and not family_of(kernel.gpu.architecture):
        yield f"The occupancy rules of {kernel.gpu.architecture} are not known."
    if kernel.compiled and kernel.compiled.image is None:
        yield "A compile report holds the compiler's static facts; nothing in it was measured."


def _about_costs(costs: "Costs") -> Iterator[str]:
    for line, count in costs.catch_alls.items():
        yield (
            f"{shortened(line.rpartition('/')[2], 100)} has {count:,} of the {len(costs.instructions):,} instructions, "
            "scattered through the whole kernel as code with no location is, so it is left out of the costs by line."
        )
    if costs.doubt:
        yield f"Do not rely on the costs: {costs.doubt}."
    elif left := costs.listing.left_early:
        yield f"{counted(left, 'traced wave')} found no work and left early. The costs are those of the others."
    if costs.skids:
        yield "Host-trap samples that landed just after a wait are counted as waiting for its load."


def _gaps(kernel: Inspection, metrics: Metrics) -> Iterator[str]:
    counts = {name: count for each in kernel.passes for name, count in each.dispatches.items()}
    if empty := [name for name in counts if not any(each.dispatches.get(name) for each in kernel.passes)]:
        yield f"No value was recorded for {_named(empty)}, so what needs {'them' if empty[1:] else 'it'} is left out."
    zeros = [name for name, value in metrics.counters.items() if not value and re.fullmatch(NEVER_ZERO, name)]
    if zeros and not kernel.blank_dispatches and (kernel.launches.mean_ns or 0) >= LONG_DISPATCH_NS:
        yield f"{_named(zeros)} read 0, which no kernel that ran can give. Do not rely on what follows from that."
    most = max(count for each in kernel.passes for count in (0, *each.dispatches.values()))
    if absent := [each.name for each in kernel.passes if not each.dispatches]:
        yield f"No dispatch of it with this shape is in {_named(absent)}, so the counters there are missing."
    partial = defaultdict(list)
    for each in kernel.passes:
        for name, count in each.dispatches.items():
            if 0 < count < most:
                partial[each.name, count].append(name)
    for (run, count), names in list(partial.items())[:3]:
        lack = f"{shortened(run, 100) or 'One pass'} lacks {most - count:,} of its {most:,} dispatches"
        yield f"{lack}, so only the others count for {_named(names)}."
    if untrue := [name.replace("_", " ") for name in metrics.impossible]:
        yield f"Left out, since the counters give values that cannot be true: {_named(untrue)}."
    if unknown := [
        name
        for name in counts
        if name.lower() == "ldsbankconflict" and name not in ("LdsBankConflict", "LDSBankConflict")
    ]:
        yield f"{unknown[0]} is not used, since only letter case tells LdsBankConflict from LDSBankConflict."


def _about_metrics(kernel: Inspection, metrics: Metrics) -> Iterator[str]:
    if reason := why_no_plot(kernel):
        yield f"It has no point on the roofline, since {reason}."
    if kernel.gpu.is_nvidia:
        return
    if (peaks := kernel.gpu.peaks) and peaks.is_assumed:
        yield f"The roofs are those of the {peaks.label}. If it ran on another GPU, name it with --gpu."
    if metrics.ratios.get("coalescing_percent", 100) < POOR_COALESCING and not uncoalesced_access(kernel):
        yield "Coalescing reads low for any access wider than 4 bytes, and alone is no sign of scattered lanes."
    if metrics.reads_may_be_halved:
        yield (
            "On gfx950, reads may be twice those shown: requests of 128 bytes count as 64 without their own counter, "
            "and in FETCH_SIZE on ROCm 7.0 to 7.2.0. TCC_EA0_RDREQ_32B_sum, _64B_sum and _128B_sum are exact."
        )
    if kernel.roofline and kernel.roofline.gflops_per_s and not metrics.counts_all_flops:
        yield "Only some kinds of arithmetic were counted, so FLOP/s is a lower bound."
    if ("read" in metrics.amounts) != ("written" in metrics.amounts):
        yield "Memory traffic was counted in one direction only, so bandwidth is a lower bound."


def _named(names: list[str]) -> str:
    return some_of([shortened(name, 60) for name in names], _MOST_NAMED)
