"""Stand-ins: GGUF files with a real model's architecture and layout, and made-up weights.

    python -m tests.models.standin tiny.gguf
    python -m tests.models.standin big.gguf --shape 35b-a3b --layers 8
    python -m tests.models.standin hello.gguf --say Hel lo

A random stand-in writes noise and spreads tokens evenly over its experts. It measures speed and
arithmetic, and says nothing about quality or about how real routing behaves in a cache.
"""

import argparse
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.geometry import ARCHITECTURES, Dims, Geometry, gguf_shapes, role
from tests.models.gguf_file import Tensor, write_file
from tests.models.noise import Floats, Noise
from tests.models.scripted import scripted_model
from tests.models.scripts import XML_TEMPLATE, Script
from tests.models.vocabulary import (
    CHATML,
    CONTROL_TOKENS,
    END_OF_TURN,
    TAGS,
    Vocabulary,
    make_vocabulary,
)

SHAPES = {
    "tiny": Geometry(
        "qwen35moe", layers=4, width=256, vocab=2048, heads=4, kv_heads=2, head_size=128, ffn=256,
        experts=8, experts_used=2, shared_ffn=256, key_heads=2, value_heads=4, state_size=64,
    ),
    # Its recurrent state weighs as many tokens of KV as the 35B's does.
    "small": Geometry(
        "qwen35moe", layers=4, width=256, vocab=2048, heads=2, kv_heads=1, head_size=128, ffn=256,
        experts=8, experts_used=2, shared_ffn=256, key_heads=4, value_heads=8, state_size=128,
    ),
    # The least that is still a hybrid, for prompts that fill the trained context.
    "narrow": Geometry(
        "qwen35", layers=2, width=64, vocab=2048, heads=1, kv_heads=1, head_size=32, ffn=64,
        key_heads=1, value_heads=1, state_size=32, attention_interval=2,
    ),
    "35b-a3b": Geometry(
        "qwen35moe", layers=40, width=2048, vocab=248320, heads=16, kv_heads=2, head_size=256,
        ffn=512, experts=256, experts_used=8, shared_ffn=512, key_heads=16, value_heads=32,
        state_size=128,
    ),
    "coder-30b-a3b": Geometry(
        "qwen3moe", layers=48, width=2048, vocab=151936, heads=32, kv_heads=4, head_size=128,
        ffn=768, experts=128, experts_used=8,
    ),
    "27b": Geometry(
        "qwen35", layers=64, width=5120, vocab=248320, heads=24, kv_heads=4, head_size=256,
        ffn=17408, key_heads=16, value_heads=48, state_size=128,
    ),
}  # fmt: skip

FLOAT_SHAPES = ("tiny", "narrow")
PIECE_VALUES = 1 << 22
SCRIPTED_LOGIT = 40.0

_FOUR_BIT_TYPES = {
    "output": Type.Q6_K,
    "ffn_gate_exps": Type.Q4_K,
    "ffn_up_exps": Type.Q4_K,
    "ffn_down_exps": Type.Q5_K,
    "ffn_gate_inp": Type.F32,
    "ssm_alpha": Type.F32,
    "ssm_beta": Type.F32,
    "ssm_conv1d": Type.F32,
}
_SIX_BIT_TENSORS = {f"blk.{layer}.ffn_down_exps.weight" for layer in (34, 38, 39)}


def four_bit_type(name: str, dims: Dims) -> Type:
    """The type that Qwen3.6-35B-A3B-UD-Q4_K_M gives a tensor."""
    if len(dims) == 1:
        return Type.F32
    return Type.Q6_K if name in _SIX_BIT_TENSORS else _FOUR_BIT_TYPES.get(role(name), Type.Q8_0)


def dense_four_bit_type(name: str, dims: Dims) -> Type:
    """A Q4_K_M mix: with no experts to hold most of the weights, the other matrices must shrink."""
    kind = four_bit_type(name, dims)
    if kind != Type.Q8_0:
        return kind
    if role(name) in ("ffn_down", "attn_v") and int(name.split(".")[1]) % 2:
        return Type.Q6_K
    return Type.Q5_K if role(name) in ("attn_qkv", "ssm_out") else Type.Q4_K


def _random_pieces(
    noise: Noise, part: str, dims: Dims, kind: Type, muted: list[int]
) -> Iterator[NDArray[Any]]:
    if part.endswith("norm"):
        yield noise.uniform(dims, 0.7, 1.3)
        return
    if part == "ssm_a":
        yield -(noise.uniform(dims, 0.1, 1) ** 2)
        return
    rows, columns = math.prod(dims[:-1]), dims[-1]
    deviation = {"token_embd": 1.0, "output": 2 * columns**-0.5}.get(part, columns**-0.5)
    step = PIECE_VALUES // columns
    for first in range(0, rows, step):
        piece = noise.rows(kind, min(step, rows - first), columns, deviation)
        if part == "output":
            piece[[row - first for row in muted if first <= row < first + step]] = 0
        yield piece


def _random_tensors(
    g: Geometry, vocabulary: Vocabulary, quantized: bool, weights: str | None, seed: int
) -> list[Tensor]:
    # These get a logit of 0, so the noise seldom ends a turn or holds a broken character.
    muted = [*range(128, 256), *map(vocabulary.id, CONTROL_TOKENS + TAGS)]
    type_of = dense_four_bit_type if g.ffn == SHAPES["27b"].ffn else four_bit_type
    tensors = []
    for name, dims in gguf_shapes(g).items():
        kind = type_of(name, dims) if quantized else Type.F32
        kind = Type[weights] if weights and kind != Type.F32 else kind
        pieces = _random_pieces(Noise(seed, name), role(name), dims, kind, muted)
        tensors.append(Tensor(name, dims, kind, pieces))
    return tensors


def _scripted_tensors(g: Geometry, script: list[int]) -> list[Tensor]:
    """Every layer adds zero. A token's embedding is the axis of the step that follows it."""
    next_step = np.zeros(g.vocab, int)
    next_step[script[:-1]] = range(1, len(script))
    head = np.zeros((g.vocab, g.width), np.float32)
    head[script, range(len(script))] = SCRIPTED_LOGIT / math.sqrt(g.width)
    known = {"token_embd": np.eye(g.width, dtype=np.float32)[next_step], "output": head}
    known["nextn.eh_proj"] = np.eye(g.width, 2 * g.width, dtype=np.float32)

    def pieces(part: str, dims: Dims) -> list[Floats]:
        if part.endswith("norm") or part == "ssm_a":
            return [np.full(dims, -1 if part == "ssm_a" else 1, np.float32)]
        return [known[part]] if part in known else []

    return [Tensor(n, dims, Type.F32, pieces(role(n), dims)) for n, dims in gguf_shapes(g).items()]


def _script(g: Geometry, vocabulary: Vocabulary, say: Sequence[str | bytes]) -> list[int]:
    script = [vocabulary.id(piece) for piece in [*say, END_OF_TURN]]
    if len(set(script)) < len(script):
        raise ValueError("say: a piece names its successor, so it can appear only once")
    if vocabulary.id("\n") in script:
        raise ValueError("say: prompts end with a lone newline, so that cannot be a piece")
    if len(script) > g.width:
        raise ValueError(f"say: at most {g.width - 1} pieces")
    return script


def write_gguf(
    path: str | Path,
    arch: str = "qwen35moe",
    shape: str = "tiny",
    layers: int | None = None,
    quantized: bool = False,
    template: str | Path | None = None,
    say: Sequence[str | bytes] | None = None,
    seed: int = 0,
    hollow: bool = False,
    scripts: Mapping[str, Script] | None = None,
    pieces: Sequence[str | bytes] = (),
    vocabulary: Vocabulary | None = None,
    weights: str | None = None,
    mtp: bool = False,
) -> Path:
    """Writes a stand-in and returns its path.

    A real `shape` has its own architecture and is always quantized. `template` is Jinja source,
    or the Path of a file of it; the default is ChatML. A `hollow` file is sparse, all zeros.
    `pieces` become tokens of a model with random weights, after the special ones. A `vocabulary`
    replaces the made-up one. `weights` names one type for all that is quantized. With `mtp`
    it has an MTP block, which is random too, or with `say` knows what comes next.

    With `say`, each piece is one token, and the model answers with them in order and then ends its
    turn. It looks only at the last token: after a piece it goes on, after any other it starts over.

    With `scripts` it can also think and call tools: see scripts.py. It then has a shape of its own,
    and the default template is XML_TEMPLATE.
    """
    g = replace(SHAPES[shape], layers=layers or SHAPES[shape].layers, mtp_layers=int(mtp))
    if shape == "tiny":
        g = replace(g, arch=arch)
    vocabulary = vocabulary or make_vocabulary(g.vocab, say or pieces)
    g = replace(g, vocab=len(vocabulary.tokens))
    if scripts is not None:
        g, vocabulary, tensors = scripted_model(scripts)
        template = template or XML_TEMPLATE
    elif say is None:
        tensors = _random_tensors(
            g, vocabulary, quantized or shape not in FLOAT_SHAPES, weights, seed
        )
    else:
        tensors = _scripted_tensors(g, _script(g, vocabulary, say))
    if hollow:
        tensors = [replace(tensor, pieces=()) for tensor in tensors]
    source = template.read_text("utf-8") if isinstance(template, Path) else template
    write_file(Path(path), g, vocabulary, source or CHATML, tensors)
    return Path(path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("path", type=Path)
    parser.add_argument("--shape", choices=SHAPES, default="tiny")
    parser.add_argument("--arch", choices=ARCHITECTURES, default="qwen35moe", help="of a tiny one")
    parser.add_argument("--layers", type=int, help="instead of the shape's own number")
    parser.add_argument("--quantized", action="store_true", help="as the real shapes always are")
    parser.add_argument("--template", type=Path, help="a Jinja file; the default is ChatML")
    parser.add_argument("--say", nargs="*", metavar="PIECE", help="answer with these tokens")
    parser.add_argument("--mtp", action="store_true", help="add an MTP block")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--hollow", action="store_true", help="a sparse file whose weights are 0")
    try:
        write_gguf(**vars(parser.parse_args()))
    except (ValueError, OSError) as error:
        parser.exit(1, f"{error}\n")


if __name__ == "__main__":
    main()
