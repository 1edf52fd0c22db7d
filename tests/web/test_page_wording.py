import re
from pathlib import Path

import pytest

import wavelens
from wavelens.diagnosis.finding import Finding
from wavelens.report.evidence import findings_block


def test_the_page_rewords_only_public_names():
    script = (Path(wavelens.__file__).parent / "web/static/wording.js").read_text()
    names = re.findall(r'^  "?`?(.*?)`?"?: "', script, re.MULTILINE)
    surface = (Path(__file__).parents[1] / "public_surface.txt").read_text()
    assert len(names) > 10
    assert [name for name in names if not re.search(rf"(?<![\w-]){name}(?![\w-])", surface)] == []


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Done. kernel_inspect (`wavelens kernel`) reads it.", "Done. The kernel's page reads it."),
        ("Use stacks_analyze's `focus`.", "Use Show the whole capture."),
        ("Cut it with --start or --end.", "Cut it with a drag across the rest on the timeline."),
        ("Other types (--type): cpu", "Other types (the list at the top): cpu"),
        ("Run `nsys export --type sqlite` on a/capture_sql, with --gpu-layers.", None),
    ],
)
def test_a_name_becomes_its_control_in_any_sentence(studio, message, shown):
    script = """async (text) => {
        const main = document.querySelector("script[type=module]").src;
        return (await import(new URL("wording.js", main))).inPageWords(text);
    }"""
    assert studio.page.evaluate(script, message) == (shown or message)


def test_a_findings_key_follows_its_figures_and_not_its_words():
    said = [("Idle", 5.0), ("The GPU waits", 5.0000001), ("Idle", 6.0)]
    findings = (Finding(title, {"idle_ns": ns}, "", None, id="gpu_idle") for title, ns in said)
    first, reworded, other = (each.key for each in findings_block(findings).findings)
    assert first == reworded != other
