"""The timeline's lanes, marks, search and totals. Times count from the capture's origin."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Len

from wavelens.analysis.drawing.lanes import PATH_TABLE, Unit
from wavelens.analysis.scope import WHOLE, Scope
from wavelens.model.schema import GPU_TABLES
from wavelens.runtime.errors import UsageError
from wavelens.runtime.replies import Json
from wavelens.runtime.text import shortened
from wavelens.tools.definition import Call, CaptureId, Tool
from wavelens.tools.figures import analysing
from wavelens.tools.studio.summary import Range, checked_range
from wavelens.workspace.captures import OpenCapture

if TYPE_CHECKING:
    from wavelens.analysis.drawing.index import Index
    from wavelens.analysis.drawing.search import Place
    from wavelens.analysis.timeline.work import RankId


@dataclass(frozen=True)
class Drawing:
    """Which of a capture's timelines is meant."""

    # Cycles give a thread trace's waves.
    unit: Unit = "ns"
    # Each rank's times are moved back by the lead of its clock.
    aligned: bool = False
    # It has lanes for the critical path.
    path: bool = False


Which = Annotated[Drawing, ""]
Span = Annotated[Range, "[start, end]."]
Rows = Annotated[list[int], "A lane's `row`, plus the depth within it."]

# These three keep a reply under 1 MB.
MAX_ROWS = 256
_MOST_MARKS = 20_000
_MOST_NAME_BYTES = 200_000
_MAX_BINS = 4096
_MOST_LINKS = 500
_MOST_TOTALS = 200
_LABEL_WIDTH = 120
_VALUE_WIDTH = 2000
# Marks are placed in this many parts of the range, which is finer than any screen and shorter than a time.
_PARTS = 100_000
_JOINING_COLUMNS = (
    "id",
    "run",
    "clock",
    "record",
    "links",
    "launch_id",
    "operator_id",
    "marker_id",
    "step_id",
    "dispatch",
)


def timeline_lanes(call: Call, capture_id: CaptureId, drawing: Which) -> Json:
    """The lanes in order, each with its rows and how far its clock is ahead of the earliest."""
    from wavelens.analysis.timeline.work import RankId

    leads = _clock_leads(call, call.capture(capture_id)) if drawing.unit == "ns" else {}
    lanes = [
        asdict(lane) | {"clockLead": leads.get(RankId(lane.key.run, lane.key.rank, lane.key.host), 0)}
        for lane in _index(call, capture_id, drawing).lanes
    ]
    return {"lanes": lanes, "parts": _PARTS, "clockSpread": max(leads.values(), default=0)}


def timeline_extent(call: Call, capture_id: CaptureId, scope: Annotated[Scope, ""]) -> Json:
    """The `range` of recorded time that holds a scope's launches and GPU work, or else its ranges on the host."""
    from wavelens.analysis.narrowing import ranges_in_scope

    capture = call.capture(capture_id)
    with analysing(capture, call.context, scope) as analysis:
        database = analysis.database
        tables = (*GPU_TABLES, "host_calls") if any(map(database.has_rows, GPU_TABLES)) else [ranges_in_scope(database)]
        rows = " UNION ALL ".join(f"SELECT start_ns, end_ns FROM {each}" for each in tables)
        (bounds,) = database.tuples(f"SELECT min(start_ns), max(end_ns) FROM ({rows})")
    return {"range": [time - capture.origin_ns for time in bounds]}


def timeline_marks(
    call: Call,
    capture_id: CaptureId,
    drawing: Which,
    range: Span,
    rows: Rows,
    bins: Annotated[int, "The width in pixels."],
    search: Annotated[str, "Marks say whether they hold a name with this text."] = "",
) -> Json:
    """For each row, `events` as [left, right, name, duration, position] and `crowds` as [bin, name, count, busy
    percent, is found], both flattened. A name is a key of `names`, whose values are [text, kind, is found]."""
    import numpy as np

    from wavelens.analysis.drawing.detail import marks_within
    from wavelens.analysis.drawing.search import names_matching

    if len(rows) > MAX_ROWS or not 1 <= bins <= _MAX_BINS:
        raise UsageError(f"Ask for at most {MAX_ROWS} rows, and 1 to {_MAX_BINS} bins.")
    index, (start, end) = _index(call, capture_id, drawing), _whole(range)
    chosen = [index.row(number) for number in _checked_rows(index, rows)]
    is_wanted = names_matching(index, search) if search else None
    drawn, widths = [], np.zeros(len(index.names))
    for row, (used, marks) in zip(chosen, marks_within(chosen, start, end, bins, _MOST_MARKS), strict=True):
        starts, ends, names = row.starts[marks.alone], row.ends[marks.alone], row.names[marks.alone]
        left, right = (np.clip((times - start) * (_PARTS / (end - start)), -1, _PARTS + 1) for times in (starts, ends))
        events = [left.astype(np.int64), right.astype(np.int64), names, ends - starts, marks.alone]
        typical = row.names[marks.firsts + marks.counts // 2]
        percent = np.minimum(100, np.ceil(marks.busy * (100 * used / (end - start)))).astype(np.int64)
        is_found = np.ones_like(percent) if is_wanted is None else marks.crowds_with(row, is_wanted)
        crowds = [marks.bins, typical, marks.counts, percent, is_found]
        np.maximum.at(widths, names, right - left + 1)
        np.maximum.at(widths, typical, 0.5)
        flat = {name: np.column_stack(each).ravel().tolist() for name, each in (("events", events), ("crowds", crowds))}
        drawn.append({"bins": used, **flat})
    described, room = {}, _MOST_NAME_BYTES
    for place in np.argsort(-widths, kind="stable")[: np.count_nonzero(widths)].tolist():
        text = shortened(index.names[place], _LABEL_WIDTH)
        if (room := room - len(ascii(text)) - 32) < 0:
            break
        described[place] = [text, index.kinds[place], is_wanted is None or bool(is_wanted[place])]
    return {"range": [start, end], "rows": drawn, "names": described}


def timeline_event(
    call: Call,
    capture_id: CaptureId,
    drawing: Which,
    row: Annotated[int, ""],
    position: Annotated[int, "In the row."],
) -> Json:
    """One event's record, with its launch or the work that it launched as `links`."""
    from wavelens.analysis.drawing.search import Place, places_of

    index = _index(call, capture_id, drawing)
    events = index.row(*_checked_rows(index, [row]))
    if not 0 <= position < len(events.ids):
        raise UsageError(f"Row {row} of this timeline has no event {position}.")
    table, record_id = index.lane_of(row).table, int(events.ids[position])
    query = f"FROM {table} WHERE id = {record_id}"
    if table == "tokens":
        # These stand beside one event's duration, so their names say that they are sums.
        sums = ("hits", "latency_cycles", "stall_cycles", "idle_cycles")
        renamed = ", ".join(f"{name} AS {name}_in_all_waves" for name in sums)
        table, query = "instructions", f"SELECT * RENAME ({renamed}) FROM instructions WHERE instruction = {record_id}"
    launched = GPU_TABLES if table == "host_calls" else ()
    with call.capture(capture_id).database(call.context) as database:
        record: Json = next(iter(database.rows(query)), {})
        linked = {
            other: database.arrays(f"SELECT id FROM {other} WHERE launch_id = {record_id}")[0].tolist()
            for other in launched
        }
    if record.get("launch_id") is not None:
        linked = {"host_calls": [record["launch_id"]]}
    if record.get("dispatch") is not None:
        linked = {"dispatches": [record["dispatch"]]}
    links = sorted(place for other, ids in linked.items() if ids for place in places_of(index, other, ids))
    fields = {
        column: shortened(value, _VALUE_WIDTH) if isinstance(value, str) else value
        for column, value in record.items()
        if value is not None and column not in _JOINING_COLUMNS and not column.startswith(("start_", "end_"))
    }
    return {
        **_event(index, Place(int(events.starts[position]), row, position)),
        "rowLength": len(events.ids),
        "table": table,
        "fields": fields,
        "links": [_event(index, place) for place in links[:_MOST_LINKS]],
        "linkCount": len(links),
    }


def timeline_find(
    call: Call,
    capture_id: CaptureId,
    drawing: Which,
    which: Annotated[Literal["next", "previous", "nearest", "longest", "dispatch"], "nearest stays in the row."],
    text: Annotated[str, "Part of a name; a whole one for longest; a dispatches row's id for dispatch."] = "",
    after: Annotated[Annotated[list[int], Len(2, 2)] | None, "The [start, row] to search from."] = None,
    rows: Annotated[list[int] | None, "The rows to search. Default: all."] = None,
    scope: Annotated[Scope, "Where to look for the longest first."] = WHOLE,
) -> Json:
    """An `event`, or null. A search also gives its `number` and the `count` of matches."""
    from wavelens.analysis.drawing import search

    index, numbering = _index(call, capture_id, drawing), {}
    start, row = after or (0, -1)
    if which == "nearest":
        place: Place | None = search.nearest(index, _checked_rows(index, [row])[0], start)
    elif which == "longest":
        capture = call.capture(capture_id)
        with capture.database(call.context) as database:
            place = search.longest(index, database, scope, capture.origin_ns, text)
    elif which == "dispatch":
        place = next(search.places_of(index, "dispatches", _dispatch_ids(call, call.capture(capture_id), text)), None)
    else:
        # The critical path repeats events that other lanes have.
        searched = [each for lane in index.lanes if lane.table != PATH_TABLE for each in lane.rows]
        searched = searched if rows is None else sorted(set(searched) & set(rows))
        origin = search.Place(start, row, 0)
        place, number, count = search.next_match(index, searched, text, origin, backwards=which != "next")
        numbering = {"number": number, "count": count}
    return {"event": place and _event(index, place), **numbering}


def timeline_totals(call: Call, capture_id: CaptureId, drawing: Which, range: Span, rows: Rows) -> Json:
    """The count and time of each name in the lanes that hold some rows, and a `query` for those events."""
    from wavelens.analysis.drawing.selection import query_for, totals_of

    index, (start, end) = _index(call, capture_id, drawing), _whole(range)
    chosen = set(_checked_rows(index, rows))
    lanes = [lane for lane in index.lanes if not chosen.isdisjoint(lane.rows)]
    # The critical path repeats events that other lanes have, so it counts only by itself.
    lanes = [lane for lane in lanes if lane.table != PATH_TABLE] or lanes
    totals, origin_ns = asdict(totals_of(index, lanes, start, end)), call.capture(capture_id).origin_ns
    return totals | {
        "names": totals["names"][:_MOST_TOTALS],
        "omitted": max(0, len(totals["names"]) - _MOST_TOTALS),
        "query": query_for(index, lanes, start, end, origin_ns) if lanes and drawing.unit == "ns" else None,
    }


def _index(call: Call, capture_id: str, drawing: Drawing) -> "Index":
    from wavelens.analysis.drawing.index import read_index, write_index

    capture, unit = call.capture(capture_id), drawing.unit
    leads = _clock_leads(call, capture) if drawing.aligned and unit == "ns" else {}

    def write(draft: Path) -> None:
        with capture.database(call.context) as database:
            zero = capture.origin_ns if unit == "ns" else 0
            write_index(database, unit, zero, leads, drawing.path, draft, call.context)

    name = f"timeline-{'aligned' if leads else unit}{'-path' * drawing.path}.npy"
    # Rebuilding damaged tables within `write` would remove the lock that guards it.
    return read_index(capture.entry(call.context, check_tables=True).derived_file(name, write, call.context))


def _clock_leads(call: Call, capture: OpenCapture) -> dict["RankId", int]:
    from wavelens.analysis.drawing.clocks import clock_leads

    def compute() -> dict["RankId", int]:
        with capture.database(call.context) as database:
            return clock_leads(database)

    return capture.entry(call.context).derived("clock-leads", compute)


def _dispatch_ids(call: Call, capture: OpenCapture, shown_id: str) -> list[int]:
    from wavelens.tools.studio.datasets import dispatch_rows

    query = f"SELECT id FROM ({dispatch_rows(capture, call.context)}) WHERE shown_id = ?"
    with capture.database(call.context) as database:
        return [row["id"] for row in database.rows(query, [shown_id])]


def _event(index: "Index", place: "Place") -> Json:
    row = index.row(place.row)
    return {**place._asdict(), "end": int(row.ends[place.position]), "name": index.names[row.names[place.position]]}


def _whole(bounds: list[float]) -> tuple[int, int]:
    low, high = checked_range(bounds)
    return math.floor(low), math.ceil(high)


def _checked_rows(index: "Index", rows: list[int]) -> list[int]:
    if not all(0 <= row < len(index.bounds) for row in rows):
        raise UsageError(f"This timeline has {len(index.bounds):,} rows; the address may be another capture's.")
    return rows


TOOLS = tuple(
    Tool(function, "captures")
    for function in (timeline_lanes, timeline_extent, timeline_marks, timeline_event, timeline_find, timeline_totals)
)
