"""The Responses API as a strict client reads it: the SDK's types, and the order of events."""

import json
from collections.abc import Iterable
from typing import Any

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from t.harness import Nginx, events

RESPONSES = "/v1/responses"

Json = dict[str, Any]

_EVENT: TypeAdapter[Any] = TypeAdapter(ResponseStreamEvent)

_TEXT = ["content_part.added", "output_text.delta", "output_text.done", "content_part.done"]
_THOUGHT = [name.replace("output_text", "reasoning_text") for name in _TEXT]
_SUMMARY = [
    name.replace("output", "reasoning_summary").replace("content", "reasoning_summary")
    for name in _TEXT
]
_INSIDE = {
    "message": [_TEXT],
    "reasoning": [_THOUGHT, _SUMMARY],
    "function_call": [["function_call_arguments.delta", "function_call_arguments.done"]],
    "custom_tool_call": [["custom_tool_call_input.delta", "custom_tool_call_input.done"]],
}


def text_of(item: Json) -> str:
    """The one text that an item of any kind holds."""
    if "content" in item:
        (part,) = item["content"]
        return str(part["text"])
    return str(item["arguments" if item["type"] == "function_call" else "input"])


def _check_item(item: Json, own: list[Json]) -> None:
    added, *inside, done = own
    assert (added["type"], added["item"]["id"]) == ("response.output_item.added", item["id"])
    assert (done["type"], done["item"]) == ("response.output_item.done", item)
    assert {event["item_id"] for event in inside} == {item["id"]}

    text = text_of(item)
    assert "".join(event.get("delta", "") for event in inside) == text
    names = list(dict.fromkeys(event["type"].removeprefix("response.") for event in inside))
    orders = _INSIDE[item["type"]]
    assert names in [[n for n in order if text or not n.endswith("delta")] for order in orders]
    for event in inside:
        if event["type"].endswith(".done"):
            assert text in event.get("part", event).values()


def check_stream(received: Iterable[Json]) -> Json:
    """Returns the response that a whole stream ends in."""
    everything = list(received)
    for event in everything:
        _EVENT.validate_json(json.dumps(event), strict=True)
    assert [event["sequence_number"] for event in everything] == list(range(len(everything)))
    assert [event["type"] for event in everything[:2]] == [
        "response.created",
        "response.in_progress",
    ]
    response: Json = everything[-1]["response"]
    assert everything[-1]["type"] == f"response.{response['status']}"
    assert {e["response"]["id"] for e in everything if "response" in e} == {response["id"]}

    places = [event["output_index"] for event in everything if "output_index" in event]
    assert places == sorted(places)
    done = [event for event in everything if event["type"] == "response.output_item.done"]
    assert response["status"] == "failed" or len(done) == len(response["output"])
    for index, item in enumerate(response["output"]):
        _check_item(item, [event for event in everything if event.get("output_index") == index])
    return response


def streamed(server: Nginx, **body: Any) -> list[Json]:
    reply = server.http.post(RESPONSES, json={"model": "test", **body, "stream": True})
    assert reply.status_code == 200, reply.text
    assert reply.headers["content-type"] == "text/event-stream"
    return list(events(reply.text.split("\n")))


def _lasting(response: Json) -> Json:
    """Less what differs from one request to the next."""
    output = [item | {"id": None, "call_id": None} for item in response["output"]]
    usage = response["usage"] | {"input_tokens_details": None}
    varying = dict.fromkeys(["id", "created_at", "timings"])
    return response | varying | {"output": output, "usage": usage}


def respond(server: Nginx, **body: Any) -> Json:
    """Asks for a whole reply and for a stream, checks that they agree, and returns the first."""
    reply = server.http.post(RESPONSES, json={"model": "test", **body})
    assert reply.status_code == 200, reply.text
    Response.model_validate_json(reply.text, strict=True)
    whole: Json = reply.json()
    assert _lasting(check_stream(streamed(server, **body))) == _lasting(whole)
    return whole


def said(response: Json) -> list[tuple[str, str]]:
    return [(item["type"], text_of(item)) for item in response["output"]]
