"""Writes a GGUF file a piece at a time, so that its size does not matter."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.geometry import Dims, Geometry, gguf_settings
from tests.models.vocabulary import (
    CONTROL_TOKENS,
    END_OF_TEXT,
    END_OF_TURN,
    IMAGE_TOKENS,
    TAGS,
    Vocabulary,
)

ALIGNMENT = gguf.GGUF_DEFAULT_ALIGNMENT


@dataclass(frozen=True)
class Tensor:
    name: str
    dims: Dims
    type: Type
    pieces: Iterable[NDArray[Any]]  # its bytes in order; what they leave over is a hole of zeros

    @property
    def size(self) -> int:
        block_values, block_bytes = gguf.GGML_QUANT_SIZES[self.type]
        return math.prod(self.dims) // block_values * block_bytes


def _add_settings(writer: gguf.GGUFWriter, geometry: Geometry) -> None:
    for key, value in gguf_settings(geometry).items():
        if isinstance(value, list):
            writer.add_array(f"{geometry.arch}.{key}", value)
        elif isinstance(value, float):
            writer.add_float32(f"{geometry.arch}.{key}", value)
        else:
            writer.add_uint32(f"{geometry.arch}.{key}", value)


def _token_type(token: str) -> int:
    if token in CONTROL_TOKENS + IMAGE_TOKENS:
        return int(gguf.TokenType.CONTROL)
    return int(gguf.TokenType.USER_DEFINED if token in TAGS else gguf.TokenType.NORMAL)


def _add_vocabulary(writer: gguf.GGUFWriter, geometry: Geometry, vocabulary: Vocabulary) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.splitter or ("qwen35" if geometry.hybrid else "qwen2"))
    padding = [f"[PAD{row}]" for row in range(len(vocabulary.tokens), geometry.vocab)]
    writer.add_token_list(vocabulary.tokens + padding)
    unused = [int(gguf.TokenType.UNUSED)] * len(padding)
    writer.add_token_types([_token_type(token) for token in vocabulary.tokens] + unused)
    writer.add_token_merges([" ".join(merge) for merge in vocabulary.merges])
    writer.add_eos_token_id(vocabulary.id(END_OF_TURN))
    writer.add_pad_token_id(vocabulary.id(END_OF_TEXT))
    writer.add_add_bos_token(False)


def _append(path: Path, tensors: list[Tensor]) -> None:
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        for tensor in tensors:
            end = file.seek(end + -end % ALIGNMENT) + tensor.size
            for piece in tensor.pieces:
                file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
            if file.tell() > end:
                raise ValueError(f"{tensor.name} has more data than its shape holds")
        file.truncate(end + -end % ALIGNMENT)


def write_file(
    path: Path, geometry: Geometry, vocabulary: Vocabulary, template: str, tensors: list[Tensor]
) -> None:
    """`path` appears only once it is whole, so an interrupted run leaves nothing to mistake."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    writer = gguf.GGUFWriter(partial, geometry.arch)
    writer.add_name(path.stem)
    _add_settings(writer, geometry)
    _add_vocabulary(writer, geometry, vocabulary)
    writer.add_chat_template(template)
    for tensor in tensors:
        writer.add_tensor_info(tensor.name, tensor.dims, np.dtype("f4"), tensor.size, tensor.type)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        writer.close()
        _append(partial, tensors)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
