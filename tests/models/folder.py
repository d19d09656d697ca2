"""A model as Hugging Face keeps it: a config, named tensors and a tokenizer in a folder."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.geometry import Geometry
from tests.models.noise import Floats
from tests.models.vocabulary import (
    CHATML,
    CONTROL_TOKENS,
    END_OF_TURN,
    IMAGE_TOKENS,
    TAGS,
    Vocabulary,
)

Config = dict[str, Any]
Weights = dict[str, Floats]

_ARCHITECTURES = {
    "qwen3_5_moe": "qwen35moe",
    "qwen3_5": "qwen35",
    "qwen3_moe": "qwen3moe",
    "qwen3": "qwen3",
    "llama": "llama",
}
_SPLIT_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@dataclass(frozen=True)
class Raw:
    """A tensor as it is to lie in a safetensors file."""

    dtype: str
    data: NDArray[Any]


@dataclass(frozen=True)
class Model:
    config: Config
    weights: Weights
    vocabulary: Vocabulary

    @property
    def geometry(self) -> Geometry:
        return geometry_of(self.config)


def text_settings(config: Config) -> Config:
    settings: Config = config.get("text_config", config)
    return settings


def geometry_of(config: Config) -> Geometry:
    text = text_settings(config)
    return Geometry(
        arch=_ARCHITECTURES[config["model_type"].removesuffix("_text")],
        layers=text["num_hidden_layers"],
        width=text["hidden_size"],
        vocab=text["vocab_size"],
        heads=text["num_attention_heads"],
        kv_heads=text["num_key_value_heads"],
        head_size=text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"],
        ffn=text.get("moe_intermediate_size") or text["intermediate_size"],
        experts=text.get("num_experts", 0),
        experts_used=text.get("num_experts_per_tok", 0),
        shared_ffn=text.get("shared_expert_intermediate_size", 0),
        key_heads=text.get("linear_num_key_heads", 0),
        value_heads=text.get("linear_num_value_heads", 0),
        state_size=text.get("linear_key_head_dim", 0),
        conv_taps=text.get("linear_conv_kernel_dim", 0),
        attention_interval=text.get("full_attention_interval", 1),
        mtp_layers=text.get("mtp_num_hidden_layers", 0),
        tied=config["tie_word_embeddings"],
        context=text["max_position_embeddings"],
        rope_base=text.get("rope_parameters", text)["rope_theta"],
        eps=text["rms_norm_eps"],
    )


def _write_safetensors(path: Path, tensors: Mapping[str, Raw | Floats], kind: Type) -> None:
    header: Config = {"__metadata__": {"format": "pt"}}
    blobs, end = {}, 0
    for name, w in tensors.items():
        dtype, shape = (w.dtype, w.data.shape) if isinstance(w, Raw) else (kind.name, w.shape)
        blobs[name] = (w.data if isinstance(w, Raw) else gguf.quantize(w.ravel(), kind)).tobytes()
        start, end = end, end + len(blobs[name])
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    table = json.dumps(header).encode()
    table += b" " * (-len(table) % 8)
    path.write_bytes(b"".join([len(table).to_bytes(8, "little"), table, *blobs.values()]))


def _read_safetensors(path: Path) -> Weights:
    content = np.memmap(path, np.uint8, "r")
    data_start = 8 + int.from_bytes(content[:8].tobytes(), "little")
    weights = {}
    for name, entry in json.loads(content[8:data_start].tobytes()).items():
        if name != "__metadata__":
            raw = np.asarray(content[data_start:][slice(*entry["data_offsets"])])
            weights[name] = gguf.dequantize(raw, Type[entry["dtype"]]).reshape(entry["shape"])
    return weights


def tokenizer_file(vocabulary: Vocabulary) -> Config:
    byte_level = dict.fromkeys(("add_prefix_space", "trim_offsets", "use_regex"), False)
    split = {"pattern": {"Regex": _SPLIT_PATTERN}, "behavior": "Isolated", "invert": False}
    matching = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [token for token in vocabulary.tokens if token in CONTROL_TOKENS + TAGS + IMAGE_TOKENS]
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": vocabulary.id(token), "content": token, "special": token not in TAGS, **matching}
            for token in added
        ],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "Split", **split}, {"type": "ByteLevel", **byte_level}],
        },
        "decoder": {"type": "ByteLevel", **byte_level},
        "model": {
            "type": "BPE",
            "vocab": {token: i for i, token in enumerate(vocabulary.tokens) if token not in added},
            "merges": vocabulary.merges,
        },
    }


def write_folder(
    path: Path,
    model: Model,
    kind: Type = Type.F32,
    shards: int = 1,
    tensors: Mapping[str, Raw | Floats] | None = None,
) -> Path:
    """Shards are dealt like cards, so a layer's tensors lie in several of them."""
    tensors = tensors or model.weights
    path.mkdir(parents=True)
    documents = {
        "config.json": model.config,
        "tokenizer.json": tokenizer_file(model.vocabulary),
        "tokenizer_config.json": {"eos_token": END_OF_TURN, "chat_template": CHATML},
    }
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    homes = {name: files[i % shards] for i, name in enumerate(tensors)}
    if shards == 1:
        _write_safetensors(path / "model.safetensors", tensors, kind)
    else:
        documents["model.safetensors.index.json"] = {"metadata": {}, "weight_map": homes}
        for file in files:
            share = {name: w for name, w in tensors.items() if homes[name] == file}
            _write_safetensors(path / file, share, kind)
    for name, document in documents.items():
        (path / name).write_text(json.dumps(document), "utf-8")
    return path


def read_folder(path: Path, splitter: str) -> Model:
    """For a model whose special tokens are all in its BPE vocabulary."""
    weights: Weights = {}
    for file in sorted(path.glob("*.safetensors")):
        weights |= _read_safetensors(file)
    bpe = json.loads((path / "tokenizer.json").read_bytes())["model"]
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in bpe["merges"]]
    tokens = sorted(bpe["vocab"], key=bpe["vocab"].get)
    vocabulary = Vocabulary(tokens, [(left, right) for left, right in merges], splitter)
    return Model(json.loads((path / "config.json").read_bytes()), weights, vocabulary)
