"""What the tests of attention hold an answer to, and the cards that give it."""

import numpy as np

from tests.attention.formats import KEYS, VALUES, dequantize, encode, is_rotated, rotation
from tests.attention.step import Shape, Step
from tests.cuda.running import CARDS, launched
from tests.emulator.fixtures import Maker
from tests.emulator.harness import Emulator

F16, Q8_0 = ("F16", "F16"), ("Q8_0", "Q8_0")
KINDS = [F16, Q8_0, ("F16", "Q8_0"), ("Q8_0", "F16")]

# Of a row's largest value. Floats round scores by about 1e-6. A query that meets Q8_0 keys is
# rounded to 16 bits, which moves scores that spread by 2 by 4e-5, and their extremes by 2e-4.
TOLERANCES = {"F16": 2e-5, "Q8_0": 3e-4}

MIXED = Shape(8, 2, 64, gated=True), [(1, 100), (10, 140), (1, 3)]

# Of a row's largest value. Rounding to F16 moves a value by 2e-4 of itself on average. In a query
# and a key, that moves scores that spread by 2 by 6e-4, and their extremes by five times as much.
TENSOR_CORE_TOLERANCE = 3e-3


def used_tensor_cores(gpu: Emulator) -> bool:
    return any("attention_tensor_kernel" in name for name in launched(gpu))


def card(emulator: Maker, arch: int = 75) -> Emulator:
    return emulator(arch, cards=CARDS[arch], trace=True)


def assert_right(step: Step, gpu: Emulator, tolerance: float | None = None) -> None:
    answer = step.on(gpu)
    page, row = step.new_places()
    keys = step.prepared(step.keys, step.gains[1])
    if is_rotated(step.kinds[0], KEYS):
        keys = keys @ rotation(step.shape.size).T
    stored = dequantize(step.kinds[0], answer.pages[0][page, :, row])
    half_a_step = 2**-11 + (1 / 254 if step.kinds[0] == "Q8_0" else 1e-6)
    assert (np.abs(stored - keys).max(-1) <= half_a_step * np.abs(keys).max(-1)).all()

    step.pages[0][page, :, row] = answer.pages[0][page, :, row]
    step.pages[1][page, :, row] = encode(step.kinds[1], VALUES, step.values)
    assert all(map(np.array_equal, answer.pages, step.pages))

    assert step.error(answer) < (tolerance or TOLERANCES[step.kinds[0]])
