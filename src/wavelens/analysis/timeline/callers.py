"""Find the markers and Python frames of the user's that lie around a culprit."""

from collections.abc import Iterator

import numpy as np

from wavelens.analysis.figures import Analysis
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.host import Spans
from wavelens.analysis.timeline.records import rank_records

_MOST_CALLERS = 4
# PyTorch's own markers, and the parts of a function that Python runs as frames of their own.
_NO_FUNCTION = (
    r"^(Optimizer\.|DistributedDataParallel\.|enumerate\(DataLoader\)|gloo:|nccl:|Python GC|## Call )"
    r"|: <(\w+comp|genexpr|lambda)>$"
)


def own_functions(sources: Spans) -> Spans:
    """Keep the sources that the user wrote and named."""
    return sources.select(~sources.named(_NO_FUNCTION))


def callers_of(analysis: Analysis, source: str | None) -> list[str]:
    """Return those around the longest occurrence of a marker or frame, the innermost first."""

    def longest(segment: Segment) -> Iterator[tuple[object, int, list[str]]]:
        for host in (rank.host for rank in rank_records(segment)):
            if len(own := (sources := host.sources).called(source)):
                row = (own.ends - own.starts).argmax()
                is_around = (sources.starts <= own.starts[row]) & (sources.ends >= own.ends[row])
                around = own_functions(sources.select(is_around & (sources.threads == own.threads[row])))
                names = [sources.names[code] for code in around.codes[np.argsort(around.ends - around.starts)]]
                yield host.rank.order(), int(own.starts[row] - own.ends[row]), names
                return

    # It is taken from the first rank that has one.
    *_, names = min(from_segments(analysis, longest) if source else (), default=(None, 0, list[str]()))
    return [name for name in dict.fromkeys(names) if name != source][:_MOST_CALLERS]
