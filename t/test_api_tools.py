"""Tool calls in chat completions, through the official client, from a model with a script."""

import json

import openai
import pytest

from t.calls import TEXT, both_ways, calls_of, function, request, whole
from t.harness import events
from tests.models.scripts import FORMS, RESULT, cut, xml_call
from tests.needs import published_template

WRITE = {"content": '\tif a < b:\n        print("é😀\\n</parameter>")\n\n', "path": "a.py"}
FIND = {"word": "123", "paths": ["a", "b"], "deep": True, "limit": 100}
PATCH = '*** Begin "a"\n+b\n'


def turn(call):
    calls = call("write", **WRITE), call("find", **FIND), call("ping")
    return "\n".join(("<think>\nPlan.\n</think>\n\nHere goes.", *calls))


def digits(call):
    return call("find", word="x", limit=7.5).replace("7.5", "1.50e2")


def scripts(call):
    return {
        "turn": cut(turn(call), 5),
        "write": cut(call("write", **WRITE), 3),
        "digits": digits(call),
        "patch": cut(call("patch", input=PATCH), 4),
        "ping": call("ping"),
        RESULT: "Done.",
    }


@pytest.fixture
def server(scripted, form):
    template, call = FORMS[form]
    return scripted(scripts(call), template=template)


def prompt(server, script, history=(), **options):
    response = server.http.post("/v1/apply-template", json=request(script, history, **options))
    return response.raise_for_status().json()["prompt"]


@both_ways
def test_thought_text_and_parallel_calls(server, ask):
    choices = ask(server, "turn", n=2).choices
    for choice in choices:
        assert (choice.message.reasoning_content, choice.message.content) == ("Plan.", "Here goes.")
        assert calls_of(choice) == [("write", WRITE), ("find", FIND), ("ping", {})]
        assert choice.finish_reason == "tool_calls"
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 6


def test_the_clients_helper_parses_a_strict_tool(server):
    tool = function("write", path=TEXT, content=TEXT)
    tool["function"]["strict"] = True
    with server.openai.chat.completions.stream(**request("write", tools=[tool])) as stream:
        done = [e for e in stream if e.type == "tool_calls.function.arguments.done"]
    assert [(event.name, event.parsed_arguments) for event in done] == [("write", WRITE)]


def test_the_first_delta_names_the_call_and_arguments_stream(server):
    body = request("write", stream=True)
    with server.http.stream("POST", "/v1/chat/completions", json=body) as response:
        *chunks, _ = events(response.iter_lines())
    choices = [chunk["choices"][0] for chunk in chunks]
    first, *rest = [call for choice in choices for call in choice["delta"].get("tool_calls", [])]
    assert first.pop("id").startswith("call_")
    assert first == {"index": 0, "type": "function", "function": {"name": "write", "arguments": ""}}

    pieces = [delta["function"]["arguments"] for delta in rest]
    assert rest == [{"index": 0, "function": {"arguments": piece}} for piece in pieces]
    assert len(pieces) > 15
    message = whole(server, "write").choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (None, "".join(pieces))


@both_ways
def test_a_custom_tool_gets_raw_text(server, ask):
    (choice,) = ask(server, "patch").choices
    (call,) = choice.message.to_dict(warnings=False)["tool_calls"]
    assert (call["type"], call["custom"]) == ("custom", {"name": "patch", "input": PATCH})
    assert choice.finish_reason == "tool_calls"
    assert "lark grammar:\\nstart: /.+/s" in prompt(server, "patch")


@both_ways
@pytest.mark.parametrize(
    ("options", "reason"), [({"max_tokens": 30}, "length"), ({"stop": "print"}, "stop")]
)
def test_a_cut_off_call_cannot_be_run(server, ask, options, reason):
    (choice,) = ask(server, "write", reasoning_effort="none", **options).choices
    (call,) = choice.message.tool_calls
    assert choice.finish_reason == reason
    assert call.function.arguments.startswith('{"content": "\\tif')
    with pytest.raises(json.JSONDecodeError):
        json.loads(call.function.arguments)


def allowed(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "function": {"name": "ping"}},
        {"type": "function", "name": "ping"},
        allowed("required", "ping"),
    ],
)
def test_a_choice_of_tool_binds_a_model_that_wants_to_talk(server, choice):
    options = {"tool_choice": choice, "parallel_tool_calls": False, "max_tokens": 400}
    (reply,) = whole(server, "nothing", temperature=0, **options).choices
    assert (calls_of(reply), reply.finish_reason) == ([("ping", {})], "tool_calls")


@pytest.mark.parametrize("choice", ["auto", "required", allowed("auto", "find", "ping")])
def test_a_choice_leaves_a_fitting_call_alone(server, choice):
    reply = whole(server, "ping", tool_choice=choice, reasoning_effort="none")
    assert (calls_of(reply.choices[0]), reply.timings["overruled_n"]) == ([("ping", {})], 0)


@both_ways
def test_one_call_when_parallel_calls_are_off(server, ask):
    (choice,) = ask(server, "turn", parallel_tool_calls=False).choices
    assert (calls_of(choice), choice.finish_reason) == ([("write", WRITE)], "tool_calls")


def test_no_choice_changes_the_prompt(server):
    named = {"type": "custom", "custom": {"name": "patch"}}
    choices = "none", "required", named, allowed("auto", "ping")
    assert {prompt(server, "ping", tool_choice=c) for c in choices} == {prompt(server, "ping")}
    (choice,) = whole(server, "ping", tool_choice="none", max_tokens=20).choices
    assert not choice.message.tool_calls


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"tool_choice": "always"}, "tool_choice"),
        ({"tool_choice": "required", "tools": []}, "tool_choice"),
        ({"tool_choice": function("rm")}, "tool_choice.function.name"),
        ({"tool_choice": {"type": "web_search"}}, "tool_choice.type"),
        ({"tool_choice": allowed("required")}, "tool_choice.allowed_tools.tools"),
        (
            {"tool_choice": allowed("auto", "rm")},
            "tool_choice.allowed_tools.tools[0].function.name",
        ),
        ({"parallel_tool_calls": 1}, "parallel_tool_calls"),
        ({"tools": [function("")]}, "tools[0].function.name"),
    ],
)
def test_a_bad_field_is_named(server, options, field):
    with pytest.raises(openai.BadRequestError) as caught:
        whole(server, "ping", **options)
    assert caught.value.param == field


def sent_back(server, script):
    """The prompt of the next round, and what the model then says."""
    message = whole(server, script).choices[0].message
    results = [{"role": "tool", "tool_call_id": c.id, "content": "ok"} for c in message.tool_calls]
    history = [message.to_dict(), *results]
    (choice,) = whole(server, script, history=history).choices
    assert (choice.message.content, choice.finish_reason) == ("Done.", "stop")
    return prompt(server, script, history)


def test_calls_come_back_as_the_model_wrote_them(server, form):
    call = FORMS[form][1]
    said = {"turn": turn(call), "digits": digits(call), "patch": call("patch", input=PATCH)}
    for script, text in said.items():
        assert f"assistant\n{text}<|im_end|>" in sent_back(server, script)


@pytest.mark.parametrize(
    ("name", "true"),
    [
        ("qwen3.6", "true"),
        ("qwen3.5", "True"),
        ("qwen3-coder", "True"),
        ("froggeric-v21.3", "True"),
    ],
)
def test_and_so_they_do_under_published_templates(scripted, name, true):
    calls = xml_call("write", **WRITE), xml_call("find", **FIND | {"deep": true, "limit": "0.50"})
    template = published_template(name)
    server = scripted({"calls": "\n".join(calls), RESULT: "Done."}, template=template)
    text = sent_back(server, "calls")
    assert 0 < text.find(calls[0]) < text.find(calls[1])
