"""Records what transformers makes of the scenes. Needs torch, torchvision and transformers."""

import tempfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer

from tests.agreement.reference import Array
from tests.images import scenes

PAD = "<|image_pad|>"


def scene_logits(folder: Path, scene: str) -> tuple[Array, int]:
    """Before each token of the reply, and the length of the prompt."""
    text, pictures = "", []
    processor = transformers.Qwen2VLImageProcessorPil.from_pretrained(folder)
    for role, parts in scenes.SCENES[scene]:
        text += f"<|im_start|>{role}\n"
        for part in parts:
            if isinstance(part, str):
                text += part
                continue
            pictures.append(scenes.picture(part))
            tokens = int(processor(pictures[-1]).image_grid_thw[0].prod()) // 4
            text += f"<|vision_start|>{PAD * tokens}<|vision_end|>"
        text += "<|im_end|>\n"
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(text + "<|im_start|>assistant\n").ids
    ids = torch.tensor([prompt + [scenes.SAID] * (scenes.REPLY_TOKENS - 1)])
    model: Any = transformers.AutoModelForImageTextToText.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    kinds = (ids == tokenizer.token_to_id(PAD)).int()
    with torch.no_grad():
        out = model(ids, mm_token_type_ids=kinds, **processor(pictures, return_tensors="pt"))
    return out.logits[0, -scenes.REPLY_TOKENS :].numpy(), len(prompt)


def prepared(width: int, height: int, most_tokens: int) -> list[int]:
    """Rows and columns of tokens, and a checksum of the pixels that the tower gets."""
    size = {"shortest_edge": 65536, "longest_edge": most_tokens * 32 * 32}
    processor = transformers.Qwen2VLImageProcessorPil(size=size, patch_size=16)
    out = processor(scenes.picture((width, height)), do_normalize=False, do_rescale=False)
    rows, cols = (int(side) // 2 for side in out.image_grid_thw[0][1:])
    patches = np.asarray(out.pixel_values).reshape(rows, cols, 2, 2, 3, 2, 16, 16)[..., 0, :, :]
    pixels = patches.transpose(0, 2, 5, 1, 3, 6, 4).astype(np.uint8)
    return [rows, cols, zlib.crc32(pixels.tobytes())]


def main() -> None:
    arrays: dict[str, Any] = {"sizes": np.array([prepared(*size) for size in scenes.SIZES])}
    with tempfile.TemporaryDirectory() as scratch:
        for name in scenes.MODELS:
            folder = scenes.write_seeing(Path(scratch) / name, scenes.model(name))
            for scene in scenes.SCENES:
                arrays[f"{name}/{scene}"], arrays[f"{scene}/tokens"] = scene_logits(folder, scene)
    np.savez_compressed(scenes.RECORDED, **arrays)


if __name__ == "__main__":
    main()
