"""Runs of small kernels that one kernel could do."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.gaps import LAUNCH_LATENCY_NS
from wavelens.analysis.timeline.work import Work
from wavelens.model.intervals import Integers
from wavelens.runtime.shaping import HIDDEN

SMALL_NS = 20_000
_SHORTEST_RUN = 3
_FEWEST_OCCURRENCES = 3
_MOST_RUNS = 20
_MOST_NAMES = 8
# These have library kernels that no compiler will merge with their neighbours.
_UNFUSABLE = {"GEMM", "attention", "convolution", "collective", "FFT", "sort and scan"}


@dataclass(frozen=True)
class KernelRun:
    """A sequence of small kernels that recurs."""

    # The labels and launch ids of its first few kernels, in one occurrence.
    kernels: list[str]
    launches: list[int] = field(metadata=HIDDEN)
    length: int
    count: int
    kernel_ns: int
    # Fusing can save all but the longest kernel, and the short gaps between.
    saving_ns: int


class _Runs(NamedTuple):
    """Every run of small kernels on one GPU."""

    # The rows of all their kernels in `Work`, and where each run starts among those.
    rows: Integers
    offsets: Integers
    counts: Integers
    # Equal for runs of the same kernels.
    contents: Integers


def _runs(work: Work, own: Stretch) -> _Runs:
    kernels = np.flatnonzero(work.codes >= 0)
    is_fusable = np.array([kernel.category not in _UNFUSABLE for kernel in work.kernels], bool)
    is_small = is_fusable[work.codes[kernels]] & ((work.ends - work.starts)[kernels] < SMALL_NS)
    firsts, stops = np.flatnonzero(np.diff(is_small, prepend=False, append=False)).reshape(-1, 2).T
    is_long = (stops - firsts >= _SHORTEST_RUN) & own.holds(work.starts[kernels[firsts]])
    firsts, counts = firsts[is_long], (stops - firsts)[is_long]
    offsets = np.cumsum(counts) - counts
    places = np.arange(counts.sum()) - np.repeat(offsets, counts)
    rows = kernels[np.repeat(firsts, counts) + places]
    hashes = np.random.default_rng(0).integers(2**62, size=len(work.kernels))
    return _Runs(rows, offsets, counts, np.add.reduceat(hashes[work.codes[rows]] * (2 * places + 1), offsets))


def absorbed_rows(work: Work) -> Integers:
    """Return the kernels that fusing would do away with: all but the longest of each recurring run."""
    rows, offsets, counts, contents = _runs(work, Stretch())
    _, which, occurrences = np.unique(contents, return_inverse=True, return_counts=True)
    is_absorbed, lengths = np.repeat(occurrences[which] >= _FEWEST_OCCURRENCES, counts), (work.ends - work.starts)[rows]
    longest = np.flatnonzero(lengths == np.repeat(np.maximum.reduceat(lengths, offsets), counts))
    is_absorbed[longest[np.searchsorted(longest, offsets)]] = False
    return rows[is_absorbed]


def small_kernel_runs(work: Work, own: Stretch) -> list[KernelRun]:
    """Return the runs with most to gain from fusing."""
    rows, offsets, counts, contents = _runs(work, own)
    lengths = work.ends - work.starts
    gaps = work.starts[rows] - np.roll(work.ends[rows], 1)
    gaps[offsets] = gaps[(gaps < 0) | (gaps >= LAUNCH_LATENCY_NS)] = 0
    kernel_ns = np.add.reduceat(lengths[rows], offsets)
    saving_ns = kernel_ns + np.add.reduceat(gaps, offsets) - np.maximum.reduceat(lengths[rows], offsets)
    _, examples, which, occurrences = np.unique(contents, return_index=True, return_inverse=True, return_counts=True)
    savings, totals = np.bincount(which, saving_ns), np.bincount(which, kernel_ns)
    ranked = np.argsort(-savings, kind="stable")
    runs = []
    for run in ranked[occurrences[ranked] >= _FEWEST_OCCURRENCES][:_MOST_RUNS]:
        first, length = offsets[examples[run]], int(counts[examples[run]])
        head = rows[first : first + min(_MOST_NAMES, length)]
        labels = [work.kernels[code].label for code in work.codes[head]]
        sums = int(occurrences[run]), int(totals[run]), int(savings[run])
        runs.append(KernelRun(labels, work.launches[head].tolist(), length, *sums))
    return runs


def merged_runs(runs: list[KernelRun]) -> list[KernelRun]:
    """Add up the same run on several GPUs, or in several segments."""
    merged: dict[tuple[object, ...], KernelRun] = {}
    for run in runs:
        key = (run.length, *run.kernels)
        if same := merged.get(key):
            kernel_ns, saving_ns = same.kernel_ns + run.kernel_ns, same.saving_ns + run.saving_ns
            run = replace(same, count=same.count + run.count, kernel_ns=kernel_ns, saving_ns=saving_ns)
        merged[key] = run
    return sorted(merged.values(), key=lambda run: -run.saving_ns)[:_MOST_RUNS]
