"""Work past a limit is refused, and ordinary large work stays inside the limits."""

import pytest

from tests.jinja.engines import ours

NESTING = "nests deeper than the limit of 100 levels"
STACK = "nests too deeply for the limit of 512 KiB of stack"
STEPS = "takes more than the limit of 50000000 steps"
MEMORY = "needs more than the limit of 1024 MiB of memory"
TEXT = "makes a text longer than the limit of 128 MiB"

DEEP = "{% set ns = namespace(a=[], b=[]) %}{% for i in range(50000) %}"
DEEP += "{% set ns.a = [ns.a] %}{% set ns.b = [ns.b] %}{% endfor %}"

REFUSED = {
    "source": ("a" * (2**20 + 1), "the template is larger than the limit of 1 MiB"),
    "parentheses": ("{{ " + "(" * 101 + "1" + ")" * 101 + " }}", NESTING),
    "lists": ("{{ " + "[" * 50000, NESTING),
    "signs": ("{{ " + "-+" * 50000, NESTING),
    "nots": ("{{ " + "not " * 50000, NESTING),
    "choices": ("{{ " + "1 if 1 else " * 50000, NESTING),
    "blocks": ("{% if 1 %}" * 50000, NESTING),
    "targets": ("{% set " + "(" * 50000, NESTING),
    "a chain": ("{{ 1" + "+1" * 50000 + " }}", STACK),
    "recursion": ("{% macro m() %}{{ m()" + "|trim" * 50 + " }}{% endmacro %}{{ m() }}", STACK),
    "a default": ("{% macro m(a=m()) %}{% endmacro %}{{ m() }}", "limit of 256"),
    "a loop": ("{% for a in [1] recursive %}{{ loop([1]) }}{% endfor %}", "limit of 256"),
    "printing": (DEEP + "{{ ns.a }}", STACK),
    "tojson": (DEEP + "{{ ns.a|tojson }}", STACK),
    "comparing": (DEEP + "{{ ns.a == ns.b }}", STACK),
    "a cycle": ("{% set ns = namespace() %}{% set ns.a = ns %}{{ ns }}", STACK),
    "a format": ("{{ ('{0:' * 2500 + '}' * 2500).format(1) }}", STACK),
    "range": ("{{ range(10 ** 18) }}", "range() is longer than the limit of 100000"),
    "repeating": ("{{ 'ab' * 10 ** 18 }}", TEXT),
    "padding": ("{{ 'a'|center(10 ** 18) }}", TEXT),
    "output": ("{% set a = 'a' * 10 ** 7 %}{% for i in range(14) %}{{ a }}{% endfor %}", TEXT),
    "memory": ("{{ []|slice(10 ** 8) }}", MEMORY),
    "precision": ("{{ '%.9999f' % 1 }}", "the precision is over the limit of 1000"),
    "loops": (
        "{% set r = range(99999)|list %}{% for i in r %}{% set a = r + r %}{% endfor %}",
        STEPS,
    ),
    "searching": (
        "{% set a = 'a' * 10 ** 6 %}{{ a.rfind(a[:500000] + 'b') }}",
        STEPS,
    ),
}


@pytest.mark.parametrize(("source", "error"), REFUSED.values(), ids=REFUSED)
def test_refused(source, error):
    (found,) = ours([(source, {})])
    assert found.text is None
    assert found.error.startswith("template line 1: ")
    assert found.error.endswith(error)


ACCEPTED = {
    "parentheses": ("{{ " + "(" * 99 + "1" + ")" * 99 + " }}", "1"),
    "blocks": ("{% for a in [1] %}" * 98 + "{{ a }}" + "{% endfor %}" * 98, "1"),
    "a chain": ("{{ 1" + "+1" * 300 + " }}", "301"),
    "branches": ("{% if 0 %}" + "{% elif 0 %}" * 20000 + "{% else %}x{% endif %}", "x"),
    "names": ("".join(f"{{% set a{i} = {i} %}}" for i in range(30000)) + "{{ a29999 }}", "29999"),
    "recursion": ("{% macro m(n) %}{{ m(n - 1) if n else 'x' }}{% endmacro %}{{ m(100) }}", "x"),
    # 1.2 GB is made, and little of it kept.
    "garbage": (
        "{% set a = 'a' * 10 ** 6 %}{% for i in range(800) %}{% set b = a ~ i %}{% endfor %}x",
        "x",
    ),
}


@pytest.mark.parametrize(("source", "text"), ACCEPTED.values(), ids=ACCEPTED)
def test_accepted(source, text):
    (found,) = ours([(source, {})])
    assert (found.error, found.text) == (None, text)


def test_a_long_message_is_cut_at_a_whole_character():
    (found,) = ours([("{{ raise_exception('é' * 9999) }}", {})])
    assert set(found.error.removeprefix("template line 1: ")) == {"é"}


def test_accumulating_is_linear():
    # Copying the sum at each turn would take many times the limit on steps.
    source = (
        "{% set ns = namespace(text='', list=[]) %}{% for m in messages %}"
        "{% set ns.text = ns.text + '<' + m + '>' %}{% set ns.list = ns.list + [m] %}"
        "{% if ns.text.endswith('!') or not messages[loop.index0:] %}!{% endif %}"
        "{% endfor %}{{ ns.text|length }} {{ ns.list|length }}"
    )
    assert ours([(source, {"messages": ["é" * 48] * 50000})])[0].text == "2500000 50000"


def test_a_message_of_32_megabytes():
    source = (
        "{% macro m(c) %}{{ c }}{% endmacro %}{% set c = m(messages[0])|trim %}"
        "{{ ('<' + c.split('</think>')[-1]|lower + '>')|tojson|length }}"
    )
    size = 32 * 2**20
    assert ours([(source, {"messages": ["A" * size]})])[0].text == str(size + 4)
