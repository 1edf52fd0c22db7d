"""Each GPU's kernels and copies as arrays, fetched once for all the analyses that walk its timeline."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, wraps
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from wavelens.analysis.figures import remembered
from wavelens.model.categories import COLLECTIVE, COPY
from wavelens.model.database import Database, matching
from wavelens.model.intervals import Integers, covered_before, groups
from wavelens.model.schema import GPU_TABLES
from wavelens.runtime.replies import Json

# Where kinds of work overlap, the time goes to the lowest.
COMPUTE, COMMUNICATION, COPIES = range(3)
NONE = -1
GPU_KEY = ("run", "rank", "host", "device")
# Work that is no kernel has a code counted down from -1.
COPY_KINDS = ("fill", "host_to_device", "device_to_host", "device_to_device", "host_to_host", "other")
# Of a row of `copies`.
IS_ON_GPU = "(kind <> 'host_to_host' OR device IS NOT NULL)"
_RANK = "(hash(run, rank, host) >> 1)::BIGINT"
_COLUMNS = ("codes", "starts", "ends", "launches", "lanes", "ids", "steps")
_STREAM_KEY = (*GPU_KEY, "pid", "stream", "queue")

Fetched = TypeVar("Fetched")


@dataclass(frozen=True)
class RankId:
    """The processes of one rank, or of one run and machine where there are no ranks."""

    run: int
    rank: int | None
    host: str | None

    @property
    def condition(self) -> str:
        """SQL that selects its rows."""
        return matching(asdict(self))

    def order(self) -> list[tuple[bool, object]]:
        return [(value is None, value) for value in vars(self).values()]


@dataclass(frozen=True)
class GpuId(RankId):
    device: int | None

    @property
    def owner(self) -> RankId:
        return RankId(self.run, self.rank, self.host)

    @property
    def name(self) -> str:
        return f"device {self.device}" if self.rank is None else f"rank {self.rank}"


@dataclass(frozen=True)
class KnownKernel:
    """A row of the table `kernels`."""

    kernel: str
    label: str
    category: str


@dataclass(frozen=True)
class Stream:
    """Work that one process submitted in order to one GPU."""

    gpu: GpuId
    pid: int | None
    stream: int | None
    queue: int | None


@dataclass(frozen=True)
class Work:
    """What ran on one GPU in one run, in order of start."""

    gpu: GpuId
    # `codes` index these. Copies and fills have negative codes.
    kernels: list[KnownKernel]
    codes: Integers
    starts: Integers
    ends: Integers
    # Ids in `host_calls`, or NONE.
    launches: Integers
    # Indexes into `streams`; ids in `dispatches` or `copies`; and ids in `steps`, or NONE.
    lanes: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    ids: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    steps: Integers = field(default_factory=lambda: np.zeros(0, np.int64))
    streams: Sequence[Stream] = ()

    @cached_property
    def kinds(self) -> np.ndarray:
        kind_of = {COLLECTIVE: COMMUNICATION, COPY: COPIES}
        by_code = [
            *(kind_of.get(kernel.category, COMPUTE) for kernel in self.kernels),
            *[COPIES] * (len(COPY_KINDS) - 1),
            # A fill runs as a kernel on the compute units, whether or not the profiler calls it one.
            COMPUTE,
        ]
        return np.array(by_code, np.int8)[self.codes]

    def select(self, chosen: np.ndarray) -> "Work":
        """Keep some rows. Their lanes, ids and steps can be left out."""
        if chosen.dtype == bool and chosen.all():
            return self
        return Work(
            self.gpu, self.kernels, self.codes[chosen], self.starts[chosen], self.ends[chosen], self.launches[chosen]
        )


@dataclass(frozen=True)
class Activity:
    """One GPU, as far as the scope goes."""

    # What the scope selected.
    own: Work
    # Anything on this GPU, since it is not idle while it runs work from outside the scope.
    everything: Work
    # The stretches of time in scope: disjoint and ascending.
    window_starts: Integers
    window_ends: Integers

    def in_scope(self, times: Integers) -> Integers:
        """Times on a clock that stands still between windows, so that a difference is the time in scope."""
        if len(self.window_starts) == 1:
            return np.clip(times, self.window_starts[0], self.window_ends[0])
        return covered_before(self.window_starts, self.window_ends, times)

    def work_in_scope(self) -> tuple[Integers, Integers]:
        """Return the starts and ends of `everything` on that clock."""
        starts, ends = self.everything.starts, self.everything.ends
        is_inside = (
            len(self.window_starts) == 1 and self.window_starts[0] <= starts[0] and ends.max() <= self.window_ends[0]
        )
        return (starts, ends) if is_inside else (self.in_scope(starts), self.in_scope(ends))


def per_database(fetch: Callable[[Database], Fetched]) -> Callable[[Database], Fetched]:
    """Keep what is fetched for as long as the database is in use."""
    return wraps(fetch)(lambda database: remembered(database.fetched, fetch, lambda: fetch(database)))


def in_capture(database: Database, query: str) -> list[tuple[Any, ...]]:
    """Return the names or keys that occur anywhere in the capture. All its segments share one answer."""
    return remembered(database.root.fetched, query, lambda: database.root.tuples(query))


def _distinct(database: Database, table: str, columns: tuple[str, ...]) -> list[Json]:
    return remembered(database.root.fetched, (table, columns), lambda: database.root.distinct(table, columns))


def by_rank(database: Database, table: str, columns: str, source: str) -> dict[RankId, list[Integers]]:
    """Fetch some integer columns of `table` in one query, however many ranks there are, and split them by rank.

    Each rank's rows are in order of the first column.
    """
    if len(ranks := _distinct(database, table, GPU_KEY[:3])) == 1:
        return {RankId(**ranks[0]): _in_order(database.arrays(f"SELECT {columns} {source}"))}
    named = in_capture(database, f"SELECT {_RANK}, * FROM (SELECT DISTINCT run, rank, host FROM {table})")
    keys, *arrays = database.arrays(f"SELECT {_RANK}, {columns} {source}")
    rank_of = {key: RankId(*rank) for key, *rank in named}
    return {rank_of[key]: _in_order([column[rows] for column in arrays]) for key, rows in groups(keys)}


def _in_order(columns: list[Integers]) -> list[Integers]:
    """Rows mostly come in order already, and DuckDB would sort them all the same."""
    if (columns[0][:-1] <= columns[0][1:]).all():
        return columns
    order = np.argsort(columns[0], kind="stable")
    return [column[order] for column in columns]


@per_database
def work_by_gpu(database: Database) -> dict[GpuId, Work]:
    kernels = database.records(KnownKernel, "SELECT kernel, label, category FROM kernels ORDER BY kernel")
    streams = _streams(database)
    lane, keys = "0", []
    if len(streams) > 1:
        hashed = f"hash({', '.join(_STREAM_KEY)})"
        distinct = " UNION ".join(f"SELECT DISTINCT {', '.join(_STREAM_KEY)} FROM {table}" for table in GPU_TABLES)
        rows = in_capture(database, f"SELECT ({hashed} >> 1)::BIGINT AS key, * FROM ({distinct}) ORDER BY key")
        keys, streams = [row[0] for row in rows], [Stream(GpuId(*row[1:5]), *row[5:]) for row in rows]
        lane = f"({hashed} >> 1)::BIGINT"
    links = f"coalesce(launch_id, {NONE})::INTEGER, {lane}, id::INTEGER, coalesce(step_id, {NONE})::INTEGER"
    arrays = database.arrays(
        f"""SELECT code, start_ns, end_ns, {links} FROM dispatches
            JOIN (SELECT kernel, (row_number() OVER (ORDER BY kernel) - 1)::INTEGER AS code FROM kernels) USING (kernel)
            WHERE start_ns <= end_ns
            UNION ALL
            SELECT -coalesce(list_position({list(COPY_KINDS)}, kind), {len(COPY_KINDS)}), start_ns, end_ns, {links}
            FROM copies WHERE start_ns <= end_ns AND {IS_ON_GPU}"""
    )
    if keys:
        arrays[4] = _with_copies_on_their_queues(streams)[np.searchsorted(keys, arrays[4])]
    gpus = sorted({each.gpu for each in streams}, key=GpuId.order)
    places = {gpu: place for place, gpu in enumerate(gpus)}
    owners = np.array([places[each.gpu] for each in streams], np.int32)[arrays[4]]
    if len(gpus) > 1 or not (arrays[1][:-1] <= arrays[1][1:]).all():
        order = np.lexsort((arrays[1], owners))
        owners = owners[order]
        # A column at a time, so that there are never two copies of all.
        for at in range(len(arrays)):
            arrays[at] = arrays[at][order]
    bounds = np.searchsorted(owners, np.arange(len(gpus) + 1))
    columns = dict(zip(_COLUMNS, arrays, strict=True))
    return {
        gpu: Work(gpu, kernels, streams=streams, **{name: column[first:stop] for name, column in columns.items()})
        for gpu, (first, stop) in zip(gpus, pairwise(bounds), strict=True)
        if stop > first
    }


def _streams(database: Database) -> list[Stream]:
    rows = {tuple(row.values()) for table in GPU_TABLES for row in _distinct(database, table, _STREAM_KEY)}
    return [Stream(GpuId(*row[:4]), *row[4:]) for row in rows]


def _with_copies_on_their_queues(streams: list[Stream]) -> Integers:
    """Return a lane for each stream. ROCm gives a copy no queue, though it keeps its place in its stream."""
    lanes = {replace(each, queue=None): at for at, each in enumerate(streams) if None not in (each.stream, each.queue)}
    return np.array([lanes.get(each, at) for at, each in enumerate(streams)], np.int32)
