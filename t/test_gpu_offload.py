"""A server whose card is too small for its experts, and one whose fast kernels are wrong."""

import re

import pytest

from t.gpu import complete, divergence, on, plan_of, says
from t.harness import serving
from t.jobs import QUICK
from t.monitoring import METRICS, Scrape
from tests.agreement.cases import F32_LIMIT

# Weights of four bytes are worth streaming only for a long prompt.
SETTINGS = "context 1k; parallel 1; batch 768; kv_cache f16; speculate off; cache_size 0;"
BODY = {"max_tokens": 24, "temperature": 0, "ignore_eos": True, "logprobs": 20}
BODY |= {"prompt": [60 + 7 * i % 50 for i in range(700)], "logit_bias": {70: 100}}
PLACES = ("cache_hits", "cpu_misses", "streamed_misses")


def test_experts_that_do_not_fit_are_cached_and_streamed(nginx, emulator, standin):
    model = standin(arch="qwen3moe", layers=4)
    [whole] = plan_of(model, SETTINGS)["gpus"]
    memory = f"gpu_memory {(whole['bytes'] - whole['expert_bytes'] // 2) >> 20}m;"
    gpu = emulator(streams="shuffled", races=False)
    server = nginx(on(gpu, model, SETTINGS + memory, locations=METRICS))
    assert "experts in RAM: hot ones are cached in " in server.log()
    server.wait_log(r"GPU 0 streams experts for steps of \d+ tokens or more: assuming ")
    slots, experts = map(int, re.search(r"caches up to (\d+) of (\d+)", server.log()).groups())
    assert 0 < slots < experts
    at_start = gpu.report().allocations

    expected = complete(nginx(serving(model, SETTINGS)), BODY)["logprobs"]
    for _ in range(2):
        assert divergence(expected, complete(server, BODY)["logprobs"]) < F32_LIMIT
    assert gpu.report().allocations == at_start

    scrape = Scrape(server)
    hits, on_cpu, streamed = (scrape(f"moe_expert_{place}_total") for place in PLACES)
    assert min(hits, on_cpu, streamed, scrape("moe_experts_streamed_total")) > 0
    ratio = scrape("moe_expert_cache_hit_ratio")
    assert ratio == pytest.approx(hits / (hits + on_cpu + streamed), abs=1e-6)


@pytest.mark.parametrize(
    ("kernel", "variant"),
    [
        ("tensor_sums", "int8-tensor-cores"),
        ("halve", "f16-tensor-cores"),
        ("cudaGraphLaunch", "graphs"),
    ],
)
def test_a_wrong_fast_kernel_gives_way_to_the_plain_one(nginx, emulator, standin, kernel, variant):
    gpu = emulator(cards="rtx2060", wrong_kernel=kernel, races=False, trace=True)
    model, settings = standin(quantized=True, **QUICK), "context 1k; batch 512; kv_cache q8_0;"
    server = nginx(on(gpu, model, settings))
    [dropped] = re.findall(r"\[warn\].* uses its plain kernels in place of (.*)", server.log())
    assert dropped.startswith(f"{variant}, since the self-test failed at ")

    started = gpu.report()
    body = BODY | {"prompt": BODY["prompt"][:40], "max_tokens": 5}
    plain = complete(nginx(on(emulator(races=False), model, settings)), body)
    assert divergence(plain["logprobs"], complete(server, body)["logprobs"]) < F32_LIMIT
    assert says(server, prompt=BODY["prompt"][300:])
    launched = gpu.report().of_kind("launch")[len(started.of_kind("launch")) :]
    assert launched
    assert not [launch for launch in launched if kernel in launch["kernel"]]
    graphs = (gpu.report().counters - started.counters).graph_launches
    assert (graphs > 0) == (variant != "graphs")
