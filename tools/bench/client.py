"""Streams completions, and times them at the client."""

import http.client
import json
import random
import ssl
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tools.bench.servers import HOST, BenchError

Json = dict[str, Any]

SILENCE_SECONDS = 3600
STREAMED = {"ignore_eos": True, "stream": True, "stream_options": {"include_usage": True}}

# Every sampler is named, because the servers' defaults differ.
SAMPLING = {
    "temperature": 1.0,
    "top_k": 20,
    "top_p": 0.95,
    "min_p": 0.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


@dataclass(frozen=True)
class Timing:
    """Seconds on one clock."""

    sent: float
    first_text: float
    done: float


@dataclass(frozen=True)
class Reply:
    timing: Timing
    usage: Json
    timings: Json  # the server's own


def cached_tokens(usage: Json) -> int:
    return int((usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0))


def check_usage(usage: Json, prompt_tokens: int, completion_tokens: int, cached: int = 0) -> None:
    """A server that stops early, or reuses a prompt, would look faster than it is."""
    found = {
        "prompt": usage.get("prompt_tokens"),
        "completion": usage.get("completion_tokens"),
        "cached": cached_tokens(usage),
    }
    wanted = {"prompt": prompt_tokens, "completion": completion_tokens, "cached": cached}
    if found != wanted:
        raise BenchError(f"it counted these tokens: {found}, not {wanted}")


class Client:
    """Clients with one seed draw the same prompts, and none twice."""

    def __init__(self, port: int, vocab: int, seed: int, tls: ssl.SSLContext | None = None) -> None:
        self._port, self._vocab, self._tls = port, vocab, tls
        self._random = random.Random(seed)
        self._openers = iter(self._random.sample(range(vocab), 64))

    def prompt(self, length: int) -> list[int]:
        return [next(self._openers), *self._random.choices(range(self._vocab), k=length - 1)]

    def _ask(self, prompt: list[int], tokens: int, reuse: bool) -> Reply:
        request = {"prompt": prompt, "max_tokens": tokens, "seed": prompt[0], "cache_prompt": reuse}
        reply = stream(self._port, "/v1/completions", request, self._tls)
        check_usage(reply.usage, len(prompt), tokens, cached_tokens(reply.usage) if reuse else 0)
        return reply

    def complete(self, prompt: list[int], tokens: int) -> Timing:
        return self._ask(prompt, tokens, reuse=False).timing

    def resume(self, prompt: list[int], tokens: int) -> Reply:
        """The server may reuse what it has read before."""
        return self._ask(prompt, tokens, reuse=True)


def _connect(port: int, tls: ssl.SSLContext | None) -> http.client.HTTPConnection:
    if tls:
        return http.client.HTTPSConnection(HOST, port, timeout=SILENCE_SECONDS, context=tls)
    return http.client.HTTPConnection(HOST, port, SILENCE_SECONDS)


def stream(port: int, path: str, request: Json, tls: ssl.SSLContext | None = None) -> Reply:
    body = json.dumps(SAMPLING | STREAMED | request).encode()
    with closing(_connect(port, tls)) as connection:
        sent = time.perf_counter()
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        events = _read_events(connection.getresponse())
    if not events:
        raise BenchError("the stream was empty")
    done = events[-1][0]
    first_text = next((at for at, event in events if _has_text(event)), done)
    latest = {name: value for _, event in events for name, value in event.items() if value}
    return Reply(Timing(sent, first_text, done), latest.get("usage", {}), latest.get("timings", {}))


def _has_text(event: Json) -> bool:
    parts = (choice.get("delta", choice) for choice in event.get("choices", []))
    return any(part.get(key) for part in parts for key in ("text", "content", "reasoning_content"))


def _read_events(response: http.client.HTTPResponse) -> list[tuple[float, Any]]:
    if response.status != http.client.OK:
        raise BenchError(f"HTTP {response.status}: {response.read().decode(errors='replace')}")
    arrivals = [(time.perf_counter(), line) for line in response if line.startswith(b"data: {")]
    events = [(at, json.loads(line[6:].decode(errors="replace"))) for at, line in arrivals]
    for _, event in events:
        if "error" in event:
            raise BenchError(f"the stream ended with {event['error']}")
    return events
