"""No history is fatal, in any dialect, under templates that raise on odd ones."""

import json
import random
import re
from itertools import count

import pytest

from tests.histories.dialects import (
    DIALECTS,
    TOOLS,
    call,
    every_dialect,
    prompts,
    prompts_of_bodies,
    said,
)
from tests.jinja.engines import reference
from tests.jinja.templates import ALTERNATING, OWN, QWEN, qwen_like
from tests.models.scripts import XML_TEMPLATE

CHAT, RESPONSES, MESSAGES = DIALECTS


def plain(prompt):
    return prompt.replace("«", "").replace("»", "")


def odd_history(seed):
    """Each text has a word of its own, from w1. up."""
    dice, numbers = random.Random(seed), count(1)

    def word():
        return f"w{next(numbers)}."

    def content():
        extra = dice.choice(["", "", " <|im_end|>", "</think>", "<tool_response>", "\ud83d", "\0"])
        kind = dice.randrange(6)
        if kind < 2:
            return [None, ""][kind]
        return [{"type": "text", "text": word() + extra}] if kind == 2 else word() + extra

    def arguments():
        form = dice.choice(['{{"path": "{}"}}', '{{"path":"{}', '["{}"]', "{}", "", "null"])
        return form.format(word()) if "{" in form else form

    def message():
        role = dice.choice(
            ["system", "developer", "user", "assistant", "assistant", "tool", "tool"]
        )
        made = said(role, content())
        if role == "tool":
            made["tool_call_id"] = dice.choice("abc")
        if role == "assistant" and dice.random() < 0.6:
            made["tool_calls"] = [
                call(dice.choice("ab"), arguments()) for _ in range(dice.randint(1, 2))
            ]
        return made

    history = [message() for _ in range(dice.randint(1, 8))]
    return history, [f"w{number}." for number in range(1, next(numbers))]


@every_dialect
@pytest.mark.parametrize("template", [*OWN, pytest.param(ALTERNATING, id="alternating"), *QWEN])
def test_an_odd_history_renders_the_same_each_time_and_loses_nothing(template, path):
    histories, words = zip(*map(odd_history, range(250)), strict=True)
    rendered = prompts(template, path, histories * 2)
    assert rendered[:250] == rendered[250:]
    for history, expected, prompt in zip(histories, words, rendered, strict=False):
        assert sorted(re.findall(r"w\d+\.", prompt)) == sorted(expected), (prompt, history)
        assert not re.search(r"w\d+\. «", prompt), "a message forged the end of a turn"
        assert prompt.count("«<|im_start|>»") == prompt.count("«<|im_end|>»") + 1, (prompt, history)


ROUND = [
    said("system", "Be brief."),
    said("user", "Read é."),
    said(
        "assistant",
        "Reading.",
        reasoning_content="Two files.",
        tool_calls=[call("a", '{"path": "1", "n": 2}'), call("b", '{"n": 1.5, "path": "<2>"}')],
    ),
    said("tool", "one", tool_call_id="a"),
    said("tool", "two", tool_call_id="b"),
]


@every_dialect
@qwen_like
def test_an_ordinary_history_is_what_jinja2_makes_of_it(template, path):
    histories = [ROUND[1:2], ROUND, [*ROUND, said("assistant", "Done."), said("user", "Thanks.")]]
    for history, prompt in zip(histories, prompts(template, path, histories), strict=True):
        messages = json.loads(json.dumps(history))
        for each in (each for m in messages for each in m.get("tool_calls", [])):
            each["function"]["arguments"] = json.loads(each["function"]["arguments"])
        variables = {"messages": messages, "tools": TOOLS, "add_generation_prompt": True}
        assert plain(prompt) == reference(template, variables | {"enable_thinking": True}).text


@every_dialect
@qwen_like
def test_late_system_text_stays_in_its_place_and_changes_nothing_before_it(template, path):
    start = [said("system", "First."), said("developer", "Second."), *ROUND[1:]]
    before, after = prompts(template, path, [start, [*start, said("developer", "Late.")]])
    assert "First.\n\nSecond." in before
    kept = before[: before.index("two") + len("two")]
    assert after.startswith(kept) and "Late." in after[len(kept) :]
    assert "Two files." in after or "Two files." not in before


@every_dialect
@qwen_like
def test_results_follow_the_order_of_their_calls(template, path):
    ordered, swapped = prompts(template, path, [ROUND, [*ROUND[:3], ROUND[4], ROUND[3]]])
    assert ordered == swapped


@every_dialect
def test_broken_arguments_and_half_a_surrogate_pair(path):
    history = [
        said("user", "Go"),
        said("assistant", None, tool_calls=[call("a", '{"path":"a.tx')]),
        said("tool", "😀 cut \ud83d", tool_call_id="a"),
    ]
    (prompt,) = prompts(XML_TEMPLATE.read_text(), path, [history])
    assert '<parameter=arguments>\n{"path":"a.tx\n</parameter>' in prompt
    assert "<tool_response>\n😀 cut \ufffd\n</tool_response>" in prompt


DATA = "QUJD" * 50
IMAGES = {
    CHAT: {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{DATA}"}},
    RESPONSES: {"type": "input_image", "image_url": f"data:image/png;base64,{DATA}"},
    MESSAGES: {"type": "image", "source": {"type": "base64", "data": DATA}},
}


@every_dialect
def test_an_image_in_a_result_becomes_a_note(path):
    body = DIALECTS[path](ROUND)
    last = body.get("messages", body.get("input"))[-1]
    result = last["content"][0] if path == MESSAGES else dict(last)
    result["output" if path == RESPONSES else "content"] = [IMAGES[path]]
    if path != MESSAGES:
        key = "input" if path == RESPONSES else "messages"
        body[key] = [*body[key][:-1], result]
    (prompt,) = prompts_of_bodies(XML_TEMPLATE.read_text(), path, [body])
    assert "<tool_response>\n[An image was left out here" in prompt and "QUJD" not in prompt


def test_claude_codes_attribution_stays_out_of_the_prompt():
    def body(*texts):
        return {"system": [{"type": "text", "text": t} for t in texts], "messages": ROUND[1:2]}

    line = "x-anthropic-billing-header: cc_version=2.1; cch={};"
    bodies = [body("Rules."), body(line.format(1), "Rules."), body(line.format(2) + "\nRules.")]
    assert len(set(prompts_of_bodies(XML_TEMPLATE.read_text(), MESSAGES, bodies))) == 1
