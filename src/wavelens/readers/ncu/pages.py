"""Read the pages that `ncu --csv` prints: `raw` and `details` for metrics, and `source` for samples."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, compress, groupby, takewhile

from wavelens.model.problems import Fault
from wavelens.readers.common.input_file import InputFile
from wavelens.readers.common.recognized import Recognized
from wavelens.readers.common.sink import Sink
from wavelens.readers.formats import Format
from wavelens.readers.ncu.launches import Launch, add_launches, prefix_of
from wavelens.readers.ncu.numbers import Numbers
from wavelens.readers.ncu.samples import Sampled, add_samples
from wavelens.readers.ncu.vocabulary import SHORT_STATES, in_base_units, is_count, metric_labelled, metrics_in_advice
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.settings import MIB

# The program's own output and ncu's progress come before the header.
_METRICS = re.compile(rb'(?i)(?:^|[\r\n])[ ,;\t]*"? *ID *"? *([,;\t]) *"? *Process ID\b')
_SAMPLES = re.compile(rb'(?i)\bAddress *"? *([,;\t]) *"? *Source\b')
_IDENTITY = ("id", "process id", "kernel name")
_COUNTED = re.compile(r"stall_\w+|instructions executed|.* excessive")


def recognize(file: InputFile, format: Format) -> Recognized | None:
    if format.id == "ncu-source":
        found = _SAMPLES.search(file.head)
        return found and Recognized(file, format, partial(_read_samples, file, found[1].decode()), clock="session")
    if not (found := _METRICS.search(file.head)):
        return None
    is_raw = b"metric name" not in file.head[found.start() : found.start() + 1000].lower()
    read = partial(_read_metrics, file, found[1].decode())
    return Recognized(file, format, read, prefix=prefix_of(file), preference=is_raw, clock="session")


def _rows(file: InputFile, separator: str) -> Iterator[list[str]]:
    """Yield the rows that are not blank. Each line is parsed apart, since a program's output may hold a stray quote."""

    def lines() -> Iterator[bytes]:
        rest = b""
        for block in file.blocks(MIB):
            *whole, rest = (rest + block).splitlines(keepends=True) or [b""]
            if len(rest) > 16 * MIB:
                raise WavelensError(f"{file.name} has a line longer than the limit of 16 MiB.")
            yield from whole
        yield rest

    for line in lines():
        try:
            cells = next(csv.reader([line.decode(errors="replace")], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            continue
        if any(cells := [cell.strip() for cell in cells]):
            yield cells


def _read_metrics(file: InputFile, separator: str, sink: Sink) -> None:
    rows = _rows(file, separator)
    headings = next(([cell.lower() for cell in row] for row in rows if "process id" in map(str.lower, row)), [])
    is_details_page = "metric name" in headings

    def cells() -> Iterator[str]:
        measured = [heading == "metric value" or _is_metric(heading) for heading in headings]
        return chain.from_iterable(compress(row, measured) for row in _rows(file, separator))

    numbers = Numbers(file.name, separator, cells, is_details_page)
    launches = (_detailed if is_details_page else _raw)(_records(headings, rows, sink), numbers)
    if not (first := next(launches, None)):
        raise WavelensError(f"{file.name} has no whole row with an ID and a Kernel Name.")
    add_launches(sink, chain([first], launches))


def _records(headings: list[str], rows: Iterator[list[str]], sink: Sink) -> Iterator[dict[str, str]]:
    """The details page leaves out its last columns where they would be empty."""
    needed = headings.index("metric value") + 1 if "metric value" in headings else len(list(filter(None, headings)))
    for row in rows:
        record = dict(zip(headings, row, strict=False))
        is_launch = re.fullmatch(r"\d+([.,]0)?", record.get("id", ""))
        # The raw page's row of units has no ID, and may lack its last cells.
        if not record.get("id") or (is_launch and len(row) >= needed and record.get("kernel name")):
            yield record
        elif is_launch:
            sink.problem(Fault.SHORT_ROW)


def _is_metric(heading: str) -> bool:
    return "_" in heading and "triage" not in heading


def _raw(records: Iterable[dict[str, str]], numbers: Numbers) -> Iterator[Launch]:
    units: dict[str, str] = {}
    for record in records:
        if not record.get("id"):
            units = record
            continue
        metrics: dict[str, float | None] = {}
        for name in filter(_is_metric, record):
            metrics |= _measured(name, units.get(name, ""), record[name], numbers)
        yield _launch(record, metrics, numbers)


def _detailed(records: Iterable[dict[str, str]], numbers: Numbers) -> Iterator[Launch]:
    listed = (record for record in records if record.get("id"))
    for _, own in groupby(listed, lambda record: [record.get(key) for key in _IDENTITY]):
        metrics: dict[str, float | None] = {}
        advised: Counter[str] = Counter()
        for record in own:
            label, unit, text = (record.get(f"metric {part}", "") for part in ("name", "unit", "value"))
            if label and (name := metric_labelled(label, unit)) not in metrics:
                metrics |= _measured(name, unit, text, numbers)
            advised.update(metrics_in_advice(record.get("rule description", "")))
        yield _launch(record, {**advised, **metrics}, numbers)


def _measured(name: str, unit: str, text: str, numbers: Numbers) -> dict[str, float | None]:
    """A number that could not be measured counts too, unlike a setting such as CachePreferNone."""
    value = in_base_units(numbers.read(text, name, is_count=is_count(name, unit)), unit)
    return {name: value} if value is not None or text.lower() in ("", "n/a", "nan", "(!) n/a", "(!) nan") else {}


def _launch(record: dict[str, str], metrics: dict[str, float | None], numbers: Numbers) -> Launch:
    """Add what the columns in front of the metrics say."""
    stated = {"launch__device_id": record.get("device", ""), "launch__stream_id": record.get("stream", "")}
    for name in ("block", "grid"):
        sizes = re.findall(r"\d+", record.get(f"{name} size", ""))
        stated |= {f"launch__{name}_dim_{axis}": size for axis, size in zip("xyz", sizes, strict=False)}
    version = zip(("major", "minor"), re.findall(r"\d+", record.get("cc", "")), strict=False)
    stated |= {f"device__attribute_compute_capability_{part}": digits for part, digits in version}
    known = {name: numbers.read(text, name, is_count=True) for name, text in stated.items()}
    known = {name: value for name, value in known.items() if value is not None}
    pid = re.fullmatch(r"(\d{1,9})([.,]0)?", record.get("process id", ""))
    return Launch(
        record["kernel name"], known | metrics, record.get("device__attribute_display_name"), pid and int(pid[1])
    )


def _read_samples(file: InputFile, separator: str, sink: Sink) -> None:
    """With `--print-source cuda,sass`, each source line comes before its instructions."""
    numbers = Numbers(file.name, separator, lambda: chain.from_iterable(_rows(file, separator)))
    kernels: dict[str, dict[int, Sampled]] = {}
    code: dict[int, Sampled] = {}
    headings: list[str] = []
    path = line = ""
    for row in _rows(file, separator):
        first, *others = list(takewhile(bool, row)) or [""]
        if first.lower() in ("kernel name", "function name") and others:
            code = kernels.setdefault(others[0], {})
        elif first.lower() in ("file path", "file name") and others:
            path = others[0]
        elif "address" in map(str.lower, row[:4]):
            headings = [cell.lower() for cell in row]
        # Of the two columns named Source, the later holds the instruction.
        elif re.fullmatch(r"0x[\da-f]{1,16}", (record := dict(zip(headings, row, strict=False))).get("address", "")):
            read = {
                name: numbers.read(record[name], name, is_count=True) for name in filter(_COUNTED.fullmatch, record)
            }
            counts = {name: round(min(count or 0, 2**48)) for name, count in read.items()}
            states = {name[6:]: n for name, n in counts.items() if name.startswith("stall_")}
            sampled = Sampled(record.get("source", ""), f"{path}:{line}" if path and line else None)
            sampled.hits = counts.get("instructions executed", 0)
            sampled.excess_requests = sum(n for name, n in counts.items() if name.endswith(" excessive"))
            sampled.states.update({SHORT_STATES.get(name, name): n for name, n in states.items()})
            # An inlined instruction is listed under each of its lines, and a kernel once for each launch.
            code.setdefault(int(record["address"], 16), sampled)
        elif record.get("line no", "").isdecimal():
            line = record["line no"]
    for kernel, by_address in kernels.items():
        add_samples(sink, kernel, by_address)
