"""The `*.trace.json.gz` that JAX's profiler writes beside its `.xplane.pb`.

Events have no category. Metadata names each process, `/device:GPU:0` or `/host:CPU`, and each of a GPU's streams.
Every argument is a string.
"""

import re
from functools import partial

import polars as pl

from wavelens.model.problems import Fault
from wavelens.readers.common import vocabulary
from wavelens.readers.common.chrome_trace import ChromeTrace, times_in
from wavelens.readers.common.columns import nanoseconds, unpacked
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.packing import BATCH_BYTES, Packed
from wavelens.readers.common.recognized import Recognized, Survey
from wavelens.readers.common.sink import AT, Sink
from wavelens.readers.formats import Format
from wavelens.readers.jax.events import Event, packed

# XLA keeps the earliest events up to this number, and says nothing of the rest.
MOST_EVENTS = 1_000_000
_CAPPED = "JAX writes only the first million; record fewer steps, or raise TF_PROFILER_TRACE_VIEWER_MAX_EVENTS"
_DERIVED, _NOISE = "summaries of a GPU's streams", "thread pool events"
# Some ROCm releases write stray memory as a kernel's registers and static LDS.
_MOST_REGISTERS = 1024


def recognize(file: InputFile, format: Format) -> Recognized:
    return Recognized(file, format, partial(_read, file), partial(_survey, file), file.stem, clock="session")


def _host(file: InputFile) -> str | None:
    """Each host of a job writes `plugins/profile/TIME/HOST.trace.json.gz`."""
    is_in_place = file.path.parent.parent.name == "profile" and file.stem.endswith(".trace")
    return file.stem.removesuffix(".trace") if is_in_place and file.stem.isprintable() else None


def _survey(file: InputFile) -> Survey:
    """Times count from each file's own start, so the window only lets two copies be compared."""
    return Survey(
        window_ns=(0, 0),
        host=_host(file),
        launchers=frozenset([None]),
        first_records=times_in(file.head),
        last_records=times_in(file.tail),
        job=file.path.parent if _host(file) else None,
    )


def _read(file: InputFile, sink: Sink) -> None:
    names: dict[tuple[int | None, int | None], str] = {}
    number, spans = 1, 0
    for frame in map(_frame, filter(None, ChromeTrace(file, sink).events(Event, packed, BATCH_BYTES))):
        frame = frame.with_columns(pl.int_range(number, number + len(frame)).alias(AT), host=pl.lit(_host(file)))
        number += len(frame)
        described = frame.filter(pl.col("name").is_in(["process_name", "thread_name"]), phase="M")
        for kind, pid, tid, label in described.select("name", "pid", "tid", "label").rows():
            names[pid, tid if kind == "thread_name" else None] = label or ""
        others = frame.filter(~pl.col("phase").is_in(["M", "X"]))["phase"]
        sink.drop({f"events of phase {phase}": count for phase, count in others.value_counts().rows()})
        frame = frame.filter(phase="X")
        spans += len(frame)
        for (pid,), rows in frame.partition_by("pid", as_dict=True).items():
            process = names.get((pid, None), "an unnamed process")
            if gpu := re.search(r"/device:GPU:(\d{1,9})", process):
                # Tools that convert the .xplane.pb add rows such as `XLA Ops`, which repeat the streams.
                derived = [tid for (owner, tid), name in names.items() if owner == pid and tid and "Stream" not in name]
                is_derived = rows["tid"].is_in(derived) & rows["is_kernel"].is_null()
                sink.drop({_DERIVED: int(is_derived.sum())}, [_DERIVED])
                _add_gpu_work(sink, rows.filter(~is_derived).with_columns(device=pl.lit(int(gpu[1]))))
            elif "/host:" in process:
                _add_host_work(sink, rows.drop("pid"))
            else:
                sink.drop({f"events of {process}": len(rows)})
    # Events that share the last one's time are kept too.
    sink.problem(Fault.EVENTS_LOST, MOST_EVENTS <= spans < MOST_EVENTS * 1.001, _CAPPED)


def _frame(packed_columns: dict[str, Packed]) -> pl.DataFrame:
    columns = {name: unpacked(column) for name, column in packed_columns.items()}
    starts, durations = (nanoseconds(columns.pop(name)) for name in ("ts", "dur"))
    rows = pl.DataFrame({**columns, "start_ns": starts, "end_ns": starts + durations})
    # A kernel is launched in few shapes, so only the distinct texts are searched.
    parsed = rows.select("details").unique().with_columns(**_details())
    rows = rows.join(parsed, on="details", how="left", maintain_order="left").drop("details")
    return rows.with_columns(pl.col("correlation_id").cast(pl.Int64, strict=False))


def _details() -> dict[str, pl.Expr]:
    """Return the columns that a text such as `regs:32 grid:2048,1,1 block:128,1,1` holds."""

    def detail(name: str, position: int = 0) -> pl.Expr:
        return pl.col("details").str.extract(rf"\b(?:{name}):(?:\d+,){{{position}}}(\d{{1,18}})").cast(pl.Int64)

    is_sound = detail("regs").fill_null(0) <= _MOST_REGISTERS
    shared = pl.coalesce(detail("static_shared") + detail("dynamic_shared"), detail("group_mem"))
    return {
        **{f"grid_{axis}": detail("grid", at) for at, axis in enumerate(vocabulary.AXES)},
        **{f"workgroup_{axis}": detail("block", at) for at, axis in enumerate(vocabulary.AXES)},
        "vgprs": pl.when(is_sound).then(detail("regs")),
        "lds_bytes": pl.when(is_sound).then(shared),
        "scratch_bytes": detail("private_mem"),
        "bytes": detail("size|num_bytes"),
        "is_kernel": pl.col("details").str.contains("grid:", literal=True),
    }


def _add_gpu_work(sink: Sink, rows: pl.DataFrame) -> None:
    rows = rows.with_columns(queue="tid", stream="tid").drop("pid", "tid")
    is_named_copy = pl.col("name").str.contains("^(Mem(cpy|set)|Copy(Host|Device)|FillBuffer)")
    is_kernel = pl.col("is_kernel").fill_null(~is_named_copy).fill_null(True)
    sink.add("dispatches", rows.filter(is_kernel).with_columns(vocabulary.in_work_items()).rename({"name": "kernel"}))
    sink.add("copies", rows.filter(~is_kernel).with_columns(kind=vocabulary.copy_kind(pl.col("name"))).drop("name"))


def _add_host_work(sink: Sink, rows: pl.DataFrame) -> None:
    name = pl.col("name")
    is_noise = rows["name"].str.starts_with("ThreadpoolListener::").fill_null(False)
    sink.drop({_NOISE: int(is_noise.sum())}, [_NOISE])
    rows = rows.filter(~is_noise)
    is_call = pl.col("correlation_id").is_not_null()
    # With CUDA, and with older ROCm, a launch goes by the name of its kernel.
    call = pl.when(name.str.contains("^(hip|cu|cuda)[A-Z]|^Mem(cpy|set)")).then(name).otherwise(pl.lit("LaunchKernel"))
    # ROCm's tracer sometimes gives a kernel the id of a wait that came near its launch.
    correlation = pl.when(~call.str.contains("WaitEvent|HostFunc")).then("correlation_id")
    calls = rows.filter(is_call).with_columns(name=call, api=vocabulary.api_of_call(call), correlation_id=correlation)
    sink.add("host_calls", calls)
    # A launch stands for its HLO operation, which has no event of its own on the host.
    is_operator, is_python = pl.col("operator").is_not_null(), name.str.starts_with("$")
    ranges = rows.filter(is_operator | ~is_call).with_columns(
        name=pl.coalesce(
            "operator",
            pl.format("{} (step {})", name, "step_number"),
            name.str.replace(r"^\$(.+):(\d+) ", "${1}(${2}): ").str.strip_prefix("$"),
        ),
        kind=pl.when(is_operator)
        .then(pl.lit("operator"))
        .when(is_python)
        .then(pl.lit("python"))
        .otherwise(pl.lit("marker")),
        domain="module",
    )
    sink.add("ranges", ranges)
