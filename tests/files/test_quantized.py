"""Quantized safetensors and GGUF's scale tensors bind to the weights that they stand for."""

import json
from functools import cache

import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.agreement.cases import recorded_json
from tests.files.converting import convert
from tests.files.samples import bind, make_folder, make_gguf, refusal, sample, update_json
from tests.models.folder import Raw, write_folder
from tests.models.gguf_form import gguf_weights
from tests.models.quantized import BUILDS, E4M3, decode, encode, quantize
from tests.models.seeded import seeded_model

MODULE = "model.layers.0.mlp.up_proj"


@cache
def built(build):
    return quantize(seeded_model(recorded_json("configs")["nvfp4"]), build)


def assert_alike(found, expected, rtol=3e-7):
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=rtol, err_msg=name)


@pytest.mark.parametrize("build", BUILDS)
def test_a_build_holds_what_numpy_reads(tmp_path, build):
    stored, meant = built(build)
    report, found = bind(write_folder(tmp_path / "q", meant, Type.BF16, 3, stored))
    assert_alike(found, bind(write_folder(tmp_path / "f", meant))[1])
    assert report["tensors"]["0.5.down"][2], "it is used where it lies"


def test_the_nvidia_build_quantizes_what_its_config_lists():
    stored, meant = built("nvidia")
    listed = meant.config["quantization_config"]["quantized_layers"]
    found = {}
    for name, tensor in stored.items():
        if name.endswith(".weight") and isinstance(tensor, Raw):
            module = name.removesuffix(".weight")
            module = (
                module.partition(".experts.")[0] + ".experts" if ".experts." in name else module
            )
            found[module] = {"U8": "W4A16_NVFP4", "F8_E4M3": "FP8"}[tensor.dtype]
    assert found == {module: entry["quant_algo"] for module, entry in listed.items()}


def test_the_hub_cache_with_its_links(tmp_path):
    stored, meant = built("nvidia")
    blobs = write_folder(tmp_path / "models--a--b/blobs", meant, Type.BF16, 3, stored)
    expected = bind(blobs)[1]
    snapshot = tmp_path / "models--a--b/snapshots/0123"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(sorted(blobs.iterdir())):
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
        file.rename(blobs / str(number))
    assert_alike(bind(snapshot)[1], expected, 0)


def test_converting_applies_the_scales(tmp_path):
    stored, meant = built("nvidia")
    found = bind(convert(write_folder(tmp_path / "q", meant, Type.BF16, 3, stored)))[1]
    assert_alike(found, bind(convert(write_folder(tmp_path / "f", meant)))[1], 2**-7)


def with_parts(tmp_path, form, **changes):
    parts = encode(sample("llama").weights[f"{MODULE}.weight"], form) | changes
    tensors = {f"{MODULE}.weight": None} | {f"{MODULE}.{end}": raw for end, raw in parts.items()}
    return make_folder(tmp_path / "m", "llama", tensors=tensors)


def test_every_code_of_e4m3(tmp_path):
    codes = np.resize(np.flatnonzero(np.isfinite(E4M3)), (96, 64)).astype(np.uint8)
    changes = {"weight": Raw("F8_E4M3", codes), "weight_scale": Raw("F32", np.float32([1]))}
    found = bind(with_parts(tmp_path, "modelopt-fp8", **changes))[1]["0.up"]
    np.testing.assert_array_equal(found, E4M3[codes])


def test_fused_experts_in_blocks(tmp_path):
    model = seeded_model(recorded_json("configs")["nvfp4"])
    stored, meant = dict(model.weights), dict(model.weights)
    for name in (name for name, w in model.weights.items() if ".experts." in name):
        parts = encode(model.weights[name], "qwen-fp8")
        stored |= {name: parts["weight"], f"{name}_scale_inv": parts["weight_scale_inv"]}
        meant[name] = decode(parts, "qwen-fp8")
    found = bind(write_folder(tmp_path / "q", model, tensors=stored))[1]
    assert_alike(found, bind(write_folder(tmp_path / "f", model, tensors=meant))[1])


def zeros(dtype, *shape):
    return Raw(dtype, np.zeros(shape, {"F32": "<f4", "I32": "<i4"}.get(dtype, "u1")))


@pytest.mark.parametrize(
    ("form", "changes", "cause"),
    [
        ("modelopt-nvfp4", {"weight_scale": None}, "up_proj.weight_scale is missing"),
        ("modelopt-nvfp4", {"weight_scale_2": None}, "up_proj.weight_scale_2 is missing"),
        ("modelopt-nvfp4", {"weight_scale": zeros("U8", 96, 2)}, "NVFP4's scales are F8_E4M3"),
        ("modelopt-nvfp4", {"weight_scale": zeros("F8_E4M3", 96, 2)}, "expected [96, 4], found"),
        ("modelopt-nvfp4", {"weight": zeros("U8", 96, 64)}, "expected [96, 32], found [96, 64]"),
        ("modelopt-nvfp4", {"weight_scale_2": zeros("F32", 2)}, "expected [1], found [2]"),
        ("modelopt-nvfp4", {"weight_scale_2": zeros("U8", 1)}, "unsupported type U8"),
        ("modelopt-nvfp4", {"pre_quant_scale": zeros("F32", 64)}, "pre_quant_scale is not support"),
        (
            "compressed-nvfp4",
            {"weight_global_scale": zeros("F32", 1)},
            "a scale that is not finite",
        ),
        ("compressed-nvfp4", {"weight_packed": zeros("I32", 96, 8)}, "unsupported type I32"),
        ("qwen-fp8", {"weight_scale_inv": None}, "up_proj.weight needs its scales"),
        ("qwen-fp8", {"weight_scale_inv": zeros("F32", 5, 1)}, "found [5, 1]"),
        ("qwen-fp8", {"weight_scale_inv": zeros("F32", 96, 4)}, "found [96, 4]"),
        ("qwen-fp8", {"weight_scale_inv": zeros("F32", 0)}, "found [0]"),
        ("qwen-fp8", {"weight_zero_point": zeros("F32", 1)}, "zero_point is not supported"),
    ],
    ids=lambda value: str(value)[:28],
)
def test_refusals(tmp_path, form, changes, cause):
    assert cause in refusal(with_parts(tmp_path, form, **changes))


def test_scales_of_the_cache_and_of_inputs_are_left_alone(tmp_path):
    names = ("self_attn.k_proj.k_scale", "self_attn.v_scale", "mlp.up_proj.input_scale")
    spare = {f"model.layers.0.{name}": np.float32([2]) for name in names}
    found = bind(make_folder(tmp_path / "m", "llama", tensors=spare))[1]
    assert_alike(found, bind(make_folder(tmp_path / "plain", "llama"))[1], 0)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"quant_method": "awq"}, 'has the method "awq"'),
        ({"quant_method": "fp8", "weight_block_size": [96, 96]}, "no power of two"),
        ({"config_groups": {"a": {"weights": {"group_size": 48}}}}, "no power of two"),
        ({"transform_config": {"config_groups": {}}}, "has a transform_config"),
    ],
    ids=json.dumps,
)
def test_what_tensors_would_not_show(tmp_path, settings, cause):
    folder = make_folder(tmp_path / "m", "llama")
    update_json(folder / "config.json", {"quantization_config": settings})
    assert cause in refusal(folder)


@pytest.mark.parametrize("fused", [False, True])
def test_scale_tensors_in_gguf(tmp_path, fused):
    weights, each = gguf_weights(sample("qwen35moe")), np.float32([0.5, 3, 7])
    tensors = {"output.scale": np.float32([4]), "output.input_scale": np.float32([9])}
    tensors["blk.0.ffn_down_exps.scale"] = each
    tensors[f"blk.0.ffn_{'gate_up' if fused else 'up'}_exps.scale"] = 2 * each
    if fused:
        halves = [f"blk.0.ffn_{part}_exps.weight" for part in ("gate", "up")]
        tensors["blk.0.ffn_gate_up_exps.weight"] = np.concatenate([weights[n] for n in halves], 1)
        tensors |= dict.fromkeys(halves)
    expected = bind(make_gguf(tmp_path / "plain.gguf"))[1]
    expected["head"] *= 4
    for expert, scale in enumerate(each):
        expected[f"0.{expert}.down"] *= scale
        expected[f"0.{expert}.up"] *= 2 * scale
        expected[f"0.{expert}.gate"] *= 2 * scale if fused else 1
    assert_alike(bind(make_gguf(tmp_path / "m.gguf", tensors=tensors))[1], expected, 0)
