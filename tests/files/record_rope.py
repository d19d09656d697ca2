"""Records in rope.json the RoPE frequencies that transformers computes. Needs PyTorch.

python -m tests.files.record_rope
"""

import copy
import json
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoModel

from tests.files.samples import CONFIGS
from tests.models.folder import Config

_LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 512,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
CASES: dict[str, tuple[str, Config]] = {
    "plain": ("qwen3", {"rope_theta": 1000000}),
    "new keys win": ("qwen3", {"rope_parameters": {"rope_type": "default", "rope_theta": 1e7}}),
    "a quarter by default": ("qwen35", {}),
    "partial, old key": ("qwen35", {"partial_rotary_factor": 0.75}),
    "partial, new key": ("qwen35", {"rope_parameters": {"partial_rotary_factor": 0.5}}),
    "linear, oldest keys": ("llama", {"rope_scaling": {"type": "linear", "factor": 3.0}}),
    "llama3, old keys": ("llama", {"rope_scaling": _LLAMA3}),
    "llama3, new keys": ("llama", {"rope_parameters": _LLAMA3 | {"rope_theta": 5e5}}),
    "yarn, old keys": ("qwen3", {"rope_scaling": _YARN}),
    "yarn, partial": ("qwen35", {"rope_parameters": _YARN | {"partial_rotary_factor": 0.5}}),
    "yarn, own ramp": ("qwen3", {"rope_scaling": _YARN | {"beta_fast": 8, "beta_slow": 2}}),
    "yarn, own scale": ("qwen3", {"rope_scaling": _YARN | {"attention_factor": 0.8}}),
    "yarn, mscale": ("qwen3", {"rope_scaling": _YARN | {"mscale": 2, "mscale_all_dim": 0.5}}),
    "yarn, untruncated": ("qwen3", {"rope_scaling": _YARN | {"truncate": False}}),
}


def main() -> None:
    models: Any = AutoModel
    lines = []
    for name, (arch, changes) in CASES.items():
        config = AutoConfig.for_model(**copy.deepcopy(CONFIGS[arch] | changes))
        rope = models.from_config(config).rotary_emb
        case = {"name": name, "arch": arch, "config": changes, "scale": rope.attention_scaling}
        case["frequencies"] = rope.inv_freq.tolist()
        lines.append(json.dumps(case))
    Path(__file__).with_name("rope.json").write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
