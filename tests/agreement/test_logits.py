"""Every architecture, file form and type, on every CPU tier."""

import pytest

from tests.agreement.cases import (
    EXACT_CASES,
    MODELS,
    ROUNDED_CASES,
    Case,
    divergence,
    limit,
    recorded_logits,
    recorded_tokens,
)
from tests.agreement.programs import cache_options, probe
from tests.agreement.selection import graded

# A whole prompt and a lone token take different kernels.
PREFILL = []
DECODE = ["--chunks=1", "--parallel=1"]
both_phases = pytest.mark.parametrize("phase", [PREFILL, DECODE], ids=["prefill", "decode"])


@both_phases
@pytest.mark.parametrize("form", ["folder", "gguf"])
@pytest.mark.parametrize("case", EXACT_CASES, ids=str)
def test_f32_agrees_with_both_oracles(workshop, case, form, phase, tier):
    model = workshop.folder(case.model) if form == "folder" else workshop.gguf(case)
    logits = probe(model, recorded_tokens(case), tier, *phase)
    for oracle in ("transformers", "llama.cpp"):
        assert divergence(recorded_logits(case.model, oracle), logits) < limit(case), oracle


@both_phases
@pytest.mark.parametrize("case", graded(ROUNDED_CASES))
def test_type_is_within_twice_llama_cpps_error(workshop, case, phase, tier):
    logits = probe(workshop.gguf(case), recorded_tokens(case), tier, *phase, *cache_options(case))
    assert divergence(workshop.reference(case), logits) <= limit(case)


@pytest.mark.parametrize("case", graded(EXACT_CASES + ROUNDED_CASES))
def test_plain_kernels_in_chunks(workshop, case):
    """The tests above take too long on the plain tier for `make test`; this one does not."""
    options = ["--tier=plain", "--chunks=1,59", *cache_options(case)]
    logits = probe(workshop.gguf(case), recorded_tokens(case), *options)
    assert divergence(workshop.reference(case), logits) <= limit(case)


@pytest.mark.parametrize("case", [Case(model, "BF16") for model in MODELS], ids=str)
def test_bf16_folder_is_within_twice_llama_cpps_error(workshop, case):
    logits = probe(workshop.folder(case.model, "BF16"), recorded_tokens(case))
    assert divergence(workshop.reference(case), logits) <= limit(case)
