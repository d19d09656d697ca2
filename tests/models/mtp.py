"""Seeded models with an MTP block, in one GGUF file or with the block in its own."""

import copy
from dataclasses import replace
from pathlib import Path

from tests.models.folder import Config, Model, text_settings
from tests.models.gguf_file import Tensor, write_file
from tests.models.seeded import seeded_model
from tests.models.vocabulary import CHATML


def with_mtp(config: Config, fused: bool = True) -> Model:
    config = copy.deepcopy(config)
    text_settings(config)["mtp_num_hidden_layers"] = 1
    return seeded_model(config, fused)


def write_whole(path: Path, model: Model, tensors: list[Tensor]) -> Path:
    write_file(path, model.geometry, model.vocabulary, CHATML, tensors)
    return path


def write_trunk(path: Path, model: Model, tensors: list[Tensor]) -> Path:
    block = f"blk.{model.geometry.layers}."
    trunk = [tensor for tensor in tensors if not tensor.name.startswith(block)]
    write_file(path, replace(model.geometry, mtp_layers=0), model.vocabulary, CHATML, trunk)
    return path


def write_block(path: Path, model: Model, tensors: list[Tensor]) -> Path:
    """As llama.cpp's converter does: the same keys, the block, and the two ends."""
    block = f"blk.{model.geometry.layers}."
    kept = [t for t in tensors if t.name.startswith(block) or not t.name.startswith("blk.")]
    return write_whole(path, model, kept)
