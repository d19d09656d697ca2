"""Where a prompt's messages start, which is where its states are saved."""

import pytest

from tests.histories.dialects import DIALECTS, call, every_dialect, probed, said
from tests.jinja.templates import ALTERNATING, qwen_like

WAYPOINT, RECENT, ANSWER, END, PROMPT, TRUNK = range(6)
TOOLS = -1
CHAT = next(iter(DIALECTS))

HISTORY = [
    said("system", "w0."),
    said("user", "w1."),
    said("assistant", "w2.", reasoning_content="A thought."),
    said("user", "w3."),
    said("assistant", "w4.", reasoning_content="Two.", tool_calls=[call(n, "{}") for n in "ab"]),
    said("tool", "w5.", tool_call_id="a"),
    said("tool", "w6.", tool_call_id="b"),
    said("assistant", "w7.", reasoning_content="One more.", tool_calls=[call("c", "{}")]),
    said("tool", "w8.", tool_call_id="c"),
]


class Marked:
    def __init__(self, answer):
        self.text = answer["prompt"].encode()
        self.before = {message: self.text[:at] for at, message, _ in answer["starts"]}
        self.ranks = {message: rank for _, message, rank in answer["starts"]}

    def goes_on_from(self, other, message):
        return self.text.startswith(other.before[message])


def marked(template, path, *histories):
    return [Marked(each) for each in probed(template, path, [*map(DIALECTS[path], histories)])]


@every_dialect
@qwen_like
def test_each_message_starts_between_its_text_and_that_before(template, path):
    [prompt] = marked(template, path, HISTORY)
    assert set(prompt.before) == {TOOLS, *range(len(HISTORY) + 1)}
    for number in range(len(HISTORY) + 1):
        before = prompt.before[number]
        assert [n for n in range(len(HISTORY)) if b"w%d." % n in before] == [*range(number)]
    assert b"Two." not in prompt.before[4]
    assert b"Reads." not in prompt.before[TOOLS] and b"Reads." in prompt.before[1]


@qwen_like
def test_the_places_that_later_requests_need_rank_highest(template):
    [prompt] = marked(template, CHAT, HISTORY)
    ranks = [prompt.ranks[number] for number in range(1, len(HISTORY) + 1)]
    assert ranks == [TRUNK, WAYPOINT, RECENT, ANSWER, WAYPOINT, WAYPOINT, RECENT, RECENT, PROMPT]


@every_dialect
@qwen_like
def test_later_requests_pass_those_places(template, path):
    first, same_system, another_call, new_question = marked(
        template,
        path,
        HISTORY,
        [HISTORY[0], said("user", "Other.")],
        [*HISTORY, said("assistant", "", tool_calls=[call("d", "{}")]), HISTORY[-1]],
        [*HISTORY, said("assistant", "Done."), said("user", "Thanks.")],
    )
    assert same_system.goes_on_from(first, 1)
    assert another_call.goes_on_from(first, len(HISTORY))
    assert new_question.goes_on_from(first, 4)


@qwen_like
@pytest.mark.parametrize("number", [1, 3, 5, 6, 8])
def test_an_edit_leaves_the_start_of_its_message(template, number):
    edited = [*HISTORY[:number], HISTORY[number] | {"content": "Else."}, *HISTORY[number + 1 :]]
    first, second = marked(template, CHAT, HISTORY, edited)
    assert second.goes_on_from(first, number) and not second.goes_on_from(first, number + 1)


def test_messages_that_are_merged_for_a_strict_template_keep_their_order():
    [prompt] = marked(ALTERNATING, CHAT, HISTORY)
    assert list(prompt.before) == sorted(prompt.before)
    assert b"w8." in prompt.before[len(HISTORY)] and b"w2." not in prompt.before[2]
