"""Models on the CPU tiers that this processor lacks, through SIMDe or qemu, to the usual limits."""

import pytest

from tests.agreement.cases import (
    EXACT_CASES,
    Case,
    divergence,
    limit,
    recorded_logits,
    recorded_tokens,
)
from tests.agreement.programs import cache_options, probe
from tests.models.gguf_form import MIX
from tests.processors.tiers import NATIVE, TIERS, require

pytestmark = pytest.mark.slow

# Lone tokens, the most that a dot kernel takes, and tiles with a ragged end.
CHUNKS = "--chunks=1,4,19"
EXACT_TOKENS = 24  # qemu multiplies floats a thousand times slower than a processor


@pytest.fixture(params=[name for name in TIERS if name not in NATIVE])
def foreign(request):
    require(request.param)
    return f"--tier={request.param}"


@pytest.mark.parametrize("case", EXACT_CASES, ids=str)
def test_f32_agrees_with_transformers(workshop, case, foreign):
    logits = probe(workshop.gguf(case), recorded_tokens(case)[:1, :EXACT_TOKENS], foreign, CHUNKS)
    expected = recorded_logits(case.model, "transformers")[:1, :EXACT_TOKENS]
    assert divergence(expected, logits) < limit(case)


@pytest.mark.parametrize(
    "case",
    [Case("qwen35moe-2", MIX, "q8_0", "q8_0"), Case("qwen3", MIX), Case("llama3", "NVFP4")],
    ids=str,
)
def test_mixed_types_are_within_twice_llama_cpps_error(workshop, case, foreign):
    options = foreign, CHUNKS, "--parallel=1", *cache_options(case)
    logits = probe(workshop.gguf(case), recorded_tokens(case), *options)
    assert divergence(workshop.reference(case), logits) <= limit(case)
