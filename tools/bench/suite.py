"""A suite is the rows that share a stand-in and a table."""

import sys
import zlib
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tests.models.standin import SHAPES, write_gguf
from tests.models.vocabulary import Vocabulary
from tools.bench.servers import Launcher

Figures = dict[str, float]

MOST_LAYERS = 8


@dataclass(frozen=True)
class Suite:
    heading: str
    model: Path
    measure: Callable[[Launcher, int], Figures]  # one server, in the round of this number
    note: str
    peer_flags: str | None  # None where no peer is measured
    plotted: tuple[str, ...] = ()  # the panels of its picture


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def layer_count(args: Namespace, shape: str) -> int:
    return int(args.layers or min(MOST_LAYERS, SHAPES[shape].layers))


def standin(
    args: Namespace, shape: str, template: str | None = None, vocabulary: Vocabulary | None = None
) -> Path:
    """Written once. The name tells apart all that the file depends on."""
    layers = layer_count(args, shape)
    name = f"{shape}-{layers}"
    name += f"-{args.weights.lower()}" if args.weights else ""
    name += "-mtp" if args.mtp else ""
    name += f"-{len(vocabulary.tokens)}" if vocabulary else ""
    name += f"-{zlib.crc32(template.encode()):08x}" if template else ""
    model = Path(args.cache, "standins", f"{name}.gguf")
    if not model.exists():
        progress(f"Writing {model}")
        quantized = shape != "narrow"  # whose rows are shorter than a block
        write_gguf(
            model,
            "qwen35moe",
            shape,
            layers,
            quantized,
            template,
            vocabulary=vocabulary,
            weights=args.weights,
            mtp=args.mtp,
        )
    return model
