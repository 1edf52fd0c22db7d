"""The rows of the table `critical_path`: the path as stretches of recorded time."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.replay.critical_path import Part, path_windows, recorded_path
from wavelens.analysis.replay.launches import GpuNodes, RankNodes
from wavelens.analysis.replay.prediction import unchanged
from wavelens.analysis.replay.tracks import tracks
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.gap_table import names_at
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.host import picked
from wavelens.analysis.timeline.work import COMMUNICATION, COPY_KINDS, NONE, RankId
from wavelens.model.database import Database
from wavelens.model.derivation import Batch
from wavelens.model.intervals import Integers, distinct_sorted, is_inside, merged

_PARTS = list(Part)
# In the order of `Work.kinds`.
_WORK_PARTS = np.array([_PARTS.index(part) for part in (Part.COMPUTE, Part.COMMUNICATION, Part.COPIES)])


@dataclass(frozen=True)
class _Stretches:
    """Those of some nodes that are on the path."""

    # Positions among the nodes that were asked about.
    rows: Integers
    starts: Integers
    ends: Integers
    is_start_up: np.ndarray


def path_batches(database: Database) -> Iterator[Batch]:
    count = 0
    for batch in from_segments(Analysis(database), _batches):
        size = len(batch["start_ns"])
        yield {**batch, "id": np.arange(count, count + size)}
        count += size


def _batches(segment: Segment) -> Iterator[dict[str, pa.Array]]:
    if not tracks(segment):
        return
    done = unchanged(segment)
    job = done.draft.job
    for gpu in job.gpus:
        yield from _on_gpu(segment, gpu)
    for rank in job.ranks:
        for chain in rank.chains:
            yield from _on_host(segment, rank, chain)
    # A collective on the host belongs to all its ranks, and is put on the first one's clock.
    first, nodes = job.ranks[0], job.transfers.on_host
    found, _ = _on_path(segment, first.records.host.rank, nodes, done.ends[nodes] + first.zero_ns)
    columns = _columns(first.records.host.rank, found, _PARTS.index(Part.COMMUNICATION))
    yield columns | {"name": names_at(found.rows, job.transfers.host_names)}


def _on_path(segment: Segment, owner: RankId, nodes: Integers, ends: Integers) -> tuple[_Stretches, _Stretches]:
    """Given when some nodes were recorded to end, return their own time on the path, and the delays before them."""
    done, path = unchanged(segment), recorded_path(segment)

    def stretches(lengths: Integers, before_end: Integers) -> _Stretches:
        rows = np.flatnonzero(lengths > 0)
        stops = (ends - before_end)[rows]
        if len(rows):
            # The path counts only up to the end of the time that is measured.
            opens, closes = _windows(segment)[owner.run]
            replayed = (done.ends[nodes] - before_end)[rows]
            stops -= np.maximum(replayed - closes[np.maximum(np.searchsorted(opens, replayed) - 1, 0)], 0)
        return _Stretches(rows, stops - lengths[rows], stops, done.draft.job.is_start_up[nodes[rows]])

    return stretches(path.own[nodes], np.zeros_like(nodes)), stretches(path.delay[nodes], done.lengths[nodes])


@figure
def _windows(segment: Segment) -> dict[int, tuple[Integers, Integers]]:
    return path_windows(unchanged(segment))


def _columns(owner: RankId, found: _Stretches, parts: Integers | int) -> dict[str, pa.Array]:
    return {
        **{key: pa.repeat(value, len(found.starts)) for key, value in asdict(owner).items()},
        "start_ns": pa.array(found.starts),
        "end_ns": pa.array(found.ends),
        "duration_ns": pa.array(found.ends - found.starts),
        "part": names_at(np.where(found.is_start_up, _PARTS.index(Part.START_UP), parts), _PARTS),
    }


def _on_gpu(segment: Segment, gpu: GpuNodes) -> Iterator[dict[str, pa.Array]]:
    work = gpu.records.work
    own, delays = _on_path(segment, work.gpu, gpu.nodes, work.ends)
    codes, names = work.codes[own.rows], [*(each.label for each in work.kernels), *reversed(COPY_KINDS)]
    yield _columns(work.gpu, own, _WORK_PARTS[work.kinds[own.rows]]) | {
        "name": names_at(codes % len(names), names),
        "dispatch": pa.array(work.ids[own.rows], mask=codes < 0),
    }
    # A collective's delay comes before its arrival, which is a node of its own.
    is_collective = work.kinds == COMMUNICATION
    _, arrivals = _on_path(segment, work.gpu, gpu.nodes[is_collective] - 1, work.starts[is_collective])
    for found in (delays, arrivals):
        is_short = found.ends - found.starts < LAUNCH_LATENCY_NS
        yield _columns(work.gpu, found, np.where(is_short, *map(_PARTS.index, (Part.LAUNCH_LATENCY, Part.UNEXPLAINED))))


def _on_host(segment: Segment, rank: RankNodes, chain: int) -> Iterator[dict[str, pa.Array]]:
    """Host time is cut wherever a call, operator, marker or frame starts or ends, and named after the innermost."""
    nodes, host = unchanged(segment).draft.job.host, rank.records.host
    rows = nodes.of_chain(chain)
    own, delays = _on_path(segment, host.rank, nodes.first + np.arange(rows.start, rows.stop), nodes.times[rows])
    yield _columns(host.rank, delays, _PARTS.index(Part.LATE_START))
    if not len(own.rows):
        return
    layers = [each.select(rank.chains_of(each.threads) == chain) for each in (host.calls, host.operators, host.sources)]
    busy, once = merged(own.starts, own.ends), merged(own.starts[own.is_start_up], own.ends[own.is_start_up])
    edges = [times[is_inside(*busy, times)] for layer in layers for times in (layer.starts, layer.ends)]
    cuts = distinct_sorted(*busy, *once, *edges)
    kept = np.flatnonzero(is_inside(*busy, cuts[:-1]))
    starts, ends = cuts[kept], cuts[kept + 1]
    call, operator, source = (
        names_at(picked(layer.codes, layer.around(np.full(len(kept), NONE), starts, ends)), layer.names)
        for layer in layers
    )
    pieces = _Stretches(kept, starts, ends, is_inside(*once, starts))
    names = {"name": call.fill_null(operator).fill_null(source), "operator": operator, "source": source}
    yield _columns(host.rank, pieces, _PARTS.index(Part.HOST)) | names
