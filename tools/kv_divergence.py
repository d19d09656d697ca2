"""How far each KV type moves a real model's predictions from those with f16, on real text."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from tokenizers import Tokenizer

from tests.agreement.cases import divergences
from tests.agreement.programs import PROBE, run, sequence
from tests.agreement.reference import Array, log_softmax

TEXT = Path("/usr/share/common-licenses/GPL-3")
PAIRS = [
    "q8_0", "fp8", "q4_0", "tbq4", "tbq3", "tbqp3:tbq3",
    "q8_0:q4_0", "q8_0:tbq4", "q8_0:tbq3", "tbq4:q8_0", "tbq4:tbq3",
]  # fmt: skip
BLOCK = 32  # positions at a time: all the logits of a long text take gigabytes


def logits(model: Path, tokens: Array, pair: str, output: Path) -> Array:
    keys, _, values = pair.partition(":")
    options = [f"--keys={keys}", f"--values={values or keys}", "--chunks=256"]
    run(PROBE, *options, model, output, sequence(tokens))
    return np.memmap(output, np.float32, "r").reshape(len(tokens), -1)


def blocks(*arrays: Array) -> Iterator[list[Array]]:
    for first in range(0, len(arrays[0]), BLOCK):
        yield [array[first : first + BLOCK] for array in arrays]


def perplexity(found: Array, following: Array) -> float:
    chosen = [
        np.take_along_axis(log_softmax(rows), ids[:, None], -1)
        for rows, ids in blocks(found, following)
    ]
    return float(np.exp(-np.concatenate(chosen).mean()))


def table_row(pair: str, exact: Array, found: Array, following: Array) -> str:
    apart = np.concatenate([divergences(*rows) for rows in blocks(exact, found)])
    agreement = (exact.argmax(-1) == found.argmax(-1)).mean()
    return (
        f"| `{pair.replace(':', ' ')}` | {apart.mean():.5f} | {np.quantile(apart, 0.99):.4f} "
        f"| {agreement:.1%} | {perplexity(found, following):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a Hugging Face folder")
    parser.add_argument("pairs", nargs="*", default=PAIRS, help="TYPE or KEY_TYPE:VALUE_TYPE")
    parser.add_argument("--text", type=Path, default=TEXT, help="default: %(default)s")
    parser.add_argument("--tokens", type=int, default=3072, help="the most, from the text's start")
    args = parser.parse_intermixed_args()

    tokenizer = Tokenizer.from_file(str(args.model / "tokenizer.json"))
    ids = np.array(tokenizer.encode(args.text.read_text()).ids[: args.tokens + 1])
    tokens, following = ids[:-1], ids[1:]
    with TemporaryDirectory() as scratch:
        exact = logits(args.model, tokens, "f16", Path(scratch, "exact"))
        print(f"{len(tokens)} tokens; perplexity with f16 {perplexity(exact, following):.2f}\n")
        print("| `kv_cache` | Mean KL | 99th percentile | Same top token | Perplexity |")
        print("|---|---|---|---|---|")
        for pair in args.pairs:
            found = logits(args.model, tokens, pair, Path(scratch, "found"))
            print(table_row(pair, exact, found, following), flush=True)


if __name__ == "__main__":
    main()
