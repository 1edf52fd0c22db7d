"""Sort recognised files by the process that wrote them."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wavelens.readers.common.recognized import Recognized, Survey, gap_ns
from wavelens.readers.file_notes import FileNotes
from wavelens.runtime.text import natural_order

_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])rank[-_.=]?(\d{1,9})(?!\d)")
_PASS_FOLDER = re.compile(r"(?i)(pass|pmc)_?\d+")
# What differs between the names of one profile's cycles: SGLang's stage, the time of writing, or a step's number.
_STAGE = re.compile(r"-(EXTEND|DECODE|extend|prefill|decode)(?=\.trace$)")
_TIMESTAMP, _NUMBER = re.compile(r"\d{10,}"), re.compile(r"\d+")
# A file without kernels (calls, copies) can end before the first kernel of its own run starts.
SLACK_NS = 10**9
_STALE_NS = 3600 * 10**9
# Work that starts this long after other work has ended was launched after it.
_QUEUED_NS = 10**8
# Writing a run's files can take this long, so only a longer distance between them tells anything.
_WRITING_NS = 10 * 10**9


def rank_in_name(folder: Path, prefix: str) -> int | None:
    found = _RANK_IN_NAME.search(prefix) or _RANK_IN_NAME.fullmatch(folder.name)
    return int(found[1]) if found else None


@dataclass
class ProcessFiles:
    """The files that one process wrote."""

    folder: Path
    prefix: str
    files: list[Recognized]
    # Its files are cycles of one profile, in order of time.
    has_cycles: bool = False
    # False where the `rank8` in its name has turned out to mean something else.
    trusts_name: bool = True
    # Its number among data-parallel engines, which each call themselves rank 0.
    engine: int | None = None

    @property
    def records(self) -> list[Recognized]:
        return [each for each in self.files if not each.only_devices]

    @cached_property
    def survey(self) -> Survey:
        return Survey.of_all([each.survey for each in self.records])

    @property
    def named_rank(self) -> int | None:
        return rank_in_name(self.folder, self.prefix) if self.trusts_name else None

    @property
    def rank(self) -> int | None:
        return self.named_rank if self.survey.rank is None else self.survey.rank

    @property
    def pid(self) -> int | None:
        """The pid for files that record none. It is rocprofv3's default prefix."""
        recorded = self.survey.pid if len(self.records) > 1 else None
        return recorded or (int(self.prefix) if re.fullmatch(r"[0-9]{1,9}", self.prefix) else None)

    @property
    def pass_folder(self) -> Path | None:
        """rocprofv3 writes each counter pass under `pass_N` or `pmc_N`, possibly in a folder for the host."""
        return next((f for f in (self.folder, self.folder.parent) if _PASS_FOLDER.fullmatch(f.name)), None)


def processes_of(files: list[Recognized], notes: FileNotes, keeps_leftovers: bool) -> list[ProcessFiles]:
    """With `keeps_leftovers`, the files of an earlier run with the same prefix make a process of their own."""
    by_prefix = defaultdict(list)
    for each in files:
        by_prefix[each.file.path.parent, each.prefix].append(each)
    processes: list[ProcessFiles] = []
    device_lists: defaultdict[Path, list[Recognized]] = defaultdict(list)
    for (folder, prefix), group in sorted(by_prefix.items(), key=lambda item: natural_order("{}/{}".format(*item[0]))):
        devices = [each for each in group if each.only_devices]
        recordings = _best_formats([each for each in group if not each.only_devices], notes)
        for runs in map(_split_by_run, recordings):
            kept = runs if keeps_leftovers else _without_leftovers(runs, notes)
            processes += [ProcessFiles(folder, prefix, streams + devices) for streams in kept]
        if not recordings:
            device_lists[folder] += devices
    for process in processes:
        if len(process.files) == len(process.records):
            process.files += device_lists[process.folder][:1]
    return _with_cycles_joined(processes) or [ProcessFiles(files[0].file.path.parent, files[0].prefix, files)]


def were_written_apart(one: ProcessFiles, other: ProcessFiles) -> bool:
    """Tell whether the files' own dates repeat the distance between their records, as those of two runs do."""
    if not one.survey.window_ns or not other.survey.window_ns or not gap_ns(one.survey, other.survey):
        return False
    recorded = other.survey.window_ns[1] - one.survey.window_ns[1]
    written = other.records[-1].file.modified_ns - one.records[-1].file.modified_ns
    return abs(recorded) > _WRITING_NS and abs(written - recorded) < abs(recorded) / 4


def _best_formats(files: list[Recognized], notes: FileNotes) -> list[list[Recognized]]:
    """Return the files of each format that a prefix was written in, less those that a better format repeats."""
    by_format = defaultdict(list)
    namesakes: Counter[object] = Counter()
    for each in files:
        kind = (-each.preference, each.clock)
        by_format[kind, namesakes[kind, each.file.stem]].append(each)
        namesakes[kind, each.file.stem] += 1
    kept: list[list[Recognized]] = []
    for _, some in sorted(by_format.items()):
        if better := next((others for others in kept if _may_repeat(some, others)), None):
            for each in some:
                notes.pass_over(each.name, "derived", f"holds the same run as {better[0].name}")
        else:
            kept.append(some)
    return kept


def _may_repeat(files: list[Recognized], others: list[Recognized]) -> bool:
    return files[0].clock == others[0].clock and any(
        (gap_ns(one.survey, other.survey) or 0) <= SLACK_NS for one in files for other in others
    )


def _split_by_run(files: list[Recognized]) -> list[list[Recognized]]:
    """Split a prefix's files by run, earliest first. A later run overwrites only the streams that it records."""
    if len(files) < 2:
        return [files]
    groups: list[list[Recognized]] = []
    for each in sorted((each for each in files if each.survey.window_ns), key=lambda each: each.survey.window_ns or ()):
        if own := next((group for group in reversed(groups) if not _is_later_run(each, group)), None):
            own.append(each)
        else:
            groups.append([each])
    if len(groups) < 2:
        return [files]
    groups[-1] += [each for each in files if not each.survey.window_ns]
    return [[each for each in files if each in group] for group in groups]


def _without_leftovers(runs: list[list[Recognized]], notes: FileNotes) -> list[list[Recognized]]:
    """Pass over earlier runs that have no kernels left, where the last has some. The user chooses among others."""
    *earlier, last = runs
    for files in earlier:
        if any(each.survey.kernels for each in last) and not any(each.survey.kernels for each in files):
            for each in files:
                notes.pass_over(each.name, "outdated", "is left from an earlier run with the same prefix", warn=True)
    return [files for files in runs if files[0].name not in notes.passed_over]


def _is_later_run(file: Recognized, earlier: list[Recognized]) -> bool:
    before, after = (ProcessFiles(Path(), "", some) for some in (earlier, [file]))
    if before.survey.pid and after.survey.pid and before.survey.pid != after.survey.pid:
        return True
    gap = gap_ns(before.survey, after.survey) or 0
    starts_again = _continues(before.survey.correlation_ids, after.survey.correlation_ids) is False
    return gap > _STALE_NS or (gap > _QUEUED_NS and starts_again) or were_written_apart(before, after)


def _with_cycles_joined(processes: list[ProcessFiles]) -> list[ProcessFiles]:
    by_identity = defaultdict(list)
    for process in processes if len(processes) > 1 else ():
        if (survey := process.survey).pid and survey.window_ns and process.records[0].format.has_cycles:
            by_identity[survey.host, survey.pid, process.rank, survey.world_size].append(process)
    joined = set()
    for some in by_identity.values():
        first, *later = sorted(some, key=lambda process: process.survey.window_ns or ())
        for process in later:
            if _is_next_cycle(process.records[0], first.records[-1]):
                first.files += process.records
                first.has_cycles, first.survey = True, Survey.of_all([first.survey, process.survey])
                joined.add(id(process))
            else:
                first = process
    return [process for process in processes if id(process) not in joined]


def _is_next_cycle(file: Recognized, earlier: Recognized) -> bool:
    """An equal pid is not enough, since containers reuse pids and one process can profile several things."""
    if not gap_ns(earlier.survey, file.survey):
        return False
    steps_go_on = _continues(earlier.survey.steps, file.survey.steps)
    ids_go_on = _continues(earlier.survey.correlation_ids, file.survey.correlation_ids)
    if file.file.path.parent != earlier.file.path.parent:
        # torchtitan writes each cycle to a folder such as `iteration_20`.
        return bool(steps_go_on) and ids_go_on is not False and _differ_only_in(_NUMBER, file.name, earlier.name)
    if _STAGE.search(file.prefix) and _differ_only_in(_STAGE, file.prefix, earlier.prefix):
        return True
    if steps_go_on is not None:
        return steps_go_on
    return bool(ids_go_on) and _differ_only_in(_TIMESTAMP, file.prefix, earlier.prefix)


def _differ_only_in(part: re.Pattern[str], one: str, other: str) -> bool:
    return part.sub("", one) == part.sub("", other)


def _continues(earlier: tuple[int, int] | None, later: tuple[int, int] | None) -> bool | None:
    return earlier[1] < later[0] if earlier and later else None
