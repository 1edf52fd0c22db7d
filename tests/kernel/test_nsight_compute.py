"""Nsight Compute's reports and CSV pages. Expected figures are those that `ncu --import` prints for its samples."""

import csv
import io
import shutil

import pytest
from support.captures import cli, problems, refusal, rows, write
from support.kernels import call, finding, ids, inspect
from support.nsight import page, sample

from wavelens import WavelensError
from wavelens.analysis.kernel.loops import loops_of
from wavelens.model.compiled import Instruction
from wavelens.readers.ncu import report as ncu_report

FRONT = '"ID","Process ID","Kernel Name","Block Size","Grid Size","Device","CC"'
SAMPLE_COUNT = "SELECT value FROM counters WHERE counter = 'smsp__pcsamp_sample_count'"
OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"


def raw_page(path, metrics, *, launches=1):
    """One kernel on an H100, for 100 µs. `metrics` maps a name to its unit and value."""
    metrics = {"gpu__time_duration.sum": ("us", 100), "launch__sm_count": ("SM", 132), **metrics}
    units, values = (",".join(f'"{each[part]}"' for each in metrics.values()) for part in (0, 1))
    lines = [f'"{at}","7","k(int)","(256, 1, 1)","(4096, 1, 1)","0","9.0",{values}' for at in range(launches)]
    return write(path, FRONT + "".join(f',"{name}"' for name in metrics), '"",' * 7 + units, *lines)


def test_a_report_fills_dispatches_counters_and_devices():
    path = sample("transposeCoalesced")
    launch = "SELECT duration_ns, workgroups, workgroup_x, workgroup_y, vgprs, lds_bytes FROM dispatches"
    assert rows(path, launch) == [(1_420_832, 65_536, 32, 8, 24, 4096)]
    assert rows(path, "SELECT value FROM counters WHERE counter = 'dram__bytes_read.sum'") == [(268_457_472,)]
    assert rows(path, "SELECT name, architecture, compute_units FROM devices") == [("NVIDIA RTX A4500", "sm_86", 56)]


def test_the_roofline_stalls_and_memory_path_agree_with_nsight_compute():
    reply = inspect(sample("sobelDouble"))
    limits = {each["limit"]: each["percent"] for each in reply["roofline"]["limits"]}
    # It prints "53% of its fp64 peak", and 207.1 of 280.3 cycles between two instructions for the texture queue.
    assert 100 * reply["metrics"]["vectorF64GflopsPerS"] / (224 * 1.04925) == pytest.approx(53, abs=0.6)
    assert (limits["FP64 pipe time"], limits["memory bandwidth"]) == (85.25, 1.11)
    assert reply["roofline"]["gigabytesPerS"] == 6.74
    assert reply["percentByStallReason"]["texThrottle"] == pytest.approx(100 * 207.1 / 280.35, abs=0.1)
    assert [(row["level"], row["hitPercent"]) for row in reply["memoryPath"]] == [
        ("L1", 81.32),
        ("L2", 57.64),
        ("DRAM", None),
    ]
    assert reply["occupancy"]["percent"] == 100
    assert "FLOPs per byte" in cli("kernel", sample("sobelDouble")).stdout


def test_a_fault_is_placed_on_its_line_and_a_wait_on_its_load():
    conflicts = finding(inspect(sample("transposeCoalesced")), "lds_bank_conflicts")
    assert conflicts["title"].endswith(
        "shared memory bank conflicts for each useful one, most of all at LDS (sharedBankConflicts.cu:95)"
    )
    costs = inspect(sample("addConstDouble"))["costs"]
    first = costs["instructions"][0]
    assert (first["text"].split()[0], first["waitsFor"]["text"].split()[0]) == ("DADD", "LDG.E.64")
    assert costs["total"] == rows(sample("addConstDouble"), SAMPLE_COUNT)[0][0]
    assert costs["lines"][0]["text"] == "d_out[index] = d_in[index] + k;"


@pytest.mark.parametrize("name", ["sobelDouble", "transposeCoalesced", "addConstDouble3"])
@pytest.mark.parametrize("kind", ["raw", "details"])
def test_a_csv_page_gives_the_reports_verdict_without_the_package(tmp_path, monkeypatch, name, kind):
    whole = inspect(sample(name))
    monkeypatch.setattr(ncu_report, "find_spec", lambda _: None)
    reply = inspect(page(tmp_path, name, kind))
    assert reply["verdict"] == whole["verdict"]
    assert [each["id"] for each in reply["findings"] if each["severity"] != "info"] == [
        each["id"] for each in whole["findings"] if each["severity"] != "info"
    ]
    assert reply["launch"]["meanNs"] == pytest.approx(whole["launch"]["meanNs"], rel=0.001)
    assert (reply["resources"]["vgprs"], reply["gpu"]["computeUnits"]) == (whole["resources"]["vgprs"], 56)
    with pytest.raises(WavelensError, match=r"pip install ncu-report.*--csv --page raw"):
        inspect(shutil.copy(sample(name), tmp_path / "copy.ncu-rep"))


def test_the_source_page_beside_the_others_gives_the_reports_lines(tmp_path):
    for kind, *options in (["raw"], ["details"], ["source", "--print-source", "cuda,sass"]):
        page(tmp_path, "addConstDouble3", kind, *options)
    ours, whole = inspect(tmp_path), inspect(sample("addConstDouble3"))
    assert [(row["sourceLine"], row["cost"], row["blamed"]) for row in ours["costs"]["lines"]] == [
        (row["sourceLine"], row["cost"], row["blamed"]) for row in whole["costs"]["lines"]
    ]
    assert (ours["launch"]["count"], ours["summary"]) == (1, whole["summary"])


def test_a_page_reads_the_same_after_program_output_and_in_any_locale(tmp_path):
    table = list(csv.reader(page(tmp_path, "transposeCoalesced", "details").read_text().splitlines()))
    value = table[0].index("Metric Value")

    def saved(name, marks, separator):
        text = io.StringIO()
        for row in table[1:]:
            if row[value].replace(".", "").isdecimal():
                row = [*row[:value], f"{float(row[value]):,.2f}".translate(marks), *row[value + 1 :]]
            csv.writer(text, delimiter=separator).writerow(row)
        chatter = ['==PROF== Connected to process 7 ("app)', *["step"] * 100, separator.join(table[0]).upper()]
        reply = inspect(write(tmp_path / name / "out.csv", *chatter, text.getvalue()))
        return reply["verdict"], reply["launch"], reply["metrics"]

    english = saved("en", {}, ",")
    assert english[1]["meanNs"] == 1_420_000
    assert saved("de", str.maketrans(",.", ".,"), ";") == english


def test_a_damaged_report_is_refused_or_said_to_be_cut_off(tmp_path):
    whole = sample("transposeCoalesced").read_bytes()
    assert [kind for kind, *_ in problems(sample("addConstDouble"))] == ["no_start_times"]
    # One whole launch, and half of a second.
    first_block = 8 + int.from_bytes(whole[4:8], "little")
    (tmp_path / "cut.ncu-rep").write_bytes(whole + whole[first_block:300_000])
    assert "truncated" in [kind for kind, *_ in problems(tmp_path / "cut.ncu-rep")]
    for size in (100, 300_000):
        (tmp_path / "stub.ncu-rep").write_bytes(whole[:size])
        with pytest.raises(WavelensError, match="damaged or truncated"):
            inspect(tmp_path / "stub.ncu-rep")


def test_a_comparison_shows_what_the_fix_changed():
    before, after = (str(sample(name)) for name in ("transposeCoalesced", "transposeNoBankConflicts"))
    (changes,) = call("capture_compare", baseline=before, candidate=after)["changes"]
    assert {"name": "ldsConflictsPerAccess", "baseline": 15.5, "candidate": 0} in changes["metrics"]


def test_tensor_operations_are_counted_once_against_their_own_roof(tmp_path):
    path = "sm__ops_path_tensor_src_bf16_dst_fp32"
    metrics = {
        f"{path}.sum": ("", 81e9),
        f"{path}_sparsity_off.sum": ("", 81e9),
        "sm__ops_path_tensor_op_hgmma_src_bf16_dst_fp32_sparsity_off.sum": ("", 81e9),
        f"{path}.sum.peak_sustained": ("", 600_000),
        "gpc__cycles_elapsed.avg.per_second": ("cycle/nsecond", 1.5),
        "dram__bytes_read.sum": ("Mbyte", "n/a"),
    }
    reply = inspect(raw_page(tmp_path / "a.csv", metrics))
    assert (reply["verdict"], reply["roofline"]["computePercent"]) == ("compute_bound", 90)
    assert "No value was recorded for dram__bytes_read.sum" in reply["notes"][0]


def test_an_sm_that_is_busy_issuing_loads_is_memory_bound(tmp_path):
    busy = {"sm__throughput": 95, "sm__memory_throughput": 95, "sm__issue_active": 30, "gpu__dram_throughput": 4}
    reply = inspect(raw_page(tmp_path / "a.csv", {name + OF_PEAK: ("%", value) for name, value in busy.items()}))
    assert ids(reply) == ["memory_bound"]


def test_nvidias_branches_name_their_targets():
    texts = ["@P0 EXIT", "FADD R0, R0, R1", "@!P1 BRA 0x10", "EXIT", "BRA `(.L_x_0) 0x40"]
    loops = loops_of([Instruction(text, 16 * at, None) for at, text in enumerate(texts)])
    assert [loop.body for loop in loops] == [[1, 2]]


def test_a_page_that_a_spreadsheet_rewrote_in_part_keeps_its_numbers(tmp_path):
    header = "ID;Process ID;Kernel Name;CC;gpu__time_duration.sum;dram__bytes_read.sum"
    path = write(tmp_path / "k.csv", header, ";;;;us;Mbyte", "0.0;7.0;k;8,6;89.86;2,5")
    assert rows(path, "SELECT pid, end_ns - start_ns FROM dispatches") == [(7, 89_860)]
    assert rows(path, "SELECT value FROM counters WHERE counter LIKE 'dram%'") == [(2_500_000,)]
    with pytest.raises(WavelensError, match="no whole row with an ID and a Kernel Name"):
        inspect(write(tmp_path / "bare/k.csv", header))


SIZES = "SELECT value FROM counters WHERE counter LIKE 'size%' ORDER BY counter"


def sizes_page(path, kind, cells, separator=";"):
    """One launch, with a metric that need not be whole for each cell."""
    names, front = [f"size_{at}" for at in range(len(cells))], ["ID", "Process ID", "Kernel Name"]
    table = [front + names, [0, 7, "k", *cells]]
    if kind == "details":
        table = [
            [*front, "Metric Name", "Metric Value"],
            *([0, 7, "k", *pair] for pair in zip(names, cells, strict=True)),
        ]
    return write(path, *(separator.join(f'"{cell}"' for cell in row) for row in table))


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        # The details page has two decimals, so three digits are a group.
        ("details", ["90,23", "65,536", "1,491,586"], [90.23, 65_536, 1_491_586]),
        ("details", ["90,23", "65,536", "1,487,113,75", "1,234,5"], [90.23, 65_536, 1_487_113.75, 1234.5]),
        ("details", ["90.23", "65.536", "1.487.113,75"], [90.23, 65_536, 1_487_113.75]),
        ("details", ["0,280", "90,230"], [0.28, 90.23]),
        # The raw page has six, until a spreadsheet drops the zeros.
        ("raw", ["22,600000", "65,536", "1,487,113.750000"], [22.6, 65_536, 1_487_113.75]),
        ("raw", ["22,6", "1,421", "1.234", "1.491.586"], [22.6, 1.421, 1234, 1_491_586]),
        ("raw", ["22.6", "1.421", "1,234", "12,34,567"], [22.6, 1.421, 1234, 1_234_567]),
        ("raw", ["22,6", "1,491,586", "1,421E+3", "1 234,567"], [22.6, 1_491_586, 1421, 1234.567]),
    ],
)
def test_a_number_is_read_by_its_own_marks_or_by_those_of_its_file(tmp_path, kind, cells, values):
    assert [value for (value,) in rows(sizes_page(tmp_path / "k.csv", kind, cells), SIZES)] == values


@pytest.mark.parametrize(
    ("kind", "cells", "cause"),
    [
        ("raw", ["1,421", "22,6", "1,491,586"], "mixes decimal commas"),
        ("raw", ["1,421", "22,6", "89.86"], "mixes decimal commas"),
        ("details", ["1,421", "0,283", "1,491,586"], "mixes decimal commas"),
        ("raw", ["1,421", "24"], "no other number tells"),
    ],
)
def test_a_number_that_its_file_does_not_decide_is_refused(tmp_path, kind, cells, cause):
    message = refusal(sizes_page(tmp_path / "k.csv", kind, cells))
    assert "size_0 as 1,421, which is 1421 or 1.421" in message
    assert cause in message


def test_a_count_is_whole_and_the_sign_for_other_numbers_may_come_late(tmp_path):
    metrics = {"gpu__time_duration.sum": ("ns", "61,000"), "a.sum": ("", "1,491,586"), "b.avg": ("", "22,6")}
    assert rows(raw_page(tmp_path / "a.csv", metrics), "SELECT duration_ns FROM dispatches") == [(61_000,)]
    lines = [f"{at};7;{'k' * 100_000};{cell}" for at, cell in enumerate(["1,421", "2", "2", "2", "2,5"])]
    late = write(tmp_path / "late.csv", "ID;Process ID;Kernel Name;size_0", *lines)
    assert rows(late, "SELECT min(value) FROM counters") == [(1.421,)]


def test_an_instruction_that_waits_for_its_pipe_is_not_blamed_on_a_load():
    """Nsight Compute gives this conversion of a loaded pixel the most samples, nearly all for a full queue."""
    reply = inspect(sample("sobelDouble"))
    first = reply["costs"]["instructions"][0]
    assert "I2F.F64.U16" in first["text"]
    assert not first.get("waitsFor")
    assert finding(reply, "fp64_arithmetic")["title"].endswith("(instructionMix.cu:110)")


@pytest.mark.parametrize("count", ["1.234", "1,234", "1234.0", "1234.000", "1,234,00"])
def test_a_count_of_samples_is_whole_whatever_marks_its_thousands(tmp_path, count):
    lines = [
        "Kernel Name;k",
        "Address;Source;# Samples;Instructions Executed;stall_wait",
        f"0x10;EXIT;{count};1;{count}",
    ]
    assert inspect(write(tmp_path / "k.csv", *lines))["costs"]["total"] == 1234
