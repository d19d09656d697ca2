"""Masks, budgets and bounds on loops, against a model whose script misbehaves."""

import json

import openai
import pydantic
import pytest

from t.calls import TEXT, both_ways, calls_of, function, whole
from t.gpu import on
from t.monitoring import METRICS, Scrape
from tests.models.scripts import AGAIN, FORMS, XML_TEMPLATE, cue, cut, xml_call

INTEGER = {"type": "integer"}
TOOLS = [
    function("plan", status={"enum": ["pending", "completed"]}),
    function("read", offset=INTEGER, limit=INTEGER),
    function("ls", path=TEXT),
    function("ping"),
]
TOOLS[0]["function"]["parameters"]["required"] = ["status"]


# Each token of a prompt costs the emulator dearly.
TERSE = "{{ messages[0].content }}{% if false %}<tool_call>\n<function=<parameter={% endif %}"


def wavering(call, *choices):
    """The call, with these choices in the place of its `@`."""
    before, after = call.split("@")
    return [*cut(before, 6), choices, *cut(after, 6)]


def by_lines(call):
    return f"{call}\n".splitlines(keepends=True)


def scripts(call):
    read = call("read", limit=2, offset=1)
    rest = call("ping").removeprefix("<tool_call>")
    end = "</function>" if call is xml_call else "}}"
    return {
        "status": wavering(call("plan", status="@"), "done", "completed"),
        "name": wavering(call("@"), "pong", "ping"),
        "order": cut(read, 4),
        "blank": [call("ping").partition(end)[0], AGAIN, ("\n", end, "</tool_call>", "<|im_end|>")],
        "quits": wavering(call("ls", path="a@"), "<|im_end|>", "b"),
        "in thought": f"<think>\nI will look.\n{read}",
        "bad thought": [f"<think>\nHm.\n{call('plan', status='done')}", "</think>", "No."],
        "discusses": f"<think>\nA call is\n{read}\nor so.\n</think>\n\nNone is needed.",
        "repeats": [AGAIN, by_lines(call("ping"))],
        "broods": ["<think>", AGAIN, "hm", ("hm", "</think>", "So.")],
        "ends early": ["<think>", "Hm.", "<|im_end|>", "</think>", ("<|im_end|>", "So.")],
        "ponders": ["<think>", *["hm"] * 60, "</think>", "So."],
        "spells": ["<think>", "Hm", "</", "think", ">`", ("Sure!", "{}", "<tool_call>"), rest],
        "city": ["<think>Hm</think>", ("Sure!", '{"city":'), ("7", '"<tool_call'), ">", '"}', "!"],
    }


@pytest.fixture
def start(scripted, form):
    template, call = FORMS[form]
    return lambda settings="": scripted(scripts(call), f"context 2k; {settings}", template)


@pytest.fixture
def server(start):
    return start()


@pytest.fixture
def xml(scripted):
    return lambda settings="": scripted(scripts(xml_call), f"context 2k; {settings}", XML_TEMPLATE)


@both_ways
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("status", ("plan", {"status": "completed"})),
        ("name", ("ping", {})),
        ("quits", ("ls", {"path": "ab"})),
    ],
)
def test_a_call_is_kept_within_its_tool(server, ask, script, expected):
    (choice,) = ask(server, script, tools=TOOLS).choices
    assert (calls_of(choice), choice.finish_reason) == ([expected], "tool_calls")


def test_overruled_tokens_are_counted(scripted):
    server = scripted(scripts(xml_call), locations=METRICS)
    before = Scrape(server)("moe_overruled_tokens_total")
    counts = [
        whole(server, s, tools=TOOLS, n=2).timings["overruled_n"] for s in ("status", "order")
    ]
    assert (counts, Scrape(server)("moe_overruled_tokens_total") - before) == ([2, 0], 2)


def test_parameters_come_in_the_models_own_order(server):
    reply = whole(server, "order", tools=TOOLS)
    assert reply.choices[0].message.tool_calls[0].function.arguments == '{"limit": 2, "offset": 1}'
    assert reply.timings["overruled_n"] == 0


def test_white_space_cannot_run_on_in_an_empty_call(server):
    reply = whole(server, "blank", tools=TOOLS, parallel_tool_calls=False)
    assert calls_of(reply.choices[0]) == [("ping", {})]
    assert reply.usage.completion_tokens < 60


@both_ways
@pytest.mark.parametrize("tag", ["</parameter>", "</function>"])
def test_a_model_that_leaves_out_a_last_tag_may_end_a_valid_call(scripted, ask, tag):
    def careless(tag, **arguments):
        call = xml_call("ls", **arguments).replace(f"{tag}\n", "")
        return [*cut(call, 5), ("<|im_end|>", "!"), AGAIN, "!"]

    server = scripted({t: careless(t, path="a") for t in ("</parameter>", "</function>")})
    (choice,) = ask(server, tag, tools=TOOLS, max_tokens=40).choices
    assert (calls_of(choice), choice.finish_reason) == ([("ls", {"path": "a"})], "tool_calls")

    needy = function("ls", path=TEXT, depth=INTEGER)
    needy["function"]["parameters"]["required"] = ["depth"]
    assert whole(server, tag, tools=[needy], max_tokens=40).choices[0].finish_reason == "length"


@both_ways
@pytest.mark.parametrize("size", [1, 3, 7])
def test_a_call_without_its_opening_tag_is_kept_within_its_tool_too(scripted, ask, size):
    before, after = xml_call("plan", status="@").removeprefix("<tool_call>").split("@")
    script = [*cut(f"On it.\n{before}", size), ("done", "completed"), *cut(after, size)]
    (choice,) = ask(scripted({"bare": script}), "bare", tools=TOOLS).choices
    assert calls_of(choice) == [("plan", {"status": "completed"})]
    assert (choice.message.content, choice.finish_reason) == ("On it.", "tool_calls")


def test_syntax_leaves_names_and_values_free(start):
    server = start("tool_grammar syntax;")
    for script, expected in {
        "status": ("plan", {"status": "done"}),
        "name": ("pong", {}),
        "quits": ("ls", {"path": "ab"}),
    }.items():
        assert calls_of(whole(server, script, tools=TOOLS).choices[0]) == [expected]


def test_without_a_grammar_an_unfinished_call_is_reported_as_cut_off(start):
    (choice,) = whole(start("tool_grammar off;"), "quits", tools=TOOLS).choices
    assert choice.finish_reason == "length"
    assert choice.message.tool_calls[0].function.arguments in ('{"path": "a', "{")


def test_a_schema_that_cannot_be_enforced_spoils_no_request(scripted):
    awkward = {"type": "array", "items": TEXT | {"maxLength": 65536, "pattern": "a+(?=b)"}}
    tools = [*TOOLS, *(function(f"t{i}", a=awkward, b={"$ref": "#/no"}) for i in range(26))]
    server = scripted(scripts(xml_call), "context 16k;")
    assert whole(server, "hello", tools=tools).choices[0].message.content == "Hello"
    assert calls_of(whole(server, "name", tools=tools).choices[0]) == [("ping", {})]


@both_ways
def test_a_call_in_thought_counts_if_it_is_valid_and_ends_the_turn(server, ask):
    (choice,) = ask(server, "in thought", tools=TOOLS).choices
    assert calls_of(choice) == [("read", {"limit": 2, "offset": 1})]
    assert (choice.message.reasoning_content, choice.finish_reason) == (
        "I will look.",
        "tool_calls",
    )
    for script, answer in ("bad thought", "No."), ("discusses", "None is needed."):
        (choice,) = ask(server, script, tools=TOOLS).choices
        assert (calls_of(choice), choice.message.content) == ([], answer)
        assert "</tool_call>" in choice.message.reasoning_content


@both_ways
def test_a_loop_of_calls_is_cut_and_says_so(server, ask):
    (choice,) = ask(server, "repeats", tools=TOOLS).choices
    assert (calls_of(choice), choice.finish_reason) == ([("ping", {})] * 8, "length")
    assert not choice.message.content


def test_at_most_64_calls_are_made(scripted):
    server = scripted({"many": [by_lines(xml_call("ls", path=n)) for n in range(66)]})
    (choice,) = whole(server, "many", tools=TOOLS).choices
    assert calls_of(choice) == [("ls", {"path": str(n)}) for n in range(64)]
    assert (choice.message.content, choice.finish_reason) == (None, "length")


@both_ways
def test_a_turn_that_ends_in_thought_goes_on_to_an_answer(xml, ask):
    (choice,) = ask(xml(), "ends early").choices
    message = choice.message
    assert (message.reasoning_content, message.content, choice.finish_reason) == (
        "Hm.",
        "So.",
        "stop",
    )


@pytest.mark.parametrize(
    ("settings", "options", "thought"),
    [
        ("", {"thinking_budget": 0}, 0),
        ("", {"reasoning": {"max_tokens": 7}}, 7),
        ("", {"thinking": {"type": "enabled", "budget_tokens": 9}}, 9),
        ("", {"reasoning_effort": "minimal"}, 60),
        ("reasoning auto budget=20;", {}, 20),
        ("reasoning auto budget=20;", {"reasoning_effort": "high"}, 20),
        ("reasoning auto budget=20;", {"thinking_budget": 30}, 30),
    ],
)
def test_a_budget_closes_the_thought(xml, settings, options, thought):
    (choice,) = whole(xml(settings), "ponders", tools=TOOLS, extra_body=options).choices
    assert getattr(choice.message, "reasoning_content", "") == "hm" * thought
    assert (choice.message.content, choice.finish_reason) == ("So.", "stop")


@pytest.mark.parametrize(
    ("options", "thought"),
    [({"reasoning_effort": "minimal"}, 512), ({"max_tokens": 800}, 600), ({"max_tokens": 50}, 50)],
)
def test_endless_thought_leaves_room_for_an_answer_or_reports_the_limit(xml, options, thought):
    reply = whole(xml(), "broods", tools=[], **{"max_tokens": 1000} | options)
    (choice,) = reply.choices
    assert choice.message.reasoning_content == "hm" * thought
    assert (bool(choice.message.content), choice.finish_reason) == (thought > 50, "length")


class Place(pydantic.BaseModel):
    city: str


def test_the_clients_helper_parses_an_answer_that_follows_the_thought(xml):
    messages = [{"role": "user", "content": cue("city")}]
    reply = xml().openai.chat.completions.parse(
        model="test", messages=messages, response_format=Place
    )
    message = reply.choices[0].message
    assert (message.reasoning_content, message.parsed) == ("Hm", Place(city="<tool_call>"))


@both_ways
def test_the_token_that_ends_a_thought_cannot_spoil_what_is_prescribed(xml, ask):
    server = xml()
    (choice,) = ask(server, "spells", tools=[], response_format={"type": "json_object"}).choices
    assert (json.loads(choice.message.content), choice.finish_reason) == ({}, "stop")
    (choice,) = ask(server, "spells", tools=TOOLS, tool_choice="required").choices
    assert (calls_of(choice), choice.message.content or None) == ([("ping", {})], None)


def test_with_tools_and_a_format_the_model_chooses(server):
    options = {"tools": TOOLS, "response_format": {"type": "json_object"}}
    assert calls_of(whole(server, "name", **options).choices[0]) == [("ping", {})]
    schema = {
        "type": "json_schema",
        "json_schema": {"name": "p", "schema": Place.model_json_schema()},
    }
    (choice,) = whole(server, "city", tools=TOOLS, response_format=schema).choices
    assert (json.loads(choice.message.content), calls_of(choice)) == ({"city": "<tool_call>"}, [])


@pytest.mark.parametrize(
    ("details", "field", "words"),
    [
        ({"schema": {"items": {"pattern": "a"}}, "strict": True}, "schema", "`pattern`"),
        ({"schema": "text"}, "schema", "must be an object"),
        ({"name": "a"}, "schema", "is required"),
        ({"schema": {}, "strict": "yes"}, "strict", "true or false"),
    ],
)
def test_a_bad_format_is_refused_by_name(xml, details, field, words):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        whole(xml(), "city", response_format={"type": "json_schema", "json_schema": details})
    assert caught.value.param == f"response_format.json_schema.{field}"


def test_a_card_follows_the_masks_and_counts_as_the_cpu_does(nginx, standin, emulator):
    model = standin(scripts={"status": scripts(xml_call)["status"]}, template=TERSE)
    server = nginx(on(emulator(races=False), model, "context 256; devices 0;"))
    reply = whole(server, "status", tools=TOOLS[:1])
    assert calls_of(reply.choices[0]) == [("plan", {"status": "completed"})]
    assert reply.timings["overruled_n"] == 1
