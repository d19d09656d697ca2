"""Where a call is stopped."""

from tests.grammar.schemas import doubling

TEXT = {"type": "string"}
NEXT, END = "\n</parameter>\n<parameter=", "\n</parameter>\n</function>\n"


def tool(*required, **properties):
    return {"type": "object", "properties": properties, "required": required}


TOOLS = {
    "write": tool("path", "content", path=TEXT, content=TEXT),
    "plan": tool("status", status={"enum": ["done", "open"]}, note=TEXT | {"maxLength": 3}),
    "set": tool(
        flag={"type": "boolean"},
        paths={"anyOf": [{"type": "array", "items": TEXT}, {"type": "null"}]},
        size={"anyOf": [{"type": "integer"}, {"const": "auto"}]},
        env={"type": "object", "properties": {}},
        range=tool(low={"type": "number"}),
    ),
    "ping": None,
    "empty": tool(),
    "open": {"type": "object"},
}


def check(grammars, form, *texts, tools=TOOLS, **rules):
    grammars.check({"tools": tools, "form": form} | rules, *texts)


def test_xml_names_and_parameters(grammars):
    check(
        grammars,
        "xml",
        f"\n<function=write>\n<parameter=content>\nb{NEXT}path>\na{END}",
        "<function=write><parameter=path>a</parameter><parameter=content></parameter></function>",
        *("<function=p⟂ut>", "<function=pin⟂>", "<function=write>\n<⟂/function>"),
        *(
            "<function=write>\n<parameter=⟂mode>",
            f"<function=write><parameter=path>\na{NEXT}⟂path>",
        ),
        *("<function=ping>\n</function>", "<function=ping>\n<⟂parameter="),
        *("<function=empty>\n<⟂parameter=", "<function=ping>" + "\n" * 16 + "⟂\n"),
        f"<function=open>\n<parameter=any key>\n{{{END}",
    )


def test_xml_values_follow_their_types(grammars):
    def given(key, *values):
        return [f"<function=set>\n<parameter={key}>\n{value}{END}" for value in values]

    check(
        grammars,
        "xml",
        *given("flag", "true", "True", "False", "⟂yes", '⟂"true"'),
        *given("paths", '["a", "</parameter>"]', "None", "null", "[⟂1]", "⟂a"),
        *given("size", "12", "auto", "1⟂.5", "a⟂ll", '⟂"auto"'),
        *given("env", '{"A": 1}'),
        *given("range", '{"low": 1}', '{"⟂high": 1}'),
        *(f"<function=plan>\n<parameter=status>\n{v}{END}" for v in ("done", "⟂completed", "do⟂")),
        *(
            f"<function=plan>\n<parameter=note>\n{v}{NEXT}status>\nopen{END}"
            for v in ("a\n\n", "abc⟂d")
        ),
    )


def test_markup_in_a_value_is_text_unless_it_ends_the_value(grammars):
    values = [
        "<a>\n  </parameter>\n</parameters>",
        "</parameter></function></tool_call>",
        "a</parameter>",
        "a\n</parameter>\n</tool_call>",
        "\n</parameter>\nb",
    ]
    start = f"<function=write>\n<parameter=path>\na{NEXT}content>\n"
    check(grammars, "xml", *(start + value + END for value in values))


def test_after_a_value_the_model_is_led_to_the_tag_that_is_due(grammars):
    start = "<function=write>\n<parameter=path>\na"
    check(
        grammars,
        "xml",
        f"{start}\n</parameter>\n<⟂/function>",
        f"{start}{NEXT}content>\nb\n</parameter>\n<⟂parameter=mode>",
        f"{start} </parameter> </function⟂>",
    )


def test_the_tags_after_a_value_that_is_too_short_are_stopped_as_they_begin(grammars):
    some = TEXT | {"minLength": 1}
    tools = {"f": tool(a=some, b={"anyOf": [some | {"minLength": 9}, {"type": "integer"}]})}
    values = [("a", ""), ("b", "short")]
    texts = [f"<function=f>\n<parameter={k}>\n{v}\n<⟂/parameter>" for k, v in values]
    values = [("a", "</p>"), ("a", "\n\n</p>"), ("b", "1")]
    texts += [f"<function=f>\n<parameter={k}>\n{v}{END}" for k, v in values]
    check(grammars, "xml", *texts, tools=tools)


def test_an_optional_string_from_zod_stays_a_string(grammars):
    optional = {"anyOf": [{"anyOf": [{"not": {}}, TEXT]}, {"type": "null"}]}
    grammars.check({"schema": optional, "strict": True}, '"a"', "null", "⟂1")
    start = f"<function=f>\n<parameter=a>\n123{END}"
    request = {"tools": {"f": tool(a=optional)}, "form": "xml", "walks": 1, "start": start}
    (answer,) = grammars.ask([request])
    assert [arguments for _, _, arguments in answer["walks"]] == ['{"a": "123"}']


def test_the_json_form(grammars):
    check(
        grammars,
        "json",
        '\n{"name": "write", "arguments": {"content": "b", "path": "a"}}\n',
        '{"name":"ping","arguments":{}}',
        '{"name": "set", "arguments": {"flag": True}}',
        *('{"name": "⟂x', '{"name": "ping"⟂}', '{"name": "ping", "arguments": {⟂"a"'),
        *('{"name": "plan", "arguments": {⟂}}', '{"name": "ping", "arguments": ⟂"{}"'),
        '{"name": "ping", "arguments": {}⟂, "id": 1}',
    )


def test_free_names_leave_the_listed_tools_to_their_schemas(grammars):
    calls = f"<function=pin><parameter=a>\n1{END}", "<function=ping><⟂parameter=", "<function=⟂>"
    check(grammars, "xml", *calls, free_names=True)
    calls = f"<function=ping><parameter=a>\n1{END}", "<function=pin⟂>"
    check(grammars, "xml", *calls, free_values=True)


def test_a_tool_that_cannot_be_enforced_does_not_affect_the_others(grammars):
    tools = {
        "large": doubling(40),
        "impossible": tool("a", a={"enum": []}),
        "no object": "string",
        "bracket": tool("a>b"),
        "patterned": tool(b=TEXT)
        | {"patternProperties": {"^a": {}}, "additionalProperties": False},
        "remote": tool(b=TEXT) | {"$ref": "base.json"},
    }
    calls = [f"<function={name}><parameter=a>\n1{END}" for name in tools]
    check(grammars, "xml", *calls, "<function=plan><⟂/", tools=tools | TOOLS)


def test_a_tool_keeps_the_word_at_which_another_grew_too_large(grammars):
    """A word takes 5 bytes a letter, so the 16 MiB of a schema end in the last fifth of `word`."""
    word = "w" * 10_000
    filler = "f" * (((16 << 20) - 45_000) // 5)
    tools = {"large": tool(a={"enum": [filler, word]}), "small": tool(a={"enum": [word]})}
    values = ("large", "free"), ("small", word), ("small", "⟂free")
    texts = (f"<function={name}>\n<parameter=a>\n{value}{END}" for name, value in values)
    check(grammars, "xml", *texts, tools=tools)
