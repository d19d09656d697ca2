"""Each weight type is read, and written where it can be, exactly as the gguf package does it."""

import subprocess

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from scripts import code_books
from tests.models.noise import WEIGHT_TYPES
from tests.probe import BUILD, ROOT

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.uint8)


def through_probe(verb, kind, data, dtype):
    command = [BUILD / "asan/tests/probes/rows", verb, kind.name]
    result = subprocess.run(command, input=data.tobytes(), capture_output=True, check=True)
    return np.frombuffer(result.stdout, dtype)


@pytest.mark.parametrize("name", WEIGHT_TYPES)
def test_decoding(name):
    kind = Type[name]
    size = 2048 * gguf.GGML_QUANT_SIZES[kind][1]
    stored = (
        EVERY_HALF if "16" in name else np.random.default_rng(1).integers(0, 256, size, np.uint8)
    )
    with np.errstate(invalid="ignore", over="ignore"):
        expected = gguf.dequantize(stored, kind)
    assert np.isfinite(expected).mean() > 0.9
    np.testing.assert_array_equal(through_probe("decode", kind, stored, np.float32), expected)


def test_code_books_are_those_of_the_script():
    assert (ROOT / "kernels/code_books.h").read_text() == code_books.header()


def hard_to_round(kind):
    rng = np.random.default_rng(2)
    if kind == Type.Q8_0:
        spread = rng.normal(size=(4096, 32)) * 10 ** rng.uniform(-9, 5, (4096, 1))
        ties = rng.integers(-253, 254, (496, 32)) / 2
        ties[:, 0] = 127
        return np.concatenate([spread, ties, np.zeros((16, 32))]).astype(np.float32).ravel()
    # Every value of the type, the ties between neighbours, and a float to either side of those.
    exact = gguf.dequantize(EVERY_HALF, kind)
    exact = np.sort(exact[np.isfinite(exact)]).astype(np.float64)
    beyond = 1.5 * exact[-1] - 0.5 * exact[-2]
    ties = np.append((exact[1:] + exact[:-1]) / 2, [beyond, -beyond]).astype(np.float32)
    around = [np.nextafter(ties, np.float32(way)) for way in (-np.inf, np.inf)]
    values = np.concatenate([[np.inf, -np.inf, np.nan], exact, ties, *around]).astype(np.float32)
    return np.pad(values, (0, -len(values) % 512))


@pytest.mark.parametrize("kind", [Type.F16, Type.BF16, Type.Q8_0], ids=lambda kind: kind.name)
def test_encoding(kind):
    values = hard_to_round(kind)
    with np.errstate(over="ignore"):
        expected = gguf.quantize(values, kind).view(np.uint8)
    np.testing.assert_array_equal(through_probe("encode", kind, values, np.uint8), expected)
