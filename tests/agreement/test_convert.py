"""What `moectl convert` writes is the same model, to this engine and to llama.cpp."""

import gguf
import numpy as np
import pytest

from tests.agreement.cases import (
    F32_LIMIT,
    LLAMA_CPP_FACTOR,
    MODELS,
    Case,
    divergence,
    limit,
    recorded_logits,
    recorded_tokens,
)
from tests.agreement.programs import LlamaCpp, convert, probe
from tests.agreement.reference import Reference
from tests.agreement.selection import graded
from tests.models.gguf_form import gguf_weights, read_weights

CASES = [Case(model, storage) for model in MODELS for storage in ("BF16", "Q8_0")]


@pytest.fixture(scope="module", params=graded(CASES))
def case(request):
    return request.param


@pytest.fixture(scope="module")
def converted(workshop, case):
    output = workshop.scratch / f"converted-{case.model}-{case.storage}.gguf"
    return convert(workshop.folder(case.model, "BF16"), output, case.storage)


@pytest.fixture(scope="module")
def dequantized_logits(workshop, case, converted):
    geometry = workshop.model(case.model).geometry
    return Reference(geometry, read_weights(converted), recorded_tokens(case)).logits


def test_tensors_are_those_of_an_independent_conversion(workshop, case, converted):
    model = workshop.model(case.model)
    expected = gguf_weights(model)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(converted).tensors}
    assert set(expected) <= set(tensors)
    assert tensors["token_embd.weight"].tensor_type.name == case.storage
    for name, tensor in tensors.items():
        kind = tensor.tensor_type
        rounded = gguf.dequantize(gguf.quantize(expected[name], kind), kind)
        found = gguf.dequantize(tensor.data, kind).reshape(rounded.shape)
        np.testing.assert_allclose(found, rounded, rtol=1e-6, err_msg=name)


def test_engine_runs_it(case, converted, dequantized_logits):
    assert divergence(dequantized_logits, probe(converted, recorded_tokens(case))) <= limit(case)


@pytest.mark.parametrize("model", MODELS)
def test_bf16_loses_nothing_of_the_recorded_model(workshop, tmp_path, model):
    converted = convert(workshop.folder(model), tmp_path / "model.gguf", "BF16")
    tokens = recorded_tokens(Case(model))
    exact = Reference(workshop.model(model).geometry, read_weights(converted), tokens).logits
    logits = probe(converted, tokens)
    for oracle in ("transformers", "llama.cpp"):
        expected = recorded_logits(model, oracle)
        assert divergence(expected, exact) < F32_LIMIT
        assert divergence(expected, logits) <= limit(Case(model, "BF16"))


@pytest.mark.slow
def test_llama_cpp_runs_it_and_agrees(llama_cpp, workshop, case, converted, dequantized_logits):
    tokens = recorded_tokens(case)
    program = LlamaCpp(llama_cpp, workshop.model(case.model).vocabulary)
    theirs = divergence(dequantized_logits, program.logits(converted, tokens))
    assert theirs <= limit(case)
    assert divergence(dequantized_logits, probe(converted, tokens)) <= LLAMA_CPP_FACTOR * theirs
