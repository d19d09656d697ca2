"""Random weights that a seed and a name determine, in any version of NumPy.

NumPy keeps the output of its bit generators fixed, but not that of its distributions, so
everything here is plain arithmetic on raw bits.
"""

import math
import zlib

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

from tests.models.geometry import Dims

Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]

BYTE_DEVIATION = 73.9  # of a uniform signed byte
SIX_BIT_RMS = 36.5  # of a uniform number from 0 to 63

QUANTIZED_TYPES = (
    "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ1_S",
    "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS", "MXFP4", "NVFP4",
)  # fmt: skip
WEIGHT_TYPES = ("F32", "F16", "BF16", *QUANTIZED_TYPES)

# Where a block's scale lies, the deviation of random blocks of scale 1, and the multiple of the
# scale that follows it and centres them.
_UNIT_BLOCKS: dict[str, tuple[int, float, float]] = {
    "Q4_0": (0, 4.6, 0), "Q4_1": (0, 4.6, -7.5), "Q5_0": (0, 9.2, 0), "Q5_1": (0, 9.2, -15.5),
    "Q2_K": (80, 13.9, 1.5), "Q3_K": (108, 43.4, 0), "IQ1_S": (0, 7.2, 0), "IQ2_XXS": (0, 53, 0),
    "IQ2_XS": (0, 56, 0), "IQ2_S": (0, 56, 0), "IQ3_XXS": (0, 142, 0), "IQ3_S": (0, 140, 0),
    "IQ4_NL": (0, 67, 0), "IQ4_XS": (0, 1245, 0),
}  # fmt: skip
FP4_DEVIATION = 2.9


def _halves(*values: float) -> Bytes:
    return np.array(values, "<f2").view(np.uint8)


class Noise:
    def __init__(self, seed: int, name: str) -> None:
        self._bits = np.random.SFC64([seed, zlib.crc32(name.encode())])

    def bytes(self, count: int) -> Bytes:
        return np.asarray(self._bits.random_raw(-(-count // 8))).view(np.uint8)[:count]

    def integers(self, count: int, limit: int) -> list[int]:
        return [int(number) % limit for number in self.bytes(4 * count).view("<u4")]

    def uniform(self, dims: Dims, low: float, high: float) -> Floats:
        fractions = self.bytes(2 * math.prod(dims)).view("<u2") / 65535
        return np.asarray(low + (high - low) * fractions, np.float32).reshape(dims)

    def bell(self, dims: Dims, deviation: float) -> Floats:
        """Nearly normal: the sum of four uniform numbers."""
        terms = self.bytes(8 * math.prod(dims)).view("<i2").reshape(4, -1)
        sums = terms.sum(axis=0, dtype=np.int32).astype(np.float32)
        return np.asarray(sums * np.float32(deviation * math.sqrt(3) / 65536)).reshape(dims)

    def rows(self, kind: Type, rows: int, columns: int, deviation: float) -> Bytes:
        """Rows of a type whose weights centre on 0, made without quantizing anything."""
        if kind == Type.F32:
            return self.bell((rows, columns), deviation).view(np.uint8)
        values, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = self.bytes(rows * columns // values * size).reshape(-1, size)
        _set_scales(blocks, kind, deviation)
        return blocks.reshape(rows, -1)


def _set_scales(blocks: Bytes, kind: Type, deviation: float) -> None:
    if kind == Type.Q8_0:
        signed = blocks.view(np.int8)
        np.maximum(signed, -127, out=signed)  # no quantizer writes -128
        blocks.view("<f2")[:, 0] = deviation / BYTE_DEVIATION
    elif kind == Type.Q6_K:
        blocks[:, -2:] = _halves(deviation / (BYTE_DEVIATION * 64 / math.sqrt(12)))
    elif kind in (Type.Q4_K, Type.Q5_K):
        levels = 16 if kind == Type.Q4_K else 32
        step = deviation / (SIX_BIT_RMS * levels / math.sqrt(12))
        # A group's 6-bit minimum is made equal to its 6-bit scale, which centres the group.
        words = blocks.view("<u4")
        words[:, 0] = _halves(step, step * (levels - 1) / 2).view("<u4")
        words[:, 2] = words[:, 1]
        words[:, 3] = (words[:, 3] & 0x0F0F0F0F) * 0x11
    elif kind == Type.MXFP4:
        blocks[:, 0] = 127 + round(math.log2(deviation / FP4_DEVIATION))
    elif kind == Type.NVFP4:
        code = gguf.quants.NVFP4.fp32_to_ue4m3(np.array([deviation / FP4_DEVIATION]))
        blocks[:, :4] = (blocks[:, :4] & 1) + np.maximum(code, 1)
    elif kind == Type.IQ1_M:
        bits = int(_halves(deviation / _UNIT_BLOCKS["IQ1_S"][1]).view("<u2")[0])
        for i in range(4):
            blocks[:, 49 + 2 * i] = blocks[:, 49 + 2 * i] & 15 | (bits >> 4 * i & 15) << 4
    elif kind.name in _UNIT_BLOCKS:
        at, unit, second = _UNIT_BLOCKS[kind.name]
        scales = _halves(deviation / unit, deviation / unit * second)[: 4 if second else 2]
        blocks[:, at : at + len(scales)] = scales
    else:
        raise ValueError(f"no random blocks of type {kind.name}")
