"""Runs the two engines: ours through its logits probe, and llama.cpp through llama-results."""

import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import gguf
import numpy as np

from tests.agreement.cases import Case
from tests.agreement.reference import Array
from tests.models.vocabulary import Vocabulary
from tests.probe import BUILD
from tests.processors.tiers import command_for

PROBE = BUILD / "tests/probes/logits"
SANITIZED_PROBE = BUILD / "asan/tests/probes/logits"
MOECTL = BUILD / "asan/moectl"

# Over 31 tokens at once, a build with BLAS would hand it the products and skip its own kernels.
LLAMA_CPP_CHUNK = 16


def run(*command: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Returns standard output. A failure carries what the program said."""
    done = subprocess.run(command, capture_output=True, check=False, timeout=600, env=env)
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace")[-4000:]
        raise RuntimeError(f"{command[0]} ended with {done.returncode}:\n{said}")
    return done.stdout.decode(errors="replace")


def sequence(tokens: Array, past: int = 0, saved: int | None = None) -> str:
    """As the probe takes it. With `past`, a branch that runs the tokens after that many."""
    ids = ",".join(map(str, tokens[past:]))
    return f"{past}:{saved or past}:{ids}" if past else ids


def cache_options(case: Case) -> list[str]:
    return [f"--keys={case.keys}", f"--values={case.values}"]


def probe_rows(
    model: Path,
    sequences: Sequence[str],
    options: Sequence[str],
    program: Path = PROBE,
    env: Mapping[str, str] | None = None,
) -> list[Array]:
    """Each sequence's logits, [token][vocabulary]."""
    ends = np.cumsum([text.count(",") + 1 for text in sequences])
    tier = next((text[7:] for text in options if text.startswith("--tier=")), "plain")
    with tempfile.NamedTemporaryFile() as output:
        run(*command_for(tier, program), *options, model, output.name, *sequences, env=env)
        return np.split(np.fromfile(output.name, np.float32).reshape(ends[-1], -1), ends[:-1])


def probe(model: Path, tokens: Array, *options: str) -> Array:
    """Runs [sequence][token] as one batch."""
    return np.stack(probe_rows(model, [sequence(row) for row in tokens], options))


def convert(folder: Path, output: Path, storage: str) -> Path:
    run(MOECTL, "convert", "--type", storage.lower(), folder, output)
    return output


def spellable(vocabulary: Vocabulary) -> list[int]:
    """Ids that tokenize back to themselves in any order, since llama-results takes only text."""
    merge_starts = {left for left, _ in vocabulary.merges}
    return [
        i
        for i, token in enumerate(vocabulary.tokens)
        if token.isascii() and len(token) <= 2 and token[-1] not in merge_starts
    ]


class LlamaCpp:
    def __init__(self, binaries: Path, vocabulary: Vocabulary) -> None:
        self._program = binaries / "llama-results"
        self._vocabulary = vocabulary

    def logits(self, model: Path, tokens: Array, keys: str = "f16", values: str = "f16") -> Array:
        return np.stack([self._sequence(model, row, keys, values) for row in tokens])

    def _sequence(self, model: Path, tokens: Array, keys: str, values: str) -> Array:
        with tempfile.TemporaryDirectory() as scratch:
            prompt, output = Path(scratch, "prompt.txt"), Path(scratch, "results.gguf")
            prompt.write_bytes(self._vocabulary.text(tokens.tolist()))
            options = f"-ctk {keys} -ctv {values} -fa {'off' if values == 'f32' else 'on'}"
            options += f" -c {len(tokens) + 1} -ub {LLAMA_CPP_CHUNK} -t 1 -dev none -fit off"
            run(
                self._program,
                "-m",
                model,
                "-bf",
                prompt,
                "-o",
                output,
                "--no-escape",
                *options.split(),
            )
            results = {t.name: np.array(t.data) for t in gguf.GGUFReader(output).tensors}
        if results["tokens"].tolist() != tokens.tolist():
            raise ValueError("llama.cpp made other tokens of the prompt")
        return results["logits"].reshape(len(tokens), -1)
