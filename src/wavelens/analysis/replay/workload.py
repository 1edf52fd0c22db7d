"""How the GPUs of one job, or else its ranks, share its compute, step by step."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.host.shares import input_elements
from wavelens.analysis.host.threads import HostThread, host_threads, overlap_ns
from wavelens.analysis.ranks.collectives import all_collectives
from wavelens.analysis.ranks.short_records import ShortRecords, short_records
from wavelens.analysis.replay.outline import TrackOutline, outline
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.coverage import busy_ns
from wavelens.analysis.timeline.steady import steady_states
from wavelens.analysis.timeline.work import COMPUTE, GpuId
from wavelens.model.intervals import Integers

# GPUs have more work if they compute this much longer than all the rest, and are the slowest in this share of steps.
_LEAST_EXCESS, _NEARLY_ALWAYS = 0.03, 0.75
_FEWEST_SHARED_STEPS = 3


@dataclass(frozen=True)
class Workload:
    gpus: list[GpuId]
    # A row for each GPU, and a column for each step.
    compute_ns: Integers
    # On the host, where times are noisy: the same figures for the size of the operators' inputs, if it was recorded.
    inputs: "Workload | None" = None

    @property
    def work(self) -> Integers:
        """The best measure that there is of each one's work in each step."""
        return (self.inputs or self).compute_ns

    @property
    def totals_ns(self) -> Integers:
        return np.asarray(self.compute_ns.sum(axis=1))

    @property
    def heavy(self) -> list[int]:
        """The GPUs that have more work than the others in nearly every step, the most first."""
        order = np.argsort(-self.totals_ns, kind="stable")
        drops = -np.diff(self.totals_ns[order])
        heavy, light = np.split(order, [drops.argmax() + 1])
        if drops.max() <= _LEAST_EXCESS * self.totals_ns[light[0]]:
            return []
        is_slowest = np.isin(self.compute_ns.argmax(axis=0), heavy)
        is_slowest &= self.compute_ns[heavy].min(axis=0) > np.median(self.compute_ns[light], axis=0)
        return heavy.tolist() if is_slowest.mean() >= _NEARLY_ALWAYS else []

    @property
    def is_even(self) -> bool:
        """All have about the same work in every step."""
        return bool((np.ptp(self.compute_ns, axis=0) <= _LEAST_EXCESS * self.compute_ns.mean(axis=0)).all())

    @property
    def variation(self) -> float:
        """How much longer than the mean GPU the slowest of a step computes, apart from differences that last."""
        return float(self._relative.max(axis=0).sum() / max(self._relative.mean(axis=0).sum(), 1e-9) - 1)

    @property
    def slowest(self) -> list[int]:
        """For each step, the GPU that was furthest above its own mean."""
        return list(self._relative.argmax(axis=0).tolist())

    @property
    def _relative(self) -> np.ndarray:
        return np.asarray(self.compute_ns / np.maximum(self.compute_ns.mean(axis=1, keepdims=True), 1))


@figure
def workload(analysis: Analysis) -> Workload | None:
    """Return None unless several GPUs or ranks of one run compute and communicate."""
    if threads := host_threads(analysis):
        return _on_host(analysis, threads)
    if not (job := outline(analysis)):
        return None
    communicating = set(found.gpus) if (found := all_collectives(analysis.database.whole)) else set()
    by_run: defaultdict[int, dict[GpuId, TrackOutline]] = defaultdict(dict)
    for gpu, track in job.gpus.items():
        if job.meets_on_host or gpu in communicating:
            by_run[gpu.run][gpu] = track
    some = _recorded_by_all(short_records(analysis.database.whole), max(by_run.values(), key=len, default={}))
    if len(some) < 2:
        return None
    bounds = {gpu: (track.step_starts, track.step_stops) for gpu, track in some.items()}
    if len(counts := {len(starts) for starts, _ in bounds.values()}) > 1 or 0 in counts:
        bounds = _between_collectives(analysis, some)
    rows = np.array(list(busy_ns(analysis, bounds, COMPUTE).values()))
    return Workload(list(some), rows) if rows.any() else None


def _recorded_by_all(short: ShortRecords, tracks: dict[GpuId, TrackOutline]) -> dict[GpuId, TrackOutline]:
    """Keep the steps that all recorded whole, and leave out a GPU that would leave too few."""

    def steps_in(gpu: GpuId, stretch: Stretch) -> Integers:
        track, offset_ns = tracks[gpu], short.offset_ns(gpu)
        return np.flatnonzero(
            (track.step_starts - offset_ns > stretch.since) & (track.step_stops - offset_ns < stretch.till)
        )

    needed = np.clip(max((len(track.step_starts) for track in tracks.values()), default=0), 1, _FEWEST_SHARED_STEPS)
    whole = {gpu: track for gpu, track in tracks.items() if gpu not in short.stretches}
    usable = [gpu for gpu in tracks if gpu in whole or len(steps_in(gpu, short.stretches[gpu])) >= needed]
    if len(usable) == len(whole):
        return whole
    shared = short.shared_by(usable)
    steps = {gpu: steps_in(gpu, shared) for gpu in usable}
    if (count := min(map(len, steps.values()))) < needed:
        return whole
    return {gpu: tracks[gpu].with_steps(rows[:count]) for gpu, rows in steps.items()}


def _on_host(analysis: Analysis, threads: list[HostThread]) -> Workload | None:
    shapes = {(thread.host.rank.run, len(thread.steps[0])) for thread in threads}
    if len(threads) < 2 or len(shapes) > 1 or not any(len(thread.waits[0]) for thread in threads):
        return None
    ids, sizes = [thread.id for thread in threads], input_elements(analysis, threads)
    times = np.array([overlap_ns(thread.computing, *thread.steps) for thread in threads])
    return Workload(ids, times, None if sizes is None else Workload(ids, sizes)) if times.any() else None


def _between_collectives(analysis: Analysis, some: dict[GpuId, TrackOutline]) -> dict[GpuId, tuple[Integers, Integers]]:
    """Without steps that all share, the collectives cut the run if all have as many.

    Otherwise each gives as many marked steps as all have, or the whole run is one step.
    """
    found = all_collectives(analysis.database)
    cuts = {gpu: found.ends[found.rows_of(at)] for at, gpu in enumerate(found.gpus)} if found else {}
    if len(counts := {len(cuts.get(gpu, ())) for gpu in some}) > 1 or 0 in counts:
        fewest = min(0 if steady_states(analysis)[gpu].loop else len(track.step_starts) for gpu, track in some.items())
        if fewest >= _FEWEST_SHARED_STEPS:
            return {gpu: (track.step_starts[:fewest], track.step_stops[:fewest]) for gpu, track in some.items()}
        cuts = {gpu: np.array([track.end_ns]) for gpu, track in some.items()}
    return {gpu: (np.append(track.start_ns, cuts[gpu][:-1]), cuts[gpu]) for gpu, track in some.items()}
