"""Costly idioms that show in a kernel's instructions, whether or not it was ever run."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from wavelens.hardware.instruction_work import bytes_per_lane, can_be_wider, is_load
from wavelens.hardware.mnemonics import instruction_class

if TYPE_CHECKING:
    from wavelens.analysis.kernel.costs import Costs

# Each pattern has AMD's spelling and then NVIDIA's.
_FP64 = r"v_(?!cvt|mfma)\w+_f64|\bD(ADD|MUL|FMA|SETP|MNMX)\b"
_WIDENS, _NARROWS = r"v_cvt_f64_f32|F2F\.F64\.F32", r"v_cvt_f32_f64|F2F\.F32\.F64"
_FROM_INTEGER, _TO_INTEGER = r"v_cvt_f64_[iu]32|I2F\S*\.F64", r"v_cvt_[iu]32_f64|F2I\S*\.F64"
_COMPARES = r"v_cmp|DSETP"
# No GPU divides integers. A compiler takes a reciprocal, multiplies by it, and corrects the quotient twice.
_RECIPROCAL = r"_rcp_iflag_f32|0x[45]f7ffff[ec]|I2F(\.[US](32|64))?\.RP"
_HIGH_PRODUCT = r"[vs]_mul_hi_u32|IMAD\.HI\.U32"
_CORRECTION = r"[vs]_cmp_(ge|le|gt|lt)_u32|ISETP\.G[ET]\.U32"
# Where the dividend counts a loop's rounds, additions replace the product, and only scalar corrections remain.
_SCALAR_CORRECTION = r"s_cmp_ge_u32"
# Roughly what one division of 32 bits takes.
INSTRUCTIONS_PER_DIVISION = 16
# A few narrow loads beside wide ones fetch scales or indices.
_MOST_LOADS = 0.8


@dataclass(frozen=True)
class DoublePrecision:
    # Positions in the listing.
    arithmetic: list[int]
    conversions: list[int]
    # The doubles come from floats or end as floats, and do not seem to be stored.
    is_accidental: bool


def double_precision(costs: "Costs") -> DoublePrecision:
    arithmetic, widened, narrowed, from_integer, to_integer = (
        _matching(costs, costs.live, pattern) for pattern in (_FP64, _WIDENS, _NARROWS, _FROM_INTEGER, _TO_INTEGER)
    )
    only_compares = arithmetic == _matching(costs, arithmetic, _COMPARES)
    is_accidental = (widened and (narrowed or to_integer or only_compares)) or (from_integer and narrowed)
    return DoublePrecision(
        arithmetic, widened + narrowed + from_integer + to_integer, bool(arithmetic and is_accidental)
    )


def divisions_in_loops(costs: "Costs") -> list[int]:
    """Return a position for each. Where the divisor never changes, its reciprocal is taken before the loop."""
    looped = [position for position in costs.live if position in costs.looped]
    if not (reciprocals := _matching(costs, costs.live, _RECIPROCAL)):
        return []
    if inside := [position for position in reciprocals if position in costs.looped]:
        # One division shows up to two of the signs.
        return [at for at, before in zip(inside, [None, *inside], strict=False) if before is None or at - before > 6]
    products, corrections = (_matching(costs, looped, pattern) for pattern in (_HIGH_PRODUCT, _CORRECTION))
    return products[: len(corrections) // 2] or _matching(costs, looped, _SCALAR_CORRECTION)[1::2]


def narrow_loads(costs: "Costs") -> list[int]:
    """Return the global loads of the loops, or else of the kernel, that move up to 4 bytes a lane, if most do."""
    texts = {position: costs.instructions[position].text for position in costs.live}
    loads = [
        at
        for at, text in texts.items()
        if instruction_class(text) == "vector_memory" and is_load(text) and bytes_per_lane(text)
    ]
    loads = [position for position in loads if position in costs.looped] or loads
    narrow = [at for at in loads if can_be_wider(texts[at]) and (bytes_per_lane(texts[at]) or 0) <= 4]
    return narrow if len(narrow) >= _MOST_LOADS * len(loads) else []


def _matching(costs: "Costs", positions: Iterable[int], pattern: str) -> list[int]:
    search = re.compile(pattern).search
    return [position for position in positions if search(costs.instructions[position].text)]
