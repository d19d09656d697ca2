"""Under random schemas, what the masks allow is valid, and a valid value is allowed."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.grammar.judge import assert_valid
from tests.grammar.schemas import answer_schema, tool_schema
from tests.models.scripts import json_call, xml_call

CALLS = {"xml": xml_call, "json": json_call}
SEEDS = [range(120), pytest.param(range(120, 3000), marks=pytest.mark.slow)]


def body(call):
    return call.removeprefix("<tool_call>").removesuffix("</tool_call>")


@pytest.mark.parametrize("seeds", SEEDS)
def test_random_answers_are_valid(grammars, seeds):
    schemas = [answer_schema(seed)[0] for seed in seeds]
    requests = [{"schema": s, "strict": True, "walks": 5, "seed": i} for i, s in enumerate(schemas)]
    answers = grammars.ask(requests, sanitized=len(seeds) < 1000)
    for schema, answer in zip(schemas, answers, strict=True):
        for text in answer["walks"]:
            assert_valid(text, schema)
    assert sum(len(answer["walks"]) for answer in answers) > 4 * len(seeds)


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("form", CALLS)
def test_random_calls_are_read_as_valid_ones(grammars, form, seeds):
    toolsets = [{"f": tool_schema(seed)[0], "fé": tool_schema(-seed)[0]} for seed in seeds]
    requests = [{"tools": t, "form": form, "walks": 3, "seed": i} for i, t in enumerate(toolsets)]
    answers = grammars.ask(requests, sanitized=len(seeds) < 1000)
    for tools, answer in zip(toolsets, answers, strict=True):
        for text, name, arguments in answer["walks"]:
            assert name in tools and arguments, text
            assert_valid(arguments, tools[name])
    assert sum(len(answer["walks"]) for answer in answers) > 2 * len(seeds)


@pytest.mark.parametrize("form", CALLS)
def test_calls_held_to_their_syntax_alone_are_read_whole(grammars, form):
    request = {"tools": {"f": tool_schema(1)[0]}, "form": form, "walks": 60}
    (answer,) = grammars.ask([request | {"free_names": True, "free_values": True}])
    assert len({name for _, name, _ in answer["walks"]}) > 20
    for text, _, arguments in answer["walks"]:
        assert arguments, text
        assert_valid(arguments, {"type": "object"})


@pytest.mark.parametrize("form", CALLS)
def test_masks_are_exact_where_a_short_string_has_rivals(grammars, form):
    rivals = [{"enum": ["pathkind", "a\nb", "</p>"]}, {"type": "null"}, {"type": "array"}]
    short = {"type": "string", "minLength": 1, "maxLength": 3}
    properties = {key: {"anyOf": [short, rival]} for key, rival in zip("abc", rivals, strict=True)}
    schema = {"properties": properties | {"d": {"items": properties["a"]}}, "required": ["a"]}
    (answer,) = grammars.ask([{"tools": {"f": schema}, "form": form, "walks": 100}])
    assert len(answer["walks"]) > 50
    for _, _, arguments in answer["walks"]:
        assert_valid(arguments, schema)


def test_a_valid_answer_is_accepted_in_each_spelling(grammars):
    styles = [{}, {"ensure_ascii": False, "indent": 4}, {"separators": (",", ":")}]
    cases = []
    for schema, value in map(answer_schema, range(1000)):
        assert Draft202012Validator(schema).is_valid(value)
        cases.append(({"schema": schema}, [json.dumps(value, **style) for style in styles]))
    for case, left in zip(cases, grammars.follow(cases), strict=True):
        assert left == [None] * 3, case


@pytest.mark.parametrize("form", CALLS)
def test_a_valid_call_is_accepted(grammars, form):
    cases = [
        ({"tools": {"f": schema}, "form": form}, [body(CALLS[form]("f", **value))])
        for schema, value in map(tool_schema, range(1000))
    ]
    for case, left in zip(cases, grammars.follow(cases), strict=True):
        assert left == [None], case
