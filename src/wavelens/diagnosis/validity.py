"""Checks of whether the capture can be believed."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict

from wavelens.analysis.figures import Analysis
from wavelens.analysis.host.gpu_signs import sign_of_gpu
from wavelens.analysis.host.threads import host_threads
from wavelens.analysis.operators.totals import operator_totals
from wavelens.analysis.timeline.gpus import timelines
from wavelens.analysis.timeline.losses import TOLERATED_LOSS, lost_launches, short_replays, skipped_dispatches
from wavelens.diagnosis import follow_ups
from wavelens.diagnosis.finding import Data, Finding, ToolCall
from wavelens.model.categories import COLLECTIVE
from wavelens.model.database import literal
from wavelens.model.problems import Fault, Problem
from wavelens.runtime.text import counted, shortened

_CUT_OFF = (Fault.TRUNCATED, Fault.DAMAGED_DATABASE)
_LEFT_OUT = (
    Fault.MALFORMED,
    Fault.SHORT_ROW,
    Fault.MISSING_VALUE,
    Fault.ENDS_BEFORE_START,
    Fault.ROUNDED_TIME,
    Fault.OVERLONG_KERNEL,
    Fault.BEFORE_LAUNCH,
)
_SHORTER = (
    "Their time would pass for idle. Profilers drop records when a buffer fills or the process is killed: "
    "record a few steps only, and synchronise before the profiler stops."
)
_PROBLEMS = "FROM problems"


def incomplete_capture(analysis: Analysis) -> Iterator[Finding]:
    for check in (
        _damaged_files,
        _no_dispatches,
        _lost_kernels,
        _short_replays,
        _skipped_dispatches,
        _only_collectives,
    ):
        if finding := check(analysis):
            yield finding
            return


def _incomplete(what: str, evidence: Mapping[str, object], advice: str, call: ToolCall) -> Finding:
    title = f"The capture is incomplete: {what}"
    return Finding(title, evidence, advice, call, severity="warning", distrusts=(Data.GAPS,))


def _no_dispatches(analysis: Analysis) -> Finding | None:
    rows = analysis.row_counts
    if rows["dispatches"]:
        return None
    if rows["counter_series"] and not (rows["instructions"] or rows["residencies"] or rows["compiled_kernels"]):
        return Finding(
            "The capture holds counter curves, and no timeline",
            {"dispatches": 0, "curves": rows["counter_series"]},
            "Read them with SQL. The captures toolset also combines them, and waves joins them to a thread trace.",
            follow_ups.sql(analysis, "SELECT * FROM counter_series LIMIT 10"),
            distrusts=(Data.GAPS,),
        )
    if rows["instructions"] or rows["residencies"] or rows["compiled_kernels"]:
        return Finding(
            "The capture describes the inside of kernels, and has no timeline",
            {"dispatches": 0, "instructions": rows["instructions"]},
            "kernel_inspect (`wavelens kernel`) reads it. For durations and idle time, add --kernel-trace.",
            follow_ups.call(analysis, "kernel_inspect"),
            distrusts=(Data.GAPS,),
        )
    sign = sign_of_gpu(analysis)
    if not sign and host_threads(analysis):
        return None
    return _incomplete(
        "it has no kernel dispatches" + f", though {shortened(sign or '', 60)} shows that a GPU was used" * bool(sign),
        {"dispatches": 0, "host_calls": analysis.row_counts["host_calls"]},
        "If the program uses a GPU, trace its kernels with rocprofv3 --kernel-trace, ProfilerActivity.CUDA in "
        "PyTorch, or nsys --trace=cuda.",
        follow_ups.record_again(
            analysis,
            "SELECT name, count(*) AS calls, sum(duration_ns) AS ns FROM host_calls "
            "GROUP BY 1 ORDER BY 3 DESC LIMIT 20",
        ),
    )


def _damaged_files(analysis: Analysis) -> Finding | None:
    rows = analysis.database.tuples("SELECT kind, file, count FROM problems")

    def of(*faults: Fault) -> list[Problem]:
        return [Problem(Fault[kind.upper()], *rest) for kind, *rest in rows if Fault[kind.upper()] in faults]

    if cut := of(*_CUT_OFF):
        advice = "What followed the cut is lost. Copy the file again, or let the profiled program exit normally."
        evidence = {"file": cut[0].file, "files": len(cut)}
        return _incomplete(f"{cut[0].file} is cut off", evidence, advice, follow_ups.record_again(analysis, _PROBLEMS))
    if lossy := of(Fault.EVENTS_LOST):
        evidence = {"file": lossy[0].file, "files": len(lossy)}
        return _incomplete(
            f"{lossy[0].file} lost events", evidence, _SHORTER, follow_ups.record_again(analysis, _PROBLEMS)
        )
    unread = sum(problem.count for problem in of(*_LEFT_OUT))
    if unread > TOLERATED_LOSS * sum(analysis.row_counts[table] for table in ("dispatches", "host_calls", "ranges")):
        advice = "Their time would pass for idle. Use the file as the profiler wrote it."
        return _incomplete(
            f"{counted(unread, 'record')} could not be used",
            {"records": unread},
            advice,
            follow_ups.sql(analysis, _PROBLEMS),
        )
    return None


def _lost_kernels(analysis: Analysis) -> Finding | None:
    hit = [each for each in lost_launches(analysis) if each.is_serious]
    if not hit:
        return None
    lost, launches = sum(each.lost for each in hit), sum(each.launches for each in hit)
    return _incomplete(
        f"{lost:,} of {counted(launches, 'launch')} have no kernel",
        {
            "launches_without_kernels": lost,
            "launches": launches,
            "first_ns": min(each.first_lost_ns for each in hit) - analysis.origin_ns,
            "ranks": [each.rank for each in hit if each.rank is not None][:8],
        },
        _SHORTER,
        follow_ups.record_again(
            analysis,
            """SELECT name, rank, count(*) AS calls FROM host_calls ANTI JOIN dispatches ON launch_id = host_calls.id
               WHERE name LIKE '%Launch%' GROUP BY ALL""",
        ),
    )


def _short_replays(analysis: Analysis) -> Finding | None:
    if not operator_totals(analysis).replayed_ns or not (short := short_replays(analysis.database)):
        return None
    first = short[0]
    return _incomplete(
        f"{counted(len(short), 'graph replay')} lost kernels ({first.kernels:,} of {first.usual_kernels:,} left)",
        {"short_replays": len(short), **asdict(first), "start_ns": first.start_ns - analysis.origin_ns},
        _SHORTER,
        follow_ups.record_again(
            analysis,
            """SELECT kernels, count(*) AS replays FROM (SELECT count(*) AS kernels FROM dispatches
               WHERE launch LIKE '%GraphLaunch%' GROUP BY launch_id) GROUP BY 1 ORDER BY 1""",
        ),
    )


def _skipped_dispatches(analysis: Analysis) -> Finding | None:
    if is_serialized(analysis):
        return None
    skipped, present = skipped_dispatches(analysis.database), analysis.row_counts["dispatches"]
    if skipped <= TOLERATED_LOSS * present:
        return None
    return _incomplete(
        f"its dispatch ids skip {skipped:,} of {skipped + present:,} kernels",
        {"skipped_dispatches": skipped, "dispatches": present},
        "It was filtered, paused or thinned, so its gaps are not idle time. Kernel times still hold; to judge idle "
        "time, record without a kernel filter.",
        follow_ups.record_again(
            analysis,
            """SELECT dispatch_id, dispatch_id - lag(dispatch_id) OVER (PARTITION BY run, rank, pid ORDER BY
               dispatch_id) - 1 AS skipped FROM dispatches QUALIFY skipped > 0 ORDER BY skipped DESC LIMIT 20""",
        ),
    )


def _only_collectives(analysis: Analysis) -> Finding | None:
    if not analysis.database.value(f"SELECT bool_and(category = {literal(COLLECTIVE)}) FROM kernels"):
        return None
    return Finding(
        "The capture holds only collectives",
        {"dispatches": analysis.row_counts["dispatches"]},
        "Unless this is a benchmark of them, the other kernels were filtered out, and the gaps are not idle time.",
        follow_ups.sql(analysis, "FROM kernels"),
        distrusts=(Data.GAPS,),
    )


def is_serialized(analysis: Analysis) -> bool:
    serialized = analysis.database.column("SELECT run FROM runs WHERE serialized")
    return any(each.gpu.run in serialized for each in timelines(analysis).gpus)
