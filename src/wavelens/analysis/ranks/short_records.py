"""Find the GPUs whose record covers only part of the job: their file was cut off, or their profiler ran at other times.

Such a GPU seems to have less work than its peers, and waiting for it passes for transfer where it is absent.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.ranks.collectives import all_collectives
from wavelens.analysis.ranks.meetings import all_meetings
from wavelens.analysis.ranks.waiting import members_by_group
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.work import GpuId, RankId, per_database
from wavelens.model.database import Database
from wavelens.model.intervals import groups

# A record that lacks less of the job's time than this share changes no verdict.
_TOLERATED = 0.02


@dataclass(frozen=True)
class ShortRecords:
    # What each is known to cover, on the job's clock. It is empty where too little is left to place it.
    stretches: dict[GpuId, Stretch]
    offsets_ns: dict[RankId, int]

    def shared_by(self, gpus: Iterable[GpuId]) -> Stretch:
        sinces, tills = zip(Stretch(), *(self.stretches[gpu] for gpu in gpus if gpu in self.stretches), strict=True)
        return Stretch(max(sinces), min(tills))

    def offset_ns(self, gpu: GpuId) -> int:
        """Subtract this from its times to get the job's."""
        return self.offsets_ns.get(gpu.owner, 0)


@per_database
def short_records(database: Database) -> ShortRecords:
    """A collective needs all its members, so a GPU that lacks its peers' first or last ones was not recording."""
    if not (found := all_collectives(database)) or not (meetings := all_meetings(database)):
        return ShortRecords({}, {})
    short = ShortRecords({}, meetings.offsets_ns)
    starts, ends = found.aligned(short.offsets_ns)
    for members in members_by_group(found):
        fullest = max(members.values(), key=len)
        first_ns, last_ns = ends[fullest].min(), starts[fullest].max()
        tolerated_ns = _TOLERATED * (ends[fullest].max() - starts[fullest].min())
        for at in (at for at, rows in members.items() if len(rows) < len(fullest)):
            gpu, own = found.gpus[at], found.rows_of(at)
            since, till = int(starts[own].min()), int(ends[own].max())
            if gpu.owner not in short.offsets_ns:
                short.stretches[gpu] = Stretch(0, 0)
            elif any(lacks := (since - first_ns > tolerated_ns, last_ns - till > tolerated_ns)):
                known = short.shared_by([gpu])
                short.stretches[gpu] = Stretch(since if lacks[0] else known.since, till if lacks[1] else known.till)
    return short


def lacks_a_member(database: Database) -> np.ndarray:
    """For each row of `all_collectives`, tell whether a GPU of its group was not recording."""
    found, short = all_collectives(database), short_records(database)
    assert found
    is_lacking = np.zeros(len(found.gpu), bool)
    if not short.stretches:
        return is_lacking
    _, ends = found.aligned(short.offsets_ns)
    for _, rows in groups(found.group):
        is_lacking[rows] = ~short.shared_by(found.gpus[at] for at in np.unique(found.gpu[rows])).holds(ends[rows])
    return is_lacking
