"""The two renderers that the tests compare: ours, through its probe, and Python's Jinja2."""

import copy
import functools
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tests.probe import ask

TEMPLATE, REQUEST, MESSAGES = -1, -2, -3
ORIGINS = {"messages": MESSAGES, "bos_token": TEMPLATE, "eos_token": TEMPLATE}

Job = tuple[str, Mapping[str, Any]]


@dataclass
class Result:
    text: str | None = None
    error: str | None = None
    stage: str | None = None
    spans: list[list[int]] = field(default_factory=list)

    def pieces(self) -> list[tuple[str, int]]:
        """The text by origin, having checked what template.h promises of spans."""
        assert self.text is not None, self.error
        data = self.text.encode()
        pieces: list[tuple[str, int]] = []
        start = 0
        for end, origin in self.spans:
            assert end > start and not (pieces and pieces[-1][1] == origin)
            pieces.append((data[start:end].decode(), origin))
            start = end
        assert start == len(data)
        return pieces


def run(requests: Iterable[object], sanitized: bool = True) -> list[Result]:
    lines = [json.dumps(request) for request in requests]
    return [Result(**json.loads(answer)) for answer in ask("render", [], lines, sanitized)]


def ours(jobs: Iterable[Job], sanitized: bool = True) -> list[Result]:
    requests = (
        {
            "template": source,
            "variables": [[k, v, ORIGINS.get(k, REQUEST)] for k, v in variables.items()],
        }
        for source, variables in jobs
    )
    return run(requests, sanitized)


class Generation(Extension):
    """Hugging Face's tag, which renders its body as a call block."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("body"), [], [], body)

    def body(self, caller: Any) -> Any:
        return caller()


class Raised(TemplateError):
    """From the template's own raise_exception()."""


def raise_exception(message: str) -> NoReturn:
    raise Raised(message)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    encoder = json.JSONEncoder(
        ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return encoder.encode(value)


ENVIRONMENT = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
)
ENVIRONMENT.filters["tojson"] = tojson
ENVIRONMENT.globals["raise_exception"] = raise_exception
ENVIRONMENT.globals["strftime_now"] = lambda format: datetime.now().strftime(format)


@functools.cache
def compiled(source: str) -> Template:
    return ENVIRONMENT.from_string(source)


def reference(source: str, variables: Mapping[str, Any]) -> Result:
    try:
        # The copy is because some of its filters change a list that they are given.
        return Result(text=compiled(source).render(copy.deepcopy(variables)))
    except Raised as error:
        return Result(error=str(error), stage="raised")
    except Exception as error:  # a template can run into any of Python's errors
        return Result(error=repr(error))


def assert_agree(found: Result, expected: Result) -> None:
    assert found.text == expected.text, (found.error, expected.error)
    if expected.stage == "raised":
        assert str(found.error).endswith(f": {expected.error}")
