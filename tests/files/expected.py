"""What the loader has to make of the samples."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.files.samples import sample
from tests.models.folder import Weights
from tests.models.gguf_form import gguf_weights

RECORDED_ROPE = json.loads(Path(__file__).with_name("rope.json").read_bytes())

FIELDS = {
    "token_embd": "embedding", "output": "head", "output_norm": "final_gain",
    "attn_norm": "mixer_gain", "ffn_norm": "ffn_gain", "post_attention_norm": "ffn_gain",
    "attn_q": "query", "attn_k": "key", "attn_v": "value", "attn_output": "out",
    "attn_q_norm": "query_gain", "attn_k_norm": "key_gain",
    "attn_qkv": "mixed", "attn_gate": "delta_gate", "ssm_alpha": "alpha", "ssm_beta": "beta",
    "ssm_out": "delta_out", "ssm_conv1d": "conv", "ssm_a": "decay", "ssm_dt.bias": "dt_bias",
    "ssm_norm": "delta_gain", "ffn_gate_inp": "router", "ffn_gate_inp_shexp": "dense_gate",
    **{f"ffn_{x}{kind}": x for x in ("gate", "up", "down") for kind in ("", "_shexp", "_exps")},
}  # fmt: skip


def _in_folder_order(arch: str, part: str, tensor: NDArray[Any]) -> NDArray[Any]:
    """Undoes GGUF's order of 2 x 3 value heads, which follow 128 channels, and of llama's pairs."""

    def grouped(heads: NDArray[Any]) -> NDArray[Any]:
        return heads.reshape(3, 2, -1).swapaxes(0, 1).reshape(heads.shape)

    if arch == "llama" and part in ("attn_q", "attn_k"):
        return tensor.reshape(-1, 16, 2, 64).swapaxes(1, 2).reshape(tensor.shape)
    if part in ("attn_qkv", "ssm_conv1d"):
        return np.concatenate([tensor[:128], grouped(tensor[128:])])
    if part in ("attn_gate", "ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt.bias"):
        return grouped(tensor)
    return grouped(tensor.T).T if part == "ssm_out" else tensor


def assert_holds(bound: Weights, arch: str, folder: bool = False) -> None:
    """The bound tensors are those of the GGUF form, and there are no others."""
    model = sample(arch)
    bound = dict(bound)
    del bound["frequencies"]
    if model.geometry.tied:
        np.testing.assert_array_equal(bound.pop("head"), bound["embedding"])
    for name, expected in gguf_weights(model).items():
        part, scope = name.removesuffix(".weight"), ""
        if part.startswith("blk."):
            _, layer, part = part.split(".", 2)
            if int(layer) >= model.geometry.layers:
                continue
            scope = f"{layer}."
        if part.endswith("_exps"):
            found = np.stack([bound.pop(f"{scope}{e}.{FIELDS[part]}") for e in range(3)])
        else:
            found = bound.pop(scope + FIELDS[part])
        found = found.T if part == "ssm_conv1d" else found.reshape(expected.shape)
        if folder:
            expected = _in_folder_order(arch, part, expected)
        np.testing.assert_allclose(found, expected, rtol=3e-7 * (part == "ssm_a"), err_msg=name)
    assert not bound
