import csv
import gzip
import io

import pytest
from support.captures import (
    API_HEADER,
    COUNTER_HEADER,
    KERNEL_HEADER,
    call_line,
    counter_line,
    durations,
    kernel_csv,
    kernel_line,
    problems,
    refusal,
    report,
    rows,
    write,
)

from wavelens.readers.common import csv_rows

FIRST, LAST = kernel_line("a<1, 2>(int)", 1000, 1100), kernel_line("z", 9000, 9300)
SOUND = [("a<1, 2>(int)", 100), ("z", 300)]
CLEAN = f"{KERNEL_HEADER}\n{FIRST}\n{LAST}\n"


def saved(tmp_path, content):
    path = tmp_path / "trace.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def resaved(change=lambda cell: cell, **options):
    output = io.StringIO()
    csv.writer(output, **options).writerows([map(change, row) for row in csv.reader(CLEAN.splitlines())])
    return output.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.replace("\n", "\r\n"), id="crlf"),
        pytest.param(CLEAN.replace("\n", "\r"), id="cr"),
        pytest.param("\ufeff" + CLEAN, id="byte-order-mark"),
        pytest.param(CLEAN.rstrip(), id="no-last-line-end"),
        pytest.param(CLEAN.replace(KERNEL_HEADER, KERNEL_HEADER.lower()), id="lower-case"),
        pytest.param(CLEAN.replace("\n", "\n\n" + "," * 21 + "\n"), id="empty-rows"),
        pytest.param("My run, Tuesday\n\n" + CLEAN, id="title"),
        pytest.param(CLEAN.replace("\n", ",,\n"), id="empty-columns"),
        pytest.param(CLEAN.replace('",', '", '), id="spaces"),
        pytest.param(f"{KERNEL_HEADER}\n{FIRST}\n{KERNEL_HEADER}\n{LAST}\n", id="header-repeated"),
        pytest.param(resaved(), id="fewest-quotes"),
        pytest.param(resaved(quoting=csv.QUOTE_ALL), id="all-quoted"),
        pytest.param(resaved(delimiter="\t"), id="tabs"),
        pytest.param(resaved(lambda c: f"{c},00" if c.isdigit() else c, delimiter=";"), id="decimal-commas"),
        pytest.param(resaved(lambda c: f"{int(c):,}" if c.isdigit() else c), id="digit-groups"),
    ],
)
def test_an_ordinary_resave_changes_nothing(tmp_path, content):
    path = saved(tmp_path, content)
    assert rows(path, "SELECT kernel, duration_ns, work_items FROM dispatches") == [(*k, 6144) for k in SOUND]
    assert problems(path) == []


@pytest.mark.parametrize("kept", [10, 47, 58, 63, len(LAST) - 1])
def test_a_record_cut_off_at_the_end_is_left_out(tmp_path, kept):
    path = saved(tmp_path, f"{KERNEL_HEADER}\n{FIRST}\n{LAST[:kept]}")
    assert durations(path) == SOUND[:1]
    assert problems(path) == [("truncated", 1, "line 3")]


def test_a_cut_off_gzip_keeps_its_whole_rows(tmp_path):
    lines = [kernel_line("k", 10 * n + 1, 10 * n + 6, correlation=n) for n in range(3000)]
    packed = gzip.compress("\n".join([KERNEL_HEADER, *lines, ""]).encode())
    path = saved(tmp_path, packed[: len(packed) // 2])
    assert set(durations(path)) == {("k", 5)}
    assert 1000 < len(durations(path)) < 2000
    assert [kind for kind, *_ in problems(path)] == ["truncated"]


@pytest.mark.parametrize("name", ['say "hi"', 'one " quote', 'a","b', '"', 'f<"x", 2>(char="y")', 'x",1,2,"y'])
def test_unescaped_quotes_stay_in_the_name(tmp_path, name):
    path = kernel_csv(tmp_path, FIRST, kernel_line(name, 2000, 2050), LAST)
    assert durations(path) == [SOUND[0], (name, 50), SOUND[1]]
    assert problems(path) == [("unescaped_text", 1, "line 3")]


def test_unescaped_quotes_on_every_row_are_noticed(tmp_path):
    path = kernel_csv(tmp_path, kernel_line('a "b" c', 1, 3), kernel_line('d "e" f', 4, 7))
    assert durations(path) == [('a "b" c', 2), ('d "e" f', 3)]


def test_a_marker_may_hold_quotes_and_line_ends(tmp_path):
    texts = ['{"phase": "decode", "n": 3}', "two\nlines"]
    lines = [call_line(text, 1, 9, domain="MARKER_CORE_API") for text in texts]
    assert rows(write(tmp_path / "m.csv", API_HEADER, *lines), "SELECT name FROM ranges") == [(t,) for t in texts]


def test_a_bad_byte_is_replaced_and_its_record_kept(tmp_path):
    path = saved(tmp_path, CLEAN.encode().replace(b'"z"', b'"z\xff"'))
    assert durations(path) == [SOUND[0], ("z\ufffd", 300)]
    assert problems(path) == [("bad_bytes", 1, "line 3")]
    assert "not UTF-8" in report(path)["warnings"][0]


def test_a_short_row_without_its_times_is_left_out(tmp_path):
    path = kernel_csv(tmp_path, FIRST, kernel_line("short", 2000, 2050).partition(",2050")[0], LAST)
    assert durations(path) == SOUND
    assert problems(path) == [("short_row", 1, "line 3")]


def test_a_short_row_with_its_times_keeps_only_what_cannot_have_shifted(tmp_path):
    path = kernel_csv(tmp_path, FIRST, kernel_line("short, one", 2000, 2050).rsplit(",", 4)[0], LAST)
    assert rows(path, "SELECT kernel, duration_ns, lds_bytes FROM dispatches WHERE id = 1") == [
        ("short, one", 50, None)
    ]
    assert problems(path) == [("short_row_kept", 1, "line 3")]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (kernel_line("bad", 2050, 2000), "ends_before_start"),
        (kernel_line("bad", "soon", 2000), "missing_value"),
        (kernel_line("bad", "", 2000), "missing_value"),
        (kernel_line("bad", 5, 2**64 - 1), "missing_value"),
        (kernel_line("bad", -(2**63), 5), "missing_value"),
        (kernel_line("bad", "2000,77", 2050), "malformed"),
        (kernel_line("bad", 2000, 2050) + kernel_line("other", 3000, 3050), "malformed"),
        (kernel_line("bad, cut", 2000, 2050)[:46] + kernel_line("other", 3000, 3050), "malformed"),
    ],
)
def test_an_unsound_row_is_left_out_and_located(tmp_path, line, kind):
    path = kernel_csv(tmp_path, FIRST, line, LAST)
    assert durations(path) == SOUND
    assert problems(path) == [(kind, 1, "line 3")]


def test_a_start_that_was_never_set_does_not_stretch_the_span(tmp_path):
    late = 10**15
    path = kernel_csv(tmp_path, kernel_line("a", late, late + 9), kernel_line("unset", 0, late + 20))
    assert report(path)["breakdown"]["spanNs"] == 9
    assert problems(path) == [("missing_value", 1, "line 3")]


def test_overlap_on_one_queue_is_kept_and_reported(tmp_path):
    lines = kernel_line("b", 150, 300), kernel_line("a", 100, 200), kernel_line("c", 120, 130, queue=2)
    path = kernel_csv(tmp_path, *lines)
    assert report(path)["breakdown"]["computeNs"] == 200
    assert problems(path) == [("queue_overlap", 1, "dispatches.id 0, queue 1")]


def test_times_rounded_by_a_spreadsheet_give_no_duration(tmp_path):
    path = kernel_csv(tmp_path, kernel_line("a", "1.62068E+14", "1.62069E+14"))
    assert durations(path) == [("a", None)]
    assert problems(path) == [("rounded_time", 1, "line 2")]


@pytest.mark.parametrize("ending", ["", "\n"])
def test_a_header_without_rows_is_an_empty_capture(tmp_path, ending):
    reply = report(saved(tmp_path, KERNEL_HEADER + ending))
    assert (reply["totals"]["dispatches"], reply["warnings"]) == (0, ["trace.csv: holds no records."])


def test_lines_are_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 1000)
    lines = [kernel_line("k", 10 * n + 1, 10 * n + 6) for n in range(100)]
    lines[20], lines[70], lines[90] = "", kernel_line("k", 9, 1), "junk"
    path = kernel_csv(tmp_path, *lines)
    assert durations(path) == [("k", 5)] * 97
    assert problems(path) == [("ends_before_start", 1, "line 72"), ("short_row", 1, "line 92")]


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(csv_rows, "BLOCK_BYTES", 1000)
    monkeypatch.setattr(csv_rows, "LONGEST_LINE_BYTES", 2000)
    assert "line longer than the limit" in refusal(saved(tmp_path, CLEAN + "x" * 5000))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n\n", "is empty"),
        (gzip.compress(b"", mtime=0), "is empty"),
        (b"\x1f\x8b\x08 not really", "is compressed, and cut off"),
        (b"name,age\nAda,36\n", "unknown format"),
        (bytes(range(256)) * 9, "unknown format"),
        (b'{"hello": 1}', "unknown format"),
        (b"Name,Calls,TotalDurationNs\nk,1,5\n", "summary, not a trace"),
        (b"Kernel_Name,Start_Timestamp\nk,1\n", "End_Timestamp"),
    ],
)
def test_a_file_that_is_no_capture_is_refused_with_the_cause(tmp_path, content, cause):
    message = refusal(saved(tmp_path, content))
    assert message.startswith("trace.csv ")
    assert cause in message


def test_padding_around_a_name_makes_no_second_kernel(tmp_path):
    path = kernel_csv(tmp_path, kernel_line("a b", 10, 15), kernel_line(" a b\u00a0", 20, 22))
    assert [(row["name"], row["count"], row["totalNs"]) for row in report(path)["kernels"]] == [("a b", 2, 7)]


def test_padding_makes_no_second_call_or_counter(tmp_path):
    calls = write(tmp_path / "a/t.csv", API_HEADER, call_line("hipFree", 10, 15), call_line(" hipFree ", 20, 22))
    assert rows(calls, "SELECT name, count(*) FROM host_calls GROUP BY ALL") == [("hipFree", 2)]
    lines = counter_line("k", "SQ_WAVES", 4, 10, 15), counter_line(" k ", " GRBM_COUNT", 9, 10, 15)
    counters = write(tmp_path / "b/t.csv", COUNTER_HEADER, *lines)
    assert rows(counters, "SELECT counter FROM counters ORDER BY 1") == [("GRBM_COUNT",), ("SQ_WAVES",)]
    assert durations(counters) == [("k", 5)]


def test_a_trace_without_its_name_column_is_told_what_it_lacks(tmp_path):
    assert "needs Kernel_Name" in refusal(write(tmp_path / "t.csv", "Kind,Start_Timestamp,End_Timestamp", "K,1,2"))


@pytest.mark.parametrize(
    ("separator", "times", "cells", "values", "kinds"),
    [
        (";", "1.000.000;1.000.050", ["16.384", "1.048.576", "2,5"], [16384, 1048576, 2.5], []),
        (";", "1000000;1000050", ["16.384", "1.048.576"], [16384, 1048576], []),
        (";", "1000000;1000050", ["16,384", "0,5"], [16.384, 0.5], []),
        (";", "1,000,000;1,000,050", ["16,384", "1.250"], [16384, 1.25], []),
        ("\t", "1000000\t1000050", ["16.384", "1048.576"], [16.384, 1048.576], []),
        (",", "1000000,1000050", ['"16,384"', "1.250"], [16384, 1.25], []),
        (";", "1000000;1000050", ["16.384", "7"], [16.384, 7], ["ambiguous_number"]),
    ],
)
def test_digit_groups_are_decided_once_for_a_file(tmp_path, separator, times, cells, values, kinds):
    header = ("Kernel_Name", "Counter_Name", "Counter_Value", "Start_Timestamp", "End_Timestamp")
    lines = [separator.join(("k", f"C{at}", cell, times)) for at, cell in enumerate(cells)]
    path = write(tmp_path / "c.csv", separator.join(header), *lines)
    assert rows(path, "SELECT value, duration_ns FROM counters") == [(value, 50) for value in values]
    assert [kind for kind, *_ in problems(path)] == kinds


@pytest.mark.parametrize(
    ("start", "end", "duration"),
    [
        ("3.21959590250326E+15", "3.21959590250912E+15", 5860),
        ("3.2195959025E+15", "3.21959590250912E+15", 9120),
        ("3.2195959025032E+15", "3.2195959025091E+15", None),
    ],
)
def test_times_in_e_notation_are_used_if_they_are_good_to_10_ns(tmp_path, start, end, duration):
    assert durations(kernel_csv(tmp_path, kernel_line("k", start, end))) == [("k", duration)]
