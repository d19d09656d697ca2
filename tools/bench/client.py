"""Streams completions of random prompts, and times them at the client."""

import http.client
import json
import random
import time
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tools.bench.servers import HOST, BenchError

SILENCE_SECONDS = 3600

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


def check_usage(usage: dict[str, Any], prompt_tokens: int, completion_tokens: int) -> None:
    """A server that stops early, or reuses a prompt, would look faster than it is."""
    found = {
        "prompt": usage.get("prompt_tokens"),
        "completion": usage.get("completion_tokens"),
        "cached": (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0),
    }
    wanted = {"prompt": prompt_tokens, "completion": completion_tokens, "cached": 0}
    if found != wanted:
        raise BenchError(f"it counted these tokens: {found}, not {wanted}")


class Client:
    """Clients with one seed draw the same prompts, and none twice."""

    def __init__(self, port: int, vocab: int, seed: int) -> None:
        self._port, self._vocab = port, vocab
        self._random = random.Random(seed)
        self._openers = iter(self._random.sample(range(vocab), 64))

    def prompt(self, length: int) -> list[int]:
        return [next(self._openers), *self._random.choices(range(self._vocab), k=length - 1)]

    def complete(self, prompt: list[int], tokens: int) -> Timing:
        request = SAMPLING | {
            "prompt": prompt,
            "max_tokens": tokens,
            "seed": prompt[0],
            "ignore_eos": True,
            "cache_prompt": False,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body, headers = json.dumps(request), {"Content-Type": "application/json"}
        with closing(http.client.HTTPConnection(HOST, self._port, SILENCE_SECONDS)) as connection:
            sent = time.perf_counter()
            connection.request("POST", "/v1/completions", body, headers)
            events = _read_events(connection.getresponse())
        usages = [event["usage"] for _, event in events if event.get("usage")]
        check_usage(usages[-1] if usages else {}, len(prompt), tokens)
        done = events[-1][0]
        texts = (at for at, event in events if any(c.get("text") for c in event.get("choices", [])))
        return Timing(sent, next(texts, done), done)


def _read_events(response: http.client.HTTPResponse) -> list[tuple[float, Any]]:
    if response.status != http.client.OK:
        raise BenchError(f"HTTP {response.status}: {response.read().decode(errors='replace')}")
    arrivals = [(time.perf_counter(), line) for line in response if line.startswith(b"data: {")]
    events = [(at, json.loads(line[6:].decode(errors="replace"))) for at, line in arrivals]
    for _, event in events:
        if "error" in event:
            raise BenchError(f"the stream ended with {event['error']}")
    return events
