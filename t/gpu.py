"""Servers whose cards are emulated."""

import json
import math
import subprocess
from pathlib import Path
from typing import Any

from t.harness import Nginx, serving
from t.jobs import COMPLETIONS, post
from tests.emulator.harness import Emulator
from tests.probe import BUILD

# A prompt of one token costs the emulator least.
SHORT = {"prompt": [65], "max_tokens": 3, "temperature": 0}
# On an emulated card with this context, it takes many times the harness's patience.
LONG = "context 16k; parallel 4; batch 8;"
ENDLESS = {"prompt": [65], "ignore_eos": True, "max_tokens": 16_000}


def on(gpu: Emulator, model: Path, settings: str = "", main: str = "", **options: Any) -> str:
    """serving(), on the cards of `gpu`."""
    return serving(
        model, f"backend {gpu.library}; {settings}", main=gpu.nginx_env + main, **options
    )


def complete(server: Nginx, body: dict[str, Any]) -> dict[str, Any]:
    """The first choice, asked for on a new connection."""
    return dict(post(server, COMPLETIONS, body)["choices"][0])


def says(server: Nginx, **fields: Any) -> str:
    return str(complete(server, SHORT | fields)["text"])


def cards_used(gpu: Emulator, pid: int) -> list[int]:
    """Those on which a process has taken memory, numbered along the bus."""
    return sorted({event["card"] for event in gpu.report().of_process(pid).of_kind("allocation")})


def launches(gpu: Emulator, pid: int) -> int:
    return gpu.report().of_process(pid).counters.launches


def divergence(expected: dict[str, Any], actual: dict[str, Any], strays: int = 1) -> float:
    """Mean KL divergence, over the likeliest tokens and all others as one."""
    total = 0.0
    for p, q in zip(expected["top_logprobs"], actual["top_logprobs"], strict=True):
        pairs = [(math.exp(p[token]), math.exp(q[token])) for token in p.keys() & q.keys()]
        assert len(pairs) >= len(p) - strays
        pairs.append((1 - sum(a for a, _ in pairs), 1 - sum(b for _, b in pairs)))
        total += sum(a * math.log(a / b) for a, b in pairs)
    return total / len(expected["top_logprobs"])


def plan_of(model: Path, settings: str, gpu: str = "6g") -> Any:
    """What `moectl plan` says for such a card."""
    machine = ["--gpu", gpu, "--ram", "32g"]
    line: list[str | Path] = [BUILD / "moectl", "plan", model, *machine, "--json", settings]
    return json.loads(subprocess.check_output(line))
