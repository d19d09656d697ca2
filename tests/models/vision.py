"""Models that see, their mmproj files, and drawn pictures."""

import base64
import copy
import io
import math
import struct
import zlib
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from PIL import Image

from tests.models.folder import Config, Model, Weights, text_settings
from tests.models.noise import Floats, Noise
from tests.models.seeded import LOGIT_DEVIATION, UNUSED_ROWS, seeded_model
from tests.models.vocabulary import END_OF_TEXT, IMAGE_TOKENS, make_vocabulary

PREFIX = "model.visual."

# Heads of 72, as in the real tower.
SIZES = {"depth": 2, "hidden_size": 144, "num_heads": 2, "intermediate_size": 200}


def _balanced(name: str, weight: Floats, width: int) -> Floats:
    """Pixels, positions and attention should each decide a good part of the result."""
    if "norm" in name:
        return weight + np.float32(name.endswith("weight"))
    factors = {
        "patch_embed.proj.weight": 1 / 8,
        "pos_embed.weight": 8,
        "attn.qkv.weight": 2,
        "merger.linear_fc2.weight": 2 ** round(math.log2(2 * LOGIT_DEVIATION / math.sqrt(width))),
    }
    return weight * np.float32(next((f for end, f in factors.items() if name.endswith(end)), 1))


def seeing_model(config: Config, **sizes: int) -> Model:
    config = copy.deepcopy(config)
    text = text_settings(config)
    vocabulary = make_vocabulary(text["vocab_size"] - UNUSED_ROWS, IMAGE_TOKENS)
    config["vision_config"] |= SIZES | {"num_position_embeddings": 36} | sizes
    for key in ("vision_start", "vision_end", "image"):
        token = "<|image_pad|>" if key == "image" else f"<|{key}|>"
        config[f"{key}_token_id"] = vocabulary.id(token)
    text["eos_token_id"] = text["bos_token_id"] = vocabulary.id(END_OF_TEXT)
    weights = {
        name: _balanced(name, w, text["hidden_size"]) if name.startswith(PREFIX) else w
        for name, w in seeded_model(config).weights.items()
    }
    return Model(config, weights, vocabulary)


def _mmproj_tensors(model: Model) -> Weights:
    """The gguf package names them, but for those that llama.cpp's converter names itself."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, model.config["vision_config"]["depth"])
    special = {"norm": "v.post_ln", "linear_fc1": "mm.0", "linear_fc2": "mm.2"}
    tensors = {}
    for name, weight in model.weights.items():
        module, ending = name.removeprefix("model.").rsplit(".", 1)
        if not name.startswith(PREFIX):
            continue
        if weight.ndim == 5:
            tensors["v.patch_embd.weight"] = weight[:, :, 0]
            tensors["v.patch_embd.weight.1"] = weight[:, :, 1]
        elif module.startswith("visual.merger."):
            tensors[f"{special[module.rsplit('.', 1)[1]]}.{ending}"] = weight
        else:
            tensors[f"{names.get_name(module)}.{ending}"] = weight
    return tensors


def write_mmproj(path: Path, model: Model, kind: Type = Type.F32, **keys: Any) -> Path:
    """A matrix whose rows are no whole blocks stays in F16, as llama.cpp leaves it."""
    sizes = model.config["vision_config"]
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_type(gguf.GGUFType.MMPROJ)
    writer.add_clip_has_vision_encoder(True)
    writer.add_clip_projector_type(keys.get("projector", gguf.VisionProjectorType.QWEN3VL))
    writer.add_vision_projection_dim(sizes["out_hidden_size"])
    writer.add_vision_image_size(math.isqrt(sizes["num_position_embeddings"]) * sizes["patch_size"])
    writer.add_vision_patch_size(sizes["patch_size"])
    writer.add_vision_embedding_length(sizes["hidden_size"])
    writer.add_vision_feed_forward_length(sizes["intermediate_size"])
    writer.add_vision_block_count(keys.get("blocks", sizes["depth"]))
    writer.add_vision_head_count(sizes["num_heads"])
    writer.add_vision_image_mean([0.5] * 3)
    writer.add_vision_image_std([0.5] * 3)
    writer.add_vision_use_gelu(True)
    writer.add_vision_spatial_merge_size(sizes["spatial_merge_size"])
    writer.add_vision_attention_layernorm_eps(1e-6)
    writer.add_vision_is_deepstack_layers(keys.get("deepstack", [False] * sizes["depth"]))
    for name, weight in _mmproj_tensors(model).items():
        own = kind if weight.ndim == 2 and "position" not in name else Type.F32
        own = Type.F16 if weight.shape[-1] % gguf.GGML_QUANT_SIZES[own][0] else own
        writer.add_tensor(name, gguf.quantize(np.ascontiguousarray(weight), own), raw_dtype=own)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def drawn(width: int, height: int, seed: int = 0) -> Image.Image:
    """Gradients with boxes on them. Whole numbers only, so that it is the same everywhere."""
    y, x = np.mgrid[:height, :width]
    pixels = np.stack([x * 255 // width, y * 255 // height, (x + 2 * y) % 256], -1)
    boxes = np.reshape(Noise(seed, "boxes").integers(84, 256), (-1, 7))
    for left, top, wide, high, *colour in boxes:
        box = pixels[top * height // 256 :, left * width // 256 :]
        box[: 1 + high * height // 600, : 1 + wide * width // 600] = colour
    return Image.fromarray(pixels.astype(np.uint8))


def saved(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(file: bytes, media_type: str = "image/png") -> str:
    return f"data:{media_type};base64,{base64.b64encode(file).decode()}"


def image_part(file: bytes) -> dict[str, Any]:
    return {"type": "image_url", "image_url": {"url": data_url(file)}}


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(
    width: int, height: int, rows: bytes, depth: int = 8, colour: int = 2, interlaced: int = 0
) -> bytes:
    """Made by hand, so that its header need not fit its rows."""
    header = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, interlaced)
    parts = [(b"IHDR", header), (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(_chunk(*part) for part in parts)
