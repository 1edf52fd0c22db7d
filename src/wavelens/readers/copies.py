"""Pass over the files that only repeat others: copies, exports, merged traces and outdated exports."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from wavelens.readers.common.recognized import Recognized, Survey, gap_ns
from wavelens.readers.file_notes import FileNotes
from wavelens.readers.formats import Role
from wavelens.readers.processes import SLACK_NS, rank_in_name

# A first look can miss the overlap of ranks whose profilers started this far apart.
_TOGETHER_NS = 5 * 10**9


def originals(files: list[Recognized], notes: FileNotes, is_pattern: bool) -> list[Recognized]:
    kept = _without_portable_copies(files, notes, is_pattern)
    names = {each.file.path: each.name for each in kept}
    for each in kept:
        if each.superseded_by in names:
            reason = f"was exported before {names[each.superseded_by]} was recorded again"
            notes.pass_over(each.name, "outdated", reason, warn=True)
    records = [each for each in kept if each.name not in notes.passed_over and not each.only_devices]
    _pass_over_identical(records, notes)
    _pass_over_repeated([each for each in records if each.name not in notes.passed_over], notes)
    return [each for each in kept if each.name not in notes.passed_over]


def _without_portable_copies(files: list[Recognized], notes: FileNotes, is_pattern: bool) -> list[Recognized]:
    """A portable capture is whole in itself, so it is read only where the profiler's own files are absent."""
    portable = [each for each in files if each.format.role is Role.PORTABLE]
    has_source = any(each.format.role in (Role.RECORDS, Role.ATTACHED) and not each.only_devices for each in files)
    if has_source or not portable:
        kept = [each for each in files if each.format.role is not Role.PORTABLE]
    else:
        kept = [each for each in portable if not each.is_assembled] or portable
    for each in files if portable else ():
        if each not in kept:
            is_portable = each.format.role is Role.PORTABLE
            reason = "is a portable capture among other kinds of file" if is_portable else "is no portable capture"
            notes.pass_over(each.name, "unrelated", reason, warn=is_pattern and is_portable)
    return kept


def _pass_over_identical(files: list[Recognized], notes: FileNotes) -> None:
    """Compare both ends of the content, which also finds a compressed twin. Traces with members are exempt."""
    alike = defaultdict(list)
    for each in sorted(files, key=lambda each: (len(each.name), each.name)):
        if each.format.role is not Role.ATTACHED:
            alike[each.file.head, rank_in_name(each.file.path.parent, each.prefix)].append(each)
    for some in alike.values():
        for first, second in combinations(some, 2):
            if not {first.name, second.name} & notes.passed_over.keys() and first.file.has_content_of(second.file):
                notes.pass_over(second.name, "repeat", f"is a copy of {first.name}")


def _pass_over_repeated(files: list[Recognized], notes: FileNotes) -> None:
    """Of two files with the same records, keep the one of more merit."""
    files = [each for each in files if each.format.role is Role.RECORDS]
    if len(files) < 2:
        return
    _look_closer_where_needed(files)
    files.sort(key=_merit)
    for first, second in _suspect_pairs(files):
        if first.name not in notes.passed_over and second.name not in notes.passed_over:
            if reason := _how_it_repeats(second, first):
                is_derived = second.survey.is_merged or second.survey.is_export > first.survey.is_export
                notes.pass_over(second.name, "derived" if is_derived else "repeat", f"{reason} {first.name}")
            elif _joins(first.survey, second.survey):
                notes.pass_over(first.name, "derived", f"merges other files, among them {second.name}")


def _suspect_pairs(files: list[Recognized]) -> Iterator[tuple[Recognized, Recognized]]:
    """Yield, in order, the pairs that could share records. The plain files of two processes cannot."""
    by_process = defaultdict(list)
    for at, each in enumerate(files):
        by_process[each.survey.rank, each.survey.launchers].append(at)
    derived = [at for at, each in enumerate(files) if each.survey.is_export or each.survey.is_merged]
    of_one_process = [at for at, each in enumerate(files) if each.survey.pid is not None]
    for at, first in enumerate(files):
        survey = first.survey
        others = {*by_process[survey.rank, survey.launchers], *derived, *(of_one_process if survey.pid is None else ())}
        yield from ((first, files[other]) for other in sorted(others) if other > at)


def _merit(file: Recognized) -> tuple[int, ...]:
    """Sort the profiler's own file first, then one that knows its host, the larger, and the shorter name."""
    survey = file.survey
    return survey.is_export, survey.is_merged, survey.host is None, -file.file.size, len(file.name)


def _look_closer_where_needed(files: list[Recognized]) -> None:
    """A first look is enough for files of distinct ranks that were recorded together."""
    surveys = [each.survey for each in files]
    ranks = {survey.rank for survey in surveys} - {None}
    if len(ranks) < len(files) or any((gap_ns(surveys[0], other) or 0) > _TOGETHER_NS for other in surveys):
        for each in files:
            if each.look_closer:
                each.survey = each.look_closer()


def _how_it_repeats(copy: Recognized, source: Recognized) -> str | None:
    mine, theirs = copy.survey, source.survey
    is_concurrent = gap_ns(mine, theirs) == 0
    if mine.is_export and not theirs.is_export:
        # The window of a file with a session's clock is on another clock than its rows.
        is_near = source.clock == "session" or (gap_ns(mine, theirs) or 0) <= SLACK_NS
        return "is wavelens's export of" if is_near else None
    shares_start = _nest(mine.first_records, theirs.first_records)
    if mine.is_merged:
        # A merged trace that was split again keeps its marks, in files that each state their own rank.
        if theirs.is_merged and None not in (mine.rank, theirs.rank) and mine.rank != theirs.rank:
            return None
        # Merging can drop the base time, which the window counts from.
        is_repeat = is_concurrent or shares_start or _nest(mine.last_records, theirs.last_records)
        return "merges records that are also in" if is_repeat and copy.format is source.format else None
    ranks = {rank_in_name(each.file.path.parent, each.prefix) for each in (copy, source)} - {None}
    is_same_process = (mine.rank, mine.launchers) == (theirs.rank, theirs.launchers) and len(ranks) < 2
    # A copy that was broken off, or cut down to its first rows, ends before its source does.
    is_part = bool(mine.window_ns and theirs.window_ns and mine.window_ns[1] < theirs.window_ns[1])
    shares_end = is_part or _nest(mine.last_records, theirs.last_records)
    is_repeat = shares_start and shares_end and mine.counters == theirs.counters
    is_repeat &= mine.names <= theirs.names or theirs.names <= mine.names
    return "repeats the records of" if is_concurrent and is_same_process and is_repeat else None


def _joins(whole: Survey, part: Survey) -> bool:
    """Tell whether `whole` holds the events of several processes, end to end, and `part` those of one of them."""
    shares_an_end = _nest(whole.first_records, part.first_records) or _nest(whole.last_records, part.last_records)
    return part.pid is not None and whole.pid is None and part.launchers < whole.launchers and shares_an_end


def _nest(one: frozenset[object], other: frozenset[object]) -> bool:
    """Samples of equal size hold more or fewer records, as the layout differs."""
    return bool(one and other) and (one <= other or other <= one)
