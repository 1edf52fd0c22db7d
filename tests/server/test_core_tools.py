"""An agent with only the core tools answers the README's questions. The answers are those planted in the samples."""

import ast
import json
import re
from pathlib import Path

import pytest
from mcp import Client

from wavelens import diagnosis
from wavelens.demo import write_guide_samples
from wavelens.server.mcp_server import build_server, listed
from wavelens.tools.registry import TOOLS, choose_tools

CORE = choose_tools("core", read_only=False)
MOST_CALLS = 5
# A name that is also a plain word counts only where it is quoted or pointed to.
ABSENT_TOOL = re.compile(
    "|".join(
        rf"\b{name}\b" if "_" in name else rf"`{name}`(?! is)|\b(?:[Ss]ee|[Cc]all) {name}\b"
        for name in TOOLS.keys() - {tool.name for tool in CORE}
    )
)
# Each question's first call, and words that the replies must hold.
QUESTIONS = {
    "My vLLM decode is slow": ("capture_diagnose", {"captureId": "decode"}, ["sync_stall", "hipDeviceSynchronize"]),
    "What would this fix gain?": ("capture_whatif", {"captureId": "decode", "scale": ["paged=0.5"]}, ["predictedNs"]),
    "Did my change make it slower": (
        "capture_compare",
        {"baseline": "before", "candidate": "after"},
        ['"verdict":"regression"', "paged_attention"],
    ),
    "Why do eight GPUs not scale?": ("capture_diagnose", {"captureId": "ranks"}, ["Rank 5 arrives last", "load batch"]),
    "Which operator": ("capture_operators", {"captureId": "decode"}, ["aten::"]),
    "Why did it run out of memory?": ("capture_memory", {"captureId": "memory/leaking.pickle"}, ["track_accuracy"]),
    "What limits this kernel": ("kernel_inspect", {"captureId": "thread-trace"}, ["wait_stall", "transpose.hip:15"]),
    "My service's CPU or memory rose": (
        "stacks_analyze",
        {"captureId": "service/today.json", "baseline": "service/yesterday.json"},
        ["cart.checkCoupon grew most"],
    ),
}


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("core") / "samples"
    write_guide_samples(folder)
    return folder


def test_the_core_is_small_and_spends_no_money():
    listing = [listed(tool).model_dump(by_alias=True, exclude_none=True) for tool in CORE]
    assert len(listing) <= 14
    assert len(json.dumps(listing)) <= 16_000
    spenders = [tool.name for tool in TOOLS.values() if tool.description.startswith("Spends money")]
    assert spenders == ["up", "sync", "run", "profile"]
    assert not {tool.name for tool in CORE} & set(spenders)


def test_neither_the_listing_nor_any_finding_names_a_tool_that_the_core_lacks():
    texts = [listed(tool).model_dump_json() for tool in CORE]
    for module in Path(diagnosis.__file__).parent.rglob("*.py"):
        texts += [str(node.value) for node in ast.walk(ast.parse(module.read_text())) if isinstance(node, ast.Constant)]
    assert ABSENT_TOOL.findall("\n".join(texts)) == []


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"captureId": "decod"}, "No such file or folder: {samples}/decod"),
        ({"captureId": "7"}, "Capture not open: '7' is no open capture's id or path. Open ids: none."),
        ({"argv": ["true"], "cwd": "/", "host": "rented"}, "`wavelens gpu configure`"),
    ],
)
async def test_a_refusal_gives_its_cause_and_names_no_tool_that_the_core_lacks(samples, monkeypatch, arguments, words):
    monkeypatch.chdir(samples)
    async with Client(build_server(CORE)) as client:
        reply = await client.call_tool("profile_run" if "host" in arguments else "capture_diagnose", arguments)
    assert words.format(samples=samples) in reply.content[0].text
    assert not ABSENT_TOOL.search(reply.content[0].text)


def test_every_question_of_the_readme_that_needs_no_rental_is_asked_here():
    asked = re.findall(
        r"^\| \[(.*?)\]\(.*\| `wavelens (?!gpu)", (Path(__file__).parents[2] / "README.md").read_text(), re.M
    )
    assert [next(start for start in QUESTIONS if question.startswith(start)) for question in asked] == list(QUESTIONS)


@pytest.mark.anyio
@pytest.mark.parametrize("question", QUESTIONS)
async def test_a_question_takes_at_most_five_calls(samples, monkeypatch, question):
    monkeypatch.chdir(samples)
    tool, arguments, wanted = QUESTIONS[question]
    async with Client(build_server(CORE)) as client:
        replies = [await client.call_tool(tool, arguments)]
        # As the prompts advise, the agent follows the leading findings. It records nothing anew.
        steps = [
            each["next"] for each in json.loads(replies[0].content[0].text).get("findings", []) if each.get("next")
        ]
        assert {step["tool"] for step in steps} <= {each.name for each in CORE}
        for step in [step for step in steps if step["tool"] != "profile_run"][: MOST_CALLS - 1]:
            replies.append(await client.call_tool(step["tool"], step["arguments"]))
    assert not any(reply.is_error for reply in replies)
    assert [words for words in wanted if not any(words in reply.content[0].text for reply in replies)] == []
