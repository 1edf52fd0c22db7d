"""What a fix would take off a run's wall time, as the replay predicts it."""

from collections.abc import Collection, Mapping, Sequence

from wavelens.analysis.figures import Analysis
from wavelens.analysis.ranks.short_records import short_records
from wavelens.analysis.replay.courses import Times
from wavelens.analysis.replay.critical_path import kernels_on_path_ns
from wavelens.analysis.replay.draft import Change
from wavelens.analysis.replay.fixes import FasterKernels, WithoutCalls
from wavelens.analysis.replay.outline import outline
from wavelens.analysis.replay.overhead import notable_overhead
from wavelens.analysis.replay.prediction import after_fix, measured, predicted
from wavelens.analysis.replay.recorded_part import LEAST_COVERED, Within, covered_share
from wavelens.diagnosis.finding import Fix, Saving
from wavelens.model.database import literal


def saving_if(analysis: Analysis, assumes: str, *changes: Change, part: float = 1) -> Saving | None:
    """`assumes` says the changes in words that can follow "if". Return None if there is no timeline to replay."""
    if not outline(analysis):
        return None
    fix, total_ns = Fix(changes, part), max(1, measured(analysis).total_ns)
    after = _times_with(analysis, [fix])
    saved_ns, unprofiled = max(0, round(total_ns - after.total_ns)), None
    if overhead := notable_overhead(analysis):
        after = _times_with(analysis, [fix, Fix((overhead.change,))])
        unprofiled = 100 * max(0, 1 - after.total_ns / max(1, total_ns - overhead.total_ns))
    return Saving(
        100 * saved_ns / total_ns,
        saved_ns,
        assumes=assumes,
        percent_without_profiler=unprofiled,
        predicted_step_ns=after.step_ns,
        fix=fix,
    )


def saving_across_ranks(analysis: Analysis, assumes: str, change: Change) -> Saving | None:
    """For a change to GPU work, whose gain shows only while all ranks were recorded."""
    short = short_records(analysis.database.whole)
    shared = short.shared_by(
        gpu for gpu, own in short.stretches.items() if covered_share(analysis, own) >= LEAST_COVERED
    )
    if not LEAST_COVERED <= (covered := covered_share(analysis, shared)) < 1:
        return saving_if(analysis, assumes, change)
    return saving_if(analysis, assumes, Within(shared, change), part=1 / covered)


def time_with(analysis: Analysis, fixes: Sequence[Fix]) -> float:
    """Return the job's wall time with all these fixes."""
    return _times_with(analysis, fixes).total_ns


def _times_with(analysis: Analysis, fixes: Sequence[Fix]) -> Times:
    """A step's time is given only if all the fixes are whole."""
    whole = [change for fix in fixes if fix.part == 1 for change in fix.changes]
    times = predicted(analysis, whole, is_fix=True) if whole else measured(analysis)
    gains = [
        fix.part * (times.total_ns - after_fix(analysis, [*whole, *fix.changes])) for fix in fixes if fix.part != 1
    ]
    return Times(times.total_ns - sum(gains), None) if gains else times


def saving_in_kernels(
    analysis: Analysis, assumes: str, savings_ns: Mapping[str, float], *more: Change
) -> Saving | None:
    """The kernels with these labels take so much less time, over all their dispatches."""
    work = "SELECT id, start_ns, label AS key, duration_ns AS ns FROM dispatches JOIN kernels USING (kernel)"
    return saving_if(analysis, assumes, _faster(analysis, work, savings_ns), *more)


def saving_in_groups(analysis: Analysis, assumes: str, savings_ns: Mapping[int, float], *more: Change) -> Saving | None:
    """The kernels of these groups of the ledger, by id, take so much less time."""
    if not analysis.row_counts["dispatches"]:
        saved_ns = round(sum(savings_ns.values()))
        return Saving(100 * saved_ns / max(1, measured(analysis).total_ns), saved_ns, assumes=assumes)
    work = """SELECT id, operator_work.start_ns, group_id AS key, operator_work.ns
              FROM operator_work JOIN operator_calls USING (call)"""
    return saving_if(analysis, assumes, _faster(analysis, work, savings_ns), *more)


def _faster(analysis: Analysis, work: str, savings_ns: Mapping[str, float] | Mapping[int, float]) -> FasterKernels:
    """`work` is a query of dispatches, each with the `key` that its saving has."""
    totals = dict(analysis.database.tuples(f"SELECT key, coalesce(sum(ns), 0) FROM ({work}) GROUP BY key"))
    factors = {key: 1 - min(1, ns / max(1, totals.get(key, 0))) for key, ns in savings_ns.items()}
    rows = ", ".join(f"({literal(key)}, {factor}::DOUBLE)" for key, factor in factors.items()) or "(NULL, 1)"
    return FasterKernels(f"FROM ({work}) JOIN (VALUES {rows}) factors(key, factor) USING (key)")


def fewer_calls(analysis: Analysis, calls: Mapping[int, float]) -> Change:
    """The host makes so many fewer calls of these groups of the ledger. They are taken evenly from all its calls."""
    query = """SELECT range_id FROM operator_calls
               JOIN (SELECT unnest(?::BIGINT[]) AS group_id, unnest(?::DOUBLE[]) AS fewer) USING (group_id)
               WHERE range_id IS NOT NULL WINDOW alike AS (PARTITION BY group_id)
               QUALIFY row_number() OVER (alike ORDER BY start_ns) * fewer % count(*) OVER alike < fewer"""
    return WithoutCalls(*analysis.database.arrays(query, [list(calls), list(calls.values())]))


def percent_of_run(analysis: Analysis, ns: float) -> float:
    return 100 * ns / max(1, measured(analysis).total_ns)


def on_path_percent(analysis: Analysis, labels: Collection[str]) -> float:
    """Return how much of the run the kernels with these labels make up. Work that is hidden does not count."""
    return percent_of_run(analysis, kernels_on_path_ns(analysis, labels)) if outline(analysis) else 0
