"""Each view as a person uses it, in Chromium. Figures for the corpus are those of its answers.json."""

import csv
import re
import shutil
import time
from pathlib import Path
from typing import get_args

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect
from support.captures import CORPUS, cli, event, gpu_event, kineto, needs_corpus, require, write
from support.cloud import expires_in
from support.distributed_jobs import job_events, write_job
from support.fake_digitalocean import EXAMPLES, Team, failure
from support.operators import T, call
from support.processes import eventually, is_alive
from support.profiling import PROGRAM
from support.programs import Program
from support.specs import PYTHON_KEYS, SCALE_KEYS, spec
from support.studio_page import Studio

from wavelens.cloud.rental import Rental, save_rental
from wavelens.demo.memory import write_memory_snapshot
from wavelens.workspace.views import View

DECODE = CORPUS / "rocprofv3-csv/mi300x-llm-decode-r8s2"
THREAD_TRACE = CORPUS / "thread-trace/gfx950-hgemm-splitk/ui_output_agent_4716_dispatch_319"
MARKUP = "<img src=x onerror=alert(1)><a href=//example.test>%{y}</a>"


def test_a_finding_leads_to_its_evidence(studio, trace):
    studio.visit("overview", trace)
    expect(studio.main.locator(".tiles > div", has_text="Idle")).to_contain_text("68.0%")
    expect(studio.main.locator("tbody tr", has_text=re.compile("gemm.*300 µs"))).to_have_count(1)
    studio.main.get_by_role("link", name=re.compile("idle.*load batch")).click()
    studio.is_on("Timeline")
    expect(studio.main.locator(".details")).to_contain_text(re.compile("load batch.*660 µs"))


def test_the_timeline_selects_adds_up_zooms_and_keeps_its_address(studio, trace):
    page, details = studio.page, studio.main.locator(".details")
    # The origin is the first launch, 10 µs before the first kernel.
    studio.visit("timeline", trace, path="off", **{"from": 10_000, "to": 410_000})
    page.mouse.click(*studio.point_at("Queue 7", 0.375))
    expect(details).to_contain_text(re.compile("gemm.*Launched by hipLaunchKernel.*100 µs.*Launch to start10.0 µs"))
    page.keyboard.press("ArrowRight")
    expect(details).to_contain_text(re.compile("norm.*20.0 µs"))
    page.mouse.move(*studio.point_at("Queue 7", 0.125))
    page.mouse.down()
    page.mouse.move(*studio.point_at("Queue 7", 0.75))
    page.mouse.up()
    expect(studio.row("gemm")).to_contain_text(re.compile("gemm2150 µs"))
    page.keyboard.press("w")
    studio.shows("267 µs in view")
    studio.fill("Find by name", "GEMM")
    studio.shows("3 found")
    page.keyboard.press("Shift+Enter")
    studio.shows("1 of 3")
    expect(page).to_have_url(re.compile(r"event=0\.0"))
    studio.reload()
    studio.shows("267 µs in view", "3 found", "Launched by")
    studio.settle()
    # That kernel's own colour is on the canvas, where the page says that it is.
    colour = studio.main.locator("canvas").evaluate(
        "(canvas) => [...canvas.getContext('2d').getImageData(canvas.width / 4, 56, 1, 1).data]"
    )
    assert colour == [0x8F, 0xB4, 0xF5, 255]


def test_the_critical_path_is_drawn_and_leads_to_a_what_if(studio, trace):
    details = studio.main.locator(".details")
    studio.visit("timeline", trace, zoom="10000_410000")
    studio.page.mouse.click(*studio.point_at("Path", 0.9))
    expect(details).to_contain_text(re.compile("load batch · Critical path.*660 µs.*Parthost"))
    studio.go_to("Overview")
    studio.main.locator("tr", has_text="load batch").get_by_role("link", name="What if…").click()
    # Half of 660 µs, in a run of 1,000.
    expect(studio.row("the job")).to_contain_text("1.00 ms670 µs-33.0%")
    studio.press("Add a change")
    studio.main.get_by_label("Name").last.fill("gem m")
    studio.press("Predict")
    expect(studio.main.get_by_role("alert")).to_contain_text("nearest names: gemm")
    studio.main.get_by_label("Name").last.fill("gemm")
    studio.main.get_by_label("Factor").last.fill("2")
    studio.press("Predict")
    studio.shows("gemm takes 2 times as long: 3 kernels")
    studio.reload()
    # The first two kernels are longer while the host loads; only the last one's 100 µs more count.
    expect(studio.row("the job")).to_contain_text("1.00 ms770 µs")


def test_the_keys_work_as_soon_as_a_view_is_chosen(studio, trace):
    studio.visit("timeline", trace, path="off")
    studio.visit("kernels", trace)
    studio.page.locator(".sidebar").get_by_role("link", name="Timeline").press("Enter")
    expect(studio.main.get_by_role("application")).to_be_focused()
    studio.page.keyboard.press("ArrowDown")
    expect(studio.main.locator(".details")).to_contain_text("gemm · GPU 0")


@needs_corpus
def test_a_finding_about_a_wait_leads_to_that_instruction(studio):
    studio.visit("overview", CORPUS / "thread-trace/gfx950-gemm-perfcounters")
    studio.main.get_by_role("link", name=re.compile(r"buffer_load_dword \(0x1898\)")).click()
    expect(studio.main.get_by_role("option", selected=True).filter(has_text="s_")).to_contain_text("1904s_waitcnt")
    studio.shows("no source lines")


def test_the_timeline_aligns_clocks_unless_a_range_is_in_recorded_time(studio, tmp_path):
    job = write_job(tmp_path, job_events(2), clock=lambda rank, _: 10**8 * rank)
    switch = studio.main.get_by_label("Align clocks (100 s apart)")
    studio.visit("timeline", job)
    expect(studio.page.locator(".sidebar .bare", has_text="Ranks")).to_have_count(0)
    studio.shows(" ms in view")
    expect(studio.page).to_have_url(re.compile("clocks=aligned"))
    switch.click()
    studio.shows("102 s in view")
    studio.visit("timeline", job, **{"from": 10**11, "to": 10**11 + 10**6})
    expect(switch).not_to_be_checked()
    studio.visit("timeline", job, rank=1, step=3, longest="gemm", clocks="aligned")
    studio.shows("3.00 ms in view")
    for start in ("Start100.0", "Start3.52"):
        switch.click()
        studio.shows(start)
        studio.settle()
        studio.shows("3.00 ms in view", "gemm · Rank 1")


def test_bandwidth_is_a_lower_bound_while_a_rank_is_missing(studio, tmp_path):
    studio.visit("ranks", write_job(tmp_path, job_events(4), skip=[3]))
    studio.shows("3 of 4 ranks", "≥37.5")


@needs_corpus
def test_kernels_sort_filter_and_lead_to_one_kernel(studio):
    studio.visit("kernels", CORPUS / "kineto/v100-dlrm-8-ranks")
    studio.shows("76 kernels · 2,104 dispatches")
    first = studio.main.locator("tbody tr").first
    expect(first).to_contain_text("37.9 ms")
    studio.press("Total")
    expect(first).not_to_contain_text("37.9 ms")
    studio.fill("Find a kernel", "sendrecv")
    studio.shows("1 kernel found")
    first.get_by_role("link").click()
    studio.shows("Total37.9 ms")
    expect(studio.main.get_by_role("img", name="A histogram").locator(".bars .point").first).to_be_attached()
    studio.page.keyboard.type("gr")
    studio.shows("8 GPUs", "rank 7 device 7", "all_to_all")


@needs_corpus
def test_counters_give_occupancy_a_roofline_and_formulas(studio):
    studio.visit("kernel", CORPUS / "rocprof-compute/mi308x-monte-carlo")
    # 44 + 44 registers of 512.
    studio.shows("5 of 8 waves per SIMD", "FLOPs per byte", "L2 hit")
    studio.visit(
        "counters", CORPUS / "rocprofv3-counters/gfx950-gemm-lds-conflicts", formula="(C0 + 1) / (C0 + 1)\nC0 +"
    )
    assert set(studio.main.locator(".chart").first.evaluate("(chart) => chart.data[0].y")) == {1}
    for example in studio.main.locator("form button.quiet").all():
        example.click()
    expect(studio.main.locator(".workbench h2")).to_contain_text(["Total"])
    expect(studio.main.get_by_role("alert")).to_have_count(1)


@needs_corpus
def test_a_thread_trace_shows_waves_and_isa_beside_source(studio, tmp_path):
    studio.visit("waves", THREAD_TRACE, wave="se3_sm1_sl0_wv0.json")
    studio.shows("8 waves traced", "Resident waves", "s_waitcnt vmcnt(0)")
    studio.visit("code", THREAD_TRACE)
    studio.shows("521 instructions · 81,704 cycles", "S_WAITCNT", "Waits for", "has no copy of")
    write(tmp_path / "kernels/hgemm_splitk.py", *(f"line {number} {MARKUP}" for number in range(1, 800)))
    studio.fill("Source folder", tmp_path / "absent")
    studio.press("Find it")
    expect(studio.main.get_by_role("alert")).to_contain_text("absent")
    studio.fill("Source folder", tmp_path)
    studio.press("Find it")
    expect(studio.main.locator("button.line.chosen")).to_contain_text(f"line 217 {MARKUP}")
    studio.main.locator("button.line", has_text="line 80 ").click()
    expect(studio.main.locator(".details")).to_contain_text("hgemm_splitk.py:80")
    studio.visit("flame", THREAD_TRACE)
    studio.shows("81,704 cycles in all")
    studio.visit("reference", query="ds_read_b128")
    studio.shows("DS_READ_B128", "lgkm")


def test_memory_leads_from_a_leak_to_its_flame_graph(studio, tmp_path):
    write_memory_snapshot(tmp_path / "job.pickle", leaks=True)
    studio.visit("overview", tmp_path / "job.pickle")
    studio.shows("In use on GPU 0")
    expect(studio.main.locator(".card", has_text="By line")).to_contain_text("track_accuracy")
    studio.main.get_by_role("link", name="Flame graph").click()
    expect(studio.main.locator("#graph")).to_contain_text("track_accuracy")


@needs_corpus
def test_flame_graphs_plain_and_differential(studio, tmp_path):
    studio.visit("overview", CORPUS / "folded/java-vertx")
    studio.shows("285 in all")
    by_self = studio.main.locator(".card", has_text="In the function itself")
    expect(by_self.locator("td").first).to_contain_text("hypercall_page_[k]")
    before, after = write(tmp_path / "a", "main;x 30", "main;y 70"), write(tmp_path / "b", "main;x 60", "main;y 40")
    studio.visit("flame", after, baseline=before)
    studio.main.locator("#graph").get_by_label("x", exact=True).click()
    studio.shows("30% → 60% (+30%)")
    studio.main.get_by_label("Find a function").fill("x")
    studio.reload()
    expect(studio.main.get_by_label("Find a function")).to_have_value("x")
    expect(studio.main.locator("#graph button")).to_have_text(["all", "main", "x"])
    studio.main.get_by_role("link", name="x grew from 30% to 60%").click()
    expect(studio.main.locator(".card", has_text="Caller").locator("td").first).to_have_text("main")
    studio.visit("flame", after, baseline=tmp_path / "missing")
    studio.shows("missing")
    studio.main.get_by_label("Baseline").fill(str(before))
    studio.main.get_by_role("button", name="Compare").click()
    studio.shows("x grew most")


@needs_corpus
def test_a_comparison_shows_the_tools_intervals(studio, agent):
    reply = agent.call(
        "capture_compare", baseline=str(DECODE), candidate=str(DECODE.with_name("mi300x-llm-decode-r8s4"))
    )
    studio.is_on("Compare")
    studio.shows(reply["summary"], "{:+.1f}% to {:+.1f}%".format(*reply["total"]["intervalPercent"]))


def test_compare_takes_the_capture_opened_first_for_the_baseline_and_can_swap(studio, agent, tmp_path):
    def opened(side, length):
        kernels = [gpu_event("gemm", 1000 + at * length, length, correlation=at) for at in range(12)]
        path = kineto(tmp_path / side / "run.json", kernels)
        agent.call("capture_open", path=str(path))
        return path

    opened("before", 100)
    after = opened("after", 150)
    picker = studio.page.get_by_label("Capture", exact=True)
    expect(picker.locator("option:checked")).to_have_text("after/run.json")
    studio.visit("compare", after)
    studio.press("Compare")
    studio.shows("before/run.json → after/run.json", "regression", "+50.0%", "kernel time")
    studio.press("Swap")
    studio.shows("after/run.json → before/run.json", "improvement", "-33.3%")
    studio.main.get_by_label("Items a step").first.fill("3")
    studio.main.get_by_label("Items a step").last.fill("2")
    studio.press("Compare")
    studio.shows("unchanged", "An item took 50.0 µs and now takes 50.0 µs")
    studio.main.get_by_role("link", name="gemm").click()
    expect(picker.locator("option:checked")).to_have_text("before/run.json")


def test_sql_shows_copies_and_downloads_its_rows_and_marks_the_word_at_fault(studio, trace):
    studio.visit("sql", trace)
    studio.fill("Query", "SELECT range AS n, 9007199254740993, 'nan'::DOUBLE, -1 / 0.0, '=1+1' AS t FROM range(1500)")
    studio.page.keyboard.press("Control+Enter")
    expect(studio.row("0")).to_have_text("09007199254740993NaN-Infinity=1+1")
    studio.shows("The first 1,000 rows")
    lines = list(csv.reader(studio.downloaded("Download CSV").read_text().splitlines()))
    assert (len(lines), lines[-1]) == (1501, ["1499", "9007199254740993", "nan", "-inf", "'=1+1"])
    assert pq.read_table(studio.downloaded("Download Parquet"))["n"].to_pylist() == list(range(1500))
    studio.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    studio.press("Copy rows")
    studio.shows("Copied")
    copied = studio.page.evaluate("navigator.clipboard.readText()").splitlines()
    assert (len(copied), copied[1]) == (1001, "0\t9007199254740993\tNaN\t-Infinity\t'=1+1")

    studio.fill("Query", "SELECT kernel,  nothing FROM dispatches")
    studio.press("Run")
    alert = studio.main.get_by_role("alert")
    expect(alert).to_contain_text("The tables are dispatches")
    left_of = """(lines, text) => {
        const [range, at] = [new Range(), lines.textContent.indexOf(text)];
        range.setStart(lines.firstChild, at), range.setEnd(lines.firstChild, at + 1);
        return range.getBoundingClientRect().left;
    }"""
    marked = alert.locator("span")
    assert marked.evaluate(left_of, "^") == pytest.approx(marked.evaluate(left_of, "nothing FROM"), abs=1)


def test_names_and_paths_stay_text(studio, tmp_path):
    events = []
    for number in range(1, 5):
        events.append(event("user_annotation", f"step[{MARKUP}]", 1000 * number, 900))
        events.append(event("cuda_runtime", MARKUP, 1000 * number + 1, 5, correlation=number))
        events.append(gpu_event(MARKUP, 1000 * number + 10, 100, correlation=number))
    path = kineto(tmp_path / "<img src=x>.json", events)
    for view, params in {"timeline": {"longest": MARKUP}, "kernel": {}, "records": {}, "overview": {}}.items():
        studio.visit(view, path, **params)
        studio.shows("<img src=x")
        expect(studio.main.locator("img, a[href^='//']")).to_have_count(0)
    expect(studio.main.locator("td.name", has_text=f"step[{MARKUP}]")).to_have_count(4)


def test_empty_states_say_what_to_do(studio, trace):
    advice = {"code": "--att", "waves": "--att", "counters": "--preset", "ranks": "each rank", "flame": "with_stack"}
    for view, words in advice.items():
        studio.visit(view, trace)
        expect(studio.main.locator(".empty")).to_contain_text(words)
    dimmed = ["Operators", "Ranks", "Memory", "Flame graph", "ISA and source", "Waves", "Counters"]
    expect(studio.page.locator(".sidebar .bare")).to_have_text(dimmed)
    studio.visit("overview", trace.with_name("absent.json"))
    expect(studio.main.get_by_role("alert")).to_contain_text("absent.json")
    studio.visit("overview", trace, rank=7)
    studio.main.get_by_role("link", name="Start this view afresh").click()
    studio.shows("Where the time went")


def test_records_list_markers_and_a_scope_is_set_in_the_pages_own_words(studio, tmp_path):
    program = Program(tmp_path, {"id": 0, "name": "Unheard-of"})
    with program.marker("forward"):
        call(program, "aten::mm", T(4096, 4096), T(4096, 4096), us=1000)
    studio.visit("records", program.write(), dataset="markers")
    studio.shows("1 to 1 of 1 records", "forward")
    studio.go_to("Operators")
    studio.shows("If it is a listed one, name it with the GPU model under Scope.")
    studio.press("Scope…")
    studio.page.get_by_label("GPU model").select_option("MI300X")
    studio.press("Apply")
    # 137.4 GFLOP in a millisecond, of 1,307 TFLOP/s. The kernel's page shows the same.
    expect(studio.row("M=4096")).to_contain_text("10.5%")
    studio.row("M=4096").get_by_role("link").click()
    expect(studio.main.locator(".card", has_text="The operators that it runs")).to_contain_text("10.5%")


@needs_corpus
def test_tables_fit_a_small_window_and_the_report_a_phone(browser, studio, tmp_path):
    capture = CORPUS / "kineto/amd-vllm-prefill-decode"
    too_wide = "() => [...document.querySelectorAll('.table, main')].filter((it) => it.scrollWidth > it.clientWidth)"
    studio.page.set_viewport_size({"width": 1024, "height": 768})
    try:
        for view in ("kernels", "operators", "whatif", "overview"):
            studio.visit(view, capture, open="Kernels,Operators,The host,Steps,The capture")
            assert (view, studio.page.evaluate(too_wide)) == (view, [])
        expect(studio.row("(graph replay)").get_by_role("link")).to_have_count(0)
        studio.main.locator(".findings h3 a").first.click()
        expect(studio.main.get_by_role("region", name="Finding")).to_contain_text("Total83.3 ms")
    finally:
        studio.page.set_viewport_size({"width": 1400, "height": 900})
    assert cli("report", capture, "--html", tmp_path / "report.html").returncode == 0
    with browser.new_page(viewport={"width": 390, "height": 800}) as phone:
        phone.goto((tmp_path / "report.html").as_uri())
        phone.evaluate("document.querySelectorAll('details').forEach((fold) => (fold.open = true))")
        assert phone.evaluate("document.documentElement.scrollWidth") == 390
        assert phone.locator("td.name").evaluate_all("(cells) => Math.min(...cells.map((it) => it.offsetWidth))") > 90
        # The capture has a warning of its own.
        expect(phone.locator("body")).to_contain_text("overlap on one queue")
        expect(phone.locator("body")).not_to_contain_text("No warnings")


def test_the_page_follows_the_agent_to_every_view(studio, agent, trace):
    titles = {
        "trace": "Timeline",
        "reference": "ISA reference",
        "hardware": "Counters",
        "sampling": "ISA and source",
        "occupancy": "Waves",
        "dispatch": "Kernels",
        "hotspots": "ISA and source",
        "flame": "Flame graph",
        "markers": "Timeline",
        "counters": "Counters",
        "summary": "Overview",
        "evidence": "Records",
    }
    assert set(titles) == set(get_args(View))
    capture = agent.call("capture_open", path=str(trace))["id"]
    for view, title in titles.items():
        agent.call("workspace_select", captureId=capture, view=view)
        studio.is_on(title)
    norm = agent.call("capture_query", captureId=capture, dataset="dispatches", query="norm")["rows"][0]["id"]
    agent.call("workspace_select", captureId=capture, view="dispatch", dispatchId=norm, range=[200_000, 250_000])
    studio.shows("50.0 µs in view", "norm · GPU 0")
    agent.call("capture_sql", captureId=capture, query="SELECT 6 * 7")
    agent.call("definition_file", op="read", path=str(trace))
    expect(studio.row("42")).to_be_visible()


def test_an_agents_call_shows_locks_edits_and_can_be_cancelled(studio, agent, trace, tmp_path):
    studio.visit("open")
    (ready := tmp_path / "ready").mkdir()
    agent.start("profile_run", argv=[PROGRAM, "--then=wait", f"--ready={ready}"], cwd=str(tmp_path))
    (pid,) = eventually(lambda: [int(path.name) for path in ready.iterdir()])
    running = studio.page.get_by_role("region", name="Running call")
    expect(running).to_contain_text(re.compile(r"An agent is running profile_run · \d+ s"))
    expect(studio.main.get_by_role("button", name="Open", exact=True)).to_be_disabled()
    edit = '{"tool": "capture_close", "arguments": {"captureId": "0"}}'
    assert "An agent is running profile_run" in studio.served.status("POST", "/api/call", edit)[1]
    studio.visit("kernels", trace)
    studio.shows("2 kernels")
    studio.press("Cancel")
    assert agent.reply()["result"]["content"][0]["text"] == "MCP execution cancelled."
    assert not is_alive(pid)
    expect(running).to_be_hidden()
    studio.visit("connection")
    studio.shows(f"{studio.served.url}/mcp", f"{studio.served.url}/sse", str(studio.served.token_file))


def test_a_live_window_from_start_to_report(studio, tmp_path):
    (ready := tmp_path / "it's ready").mkdir()
    studio.visit("live")
    studio.fill("Program and arguments", f'{PROGRAM} --then=wait "--ready={ready}"')
    studio.fill("Working folder", tmp_path)
    studio.fill("Environment", f"STANDIN_CALLS={tmp_path}/calls")
    studio.press("Start")
    eventually(lambda: any(ready.iterdir()))
    studio.fill("Duration", 600_001)
    studio.press("Record a window")
    expect(studio.main.get_by_role("alert")).to_have_text("Duration must be from 1 to 600000, not 600001.")
    studio.main.get_by_label("Mode").select_option("triggered")
    studio.main.get_by_label("HIP", exact=True).check()
    studio.fill("Counters", "SQ_WAVES")
    studio.fill("Exclude kernels", "^memset")
    studio.press("Record a window")
    studio.shows("recording")
    studio.reload()
    expect(studio.row("Ended by hand")).to_be_visible()
    expect(studio.main.get_by_label("Counters")).to_have_value("SQ_WAVES")
    expect(studio.main.get_by_label("Duration")).to_be_disabled()
    studio.press("End the window")
    expect(studio.main).not_to_contain_text("recording")
    studio.fill("Counters", "")
    studio.press("Record a window")
    expect(studio.main.get_by_role("alert")).to_contain_text("use Stop and collect and start again")
    assert all(word in (tmp_path / "calls").read_text() for word in ("--hip-", "SQ_WAVES", "^memset"))
    studio.press("Stop and collect")
    studio.is_on("Overview")
    expect(studio.main.locator("h1")).to_have_text("window-1")
    expect(studio.main.locator(".topic[open] tbody tr").first).to_contain_text("gemm")

    studio.visit("live")
    expect(studio.main.get_by_label("Working folder")).to_have_value(str(tmp_path))
    studio.fill("Program and arguments", "sh -c 'echo no model for $API_KEY >&2; exit 3'")
    studio.fill("Environment", "API_KEY=hunter2")
    studio.press("Start")
    studio.shows("failed with status 3", "no model for [secret]")
    studio.press("Stop and collect")
    studio.shows("Collected", "no model for [secret]")


def test_a_tuning_session_shows_validation_and_differences(studio, tmp_path):
    require(shutil.which("clang++-19") or shutil.which("clang++"), "clang is not installed")
    examples = shutil.copytree(Path(__file__).parents[2] / "examples/tuning", tmp_path / "tuning")
    studio.visit("tuning")
    studio.fill("Spec", examples / "sum.toml")
    studio.main.get_by_label("Back end").select_option("cpu")
    studio.fill("Also compile for", "gfx942")
    studio.press("Open")
    code = studio.main.get_by_label("Code").input_value()
    studio.fill("Code", code.replace("atomicAdd(total, value)", "atomicAdd(total, 2 * value)"))
    studio.press("Run this code")
    expect(studio.row("Run 1")).to_contain_text("output differs")
    expect(studio.row("wrong value")).to_contain_text("total")
    expect(studio.main.locator(".diff .good").first).to_contain_text("+")


def test_typed_code_is_checked_searched_kept_and_saved(studio, agent, tmp_path):
    code = "def scale(x, y, n, ROWS=1):\n    y[:] = x * (ROWS < 100)"
    keys = (SCALE_KEYS.replace("BLOCK", "1"), PYTHON_KEYS, "scales = []", "timing = { iterations = 1 }")
    studio.visit("tuning")
    studio.fill("Spec", spec(tmp_path, code, *keys, name="k.py", ROWS=[1, 8, 128]))
    studio.press("Open")
    editor, typed = studio.main.get_by_label("Code"), code.replace("=1)", "=128)") + "  # Mine."
    editor.fill(typed)
    studio.press("Run this code")
    expect(studio.row("Run 1")).to_contain_text("ROWS=128output differs")
    studio.press("Search the parameters")
    studio.shows("Why candidates were rejectedROWS=128It got 1,000 of 1,000 elements of y wrong")
    request = {"op": "run", "variant": True, "code": code}
    agent.call("tuning_action", id=studio.page.url.partition("session=")[2].partition("&")[0], request=request)
    studio.shows("Run 2")
    expect(editor).to_have_value(typed)
    studio.row("ROWS=8").get_by_role("button", name="Select").click()
    expect(editor).to_have_value(typed.replace("=128", "=8"))
    studio.row("ROWS=8").get_by_role("button", name="Save…").click()
    studio.press("Save")
    studio.shows("k.py with ROWS=8.")
    assert (tmp_path / "k.py").read_text() == typed.replace("=128", "=8") + "\n"


@pytest.fixture
def team(fake_api):
    require(EXAMPLES.is_dir(), f"no API examples at {EXAMPLES}; set WAVELENS_API_EXAMPLES")
    fake_api.team = Team(fake_api.team.url)
    return fake_api.team


def test_a_rented_gpu_shows_its_cost_and_is_not_destroyed_unasked_with_files_that_cannot_be_fetched(studio, team):
    team.add("wavelens-test", ["wavelens", expires_in(90 * 60 + 25)], age_s=1800)
    team.add("teammates", [expires_in(600), "wavelens-owner:teammate"])
    studio.visit("gpus")
    studio.shows("Cost so far$1.00", "Time left1 h 30 min", "Another computer rented it. It ends with its lease")
    del team.droplets[1002]
    studio.press("Destroy…")
    studio.press("Cancel")
    studio.press("Destroy…")
    studio.press("Destroy")
    expect(studio.main.locator(".note.critical")).to_contain_text("NOT destroyed")
    assert team.droplets
    studio.press("Destroy anyway…")
    studio.press("Destroy")
    studio.shows("nothing is billing")
    expect(studio.main.locator(".note.warning")).to_contain_text("Not all results could be fetched")
    assert not team.droplets


def test_the_page_destroys_only_the_droplet_that_was_confirmed(studio, team):
    confirmed = team.add("older", [expires_in(600)], status="new")
    studio.visit("gpus")
    studio.press("Destroy…")
    del team.droplets[confirmed]
    newer = team.add("newer", [expires_in(600)], status="new")
    studio.press("Destroy")
    expect(studio.main.locator(".note.critical")).to_contain_text("nothing was destroyed")
    assert list(team.droplets) == [newer]


def test_the_recorded_droplet_can_be_destroyed_while_the_list_fails(studio, served, team, monkeypatch):
    monkeypatch.setenv("WAVELENS_HOME", str(served.token_file.parents[1]))
    ordered, now = team.add("booting", status="new"), time.time()
    save_rental(Rental("key", team.url, None, 2, now, now, int(now) + 3600, ordered_at=now, machine_id=ordered))
    team.intercept = lambda request, answer: failure(403) if request.path == "/v2/droplets" else answer()
    studio.visit("gpus")
    studio.shows("The provider cannot be asked", f"Droplet {ordered}")
    studio.press("Destroy…")
    studio.press("Destroy")
    studio.shows("its billing has stopped")
    assert not team.droplets


def test_the_token_signs_another_browser_in_at_a_shared_address(browser, served, trace):
    with browser.new_context(color_scheme="dark") as context:
        other = Studio(context.new_page(), served)
        other.page.goto(f"{served.url}/#/kernels?capture={trace}")
        other.page.get_by_label("Token").fill(served.token_file.read_text())
        other.errors.clear()
        other.press("Sign in")
        other.shows("2 kernels")
        assert other.page.evaluate("document.cookie") == ""
        body = other.page.locator("body")
        expect(body).to_have_css("background-color", "rgb(16, 19, 23)")
        other.press("Light theme")
        expect(body).to_have_css("background-color", "rgb(246, 247, 249)")
        assert other.errors == []

        other.reload()
        other.shows("2 kernels")
        second = Studio(context.new_page(), served)
        second.page.goto(other.page.url)
        second.shows("2 kernels")
        second.page.evaluate("localStorage.clear()")
        second.reload()
        second.page.get_by_label("Token").fill(served.token_file.read_text())
        second.press("Sign in")
        second.shows("2 kernels")


def test_operators_are_listed_by_shape_and_by_module(studio, tmp_path):
    program = Program(tmp_path)
    with program.inside("python_function", f"nn.Module: {MARKUP}_0"):
        call(program, "aten::mm", T(4096, 4096), T(4096, 4096), us=1000)
    studio.visit("operators", program.write())
    studio.is_on("Operators")
    expect(studio.row("M=4096 N=4096 K=4096")).to_contain_text(re.compile(r"1\.00 ms.*10\.5%.*compute"))
    studio.main.get_by_label("Add up by").select_option("module")
    expect(studio.row("a>_0")).to_contain_text("1.00 ms")
    expect(studio.page).to_have_url(re.compile("by=module"))
