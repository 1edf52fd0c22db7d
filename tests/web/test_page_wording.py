import re
from pathlib import Path

import pytest

import wavelens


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
