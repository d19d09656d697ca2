"""A Hugging Face model as llama.cpp stores it. Shares nothing with `moectl convert`."""

import re
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.folder import Config, Model, Weights
from tests.models.geometry import Geometry, gguf_shapes, role
from tests.models.gguf_file import Tensor, write_file
from tests.models.noise import QUANTIZED_TYPES, Floats, Noise
from tests.models.vocabulary import CHATML

TYPES = ("F16", "BF16", "Q8_0", "Q4_0", "Q4_K", "Q5_K", "Q6_K")
MIX = "mix"  # each matrix takes the next of TYPES
CODED_TYPES = tuple(name for name in QUANTIZED_TYPES if name not in TYPES)
CODED = "coded"  # likewise, of CODED_TYPES

_ALWAYS_F32 = ("ffn_gate_inp", "ssm_conv1d")

_OUTER_NAMES = {
    "embed_tokens": "token_embd",
    "lm_head": "output",
    "norm": "output_norm",
    "mtp.fc": "blk.{mtp}.nextn.eh_proj",
    "mtp.pre_fc_norm_embedding": "blk.{mtp}.nextn.enorm",
    "mtp.pre_fc_norm_hidden": "blk.{mtp}.nextn.hnorm",
    "mtp.norm": "blk.{mtp}.nextn.shared_head_norm",
}
_LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "{second_norm}",
    **{f"self_attn.{part}_proj": f"attn_{part}" for part in "qkv"},
    **{f"self_attn.{part}_norm": f"attn_{part}_norm" for part in "qk"},
    "self_attn.o_proj": "attn_output",
    "linear_attn.in_proj_qkv": "attn_qkv",
    "linear_attn.in_proj_z": "attn_gate",
    "linear_attn.in_proj_a": "ssm_alpha",
    "linear_attn.in_proj_b": "ssm_beta",
    "linear_attn.A_log": "ssm_a",
    "linear_attn.dt_bias": "ssm_dt.bias",
    "linear_attn.conv1d": "ssm_conv1d",
    "linear_attn.norm": "ssm_norm",
    "linear_attn.out_proj": "ssm_out",
    "mlp.gate": "ffn_gate_inp",
    "mlp.shared_expert_gate": "ffn_gate_inp_shexp",
    **{
        f"mlp.{owner}{part}_proj": f"ffn_{part}{suffix}"
        for owner, suffix in (("", ""), ("shared_expert.", "_shexp"), ("experts.", "_exps"))
        for part in ("gate", "up", "down")
    },
}


def _gguf_name(g: Geometry, name: str) -> str:
    module = re.sub(r"^model\.(language_model\.)?", "", name).removesuffix(".weight")
    if match := re.fullmatch(r"(mtp\.)?layers\.(\d+)\.(.+)", module):
        block = int(match[2]) + (g.layers if match[1] else 0)
        pattern = f"blk.{block}.{_LAYER_NAMES[match[3]]}"
    else:
        pattern = _OUTER_NAMES[module]
    second_norm = "post_attention_norm" if g.hybrid else "ffn_norm"
    suffix = ".weight" if name.endswith(".weight") else ""
    return pattern.format(mtp=g.layers, second_norm=second_norm) + suffix


def _stack_experts(g: Geometry, weights: Weights) -> Weights:
    """Fused or one by one, experts become a stack each for gate, up and down."""
    stacked: Weights = {}
    for name, tensor in weights.items():
        if name.endswith("experts.gate_up_proj"):
            for part, half in zip(("gate", "up"), np.split(tensor, 2, axis=1), strict=True):
                stacked[name.replace("gate_up", part) + ".weight"] = half
        elif name.endswith("experts.down_proj"):
            stacked[name + ".weight"] = tensor
        elif ".experts.0." in name:
            each = [
                weights[name.replace(".experts.0.", f".experts.{e}.")] for e in range(g.experts)
            ]
            stacked[name.replace(".experts.0.", ".experts.")] = np.stack(each)
        elif ".experts." not in name:
            stacked[name] = tensor
    return stacked


def _transposed_order(*dims: int) -> NDArray[np.intp]:
    """The indexes of a four-dimensional array after its two middle axes trade places."""
    return np.arange(np.prod(dims)).reshape(dims).swapaxes(1, 2).ravel()


def _reorder_heads(g: Geometry, part: str, tensor: Floats) -> Floats:
    """Value head k * ratio + j becomes j * key_heads + k; llama's RoPE pairs become adjacent."""
    if g.arch == "llama" and part in ("attn_q", "attn_k"):
        return tensor[_transposed_order(len(tensor) // g.head_size, 2, g.head_size // 2, 1)]
    if not g.hybrid:
        return tensor
    ratio = g.value_heads // g.key_heads
    if part in ("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt.bias"):
        return tensor[_transposed_order(1, g.key_heads, ratio, 1)]
    values = _transposed_order(1, g.key_heads, ratio, g.state_size)
    if part in ("attn_qkv", "ssm_conv1d", "attn_gate"):
        first = len(tensor) - g.value_width
        return np.concatenate([tensor[:first], tensor[first:][values]])
    return tensor[:, values] if part == "ssm_out" else tensor


def _stored_less_one(g: Geometry, part: str) -> bool:
    """Whether a Hugging Face file holds this tensor as its gain minus 1."""
    return g.hybrid and part.endswith("norm") and part != "ssm_norm"


def _llama3_divisors(g: Geometry, scaling: Config) -> Floats:
    """Slow pairs turn `factor` times slower, fast ones as before, and a ramp joins them."""
    frequencies = g.rope_base ** -(np.arange(0, g.rotary, 2) / g.rotary)
    turns = scaling["original_max_position_embeddings"] * frequencies / (2 * np.pi)
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return np.asarray(1 / (kept + (1 - kept) / scaling["factor"]), np.float32)


def gguf_weights(model: Model) -> Weights:
    g = model.geometry
    text = {name: w for name, w in model.weights.items() if not name.startswith("model.visual.")}
    renamed = {_gguf_name(g, name): w for name, w in _stack_experts(g, text).items()}
    weights: Weights = {}
    for name, dims in gguf_shapes(g).items():
        tensor = _reorder_heads(g, role(name), renamed.pop(name).reshape(dims))
        if role(name) == "ssm_a":
            tensor = -np.exp(tensor)
        weights[name] = tensor + np.float32(1) if _stored_less_one(g, role(name)) else tensor
    if renamed:
        raise ValueError(f"no place in a GGUF for {list(renamed)}")
    if scaling := model.config.get("rope_scaling"):
        weights["rope_freqs.weight"] = _llama3_divisors(g, scaling)
    return weights


def _encode(name: str, tensor: Floats, kind: Type) -> Tensor:
    columns = tensor.shape[-1]
    if columns % gguf.GGML_QUANT_SIZES[kind][0]:
        kind = Type.Q8_0
    if not kind.name.endswith("_K") and not kind.name.startswith(("IQ", "NV")):
        return Tensor(name, tensor.shape, kind, [gguf.quantize(tensor, kind)])
    # The gguf package reads these but cannot write them, so they are fresh random weights.
    deviation = float(f"{tensor.std(dtype=np.float64):.2g}")
    rows = Noise(0, name).rows(kind, tensor.size // columns, columns, deviation)
    return Tensor(name, tensor.shape, kind, [rows])


def encode_weights(weights: Weights, storage: str) -> list[Tensor]:
    """Stores the matrices in one type, MIX or CODED. Rows too short for a type take Q8_0."""
    matrices = [n for n, w in weights.items() if w.ndim > 1 and role(n) not in _ALWAYS_F32]
    cycle = {MIX: TYPES, CODED: CODED_TYPES}.get(storage, (storage,))
    kinds = {name: Type[cycle[i % len(cycle)]] for i, name in enumerate(matrices)}
    return [_encode(name, w, kinds.get(name, Type.F32)) for name, w in weights.items()]


def read_weights(path: Path) -> Weights:
    """A GGUF file's tensors, dequantized by the gguf package."""
    return {
        tensor.name: gguf.dequantize(np.asarray(tensor.data), tensor.tensor_type)
        for tensor in gguf.GGUFReader(path).tensors
    }


def write_model(path: Path, model: Model, storage: str = "F32", template: str = CHATML) -> Path:
    tensors = encode_weights(gguf_weights(model), storage)
    write_file(path, model.geometry, model.vocabulary, template, tensors)
    return path
