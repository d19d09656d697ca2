"""Chat completions that offer tools to a model with scripts, through the official client."""

import json
from collections.abc import Iterable
from typing import Any

import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from t.harness import Nginx
from tests.models.scripts import cue

Json = dict[str, Any]


def function(name: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


TEXT = {"type": "string"}
PATHS = {"anyOf": [{"type": "array", "items": TEXT}, {"type": "null"}]}
GRAMMAR = {"type": "grammar", "grammar": {"syntax": "lark", "definition": "start: /.+/s"}}
TOOLS = [
    function("write", path=TEXT, content=TEXT),
    function("find", paths=PATHS, word=TEXT, limit={"type": "number"}, deep={"type": "boolean"}),
    function("ping"),
    {"type": "custom", "custom": {"name": "patch", "format": GRAMMAR}},
]


def request(script: str, history: Iterable[Json] = (), **options: Any) -> Json:
    messages = [{"role": "user", "content": cue(script)}, *history]
    return {"model": "test", "messages": messages, "tools": TOOLS} | options


def whole(server: Nginx, script: str, **options: Any) -> Any:
    return server.openai.chat.completions.create(**request(script, **options))


def accumulated(server: Nginx, script: str, **options: Any) -> Any:
    """The stream as the client's own accumulator puts it together."""
    state = ChatCompletionStreamState()
    for chunk in whole(server, script, stream=True, **options):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


both_ways = pytest.mark.parametrize("ask", [whole, accumulated])


def calls_of(choice: Any) -> list[tuple[str, Any]]:
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]
