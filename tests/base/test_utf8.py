"""UTF-8 checks and repair against Python's own decoder."""

import itertools
import json
import random

from tests.probe import ask

# Both sides of each boundary in the encoding's table.
EDGES = bytes.fromhex("00 22 41 7f 80 8f 90 9f a0 bf c0 c1 c2 df e0 e1 ec ed ee ef f0 f1 f4 f5 ff")
STARTS = {chr(c).encode("utf-8", "ignore")[:-1] for c in range(0, 0x110000, 64)}
UNFINISHED = {start[:n] for start in STARTS for n in (1, 2, 3)} - {b""}


def expected(data):
    text = data.decode(errors="replace")
    unfinished = next((n for n in (1, 2, 3) if data[-n:] in UNFINISHED), 0)
    return [text.encode() == data, unfinished, text]


def test_validity_unfinished_ends_and_repair():
    rng = random.Random(1)
    cases = [bytes(case) for n in range(4) for case in itertools.product(EDGES, repeat=n)]
    pieces = [b"plain ASCII", "é語😀".encode(), *(bytes([byte]) for byte in EDGES)]
    cases += [b"".join(rng.choices(pieces, k=rng.randrange(4, 12))) for _ in range(10000)]
    for case, answer in zip(cases, ask("json", ["utf8"], [c.hex() for c in cases]), strict=True):
        assert json.loads(answer) == expected(case), case
