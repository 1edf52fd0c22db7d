"""What a collective does, and what that means for its ranks and its bandwidth."""

import json
import re
from contextlib import suppress
from math import prod

from wavelens.model.categories import EXPERT_EXCHANGE
from wavelens.model.element_types import element_bytes
from wavelens.model.kernel_names import KernelName

UNKNOWN = "unknown"
# The first match wins. NCCL runs an all-to-all in its SendRecv kernel, so that name alone does not tell which it is.
_PATTERNS = {
    "reduce_scatter": r"reduce_?scatter",
    "all_reduce": r"all_?reduce|cross_device_reduce|quick_?reduce",
    "all_gather": r"all_?gather",
    "all_to_all": r"all_?(to_?|2)all",
    "barrier": r"barrier",
    "broadcast": r"broadcast",
    "send_recv": r"send_?recv",
    "send": r"(?<![a-z])i?send",
    "recv": r"(?<![a-z])i?recv",
    "reduce": r"(?<![a-z])reduce",
    "gather": r"(?<![a-z])gather",
    "scatter": r"(?<![a-z])scatter",
}
# Some ranks can finish these before others begin, so their ends say nothing about clocks or waiting.
ONE_WAY = frozenset(("broadcast", "send", "recv", "reduce", "gather", "scatter"))
MESSAGES = ("send", "recv", "send_recv")


def operation_of(collective: str | None, marker: str | None, kernel: str) -> str:
    """Name the operation by the first of these that tells. A kernel's parameters are only types, and do not."""
    parsed = KernelName.parse(kernel)
    own = "all_to_all" if EXPERT_EXCHANGE.search(parsed.function) else f"{parsed.function}<{parsed.template}>"
    for name in filter(None, (collective, marker, own)):
        for operation, pattern in _PATTERNS.items():
            if re.search(pattern, name, re.IGNORECASE):
                return operation
    return UNKNOWN


def operation_named(text: str) -> str | None:
    """Return the operation that a user means by this whole text."""
    return next((each for each, pattern in _PATTERNS.items() if re.fullmatch(pattern, text, re.IGNORECASE)), None)


def bus_factor(operation: str, ranks: int | None) -> float | None:
    """Bytes over the busiest link for each byte of the message, as in nccl-tests' doc/PERFORMANCE.md."""
    if operation in ("broadcast", "reduce", "send", "recv"):
        return 1
    if not ranks or operation not in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all"):
        return None
    return (2 if operation == "all_reduce" else 1) * (ranks - 1) / ranks


def bytes_of_input(input_dims: str | None, input_types: str | None) -> int | None:
    """Older PyTorch records a collective's size only as the shape on its `nccl:` marker."""
    with suppress(ValueError, TypeError, LookupError, AttributeError, RecursionError):
        dims, size = json.loads(input_dims or "")[0], element_bytes(json.loads(input_types or "")[0])
        if size and all(type(each) is int for each in dims) and 0 <= (total := prod(dims) * size) < 2**62:
            return int(total)
    return None
