"""What a finding about ranks adds where the capture lacks some of them, in whole or in part."""

from wavelens.analysis.figures import Analysis
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.ranks.summary import communication
from wavelens.runtime.text import counted


def if_absent(analysis: Analysis, consequence: str) -> str:
    """Return a sentence to append, or nothing if all ranks were recorded throughout."""
    ranks = communication(analysis)
    absent = (ranks.missing_count if ranks else 0) + len(short_records(analysis.database.whole).stretches)
    return f" The capture lacks all or part of {counted(absent, 'rank')}, so {consequence}." * bool(absent)
