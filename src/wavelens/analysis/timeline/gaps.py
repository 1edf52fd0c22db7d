"""Put every idle nanosecond of a GPU down to one cause.

A gap is read from its end. Once work has been launched, the host is not to blame for the rest of the gap. What comes
before that launch belongs to the thread that made it.
"""

from collections import Counter

import numpy as np

from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.segments.segment import Segment, in_segments
from wavelens.analysis.timeline.culprits import Cause, Pieces, Stretches, name_culprits
from wavelens.analysis.timeline.host import CallKind, HostThreads, picked
from wavelens.analysis.timeline.leads import lost_leads
from wavelens.analysis.timeline.records import GpuRecords, RankRecords, gpus_with_work
from wavelens.analysis.timeline.work import COPIES, GPU_KEY, NONE, Activity, GpuId, Work, in_capture
from wavelens.model.intervals import Integers, covered_before, intersection, merged

# Holistic Trace Analysis takes a shorter gap for the ordinary cost of a launch.
LAUNCH_LATENCY_NS = 30_000
# A kernel's first launch loads its code; a later one takes under a tenth of this.
_FIRST_LAUNCH_NS = 200_000
_FIRST_CALL_NS = 1_000_000
_FIRST_USE_FACTOR = 10
_NEVER = np.iinfo(np.int64).max


class Gaps:
    """One GPU's gaps. Those that the host is to blame for are cut into `named` pieces; the rest have no culprit."""

    def __init__(
        self, segment: Segment, rank: RankRecords, gpu: GpuRecords, activity: Activity, steady_ns: int
    ) -> None:
        host, launches, self.own = rank.host, gpu.launches, gpu.own
        self.activity, self.host, self.steady_ns = activity, host, steady_ns
        work, calls = activity.everything, host.calls
        self.starts, self.ends, nexts = _gaps(activity)
        is_first_use = _first_uses(segment, work, host, launches)
        host_ends = _host_ends(rank, gpu, self.starts, self.ends, nexts)
        is_queued, is_early = host_ends == self.starts, self.starts < steady_ns
        is_long = ~is_queued & (self.ends - self.starts >= LAUNCH_LATENCY_NS)
        long = np.flatnonzero(is_long)
        is_start_up = is_early[long] | _precedes_first_use(segment, work, nexts[long], (self.ends - self.starts)[long])
        is_early[long] = is_start_up
        drains, lost_ns = lost_leads(rank, gpu, self.starts, (host_ends - self.starts) * ~is_early, steady_ns)

        threads = np.append(picked(calls.threads, launches), NONE) if len(calls) else np.full(1, NONE)
        following, preceding = (threads.take(nexts[long] - back, mode="wrap") for back in (0, 1))
        starts = self.starts[long]
        stretches = Stretches(
            starts, host_ends[long], following, preceding, is_start_up, drains[long], starts + lost_ns[long]
        )
        short = np.flatnonzero(~is_long & (lost_ns > 0))
        self.named = Pieces.joined(
            name_culprits(stretches, host, is_first_use, rank.is_blocking),
            Pieces.after_calls(self.starts[short], self.ends[short], drains[short], host),
        )

        # What is left of each gap once its named pieces are taken out.
        self._unnamed_starts = self.starts.copy()
        self._unnamed_starts[long], self._unnamed_starts[short] = host_ends[long], self.ends[short]
        self._unnamed_causes = np.full(len(is_queued), Cause.LAUNCH_LATENCY.code, np.int8)
        self._unnamed_causes[is_early] = Cause.START_UP.code
        self._unnamed_causes[is_queued | is_long] = Cause.QUEUED.code
        # The idle time that is paid once, and the host calls that are.
        is_once = self.named.causes == Cause.START_UP.code
        self.start_up = merged(self.named.starts[is_once], self.named.ends[is_once])
        self.is_paid_once = is_first_use | (
            covered_before(*self.start_up, calls.ends) > covered_before(*self.start_up, calls.starts)
        )
        # The gaps in the margins were needed only to explain the others.
        own = slice(*np.searchsorted(self.starts, self.own))
        self.starts, self.ends = self.starts[own], self.ends[own]
        self._unnamed_starts, self._unnamed_causes = self._unnamed_starts[own], self._unnamed_causes[own]
        self.named = self.named.select(self.own.holds(self.named.starts))

    @property
    def longest(self) -> tuple[int, int] | None:
        """The start and length of the longest gap with nothing launched, less start-up."""
        owners = np.searchsorted(self.starts, self.named.starts, side="right") - 1
        lengths = np.bincount(
            owners, (self.named.ends - self.named.starts) * (self.named.causes != Cause.START_UP.code)
        )
        return (int(self.starts[lengths.argmax()]), int(lengths.max())) if lengths.any() else None

    def unnamed_ns(self) -> Counter[Cause]:
        lengths = self.ends - self._unnamed_starts
        return Counter({cause: int(lengths.sum(where=self._unnamed_causes == cause.code)) for cause in Cause})

    def pieces(self) -> Pieces:
        """Return all the idle time, in order."""
        kept = self.ends > self._unnamed_starts
        unnamed = Pieces.without_culprits(self._unnamed_starts[kept], self.ends[kept], self._unnamed_causes[kept])
        pieces = Pieces.joined(self.named, unnamed)
        return pieces.select(np.argsort(pieces.starts, kind="stable"))


def _gaps(activity: Activity) -> tuple[Integers, Integers, Integers]:
    """Return each gap's start and end, and the row of the work that ends it, which can be one past the last."""
    work = activity.everything
    reach = np.append(activity.window_starts[0], np.maximum.accumulate(work.ends))
    resumes = np.append(work.starts, activity.window_ends[-1])
    nexts = np.flatnonzero(resumes > reach)
    starts, ends, owners = intersection(reach[nexts], resumes[nexts], activity.window_starts, activity.window_ends)
    return starts, ends, nexts[owners]


def _host_ends(rank: RankRecords, gpu: GpuRecords, starts: Integers, ends: Integers, nexts: Integers) -> Integers:
    """For each gap, return until when the host is to blame."""
    if not len(rank.host.calls):
        return ends
    waiting_from = np.append(_waiting_from(gpu.work, rank.host, gpu.launches, rank.is_blocking), _NEVER)[nexts]
    host_ends = np.where(waiting_from <= starts, starts, ends)
    return np.maximum(np.where(host_ends - waiting_from >= LAUNCH_LATENCY_NS, waiting_from, host_ends), starts)


def _waiting_from(work: Work, host: HostThreads, launches: Integers, is_blocking: np.ndarray) -> Integers:
    """For each row of work, return when it or any later row had been handed to the GPU."""
    handed = picked(host.calls.ends, launches, _NEVER)
    # A blocking copy is handed over as its call starts, and the call then waits behind whatever the GPU has to do.
    called = picked(host.calls.starts, launches, _NEVER)
    was_behind = called < np.append(0, np.maximum.accumulate(work.ends)[:-1])
    is_blocking_copy = (work.kinds == COPIES) & picked(is_blocking, launches, False).astype(bool)
    handed = np.where(is_blocking_copy & was_behind, called, handed)
    return np.minimum.accumulate(handed[::-1])[::-1]


def _first_uses(segment: Segment, work: Work, host: HostThreads, launches: Integers) -> np.ndarray:
    """For each host call, whether it paid a cost that is paid once."""
    calls, kinds = host.calls, host.call_kinds
    if not len(calls.ids):
        return np.zeros(0, bool)
    lengths = calls.ends - calls.starts
    is_first = host.is_first_call & (lengths > _FIRST_CALL_NS) & (kinds == CallKind.OTHER)
    is_first[is_first] = _are_outermost(segment, calls.starts[is_first])
    _, firsts = np.unique(work.codes, return_index=True)
    firsts = firsts[picked((lengths > _FIRST_LAUNCH_NS) & (kinds == CallKind.LAUNCH), launches[firsts], False) > 0]
    is_first[launches[firsts[_are_outermost(segment, work.starts[firsts])]]] = True
    return np.asarray(is_first | (kinds == CallKind.SETUP))


def _are_outermost(segment: Segment, starts: Integers, *, last: bool = False) -> np.ndarray:
    """Of calls or kernels that are the first of their name in a segment, or the last, tell which are so overall."""
    if not segment.cut or not len(starts):
        return np.ones(len(starts), bool)
    groups = (("dispatches", f"{', '.join(GPU_KEY)}, kernel"), ("host_calls", "run, rank, host, name"))
    query = " UNION ALL ".join(
        f"SELECT min(start_ns), max(start_ns) FROM {table} WHERE start_ns <= end_ns GROUP BY {key}"
        for table, key in groups
    )
    return np.isin(starts, [row[last] for row in in_capture(segment.database, query)])


def _precedes_first_use(segment: Segment, work: Work, nexts: Integers, lengths: Integers) -> np.ndarray:
    """Which gaps compiled or loaded a kernel: they come before its first run, and dwarf those before its others.

    In a marked step the kernel must also run in a later one, since nothing else shows that the gap does not recur.
    """
    codes = np.where(nexts < len(work.codes), work.codes.take(nexts, mode="clip"), NONE)
    found = (lengths > _FIRST_CALL_NS) & (codes >= 0)
    if found.any():
        distinct, firsts = np.unique(work.codes, return_index=True)
        lasts = len(work.codes) - 1 - np.unique(work.codes[::-1], return_index=True)[1]
        runs_again = np.where(work.steps[firsts] == NONE, firsts < lasts, work.steps[firsts] != work.steps[lasts])
        runs_again |= ~_are_outermost(segment, work.starts[lasts], last=True)
        which = np.searchsorted(distinct, codes)
        is_first = firsts[which] == nexts
        longest_later = np.zeros(len(distinct), np.int64)
        np.maximum.at(longest_later, which[~is_first], lengths[~is_first])
        found &= is_first & runs_again[which] & (lengths > _FIRST_USE_FACTOR * longest_later[which])
        found[found] = _are_outermost(segment, work.starts[nexts[found]])
        if segment.cut and found.any():
            found[found] = lengths[found] > _FIRST_USE_FACTOR * _longest_later(segment.analysis)[work.gpu][codes[found]]
    return np.asarray(found)


@figure
def _longest_later(analysis: Analysis) -> dict[GpuId, Integers]:
    """For each GPU and kernel, return the longest gap in any segment before a run that is not its first."""
    longest: dict[GpuId, Integers] = {}

    def add(segment: Segment) -> None:
        for rank, gpu, activity in gpus_with_work(segment):
            work, (starts, ends, nexts) = gpu.work, _gaps(activity)
            codes = picked(work.codes, nexts)
            kept = (codes >= 0) & gpu.own.holds(starts) & (ends - starts >= LAUNCH_LATENCY_NS)
            kept &= _host_ends(rank, gpu, starts, ends, nexts) > starts
            kept[kept] = ~_are_outermost(segment, work.starts[nexts[kept]])
            own = longest.setdefault(work.gpu, np.zeros(len(work.kernels), np.int64))
            np.maximum.at(own, codes[kept], (ends - starts)[kept])

    in_segments(analysis, add)
    return longest
