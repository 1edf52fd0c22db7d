"""Read a capture's files into a folder of tables. Every format comes through here."""

import shutil
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from wavelens.model.categories import chosen_categories
from wavelens.model.problems import Fault, Problem
from wavelens.model.schema import TABLES
from wavelens.model.series import drop_wave_states
from wavelens.readers.common.parts import PartWriter
from wavelens.readers.common.recognized import Recognized
from wavelens.readers.common.sink import Sink
from wavelens.readers.file_notes import FileNotes
from wavelens.readers.file_reading import FileResult, FileTask, read_file
from wavelens.readers.formats import Role
from wavelens.readers.grouping import Run, plan_runs
from wavelens.readers.inputs import Inputs
from wavelens.readers.parallel import choose_workers, read_in_parallel
from wavelens.readers.processes import ProcessFiles
from wavelens.readers.recognition import NoCaptureError, recognize_all
from wavelens.runtime import settings
from wavelens.runtime.context import Context
from wavelens.runtime.errors import WavelensError
from wavelens.runtime.replies import Json
from wavelens.runtime.text import tally

# Reading's share of the whole call's progress. Linking and analysis take the rest.
_READING_SHARE = 0.8


def import_capture(inputs: Inputs, folder: Path, context: Context, has_changed: Callable[[], bool]) -> Json:
    """Write the capture's tables into `folder`, and return its facts."""
    # A mistake in the user's patterns is reported before the long read.
    chosen_categories(settings.categories())
    notes = FileNotes()
    with ExitStack() as cleanup:
        inputs, files = _recognized(inputs, folder / "unpacked", notes, context, cleanup)
        batches = plan_runs(files, inputs, notes)
        is_assembled = batches[0][0].main_file.is_assembled
        _Import(inputs, cleanup.enter_context(closing(PartWriter(folder))), notes, context).read(batches)
    if has_changed():
        notes.problems.append(Problem(Fault.CHANGED, None))
    context.progress(_READING_SHARE + 0.01, "Tying kernels to their launches")

    # DuckDB is loaded late, so that its memory does not add to the peak of reading.
    from wavelens.model.assembly import assemble, facts_of, name_kernels
    from wavelens.model.database import connect

    with connect(folder, context) as database:
        if is_assembled:
            name_kernels(database)
            facts = facts_of(database)
            return facts | {"warnings": [*(problem.message for problem in notes.problems), *facts["warnings"]]}
        if not inputs.has_wave_states:
            drop_wave_states(database)
        facts = assemble(database, notes.problems, inputs.sampling_method)
    # Arrow would keep what the import freed, and the analysis cannot reuse it. Not every import loads it.
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    return facts


def _recognized(
    inputs: Inputs, unpacked: Path, notes: FileNotes, context: Context, cleanup: ExitStack
) -> tuple[Inputs, list[Recognized]]:
    """Recognise the files or, where none can be read as it is, those in the archives among them."""
    try:
        return inputs, recognize_all(inputs, notes, context, cleanup)
    except NoCaptureError:
        from wavelens.readers.archives import archives_among, unpack

        if not (archives := archives_among(inputs, context, cleanup)):
            raise
    # The members go before the entry is published, since a database can hold its program's environment.
    cleanup.callback(shutil.rmtree, unpacked, ignore_errors=True)
    notes.problems.clear()
    files = []
    for archive in archives:
        del notes.passed_over[archive.name]
        archive.on_progress = partial(_report_unpacking, context, archive.name)
        files += unpack(archive, unpacked / archive.name, notes)
    inputs = replace(inputs, folder=unpacked, files=files, companions=[])
    try:
        return inputs, recognize_all(inputs, notes, context, cleanup)
    except NoCaptureError as error:
        if cut := [problem.file for problem in notes.problems if problem.fault is Fault.TRUNCATED]:
            raise WavelensError(f"{cut[0]} is cut off (truncated) before any record. Copy it again.") from error
        raise


def _report_unpacking(context: Context, name: str, fraction: float) -> None:
    context.progress(0, f"Unpacking {name}, {fraction:.0%}")


class _Import:
    def __init__(self, inputs: Inputs, writer: PartWriter, notes: FileNotes, context: Context) -> None:
        self._inputs, self._writer, self._notes, self._context = inputs, writer, notes, context
        self._done_bytes, self._all_bytes = 0, 1
        self._rows: dict[str, list[Json]] = {"runs": [], "pauses": [], "files": []}

    def read(self, batches: list[list[Run]]) -> None:
        """Read all that can be read. A file that fails becomes a problem, unless every file does."""
        self._all_bytes += sum(each.file.size for runs in batches for run in runs for each in run.files)
        failures = [failure for runs in batches for failure in self._read_batch(runs)]
        if not self._rows["runs"]:
            hints = [problem.message for problem in self._notes.problems if problem.fault is Fault.PASSED_OVER]
            raise WavelensError(" ".join([str(failures[0]), *hints[:3]])) if hints else failures[0]
        if batches[0][0].main_file.is_assembled:
            self._rows["runs"].clear()
        self._rows["files"] += self._notes.rows()
        for table, rows in self._rows.items():
            Sink(self._writer, "", {}).add_rows(table, rows)
        self._writer.flush()

    def _read_batch(self, runs: list[Run]) -> list[WavelensError]:
        """Return the failures. If no file could be read, the runs get no numbers."""
        first = len(self._rows["runs"])
        # Code joins the capture, and makes a run only where there is no other.
        is_code = first and runs[0].main_file.format.role is Role.CODE
        numbers = [None if is_code else first + at for at in range(len(runs))]
        files = [each for run in runs for each in run.files]
        tasks = [task for run, number in zip(runs, numbers, strict=True) for task in _tasks(run, number)]
        results = dict(zip(files, self._read_files(files, tasks), strict=True))
        for each, task in dict(zip(files, tasks, strict=True)).items():
            self._note(each.name, task.defaults["run"], results[each])
        failures = [result.failure for result in results.values() if result.failure]
        if not is_code and not (failures and len(failures) >= sum(len(run.records) for run in runs)):
            for number, run in enumerate(runs, first):
                self._rows["runs"].append(_row(run, number, [results[each] for each in run.files]))
                self._rows["pauses"] += [row for process in run.processes for row in _pauses(process, number, results)]
        return failures

    def _note(self, name: str, run: int | None, result: FileResult) -> None:
        self._notes.problems += result.problems
        if result.failure:
            self._notes.unreadable(name, str(result.failure))
        else:
            self._rows["files"].append({"name": name, "run": run, "dropped": tally(result.dropped) or None})

    def _read_files(self, files: list[Recognized], tasks: list[FileTask]) -> list[FileResult]:
        if workers := choose_workers(files):
            report = self._progress_through(sum(each.file.size for each in files))
            return read_in_parallel(workers, tasks, self._inputs.folder, self._writer, self._context, report)
        for each in files:
            each.file.on_progress = partial(self._progress_through(each.file.size), message=f"Reading {each.name}")
        return [read_file(each, task, self._writer) for each, task in zip(files, tasks, strict=True)]

    def _progress_through(self, size: int) -> Callable[..., None]:
        """Return a function that reports a fraction of the next `size` bytes as progress of the whole."""
        start, self._done_bytes = self._done_bytes, self._done_bytes + size
        scale = _READING_SHARE / max(self._all_bytes, self._done_bytes)
        return lambda fraction, message: self._context.progress(scale * (start + fraction * size), message)


def _tasks(run: Run, number: int | None) -> list[FileTask]:
    # Later passes run the same program again, so only their counters are news.
    tables = ("counters", "devices") if run.repeats else tuple(TABLES)
    tasks = []
    for process in run.processes:
        defaults = {"run": number, "pid": process.pid, "rank": process.named_rank, "assigned_rank": process.engine}
        tasks += [FileTask(each.file.path, {**defaults, "clock": each.clock}, tables) for each in process.files]
    return tasks


def _pauses(process: ProcessFiles, number: int, results: dict[Recognized, FileResult]) -> list[Json]:
    if not process.has_cycles:
        return []
    place = {
        "run": number,
        "host": process.survey.host,
        "rank": process.rank if process.engine is None else process.engine,
    }
    windows = sorted(filter(None, (results[each].window_ns for each in process.records)))
    return [{**place, "start_ns": one[1], "end_ns": other[0]} for one, other in pairwise(windows) if one[1] < other[0]]


def _row(run: Run, number: int, results: list[FileResult]) -> Json:
    main = run.main_file
    row = {"run": number, "name": run.name, "format": main.label, "format_id": main.format.id, "repeats": run.repeats}
    row["serialized"] = any(result.rows["counters"] for result in results)
    return row | {name: value for result in results for name, value in result.about_run.items() if value is not None}
