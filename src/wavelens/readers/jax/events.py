"""JAX's events as packed columns. Workers run this, so it imports no Polars."""

from collections.abc import Iterable
from typing import Any

import msgspec

from wavelens.readers.common.packing import ABSENT, Integers, Numerals, Packed, Packing, Texts, extend_columns


class _Arguments(msgspec.Struct, frozen=True, gc=False):
    # Metadata gives the name of a process or a thread here.
    name: Any = None
    correlation_id: msgspec.Raw = ABSENT
    hlo_op: Any = None
    hlo_module: Any = None
    kernel_details: Any = None
    memcpy_details: Any = None
    memset_details: Any = None
    step_num: Any = None


class Event(msgspec.Struct, gc=False):
    ph: Any = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    ts: msgspec.Raw = ABSENT
    dur: msgspec.Raw = ABSENT
    args: _Arguments = _Arguments()


_PACKINGS: dict[str, Packing] = {
    **dict.fromkeys(("pid", "tid"), Integers),
    **dict.fromkeys(("ts", "dur", "correlation_id"), Numerals),
}


def packed(batches: Iterable[list[Event]]) -> dict[str, Packed]:
    """The result is empty if there are no events."""
    columns: dict[str, Packed] = {}
    for events in filter(None, batches):
        extend_columns(columns, _values(events), _PACKINGS, Texts)
    return columns


def _values(events: list[Event]) -> dict[str, list[Any]]:
    arguments = [event.args for event in events]
    return {
        "phase": [event.ph for event in events],
        "name": [event.name for event in events],
        "pid": [event.pid for event in events],
        "tid": [event.tid for event in events],
        "ts": [event.ts for event in events],
        "dur": [event.dur for event in events],
        "label": [event.args.name if event.ph == "M" else None for event in events],
        "correlation_id": [each.correlation_id for each in arguments],
        "operator": [each.hlo_op for each in arguments],
        "module": [each.hlo_module for each in arguments],
        "step_number": [each.step_num for each in arguments],
        "details": [each.kernel_details or each.memcpy_details or each.memset_details for each in arguments],
    }
