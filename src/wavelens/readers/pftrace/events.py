"""Turn Perfetto's packets into a frame of events. Field numbers are those of `perfetto_trace.proto`.

rocprofv3 repeats all that it knows of a record, its end included, in the annotations of the event that begins it.
The events that end slices, and the tracks, are therefore not needed.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from wavelens.model.intervals import Integers
from wavelens.readers.common.sink import AT
from wavelens.readers.pftrace.wire import Buffer, Field, double, number, sized

# Annotations in lower case, as releases from ROCm 6.2 on name them, and our columns.
_ANNOTATIONS = {
    "begin_ns": "start_ns",
    "end_ns": "end_ns",
    "tid": "tid",
    "corr_id": "correlation_id",
    "stream_id": "stream",
    "queue": "queue",
    "agent": "device",
    "src_agent": "source",
    "dst_agent": "destination",
    "copy_bytes": "bytes",
    "grid_size": "grid_x",
    "workgroup_size": "workgroup_x",
    **dict.fromkeys(("lds_block_size", "group_segment_size"), "lds_bytes"),
    **dict.fromkeys(("scratch_size", "private_segment_size"), "scratch_bytes"),
    "vgpr_count": "vgprs",
    "accum_vgpr_count": "accum_vgprs",
    "sgpr_count": "sgprs",
}
_COLUMNS = list(dict.fromkeys(_ANNOTATIONS.values()))
_SLICE_BEGIN, _INSTANT, _COUNTER = 1, 3, 4
_STATE_CLEARED = 1
_ABSENT = np.iinfo(np.int64).min
# The fields of InternedData.
_CATEGORY, _NAME, _ANNOTATION = 1, 2, 3
# An interned name's key holds its sequence, the number of times that this was cleared, and its id, in these bits.
_SEQUENCE_SHIFT, _CLEARS_SHIFT = 48, 28


@dataclass(frozen=True)
class Events:
    # With `category`, `name`, `pid`, the columns above, and the packet's number.
    rows: pl.DataFrame
    # Hardware counters on kernels: the packet's number, `counter` and `value`.
    counters: pl.DataFrame
    counter_samples: int
    # The trace's own counts of what it lost.
    losses: int
    # Messages that are not protobuf.
    damaged: int


class Packets:
    """The fields that events are made of. Finding them is half the work, and needs nothing of earlier packets."""

    def __init__(self, buffer: Buffer, packets: Field) -> None:
        self.buffer, self.count = buffer, len(packets.owners)
        self.fields = buffer.fields(packets, sized(11), sized(12), sized(60), sized(35), number(10), number(13))
        tags = number(9), number(3), sized(22), number(10), sized(23), sized(4)
        *self.event_fields, self.annotations = buffer.fields(self.fields[0], *tags)
        tags = number(1), sized(10), number(3), number(4), sized(6), double(5)
        self.annotation_fields = buffer.fields(self.annotations, *tags)


class EventDecoder:
    """Names are sent once and then referred to by number, so one decoder must see a file's packets in order."""

    def __init__(self) -> None:
        self._names: dict[int, dict[int, str]] = {_CATEGORY: {}, _NAME: {}, _ANNOTATION: {}}
        self._clears: Counter[int] = Counter()
        self._pid = _ABSENT
        self._packet_count = 0

    def decode(self, packets: Packets) -> Events:
        buffer, count = packets.buffer, packets.count
        events, interned, tracks, statistics, sequences, flags = packets.fields
        scopes = self._scopes(sequences.by_owner(count), flags.by_owner(count) & _STATE_CLEARED)
        self._learn_names(buffer, interned, scopes[interned.owners])
        scopes, count = scopes[events.owners], len(events.owners)
        types, category_ids, categories, name_ids, names = packets.event_fields
        places = events.owners + self._packet_count + 1
        columns, counters = self._annotations(packets, scopes, places)
        columns["category"] = self._named(buffer, _CATEGORY, scopes, category_ids, categories)
        columns["name"] = self._named(buffer, _NAME, scopes, name_ids, names)
        columns["pid"] = _nullable(self._pids(buffer, tracks, events.owners))
        self._packet_count += packets.count
        kinds = types.by_owner(count)
        rows = pl.DataFrame({AT: places, **columns}).filter((kinds == _SLICE_BEGIN) | (kinds == _INSTANT)).sort(AT)
        # BufferStats counts chunks that were overwritten or discarded, and packets that a writer lost.
        losses = buffer.fields(buffer.fields(statistics, sized(1))[0], number(3), number(18), number(19))
        lost = sum(int(each.values.sum()) for each in losses)
        return Events(rows, counters, int((kinds == _COUNTER).sum()), lost, buffer.damaged)

    def _scopes(self, sequences: Integers, clears: Integers) -> Integers:
        """Return, for each packet, the part of a name's key that is not its id."""
        scopes = sequences << _SEQUENCE_SHIFT
        for sequence in pl.Series(sequences).unique().to_list():
            here = np.flatnonzero(sequences == sequence)
            counts = self._clears[sequence] + np.cumsum(clears[here])
            scopes[here] += counts << _CLEARS_SHIFT
            self._clears[sequence] = int(counts[-1])
        return scopes

    def _learn_names(self, buffer: Buffer, interned: Field, scopes: Integers) -> None:
        for known, entries in zip(self._names.values(), buffer.fields(interned, *map(sized, self._names)), strict=True):
            ids, texts = buffer.fields(entries, number(1), sized(2))
            keys = scopes[entries.owners] + ids.by_owner(len(entries.owners))
            known.update(zip(keys[texts.owners].tolist(), buffer.texts(texts), strict=True))

    def _named(self, buffer: Buffer, kind: int, scopes: Integers, ids: Field, inline: Field) -> pl.Series:
        """Return each message's name, which it gives by id or spells out."""
        keys = pl.Series(scopes + ids.by_owner(len(scopes)))
        distinct = keys.unique()
        texts = pl.Series([self._names[kind].get(key) for key in distinct.to_list()], dtype=pl.String)
        names = keys.replace_strict(distinct, texts, return_dtype=pl.String).cast(pl.String)
        order = np.argsort(inline.owners)
        return names.scatter(inline.owners[order], pl.Series(buffer.texts(inline))[order]) if len(order) else names

    def _annotations(
        self, packets: Packets, scopes: Integers, places: Integers
    ) -> tuple[dict[str, pl.Series], pl.DataFrame]:
        name_ids, inline, unsigned, signed, texts, doubles = packets.annotation_fields
        buffer, events = packets.buffer, packets.annotations.owners
        keys = scopes[events] + name_ids.by_owner(len(events))
        known, spelled = self._names[_ANNOTATION], buffer.texts(inline)
        distinct = pl.Series(keys).unique()
        columns = pl.Series(keys).replace_strict(distinct, [_column(known.get(key, "")) for key in distinct])
        column = columns.cast(pl.Int64).to_numpy(writable=True)
        column[inline.owners] = list(map(_column, spelled))
        # The last row takes the annotations that are not wanted.
        table = np.full((len(_COLUMNS) + 1, len(scopes)), _ABSENT)
        for field, values in (
            (unsigned, unsigned.values),
            (signed, signed.values),
            (texts, _last_numbers(buffer, texts)),
        ):
            table[column[field.owners], events[field.owners]] = values
        # The releases that spell an agent as `Agent-3` also count queues from 0, where the other formats start at 1.
        queues = table[_COLUMNS.index("queue")]
        is_spelled = column[texts.owners] == _COLUMNS.index("device")
        queues[events[texts.owners[is_spelled]]] += queues[events[texts.owners[is_spelled]]] != _ABSENT
        by_position = dict(zip(inline.owners.tolist(), spelled, strict=True))
        counter_names = [by_position.get(at) or known.get(int(keys[at])) for at in doubles.owners.tolist()]
        counters = {AT: places[events[doubles.owners]], "counter": pl.Series(counter_names, dtype=pl.String)}
        named = {name: _nullable(values) for name, values in zip(_COLUMNS, table, strict=False)}
        return named, pl.DataFrame({**counters, "value": buffer.doubles(doubles)})

    def _pids(self, buffer: Buffer, tracks: Field, packets: Integers) -> Integers:
        """A process is described before its events, also where traces were joined with `cat`."""
        processes, threads = buffer.fields(tracks, sized(3), sized(4))
        described = {-1: self._pid}
        for descriptors in (processes, threads):
            (pids,) = buffer.fields(descriptors, number(1))
            described |= zip(tracks.owners[descriptors.owners[pids.owners]].tolist(), pids.values.tolist(), strict=True)
        places, values = map(np.array, zip(*sorted(described.items()), strict=True))
        self._pid = int(values[-1])
        return np.asarray(values[np.searchsorted(places, packets, side="right") - 1])


def _column(annotation: str) -> int:
    name = _ANNOTATIONS.get(annotation.lower())
    return _COLUMNS.index(name) if name else len(_COLUMNS)


def _last_numbers(buffer: Buffer, texts: Field) -> Integers:
    """Read the number of up to four digits that ends each text, as in `Agent-3`."""
    values, lengths = np.zeros(len(texts.owners), np.int64), np.zeros(len(texts.owners), np.int64)
    for place in range(4):
        digits = buffer.bytes[texts.starts + texts.values - 1 - place].astype(np.int64) - ord("0")
        is_digit = (lengths == place) & (place < texts.values) & (digits >= 0) & (digits <= 9)
        values, lengths = values + is_digit * digits * 10**place, lengths + is_digit
    return np.where(lengths, values, _ABSENT)


def _nullable(values: Integers) -> pl.Series:
    column = pl.Series(values)
    return column.set(column == _ABSENT, None) if (values == _ABSENT).any() else column
