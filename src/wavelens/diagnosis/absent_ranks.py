"""What a finding about ranks adds where the capture lacks some of them, in whole or in part."""

from wavelens.analysis.figures import Analysis
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.ranks.summary import communication
from wavelens.analysis.timeline.work import GpuId
from wavelens.runtime.text import counted, some_of

_MOST_NAMED = 4


def short_ranks(analysis: Analysis) -> str:
    """Name those whose record covers only part of the job."""
    short = sorted(short_records(analysis.database.whole).stretches, key=GpuId.order)
    return some_of(list(dict.fromkeys(gpu.name for gpu in short)), _MOST_NAMED)


def if_absent(analysis: Analysis, consequence: str) -> str:
    """Return a sentence to append, or nothing if all ranks were recorded throughout."""
    ranks, lacks = communication(analysis), []
    if ranks and ranks.missing_count:
        lacks.append(f"lacks {counted(ranks.missing_count, 'rank')}")
    if short := short_ranks(analysis):
        lacks.append(f"has {short} for only part of the time")
    return f" The capture {' and '.join(lacks)}, so {consequence}." * bool(lacks)
