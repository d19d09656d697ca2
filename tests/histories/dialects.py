"""One history, written as chat completions' messages, in the other two dialects too."""

import json
from collections.abc import Callable
from typing import Any

import pytest

from tests.probe import ask

Json = dict[str, Any]

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "n": {"type": "number"}}}
FUNCTION = {"name": "read", "description": "Reads.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]


def said(role: str, content: Any, **more: Any) -> Json:
    return {"role": role, "content": content, **more}


def call(identity: str, arguments: str) -> Json:
    function = {"name": "read", "arguments": arguments}
    return {"id": identity, "type": "function", "function": function}


def _chat(history: list[Json]) -> Json:
    return {"messages": history, "tools": TOOLS}


def _responses(history: list[Json]) -> Json:
    items: list[Json] = []
    for message in history:
        content = message["content"]
        if isinstance(content, list):
            content = [part | {"type": "input_text"} for part in content]
        if thought := message.get("reasoning_content"):
            parts = [{"type": "reasoning_text", "text": thought}]
            items.append({"type": "reasoning", "summary": [], "content": parts})
        if message["role"] == "tool":
            result = {"call_id": message["tool_call_id"], "output": content}
            items.append({"type": "function_call_output", **result})
        elif content or not message.get("tool_calls"):
            items.append(said(message["role"], content))
        items += [
            {"type": "function_call", "call_id": each["id"], **each["function"]}
            for each in message.get("tool_calls", [])
        ]
    return {"input": items, "tools": [{"type": "function", **FUNCTION}]}


def _input(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except ValueError:
        return arguments


def _blocks(message: Json) -> list[Json]:
    content = message["content"] or []
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    if thought := message.get("reasoning_content"):
        blocks = [{"type": "thinking", "thinking": thought, "signature": ""}, *blocks]
    return blocks + [
        {
            "type": "tool_use",
            "id": c["id"],
            "name": "read",
            "input": _input(c["function"]["arguments"]),
        }
        for c in message.get("tool_calls", [])
    ]


def _messages(history: list[Json]) -> Json:
    roles = {"tool": "user", "developer": "system"}
    return {
        "messages": [said(roles.get(m["role"]) or m["role"], _blocks(m)) for m in history],
        "tools": [{"name": "read", "description": "Reads.", "input_schema": SCHEMA}],
        "thinking": {"type": "adaptive"},
    }


DIALECTS: dict[str, Callable[[list[Json]], Json]] = {
    "/v1/chat/completions": _chat,
    "/v1/responses": _responses,
    "/v1/messages": _messages,
}
every_dialect = pytest.mark.parametrize("path", DIALECTS)


def probed(template: str, path: str, bodies: list[Json]) -> list[Json]:
    """What tests/probes/prompt.c answers. A refusal fails."""
    jobs = [{"path": path, "body": json.dumps({"enable_thinking": True} | b)} for b in bodies]
    jobs[0]["template"] = template
    answers = [json.loads(line) for line in ask("prompt", [], [json.dumps(job) for job in jobs])]
    for body, answer in zip(bodies, answers, strict=True):
        assert "prompt" in answer, (answer, body)
    return answers


def prompts_of_bodies(template: str, path: str, bodies: list[Json]) -> list[str]:
    """With each control token between « and »."""
    return [answer["prompt"] for answer in probed(template, path, bodies)]


def prompts(template: str, path: str, histories: list[list[Json]]) -> list[str]:
    return prompts_of_bodies(template, path, [DIALECTS[path](history) for history in histories])
