"""Times the preparing of 100 tools, and the mask of each token in calls to them.

Without a tokenizer.json the vocabulary is Qwen3's, filled up to Qwen3.5's size with its own tokens
made a letter longer, so that as large a share of them holds a quote or a bracket.
"""

import argparse
import json
import random
import statistics
from pathlib import Path
from string import ascii_lowercase
from tempfile import TemporaryDirectory
from typing import Any

from tests.models.scripts import json_call, xml_call
from tests.probe import ask
from tests.tokenizer.vocabularies import qwen_merges, tokenizer_json, write

Json = dict[str, Any]

TOKENS, TOOLS, ROUNDS = 248_320, 100, 5
TEXT = {"type": "string"}
STEP = {
    "type": "object",
    "properties": {"step": TEXT, "status": {"enum": ["pending", "in_progress", "completed"]}},
    "required": ["step", "status"],
}


def large_vocabulary() -> Json:
    merges = qwen_merges()
    real = [left + right for left, right in merges]
    tokens, dice = dict.fromkeys(real), random.Random(0)
    while len(tokens) < TOKENS - 256:
        tokens[dice.choice(real) + dice.choice(ascii_lowercase).encode()] = None
    return tokenizer_json("qwen35", merges, tokens)


def tool(number: int) -> Json:
    properties = {
        "path": TEXT,
        "content": TEXT,
        "title": TEXT | {"maxLength": 120},
        "label": TEXT | {"maxLength": 32},
        "limit": {"type": "integer", "minimum": 1, "maximum": 2000},
        "replace_all": {"type": "boolean"},
        "plan": {"type": "array", "items": {"$ref": "#/$defs/step"}},
        "paths": {"anyOf": [{"type": "array", "items": TEXT}, {"type": "null"}]},
        "env": {"type": "object", "additionalProperties": TEXT},
        **{f"option_{number}_{i}": {"enum": [f"mode_{number}_{i}", "off"]} for i in range(4)},
    }
    return {"type": "object", "properties": properties, "$defs": {"step": STEP}}


def workloads() -> dict[str, Json]:
    steps = [{"step": f"Read part {i} of the failing test", "status": "pending"} for i in range(4)]
    return {
        "a file of code": {"path": "a.py", "content": Path(__file__).read_text()},
        "a page of markup": {"content": '<li class="a"><a href="/b">Go on</a></li>\n' * 40},
        "short values": {"path": "src/main.c", "limit": 200, "replace_all": True},
        "nested values": {"plan": steps, "paths": ["a.c", "b.c"], "env": {"CC": "clang"}},
        "bounded strings": {"title": "Fix the race in the queue " * 4, "label": "needs a review"},
    }


def report(tokenizer: Path) -> None:
    tools = {f"mcp__server__tool_{number}": tool(number) for number in range(TOOLS)}
    cases, requests = [], []
    for form, call in ("xml", xml_call), ("json", json_call):
        for name, arguments in workloads().items():
            text = call("mcp__server__tool_42", **arguments).partition(">")[2].rpartition("<")[0]
            cases.append(f"{form}, {name}")
            requests.append(json.dumps({"tools": tools, "form": form, "timed": [text]}))
    lines = ask("grammar", [tokenizer], requests * ROUNDS, sanitized=False)
    answers = [json.loads(line) for line in lines]

    prepared = statistics.median(answer["prepared"] for answer in answers)
    print(f"Preparing {TOOLS} tools: {prepared / 1000:.1f} ms")
    print(f"{'Masks, in ms a token':28}{'tokens':>8}{'mean':>8}{'worst':>8}")
    for at, case in enumerate(cases):
        rounds = (answer["timed"] for answer in answers[at :: len(cases)])
        times = [statistics.median(token) / 1000 for token in zip(*rounds, strict=True)]
        print(f"{case:28}{len(times):8}{statistics.mean(times):8.3f}{max(times):8.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", type=Path)
    given = parser.parse_args().tokenizer
    with TemporaryDirectory() as folder:
        report(given or write(Path(folder, "tokenizer.json"), large_vocabulary()))


if __name__ == "__main__":
    main()
