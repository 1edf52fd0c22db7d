import codecs
import gzip
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from support.captures import (
    CORPUS,
    event,
    gpu_event,
    kernel_csv,
    kernel_line,
    kineto,
    needs_corpus,
    problems,
    refusal,
    rows,
    write,
)
from support.stacks import analyze, costs, message, pprof, speedscope

from wavelens import WavelensError
from wavelens.readers.stacks import lines

SIMPLE = {"a": (0, 14), "b": (5, 14), "c": (5, 5), "d": (4, 4)}
LINES = "a;b;c 5\na;b;d 4\na;b 5\n"


@needs_corpus
@pytest.mark.parametrize(("case", "scale"), [("go-cpu", 10**6), ("go-cpu-labels", 1), ("go-heap", 1)])
def test_pprof_files_match_pprofs_own_top(case, scale):
    (path,) = (CORPUS / "pprof" / case).glob("*.pb.gz")
    key = path.with_name("expected-top.txt").read_text()
    expected = re.findall(
        r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.+?)(?: \((?:partial-)?inline\))?$", key, re.MULTILINE
    )
    reply, found = analyze(path, top=1000), costs(path)
    assert len(expected) == 25
    assert [found[name] for _, _, name in expected] == [
        (int(own) * scale, int(cum) * scale) for own, cum, _ in expected
    ]
    # pprof hides what is under 0.5% with its callees.
    shown = [row["name"] for row in reply["top"] if row["inclusive"] > reply["total"] / 200]
    assert shown[:25] == [name for own, _, name in expected if own != "0"]
    assert reply["type"] == re.search(r"Type: (\w+)", key)[1]
    assert reply["total"] == int(re.search(r"of (\d+)\w* total", key)[1]) * scale


@needs_corpus
def test_a_gperftools_heap_is_unsampled_as_pprof_does():
    path = CORPUS / "pprof/legacy-gperftools/cppbench.heap"
    key = path.with_name("cppbench.heap.string").read_text()
    expected = re.findall(r"^ +(\d+) +(\d+): [\d ]+$", key, re.MULTILINE)
    assert analyze(path, sampleType="inuse_objects")["total"] == sum(int(count) for count, _ in expected)
    reply = analyze(path)
    assert (reply["total"], reply["top"][0]["name"]) == (sum(int(size) for _, size in expected), "0xc635c7")
    assert "Symbolise" in reply["notes"][0]


@needs_corpus
def test_the_corpus_edge_cases():
    samples = CORPUS / "speedscope/format-samples"
    for path in [*(CORPUS / "folded/edge-cases").glob("simple*"), *samples.glob("0.0.1/*")]:
        assert (path.name, costs(path)) == (path.name, SIMPLE)
    assert problems(CORPUS / "folded/edge-cases/simple-with-invalids.txt") == [("malformed", 1, "line 8")]
    assert costs(CORPUS / "folded/edge-cases/recursion.txt") == {"a": (1, 9), "b": (5, 9), "c": (4, 4)}
    assert costs(samples / "0.6.0/two-sampled.speedscope.json", labels={"profile": "two"})["b"] == (5e9, 14e9)
    assert [problems(path)[0][0] for path in samples.glob("invalid/*")] == ["misnested_frame"] * 2


@needs_corpus
def test_a_real_folded_file_against_a_plain_count():
    (path,) = (CORPUS / "folded/java-vertx").iterdir()
    own, inclusive = Counter(), Counter()
    for line in path.read_text().splitlines():
        stack, count = line.replace(";  ", ";(unnamed) ").rsplit(" ", 1)
        own[stack.split(";")[-1]] += int(count)
        inclusive.update(dict.fromkeys(stack.split(";"), int(count)))
    assert costs(path) == {name: (own[name], value) for name, value in inclusive.items()}


@pytest.mark.parametrize("file_format", ["raw", "speedscope"])
def test_a_real_py_spy_recording_names_the_hot_function(tmp_path, file_format):
    py_spy = shutil.which("py-spy", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    if not py_spy and not os.environ.get("CI"):
        pytest.skip("py-spy is not installed")
    program = write(
        tmp_path / "program.py",
        "# On a busy machine, samples pile up at any system call, so this makes none.",
        "def known_hot():",
        "    for _ in range(60_000_000): pass",
        "known_hot()",
    )
    output = tmp_path / "recording"
    argv = [py_spy, "record", "--format", file_format, "--output", output, "--", sys.executable, "-S", program]
    done = subprocess.run(argv, capture_output=True, text=True, timeout=120)
    if "Permission" in done.stderr and not os.environ.get("CI"):
        pytest.skip("py-spy may not trace processes here")
    top = analyze(output)["top"][0]
    assert (top["name"], top["location"].endswith("program.py:3")) == ("known_hot", True)


@pytest.mark.parametrize(
    "content",
    [
        LINES.replace("\n", "\r").encode(),
        LINES.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        LINES.replace(" ", "\t").encode(),
        LINES.replace(";", "; ").rstrip().encode(),
        codecs.BOM_UTF16_BE + LINES.encode("utf-16-be"),
        gzip.compress(LINES.encode(), mtime=0),
    ],
)
def test_a_resaved_folded_file_reads_the_same(tmp_path, monkeypatch, content):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 9)
    (tmp_path / "stacks").write_bytes(content)
    assert (costs(tmp_path / "stacks"), problems(tmp_path / "stacks")) == (SIMPLE, [])


def test_folded_counts_and_names(tmp_path):
    path = write(
        tmp_path / "f", "main;Thread 12 1.5", "main;operator new(long) 2", " 3", "main;x 1", "main;y nan", "main;z -1"
    )
    assert costs(path) == {
        "main": (0, 4.5),
        "(unnamed)": (3, 3),
        "operator new(long)": (2, 2),
        "Thread 12": (1.5, 1.5),
        "x": (1, 1),
    }
    assert problems(path) == [("malformed", 2, "line 5")]


def test_lines_of_one_function_merge_and_namesakes_do_not(tmp_path):
    path = write(tmp_path / "f", "run (a/m.py:1);hot (h.py:7) 1", "run (b/m.py:1);hot (h.py:9) 2")
    assert costs(path) == {"hot": (3, 3), "run (b/m.py)": (0, 2), "run (a/m.py)": (0, 1)}
    assert analyze(path)["top"][0]["location"] == "h.py:9"


def test_deep_stacks_in_every_format(tmp_path):
    names = [f"{'long_name_' * 8}{level}" for level in range(5000)]
    events = [{"type": "O", "frame": at, "at": 0} for at in range(5000)]
    events += [{"type": "C", "frame": at, "at": 3} for at in reversed(range(5000))]
    for path in (
        write(tmp_path / "f", ";".join(names) + " 3"),
        pprof(tmp_path / "p", [(";".join(names), [3])]),
        speedscope(tmp_path / "s", names, {"type": "evented", "events": events}),
    ):
        reply = analyze(path)
        assert (reply["top"][0]["name"], reply["total"], reply["hotPaths"][0]["depth"]) == (names[-1], 3, 5000)
    assert "10,000 frames deep" in refusal(write(tmp_path / "deeper", "a;" * 10_000 + "b 1"))


def test_pprof_labels_empty_stacks_and_negative_values(tmp_path):
    path = pprof(
        tmp_path / "p", [("a;b", [6], {"route": "/x"}), ("", [1]), ("a;c", [-3], {"route": "/y", "user": "u"})]
    )
    assert costs(path) == {"b": (6, 6), "c": (-3, -3), "a": (0, 3), "(no stack)": (1, 1)}
    assert costs(path, labels={"user": "u"}) == {"c": (-3, -3), "a": (0, -3)}
    assert analyze(path)["top"][0]["selfPercent"] == 60


def test_damaged_files_are_refused_by_name(tmp_path):
    content = gzip.decompress(pprof(tmp_path / "p", [("a;b", [1])] * 9).read_bytes())
    for name, damaged in (("cut", content[:70]), ("stray", content + message((2, message((1, 99), (2, 1)))))):
        (tmp_path / name).write_bytes(damaged)
        assert "damaged or truncated pprof" in refusal(tmp_path / name)
    for samples, words in (([[1]], "not listed"), ([[0], [0]], "2 samples but 1 weights")):
        assert words in refusal(
            speedscope(tmp_path / words, ["a"], {"type": "sampled", "samples": samples, "weights": [1]})
        )
    assert "unknown format" in refusal(write(tmp_path / "notes", "took 3", "and then it stopped"))


def test_an_empty_profile_says_so(tmp_path):
    reply = analyze(pprof(tmp_path / "p", [], seconds=30))
    assert (reply["top"], reply["notes"]) == ([], ["The profile has no samples of this type."])


def test_a_pattern_adds_files_up_and_a_gpu_folder_leaves_them_out(tmp_path):
    pprof(tmp_path / "1.pb.gz", [("a;b", [1])], seconds=2)
    pprof(tmp_path / "2.pb.gz", [("c;b", [4])], seconds=3)
    assert costs(tmp_path / "*.gz") == {"b": (5, 5), "c": (0, 4), "a": (0, 1)}
    assert analyze(tmp_path / "*.gz")["durationNs"] == 5e9
    kernel_csv(tmp_path, kernel_line("k", 10, 20))
    assert rows(tmp_path, "SELECT (SELECT count(*) FROM dispatches), count(*) FROM stack_samples") == [(1, 0)]


def test_python_frames_weigh_what_they_launched(tmp_path):
    def launch(number, at, microseconds, tid=700):
        call = event("cuda_runtime", "cudaLaunchKernel", at, 1, tid=tid, correlation=number)
        return [call, gpu_event(f"k{number}", 1000 * number, microseconds, correlation=number)]

    frames = [("main", 10, 90), ("fast", 10, 20), ("<built-in method mm at 0x7f>", 14, 5), ("slow", 30, 60)]
    events = [event("python_function", *frame) for frame in frames] + [event("cpu_op", "MmBackward", 40, 9, tid=701)]
    events += [*launch(1, 15, 70), *launch(2, 35, 5), *launch(3, 95, 2), *launch(4, 41, 23, tid=701)]
    path = kineto(tmp_path / "trace.json", events)
    assert costs(path) == {
        "main": (2000, 77_000),
        "fast": (70_000, 70_000),
        "slow": (5000, 5000),
        "(no Python frame)": (0, 23_000),
        "MmBackward": (23_000, 23_000),
    }
    assert costs(path, labels={"kernel": "k2"}, sampleType="dispatches") == {"main": (0, 1), "slow": (1, 1)}
    assert analyze(path, sampleType="copy_time")["total"] == 0
    # main lasts 90 µs, of which fast has 20 and slow 60. The built-in has 5 of fast's.
    assert costs(path, sampleType="host_time") == {
        "main": (10_000, 90_000),
        "fast": (15_000, 20_000),
        "<built-in method mm>": (5000, 5000),
        "slow": (60_000, 60_000),
    }
    with pytest.raises(WavelensError, match="with_stack=True"):
        analyze(kineto(tmp_path / "bare.json", launch(1, 15, 70)))


def test_a_trace_without_gpu_work_is_weighed_by_host_time(tmp_path):
    def trace(name, line, load_us):
        frames = [("train.py(1): <module>", 0, 20 + load_us), (f"train.py({line}): load", 10, load_us)]
        frames.append(("selectors.py(402): select", 11, load_us - 2))
        return kineto(tmp_path / name, [event("python_function", *frame) for frame in frames])

    before, after = trace("a.json", 7, 30), trace("b.json", 9, 80)
    reply = analyze(after)
    assert (reply["type"], reply["total"], reply["ownCode"][0]["value"]) == ("host_time", 100_000, 80_000)
    assert reply["summary"].startswith("train.py(9): load") and "selectors.py(402): select" in reply["summary"]
    # An edit has moved the function, and it is still the same one.
    (grown,) = analyze(after, baseline=str(before), per="run")["ownGrew"]
    assert (grown["name"], grown["before"], grown["after"]) == ("train.py: load", 30_000, 80_000)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", [1e308, 1e-320])
def test_values_that_arithmetic_cannot_hold_are_counted_and_left_out(tmp_path, value):
    samples = {"type": "sampled", "samples": [[0], [1]], "weights": [value, 2]}
    unit = "seconds" if value > 1 else "none"
    reply = analyze(speedscope(tmp_path / "odd.json", ["odd", "sound"], {**samples, "unit": unit}))
    assert [row["name"] for row in reply["top"]] == ["sound"]
    assert "1 record malformed" in reply["warnings"][0]
