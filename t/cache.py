"""Conversations with a random stand-in, and what each turn had to compute at the least."""

import os
import pwd
import random
import string
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from t.harness import Nginx, serving, wait_for
from t.jobs import CHAT, post
from t.monitoring import LOG, METRICS, Scrape, logged, tagged
from tests.models.scripts import XML_TEMPLATE
from tests.needs import IS_ROOT

Json = dict[str, Any]

WORKER = pwd.getpwnam("nobody").pw_uid if IS_ROOT else os.geteuid()

# What a turn may compute beyond the minimum.
SLACK = 64

# Qwen3.6's rule: a thought from before the user's last message is dropped, unless it is preserved.
TEMPLATE = XML_TEMPLATE.read_text().replace(
    "{%- if message.reasoning_content %}",
    "{%- if message.reasoning_content and (preserve_thinking"
    " or 'user' not in messages[loop.index:] | map(attribute='role') | list) %}",
)
HYBRID = {"template": TEMPLATE}
ATTENTION_ONLY = {"template": TEMPLATE, "arch": "qwen3", "layers": 2}

# Digits are read back as the tokens that they were said as. Thought and answer each outgrow SLACK.
FULL_REPLY = {
    "temperature": 0,
    "logit_bias": dict.fromkeys(string.digits.encode(), 100),
    "thinking_budget": 70,
    "max_tokens": 145,
    "logprobs": True,
}
BRIEF_REPLY = FULL_REPLY | {"thinking_budget": 2, "max_tokens": 9}


def caching(model: Path, settings: str = "", **options: Any) -> str:
    """serving(), with the metrics and the log that a Witness reads."""
    context = "" if "context" in settings else "context 4k;"
    return serving(
        model, f"{context} mlock off; {settings}", locations=METRICS, http=LOG, **options
    )


def words(seed: object, count: int = 100) -> str:
    """Text of about `count` tokens, each of three bytes."""
    draw = random.Random(str(seed))
    return " ".join("".join(draw.choices(string.ascii_lowercase, k=2)) for _ in range(count))


def message(role: str, text: str) -> Json:
    return {"role": role, "content": text}


def opening(name: str, size: int = 100, system: str = "system") -> list[Json]:
    return [message("system", words(system, 200)), message("user", words(name, size))]


@dataclass
class Turn:
    messages: list[Json]
    choice: Json
    prompt: int
    cached: int
    minimum: int
    status: str

    @property
    def computed(self) -> int:
        return self.prompt - self.cached

    def then(self, text: str, reasoning: bool = True) -> list[Json]:
        """The history of the next turn."""
        reply = self.choice["message"]
        kept = {"reasoning_content": reply["reasoning_content"]} if reasoning else {}
        said = message("assistant", reply["content"]) | kept
        return [*self.messages, said, message("user", words(text))]

    def check_frugal(self) -> None:
        print(f"computed {self.computed} of {self.prompt}; the minimum is {self.minimum}")
        assert self.minimum + SLACK < self.prompt, "even a cold run would pass"
        assert self.computed <= self.minimum + SLACK, self.status

    def check_same_reply(self, other: "Turn") -> None:
        """A divergence of 1e-5, which is rounding, moves a log-probability by about 0.005."""
        mine, theirs = (turn.choice["logprobs"]["content"] for turn in (self, other))
        assert [e["token"] for e in mine] == [e["token"] for e in theirs]
        expected = pytest.approx([e["logprob"] for e in theirs], abs=0.01)
        assert [e["logprob"] for e in mine] == expected


@dataclass
class Witness:
    """Asks one request at a time, and keeps the tokens of all that the model has read or said."""

    server: Nginx
    headers: dict[str, str] = field(default_factory=dict)
    seen: list[list[int]] = field(default_factory=list)

    def post(self, path: str, body: Json) -> Json:
        return post(self.server, path, body, headers=self.headers)

    def tokens(self, text: str) -> list[int]:
        return list(self.post("/v1/tokenize", {"content": text})["tokens"])

    def metric(self, name: str) -> float:
        return Scrape(self.server, headers=self.headers)(f"moe_{name}")

    def computed_since(self, before: float, least: int) -> float:
        """A step is counted only after its output has gone out."""
        wait_for(lambda: self.metric("prefill_tokens_total") >= before + least, "the step's count")
        return self.metric("prefill_tokens_total") - before

    def minimum(self, prompt: list[int]) -> int:
        """The tokens from the start of the first message that differs from all that was seen."""
        [start] = self.tokens("<|im_start|>")
        starts = [at for at, token in enumerate(prompt) if token == start]
        known = [at for at in starts if any(old[:at] == prompt[:at] for old in self.seen)]
        return len(prompt) - max(known, default=0)

    def ask(self, messages: list[Json], reply: Json = BRIEF_REPLY, **fields: Any) -> Turn:
        body, path = {"messages": messages} | reply | fields, tagged(CHAT)
        prompt = self.tokens(self.post("/v1/apply-template", body)["prompt"])
        before = self.metric("prefill_tokens_total")
        answer = self.post(path, body)
        usage, [choice] = answer["usage"], answer["choices"]
        turn = Turn(
            messages,
            choice,
            usage["prompt_tokens"],
            usage["prompt_tokens_details"]["cached_tokens"],
            self.minimum(prompt),
            logged(self.server, path)["moe_cache_status"],
        )
        assert turn.prompt == len(prompt)
        assert turn.computed == self.computed_since(before, turn.computed)
        said = "".join(entry["token"] for entry in choice["logprobs"]["content"])
        self.seen.append(prompt + self.tokens(f"{said}<|im_end|>\n"))
        return turn
