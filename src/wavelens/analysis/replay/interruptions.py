"""Find what interrupts a steady loop on the host: long chores, recompilations and graph breaks."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, from_segments, in_segments
from wavelens.analysis.timeline.callers import own_functions
from wavelens.analysis.timeline.host import HostThreads, Spans, picked
from wavelens.analysis.timeline.range_names import PYTHON_FRAME, Chore
from wavelens.analysis.timeline.records import rank_records
from wavelens.analysis.timeline.work import NONE
from wavelens.model.intervals import Integers, covered_before, innermost, is_inside, merged, parents

# Python collects its youngest objects all the time, in far less than this.
_LEAST_PAUSE_NS = 1_000_000
# TorchDynamo numbers a region by its frame, and then by how often that frame was compiled before.
_REGION = re.compile(r"Torch-Compiled Region: (?:!\d+/)?(\d+)/(\d+)")
_RESUME = re.compile(r"(.*)\(\d+\): torch_dynamo_resume_in_(\w+)_at_(\d+)$")


@dataclass(frozen=True)
class Pauses:
    count: int
    total_ns: int
    longest_ns: int
    # From the capture's origin.
    longest_at_ns: int
    # The user's function in which most of their time lies, or that was compiled.
    function: str | None


@dataclass(frozen=True)
class GraphBreaks:
    """Those of the first rank."""

    # How often each region that follows a break ran.
    regions: Counter[str]
    # The file, function and line of each, where Python's frames were recorded.
    places: set[tuple[str, ...]]


def pauses_for(analysis: Analysis, chore: Chore) -> Pauses | None:
    """Add up a chore's long stretches that are in scope, and after start-up."""
    if not (job := outline(analysis)):
        return None
    functions = Counter[str]()

    def long_ones(segment: Segment) -> Iterator[Integers]:
        found = {}
        for track in tracks(segment):
            chores, whole = track.rank.records.host.chores, job.tracks[track.id]
            own = chores.select(chores.codes == chore)
            starts, ends = merged(own.starts, own.ends)
            inside = covered_before(track.starts, track.ends, ends) - covered_before(track.starts, track.ends, starts)
            is_steady = ends > (whole.step_starts[0] if len(whole.step_starts) else whole.start_ns)
            is_long = is_steady & (inside >= _LEAST_PAUSE_NS) & track.rank.records.own.holds(starts)
            if chore is not Chore.COMPILING:
                compiling = chores.select(chores.codes == Chore.COMPILING)
                is_long &= ~is_inside(*merged(compiling.starts, compiling.ends), starts)
            found[track.rank.first_chain] = np.array([starts, ends - starts])[:, is_long]
            functions.update(_by_function(track.rank.records.host, own, starts[is_long], ends[is_long]))
        yield from found.values()

    starts, lengths = np.concatenate(list(from_segments(analysis, long_ones)), axis=1)
    if not len(starts):
        return None
    longest_at_ns = int(starts[lengths.argmax()]) - analysis.origin_ns
    function = max(functions, key=functions.__getitem__, default=None)
    return Pauses(len(starts), int(lengths.sum()), int(lengths.max()), longest_at_ns, function)


def _by_function(host: HostThreads, chores: Spans, starts: Integers, ends: Integers) -> Counter[str]:
    """Add up some of a chore's pauses by the function around each. A compiled function runs only after its pause."""
    functions, times = own_functions(host.sources), Counter[str]()
    functions = functions.select(~np.isin(functions.ids, chores.ids) | functions.named(PYTHON_FRAME))
    functions = functions.select(np.isin(functions.threads, chores.threads))
    functions = functions.select(np.argsort(functions.starts, kind="stable"))
    rows = innermost(functions.starts, functions.ends, starts, ends)
    if Chore.COMPILING in chores.codes:
        regions = host.operators.select(host.operators.named(_REGION.pattern))
        following = np.searchsorted(functions.starts, ends)
        is_compiled = is_inside(*merged(regions.starts, regions.ends), picked(functions.starts, following))
        rows = np.where(is_compiled, following, rows)
    for row, ns in zip(rows.tolist(), (ends - starts).tolist(), strict=True):
        times.update({functions.names[functions.codes[row]]: ns} if row != NONE else {})
    return times


def most_recompilations(analysis: Analysis) -> int:
    """Return how often the frame that was compiled most often was compiled again."""

    def counts(segment: Segment) -> Iterator[int]:
        names = {name for rank in rank_records(segment) for name in rank.host.operators.names}
        return (int(found[2]) for found in map(_REGION.match, names) if found)

    return max(from_segments(analysis, counts), default=0)


def graph_breaks_of(analysis: Analysis) -> GraphBreaks:
    """The code after a break runs as a region of its own, inside the region that it broke."""
    breaks = GraphBreaks(Counter(), set())

    def add(segment: Segment) -> None:
        for rank in rank_records(segment)[:1]:
            regions = rank.host.operators.select(rank.host.operators.named(_REGION.pattern))
            inner = regions.select((parents(regions.starts, regions.ends) >= 0) & rank.own.holds(regions.starts))
            breaks.regions.update(inner.names[code].rpartition("/")[0] for code in inner.codes)
            breaks.places.update(found.groups() for found in map(_RESUME.match, rank.host.sources.names) if found)

    in_segments(analysis, add)
    return breaks
