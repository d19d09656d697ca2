"""Writes kernels/code_books.h, the code books of GGUF's i-quants.

    python -m scripts.code_books > kernels/code_books.h

They are constants of the format, and are read from the `gguf` package.
"""

import numpy as np
from gguf import quants

LINE = 100

OPENING = """\
/*
 * The code books of GGUF's i-quants, written by scripts/code_books.py. Iwan Kawrakow made them for
 * llama.cpp, and these values come from its `gguf` package (MIT licence, copyright the ggml
 * authors).
 *
 * An entry has a byte for each weight, the first lowest: its magnitude, or for IQ1 8 * (value + 1).
 */
#ifndef MOE_KERNELS_CODE_BOOKS_H
#define MOE_KERNELS_CODE_BOOKS_H

#include "kernels/portable.h"

/* clang-format off */
"""
CLOSING = """\
/* clang-format on */

#endif
"""


def table(name: str, source: str, factor: int = 1, offset: int = 0) -> str:
    quant = getattr(quants, source)
    quant.init_grid()
    size = quant.grid_shape[1]
    entries = (quant.grid * factor + offset).astype(np.uint8).view(f"<u{size}").ravel()
    words = [f"{entry:#0{2 + 2 * size}x}," for entry in entries]
    each = (LINE + 1) // (len(words[0]) + 1)
    lines = "".join(" ".join(words[i : i + each]) + "\n" for i in range(0, len(words), each))
    return f"MOE_TABLE uint{8 * size}_t moe_book_{name}[{len(words)}] = {{\n{lines}}};\n"


def header() -> str:
    tables = [table("iq1", "IQ1_S", factor=8, offset=8)]
    tables += [table(n.lower(), n) for n in ("IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")]
    return OPENING + "\n".join(tables) + CLOSING


if __name__ == "__main__":
    print(header(), end="")
