"""Very small models in both formats, ways to alter them, and what the loader makes of them."""

import json
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.folder import Config, Model, Weights, write_folder
from tests.models.geometry import gguf_settings
from tests.models.gguf_form import gguf_weights
from tests.models.seeded import UNUSED_ROWS, seeded_model
from tests.models.vocabulary import END_OF_TEXT, END_OF_TURN, make_vocabulary
from tests.probe import ask

VOCAB = 301
VOCABULARY = make_vocabulary(VOCAB - UNUSED_ROWS)
TURN_END, TEXT_END = VOCABULARY.id(END_OF_TURN), VOCABULARY.id(END_OF_TEXT)

_DECODER = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "vocab_size": VOCAB,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 4096,
    "rms_norm_eps": 2**-20,
    "rope_theta": 50000,
    "tie_word_embeddings": False,
}
_DENSE = {"intermediate_size": 96}
_ROUTED = {"num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
_HYBRID = {
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_conv_kernel_dim": 4,
    "mtp_num_hidden_layers": 1,
}
CONFIGS: dict[str, Config] = {
    "qwen35moe": {
        "model_type": "qwen3_5_moe",
        "tie_word_embeddings": False,
        "text_config": _DECODER | _HYBRID | _ROUTED | {"shared_expert_intermediate_size": 64},
    },
    "qwen35": {"model_type": "qwen3_5_text", **_DECODER, **_HYBRID, **_DENSE},
    "qwen3moe": {"model_type": "qwen3_moe", **_DECODER, **_ROUTED, "norm_topk_prob": True},
    "qwen3": {"model_type": "qwen3", **_DECODER, **_DENSE, "tie_word_embeddings": True},
    "llama": {"model_type": "llama", **_DECODER, **_DENSE},
}


@dataclass(frozen=True)
class Stored:
    """A tensor's bytes as they are to lie in a GGUF file."""

    data: NDArray[Any]
    type: Type

    @staticmethod
    def zeros(rows: int, columns: int, kind: Type) -> "Stored":
        values, size = gguf.GGML_QUANT_SIZES[kind]
        return Stored(np.zeros((rows, columns // values * size), np.uint8), kind)


@cache
def sample(arch: str, fused: bool = True) -> Model:
    return seeded_model(CONFIGS[arch], fused)


def _altered(table: dict[str, Any], changes: dict[str, Any] | None) -> dict[str, Any]:
    return {name: value for name, value in (table | (changes or {})).items() if value is not None}


def make_gguf(
    path: Path,
    arch: str = "qwen35moe",
    keys: Config | None = None,
    tensors: dict[str, Any] | None = None,
    **options: Any,
) -> Path:
    """Written by the gguf package. A change to None removes; `.name` follows the architecture."""
    model = sample(arch)
    settings = {f".{name}": value for name, value in gguf_settings(model.geometry).items()} | {
        "general.architecture": arch,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": VOCABULARY.tokens + [f"[PAD{i}]" for i in range(UNUSED_ROWS)],
        "tokenizer.ggml.token_type": [3 if i in (TURN_END, TEXT_END) else 1 for i in range(VOCAB)],
        "tokenizer.ggml.merges": [" ".join(merge) for merge in VOCABULARY.merges],
    }
    writer = gguf.GGUFWriter(path, arch, **options)
    writer.kv_data[0].clear()
    for name, value in _altered(settings, keys).items():
        key = arch + name if name.startswith(".") else name
        if key == "general.alignment":
            writer.add_custom_alignment(value)
        elif isinstance(value, tuple):
            writer.add_key_value(key, *value)
        else:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, tensor in _altered(gguf_weights(model), tensors).items():
        if isinstance(tensor, Stored):
            writer.add_tensor(name, tensor.data, raw_dtype=tensor.type)
        else:
            writer.add_tensor(name, np.ascontiguousarray(tensor, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(writer.format_shard_names(path)[0])


def make_folder(
    path: Path,
    arch: str = "qwen35moe",
    config: Config | None = None,
    tensors: dict[str, Any] | None = None,
    fused: bool = True,
    **options: Any,
) -> Path:
    """`config` changes the language model's settings, wherever they are."""
    model = sample(arch, fused)
    if "text_config" in model.config:
        settings = model.config | {"text_config": _altered(model.config["text_config"], config)}
    else:
        settings = _altered(model.config, config)
    return write_folder(
        path, Model(settings, _altered(model.weights, tensors), VOCABULARY), **options
    )


def update_json(path: Path, changes: Config) -> None:
    document = json.loads(path.read_bytes()) if path.exists() else {}
    path.write_text(json.dumps(_altered(document, changes)))


def update_header(path: Path, changes: Config) -> None:
    """Changes entries in the header of a safetensors file, and nothing else."""
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header = json.loads(content[8:end])
    for name, entry in changes.items():
        header[name] = header.get(name, {}) | entry
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + content[end:])


def reports(paths: list[Path], dump: Path | None = None) -> list[Config]:
    return [json.loads(line) for line in ask("model", [dump] if dump else [], [*map(str, paths)])]


def describe(path: Path) -> Config:
    [report] = reports([path])
    assert "error" not in report, report["error"]
    return report


def refusal(path: Path) -> str:
    [report] = reports([path])
    assert "error" in report, "it loaded"
    return str(report["error"])


def bind(path: Path) -> tuple[Config, Weights]:
    """The report, and every tensor as the forward pass sees it: `layer.expert.field`."""
    dump = path.with_name(path.name + ".floats")
    [report] = reports([path], dump)
    assert "error" not in report, report["error"]
    dims = {name: entry[:2] for name, entry in report["tensors"].items()}
    ends = np.cumsum([math.prod(each) for each in dims.values()])
    parts = np.split(np.fromfile(dump, np.float32), ends[:-1])
    return report, {name: part.reshape(dims[name]) for name, part in zip(dims, parts, strict=True)}


def copied(report: Config) -> set[str]:
    """The fields whose values lie outside the mapped files."""
    return {name.rpartition(".")[2] for name, entry in report["tensors"].items() if not entry[2]}


SMALL_FIELDS = {
    *(f"{part}_gain" for part in ("final", "mixer", "ffn", "query", "key", "delta")),
    *("frequencies", "conv", "decay", "dt_bias"),
}
