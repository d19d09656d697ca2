"""Where a value is stopped, and what a strict schema is refused for."""

import itertools
import json
import re
from fractions import Fraction

import pytest

from tests.grammar.schemas import doubling


def check(grammars, schema, *texts):
    grammars.check({"schema": schema}, *texts)


def test_json_itself(grammars):
    check(
        grammars,
        {},
        *(' {"a": [1, -0.5e+3, true, null, "\\u00e9\\ud83d\\ude00é"], "": {}}\n', "1.5E-7"),
        *("[1,⟂]", '{"a": 1,⟂}', "{⟂a", "⟂True", "⟂'a'", "0⟂1", "1.⟂e", "-⟂", "1 ⟂2", "⟂NaN"),
        *('"a⟂\nb"', '"\\⟂x"', '"\\ud83d⟂"', '"\\ud⟂e00"', '"\\ud83d\\u⟂0041"', "1e30⟂9"),
        *("[" * 64 + "]" * 64, "[" * 64 + "⟂[", " " * 16 + "⟂ ", "[" + "\n" * 20 + "⟂\n"),
    )
    texts = [b'"\x80', b'"\xc0', b'"\xe0\x80', b'"\xed\xa0', b'"\xf4\x90', b'"\xf5', b'"\xc3"']
    assert grammars.follow([({"schema": {}}, texts)]) == [[text[-1:] for text in texts]]


def test_without_a_schema_any_object_fits(grammars):
    grammars.check({}, '{"a": [1]}', "⟂[]", "⟂1")


def test_keys_come_in_any_order_and_once(grammars):
    properties = {"offset": {"type": "integer"}, "limit": {"type": "integer"}}
    schema = {"properties": properties, "required": ["limit"], "additionalProperties": False}
    check(
        grammars,
        schema,
        *('{"limit": 1, "offset": 2}', '{"offset": 2, "\\u006cimit": 1}', '{"offset": 2⟂}'),
        *('{"limit": 1, "⟂limit"', '{"limit": 1, "offset": 2⟂,', '{"lim⟂"', '{"limit": 1⟂.0}'),
    )


def test_an_enum_is_stopped_at_the_first_wrong_byte(grammars):
    check(
        grammars,
        {"enum": ["done", "é", "😀", 12]},
        *('"done"', '"d⟂e', '"⟂completed"', '"\\u00E9"', '"\\u00e⟂8"', '"\\ud83d\\ude0⟂1"'),
        *('"done⟂\\', "12", "1⟂3", "1⟂"),
    )


def test_length_is_in_characters(grammars):
    schema = {"type": "string", "minLength": 2, "maxLength": 3}
    check(grammars, schema, '"😀\\ud83d\\ude00"', '"é⟂"', '"abc⟂d"', '"abc⟂\\', '"abc⟂é')


RANGES = [
    {"type": "integer", "minimum": 15, "maximum": 120},
    {"type": "integer", "exclusiveMinimum": -12.5, "exclusiveMaximum": -1},
    {"type": "integer", "minimum": 990, "maximum": 1001},
    {"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    {"type": "number", "minimum": -0.5, "exclusiveMaximum": 0.02},
    {"type": "number", "minimum": 1.5, "maximum": 21},
]


def fits(text, schema):
    whole = r"-?(0|[1-9]\d*)"
    if not re.fullmatch(whole if schema["type"] == "integer" else whole + r"(\.\d+)?(e-05)?", text):
        return False
    value, bound = Fraction(text), {k: Fraction(str(v)) for k, v in schema.items() if k != "type"}
    return bound.get("minimum", value) <= value <= bound.get("maximum", value) and bound.get(
        "exclusiveMinimum", value - 1
    ) < value < bound.get("exclusiveMaximum", value + 1)


@pytest.mark.parametrize("schema", RANGES, ids=json.dumps)
def test_every_short_number_goes_as_far_as_it_can_still_fit(grammars, schema):
    def spelled(longest):
        return [
            "".join(t) for n in range(longest) for t in itertools.product("-.01259", repeat=n + 1)
        ]

    valid = {text for text in spelled(6) if fits(text, schema)}
    tiny = {f"{text}e-05" for text in spelled(6) if re.fullmatch(r"-?[1-9](\.\d+)?", text)}
    valid |= {text for text in tiny if fits(text, schema)}
    starts = {text[:size] for text in valid for size in range(7)}
    texts = spelled(4)
    (left,) = grammars.follow([({"schema": schema}, texts)])
    for text, rest in zip(texts, left, strict=True):
        taken = max(size for size in range(len(text) + 1) if text[:size] in starts)
        assert rest == (None if text in valid else text[taken:].encode()), text


def test_bounds_hold_with_exponents_and_past_the_digits_of_a_double(grammars):
    check(
        grammars,
        RANGES[3],
        "1e-05",
        "5.25e-07",
        "5⟂0",
        "5e⟂+1",
        "0.1e1",
        "0.2e⟂1",
        "1e-32⟂4",
        "0.0⟂e",
        "1." + "0" * 30 + "1⟂ ",
    )
    schema = {"type": "integer", "exclusiveMaximum": 2**63 - 1, "minimum": -(2**63)}
    check(grammars, schema, str(2**63 - 2), "922337203685477580⟂7", str(-(2**63)), "1⟂e3")


def test_older_dialects(grammars):
    check(grammars, {"minimum": 1, "exclusiveMinimum": True, "type": "integer"}, "2", "1⟂")
    pair = {"items": [{"$ref": "#/definitions/a"}], "additionalItems": False}
    check(grammars, pair | {"definitions": {"a": {"const": 1}}}, "[1]", "[⟂2]", "[1⟂,")
    check(grammars, {"type": "string", "nullable": True}, "null", "⟂1")


def test_a_branch_with_no_way_out_is_never_entered(grammars):
    endless = {"type": "array", "minItems": 1, "items": {"$ref": "#/$defs/endless"}}
    schema = {
        "properties": {"a": {"$ref": "#/$defs/endless"}, "b": {}},
        "$defs": {"endless": endless},
    }
    check(grammars, schema | {"additionalProperties": False}, '{"b": 1}', '{"⟂a"', '{"b": 1⟂,')


def test_an_enum_with_titles_has_no_bound_on_its_branches(grammars):
    schema = {"oneOf": [{"const": f"zone {i}", "title": str(i)} for i in range(5000)]}
    check(grammars, schema, '"zone 0"', '"zone 4999"', '"zone 500⟂0"', '"zone ⟂"')


def test_a_recursive_union_may_name_its_branch_last(grammars):
    def operator(number):
        properties = {"of": {"$ref": "#"}, "op": {"const": number}}
        return {"type": "object", "properties": properties, "required": ["op"]}

    schema = {"anyOf": [operator(number) for number in range(60)]}
    check(grammars, schema, '{"of": {"of": {"op": 59}, "op": 58}, "op": 57}', '{"op": 6⟂0}')


def test_unions_within_a_union_keep_the_first_alternatives(grammars):
    inner = {"enum": [[i] for i in range(2000)]}
    branches = [
        {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "required": [f"k{i}"]}
        for i in range(3)
    ]
    check(
        grammars,
        {"anyOf": branches, "$defs": {"a": inner}},
        *('{"k2": 0, "b": 0}', '{"a": [1], "k1": 0}', '{"a": [1], "k2": 0⟂}'),
    )


def test_a_mask_that_would_take_too_long_keeps_every_single_byte(grammars):
    def lists(count):
        others = [{"type": "array", "maxItems": i} for i in range(count)]
        return {"anyOf": [{"type": "array", "items": {"$ref": "#"}}, *others, {"type": "null"}]}

    answers = grammars.ask({"schema": lists(count), "masked": True} for count in (2, 4000))
    few, many = (set(answer["masked"]) for answer in answers)
    assert {"[]", "null"} <= few - many
    assert {token for token in many if len(token) == 1} == set(" \t\r\n[n")


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ({"properties": {"id": {"pattern": "^a"}}}, ["`pattern`", "#/properties/id"]),
        ({"anyOf": [{"type": "null"}, {"format": "uuid"}]}, ["`format`", "#/anyOf/1"]),
        ({"items": {"$ref": "other.json"}}, ["`$ref`", "#/items"]),
        ({"$ref": "#"}, ["`$ref`"]),
        ({"oneOf": [{"type": "number"}, {"type": "integer"}]}, ["`oneOf`"]),
        ({"type": "text"}, ["`type`"]),
        ({"maxLength": "5"}, ["`maxLength`"]),
        ({"type": "string", "enum": [1]}, ["no value fits"]),
        (doubling(40), ["too large"]),
        ({"enum": list(range(4097))}, ["too large"]),
    ],
)
def test_what_a_strict_schema_is_refused_for_is_ignored_otherwise(grammars, schema, words):
    strict, lenient = grammars.ask({"schema": schema, "strict": s} for s in (True, False))
    assert all(word in strict["error"] for word in words), strict
    assert "error" not in lenient


def test_annotations_do_not_stand_in_the_way_of_a_strict_schema(grammars):
    notes = {"title": "t", "description": "d", "default": 1, "examples": [], "x-own": 1}
    schema = {"type": "integer", "format": "int32", "pattern": "a", "$defs": {"x": {"not": {}}}}
    grammars.check({"schema": schema | notes, "strict": True}, "1", "⟂{}")
