"""Whole models on emulated cards answer as the CPU does, wherever their parts are."""

import re

import pytest

from t.gpu import cards_used, complete, divergence, launches, on, plan_of
from t.harness import serving
from t.jobs import COMPLETIONS, QUICK
from tests.agreement.cases import F32_LIMIT, Case, limit, recorded_tokens
from tests.models.gguf_form import MIX

# The prompt takes a wide step and a narrow one.
SMALL = "context 256; parallel 4; batch 16;"
GREEDY = {"prompt": list(range(60, 79)), "max_tokens": 4, "temperature": 0, "ignore_eos": True}

CODE_BYTES = 128 << 20  # MOE_GPU_CODE_BYTES

ONE, TWO = ["gtx1660ti"], ["gtx1660ti", "rtx2060"]

# Cards, settings, the cards that each engine must use, and what its plan must say.
PLACEMENTS = {
    "hybrid": (ONE, "cpu_experts all;", [[0]], r"gpu_layers (\d), cpu_experts \1,"),
    "some-experts": (ONE, "cpu_experts 1;", [[0]], "cpu_experts 1,"),
    "whole": (ONE, "", [[0]], "gpu_layers 8, cpu_experts 0,"),
    "split": (TWO, "devices 0 1; tensor_split 1 1;", [[0, 1]], r"GPU 0 +(\d) .*GPU 1 +\1 "),
    "gpu-layers": (ONE, "gpu_layers 2;", [[0]], "gpu_layers 2,"),
    "kv-in-ram": (ONE, "kv_cache f16 cpu;", [[0]], "kv_cache f16 f16 cpu,"),
    "unified": (["spark"], "", [[0]], "cpu_experts 0,.*unified memory"),
    "two-engines": (TWO, "engines 2; cpu_experts all;", [[0], [1]], "#1: plan: .* on 1 GPU"),
}


@pytest.fixture(scope="module")
def cpu(module_nginx):
    """cpu(model) is a server without a card."""
    servers = {}

    def find(model):
        if model not in servers:
            servers[model] = module_nginx(serving(model, SMALL))
        return servers[model]

    return find


def check_agrees(server, reference, **fields):
    expected = complete(reference, GREEDY | {"logprobs": 20})
    actual = complete(server, GREEDY | {"logprobs": 20} | fields)
    assert actual["logprobs"]["tokens"] == expected["logprobs"]["tokens"]
    assert divergence(expected["logprobs"], actual["logprobs"]) < F32_LIMIT


def engine_pids(server, count):
    names = [f"test #{n}" for n in range(count)] if count > 1 else ["test"]
    return [server.engine_pid(name) for name in names]


CASES = [("qwen35moe-3", placement) for placement in PLACEMENTS] + [
    pytest.param(model, placement, marks=pytest.mark.slow)
    for model, placement in [
        ("qwen3moe", "hybrid"),
        ("qwen3moe", "split"),
        ("qwen35-3", "split"),
        ("qwen3", "kv-in-ram"),
        ("llama", "gpu-layers"),
    ]
]


@pytest.mark.parametrize(("name", "placement"), CASES)
def test_a_placement_gives_the_cpus_answer(nginx, emulator, workshop, cpu, name, placement):
    cards, settings, used, planned = PLACEMENTS[placement]
    model = workshop.gguf(Case(name))
    gpu = emulator(cards=cards, streams="shuffled", seed=len(placement))
    server = nginx(on(gpu, model, SMALL + settings))
    assert re.search(planned, server.log(), re.S), server.log()
    engines = engine_pids(server, len(used))
    at_start = gpu.report().allocations
    launched = [launches(gpu, pid) for pid in engines]

    # Idle engines take turns at new conversations.
    for pid in engines:
        check_agrees(server, cpu(model), prompt_cache_key=str(pid))

    assert [cards_used(gpu, pid) for pid in engines] == used
    assert all(launches(gpu, pid) > before for pid, before in zip(engines, launched, strict=True))
    assert gpu.report().allocations == at_start


def test_the_comparison_notices_a_rounded_cache(nginx, workshop, cpu):
    model = workshop.gguf(Case("qwen35moe-3"))
    rounded = nginx(serving(model, f"{SMALL} kv_cache q8_0;"))
    with pytest.raises(AssertionError):
        check_agrees(rounded, cpu(model))


def test_a_packed_cache_gives_the_cpus_answer(nginx, emulator, workshop):
    """A key that rounds the other way on the card counts for less than the rounding of them all."""
    case = Case("qwen35moe-2")
    model, settings = workshop.gguf(case), f"{SMALL} kv_cache tbqp3;"
    body = GREEDY | {"prompt": recorded_tokens(case)[0][:19].tolist(), "logprobs": 20}
    body |= {"max_tokens": 4, "logit_bias": {70: 100}}
    servers = [
        nginx(serving(model, settings)),
        nginx(on(emulator(), model, f"{settings} devices 0;")),
        nginx(serving(model, f"{SMALL} kv_cache f16;")),
    ]
    assert "kv_cache tbqp3 tbq3" in servers[1].log()
    expected, actual, exact = (complete(server, body)["logprobs"] for server in servers)
    assert 10 * divergence(expected, actual, 10) < divergence(expected, exact, 20) < 0.1


def test_quantized_weights_and_cache_give_the_cpus_answer(nginx, emulator, workshop):
    case = Case("qwen35moe-2", MIX, "q8_0", "q8_0")
    settings = f"{SMALL} kv_cache q8_0;"
    gpu = emulator(streams="shuffled")

    # Rounding may swap the likeliest tokens, so a bias keeps all servers on one path.
    body = GREEDY | {"prompt": recorded_tokens(case)[0][:19].tolist(), "logprobs": 20}
    body |= {"max_tokens": 12, "logit_bias": {70: 100}}
    servers = [
        nginx(serving(workshop.gguf(case), settings)),
        nginx(on(gpu, workshop.gguf(case), f"{settings} devices 0; cpu_experts 1;")),
        nginx(serving(workshop.gguf(Case(case.model, "Q4_0")), settings)),
    ]
    expected, actual, coarser = (complete(server, body)["logprobs"] for server in servers)
    assert divergence(expected, actual, 10) < limit(case) < divergence(expected, coarser, 20)


@pytest.fixture(scope="module")
def sampler(module_nginx, module_emulator, standin):
    gpu = module_emulator()
    return gpu, module_nginx(on(gpu, standin(**QUICK), SMALL))


@pytest.mark.parametrize(
    "fields",
    [
        {"temperature": 0},
        {"top_k": 20, "top_p": 0.9, "min_p": 0.02},
        {"top_k": 8, "logit_bias": {70: 9, 71: 8, 1500: 10}, "presence_penalty": 1.5},
        {"top_k": 8, "logit_bias": {70: 12}, "frequency_penalty": 2, "repetition_penalty": 1.3},
        {"temperature": 0, "logit_bias": dict.fromkeys(range(0, 2048, 2), False)},
        {"top_k": 0, "temperature": 2, "logit_bias": {70: 9}, "presence_penalty": 2},
    ],
    ids=["greedy", "filters", "bias", "penalties", "bans", "whole-vocabulary"],
)
def test_seeded_sampling_agrees(sampler, cpu, standin, fields):
    def texts(server, **fields):
        body = {"prompt": [70, 71], "max_tokens": 6, "n": 2, "seed": 5, "ignore_eos": True}
        reply = server.http.post(COMPLETIONS, json=body | {"temperature": 1} | fields)
        return [choice["text"] for choice in reply.json()["choices"]]

    reference = cpu(standin(**QUICK))
    assert texts(sampler[1], **fields) == texts(reference, **fields) != texts(reference)


@pytest.mark.parametrize(
    ("arch", "layers"), [("qwen3moe", 2), pytest.param("qwen35moe", 4, marks=pytest.mark.slow)]
)
def test_a_card_of_exactly_the_planned_size_survives_a_full_context(
    nginx, emulator, standin, cpu, sampler, arch, layers
):
    model = standin(arch=arch, layers=layers)
    settings = f"{SMALL} kv_cache f16; cpu_experts 1; gpu_layers all; devices 0; speculate ngram;"
    size = plan_of(model, settings)["gpus"][0]["bytes"]

    # Here cuBLAS takes all that our kernels leave of the plan's allowance, so nothing is spare.
    loaded = sampler[0].report().of_process(sampler[1].engine_pid())
    context, *kernels = loaded.of_kind("context", "load")
    cublas = CODE_BYTES - (kernels[-1]["held"] - context["held"])
    gpu = emulator(cards=f"gtx1660ti:{size}", cublas=cublas)
    server = nginx(on(gpu, model, settings))
    at_start = gpu.report().allocations
    assert gpu.report().peak_bytes == {0: size}

    # Four prompts that are admitted together, and then one alone, fill the context.
    quarters = [list(range(first, first + 60)) for first in (32, 40, 50, 60)]
    for prompt in (quarters, list(range(252))):
        actual, expected = (
            asked.http.post(COMPLETIONS, json=GREEDY | {"prompt": prompt}).json()
            for asked in (server, cpu(model))
        )
        assert actual["usage"]["total_tokens"] == 256
        assert actual["choices"] == expected["choices"]
    assert gpu.report().allocations == at_start

    smaller = nginx(on(emulator(cards=f"gtx1660ti:{size - 2**21}"), model, settings), start=False)
    assert " 2 MiB" in smaller.refusal()
