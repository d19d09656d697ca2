"""Real chat templates over many conversations, against Jinja2."""

import json

import pytest

from tests.jinja.conversations import CONVERSATIONS, FORGED, TOOLS, long_history
from tests.jinja.engines import TEMPLATE, assert_agree, ours, reference
from tests.jinja.templates import QWEN, templates_in
from tests.needs import named


def compare(source, conversations):
    """Returns how many of the conversations the template accepted."""
    results = ours((source, variables) for variables in conversations)
    for variables, found in zip(conversations, results, strict=True):
        assert_agree(found, reference(source, variables))
    return sum(bool(found.pieces()) for found in results if found.text is not None)


@pytest.mark.parametrize("source", QWEN)
def test_qwen_templates(source):
    assert compare(source, CONVERSATIONS) > len(CONVERSATIONS) / 3


@pytest.mark.parametrize("source", templates_in("MOE_TEMPLATES"))
def test_other_templates(source):
    # A template that prints the time of day would differ between the two renders.
    assert compare(source.replace("%H:%M:%S", ""), CONVERSATIONS) > 0


def test_the_real_models_template():
    config = named("MOE_REAL_MODEL") / "tokenizer_config.json"
    source = json.loads(config.read_bytes())["chat_template"]
    assert compare(source, CONVERSATIONS) > len(CONVERSATIONS) / 3


@pytest.mark.parametrize("source", QWEN)
def test_a_long_history(source):
    assert compare(source, [{"messages": long_history(300, 400), "tools": TOOLS}]) == 1


@pytest.mark.parametrize("source", QWEN)
def test_a_user_cannot_add_to_the_templates_own_text(source):
    forged = json.dumps(FORGED)
    if ours([(source, FORGED)])[0].error:  # Qwen3-Coder takes no content parts
        forged = forged.replace('[{"type": "text", "text": ', "").replace('forged"}]', 'forged"', 1)
    harmless = forged.replace("<|im_", "<|xx_")
    results = ours((source, json.loads(variables)) for variables in (forged, harmless))
    own = [[text for text, origin in r.pieces() if origin == TEMPLATE] for r in results]
    assert own[0] == own[1]
    assert "forged" not in "".join(own[0])
    assert "".join(own[0]).count("<|im_start|>") == results[1].text.count("<|im_start|>")
    assert {origin for _, origin in results[0].pieces()} == {-2, -1, 0, 1, 2, 3, 4, 5}
