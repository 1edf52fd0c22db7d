"""The rule about collectives that compute does not hide."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from wavelens.analysis import subjects
from wavelens.analysis.figures import Analysis
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.operators.totals import operator_totals
from wavelens.analysis.ranks.meetings import all_meetings
from wavelens.analysis.ranks.summary import Communication, communication
from wavelens.analysis.replay.critical_path import Part, critical_path
from wavelens.analysis.replay.fixes import Hidden
from wavelens.analysis.replay.rank_waits import rank_waits
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.work import COMMUNICATION
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.absent_ranks import if_absent
from wavelens.diagnosis.finding import Finding, NotChecked
from wavelens.diagnosis.imbalance import explains_waiting
from wavelens.diagnosis.savings import saving_across_ranks, saving_if
from wavelens.diagnosis.straggler import straggler_of
from wavelens.diagnosis.wording import NEXT_LIMIT
from wavelens.runtime.text import duration, some_of

# TraceLens's and nsys-ai's thresholds.
_EXPOSED_SHARE, _GOOD_OVERLAP = 0.05, 0.7
# Gloo's threads share the cores with the program, so on a busy machine a smaller share can be chance.
_GLOO_PERCENT = 50
# Under this, a collective's time is mostly latency.
_SMALL_MESSAGE_BYTES = 1 << 20
_MOST_OPERATIONS, _MOST_GPUS = 2, 8
_BY_MARKER = """SELECT marker, operator, count(*) AS calls, sum(duration_ns) AS ns, median(message_bytes) AS bytes
                FROM dispatches JOIN kernels USING (kernel) WHERE category = 'collective'
                GROUP BY ALL ORDER BY ns DESC"""
_FOR_GRADIENTS = (
    "For gradients, start it earlier in the backward pass (DDP's bucket_cap_mb), reduce in bf16, or accumulate under "
    "no_sync()."
)
_FOR_INFERENCE = (
    "In tensor-parallel inference the next layer needs its result, so lower the tensor-parallel size or use a custom "
    "all-reduce."
)
_HOW_TO_HIDE = {
    "all_reduce": f"{_FOR_GRADIENTS} {_FOR_INFERENCE}",
    "all_gather": "Prefetch the next layer's parameters (FSDP's forward_prefetch and backward_prefetch), or shard "
    "within a node only (HYBRID_SHARD).",
    "reduce_scatter": "Overlap it with the backward pass (FSDP's backward_prefetch), or reduce in bf16.",
    "all_to_all": "Start it earlier and do independent work before waiting for it, or pipeline it in chunks.",
}
_CONNECTING = "in which ranks connect and wait for each other to begin. That is paid once."
_INCLUDES_WAITING = (
    "This includes waiting for other ranks, which no overlap would cure; only all their traces together can tell it "
    "from transfer."
)
_MAY_BE_WAITING = (
    "That may be waiting too, so the saving is an upper bound: record with a PyTorch that names groups and peers."
)
_MOSTLY_UNMATCHED = 0.5
_HIDE_ANY = "Run the transfers on a stream of their own, and wait only where the result is needed."


def exposed_communication(analysis: Analysis) -> Iterator[Finding | NotChecked]:
    time, ranks = timelines(analysis), communication(analysis)
    if ranks and host_threads(analysis):
        yield from _on_host(analysis, ranks)
        return
    exposed_ns, start_up_ns = time.total.exposed_communication_ns, time.start_up_communication_ns
    if time.share(exposed_ns) <= _EXPOSED_SHARE or not ranks or not ranks.operations:
        return
    if not time.total.compute_ns:
        yield NotChecked("only collectives were recorded, and nothing that could hide them")
        return
    overlap, waits = 1 - exposed_ns / time.total.communication_ns, rank_waits(analysis).values()
    waiting_ns = min(exposed_ns, sum(each.in_kernels_ns for each in waits))
    aside = f" ({time.share(start_up_ns):.0%} in start-up)" * (time.share(start_up_ns) > _EXPOSED_SHARE)
    finding = Finding(
        f"Collectives hold up the GPU for {time.share(exposed_ns):.1%} of the time{aside}; "
        f"compute hides {overlap:.1%} of them",
        {
            "exposed_ns": exposed_ns,
            "start_up_ns": start_up_ns,
            "exposed_wait_ns": waiting_ns if waits else None,
            "overlap_percent": 100 * overlap,
            "operations": ranks.operations[:_MOST_OPERATIONS],
        },
        f"{duration(start_up_ns)} of it is start-up, {_CONNECTING}",
        follow_ups.sql(analysis, _BY_MARKER),
        subject=subjects.Rank(),
        saving=saving_across_ranks(analysis, "the transfers are hidden behind compute", Hidden(COMMUNICATION)),
    )
    is_explained = straggler_of(analysis) or explains_waiting(analysis)
    waiting = (
        f"{waiting_ns / exposed_ns:.0%} of that is waiting for the last rank to arrive, which neither overlap nor a "
        "faster network would shorten."
    )
    stake = 100 * time.share(exposed_ns - start_up_ns)
    if exposed_ns - start_up_ns <= _EXPOSED_SHARE * time.steady_ns:
        yield replace(finding, severity="info")
    elif is_explained and time.share(exposed_ns - waiting_ns) <= _EXPOSED_SHARE:
        yield replace(finding, advice=f"{waiting} Another finding says why.", saving=None, stake_percent=stake)
    elif not is_explained and 2 * waiting_ns > exposed_ns:
        advice = f"{waiting} {_even_out(ranks)}" + if_absent(analysis, "the slowest may not be among those named")
        yield replace(finding, advice=advice, saving=None, stake_percent=stake, severity="warning")
    else:
        advice = " ".join(_transfer_advice(analysis, ranks, exposed_ns - waiting_ns, overlap))
        if finding.saving and 2 * finding.saving.percent < 100 * time.share(exposed_ns - start_up_ns - waiting_ns):
            advice += f" {NEXT_LIMIT}"
        yield replace(finding, advice=f"{waiting} {advice}" if 10 * waiting_ns > exposed_ns else advice)


def _on_host(analysis: Analysis, ranks: Communication) -> Iterator[Finding]:
    """In a job with no GPU work, the critical path says how long Gloo's collectives hold it up."""
    part = next((each for each in critical_path(analysis).parts if each.name == Part.COMMUNICATION), None)
    if not part or (part.percent or 0) <= _GLOO_PERCENT:
        return
    advice = (
        "Send less: a narrower type, or more work between collectives (a larger batch, gradient accumulation under "
        "no_sync()). Check that GLOO_SOCKET_IFNAME names the fastest network."
    )
    yield Finding(
        f"Gloo's collectives hold up the host for {part.percent:.1f}% of the time",
        {"exposed_ns": part.ns, "operations": ranks.operations[:_MOST_OPERATIONS]},
        f"{_INCLUDES_WAITING} {advice}" if ranks.missing_count or not ranks.matched else advice,
        follow_ups.call(analysis, "capture_whatif", scale=["gloo:=0.5"]),
        subject=subjects.Rank(),
        saving=saving_if(analysis, "the transfers take no time", Hidden(COMMUNICATION)),
    )


def _even_out(ranks: Communication) -> str:
    """Several slow hosts, as on one bad node, hide one another from the straggler rule."""
    waits_ns = {gpu.gpu: gpu.wait_ns / gpu.matched for gpu in ranks.gpus if gpu.matched}
    usual_ns = median(waits_ns.values()) if waits_ns else 0
    late = [gpu.name for gpu, ns in waits_ns.items() if ns < usual_ns / 2]
    advice = "Even out the ranks first: equal work for each, and no host stalls or syncs between collectives."
    return advice + f" Start with what waits least: {some_of(late, _MOST_GPUS)}." * bool(late)


def _transfer_advice(analysis: Analysis, ranks: Communication, exposed_ns: int, overlap: float) -> Iterator[str]:
    largest, total = ranks.operations[0], timelines(analysis).total
    caveat = if_absent(analysis, "waiting may pass for transfer: rule out a straggler first, with all the traces")
    if not rank_waits(analysis):
        yield _INCLUDES_WAITING
    elif caveat:
        yield caveat.lstrip()
    elif (unmatched := _unmatched_share(analysis)) > _MOSTLY_UNMATCHED:
        yield f"{unmatched:.0%} of their time could not be matched across ranks. {_MAY_BE_WAITING}"
    spare_compute_ns = total.compute_ns - (total.communication_ns - total.exposed_communication_ns)
    if spare_compute_ns < exposed_ns / 2:
        yield (
            f"Only {duration(spare_compute_ns)} of compute is left to hide it behind, so overlap cannot cure it. Give "
            "each GPU more work between collectives (a larger batch, gradient accumulation), or use fewer GPUs."
        )
    elif overlap < _GOOD_OVERLAP:
        yield _how_to_hide(analysis, largest.operation)
    else:
        yield "Overlap is already good, so send less: a narrower type, or more work between collectives."
    if largest.median_bytes and largest.median_bytes < _SMALL_MESSAGE_BYTES:
        yield f"Its messages are small ({largest.median_bytes:,} bytes), so latency rules: merge them."
    elif largest.bus_gb_per_s:
        floor = "" if largest.wait_ns is not None and not caveat else "at least "
        yield (
            f"Its bus bandwidth is {floor}{largest.bus_gb_per_s:,.1f} GB/s; if rccl-tests or nccl-tests reach much "
            "more at that size, check the transport with NCCL_DEBUG=INFO."
        )


def _unmatched_share(analysis: Analysis) -> float:
    meetings = all_meetings(analysis.database.whole)
    return float(meetings.transfers[~meetings.is_matched].sum() / max(1, meetings.transfers.sum())) if meetings else 0


def _how_to_hide(analysis: Analysis, operation: str) -> str:
    if operation not in _HOW_TO_HIDE:
        return _HIDE_ANY
    is_training = any("backward" in row.name.lower() for row in operator_totals(analysis).operators)
    advice = _FOR_GRADIENTS if operation == "all_reduce" and is_training else _HOW_TO_HIDE[operation]
    return f"Most is {operation}. {advice}"
