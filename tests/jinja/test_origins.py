"""Every byte of the output says where it came from."""

from tests.jinja.engines import REQUEST, TEMPLATE, ours

VARIABLES = {
    "messages": [{"c": " aß "}, {"c": "x,y", "k": {"q": ['"\n', 1]}}],
    "r": "60",
    "code": 60,
    "form": "<{}%s>",
    "bos_token": "<s>",
}
PRELUDE = "{% set a = messages[0].c %}{% set b = messages[1].c %}"

# Text in ⟨0…⟩ is from message 0, in ⟨r…⟩ from the request, and the rest is the template's.
CASES = {
    "{{ bos_token }}T{{ a }}{{ b }}{{ r }}{{ '' }}{{ r }}": "<s>T⟨0 aß ⟩⟨1x,y⟩⟨r6060⟩",
    "{{ 'T' + a + 'U' ~ b ~ 1 }}": "T⟨0 aß ⟩U⟨1x,y⟩1",
    "{{ ('T' + a + b)[2:6] }}{{ ('T' + b)[0] }}{{ ('T' + b)[-1] }}": "⟨0aß ⟩⟨1x⟩T⟨1y⟩",
    "{{ ('T' + b)[::-1] }}{{ (b + 'T')|reverse }}": "⟨1y,x⟩TT⟨1y,x⟩",
    "{{ ('T' + b + 'U').split(',')|join('-') }}": "T⟨1x⟩-⟨1y⟩U",
    "{{ b.partition(',')|join }}{{ b.join(['T', 'U']) }}": "⟨1x,y⟩T⟨1x,y⟩U",
    "{{ (' ' + a + ' ')|trim }}{{ ('T' + a).rstrip() }}": "⟨0aß⟩T⟨0 aß⟩",
    "{{ b|replace(',', 'T') }}{{ 'T-U'.replace('-', r) }}": "⟨1x⟩T⟨1y⟩T⟨r60⟩U",
    "{{ ('t' + a + 'u')|upper }}{{ ('t ' + b)|title }}": "T⟨0 ASS ⟩UT ⟨1X,y⟩",
    "{{ 'T%sU%4s' % (a, b) }}": "T⟨0 aß ⟩U ⟨1x,y⟩",
    "{{ 'T{}U{k!r}'.format(a, k=b) }}": "T⟨0 aß ⟩U⟨1'x,y'⟩",
    "{{ form % 'T' }}{{ form.format('T') }}": "⟨r<{}⟩T⟨r><⟩T⟨r%s>⟩",
    "{{ ('{:' + b[0] + '<3}').format('T') }}{{ 'T'.rjust(2, r[0]) }}": "T⟨1xx⟩⟨r6⟩T",
    "{{ '%c%c%c' % (code, r|int + 2, 60) }}{{ '{:c}'.format(-(-code)) }}": "⟨r<>⟩<⟨r<⟩",
    "{{ messages[1].k|tojson }}T{{ messages[1].k|string }}": (
        '⟨1{"q": ["\\"\\n", 1]}⟩T⟨1{\'q\': [\'"\\n\', 1]}⟩'
    ),
    "{{ {'t': b}|tojson }}{{ ('T' + b)|tojson }}": '{"t": ⟨1"x,y"⟩}"T⟨1x,y⟩"',
    "{{ messages[:1]|tojson(indent=1) }}": '⟨r[\n ⟩⟨0{\n  "c": " aß "\n }⟩⟨r\n]⟩',
    "{{ [1, 2]|tojson(separators=(b, '')) }}": "[1⟨1x,y⟩2]",
    "{% for k, v in messages[0].items() %}{{ k }}={{ v }}{% endfor %}": "⟨0c⟩=⟨0 aß ⟩",
    "{% for c in b %}{{ c }}{{ loop.index }}{% endfor %}": "⟨1x⟩1⟨1,⟩2⟨1y⟩3",
    "{% macro m(v) %}T{{ v }}{{ caller() }}{% endmacro %}{% call m(a) %}U{{ b }}{% endcall %}": (
        "T⟨0 aß ⟩U⟨1x,y⟩"
    ),
    "{% set v %}T{{ b }}{% endset %}{% filter lower %}{{ v * 2 }}{% endfilter %}": "t⟨1x,y⟩t⟨1x,y⟩",
    "{{ ('<' + form)|e }}": "&lt;⟨r&lt;{}%s&gt;⟩",
    "{{ ('T\\n' + b)|indent(r) }}": "T\n⟨r60⟩⟨1x,y⟩",
    "{{ strftime_now('T' + b) }}{{ strftime_now('T') }}": "⟨1Tx,y⟩T",
    "{{ {'x,y': 'T'}[b] }}{{ dict([(b, 1)])|first }}": "T⟨1x,y⟩",
}


def marked(result):
    return "".join(
        text if origin == TEMPLATE else f"⟨{'r' if origin == REQUEST else origin}{text}⟩"
        for text, origin in result.pieces()
    )


def test_origins_survive():
    results = ours((PRELUDE + source, VARIABLES) for source in CASES)
    assert dict(zip(CASES, map(marked, results), strict=True)) == CASES


def test_origins_survive_growth_and_collection():
    source = (
        "{% set ns = namespace(text='') %}{% for m in messages %}"
        "{% set ns.text = ns.text + '<' + m|upper + '>' %}{% endfor %}{{ ns.text[1:-1] }}"
    )
    messages = [f"é{i}" * 200 for i in range(2000)]
    expected = "><".join(f"⟨{i}{message.upper()}⟩" for i, message in enumerate(messages))
    assert marked(ours([(source, {"messages": messages})])[0]) == expected
