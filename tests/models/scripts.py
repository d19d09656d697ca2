"""Scripts: what a stand-in says, through the real engine, when a prompt gives it a cue.

    standin(scripts={"list": ["<think>Look.</think>", xml_call("ls", path=".")], RESULT: "Done."})

The latest cue in the prompt picks the script: the word cue(NAME), or for RESULT the start of a tool
result. With no cue it is the script DEFAULT, or else "Hello".

A script is a step or a list of steps, and the turn ends after it. A step is one token:
- text or bytes, which is first cut at tags such as <tool_call>, since those are the real tokens;
- a tuple of up to four choices, the best first, for when a mask or a bias forbids one;
- AGAIN, which says nothing: what follows it repeats without end.

The model always wants the step after the last that it said. A tag that the prompt or the engine
puts there moves it past the next such tag in its script. So one script serves with thinking on,
off or cut short, and a script with no thought of its own closes one that the prompt has opened.
"""

import json
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from tests.models.vocabulary import END_OF_TURN

XML_TEMPLATE = Path(__file__).with_name("templates") / "xml.jinja"
JSON_TEMPLATE = XML_TEMPLATE.with_name("json.jinja")


class Mark(Enum):
    AGAIN = "again"


AGAIN = Mark.AGAIN
DEFAULT, RESULT = "", "<tool_response>"
THINK, END_THINK = b"<think>", b"</think>"
SCRIPT_TAGS = (THINK, END_THINK, b"<tool_call>", b"</tool_call>", END_OF_TURN.encode())

Step = str | bytes | tuple[str | bytes, ...] | Mark
Script = Step | list["Script"]
Choices = tuple[bytes, ...]

_TAG = re.compile(b"(%b)" % b"|".join(map(re.escape, SCRIPT_TAGS)))
_CUE_LETTERS = "ABCDEFGHIJKLMNOP"


def cue(name: str) -> str:
    """The word that picks a script. It is one token wherever it stands."""
    return "QZ" + "".join(_CUE_LETTERS[int(d, 16)] for d in f"{zlib.crc32(name.encode()):08x}"[:6])


def _bytes(text: str | bytes) -> bytes:
    return text if isinstance(text, bytes) else text.encode()


def cut(text: str | bytes, size: int) -> list[Script]:
    """`text` in tokens of `size` bytes. Tags stay whole."""
    pieces: list[Script] = []
    for part in _TAG.split(_bytes(text)):
        step = len(part) if part in SCRIPT_TAGS else size
        pieces += [part[at : at + step] for at in range(0, len(part), step)]
    return pieces


def xml_call(name: str, /, **arguments: Any) -> str:
    """A call as Qwen3.5 and Qwen3-Coder write it."""
    text = f"<tool_call>\n<function={name}>\n"
    for key, value in arguments.items():
        written = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        text += f"<parameter={key}>\n{written}\n</parameter>\n"
    return text + "</function>\n</tool_call>"


def json_call(name: str, /, **arguments: Any) -> str:
    """A call as Qwen3 writes it."""
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


FORMS = {"xml": (XML_TEMPLATE, xml_call), "json": (JSON_TEMPLATE, json_call)}


def _steps(script: Script) -> list[Choices | Mark]:
    if isinstance(script, list):
        return [step for part in script for step in _steps(part)]
    if isinstance(script, Mark):
        return [script]
    if isinstance(script, tuple):
        return [tuple(map(_bytes, script))]
    return [(part,) for part in _TAG.split(_bytes(script)) if part]


@dataclass
class Place:
    """A point in a script."""

    choices: Choices  # what the model wants here
    then: int  # the place that saying one leads to
    after_tag: dict[bytes, int] = field(default_factory=dict)  # the place that a tag leads to


def _lay_out(script: Script, first: int) -> list[Place]:
    """The places of one script, numbered from `first`. Its cue leads to the last."""
    steps = _steps(script)
    last = steps.index(AGAIN) if AGAIN in steps else len(steps)
    said = [step for step in steps if isinstance(step, tuple)]
    if AGAIN not in steps:
        said.append((END_OF_TURN.encode(),))
    following = [*range(1, len(said)), last]
    places = [Place(choices, first + then) for choices, then in zip(said, following, strict=True)]
    for at, place in enumerate(places):
        for later in [*places[at:], *places[last:at]]:
            for tag in set(later.choices) & set(SCRIPT_TAGS[:-1]):
                place.after_tag.setdefault(tag, later.then)
    start = Place(places[0].choices, places[0].then, dict(places[0].after_tag))
    start.after_tag.setdefault(THINK, first + len(places))
    return [*places, Place((END_THINK,), first), start]


def lay_out(scripts: Mapping[str, Script]) -> tuple[list[Place], dict[str, int]]:
    """Every script's places, and the place where each starts."""
    places: list[Place] = []
    starts = {}
    for name, script in {DEFAULT: "Hello", **scripts}.items():
        places += _lay_out(script, len(places))
        starts[name] = len(places) - 1
    return places, starts
