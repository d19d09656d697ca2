"""Attention over the packed KV types, on the CPU and under emulation, against NumPy."""

from itertools import product

import numpy as np
import pytest

from tests.attention.checks import MIXED, TENSOR_CORE_TOLERANCE, TOLERANCES, card, used_tensor_cores
from tests.attention.formats import PACKED, encode
from tests.attention.step import Shape, Step
from tests.emulator.harness import ARCHS

KEY_KINDS = ["F16", "Q8_0", *PACKED]
EVERY_PAIR = [pair for pair in product(KEY_KINDS, KEY_KINDS[:-1]) if set(pair) & set(PACKED)]
# Each type once as keys and once as values.
SOME_PAIRS = [("Q4_0", "FP8"), ("FP8", "TBQ4"), ("TBQ4", "Q4_0"), ("TBQP3", "TBQ3")]
SOME_PAIRS += [("TBQ3", "Q8_0"), ("Q8_0", "TBQ4"), ("F16", "TBQ3"), ("TBQ4", "F16")]
SIZES = range(32, 513, 32)
RUNS = [(1, 70), (9, 28)]  # one for decode and one for prefill


def pairs(quick):
    marks = {pair: () if pair in quick else pytest.mark.slow for pair in EVERY_PAIR}
    return pytest.mark.parametrize(
        "kinds", [pytest.param(pair, marks=mark) for pair, mark in marks.items()], ids="+".join
    )


def assert_right(step, answer, tolerance=None):
    """Floats may round a tie otherwise than doubles, so a few stored bytes may differ."""
    page, row = step.new_places()
    new = step.prepared(step.keys, step.gains[1]), step.values
    for plane, (before, after) in enumerate(zip(step.pages, answer.pages, strict=True)):
        assert (after[page, :, row] != encode(step.kinds[plane], plane, new[plane])).mean() < 0.002
        expected = before.copy()
        expected[page, :, row] = after[page, :, row]
        assert np.array_equal(after, expected)
    tolerance = tolerance or TOLERANCES["Q8_0" if step.kinds[0] == "Q8_0" else "F16"]
    assert step.error(answer) < tolerance


@pairs(EVERY_PAIR)
def test_each_pair_on_the_cpu(kinds):
    step = Step(Shape(8, 2, 96, gated=True), kinds, [(1, 600), (9, 28)])
    assert_right(step, step.on_cpu())


@pytest.mark.parametrize("size", SIZES)
def test_each_head_size_on_the_cpu(size):
    step = Step(Shape(4, 1, size), SOME_PAIRS[size // 32 % 4], RUNS)
    assert_right(step, step.on_cpu())


@pairs(SOME_PAIRS)
@pytest.mark.parametrize("arch", ARCHS)
def test_each_pair_on_a_gpu(emulator, arch, kinds):
    step = Step(Shape(8, 2, 96, gated=True), kinds, RUNS)
    assert_right(step, step.on(emulator(arch)))


@pairs(SOME_PAIRS[:5])
@pytest.mark.parametrize("size", [128, pytest.param(256, marks=pytest.mark.slow)])
@pytest.mark.parametrize("arch", ARCHS)
def test_each_pair_on_tensor_cores(emulator, arch, size, kinds):
    step, gpu = Step(Shape(4, 1, size, gated=True), kinds, RUNS), card(emulator, arch)
    assert_right(step, step.on(gpu), TENSOR_CORE_TOLERANCE)
    assert used_tensor_cores(gpu)


@pytest.mark.parametrize("kinds", SOME_PAIRS[:4], ids="+".join)
@pytest.mark.parametrize(
    "size", [pytest.param(size, marks=() if size == 160 else pytest.mark.slow) for size in SIZES]
)
def test_cpu_and_gpu_store_the_same_bytes(emulator, size, kinds):
    """Without a norm or RoPE, both round the same heads: some tiny, some huge, some all ties."""
    step = Step(Shape(4, 1, size, 0, normed=False), kinds, RUNS)
    for heads in step.keys, step.values:
        heads[1], heads[2], heads[3, :, 1:] = 0, np.sign(heads[2]), 0
        heads[4:9] *= np.array([1e-9, 1e-5, 1e-3, 30, 1e3])[:, None, None]
    step.queries /= 1e3
    found = step.on(emulator())
    assert all(map(np.array_equal, found.pages, step.on_cpu().pages))
    assert step.error(found) < TOLERANCES["F16"]


@pytest.mark.parametrize("kinds", SOME_PAIRS[:4], ids="+".join)
@pytest.mark.parametrize("device", ["cpu", "gtx1660ti", "rtx2060"])
def test_stale_bytes_change_no_bit(emulator, device, kinds):
    steps = [Step(Shape(4, 1, 128), kinds, [(1, 5), (9, 3)]) for _ in range(2)]
    for plane in steps[1].pages:
        rows = plane.swapaxes(1, 2)
        rows[steps[1].stale] = np.random.default_rng(4).integers(0, 256, rows.shape)[steps[1].stale]
    first, second = (s.on_cpu() if device == "cpu" else s.on(emulator(cards=device)) for s in steps)
    assert np.array_equal(first.out, second.out)


@pytest.mark.slow
@pytest.mark.parametrize("kinds", SOME_PAIRS[:4], ids="+".join)
def test_split_contexts_with_pages_beyond_4_gib(emulator, kinds):
    step = Step(MIXED[0], kinds, [(1, 2500), *MIXED[1]])
    step.lowest_page = 2**33 // step.pages[0][0].nbytes
    assert_right(step, step.on(emulator()))


@pytest.mark.parametrize("kinds", SOME_PAIRS[:4], ids="+".join)
@pytest.mark.parametrize("device", ["cpu", pytest.param("gpu", marks=pytest.mark.slow)])
def test_nan_reaches_the_queries_that_meet_it(emulator, device, kinds):
    step = Step(Shape(6, 3, 64), kinds, [(1, 40), (17, 3)])
    step.keys[:2, 1, 40] = step.values[:2, 2, 40] = np.nan
    answer = step.on_cpu() if device == "cpu" else step.on(emulator())
    assert (np.isnan(answer.out).any(-1) == [False] * 2 + [True] * 4).all()
