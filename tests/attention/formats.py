"""The KV types, written from their formulas with dense matrices. Heads lie along the last axis."""

import math
from functools import cache, reduce
from itertools import pairwise
from statistics import NormalDist
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

KEYS, VALUES = range(2)
PACKED = ["Q4_0", "FP8", "TBQ4", "TBQ3", "TBQP3"]
BITS = {"TBQ4": 4, "TBQ3": 3, "TBQP3": 2}
DEVIATIONS = {"TBQ4": 46.5, "TBQ3": 57, "TBQP3": 64}


def mixing(size: int, number: int) -> Array:
    """The orthogonal matrix of one round: signs, then Sylvester's Hadamard matrix."""
    words = (16 * number + 1 + np.arange(size // 32, dtype=np.uint32)).astype(np.uint32)
    for _ in range(2):
        words *= np.uint32(0x9E3779B9)
        words ^= words >> 15
    signs = 1.0 - 2 * np.unpackbits(words.view(np.uint8), bitorder="little")
    hadamard = reduce(np.kron, [np.array([[1, 1], [1, -1]])] * (size.bit_length() - 1))
    return np.asarray(hadamard * signs / math.sqrt(size))


@cache
def rotation(size: int) -> Array:
    window = 1 << size.bit_length() - 1
    matrix = np.eye(size)
    for number, start in enumerate([0] if window == size else [0, size - window, 0]):
        matrix[start : start + window] = mixing(window, number) @ matrix[start : start + window]
    return matrix


def sketching(size: int) -> Array:
    return np.kron(np.eye(size // 32), mixing(32, 3))


@cache
def levels(kind: str) -> Array:
    """Lloyd's iteration for a normal distribution, scaled to whole numbers."""
    normal, points = NormalDist(), np.linspace(-2, 2, 1 << BITS[kind])
    for _ in range(1000):
        edges = [-40, *(points[1:] + points[:-1]) / 2, 40]
        points = np.array(
            [
                (normal.pdf(a) - normal.pdf(b)) / (normal.cdf(b) - normal.cdf(a))
                for a, b in pairwise(edges)
            ]
        )
    return np.rint(points * DEVIATIONS[kind])


# By code: four bits of exponent with a bias of 7, and three of mantissa. The last would be NaN.
E4M3 = np.array([(m + 8 * (e > 0)) * 2.0 ** (max(e, 1) - 10) for e in range(16) for m in range(8)])


def e4m3_codes(values: Array) -> Array:
    """The nearest, or of two the even one."""
    middles = (E4M3[:126] + E4M3[1:127]) / 2
    low, high = (np.searchsorted(middles, np.abs(values), side) for side in ("left", "right"))
    return np.asarray(np.where(low % 2, high, low) + 128 * (values < 0), np.uint8)


def pack(codes: Array, bits: int) -> Array:
    """Gives [chunk][byte]."""
    each = codes.astype(np.uint8)[..., None] >> np.arange(bits, dtype=np.uint8) & 1
    return np.packbits(each.reshape(*codes.shape[:-1], -1, 32 * bits), -1, bitorder="little")


def unpack(chunks: Array, bits: int) -> Array:
    each = np.unpackbits(chunks, -1, bitorder="little").reshape(*chunks.shape[:-2], -1, bits)
    return np.asarray(each @ (1 << np.arange(bits)))


def norm(heads: Array) -> Array:
    return np.asarray(np.linalg.norm(heads, axis=-1, keepdims=True))


def row_of(scales: list[Array], chunks: Array) -> Array:
    halves = [scale.astype("<f2").view(np.uint8) for scale in scales]
    return np.concatenate([*halves, chunks.reshape(*scales[0].shape[:-1], -1)], -1)


def quantize_turbo(kind: str, heads: Array) -> Array:
    size, points = heads.shape[-1], levels(kind)
    step = norm(heads) / math.sqrt(size) / DEVIATIONS[kind]
    codes = np.searchsorted((points[1:] + points[:-1]) / 2, heads / step)
    if kind != "TBQP3":
        return row_of([norm(heads) / norm(points[codes])], pack(codes, BITS[kind]))
    residual = heads - step.astype("<f2") * points[codes]
    signs = residual @ sketching(size).T < 0
    scale = math.sqrt(math.pi / (2 * size)) * norm(residual) / math.sqrt(8)
    return row_of([step, scale], np.concatenate([pack(codes, 2), pack(signs, 1)], -1))


def quantize(kind: str, heads: Array) -> Array:
    """Rows of floats as rows of bytes, without the rotation."""
    if kind in BITS:
        return quantize_turbo(kind, heads.astype(np.float64))
    heads = heads.astype(np.float32)
    if kind != "FP8":
        return gguf.quantize(heads, gguf.GGMLQuantizationType[kind]).view(np.uint8)
    scale = (np.abs(heads).max(-1, keepdims=True) / 448).astype("<f2")
    return row_of([scale], e4m3_codes(heads / scale.astype(np.float64)))


def dequantize(kind: str, rows: Array) -> Array:
    if kind != "FP8" and kind not in BITS:
        return gguf.dequantize(rows, gguf.GGMLQuantizationType[kind]).astype(np.float64)
    start = 4 if kind == "TBQP3" else 2
    scales, codes = rows[..., :start].copy().view("<f2").astype(np.float64), rows[..., start:]
    if kind == "FP8":
        return np.asarray(scales * np.concatenate([E4M3, -E4M3])[codes])
    chunks = codes.reshape(*rows.shape[:-1], -1, 16 if kind == "TBQ4" else 12)
    heads: Array = scales[..., :1] * levels(kind)[unpack(chunks[..., : 4 * BITS[kind]], BITS[kind])]
    if kind == "TBQP3":
        signs = 1 - 2 * unpack(chunks[..., 8:], 1)
        heads += scales[..., 1:] * math.sqrt(8) * signs @ sketching(heads.shape[-1])
    return heads


def is_rotated(kind: str, plane: int) -> bool:
    return kind != "F16" if plane == KEYS else kind in PACKED


def encode(kind: str, plane: int, heads: Array) -> Array:
    """As a page holds them."""
    rotated = heads @ rotation(heads.shape[-1]).T if is_rotated(kind, plane) else heads
    return quantize(kind, rotated)


def decode(kind: str, plane: int, rows: Array) -> Array:
    heads = dequantize(kind, rows)
    return heads @ rotation(heads.shape[-1]) if is_rotated(kind, plane) else heads
