"""Files that llama-quantize has written, and quantized safetensors, on the CPU and on a GPU."""

from functools import cache

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.agreement.cases import (
    LLAMA_CPP_FACTOR,
    Case,
    divergence,
    limit,
    recorded_json,
    recorded_tokens,
)
from tests.agreement.placements import emulated_rows, placement
from tests.agreement.programs import LlamaCpp, probe, run, sequence
from tests.agreement.reference import Reference
from tests.models.folder import Raw, write_folder
from tests.models.gguf_form import CODED, CODED_TYPES, gguf_weights, read_weights
from tests.models.quantized import BUILDS, quantize
from tests.models.seeded import seeded_model

SOURCE = Case("qwen35-2", "F16")

# llama.cpp cannot read these builds. Like Q8_0 they round their inputs to eight bits at the most,
# and that file has the same sizes.
YARDSTICK = Case("qwen35moe-2", "Q8_0")


@pytest.fixture(scope="module")
def importance(workshop, llama_cpp):
    """The i-quants of under three bits need one."""
    text, path = workshop.scratch / "sample.txt", workshop.scratch / "imatrix.gguf"
    text.write_bytes(workshop.model(SOURCE.model).vocabulary.text(recorded_tokens(SOURCE).ravel()))
    options = ["-c", "64", "-t", "1", "-dev", "none", "--no-ppl"]
    run(llama_cpp / "llama-imatrix", "-m", workshop.gguf(SOURCE), "-f", text, "-o", path, *options)
    return path


def _graded(name):
    quick = name in ("Q3_K", "IQ3_S", "IQ4_XS", "MXFP4")
    return pytest.param(name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("name", [_graded(name) for name in CODED_TYPES])
def test_llama_quantize(workshop, llama_cpp, importance, tmp_path, name):
    model, path, tokens = workshop.model(SOURCE.model), tmp_path / "m.gguf", recorded_tokens(SOURCE)
    options = ["--imatrix", importance, "--tensor-type", f"blk={name}"]
    run(llama_cpp / "llama-quantize", *options, workshop.gguf(SOURCE), path, "Q8_0", "1")
    kinds = [tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors]
    assert kinds.count(name) >= 30

    expected = Reference(model.geometry, read_weights(path), tokens).logits
    theirs = LlamaCpp(llama_cpp, model.vocabulary).logits(path, tokens)
    for phase in ([], ["--chunks=1", "--parallel=1"]):
        ours = probe(path, tokens, *phase)
        assert divergence(expected, ours) <= LLAMA_CPP_FACTOR * divergence(expected, theirs)
        # Each rounds on its own, so their errors add up.
        assert divergence(theirs, ours) <= (1 + LLAMA_CPP_FACTOR) * divergence(expected, theirs)


@cache
def built(build):
    stored, meant = quantize(seeded_model(recorded_json("configs")["nvfp4"]), build)
    tokens = recorded_tokens(YARDSTICK)
    return stored, meant, Reference(meant.geometry, gguf_weights(meant), tokens).logits


def folder_of(path, build, change=None):
    stored, meant, _ = built(build)
    return write_folder(path / "m", meant, Type.BF16, 3, change(stored) if change else stored)


@pytest.mark.parametrize("build", BUILDS)
def test_builds(tmp_path, build, tier):
    folder, tokens = folder_of(tmp_path, build), recorded_tokens(YARDSTICK)
    logits = probe(folder, tokens, tier, "--chunks=1,3,40", "--parallel=1")
    assert divergence(built(build)[2], logits) <= limit(YARDSTICK)


def swapped_nibbles(stored):
    packed = {name: t for name, t in stored.items() if isinstance(t, Raw) and t.dtype == "U8"}
    return stored | {name: Raw("U8", t.data >> 4 | t.data << 4) for name, t in packed.items()}


def larger_scales(stored):
    wanted = [name for name in stored if name.endswith("down_proj.weight_scale_2")]
    return stored | {name: Raw("F32", np.asarray(stored[name].data * 1.25)) for name in wanted}


def shifted_blocks(stored):
    planes = [name for name in stored if name.endswith("_inv") and ".experts." in name]
    return stored | {name: Raw("F32", np.roll(stored[name].data, 1, 0)) for name in planes}


@pytest.mark.parametrize(
    ("build", "fault"),
    [("nvidia", swapped_nibbles), ("nvidia", larger_scales), ("qwen", shifted_blocks)],
)
def test_the_limit_catches(tmp_path, build, fault):
    logits = probe(folder_of(tmp_path, build, fault), recorded_tokens(YARDSTICK))
    assert divergence(built(build)[2], logits) > 2 * limit(YARDSTICK)


WAYS = {
    "whole": placement("whole", 5).options,
    "cached-and-streamed": [
        *placement("cpu-experts", 5).options,
        "--cache=2000000",
        "--fill",
        "--stream=gpu",
    ],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("build", ["nvidia", pytest.param("qwen", marks=pytest.mark.slow), CODED])
def test_on_a_gpu(workshop, tmp_path, emulator, build, way):
    case = Case(YARDSTICK.model, CODED) if build == CODED else YARDSTICK
    model = workshop.gguf(case) if build == CODED else folder_of(tmp_path, build)
    expected = workshop.reference(case) if build == CODED else built(build)[2]
    tokens, options = recorded_tokens(case)[0, :48], ["--chunks=40,1,3", *WAYS[way]]
    [logits] = emulated_rows(emulator(races=False), model, [sequence(tokens)], options)
    assert divergence(expected[0, :48], logits) <= limit(case)
