"""The plain C definition of each packed KV type, on heads of 512."""

import subprocess

import numpy as np
import pytest

from tests.attention.formats import E4M3, PACKED, dequantize, levels, quantize, rotation
from tests.probe import BUILD

SIZE = 512
ROW_BYTES = {"Q4_0": 288, "FP8": 514, "TBQ4": 258, "TBQ3": 194, "TBQP3": 196}


def through_c(verb, kind, rows, dtype):
    command = [BUILD / "asan/tests/probes/rows", verb, kind]
    result = subprocess.run(command, input=rows.tobytes(), capture_output=True, check=True)
    return np.frombuffer(result.stdout, dtype).reshape(len(rows), -1)


def encoded(kind, heads):
    return through_c("encode", kind, heads.astype(np.float32), np.uint8)


def decoded(kind, rows):
    return through_c("decode", kind, rows, np.float32)


def normal_heads(count=200):
    random = np.random.default_rng(3)
    heads = random.normal(size=(count, SIZE)) * 10 ** random.uniform(-1.5, 3, (count, 1))
    return heads.astype(np.float32)


def test_the_references_have_the_published_values():
    assert list(E4M3[[1, 7, 8, 0x38, 0x7E]]) == [2**-9, 0.875 * 2**-6, 2**-6, 1, 448]
    assert levels("TBQ3")[4:] / 57 == pytest.approx([0.2451, 0.7560, 1.3440, 2.1520], abs=0.01)


@pytest.mark.parametrize("kind", PACKED)
def test_decoding(kind):
    rows = np.random.default_rng(1).integers(0, 256, (200, ROW_BYTES[kind]), np.uint8)
    with np.errstate(invalid="ignore"):
        expected = dequantize(kind, rows)
    finite = np.isfinite(expected).all(-1)
    error = np.abs(decoded(kind, rows)[finite] - expected[finite]).max(-1)
    assert finite.mean() > 0.5
    assert (error <= 1e-7 * np.abs(expected[finite]).max(-1)).all()


@pytest.mark.parametrize("kind", PACKED)
def test_encoding(kind):
    """Floats may round a tie otherwise than doubles. The gguf package uses floats too."""
    heads = normal_heads()
    unlike = encoded(kind, heads) != quantize(kind, heads)
    assert unlike.sum() <= (0 if kind == "Q4_0" else 3)


def test_q4_0_rounds_ties_as_gguf_does():
    heads = np.random.default_rng(2).integers(-16, 17, (64, SIZE)) / 2
    heads[0] = 0
    assert np.array_equal(encoded("Q4_0", heads), quantize("Q4_0", heads))


def test_fp8_rounds_every_tie_to_even():
    ties = ((E4M3[:126] + E4M3[1:127]) / 2).astype(np.float32)
    head = np.concatenate([E4M3[:127], ties, np.nextafter(ties, 0), np.nextafter(ties, 999)])
    heads = np.pad(np.stack([head, -head]), ((0, 0), (0, SIZE - len(head))))
    assert np.array_equal(encoded("FP8", heads), quantize("FP8", heads))


def test_fp8_saturates_where_its_scale_is_rounded_down():
    rows = encoded("FP8", np.full((1, SIZE), 1.4 * 448 * 2**-24))
    assert (rows[0, 2:] == 0x7E).all()


@pytest.mark.parametrize(
    ("kind", "error"), [("TBQ4", 0.0095), ("TBQ3", 0.0345), ("TBQP3", 0.1175 * (np.pi / 2 - 1))]
)
def test_squared_error_is_what_theory_gives(kind, error):
    heads = normal_heads()
    found = ((decoded(kind, encoded(kind, heads)) - heads) ** 2).sum(-1) / (heads**2).sum(-1)
    assert found.mean() == pytest.approx(error, rel=0.05)


def test_the_sketch_makes_products_unbiased():
    """Two bits of levels alone give 0.88."""
    heads = normal_heads()
    products = (decoded("TBQP3", encoded("TBQP3", heads)) * heads).sum(-1)
    assert (products / (heads**2).sum(-1)).mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("kind", PACKED)
def test_zeros_stay_and_nan_is_not_lost(kind):
    heads = np.zeros((4, SIZE))
    heads[1], heads[2, 70], heads[3, 70] = 1e-42, np.nan, np.inf
    found = decoded(kind, encoded(kind, heads))
    assert not found[:2].any()
    assert not np.isfinite(found[2:, 64:96]).any()


@pytest.mark.parametrize("size", range(32, 513, 32))
def test_rotation_spreads_any_one_outlier(size):
    matrix = rotation(size)
    assert np.allclose(matrix @ matrix.T, np.eye(size))
    assert np.abs(matrix).max() * np.sqrt(size) < 5.5
