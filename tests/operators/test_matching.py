"""Operators between two runs."""

import pytest
from support.captures import CORPUS, cli, needs_corpus
from support.operators import T, call
from support.programs import Program

import wavelens

X, WEIGHT = T(512, 64), T(64, 64)


def run(folder, *, steps=8, slow_us=100, collate_us=10, script="train.py", line=10, has_markers=True, layer=None):
    program = Program(folder)
    for step in range(steps):
        with program.marker(f"ProfilerStep#{step}" if has_markers else "work"):
            with program.inside("python_function", f"{script}({line + 20}): collate"):
                program.wait(collate_us)
            for number, us in enumerate((100, slow_us)):
                with program.inside("python_function", f"nn.Module: Linear_{number}"):
                    program.wait(1)
                    with program.inside("python_function", f"{script}({line + number}): forward"):
                        program.wait(1)
                        layer(program) if layer else call(program, "aten::mm", X, WEIGHT, us=us)
                        program.wait(1)
                    program.wait(1)
            with program.inside("python_function", f"{script}({line + 30}): log"):
                program.block()
    return program.write()


def times(rows):
    return [(row["name"], row["baselineNs"], row["candidateNs"]) for row in rows]


def test_the_module_and_line_that_grew_are_named_though_the_script_was_edited(tmp_path):
    before, after = run(tmp_path / "a"), run(tmp_path / "b", steps=12, slow_us=300, script="new.py", line=14)
    reply = wavelens.compare(before, after)
    assert (reply["verdict"], reply["operatorsMatchedPercent"]) == ("regression", 100)
    assert times(reply["operators"]) == [("aten::mm", 200_000, 400_000)]
    assert times(reply["modules"]) == [("Linear_1", 100_000, 300_000)]
    assert times(reply["lines"]) == [("new.py(15): forward", 100_000, 300_000)]
    # Waiting longer for the GPU is no change of the host's.
    assert "hostFrames" not in reply
    assert "The module that changed most is Linear_1" in cli("compare", before, after, COLUMNS="999").stdout


def test_a_host_frame_that_grew_is_named(tmp_path):
    reply = wavelens.compare(run(tmp_path / "a"), run(tmp_path / "b", collate_us=500))
    assert times(reply["hostFrames"]) == [("train.py(30): collate", 10_000, 500_000)]
    assert "On the host, train.py(30): collate takes 10.0 µs before and 500 µs now." in reply["summary"]
    assert "modules" not in reply


def test_the_summary_names_the_kinds_that_changed_but_not_the_catch_all(tmp_path):
    def layer(us):
        return lambda program: [call(program, name, X, WEIGHT, us=us) for name in ("aten::mm", "mine::custom")]

    reply = wavelens.compare(run(tmp_path / "a", layer=layer(100)), run(tmp_path / "b", layer=layer(300)))
    assert ("mine::custom", 200_000, 600_000) in times(reply["operators"])
    assert "In a step, gemm takes 200 µs before and 600 µs now. " in reply["summary"]


def test_a_longer_recording_without_steps_is_no_change(tmp_path):
    reply = wavelens.compare(run(tmp_path / "a", has_markers=False), run(tmp_path / "b", steps=16, has_markers=False))
    assert times(reply["operators"]) == [("aten::mm", 1_600_000, 1_600_000)]


def eager(program):
    call(program, "aten::addmm", T(64), X, WEIGHT, us=100)
    call(program, "aten::silu", X, us=30)
    call(program, "aten::mul", X, X, us=30)
    call(program, "aten::topk", X, us=10)


def compiled(program):
    call(program, "aten::mm", X, WEIGHT, us=90)
    call(program, "triton_poi_fused_addmm_mul_silu_0", X, X, 32768, us=20)


def test_a_compilers_kernels_match_the_operators_that_they_replace(tmp_path):
    reply = wavelens.compare(run(tmp_path / "a", layer=eager), run(tmp_path / "b", layer=compiled))
    assert times(reply["operators"]) == [
        ("aten::mul and 1 other", 120_000, 40_000),
        ("aten::addmm", 200_000, 180_000),
        ("aten::topk", 20_000, 0),
    ]
    assert reply["operatorsMatchedPercent"] == pytest.approx(100 * 540 / 560, abs=0.01)


@needs_corpus
@pytest.mark.usefixtures("shared_cache")
def test_one_model_on_two_makers_gpus():
    reply = wavelens.compare(CORPUS / "kineto/vit-h100", CORPUS / "kineto/vit-mi300x")
    assert reply["operatorsMatchedPercent"] > 99
    # These are TraceLens's times in the corpus.
    assert "attention takes 123 µs on the H100 and 375 µs on the MI300X" in reply["summary"]
