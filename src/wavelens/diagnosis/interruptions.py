"""Rules about what interrupts a steady loop: garbage collection, compilation, graph breaks, and steps that grow."""

from collections.abc import Iterator

from wavelens.analysis import subjects
from wavelens.analysis.figures import Analysis
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.replay.drift import drift_of
from wavelens.analysis.replay.fixes import NoChore
from wavelens.analysis.replay.interruptions import Pauses, graph_breaks_of, most_recompilations, pauses_for
from wavelens.analysis.timeline.callers import callers_of
from wavelens.analysis.timeline.range_names import Chore
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.finding import Finding
from wavelens.diagnosis.savings import percent_of_run, saving_if
from wavelens.diagnosis.wording import brief
from wavelens.runtime.text import counted, duration

# With no GPU to hide them, all collections cost something. They are a fault from this percentage of the run.
_ON_HOST_FROM = 10


def _where(pauses: Pauses) -> str:
    return f", in {brief(pauses.function, 70)}" if pauses.function else ""


def _longest(pauses: Pauses) -> subjects.TimeRange:
    return subjects.TimeRange(pauses.longest_at_ns, pauses.longest_at_ns + pauses.longest_ns)


def garbage_collection(analysis: Analysis) -> Iterator[Finding]:
    if pauses := pauses_for(analysis, Chore.GARBAGE_COLLECTION):
        saving = saving_if(analysis, "no garbage is collected", NoChore(Chore.GARBAGE_COLLECTION))
        is_slight = saving and host_threads(analysis) and saving.real_percent < _ON_HOST_FROM
        yield Finding(
            f"Python's garbage collector stops the host {counted(pauses.count, 'time')}, "
            f"for up to {duration(pauses.longest_ns)}{_where(pauses)}",
            vars(pauses) | {"callers": callers_of(analysis, pauses.function)},
            "Call gc.freeze() after set-up, or gc.disable() and collect every few hundred steps. In a job with several "
            "ranks, let all collect at the same step, since each pause stops them all.",
            follow_ups.call(analysis, "capture_diagnose", **_window(pauses)),
            subject=_longest(pauses),
            saving=saving,
            severity="info" if is_slight else None,
        )


def recompilation(analysis: Analysis) -> Iterator[Finding]:
    if pauses := pauses_for(analysis, Chore.COMPILING):
        again = most_recompilations(analysis)
        yield Finding(
            f"Code is {'recompiled' if again else 'compiled'} {counted(pauses.count, 'time')} during the run, "
            f"for {duration(pauses.total_ns)} in all{_where(pauses)}",
            vars(pauses)
            | {"callers": callers_of(analysis, pauses.function), "most_recompilations_of_a_frame": again or None},
            "Warm up with every shape first. If it recurs, TORCH_LOGS=recompiles names the guard that failed: pad to a "
            "few fixed shapes, or mark the dimension that varies (torch._dynamo.mark_dynamic).",
            follow_ups.call(analysis, "capture_diagnose", **_window(pauses)),
            subject=_longest(pauses),
            saving=saving_if(analysis, "nothing is compiled after the warm-up", NoChore(Chore.COMPILING)),
        )


def _window(pauses: Pauses) -> dict[str, int]:
    """The longest pause, with as much again on each side."""
    return {
        "startNs": max(0, pauses.longest_at_ns - pauses.longest_ns),
        "endNs": pauses.longest_at_ns + 2 * pauses.longest_ns,
    }


def graph_breaks(analysis: Analysis) -> Iterator[Finding]:
    breaks = graph_breaks_of(analysis)
    resumed = breaks.regions
    lines = sorted(f"{brief(file, 50)}:{line}, in {name}" for file, name, line in breaks.places)
    if count := max(len(resumed), len(lines)):
        where = f"They are at {'; '.join(lines[:3])}. " if lines else ""
        yield Finding(
            f"torch.compile breaks its graph in {counted(count, 'place')}",
            {"breaks": count, "times_passed": resumed.total(), "lines": lines[:5]},
            f"{where}Nothing is fused across a break, and each costs a return to Python. TORCH_LOGS=graph_breaks gives "
            "the reasons, and fullgraph=True makes each an error.",
            follow_ups.sql(
                analysis,
                """SELECT name, count(*) AS calls, sum(duration_ns) AS total_ns FROM ranges
                   WHERE name LIKE 'Torch-Compiled Region%' OR name LIKE '%torch_dynamo_resume_in%' GROUP BY 1""",
            ),
        )


def step_drift(analysis: Analysis) -> Iterator[Finding]:
    if not (drift := drift_of(analysis)):
        return
    if drift.is_on_gpu:
        advice = (
            "The GPU's work grows. Unless the inputs grow too, as a KV cache does, check its clocks and temperature."
        )
    else:
        advice = (
            "It is the host's work that grows. Look for something that piles up, such as a list, "
            "hooks, a retained autograd graph, or the profiler's own records: time the same steps without it."
        )
    yield Finding(
        f"Steps grow from {duration(drift.first_ns)} to {duration(drift.last_ns)} over {drift.steps:,} steps",
        vars(drift),
        f"No one figure describes a step of this run. {advice}",
        follow_ups.sql(analysis, "SELECT name, rank, duration_ns FROM steps ORDER BY start_ns LIMIT 100"),
        severity="warning",
        stake_percent=percent_of_run(analysis, drift.excess_ns),
    )
