"""Recognise a Kineto trace and write its events as the model's rows."""

from dataclasses import replace
from functools import partial
from typing import cast

import polars as pl

from wavelens.model.problems import Fault
from wavelens.model.schema import GPU_TABLES, TIMED_TABLES
from wavelens.readers.common import vocabulary
from wavelens.readers.common.chrome_trace import ChromeTrace, header_value
from wavelens.readers.common.columns import constant, frame_of, integers, nanoseconds, unpacked
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.packing import BATCH_BYTES, Packed
from wavelens.readers.common.recognized import Recognized
from wavelens.readers.common.sink import AT, FAR_FROM_ZERO_NS, Sink, with_missing
from wavelens.readers.common.tensors import alive_tensors
from wavelens.readers.formats import FOREIGN_CHROME_TRACE, Format
from wavelens.readers.kineto import range_counters
from wavelens.readers.kineto.events import HARMLESS, LABEL_BASE, MEMORY_KINDS, Event, packed_by_kind
from wavelens.readers.kineto.header import Header
from wavelens.readers.kineto.launches import LaunchDetails
from wavelens.readers.kineto.memory import as_allocations, with_capacity
from wavelens.readers.kineto.survey import is_our_export, survey
from wavelens.runtime.errors import WavelensError


def recognize(file: InputFile, format: Format) -> Recognized:
    look, look_closer = partial(survey, file), partial(survey, file, is_thorough=True)
    return Recognized(file, format, _Reading(file).read, look, file.stem, clock="unix", look_closer=look_closer)


class _Reading:
    def __init__(self, file: InputFile) -> None:
        self._file = file
        self._launches = LaunchDetails()
        self._launching_pids: set[int] = set()
        # What `_pid` was whenever GPU work was written.
        self._written_pids: set[int | None] = set()
        self._devices: set[tuple[int | None, int]] = set()
        # Its events name their own ranks, and its header is that of one of them.
        self._is_merged = False
        self._ranks: set[int] = set()
        # Times in these two lack the base time.
        self._recordings: list[pl.DataFrame] = []
        self._bounds: list[int] = []

    def read(self, sink: Sink) -> None:
        trace = ChromeTrace(self._file, sink)
        early, number, has_counters = None, 1, False
        for count, columns, dropped in trace.events(Event, packed_by_kind, BATCH_BYTES):
            frames = {kind: _frame(own, number) for kind, own in columns.items()}
            has_counters |= bool(dropped.pop(range_counters.CATEGORY, 0))
            sink.drop(dropped, HARMLESS)
            if frames and not early:
                ranks = [frame["rank"] for kind, frame in frames.items() if kind not in ("flow", "recording")]
                self._is_merged = bool(ranks) and not any(some.has_nulls() for some in ranks)
                early = self._header(trace, sink)
            are_late = any((frame["end_ns"] > FAR_FROM_ZERO_NS).any() for frame in frames.values())
            if "call" in frames:
                self._launching_pids.update(pid for pid in frames["call"]["pid"].unique().to_list() if pid is not None)
            for kind, frame in frames.items():
                if are_late and (frame["start_ns"] == 0).any():
                    # Kineto writes 0 for a time that it lost, which the base time would disguise.
                    frame = frame.with_columns(pl.col("start_ns").replace(0, None))
                if early and early.own_notes:
                    frame = early.own_notes.of_the_program(kind, frame)
                self._note(kind, frame)
                if early and kind in MEMORY_KINDS.values():
                    placed = _placed(as_allocations(kind, frame), early, early.base_ns)
                    sink.add("allocations", with_capacity(placed, early))
                elif early and kind != "recording":
                    self._add(sink, kind, _placed(frame, early, early.base_ns))
            number += count
        if not early and Fault.UNKNOWN_EVENTS in sink.problems:
            raise WavelensError(f"{self._file.name} {FOREIGN_CHROME_TRACE}")
        header = self._header(trace, sink)
        if early and (early.base_ns, early.rank, early.host) != (header.base_ns, header.rank, header.host):
            for table in TIMED_TABLES:
                sink.amend(table, partial(_placed, header=header, shift_ns=header.base_ns - early.base_ns))
        if early and early.device_properties != header.device_properties:
            sink.amend("allocations", partial(with_capacity, header=header))
        if header.own_notes and self._bounds:
            tensors = alive_tensors(header_value(trace.header, "wavelensTensors"), max(self._bounds))
            pid = header.own_notes.pid
            sink.add("allocations", _placed(tensors, header, header.base_ns).with_columns(pid=pl.lit(pid, pl.Int64)))
        if has_counters:
            range_counters.add_range_counters(self._file, sink, header)
        self._complete_gpu_work(sink)
        self._describe(sink, header)
        self._launches = LaunchDetails()

    def _header(self, trace: ChromeTrace, sink: Sink) -> Header:
        header = Header.parse(trace.header)
        if isinstance(rank := sink.defaults.get("assigned_rank"), int):
            return replace(header, rank=rank, world_size=None)
        return replace(header, rank=None) if self._is_merged else header

    def _note(self, kind: str, frame: pl.DataFrame) -> None:
        if kind == "recording":
            self._recordings.append(frame.filter(pl.col("name").str.starts_with("PyTorch Profiler")))
        elif kind != "python":
            # Python frames are left out, since they include the profiler's own start and stop.
            starts, ends = frame["start_ns"], frame["end_ns"]
            if (is_timed := starts <= ends).any():
                self._bounds += cast(list[int], [starts.filter(is_timed).min(), ends.filter(is_timed).max()])
        if self._is_merged:
            self._ranks.update(frame["rank"].drop_nulls().unique())

    def _describe(self, sink: Sink, header: Header) -> None:
        """Add what is known only once all events are read."""
        devices = header.devices(self._devices)
        ranked = [{**row, "rank": row["rank"] if header.rank is None else header.rank} for row in devices]
        sink.add_rows("devices", [{**row, "host": header.host} for row in ranked])
        if header.own_notes:
            times = header.own_notes.unprofiled_step_ns
            sink.add_rows("unprofiled_steps", [{"duration_ns": ns, "rank": header.rank} for ns in times])
        if self._recordings and self._is_merged:
            sink.add("pauses", _placed(_pauses_between(pl.concat(self._recordings)), header, header.base_ns))
        if self._bounds:
            sink.window_ns = header.base_ns + min(self._bounds), header.base_ns + max(self._bounds)
        world_size = header.world_size
        if max(self._ranks, default=0) >= LABEL_BASE:
            numbers = _rank_numbers(self._ranks)
            world_size = max(world_size or 0, len(numbers))
            for table in (*TIMED_TABLES, "devices", "pauses"):
                sink.amend(table, lambda rows: with_missing(rows, "rank").with_columns(pl.col("rank").replace(numbers)))
        sink.about_run = {"world_size": world_size, "versions": header.versions}
        if len(self._launching_pids) > 1 and not self._is_merged and not is_our_export(self._file):
            sink.problem(Fault.UNLABELLED_RANKS)
        if header.is_synthetic and not header.rank:
            sink.problem(Fault.SYNTHETIC)

    def _add(self, sink: Sink, kind: str, frame: pl.DataFrame) -> None:
        name = pl.col("name")
        if kind in ("kernel", "copy"):
            self._devices.update(frame.select("rank", "device").unique().drop_nulls("device").rows())
            self._written_pids.add(self._pid)
            frame = frame.hstack([integers([self._pid]).new_from_index(0, len(frame)).alias("pid")])
        if kind == "kernel":
            sink.add("dispatches", frame.with_columns(vocabulary.in_work_items()).rename({"name": "kernel"}))
        elif kind == "copy":
            sink.add("copies", frame.with_columns(kind=vocabulary.copy_kind(name)).drop("name"))
        elif kind == "flow":
            sink.add("autograd_flows", frame.with_columns(end_ns="start_ns").drop_nulls("start_ns"))
        elif kind == "sync":
            sink.add("syncs", _syncs(frame))
        elif kind == "call":
            sink.add("host_calls", frame.with_columns(api=vocabulary.api_of_call(name)))
            self._launches.add(frame)
        else:
            kinds = constant(kind, len(frame))
            # PyTorch 1.x records its steps as operators.
            if kind != "marker" and (is_step := frame["name"].str.starts_with("ProfilerStep#")).any():
                kinds = constant("marker", len(frame)).zip_with(is_step, kinds)
            sink.add("ranges", frame.hstack([kinds.alias("kind")]))

    @property
    def _pid(self) -> int | None:
        return next(iter(self._launching_pids)) if len(self._launching_pids) == 1 else None

    def _complete_gpu_work(self, sink: Sink) -> None:
        def completed(table: str, work: pl.DataFrame) -> pl.DataFrame:
            return self._launches.completed(table, work).with_columns(pid=pl.lit(self._pid, pl.Int64))

        is_complete = self._pid is not None and self._written_pids == {self._pid} and self._launches.is_empty
        for table in GPU_TABLES if self._launching_pids and not is_complete else ():
            sink.amend(table, partial(completed, table))


def _frame(packed: dict[str, Packed], first_number: int) -> pl.DataFrame:
    """Times are not yet moved by the trace's base time."""
    columns = {name: unpacked(column) for name, column in packed.items()}
    columns[AT] = columns.pop("position") + first_number
    columns["start_ns"] = nanoseconds(columns.pop("ts"))
    columns["end_ns"] = columns["start_ns"] + (nanoseconds(columns.pop("dur")) if "dur" in columns else 0)
    if "queue" in columns:
        columns["stream"] = columns["queue"]
    return frame_of(columns)


def _pauses_between(recordings: pl.DataFrame) -> pl.DataFrame:
    """A merged file can hold several recordings of each rank, as SGLang's does of its two stages."""
    reach = pl.col("end_ns").cum_max().shift().over("rank")
    gaps = recordings.sort("start_ns").select("rank", start_ns=reach, end_ns="start_ns")
    return gaps.filter(pl.col("start_ns") < pl.col("end_ns"))


def _rank_numbers(labels: set[int]) -> dict[int, int]:
    """Number SGLang's ranks. With DP attention the TP number alone is the rank; otherwise DP and PP multiply it."""
    by_tp = {label: label % LABEL_BASE for label in labels}
    return by_tp if len(set(by_tp.values())) == len(labels) else {label: at for at, label in enumerate(sorted(labels))}


def _syncs(frame: pl.DataFrame) -> pl.DataFrame:
    """Keep the waits whose stream is known. They lie on the GPU's rows, so their `pid` is no process."""
    name = pl.col("name")
    awaited = pl.when(name == "Stream Sync").then("stream").otherwise("awaited_stream")
    waiting = pl.when(name == "Stream Wait Event").then("stream")
    return (
        frame.with_columns(awaited_stream=awaited, waiting_stream=waiting)
        .filter(pl.col("awaited_stream") >= 0)
        .drop("pid")
    )


def _placed(frame: pl.DataFrame, header: Header, shift_ns: int) -> pl.DataFrame:
    columns = {column.name: column for column in frame}
    columns |= {name: columns[name] + shift_ns for name in ("start_ns", "end_ns")}
    for name, value in (("host", header.host), ("rank", header.rank)):
        if value is not None:
            columns[name] = constant(value, len(frame))
    return frame_of(columns)
