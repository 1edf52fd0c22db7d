"""What a late GPU spent its time on that its peers did not."""

from dataclasses import dataclass, field
from statistics import fmean, median

from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.timeline.gpus import GpuTime
from wavelens.analysis.timeline.work import GpuId
from wavelens.model.categories import COLLECTIVE
from wavelens.model.database import Database, matching
from wavelens.runtime.shaping import OPTIONAL

_MOST_LISTED = 3
# Of nested ranges, the innermost that holds this much of the excess is the one to name.
_NEARLY_ALL = 0.8
# Something on the host that accounts for less of the delay is not its cause.
_EXPLAINING = 0.25
# A peer that goes on for this share of the span after the late GPU has ended does other work, such as evaluating.
_LONGER = 0.1


@dataclass(frozen=True)
class KernelExcess:
    label: str
    own_ns: int
    excess_ns: int


@dataclass(frozen=True)
class HostExcess:
    name: str
    kind: str
    own_ns: int
    excess_ns: int


@dataclass(frozen=True)
class Excess:
    """How much more time a late GPU spends than its median peer. A late start counts as idle."""

    # compute, copies or idle.
    mostly: str
    extra_compute_ns: int
    extra_copies_ns: int
    extra_idle_ns: int
    late_start_ns: int
    kernels: list[KernelExcess] = field(default_factory=list, metadata=OPTIONAL)
    host: HostExcess | None = field(default=None, metadata=OPTIONAL)

    @property
    def extra_ns(self) -> int:
        return max(self.extra_compute_ns, self.extra_copies_ns, self.extra_idle_ns)


def excess_of(database: Database, gpus: list[GpuTime], late: GpuId, peers: list[GpuId]) -> Excess:
    breakdowns, lengths = {each.gpu: each.breakdown for each in gpus}, _relative_lengths(database, gpus, late, peers)
    compared = [peer for peer in peers if lengths[peer] == 1] or peers

    def excess(part: str) -> int:
        usual = median(getattr(breakdowns[peer], part) / lengths[peer] for peer in compared)
        return int(getattr(breakdowns[late], part) - usual)

    # Those of length 1 end together, so a shorter span is a later start.
    late_start_ns = max(0, -excess("span_ns"))
    parts = (excess("compute_ns"), excess("exposed_copies_ns"), excess("idle_ns") + late_start_ns)
    mostly = ("compute", "copies", "idle")[parts.index(max(parts))]
    if mostly == "compute":
        return Excess(mostly, *parts, late_start_ns, kernels=_excess_kernels(database, late, sum(lengths.values())))
    host = _excess_on_host(database, late, fmean(lengths.values()))
    return Excess(
        mostly, *parts, late_start_ns, host=host if host and host.excess_ns >= _EXPLAINING * max(parts) else None
    )


def _relative_lengths(database: Database, gpus: list[GpuTime], late: GpuId, peers: list[GpuId]) -> dict[GpuId, float]:
    """Return 1 for a peer that covers the same part of the job, and else its span over the late GPU's."""
    short, spans = short_records(database.whole), {each.gpu: max(1, each.breakdown.span_ns) for each in gpus}
    ends = {each.gpu: each.start_ns + spans[each.gpu] - short.offset_ns(each.gpu) for each in gpus}

    def is_alike(peer: GpuId) -> bool:
        are_aligned = {late.owner, peer.owner} <= short.offsets_ns.keys()
        goes_on = are_aligned and ends[peer] - ends[late] > _LONGER * spans[late]
        return not goes_on and not {late, peer} & short.stretches.keys()

    return {peer: 1 if is_alike(peer) else spans[peer] / spans[late] for peer in peers}


def _excess_kernels(database: Database, late: GpuId, peer_count: float) -> list[KernelExcess]:
    return database.records(
        KernelExcess,
        f"""SELECT label, {_against_others(f"coalesce({late.condition}, false)", peer_count)}
            FROM dispatches JOIN kernels USING (kernel) WHERE run = {late.run} AND category <> '{COLLECTIVE}'
            GROUP BY label HAVING excess_ns > 0 ORDER BY excess_ns DESC, label LIMIT {_MOST_LISTED}""",
    )


def _excess_on_host(database: Database, late: GpuId, peer_length: float) -> HostExcess | None:
    """Find the host call, operator, marker or Python frame in which its process outdid the mean of the others."""
    process = "run, host, rank, pid"
    processes = database.tuples(
        f"""SELECT pid, bool_or({late.condition}) AS is_late FROM dispatches
            WHERE run = {late.run} AND launch_id IS NOT NULL GROUP BY {process} ORDER BY is_late DESC NULLS LAST, pid"""
    )
    if len(processes) < 2 or not processes[0][1]:
        return None
    is_own = f"coalesce({late.owner.condition} AND {matching({'pid': processes[0][0]})}, false)"
    ranges = "ranges"
    if database.is_narrowed or peer_length != 1:
        bounds = (
            f"SELECT hash({process}) AS key, min(start_ns) AS since, max(end_ns) AS till FROM host_calls GROUP BY 1"
        )
        ranges = f"ranges SEMI JOIN ({bounds}) ON hash({process}) = key AND start_ns < till AND end_ns > since"
    rows = database.records(
        HostExcess,
        f"""SELECT name, kind, {_against_others(is_own, (len(processes) - 1) * peer_length)}
            FROM (SELECT name, kind, duration_ns, {process} FROM {ranges} WHERE id NOT IN (SELECT id FROM steps)
                  UNION ALL SELECT name, 'call', duration_ns, {process} FROM host_calls)
            WHERE run = {late.run} GROUP BY name, kind HAVING excess_ns > 0
            QUALIFY excess_ns >= {_NEARLY_ALL} * max(excess_ns) OVER () ORDER BY own_ns, name LIMIT 1""",
    )
    return rows[0] if rows else None


def _against_others(is_own: str, others: float) -> str:
    return (
        f"coalesce(sum(duration_ns) FILTER ({is_own}), 0) AS own_ns, "
        f"own_ns - floor(coalesce(sum(duration_ns) FILTER (NOT {is_own}), 0) / {others})::BIGINT AS excess_ns"
    )
