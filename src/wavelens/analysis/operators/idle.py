"""Put a GPU's idle time down to the ranges that caused it."""

from collections.abc import Iterator
from dataclasses import asdict

import pyarrow as pa

from wavelens.analysis.figures import Analysis
from wavelens.analysis.operators.calls import GPU
from wavelens.analysis.operators.owners import OperatorNames, create_owners
from wavelens.analysis.segments.segment import Segment, from_segments
from wavelens.analysis.timeline.culprits import Cause
from wavelens.analysis.timeline.in_scope import gpus_in_scope
from wavelens.analysis.timeline.work import GPU_KEY

_RANK = "hash(run, rank, host) AS rank_key"


def create_idle_times(analysis: Analysis) -> None:
    """Create `range_idle`, with `idle_ns` for each `range_id`: an operator's call, a frame, a marker, or null.

    A gap is the fault of what the host was in. Launch latency goes to the call whose kernel ended it, and start-up and
    queued time to none.
    """
    database, gaps = analysis.database, "gaps"
    if database.is_narrowed:
        _register_windows(analysis)
        in_scope = "least(gap.end_ns, seen.end_ns) - greatest(gap.start_ns, seen.start_ns)"
        gaps = f"""(SELECT gap.* REPLACE ({in_scope} AS duration_ns)
                    FROM (SELECT *, {GPU} AS gpu FROM gaps) gap
                    ASOF JOIN (SELECT {GPU} AS gpu, start_ns, end_ns FROM windows) seen
                    ON gap.gpu = seen.gpu AND gap.end_ns > seen.start_ns WHERE gap.start_ns < seen.end_ns)"""
    database.execute(
        f"""CREATE OR REPLACE TEMP TABLE blamed_ranges AS
            SELECT id AS range_id, sum(duration_ns) AS idle_ns
            FROM (SELECT {_RANK}, hash(coalesce(operator, source)) AS name_key, start_ns, duration_ns FROM {gaps}
                  WHERE cause IN ('{Cause.HOST_WAIT}', '{Cause.HOST_WORK}'))
            ASOF LEFT JOIN (SELECT id, {_RANK}, hash(name) AS name_key, start_ns FROM ranges)
            USING (rank_key, name_key, start_ns) GROUP BY id"""
    )
    create_owners(database, "blamed_owners", "SELECT range_id FROM blamed_ranges", OperatorNames.of(database))
    database.execute(
        f"""CREATE OR REPLACE TEMP TABLE range_idle AS
            SELECT range_id, sum(idle_ns)::BIGINT AS idle_ns FROM (
                SELECT coalesce(owner_id, range_id) AS range_id, idle_ns
                FROM blamed_ranges LEFT JOIN blamed_owners ON range_id = operator_id
                UNION ALL
                SELECT if(record_id >= 0, record_id, NULL), duration_ns
                FROM (SELECT {GPU} AS gpu, end_ns, duration_ns FROM {gaps} WHERE cause = '{Cause.LAUNCH_LATENCY}')
                LEFT JOIN (SELECT gpu, start_ns AS end_ns, min(record_id) AS record_id FROM operator_work GROUP BY ALL)
                USING (gpu, end_ns))
            GROUP BY range_id"""
    )


def _windows(segment: Segment) -> Iterator[dict[str, object]]:
    for gpu, each in gpus_in_scope(segment).items():
        for start, end in zip(each.activity.window_starts.tolist(), each.activity.window_ends.tolist(), strict=True):
            yield asdict(gpu) | {"start_ns": start, "end_ns": end}


def _register_windows(analysis: Analysis) -> None:
    rows = list(from_segments(analysis, _windows))
    columns = [(key, pa.string() if key == "host" else pa.int64()) for key in (*GPU_KEY, "start_ns", "end_ns")]
    analysis.database.register("windows", pa.Table.from_pylist(rows, pa.schema(columns)))
