"""Which models are judged in which forms, and what was recorded for each."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tests.agreement.reference import Array, log_softmax
from tests.models.gguf_form import CODED, CODED_TYPES, MIX, TYPES

RECORDED = Path(__file__).with_name("recorded")
LOGIT_STEP = 2**-11  # recorded logits are multiples of this, which costs a divergence of 1e-8

# "Within rounding", as a mean KL divergence from the reference.
F32_LIMIT = 1e-5  # with F32 weights and an f16 cache
LLAMA_CPP_FACTOR = 2  # otherwise: times llama.cpp's own divergence from the dequantized model
ROUTER_MARGIN = 0.02  # between router logits; 16-bit rounding moves those by about a tenth of it

MODELS = (
    "qwen35moe-2",
    "qwen35moe-3",
    "qwen35-2",
    "qwen35-3",
    "qwen3moe",
    "qwen3moe-tied",
    "qwen3",
    "llama",
    "llama3",
)
EXPERTS_ONE_BY_ONE = ("qwen35moe-3", "qwen3moe")
REAL_MODEL = "smollm2"


@dataclass(frozen=True)
class Case:
    model: str
    storage: str = "F32"
    keys: str = "f16"
    values: str = "f16"

    def __str__(self) -> str:
        cache_types = "" if self.plain_cache else f"+{self.keys}/{self.values}"
        return f"{self.model}:{self.storage}{cache_types}"

    @property
    def plain_cache(self) -> bool:
        return self.keys == self.values == "f16"

    @property
    def exact(self) -> bool:
        return self.storage == "F32" and self.plain_cache


EXACT_CASES = [Case(model) for model in MODELS]

# The dense model shows a type's error alone; in the routed one it also changes experts.
ROUNDED_CASES = list(
    dict.fromkeys(
        [
            *(Case(model, storage) for model in ("qwen35moe-2", "qwen35-2") for storage in TYPES),
            *(Case(model, storage) for model in MODELS for storage in ("BF16", "Q8_0", MIX)),
            *(Case(model, "F32", "q8_0", "q8_0") for model in MODELS),
            Case("qwen35moe-2", MIX, "q8_0", "q8_0"),
            Case("qwen3", keys="q8_0"),
            Case("qwen3", values="q8_0"),
            *(Case("llama3", storage) for storage in CODED_TYPES),
            Case("qwen35moe-2", CODED),
        ]
    )
)

REAL_CASES = [
    *(Case(REAL_MODEL, storage) for storage in ("BF16", "Q8_0", "Q4_0")),
    Case(REAL_MODEL, "Q8_0", "q8_0", "q8_0"),
]


@cache
def recorded_json(name: str) -> Any:
    return json.loads((RECORDED / f"{name}.json").read_bytes())


def recorded_array(file: str, name: str) -> Array:
    with np.load(RECORDED / f"{file}.npz") as archive:
        return np.asarray(archive[name])


def recorded_tokens(case: Case) -> Array:
    """[sequence][token]"""
    return recorded_array("tokens", str(case)).astype(int)


def recorded_logits(model: str, oracle: str) -> Array:
    """What "transformers" or "llama.cpp" says of the model's exact case."""
    return recorded_array(model, oracle) * LOGIT_STEP


def limit(case: Case) -> float:
    if case.exact:
        return F32_LIMIT
    return LLAMA_CPP_FACTOR * float(recorded_json("cases")[str(case)]["divergence"])


def divergences(expected: Array, actual: Array) -> Array:
    """KL(expected || actual) at each position. A NaN stays one, and so passes no comparison."""
    if expected.shape != actual.shape:
        raise ValueError(f"logits of shape {actual.shape}, not {expected.shape}")
    log_p, log_q = (log_softmax(logits.astype(np.float64)) for logits in (expected, actual))
    return np.asarray((np.exp(log_p) * (log_p - log_q)).sum(-1))


def divergence(expected: Array, actual: Array) -> float:
    return float(divergences(expected, actual).mean())


def assert_exact(case: Case, rows: Array, past: int = 0) -> None:
    """`rows` are the logits of the case's first sequence, from the position `past` on."""
    expected = recorded_logits(case.model, "transformers")[0, past : past + len(rows)]
    assert divergence(expected, rows) < F32_LIMIT


def coarsen(logits: Array, ids: Array) -> Array:
    """Log-probabilities of `ids` at each position, then of all other tokens together."""
    log_p = log_softmax(logits.astype(np.float64))
    named = np.take_along_axis(log_p, ids, -1)
    np.put_along_axis(log_p, ids, -np.inf, -1)
    return np.concatenate([named, np.log(np.exp(log_p).sum(-1, keepdims=True))], -1)
