"""Find short-lived blocks that set the peak, and work out the peak without them."""

from dataclasses import dataclass

import numpy as np

from wavelens.analysis.memory.blocks import MOST_DESCRIBED, Blocks, new_blocks, place_of
from wavelens.analysis.memory.ledger import Ledger
from wavelens.analysis.memory.phases import Phase, Phases, are_temporary
from wavelens.analysis.memory.sites import sites_of
from wavelens.model.database import Database
from wavelens.model.intervals import Integers, union_length

# Temporaries down to this share of the largest one's size belong to the spike.
_ALIKE = 0.25
# A spike is in use for at most this share of the events, and is at least this share of the peak.
_BRIEF, _NOTABLE = 0.4, 0.1
# An outlier's block is this many times as large as any other that comes and goes.
_OUTLYING = 2.5


@dataclass(frozen=True)
class Spike:
    # Those in use at the peak.
    blocks: list[Blocks]
    # What the peak would be if their lines never made such blocks.
    peak_without_bytes: int
    is_outlier: bool
    is_optimizers: bool


def spike_of(database: Database, ledger: Ledger, phases: Phases) -> Spike | None:
    alive = ledger.alive_at(ledger.peak)
    passing = alive[are_temporary(ledger, phases, alive)]
    if not len(passing) or ledger.sizes[passing].sum() < _NOTABLE * ledger.peak_bytes:
        return None
    largest = passing[np.argmax(ledger.sizes[passing])]
    # An optimizer that works on all parameters at once has a temporary for each, of whatever size.
    is_optimizers = phases[largest] == Phase.OPTIMIZER
    is_alike = (phases == Phase.OPTIMIZER) if is_optimizers else ledger.sizes >= _ALIKE * ledger.sizes[largest]
    alike = np.flatnonzero(is_alike & (ledger.sizes > 0))
    if len(alike) > MOST_DESCRIBED and not is_optimizers:
        return None
    alike = alike[are_temporary(ledger, phases, alike)]
    at_peak = np.intersect1d(passing, alike)
    if not is_optimizers and union_length(alike, ledger.freed_by[alike].astype(np.int64)) > _BRIEF * len(ledger):
        return None
    blocks = new_blocks(database, ledger, phases, at_peak)
    removed = alike if is_optimizers else _of_same_lines(database, ledger, alike, blocks)
    comes_and_goes = (ledger.freed_by < len(ledger)) | (phases == Phase.BACKWARD)
    comes_and_goes[alike] = False
    is_outlier = ledger.sizes[largest] >= _OUTLYING * ledger.sizes.max(where=comes_and_goes, initial=0)
    without = _peak_without(ledger, removed)
    if ledger.peak_bytes - without < _NOTABLE * ledger.peak_bytes:
        return None
    return Spike(blocks, without, bool(is_outlier and not is_optimizers), bool(is_optimizers))


def _of_same_lines(database: Database, ledger: Ledger, events: Integers, blocks: list[Blocks]) -> Integers:
    places = {place_of(each.site) for each in blocks}
    sites = sites_of(database, ledger.pool, ledger.ids[events])
    return np.compress([place_of(site) in places for site in sites], events)


def _peak_without(ledger: Ledger, events: Integers) -> int:
    relief = np.zeros(len(ledger) + 1, np.int64)
    relief[events + 1] = ledger.sizes[events]
    np.subtract.at(relief, ledger.freed_by[events] + 1, ledger.sizes[events])
    return int(np.subtract(ledger.levels, np.cumsum(relief, out=relief), out=relief).max())
