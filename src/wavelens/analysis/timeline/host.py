"""What the host's threads were doing, as arrays. Each layer is fetched once for all ranks."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, lru_cache

import numpy as np

from wavelens.analysis.timeline.range_names import Chore, chore_of, is_users
from wavelens.analysis.timeline.work import NONE, RankId, by_rank, in_capture, per_database
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, groups, innermost


class CallKind(IntEnum):
    OTHER = 0
    LAUNCH = 1
    BLOCKING = 2
    ALLOCATION = 3
    # Always part of start-up.
    SETUP = 4


# The first match wins.
_CALL_KINDS = {
    CallKind.LAUNCH: re.compile(r"(hip|cuda|cu)\w*Launch(?!HostFunc)"),
    CallKind.BLOCKING: re.compile(r"\w*Synchronize|(hip|cuda|cu)Memcpy(?!\w*Async)|hsa_signal_wait"),
    CallKind.ALLOCATION: re.compile(
        r"(hip|cuda|cu)(Ext|Host|Mem)?(Malloc|Alloc|Free|Register|Unregister)|hsa_\w*memory_\w*(allocate|free)"
    ),
    CallKind.SETUP: re.compile(r"(hip|cuda|cu)(Init|ModuleLoad|LibraryLoad|GraphInstantiate|CtxCreate)"),
}
# Threads and names are compared by hash, so that only integers leave the database.
THREAD, _NAME = "(hash(run, rank, host, pid, tid) >> 1)::BIGINT", "(hash(name) >> 1)::BIGINT"
_NOT_A_STEP = "id NOT IN (SELECT id FROM steps)"


@lru_cache(4096)
def kind_of_call(name: str) -> CallKind:
    return next((kind for kind, pattern in _CALL_KINDS.items() if pattern.match(name)), CallKind.OTHER)


@dataclass(frozen=True)
class Spans:
    """Stretches of host time, in order of id."""

    ids: Integers
    threads: Integers
    # Indexes into `names`, which all ranks share.
    codes: Integers
    starts: Integers
    ends: Integers
    names: list[str]

    def __len__(self) -> int:
        return len(self.ids)

    @staticmethod
    def joined(some: list["Spans"]) -> "Spans":
        """Keep only their threads and times."""
        threads, starts, ends = map(
            np.concatenate, zip(*((each.threads, each.starts, each.ends) for each in some), strict=True)
        )
        return Spans(np.arange(len(starts)), threads, np.zeros_like(starts), starts, ends, [""])

    def select(self, rows: np.ndarray | slice) -> "Spans":
        return Spans(
            self.ids[rows], self.threads[rows], self.codes[rows], self.starts[rows], self.ends[rows], self.names
        )

    def called(self, *names: object) -> "Spans":
        wanted = set(names)
        return self.select(np.isin(self.codes, [code for code, name in enumerate(self.names) if name in wanted]))

    def named(self, pattern: str) -> np.ndarray:
        """Return whether each span's name holds the regular expression."""
        present = np.flatnonzero(np.bincount(self.codes, minlength=1))
        found = np.zeros(len(self.names), bool)
        found[present] = [bool(re.search(pattern, self.names[code])) for code in present]
        return np.asarray(found[self.codes])

    def around(self, threads: Integers, starts: Integers, ends: Integers) -> Integers:
        """Return the row of the innermost span around each interval, or NONE. A thread of NONE stands for any."""
        found = np.full(len(starts), NONE)
        for thread, asked in groups(threads) if len(self) else ():
            rows = np.flatnonzero((self.threads == thread) | (thread == NONE))
            inner = innermost(self.starts[rows], self.ends[rows], starts[asked], ends[asked])
            found[asked] = np.append(rows, NONE)[inner]
        return found

    def rows_of(self, ids: Integers) -> Integers:
        """Return where these ids are, or NONE."""
        rows = np.searchsorted(self.ids, ids).astype(np.int32)
        return np.where(np.append(self.ids, NONE - 1)[rows] == ids, rows, NONE)


_NOTHING = np.zeros(0, np.int64)
NO_SPANS = Spans(_NOTHING, _NOTHING, _NOTHING, _NOTHING, _NOTHING, [])


def picked(values: np.ndarray, rows: Integers, missing: int = NONE) -> Integers:
    """Return `values[rows]`, where a row can be NONE."""
    return np.asarray(np.append(values, missing)[rows])


class HostThreads:
    """What one rank's threads did in the whole capture, whatever the scope."""

    def __init__(self, database: Database, rank: RankId) -> None:
        self._database = database.whole
        self.rank = rank

    def _layer(self, fetch: Callable[[Database], dict[RankId, Spans]]) -> Spans:
        return fetch(self._database).get(self.rank, NO_SPANS)

    @property
    def calls(self) -> Spans:
        return self._layer(_calls)

    @property
    def operators(self) -> Spans:
        return self._layer(_operators)

    @property
    def sources(self) -> Spans:
        """What points into the user's program: its markers and its own Python frames."""
        return self._layer(_sources)

    @property
    def frames(self) -> Spans:
        """All markers and Python frames, those of libraries too."""
        return self._layer(_frames)

    @property
    def chores(self) -> Spans:
        """The ranges that show a well-known chore, such as loading data. Their codes are `Chore` values."""
        return self._layer(_chores)

    @property
    def steps(self) -> Spans:
        return self._layer(_steps)

    @property
    def pauses(self) -> Spans:
        """The stretches between profiler cycles."""
        return self._layer(_pauses)

    @property
    def process_of(self) -> dict[int, int | None]:
        """Each thread's process id."""
        return _processes(self._database)

    @cached_property
    def autograd_threads(self) -> Integers:
        return np.unique(self.operators.threads[self.operators.named("^autograd::engine")])

    @cached_property
    def call_kinds(self) -> Integers:
        return np.array(list(map(kind_of_call, self.calls.names)), np.int8)[self.calls.codes]

    @cached_property
    def is_first_call(self) -> np.ndarray:
        """Whether each call is the earliest of its name."""
        earliest = np.full(len(self.calls.names), np.iinfo(np.int64).max)
        np.minimum.at(earliest, self.calls.codes, self.calls.starts)
        return np.asarray(self.calls.starts == earliest[self.calls.codes])


def spans_by_rank(
    database: Database, table: str, condition: str = "true", is_wanted: Callable[[str], object] | None = None
) -> dict[RankId, Spans]:
    """Fetch the rows of `host_calls`, `ranges` or `steps` that meet a condition, and whose name `is_wanted`."""
    if not database.has_rows(table):
        return {}
    source = f"FROM {table} WHERE end_ns >= start_ns AND {condition}"
    named = dict(in_capture(database, f"SELECT DISTINCT {_NAME}, coalesce(name, '') {source} ORDER BY 1"))
    if is_wanted and len(wanted := {key: name for key, name in named.items() if is_wanted(name)}) < len(named):
        named, source = wanted, f"{source} AND {_NAME} IN (SELECT unnest({list(wanted)}::BIGINT[]))"
    keys, names = np.array(list(named), np.int64), list(named.values())
    found = by_rank(database, table, f"id::INTEGER, {THREAD}, {_NAME}, start_ns, end_ns", source) if named else {}
    return {
        rank: Spans(ids, threads, np.searchsorted(keys, hashes).astype(np.int32), starts, ends, names)
        for rank, (ids, threads, hashes, starts, ends) in found.items()
    }


@per_database
def _calls(database: Database) -> dict[RankId, Spans]:
    # HIP's own calls into HSA would hide the call that the program made.
    return spans_by_rank(
        database, "host_calls", "(api IS DISTINCT FROM 'hsa' OR NOT EXISTS (FROM host_calls WHERE api = 'hip'))"
    )


def ranks_on_host(database: Database) -> list[RankId]:
    """Return the ranks that have operators, markers or frames."""
    return sorted({*_operators(database), *_sources(database), *_steps(database)}, key=RankId.order)


@per_database
def _operators(database: Database) -> dict[RankId, Spans]:
    return spans_by_rank(database, "ranges", "kind = 'operator'")


@per_database
def _sources(database: Database) -> dict[RankId, Spans]:
    return spans_by_rank(database, "ranges", f"kind <> 'operator' AND {_NOT_A_STEP}", is_users)


@per_database
def _frames(database: Database) -> dict[RankId, Spans]:
    return spans_by_rank(database, "ranges", f"kind <> 'operator' AND {_NOT_A_STEP}")


@per_database
def _chores(database: Database) -> dict[RankId, Spans]:
    found = spans_by_rank(database, "ranges", _NOT_A_STEP, chore_of)
    codes = np.array([chore_of(name) for name in next(iter(found.values()), NO_SPANS).names], np.int64)
    names = [chore.name.lower() for chore in Chore]
    return {rank: replace(spans, codes=codes[spans.codes], names=names) for rank, spans in found.items()}


@per_database
def _steps(database: Database) -> dict[RankId, Spans]:
    return spans_by_rank(database, "steps")


@per_database
def _pauses(database: Database) -> dict[RankId, Spans]:
    if not database.has_rows("pauses"):
        return {}
    found = by_rank(database, "pauses", "start_ns, end_ns, 0", "FROM pauses")
    return {rank: Spans(ids, ids, ids, starts, ends, []) for rank, (starts, ends, ids) in found.items()}


@per_database
def _processes(database: Database) -> dict[int, int | None]:
    tables = [table for table in ("host_calls", "ranges") if database.has_rows(table)]
    distinct = " UNION ".join(f"SELECT DISTINCT run, rank, host, pid, tid FROM {table}" for table in tables)
    return dict(in_capture(database, f"SELECT {THREAD}, pid FROM ({distinct})")) if tables else {}
