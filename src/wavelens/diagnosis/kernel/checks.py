"""What the checks of one kernel, with one launch shape, have in common."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from wavelens.analysis.kernel.counters import EMPTY_KERNEL_NS
from wavelens.analysis.kernel.inspection import Inspection
from wavelens.analysis.kernel.roofline import Roofline
from wavelens.analysis.subjects import Kernel
from wavelens.diagnosis.finding import WARNING_FROM, Finding, Saving, Severity
from wavelens.hardware.mnemonics import is_sass, mnemonic_of
from wavelens.hardware.wording import reworded
from wavelens.model.categories import COLLECTIVE
from wavelens.runtime.text import shortened

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs

# Percentages of a peak, as in Nsight Compute's speed-of-light rule.
AT_ROOF, FAR_FROM_ROOF = 80, 60
# The percentage of a peak that the best kernels reach, such as the copy in Nsight Compute's samples.
_REACHABLE = 92
# Of a kernel's measured time. What costs less is not worth a finding.
NOTABLE_SHARE = 0.05
# Below this, starting and stopping are much of a kernel's time.
_SHORT_KERNEL_NS = 10_000

# Its finding's title follows the kernel's label to make a sentence, and its saving is a share of the kernel's time.
Check = Callable[[Inspection], Finding | None]


def finding_of(
    kernel: Inspection,
    title: str,
    evidence: Mapping[str, object],
    advice: str,
    severity: Severity,
    fraction: float | None = None,
    *,
    address: str | None = None,
    relieves: Collection[str] = (),
) -> Finding:
    """`fraction` is the most of the kernel's time that a fix could save, or None where that cannot be bounded.

    No fix takes a kernel past a roof, so the saving ends at the nearest one that the fix does not relieve.
    """
    saving, total_ns, roofline = None, kernel.launches.total_ns, trusted_roofline(kernel)
    if fraction is not None:
        others = [each.running_percent for each in roofline.limits if each.limit not in relieves] if roofline else []
        room = max(0, 1 - max(others, default=0) / _REACHABLE)
        fraction, severity = min(fraction, room), "info" if 100 * room < WARNING_FROM else severity
        saving = Saving(100 * fraction, fraction * total_ns if total_ns else None)
    title, advice = (reworded(text, for_nvidia=kernel.gpu.is_nvidia) for text in (title, advice))
    return Finding(
        title, evidence, advice, None, subject=Kernel(kernel.label, address), saving=saving, severity=severity
    )


def trusted_roofline(kernel: Inspection) -> Roofline | None:
    is_valid = kernel.roofline is not None and not (kernel.blank_dispatches or kernel.roofline.impossible)
    return kernel.roofline if is_valid else None


def trusted_ratios(kernel: Inspection) -> dict[str, float]:
    return kernel.metrics.ratios if kernel.metrics and trusted_roofline(kernel) is not None else {}


def measured_costs(kernel: Inspection) -> "Costs | None":
    return kernel.costs if kernel.costs and kernel.costs.is_measured else None


def is_near_roof(kernel: Inspection) -> bool:
    roofline = trusted_roofline(kernel)
    return any(each.running_percent >= FAR_FROM_ROOF for each in (roofline.limits if roofline else ()))


def is_short(kernel: Inspection) -> bool:
    return (kernel.launches.mean_ns or _SHORT_KERNEL_NS) < _SHORT_KERNEL_NS


def avoidable_share(kernel: Inspection) -> float:
    """Return the share of a launch that is above the time of an empty kernel."""
    return max(0, 1 - EMPTY_KERNEL_NS / kernel.launches.mean_ns) if kernel.launches.mean_ns else 1


def is_the_runtimes(kernel: Inspection) -> bool:
    """Nobody can tune these, and a collective leaves most units free on purpose."""
    return kernel.category == COLLECTIVE or kernel.label.startswith("__amd_rocclr_")


def mention(costs: "Costs", position: int) -> str:
    """Return an instruction's mnemonic, with its line or else its address."""
    line, place = costs.lines[position], costs.place(position)
    where = shortened(line.rpartition("/")[2], 80) if line else place.address
    mnemonic = mnemonic_of(place.text).upper() if is_sass(place.text) else mnemonic_of(place.text)
    return shortened(mnemonic, 40) + (f" ({where})" if where else "")
