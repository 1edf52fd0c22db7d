"""One segment of a capture, and the way to visit them all. A capture that is not long is one segment."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import astuple
from types import FunctionType
from typing import TypeVar

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.cuts import Cut, Stretch, cuts_of
from wavelens.analysis.segments.shelf import Shelf
from wavelens.analysis.timeline.work import RankId
from wavelens.model.database import Database, literal
from wavelens.model.schema import GPU_TABLES
from wavelens.runtime import settings

Result = TypeVar("Result")

# Those that a scope narrows, and all that a segment does.
_SCOPED_TABLES = (*GPU_TABLES, "host_calls")
_TIMED_TABLES = (*_SCOPED_TABLES, "ranges", "steps")
# A record's arrays take up to 300 bytes, so a segment's stay within a quarter of the limit for queries.
_BYTES_PER_RECORD = 1400
# Each holds two file descriptors, and macOS allows a process 256.
_MOST_SEGMENTS = 96


class Segment:
    """Figures that hold arrays of a timeline are figures of a segment. They include its margins."""

    def __init__(self, analysis: Analysis, cut: Cut | None = None) -> None:
        self.analysis, self.cut = analysis, cut
        self.database = _loaded(analysis.database, cut) if cut else analysis.database
        self.computed: dict[object, object] = {}
        self._caches = (self.computed, self.database.fetched, self.database.whole.fetched)
        self._shelf = Shelf((Segment, Database, FunctionType)) if cut else None
        self._is_open = False
        analysis.database.cleanup.callback(self._close)

    def own(self, owner: RankId) -> Stretch:
        """Return the time of a rank or a GPU that this segment answers for, and no other does."""
        return self.cut.own.get(owner, Stretch(0, 0)) if self.cut else Stretch()

    def loaded(self, rank: RankId) -> Stretch:
        """Return the time of which it has all of a rank's records. Some of them reach outside it."""
        return self.cut.loaded[rank] if self.cut else Stretch()

    @contextmanager
    def opened(self) -> Iterator["Segment"]:
        self.database.context.check()
        # One figure's visit can ask for another figure of the whole capture, which then visits too.
        if self._is_open or not self._shelf:
            yield self
            return
        sizes, self._is_open = list(map(len, self._caches)), True
        try:
            yield self
        finally:
            self._is_open = False
        if list(map(len, self._caches)) != sizes:
            for cache, stored in zip(self._caches, self._shelf.stored(self._caches), strict=True):
                cache.update(stored)
        self._shelf.release()

    def _close(self) -> None:
        """A segment and its figures refer to each other, so an idle server would keep their memory and files."""
        for cache in (*self._caches, self.analysis.computed):
            cache.clear()
        if self._shelf:
            self._shelf.close()


def in_segments(
    analysis: Analysis, compute: Callable[[Segment], Result], *, ignore_scope: bool = False
) -> list[Result]:
    """Return what `compute` gives for each segment, in order of time. It should be small."""
    results = []
    for segment in _all_segments(analysis) if ignore_scope else segments(analysis):
        with segment.opened():
            results.append(compute(segment))
    return results


def from_segments(analysis: Analysis, compute: Callable[[Segment], Iterator[Result]]) -> Iterator[Result]:
    """Yield all that `compute` yields for each segment. Take all of it."""
    for segment in segments(analysis):
        with segment.opened():
            yield from compute(segment)


@figure
def segments(analysis: Analysis) -> list[Segment]:
    """Return those with work in scope."""
    has_work = f"SELECT {' OR '.join(f'EXISTS (FROM {table})' for table in GPU_TABLES)}"
    found = _all_segments(analysis)
    if len(found) == 1 or not analysis.database.is_narrowed:
        return found
    return [each for each in found if each.database.value(has_work)] or [Segment(analysis)]


@figure
def _all_segments(analysis: Analysis) -> list[Segment]:
    records = sum(map(analysis.row_count, _TIMED_TABLES))
    most = min(records * _BYTES_PER_RECORD // settings.query_memory_bytes(), _MOST_SEGMENTS)
    cuts = cuts_of(analysis.database.whole, most) if most > 1 else []
    return [Segment(analysis, cut) for cut in cuts] or [Segment(analysis)]


def _loaded(database: Database, cut: Cut) -> Database:
    """Show only the records that overlap the time which the segment loads."""
    sinces, tills = zip(*cut.loaded.values(), strict=True)
    # These bounds alone let DuckDB pass over most of a file.
    clause = f"WHERE end_ns >= {min(sinces)} AND start_ns <= {max(tills)}"
    if len(cut.loaded) == 1:
        clause += f" AND {next(iter(cut.loaded)).condition}"
    else:
        rows = (", ".join(map(literal, (*astuple(rank), *times))) for rank, times in cut.loaded.items())
        clause = f"""SEMI JOIN (VALUES ({"), (".join(rows)})) loaded(own_run, own_rank, own_host, since, till)
                     ON run = own_run AND rank IS NOT DISTINCT FROM own_rank AND host IS NOT DISTINCT FROM own_host
                     AND end_ns >= since AND start_ns <= till {clause}"""
    whole = _filtered(database.whole, _TIMED_TABLES, clause)
    loaded = _filtered(database, _SCOPED_TABLES, clause) if database.is_narrowed else whole
    loaded.whole = whole.whole = whole
    return loaded


def _filtered(database: Database, tables: Sequence[str], clause: str) -> Database:
    filtered = database.overlay()
    for table in tables:
        filtered.execute(f"CREATE VIEW {table} AS FROM {database.schema}.{table} {clause}")
    return filtered
