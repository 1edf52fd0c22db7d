"""Kineto's events as packed columns. Workers run this, so it imports no Polars."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import msgspec

from wavelens.readers.common.packing import (
    ABSENT,
    Integers,
    JsonTexts,
    Numerals,
    Packed,
    Packing,
    Texts,
    extend_columns,
)
from wavelens.readers.kineto.collectives import collective_values

# The names without a prefix are those of PyTorch 1.x.
KINDS = {
    "kernel": "kernel",
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "memcpy", "memset"), "copy"),
    **dict.fromkeys(("cuda_runtime", "cuda_driver", "hip_runtime", "xpu_runtime", "xpu_driver", "runtime"), "call"),
    **dict.fromkeys(("cpu_op", "operator"), "operator"),
    "user_annotation": "marker",
    "python_function": "python",
    "cuda_sync": "sync",
    # The profiler's own span over each recording.
    "trace": "recording",
}
# The kind that each instant's name gives.
MEMORY_KINDS = {"[memory]": "memory", "[OutOfMemory]": "out_of_memory"}
# MTIA files all its work under two categories, and the event's name tells which of the usual ones is meant.
_MTIA = {
    "mtia_ccp_events": ("kernel", {"dma_request": "memcpy", "event_record": "cuda_event", "event_wait": "cuda_event"}),
    "mtia_runtime": ("runtime", {"synchronize": "cuda_event"}),
}
_AUTOGRAD_FLOW = "fwdbwd"
# Kinds of dropped events that are no work, or that repeat what other events say.
HARMLESS = ("gpu_user_annotation", "cuda_event", "overhead", "instant", "counter")
_PHASES = {"i": "instant", "I": "instant", "C": "counter"}
_ARROWS = frozenset("stf")
# With metadata, and the empty event with which some writers end the list.
_NOT_EVENTS = _ARROWS | {"M", ""}
# Tools that merge ranks can put a label before each pid: `[TP01-DP00] 4101` in SGLang, or `rank 1: 4101`.
_RANK_LABEL = re.compile(r"(?i)\[((?:-?[TDPE]P\d{1,4})+)\]|\W*rank[ _-]?(\d{1,6})")
# A label's DP, PP and TP numbers are packed into one rank in this base, until the whole file has shown their ranges.
LABEL_BASE = 10**6
_INDENTATION = re.compile(r"\s(?:(?<=[\[,]\s)\s*|\s*(?=\]))")
# A tuple, since a damaged name may not be hashable.
_MEMORY_NAMES = tuple(MEMORY_KINDS)
_NO_SIZE = (None, None, None)


class Arguments(msgspec.Struct, frozen=True, gc=False):
    correlation: Any = None
    external_id: Any = msgspec.field(default=None, name="External id")
    sequence: Any = msgspec.field(default=None, name="Sequence number")
    device: Any = None
    stream: Any = None
    grid: Any = None
    block: Any = None
    bytes: Any = None
    size: Any = None
    direction: Any = None
    # Added by tools that merge ranks into one file.
    rank: Any = None
    registers: Any = msgspec.field(default=None, name="registers per thread")
    shared_memory: Any = msgspec.field(default=None, name="shared memory")
    input_dims: msgspec.Raw = msgspec.field(default=ABSENT, name="Input Dims")
    input_types: msgspec.Raw = msgspec.field(default=ABSENT, name="Input type")
    input_values: msgspec.Raw = msgspec.field(default=ABSENT, name="Concrete Inputs")
    input_strides: msgspec.Raw = msgspec.field(default=ABSENT, name="Input Strides")
    collective: Any = msgspec.field(default=None, name="Collective name")
    elements_in: Any = msgspec.field(default=None, name="In msg nelems")
    elements_out: Any = msgspec.field(default=None, name="Out msg nelems")
    element_type: Any = msgspec.field(default=None, name="dtype")
    group_size: Any = msgspec.field(default=None, name="Group size")
    group_name: Any = msgspec.field(default=None, name="Process Group Name")
    group_ranks: Any = msgspec.field(default=None, name="Process Group Ranks")
    memory_bytes: Any = msgspec.field(default=None, name="Bytes")
    address: Any = msgspec.field(default=None, name="Addr")
    device_type: Any = msgspec.field(default=None, name="Device Type")
    device_id: Any = msgspec.field(default=None, name="Device Id")
    total_allocated: Any = msgspec.field(default=None, name="Total Allocated")
    total_reserved: Any = msgspec.field(default=None, name="Total Reserved")
    destination: Any = msgspec.field(default=None, name="Dst Rank")
    source: Any = msgspec.field(default=None, name="Src Rank")
    wait_on_stream: Any = None
    wait_on_cuda_event_record_corr_id: Any = None


_NO_ARGUMENTS = Arguments()


class Event(msgspec.Struct, gc=False):
    ph: str | None = None
    cat: str | None = None
    name: Any = None
    pid: Any = None
    tid: Any = None
    id: Any = None
    ts: msgspec.Raw = ABSENT
    dur: msgspec.Raw = ABSENT
    args: Arguments | None = None


Values = dict[str, list[Any]]


class Stretch(NamedTuple):
    event_count: int
    # Each kind's complete events.
    columns: dict[str, dict[str, Packed]]
    # Counts of the other events, by category.
    dropped: Counter[str]


def packed_by_kind(batches: Iterable[list[Event]]) -> Stretch:
    gathered: defaultdict[str, dict[str, Packed]] = defaultdict(dict)
    count, dropped = 0, Counter[str]()
    for events in batches:
        for kind, positions in _positions_by_kind(events, dropped).items():
            values = _values(kind, [events[at] for at in positions])
            values["position"] = [count + at for at in positions]
            extend_columns(gathered[kind], values, _PACKINGS, Integers)
        count += len(events)
    return Stretch(count, gathered, dropped)


def _positions_by_kind(events: list[Event], dropped: Counter[str]) -> dict[str, list[int]]:
    by_category, by_name = defaultdict(list), defaultdict(list)
    for position, event in enumerate(events):
        if event.ph == "X" or event.cat == _AUTOGRAD_FLOW:
            by_category[event.cat].append(position)
        elif event.ph in _ARROWS:
            continue
        elif (phase := (event.ph or "").strip()) == "X":
            by_category[event.cat].append(position)
        elif event.name in _MEMORY_NAMES:
            by_name[event.name].append(position)
        elif phase not in _NOT_EVENTS:
            dropped[_PHASES.get(phase) or f"{event.cat or 'events'} of phase {phase}"] += 1
    for own, (usual, named) in _MTIA.items():
        for position in by_category.pop(own, ()):
            by_category[named.get(str(events[position].name), usual)].append(position)
    by_kind = {"flow": by_category.pop(_AUTOGRAD_FLOW)} if _AUTOGRAD_FLOW in by_category else {}
    by_kind |= {MEMORY_KINDS[name]: positions for name, positions in by_name.items()}
    for category, positions in by_category.items():
        name = (category or "events with no category").strip().lower()
        if kind := KINDS.get(name):
            by_kind[kind] = sorted(by_kind.get(kind, []) + positions)
        else:
            dropped[name] += len(positions)
    return by_kind


def _values(kind: str, events: list[Event]) -> Values:
    arguments = [event.args or _NO_ARGUMENTS for event in events]
    values: Values = {"ts": [event.ts for event in events], "rank": [each.rank for each in arguments]}
    if isinstance(events[0].pid, str) or isinstance(events[-1].pid, str):
        values["rank"] = _or_else(values["rank"], [_labelled_rank(str(event.pid)) for event in events])
    if kind in ("kernel", "copy"):
        # On GPU events, `pid` and `tid` repeat the device and the stream.
        values["device"] = _or_else([each.device for each in arguments], (event.pid for event in events))
        values["queue"] = _or_else([each.stream for each in arguments], (event.tid for event in events))
    else:
        values["pid"], values["tid"] = [event.pid for event in events], [event.tid for event in events]
    if kind in MEMORY_KINDS.values():
        return values | _memory_values(arguments)
    values["name"], values["dur"] = [event.name for event in events], [event.dur for event in events]
    if kind == "copy":
        values["name"] = _or_else([each.direction for each in arguments], values["name"])
    if kind in ("operator", "marker"):
        values["input_dims"] = [each.input_dims for each in arguments]
        values["input_types"] = [each.input_types for each in arguments]
        values["input_values"] = [each.input_values for each in arguments]
        values["input_strides"] = [each.input_strides for each in arguments]
        values["sequence"] = [each.sequence for each in arguments]
    if kind == "flow":
        values["flow"] = [event.id for event in events]
    elif kind != "python":
        values["external_id"] = [each.external_id for each in arguments]
    if kind == "sync":
        values["stream"] = [each.stream for each in arguments]
        values["awaited_stream"] = [each.wait_on_stream for each in arguments]
        values["event_correlation_id"] = [each.wait_on_cuda_event_record_corr_id for each in arguments]
    if kind in ("kernel", "copy", "call", "sync"):
        values["correlation_id"] = [each.correlation for each in arguments]
    if kind in ("copy", "call"):
        values["bytes"] = [each.size if each.bytes is None else each.bytes for each in arguments]
    if kind in ("kernel", "call"):
        values |= _along_axes("grid", [each.grid for each in arguments])
        values |= _along_axes("workgroup", [each.block for each in arguments])
        values["lds_bytes"] = [each.shared_memory for each in arguments]
    if kind == "kernel":
        values["vgprs"] = [each.registers for each in arguments]
        values |= collective_values(arguments)
    return values


def _memory_values(arguments: list[Arguments]) -> Values:
    return {
        "bytes": [each.memory_bytes for each in arguments],
        "address": [each.address for each in arguments],
        "device": [each.device_id for each in arguments],
        "device_type": [each.device_type for each in arguments],
        "allocated_bytes": [each.total_allocated for each in arguments],
        "reserved_bytes": [each.total_reserved for each in arguments],
    }


def _or_else(values: list[Any], others: Iterable[Any]) -> list[Any]:
    if None not in values:
        return values
    return [other if value is None else value for value, other in zip(values, others, strict=True)]


def _along_axes(name: str, sizes: list[Any]) -> Values:
    if not any(sizes):
        return {f"{name}_{axis}": [None] * len(sizes) for axis in "xyz"}
    flat: list[Any] = []
    for size in sizes:
        flat += size if type(size) is list and len(size) == 3 else _NO_SIZE
    return {f"{name}_{axis}": flat[offset::3] for offset, axis in enumerate("xyz")}


@lru_cache(4096)
def _compact(listed: str) -> str:
    """Return a JSON list without its spaces, since re-saved traces are indented differently."""
    return _INDENTATION.sub("", listed.replace(", ", ","))


class _Identifiers(Integers):
    """Old traces name their threads, as in `stream 7` or `thread 25772 (python)`."""

    def extend(self, values: list[Any]) -> None:
        super().extend(values)
        if isinstance(self.pieces[-1], list):
            self.pieces.pop()
            super().extend([_number_in(value) if isinstance(value, str) else value for value in values])


_PACKINGS: dict[str, Packing] = {
    **dict.fromkeys(("ts", "dur"), Numerals),
    **dict.fromkeys(("name", "collective", "process_group"), Texts),
    **dict.fromkeys(("pid", "tid", "device", "queue"), _Identifiers),
    **dict.fromkeys(("input_dims", "input_types", "input_values", "input_strides"), partial(JsonTexts, _compact)),
}


@lru_cache(4096)
def _number_in(name: str) -> int:
    label = _RANK_LABEL.match(name)
    number = re.search(r"-?\d{1,18}", name[label.end() :] if label else name)
    return int(number[0]) if number else zlib.crc32(name.encode())


@lru_cache(4096)
def _labelled_rank(pid: str) -> int | None:
    if not (label := _RANK_LABEL.match(pid)):
        return None
    numbers = {
        name: int(number) for name, number in re.findall(r"([A-Z]P)(\d+)", (label[1] or f"TP{label[2]}").upper())
    }
    return (numbers.get("DP", 0) * LABEL_BASE + numbers.get("PP", 0)) * LABEL_BASE + numbers.get("TP", 0)
