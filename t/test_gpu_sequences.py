"""Sequences that fork, are set aside and come back keep their own pages and states on cards."""

import pytest

from t.gpu import on
from t.harness import serving
from t.jobs import COMPLETIONS, post
from tests.agreement.cases import Case

SHORTLIST_BYTES = 4 + 256 * 8

# Four sequences part inside their first page and then each need a second, with three pages and
# two slots for all.
CROWDED = "context 96; parallel 2; batch 16; kv_cache f16"
PROMPTS, CHOICES, TOKENS = [list(range(60, 88)), list(range(130, 100, -1))], 2, 7
BODY = {
    "prompt": PROMPTS,
    "n": CHOICES,
    "max_tokens": TOKENS,
    "ignore_eos": True,
    "temperature": 3,
    "top_k": 4,
    "seed": 1,
    "logit_bias": dict.fromkeys(range(128, 256), False),
}


def texts(server):
    return [choice["text"] for choice in post(server, COMPLETIONS, BODY)["choices"]]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3moe-tied", "; devices 0;"),
        ("qwen35moe-3", "; devices 0;"),
        slow("qwen3moe-tied", "; devices 0 1; tensor_split 1 1; cpu_experts all;"),
        slow("qwen35moe-3", "; devices 0 1; tensor_split 1 1; gpu_layers 6; cpu_experts 4;"),
        slow("qwen35moe-3", "; devices 0; gpu_layers 3;"),
        slow("qwen35moe-3", " cpu; devices 0;"),
    ],
)
def test_a_crowded_card_answers_as_a_roomy_cpu_does(nginx, emulator, workshop, name, settings):
    model = workshop.gguf(Case(name))
    expected = texts(nginx(serving(model, "context 1k; parallel 4;")))
    assert len(set(expected)) == len(PROMPTS) * CHOICES

    gpu = emulator(cards=["gtx1660ti", "rtx2060"], streams="shuffled", races=False)
    server = nginx(on(gpu, model, CROWDED + settings))
    at_start = gpu.report().counters
    assert texts(server) == expected

    # With the whole model on a card, all that comes back beside shortlists is what is set aside.
    fetched = (gpu.report().counters - at_start).bytes_to_host
    assert fetched > len(expected) * TOKENS * SHORTLIST_BYTES
