"""Conversations with images, and the models and sizes for which transformers' answers are kept."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tests.agreement.cases import recorded_json
from tests.agreement.reference import Array
from tests.models.folder import Model, text_settings, write_folder
from tests.models.vision import drawn, seeing_model

RECORDED = Path(__file__).with_name("recorded.npz")

# Each reply is this token, again and again.
SAID, REPLY_TOKENS = 70, 6

# A pair is the size of a picture. The first needs no scaling, and the others are scaled up, down
# and to whole tokens.
Part = str | tuple[int, int]
SCENES: dict[str, list[tuple[str, list[Part]]]] = {
    "small": [("user", ["see ", (96, 64), "?"])],
    "several": [
        ("user", [(20, 31), (700, 260), "and"]),
        ("assistant", ["two"]),
        ("user", ["now ", (150, 341), " too"]),
    ],
}
LEAST_PIXELS, MOST_TOKENS = 4096, 64

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
MODELS = {"routed": "qwen35moe-2", "tied": "qwen35-2", "yarn": "qwen35-2"}

# With the real model's limits: width, height, and the most tokens.
SIZES = [
    (640, 480, 16384), (1920, 1080, 16384), (1920, 1080, 1024), (4032, 3024, 2048), (1, 1, 2048),
    (48, 80, 2048), (272, 304, 2048), (3000, 15, 2048), (70, 6600, 256), (255, 257, 64),
]  # fmt: skip


@cache
def model(name: str) -> Model:
    made = seeing_model(recorded_json("configs")[MODELS[name]])
    # With so few pairs and the real base, a column's position would hardly turn anything.
    text_settings(made.config)["rope_parameters"] |= {"rope_theta": 100}
    if name == "yarn":
        text_settings(made.config)["rope_parameters"] |= YARN
    return made


def write_seeing(path: Path, source: Model, **options: Any) -> Path:
    size = {"shortest_edge": LEAST_PIXELS, "longest_edge": MOST_TOKENS * 32 * 32}
    settings = {"size": size, "patch_size": 16, "temporal_patch_size": 2, "merge_size": 2}
    settings |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    write_folder(path, source, **options)
    (path / "preprocessor_config.json").write_text(json.dumps(settings))
    return path


def picture(size: tuple[int, int]) -> Image.Image:
    return drawn(*size, seed=sum(size))


def recorded(name: str) -> Array:
    with np.load(RECORDED) as archive:
        return np.asarray(archive[name])
