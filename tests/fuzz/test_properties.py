"""Each fuzz target on its seeds, on the inputs that once broke it, and on seeded mutations."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.fuzz.seeds import words, write_seeds
from tests.probe import BUILD

ROUNDS = {
    "gguf": 1000,
    "safetensors": 600,
    "jinja": 6000,
    "tokenizer": 1000,
    "request": 5000,
    "reply": 5000,
    "schema": 3000,
    "keys": 10000,
    "entry": 10000,
    "image": 3000,
    "tower": 2000,
}


def run(target, inputs, rounds, folder):
    """Returns how many of the inputs, and of their mutations, the parser accepted."""
    dictionary, last = folder / "words", folder / "last-input"
    dictionary.write_bytes(b"\n".join(words(target)))
    result = subprocess.run(
        [BUILD / "asan/tests/fuzz" / target, str(rounds), dictionary, last, *inputs],
        env=os.environ | {"TMPDIR": str(folder)},
        capture_output=True,
        timeout=600,
        check=False,
    )
    assert (result.returncode, result.stderr.decode(errors="replace")) == (0, ""), f"see {last}"
    return map(int, result.stdout.split())


@pytest.mark.parametrize("target", ROUNDS)
def test_seeded_mutations(target, tmp_path):
    seeds = write_seeds(target, tmp_path)
    good_seeds, good_mutations = run(target, seeds, ROUNDS[target], tmp_path)
    assert good_seeds > len(seeds) / 2
    assert 0 < good_mutations < ROUNDS[target]


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parent.glob("found/*")), ids=lambda path: path.name
)
def test_an_input_that_once_broke_a_property(path, tmp_path):
    run(path.name.partition("-")[0], [path], 0, tmp_path)
