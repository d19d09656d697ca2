"""The language, snippet by snippet, against Jinja2."""

import random
import re
import unicodedata

import pytest

from tests.jinja.engines import REQUEST, assert_agree, ours, reference, run
from tests.jinja.snippets import INVALID, SNIPPETS, VALID, VARIABLES


@pytest.fixture(scope="module")
def results():
    sources = VALID + INVALID
    return dict(zip(sources, ours((source, VARIABLES) for source in sources), strict=True))


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
@pytest.mark.parametrize("source", VALID, ids=lambda source: source[:60])
def test_renders_as_jinja2_does(results, source):
    expected = reference(source, VARIABLES)
    assert expected.error is None
    assert_agree(results[source], expected)


@pytest.mark.parametrize("source", INVALID, ids=lambda source: source[:60])
def test_fails_as_jinja2_does(results, source):
    expected = reference(source, VARIABLES)
    assert expected.text is None
    assert_agree(results[source], expected)
    assert results[source].error.startswith("template line 1: ")


def test_white_space_control_in_random_arrangements():
    rng = random.Random(0)
    texts = ["", " ", "\n", "\r\n", "\t", "a", "\n  ", " \n", "\xa0"]
    tags = [
        "{%< set a = 1 >%}",
        "{#< c >#}",
        "{{< 1 }}",
        "{{< 1 -}}",
        "{%< raw %} \n {%< endraw >%}",
    ]

    def piece():
        tag = re.sub("[<>]", lambda _: rng.choice(["", "", "-", "+"]), rng.choice(tags))
        return "".join(rng.choices([*texts, tag, tag, tag], k=3))

    sources = ["".join(piece() for _ in range(4)) for _ in range(500)]
    for source, found in zip(sources, ours((source, {}) for source in sources), strict=True):
        assert found.text == reference(source, {}).text is not None, repr(source)


@pytest.mark.slow
def test_every_character():
    # Python and utf8proc may know different versions of Unicode; these are old and settled.
    characters = [
        c
        for c in map(chr, range(0x2_0000))
        if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co") and c not in "ƛɤ"
    ]
    line = "{{ [c.upper(), c.lower(), c.strip(), c.splitlines()] }}\n"
    job = ("{% for c in cs %}" + line + "{% endfor %}", {"cs": characters})
    assert ours([job])[0].text.split("\n") == reference(*job).text.split("\n")


def test_the_later_of_two_variables_wins_and_both_hide_a_function():
    variables = [["range", "first", REQUEST], ["range", "second", REQUEST]]
    assert run([{"template": "{{ range }}", "variables": variables}])[0].text == "second"


def test_a_byte_order_mark_is_not_text():
    assert ours([("\ufeff  {% if 1 %}\na{% endif %}", {})])[0].text == "a"


def test_an_unknown_filter_fails_only_when_reached():
    source = "{% for a in xs %}{{ a|from_json }}{% endfor %}ok"
    skipped, reached = ours([(source, {"xs": []}), (source, {"xs": [1]})])
    assert skipped.text == "ok"
    assert reached.error == "template line 1: no filter named 'from_json'"


@pytest.mark.parametrize(
    ("source", "stage", "error"),
    [
        ("a\r\nb\r\n{{ 1 + }}", "parse", "3: expected an expression, not '}}'"),
        ("{# \n #}\n{% if n %}\n{% endfor %}", "parse", "4: expected 'endif', not 'endfor'"),
        ("\n{% for a in xs %}", "parse", "2: expected 'endfor', but the template ends"),
        ("\n\n{{ 'a\n\n", "parse", "3: the string has no closing quote"),
        ("\n{{ missing.a }}", "render", "2: 'missing' is undefined"),
        ("{{ 'a'\n + d.x }}", "render", "2: 'dict object' has no attribute 'x'"),
        ("{% macro m() %}\n{{ 1 / 0 }}{% endmacro %}\n{{ m() }}", "render", "2: division by zero"),
        ("\n\n{{- raise_exception('No.') }}", "render", "3: No."),
        ("{{ big + 1 }}", "render", "1: integer arithmetic is limited to 64 bits"),
        ("{{ 2 ** 63 }}", "render", "1: integer arithmetic is limited to 64 bits"),
    ],
)
def test_an_error_gives_its_line_and_cause(source, stage, error):
    (found,) = ours([(source, VARIABLES)])
    assert (found.stage, found.error) == (stage, f"template line {error}")


def mutated(rng, tokens, vocabulary):
    tokens = list(tokens)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(tokens))
        # Mostly a token of the same sort, so that many mutants get past the parser.
        similar = vocabulary[sort_of(tokens[at])]
        tokens[at] = rng.choice(similar if rng.random() < 0.8 else ["", *vocabulary["symbol"]])
    return " ".join(tokens)


def sort_of(token):
    if token[:1] in ("'", '"') or token[:1].isdigit() or token in VARIABLES:
        return "value"
    return "name" if token.isidentifier() else "symbol"


def test_mutated_snippets_never_crash():
    rng = random.Random(1)
    pattern = re.compile(r"""'[^']*'|\w+|\{[{%]|[}%]\}|[=!<>]=|\S""")
    programs = [pattern.findall(snippet) for snippet in SNIPPETS if "junk" not in snippet]
    extremes = ["9223372036854775807", "(-9223372036854775807 - 1)", "1e308", "-1", "'\\0'", "[]"]
    vocabulary = {"value": extremes * 100, "name": [], "symbol": []}
    for tokens in programs:
        for token in tokens:
            vocabulary[sort_of(token)].append(token)

    sources = [mutated(rng, rng.choice(programs), vocabulary) for _ in range(3000)]
    results = ours((source, VARIABLES) for source in sources)
    rendered = [result.pieces() for result in results if result.text is not None]
    assert len(rendered) > 200
    assert sum(result.stage == "render" for result in results) > 200
