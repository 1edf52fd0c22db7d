"""Sort a capture's processes into runs, and decide whether the runs make one capture."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from wavelens.model.problems import Fault, Problem
from wavelens.readers.common.recognized import Recognized, Survey, gap_ns
from wavelens.readers.copies import originals
from wavelens.readers.file_notes import FileNotes
from wavelens.readers.formats import FORMATS, Role
from wavelens.readers.inputs import Inputs, SeveralRunsError
from wavelens.readers.processes import SLACK_NS, ProcessFiles, processes_of, were_written_apart
from wavelens.runtime.text import counted, duration, natural_order, some_of

_MOST_RUNS_LISTED = 30
# The ranks of a job start their profilers within this time of each other.
_RANK_SPREAD_NS = 60 * 10**9
# Ranks further apart than any wrong time zone explains come from different jobs.
_CLOCK_SKEW_NS = 24 * 3600 * 10**9


@dataclass
class Run:
    processes: list[ProcessFiles]
    # It is a further counter pass over the first run's program.
    repeats: bool = False

    @classmethod
    def of(cls, files: list[Recognized]) -> "Run":
        """Make a run of files whose names say nothing of a process."""
        return cls([ProcessFiles(Path(), "", files)])

    @property
    def files(self) -> list[Recognized]:
        return [each for process in self.processes for each in process.files]

    @property
    def records(self) -> list[Recognized]:
        return [each for each in self.files if not each.only_devices]

    @property
    def survey(self) -> Survey:
        return Survey.of_all([process.survey for process in self.processes])

    @property
    def name(self) -> str:
        names = [each.name for each in self.records or self.files]
        return names[0] if len(names) == 1 else os.path.commonprefix(names) + "*"  # noqa: RUF071

    @cached_property
    def main_file(self) -> Recognized:
        """The file whose format names the run: the one with the kernels, and a trace before its counters."""
        files = self.records or self.files
        if len({each.format for each in files}) > 1:
            files = [each for each in files if each.survey.kernels] or files
        return min(files, key=lambda each: FORMATS.index(each.format))

    @property
    def is_counter_pass(self) -> bool:
        return any(process.survey.counters or process.pass_folder for process in self.processes)


def plan_runs(files: list[Recognized], inputs: Inputs, notes: FileNotes) -> list[list[Run]]:
    """Sort the files into runs, in batches that are read together. Unrelated runs are refused unless allowed."""
    files = originals(files, notes, inputs.is_pattern)
    attached = _one_form_of_each([each for each in files if each.format.role is Role.ATTACHED], notes)
    code = [each for each in files if each.format.role is Role.CODE]
    others = [each for each in files if each.format.role not in (Role.ATTACHED, Role.CODE)]
    batches, device_list = [], []
    if (attached or code) and all(each.only_devices for each in others):
        device_list = others[:1]
    else:
        runs = _group_runs(processes_of(others, notes, keeps_leftovers=inputs.is_pattern), notes)
        if _are_passes(runs):
            for run in runs[1:]:
                run.repeats = True
        elif not (inputs.is_pattern or inputs.allows_runs or _are_engines(runs)):
            raise SeveralRunsError(_list_runs(inputs, runs))
        batches.append(runs)
    return batches + [[Run.of([each, *device_list])] for each in attached] + [[Run.of(code)]] * bool(code)


def _one_form_of_each(traces: list[Recognized], notes: FileNotes) -> list[Recognized]:
    """Of the forms of one trace, which share a prefix, keep the one whose format is listed first."""
    traces = sorted(traces, key=lambda each: (FORMATS.index(each.format), natural_order(each.name)))
    best = {each.prefix: each for each in reversed(traces)}
    for each in traces:
        if each.prefix and each.format is not best[each.prefix].format:
            notes.pass_over(each.name, "derived", f"holds the same trace as {best[each.prefix].name}")
    return [each for each in traces if each.name not in notes.passed_over]


def _list_runs(inputs: Inputs, runs: list[Run]) -> str:
    lines = []
    for run in runs[:_MOST_RUNS_LISTED]:
        strangers = [each.name for other in runs if other is not run for each in other.records]
        names = [each.name for each in run.records]
        is_ambiguous = len(names) > 1 and any(fnmatchcase(name, run.name) for name in strangers)
        lines.append(f"  {some_of(names, 4) if is_ambiguous else run.name}  ({run.main_file.label})")
    if len(runs) > _MOST_RUNS_LISTED:
        lines.append(f"  and {len(runs) - _MOST_RUNS_LISTED:,} more")
    advice = f"Open one by its file or a quoted pattern, or all of them side by side as '{inputs.path / '*'}'."
    if not inputs.path.is_dir():
        advice = f"Unpack it to open one, or open all of them side by side as '{inputs.path}*'."
    return "\n".join([f"{inputs.path} holds {counted(len(runs), 'unrelated run')}:", *lines, advice])


def _group_runs(processes: list[ProcessFiles], notes: FileNotes) -> list[Run]:
    """Return the runs, with traces before counter passes."""
    if len(processes) == 1:
        return [Run(processes)]
    runs: list[Run] = []
    named = {process.named_rank for process in processes if process.named_rank is not None}
    for process in processes:
        if run := next((run for run in _nearest_first(runs, process) if _belongs(process, run, named)), None):
            run.processes.append(process)
        else:
            runs.append(Run([process]))
    for run in runs:
        first, *others = run.processes
        first.trusts_name = bool(others) or 0 in named
        if others and all(process.survey.rank == 0 for process in run.processes):
            for number, process in enumerate(run.processes):
                process.engine = number
        for process in others if first.records[0].clock == "unix" else ():
            if (gap := gap_ns(first.survey, process.survey) or 0) > _RANK_SPREAD_NS:
                where = f"{duration(gap)} from {first.records[0].name}"
                notes.problems.append(Problem(Fault.RANKS_APART, process.records[0].name, location=where))
                break
    return sorted(runs, key=lambda run: run.is_counter_pass)


def _nearest_first(runs: list[Run], process: ProcessFiles) -> list[Run]:
    """A run from the same folder has the first claim on a process, and then one from the same time."""

    def distance(run: Run) -> tuple[bool, int]:
        last = run.processes[-1]
        return last.folder != process.folder, gap_ns(last.survey, process.survey) or 0

    return sorted(runs, key=distance)


def _belongs(process: ProcessFiles, run: Run, named_ranks: set[int]) -> bool:
    first, mine = run.processes[0], process.survey
    if process.pass_folder or first.pass_folder:
        return process.pass_folder == first.pass_folder
    if len({(each.records[0].clock, each.records[0].preference) for each in (process, first)}) > 1:
        return False
    if mine.job is not None:
        return mine.job == first.survey.job
    ranked = [other for other in run.processes if other.rank is not None]
    if process.rank is not None and ranked:
        if any(other.survey.world_size != mine.world_size for other in ranked):
            return False
        if all(other.rank != process.rank for other in ranked):
            return _are_of_one_job(process, ranked[0], named_ranks)
        is_engine = mine.rank == 0 and mine.world_size in (None, 1)
        return is_engine and all(other.survey.rank == 0 and _run_beside(mine, other.survey) for other in ranked)
    if mine.host != first.survey.host and mine.host and first.survey.host:
        # Clocks of different hosts say nothing, but rocprofv3 gives each host of a job a folder.
        in_host_folders = (process.folder.name, first.folder.name) == (mine.host, first.survey.host)
        return in_host_folders and process.folder.parent == first.folder.parent
    if any(mine.launchers & other.survey.launchers for other in run.processes):
        return False
    return any(_are_concurrent(mine, other.survey) for other in run.processes)


def _are_of_one_job(one: ProcessFiles, other: ProcessFiles, named_ranks: set[int]) -> bool:
    """Judge two distinct ranks. A number in a name needs support, since `lora_rank8` is no rank."""
    mine, theirs = one.survey, other.survey
    gap, is_one_process = (
        gap_ns(mine, theirs),
        mine.pid is not None and (mine.host, mine.pid) == (theirs.host, theirs.pid),
    )
    if were_written_apart(one, other) or (mine.rank is None and is_one_process and gap):
        return False
    if mine.rank is None and 0 not in named_ranks:
        are_consecutive = max(named_ranks) - min(named_ranks) < len(named_ranks)
        # A sweep over 8, 16 and 32 can run on several GPUs at once.
        are_sizes = not are_consecutive and all(rank.bit_count() == 1 for rank in named_ranks)
        return are_consecutive if gap is None else gap == 0 and not is_one_process and not are_sizes
    if mine.host and mine.host == theirs.host:
        return (gap or 0) <= _RANK_SPREAD_NS
    # Each host counts from its own boot.
    return one.records[0].clock == "boot" or (gap or 0) <= _CLOCK_SKEW_NS


def _are_concurrent(one: Survey, other: Survey) -> bool:
    gap = gap_ns(one, other)
    return gap is not None and gap <= (0 if one.launchers and other.launchers else SLACK_NS)


def _run_beside(one: Survey, other: Survey) -> bool:
    """Tell whether these are other processes at the same time."""
    are_on_two_hosts = bool(one.host and other.host and one.host != other.host)
    return _are_concurrent(one, other) and (are_on_two_hosts or not one.launchers & other.launchers)


def _are_engines(runs: list[Run]) -> bool:
    """Data-parallel engines of several ranks each are one capture. They stay runs, as they share no collective."""
    surveys = [run.survey for run in runs]
    return all(survey.rank is not None for survey in surveys) and all(
        survey.world_size == surveys[0].world_size and _run_beside(survey, earlier)
        for at, survey in enumerate(surveys)
        for earlier in surveys[:at]
    )


def _are_passes(runs: list[Run]) -> bool:
    """Tell whether this is one run, or counter passes of one program with at most one trace of it."""
    first, *others = runs
    if not all(run.is_counter_pass for run in others):
        return False
    parents = {process.pass_folder and process.pass_folder.parent for run in runs for process in run.processes}
    if not others or (len(parents) == 1 and None not in parents):
        return True
    # Passes collect different counters; the same counters twice is an experiment repeated.
    return len({run.survey.counters for run in runs}) == len(runs) and all(_same_program(first, run) for run in others)


def _same_program(one: Run, other: Run) -> bool:
    ours, theirs = ({name for name in run.survey.kernels if not name.startswith("__amd_")} for run in (one, other))
    return len(ours & theirs) * 2 > min(len(ours), len(theirs))
