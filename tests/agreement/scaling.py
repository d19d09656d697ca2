"""Scales real models' configs down. Their keys and layout stay as they are published."""

import json
import re
from pathlib import Path

from tests.models.folder import Config, geometry_of, text_settings
from tests.models.seeded import UNUSED_ROWS
from tests.models.vocabulary import END_OF_TEXT, make_vocabulary

VOCAB = 301

# The settings that Qwen3-Coder-30B-A3B and the dense Qwen3 models have besides their sizes.
_QWEN3 = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "attention_bias": False,
    "hidden_act": "silu",
    "max_position_embeddings": 40960,
    "rms_norm_eps": 1e-6,
    "rope_scaling": None,
    "rope_theta": 1000000,
    "use_sliding_window": False,
}
_QWEN3_MOE = _QWEN3 | {
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "decoder_sparse_step": 1,
    "intermediate_size": 5472,
    "max_position_embeddings": 262144,
    "mlp_only_layers": [],
    "norm_topk_prob": True,
    "rope_theta": 10000000,
}
# Llama 3's scaling, with a first context short enough that every band acts within 128 tokens.
_LLAMA3_ROPE = {
    "rope_theta": 500000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 96,
    },
}
_KEYS = {
    "layers": ["num_hidden_layers"],
    "width": ["hidden_size"],
    "attention": ["num_attention_heads", "num_key_value_heads", "head_dim"],
    "deltanet": ["linear_num_key_heads", "linear_num_value_heads", "linear_key_head_dim"],
    "mlp": ["intermediate_size"],
    "experts": ["num_experts", "num_experts_per_tok", "moe_intermediate_size"],
    "shared": ["shared_expert_intermediate_size"],
    "mtp": ["mtp_num_hidden_layers"],
}


def _fit_hybrid(config: Config) -> None:
    text = text_settings(config)
    text["layer_types"] = text["layer_types"][: text["num_hidden_layers"]]
    text["linear_value_head_dim"] = text["linear_key_head_dim"]
    text["rope_parameters"]["mrope_section"] = geometry_of(config).rope_sections
    if vision := config.get("vision_config"):
        vision.update(depth=1, hidden_size=16, intermediate_size=24, num_heads=2)
        vision.update(num_position_embeddings=16, out_hidden_size=text["hidden_size"])


def _scale(real: Config, tied: bool, **sizes: list[int]) -> Config:
    config: Config = json.loads(json.dumps(real))
    text = text_settings(config)
    for group, values in sizes.items():
        text.update(zip(_KEYS[group], values, strict=False))
    text["vocab_size"] = VOCAB
    config["tie_word_embeddings"] = tied
    if "tie_word_embeddings" in text:
        text["tie_word_embeddings"] = tied
    end_of_text = make_vocabulary(VOCAB - UNUSED_ROWS).id(END_OF_TEXT)
    text["eos_token_id"] = end_of_text
    for key in ("bos_token_id", "pad_token_id"):
        if text.get(key) is not None:
            text[key] = end_of_text
    if geometry_of(config).hybrid:
        _fit_hybrid(config)
    return config


def _drop_absent_layers(config: Config) -> Config:
    layers, settings = text_settings(config)["num_hidden_layers"], config["quantization_config"]
    kept = re.compile(rf"lm_head|.*layers\.[0-{layers - 1}]\.").match
    settings["quantized_layers"] = {
        k: v for k, v in settings["quantized_layers"].items() if kept(k)
    }
    for group in settings["config_groups"].values():
        group["targets"] = list(filter(kept, group["targets"]))
    return config


def scaled_configs(qwen_configs: Path, llama_config: Path) -> dict[str, Config]:
    """A hybrid's name ends in its value heads per key head. Widths of 256 can hold K-quants."""
    moe36, moe35, dense = (
        json.loads((qwen_configs / f"Qwen{name}.config.json").read_bytes())
        for name in ("3.6-35B-A3B", "3.5-35B-A3B", "3.5-27B")
    )
    text_only = dense["text_config"] | {"architectures": ["Qwen3_5ForCausalLM"]}
    llama = json.loads(llama_config.read_bytes())
    nvfp4 = json.loads((qwen_configs / "nvidia-Qwen3.6-35B-A3B-NVFP4.config.json").read_bytes())
    sizes = {
        "layers": [5], "width": [256], "attention": [4, 2, 64], "deltanet": [4, 8, 32],
        "experts": [8, 4, 256], "shared": [256], "mtp": [1],
    }  # fmt: skip
    return {
        "qwen35moe-2": _scale(moe36, tied=False, **sizes),
        "nvfp4": _drop_absent_layers(_scale(nvfp4, tied=False, **sizes)),
        "qwen35moe-3": _scale(
            moe35, tied=True, layers=[8], width=[96], attention=[2, 1, 256], deltanet=[2, 6, 32],
            experts=[12, 5, 32], shared=[64], mtp=[0],
        ),
        "qwen35-2": _scale(
            dense, tied=True, layers=[5], width=[256], attention=[8, 1, 32], deltanet=[2, 4, 128],
            mlp=[512], mtp=[0],
        ),
        "qwen35-3": _scale(
            text_only, tied=False, layers=[6], width=[160], attention=[6, 1, 96],
            deltanet=[2, 6, 64], mlp=[224], mtp=[0],
        ),
        "qwen3moe": _scale(
            _QWEN3_MOE, tied=False, layers=[2], width=[256], attention=[4, 2, 128],
            experts=[16, 8, 32],
        ),
        "qwen3moe-tied": _scale(
            _QWEN3_MOE, tied=True, layers=[2], width=[64], attention=[2, 2, 64],
            experts=[10, 7, 96],
        ),
        "qwen3": _scale(
            _QWEN3, tied=True, layers=[2], width=[256], attention=[4, 2, 128], mlp=[256],
        ),
        "llama": _scale(llama, tied=True, layers=[3], width=[192], attention=[6, 2], mlp=[256]),
        "llama3": _scale(
            llama | _LLAMA3_ROPE, tied=False, layers=[2], width=[256], attention=[4, 1, 64],
            mlp=[256],
        ),
    }  # fmt: skip
