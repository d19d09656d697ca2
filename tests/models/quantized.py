"""Quantized safetensors as their makers write them, and a NumPy reading of each dialect."""

import re
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.folder import Model, Raw, Weights
from tests.models.noise import Floats

Tensors = dict[str, Raw | Floats]

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6], np.float32)
_SIZES = [
    (code & 7) / 8 * 2.0**-6 if code < 8 else (1 + (code & 7) / 8) * 2.0 ** (code // 8 - 7)
    for code in range(127)
]
E4M3 = np.array([*_SIZES, np.nan, *(-size for size in _SIZES), np.nan], np.float32)

_EXPERTS = r"model\..*(experts\.\d+|shared_expert)\.\w+_proj"
_MIXERS = r"model\..*(self_attn\.\w+_proj|in_proj_qkv|in_proj_z|out_proj)"

# Which modules each build stores in which way. All others are BF16.
BUILDS = {
    "nvidia": {f"{_EXPERTS}|lm_head": "modelopt-nvfp4", _MIXERS: "modelopt-fp8"},
    "redhat": {rf"{_EXPERTS}|model\..*self_attn\.\w+_proj": "compressed-nvfp4"},
    "unsloth": {_EXPERTS: "compressed-nvfp4", f"{_MIXERS}|lm_head": "compressed-fp8-rows"},
    "compressed-blocks": {f"{_EXPERTS}|{_MIXERS}": "compressed-fp8-blocks"},
    "qwen": {f"{_EXPERTS}|{_MIXERS}".replace("model", "(model|mtp)"): "qwen-fp8"},
}


def _nearest(values: Floats, levels: Floats, sign: int) -> NDArray[np.uint8]:
    codes = np.searchsorted((levels[1:] + levels[:-1]) / 2, np.abs(values))
    return np.asarray(codes + sign * (values < 0), np.uint8)


def _e4m3(values: Floats) -> Raw:
    return Raw("F8_E4M3", _nearest(values, E4M3[:127], 128))


def _f32(values: Any) -> Raw:
    return Raw("F32", np.asarray(values, np.float32))


def _bf16(values: Floats) -> Raw:
    return Raw("BF16", gguf.quantize(values.ravel(), Type.BF16).view("<u2").reshape(values.shape))


def _floats(tensor: Raw | Floats) -> Floats:
    if not isinstance(tensor, Raw):
        return tensor
    if tensor.dtype == "BF16":
        return (tensor.data.astype(np.uint32) << 16).view(np.float32)
    return np.asarray(E4M3[tensor.data] if tensor.dtype == "F8_E4M3" else tensor.data)


def _spread(scales: Floats, block: tuple[int, int], shape: tuple[int, ...]) -> Floats:
    return scales.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def _nvfp4(weight: Floats, compressed: bool) -> dict[str, Raw]:
    overall = np.float32(np.abs(weight).max() / (6 * 448))
    scales = _e4m3(np.abs(weight).reshape(len(weight), -1, 16).max(-1) / 6 / overall)
    steps = np.maximum(_floats(scales), 2**-9).repeat(16, -1) * overall
    codes = _nearest(weight / steps, E2M1[:8], 8)
    packed = Raw("U8", codes[:, ::2] | codes[:, 1::2] << 4)
    if compressed:
        return {"weight_packed": packed, "weight_scale": scales} | {
            "weight_global_scale": _f32([1 / overall]),
            "input_global_scale": _f32([37]),
        }
    return {"weight": packed, "weight_scale": scales} | {
        "weight_scale_2": _f32(overall),
        "input_scale": _f32(0.02),
    }


def _block_of(form: str, shape: tuple[int, ...]) -> tuple[int, int]:
    whole = {"modelopt-fp8": (shape[-2], shape[-1]), "compressed-fp8-rows": (1, shape[-1])}
    return whole.get(form, (128, 128))


def _fp8(weight: Floats, form: str) -> dict[str, Raw]:
    rows, columns = block = _block_of(form, weight.shape)
    peaks = np.maximum.reduceat(np.abs(weight), range(0, weight.shape[-2], rows), -2)
    peaks = np.maximum.reduceat(peaks, range(0, weight.shape[-1], columns), -1)
    # Seeded weights are alike everywhere, which would hide a scale from the wrong block.
    peaks *= 1 + np.arange(peaks.size, dtype=np.float32).reshape(peaks.shape) % 5
    steps = np.asarray(peaks / 448, np.float32)
    scales = _f32(steps) if form in ("modelopt-fp8", "qwen-fp8") else _bf16(steps)
    codes = _e4m3(weight / _spread(_floats(scales), block, weight.shape))
    if form == "modelopt-fp8":
        return {"weight": codes, "weight_scale": _f32(scales.data[0, 0]), "input_scale": _f32(0.1)}
    return {"weight": codes, "weight_scale_inv" if form == "qwen-fp8" else "weight_scale": scales}


def encode(weight: Floats, form: str) -> dict[str, Raw]:
    return _nvfp4(weight, "compressed" in form) if "nvfp4" in form else _fp8(weight, form)


def decode(parts: dict[str, Raw], form: str) -> Floats:
    stored = parts.get("weight") or parts["weight_packed"]
    scales = _floats(parts.get("weight_scale") or parts["weight_scale_inv"])
    if "nvfp4" not in form:
        block = _block_of(form, stored.data.shape)
        return _floats(stored) * _spread(np.atleast_2d(scales), block, stored.data.shape)
    codes = np.stack([stored.data & 15, stored.data >> 4], -1).reshape(len(stored.data), -1)
    values = E2M1[codes] * scales.repeat(16, -1)
    if "weight_scale_2" in parts:
        return np.asarray(values * _floats(parts["weight_scale_2"]))
    return np.asarray(values / _floats(parts["weight_global_scale"]))


def _one_by_one(weights: Weights, stays_fused: str) -> Weights:
    result = {}
    for name, tensor in weights.items():
        prefix, fused, _ = name.rpartition("experts.")
        if not fused or tensor.ndim != 3 or name.startswith(stays_fused):
            result[name] = tensor
            continue
        parts = ["gate", "up"] if "gate_up" in name else ["down"]
        for expert, matrices in enumerate(tensor):
            for part, matrix in zip(parts, np.split(matrices, len(parts)), strict=True):
                result[f"{prefix}experts.{expert}.{part}_proj.weight"] = matrix
    return result


def quantize(model: Model, build: str) -> tuple[Tensors, Model]:
    """The tensors of a build of a model with fused experts, and the model that they stand for."""
    stored: Tensors = {}
    meant = _one_by_one(model.weights, "none" if build == "qwen" else "mtp.")
    for name, weight in meant.items():
        module = name.removesuffix(".weight")
        form = next((f for text, f in BUILDS[build].items() if re.fullmatch(text, module)), None)
        if not form:
            stored[name] = weight
            continue
        parts = encode(weight, form)
        stored |= {f"{module}.{ending}": tensor for ending, tensor in parts.items()}
        meant[name] = decode(parts, form)
    return stored, Model(model.config, meant, model.vocabulary)
