"""Parsing and writing JSON against Python's json module."""

import json
import math
import random
import re
import struct

import pytest

from tests.probe import ask

BIG = "18446744073709551616"


def rewrite(*texts):
    lines = [(text.encode() if isinstance(text, str) else text).hex() for text in texts]
    return ask("json", ["json"], lines)


def as_python_does(text):
    return re.sub("[\ud800-\udfff]", "\ufffd", json.dumps(json.loads(text), ensure_ascii=False))


def test_what_jansson_alone_refuses():
    texts = [
        r'"a\u0000b"',
        r'{"z": 1, "a\u0000b": {"\u0000": "\u0001"}, "a": 2, "z": 3}',
        r'["\ud83d", "\ude00", "\ud83d\ude00", "\uD83D\uD83D\uDE00", "\ud83dx", "\\ud83d"]',
        rf'["\u0001#{BIG}", "\u00010", "\\u0000", "{BIG}"]',
        f'{{"maximum": {BIG}, "minimum": -{BIG}, "real": {BIG}.5, "scaled": {BIG}e2}}',
        "[9223372036854775807, 9223372036854775808, -9223372036854775808, -9223372036854775809]",
        BIG,
        "9" * 4000,
        '\ufeff{"bom": true}\r\n'.encode(),
        "[" * 128 + "]" * 128,
        '["' + "[" * 200 + '"]',
        json.dumps("".join(map(chr, range(0x100)))),
    ]
    assert rewrite(*texts) == [as_python_does(text) for text in texts]


def test_random_texts_are_accepted_and_refused_as_by_python():
    rng = random.Random(2)
    parts = [r"\u0000", r"\u0001", r"\ud83d", r"\ude00", r"\\", r"\"", "#", "0", "é", "]"]

    def value(depth):
        inner = [value(depth + 1) for _ in range(rng.randrange(4 - depth))]
        members = [f'"{i}{rng.choice(parts[:2])}": {v}' for i, v in enumerate(inner)]
        string = '"' + "".join(rng.choices(parts, k=rng.randrange(4))) + '"'
        containers = ["[" + ",".join(inner) + "]", "{" + ",".join(members) + "}"]
        return rng.choice([string, BIG, f"-{BIG}", "12", "0.1", "null", *containers * 2])

    texts = [value(0) for _ in range(3000)]
    for text in texts[:]:
        at = rng.randrange(len(text))
        texts.append(text[:at] + rng.choice(["", '"', "\\", ":", "-", "0"]) + text[at + 1 :])
        texts.append(text[:at])
    for text, answer in zip(texts, rewrite(*texts), strict=True):
        try:
            assert answer == as_python_does(text)
        except json.JSONDecodeError:
            assert answer.startswith('!"invalid JSON at line 1, column '), text


def test_reals_are_spelled_as_repr_spells_them():
    rng = random.Random(3)
    values = [0.0, -0.0, 0.1, 1e15, 1e16, 1e-4, 1e-5, 1e22, 1e23, 1.7976931348623157e308]
    values += [2.0**power for power in range(-1074, 1024)]
    values += [round(rng.uniform(-1000, 1000), rng.randrange(12)) for _ in range(3000)]
    values += filter(math.isfinite, struct.unpack("10000d", rng.randbytes(80000)))
    assert rewrite(*(f"{value:.17e}" for value in values)) == [repr(value) for value in values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1, column 1: unexpected token near end of file"),
        ('{\n "é": ?}', "line 2, column 7: invalid token near '?'"),
        (f'["\\u0000", {BIG},\n"\\ud800\\u0000", ?, "\\u0000"]', "line 2, column 17: invalid"),
        (f"{{{BIG}: 1}}", "line 1, column 21: too big integer"),
        (f"[0{BIG}]", "line 1, column 2: invalid token"),
        (b'["ab\xff"]', "line 1, column 5: unable to decode byte 0xff"),
        ("[1e999]", "line 1, column 6: real number overflow near '1e999'"),
        ("[" * 129 + "]" * 129, "line 1, column 129: nested more than 128 deep"),
        ('{"a":' * 100_000, "line 1, column 641: nested more than 128 deep"),
        ("[" + "0," * 2**22 + "0]", "more than 4194304 values"),
    ],
    ids=range(10),
)
def test_errors_give_the_place_and_the_cause(text, message):
    assert message in rewrite(text)[0]
