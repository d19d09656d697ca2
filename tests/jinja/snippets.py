"""Reads snippets.txt, and holds the variables that its lines use."""

from pathlib import Path
from typing import Any

VARIABLES: dict[str, Any] = {
    "s": "  Héllo, wörld 🌍\n",
    "odd": "a'b\"c\\d\x00\x1f\x7f\x85\xa0\u200b\u2028é😀\t\r\n</>&",
    "n": 7,
    "big": 123456789012345678901234567890,
    "reals": [0.1, 1.0, -0.0, 1e16, 1e-5, 123456789.125, 1.5e300, 5e-324, 1e15],
    "nil": None,
    "xs": [3, 1, 2],
    "words": ["b", "A", "a", "C", "é"],
    "d": {"b": 1, "a": [True, None, {"é": 2.5}], "": {}, "e": []},
    "schema": {"type": "array", "items": {"type": "string"}, "update": 1, "title": "T", "_p": 2},
    "wide": {f"k{i * 7 % 40}": i for i in range(40)},
    "people": [
        {"name": "Ann", "age": 30, "city": {"name": "Oslo"}, "tags": ["x"]},
        {"name": "bob", "age": 25, "city": {"name": "oslo"}, "tags": ["y"]},
        {"name": "Cy", "age": 30, "city": {"name": "Bern"}, "tags": ["z"], "admin": True},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}, {"v": 4}]}, {"v": 5}],
}

CONTROLS = str.maketrans({"⏎": "\n", "␍": "\r", "␉": "\t"})
LINES = Path(__file__).with_suffix(".txt").read_text(encoding="utf-8").split("\n")
SNIPPETS = [line.translate(CONTROLS) for line in LINES if line and not line.startswith("#")]
VALID = [snippet for snippet in SNIPPETS if not snippet.startswith("! ")]
INVALID = [snippet[2:] for snippet in SNIPPETS if snippet.startswith("! ")]
