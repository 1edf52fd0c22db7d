"""The rows of the table `gaps`."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict

import pyarrow as pa

from wavelens.analysis.figures import Analysis
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.culprits import CAUSES
from wavelens.analysis.timeline.in_scope import gpus_in_scope
from wavelens.analysis.timeline.work import NONE
from wavelens.model.database import Database
from wavelens.model.derivation import Batch
from wavelens.model.intervals import Integers


def gap_batches(database: Database) -> Iterator[Batch]:
    return from_segments(Analysis(database), _batches)


def _batches(segment: Segment) -> Iterator[Batch]:
    for gpu in gpus_in_scope(segment).values():
        gaps, host = gpu.gaps().pieces(), gpu.rank.host
        call = names_at(gaps.calls, host.calls.names)
        operator = names_at(gaps.operators, host.operators.names)
        source = names_at(gaps.sources, host.sources.names)
        yield {
            **{key: pa.repeat(value, len(gaps.starts)) for key, value in asdict(gpu.activity.own.gpu).items()},
            "start_ns": gaps.starts,
            "end_ns": gaps.ends,
            "duration_ns": gaps.ends - gaps.starts,
            "cause": names_at(gaps.causes, list(CAUSES)),
            "culprit": call.fill_null(operator).fill_null(source),
            "operator": operator,
            "source": source,
        }


def names_at(codes: Integers, names: Sequence[str]) -> pa.Array:
    """Look up each code's name. NONE gives null."""
    return pa.array(names, pa.string()).take(pa.array(codes, mask=codes == NONE))
