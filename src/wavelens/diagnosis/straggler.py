"""The rule about one worker that all the others wait for."""

from collections.abc import Iterator
from dataclasses import dataclass

from wavelens.analysis import subjects
from wavelens.analysis.figures import Analysis, figure
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.ranks.lateness import Excess, excess_of
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.ranks.summary import Communication, communication
from wavelens.analysis.replay.draft import Change
from wavelens.analysis.replay.fixes import FasterHost, ScaledWork
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.prediction import measured
from wavelens.analysis.replay.rank_waits import rank_waits
from wavelens.analysis.replay.recorded_part import LEAST_COVERED, covered_share
from wavelens.analysis.replay.workload import workload
from wavelens.analysis.segments.cuts import Stretch
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.idle import Idle, summed_idle
from wavelens.analysis.timeline.work import COMPUTE, COPIES, GpuId
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.absent_ranks import if_absent, short_ranks
from wavelens.diagnosis.finding import WARNING_FROM, Finding, NotChecked, Saving
from wavelens.diagnosis.host_straggler import host_straggler
from wavelens.diagnosis.savings import saving_if
from wavelens.runtime.shaping import Ranked
from wavelens.runtime.text import counted, duration, shortened

_LEAST_COST = 0.02
# With fewer, being last in most of them is as likely chance, or a profiler that started late.
_FEWEST_COLLECTIVES = 3
_MOST_GPUS, _NAME_WIDTH = 8, 100


@dataclass(frozen=True)
class _ClockOffset:
    rank: int | None
    device: int | None
    offset_ns: int | None


@dataclass(frozen=True)
class Straggler:
    gpu: GpuId
    # None if only collectives were recorded, since everything else would then pass for idle.
    doing: Excess | None
    saving: Saving | None
    arrives_last: bool


@figure
def straggler_of(analysis: Analysis) -> Straggler | None:
    """It arrives last at most collectives, or else it alone computes longer, as in a pipeline."""
    if host_threads(analysis):
        return None
    ranks, load = communication(analysis), workload(analysis)
    heavy = [load.gpus[at] for at in load.heavy] if load else []
    last = _usually_last(analysis, ranks) if ranks else None
    # A pipeline's first stage always comes last, though it may be no slower.
    suspects = [*heavy[:1] * (len(heavy) == 1), *([last] if last and last not in heavy else [])]
    found = (_fixed(analysis, gpu, arrives_last=gpu == last) for gpu in suspects)

    def is_notable(each: Straggler) -> bool:
        if each.saving and each.saving.percent >= WARNING_FROM:
            return True
        # A host that launches just in time hides the gain from the replay, but the peers still wait for this compute.
        extra_ns = each.doing.extra_compute_ns if each.doing and each.arrives_last and heavy == [each.gpu] else 0
        return 100 * extra_ns >= WARNING_FROM * max(1, measured(analysis).total_ns)

    return next(filter(is_notable, found), None)


def _fixed(analysis: Analysis, gpu: GpuId, *, arrives_last: bool) -> Straggler:
    time = timelines(analysis)
    peers = [each.gpu for each in time.gpus if each.gpu != gpu and each.gpu.run == gpu.run]
    doing = excess_of(analysis.database, time.gpus, gpu, peers) if time.total.compute_ns else None
    own = next(each.breakdown for each in time.gpus if each.gpu == gpu)
    # Once it is no longer last, its peers set the pace, so an instant host gains no more than one like theirs.
    changes: list[Change] = [FasterHost(gpu=gpu)] if not doing or doing.mostly != "compute" else []
    if doing:
        changes += [
            ScaledWork(COMPUTE, {gpu: 1 - max(0, doing.extra_compute_ns) / max(1, own.compute_ns)}),
            ScaledWork(COPIES, {gpu: 1 - max(0, doing.extra_copies_ns) / max(1, own.exposed_copies_ns)}),
        ]
    # The replay gains nothing once its own record has ended, nor before that of a peer begins.
    short = short_records(analysis.database.whole)
    gaining = Stretch(short.shared_by([gpu, *peers]).since, short.shared_by([gpu]).till)
    covered = covered_share(analysis, gaining)
    part = 1 / covered if covered >= LEAST_COVERED else 1
    saving = saving_if(analysis, f"{gpu.name} is as fast as its peers", *changes, part=part)
    return Straggler(gpu, doing, saving, arrives_last)


def _usually_last(analysis: Analysis, ranks: Communication) -> GpuId | None:
    if ranks.matched < _FEWEST_COLLECTIVES or not (latest := ranks.latest):
        return None
    is_usual = latest.waiting.times_last / latest.waiting.matched > max(0.5, 1.5 / latest.peers)
    return latest.waiting.gpu if is_usual and timelines(analysis).share(latest.cost_ns) > _LEAST_COST else None


def slow_host(analysis: Analysis) -> GpuId | None:
    """Return the straggler, if it is late because its GPU is idle."""
    found = straggler_of(analysis)
    return found.gpu if found and found.doing and found.doing.mostly == "idle" else None


@figure
def idle_of_peers(analysis: Analysis) -> Idle:
    """Return the idle time of the GPUs that neither are a straggler, nor mostly wait for other ranks."""
    late, waits, gpus = slow_host(analysis), rank_waits(analysis), timelines(analysis).gpus
    waiting = {
        each.gpu for each in gpus if each.gpu in waits and 2 * waits[each.gpu].on_host_ns > each.breakdown.idle_ns
    }
    return summed_idle([each.idle for each in gpus if each.gpu != late and each.gpu not in waiting])


def straggler(analysis: Analysis) -> Iterator[Finding | NotChecked]:
    yield from host_straggler(analysis) if host_threads(analysis) else ()
    if not (ranks := communication(analysis)):
        return
    if not (found := straggler_of(analysis)):
        if ranks.matched < _FEWEST_COLLECTIVES and not workload(analysis):
            yield NotChecked(_why_unmatched(analysis, ranks))
        elif len({len(thread.steps[0]) for thread in host_threads(analysis)}) > 1:
            yield NotChecked("the ranks recorded different numbers of steps; narrow to a step that all have")
        elif short := short_ranks(analysis):
            yield NotChecked(f"the time outside the shorter record of {short}; profile the same steps on all ranks")
        return
    gpu, doing = found.gpu, found.doing
    evidence: dict[str, object] = {"rank": gpu.rank, "host": gpu.host, "device": gpu.device}
    if found.arrives_last and (latest := ranks.latest):
        late = latest.waiting
        peers = [each for each in ranks.gpus if each is not late and each.gpu.run == gpu.run]
        title = (
            f"arrives last at {late.times_last:,} of {counted(late.matched, 'collective')}, "
            f"typically {duration(latest.median_lead_ns)} after the others"
        )
        evidence |= {
            "wait_ns": late.wait_ns,
            "last_percent": late.last_percent,
            "median_lateness_ns": latest.median_lead_ns,
            "others_mean_wait_ns": sum(each.wait_ns for each in peers) // len(peers),
        }
    else:
        title = "alone computes longer than its peers, which wait for it"
    offsets = (_ClockOffset(each.gpu.rank, each.gpu.device, each.clock_offset_ns) for each in ranks.gpus)
    furthest = Ranked.of(offsets, weight=lambda each: abs(each.offset_ns or 0)).first(_MOST_GPUS)
    among = if_absent(analysis, "it is the last of those present, and the gain is less sure")
    narrowing = {key: value for key, value in (("rank", gpu.rank), ("device", gpu.device)) if value is not None}
    shares_rank = gpu.rank is not None and sum(each.gpu.owner == gpu.owner for each in timelines(analysis).gpus) > 1
    name = f"device {gpu.device} of {gpu.name}" if shares_rank else gpu.name
    yield Finding(
        f"{name.capitalize()} {title}",
        evidence | {"doing": doing, "clock_offsets": furthest},
        _straggler_advice(doing, has_host_calls=bool(analysis.row_counts["host_calls"])) + among,
        follow_ups.call(analysis, "capture_diagnose", **narrowing),
        subject=subjects.Rank(gpu.rank, gpu.device),
        saving=found.saving,
    )


def _why_unmatched(analysis: Analysis, ranks: Communication) -> str:
    if analysis.scope.rank is not None or analysis.scope.device is not None:
        return "the report is narrowed to one rank or GPU"
    if not ranks.operations:
        return "no collective was recorded on a GPU, nor one of Gloo's in a job without GPUs, to line the ranks up"
    if not (job := outline(analysis)) or len(job.tracks) < 2:
        size = f" of {ranks.job.expected:,}" if ranks.job and ranks.job.expected > 1 else ""
        return f"the capture holds one rank{size}; put all the ranks' traces in a folder and open that"
    return f"under {_FEWEST_COLLECTIVES} collectives could be matched across ranks; record the same steps on all"


def _straggler_advice(doing: Excess | None, *, has_host_calls: bool) -> str:
    if not doing:
        return "Only collectives were recorded. Open a trace with all the kernels to see what it does meanwhile."
    extra = duration(doing.extra_ns)
    if doing.mostly == "compute":
        where = "".join(f", {duration(each.excess_ns)} of it in {each.label}" for each in doing.kernels[:1])
        return (
            f"It computes for {extra} longer than its peers{where}. If it has more work (longer sequences, a larger "
            "shard, busier experts), rebalance it; if the work is equal, check that GPU's clocks, power cap and "
            "temperature, and whether another process shares it."
        )
    host = doing.host
    where = (
        f", and its host spends {duration(host.excess_ns)} more in {shortened(host.name, _NAME_WIDTH)}" if host else ""
    )
    if doing.mostly == "copies":
        return (
            f"It copies for {extra} longer than its peers{where}. Pin its memory, and bind it to its GPU's NUMA node."
        )
    if not host and doing.late_start_ns > doing.extra_idle_ns / 2:
        return (
            f"It began {duration(doing.late_start_ns)} after its peers, for a reason from before the recording. "
            "Record several steps, with a barrier before the first, to see whether it stays behind and why."
        )
    idle = f"Its GPU sits idle for {extra} longer than its peers{where}."
    if host:
        return f"{idle} Speed that up, or move it out of the step if only this rank does it (logging, checkpoints)."
    if not has_host_calls:
        return f"{idle} Record host calls and markers too (rocprofv3 --runtime-trace) to see what its host does."
    return (
        f"{idle} No one call, operator or marker explains that: its host is slower all round, or busy in code that "
        "was not traced. Give it CPU cores of its own near its GPU, and record Python stacks (with_stack=True)."
    )
