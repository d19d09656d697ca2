"""The parts of an agent's chat request."""

import json
from pathlib import Path

from tools.bench.client import Json

PATH = "/v1/chat/completions"
TEMPLATE = Path(__file__).with_name("agent.jinja")

TOOL_PARAMETERS = {"read": "path", "search": "pattern", "shell": "command"}
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Takes a {parameter}.",
            "parameters": {"type": "object", "properties": {parameter: {"type": "string"}}},
        },
    }
    for name, parameter in TOOL_PARAMETERS.items()
]


def message(role: str, content: str, reasoning: str = "") -> Json:
    thought = {"reasoning_content": reasoning} if reasoning else {}
    return {"role": role, "content": content, **thought}


def tool_round(number: int, reasoning: str, argument: str, result: str) -> list[Json]:
    """A call and its result."""
    name, parameter = [*TOOL_PARAMETERS.items()][number % len(TOOLS)]
    function = {"name": name, "arguments": json.dumps({parameter: argument})}
    call = {"id": f"call_{number}", "type": "function", "function": function}
    return [
        message("assistant", "", reasoning) | {"tool_calls": [call]},
        message("tool", result) | {"tool_call_id": call["id"]},
    ]
