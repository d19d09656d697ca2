"""Prefill on tensor cores, which takes heads of 128 and 256, under emulation."""

from collections.abc import Sequence

import numpy as np
import pytest

from tests.attention.checks import (
    KINDS,
    Q8_0,
    TENSOR_CORE_TOLERANCE,
    assert_right,
    card,
    used_tensor_cores,
)
from tests.attention.formats import KEYS, encode
from tests.attention.step import Shape, Step
from tests.emulator.fixtures import Maker
from tests.emulator.harness import ARCHS

CASES = {
    "from nothing": (Shape(3, 1, 128, 128, True, normed=False), [(50, 0)]),
    "split, with empty splits": (Shape(2, 1, 256, 64, gated=True), [(36, 94)]),
    "unsplit, with idle warps": (Shape(31, 31, 128), [(33, 130)]),
    "several pages a split": (Shape(8, 2, 256, 64, gated=True), [(9, 290)]),
}
MIXED = Shape(8, 2, 128, gated=True), [(1, 100), (10, 140), (1, 3)]


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("arch", ARCHS)
def test_agrees_with_double_precision(
    emulator: Maker, arch: int, case: str, kinds: Sequence[str]
) -> None:
    (shape, runs), gpu = CASES[case], card(emulator, arch)
    assert_right(Step(shape, kinds, runs), gpu, TENSOR_CORE_TOLERANCE)
    assert used_tensor_cores(gpu)


@pytest.mark.parametrize("kinds", KINDS, ids="+".join)
def test_mixed_runs_with_pages_beyond_4_gib(emulator: Maker, kinds: Sequence[str]) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    step.lowest_page = 2**33 // step.pages[0][0].nbytes
    assert_right(step, card(emulator), TENSOR_CORE_TOLERANCE)


def test_a_gtx_16_does_without(emulator: Maker) -> None:
    gpu = emulator(cards="gtx1660ti", trace=True)
    assert_right(Step(MIXED[0], Q8_0, MIXED[1]), gpu)
    assert not used_tensor_cores(gpu)


def test_weights_too_small_for_f16_still_count(emulator: Maker) -> None:
    """The first key outweighs each other by 2**26, but its value is 0."""
    step = Step(Shape(1, 1, 128, 0, normed=False), KINDS[0], [(33, 1)])
    first = step.page_lists[0][0], 0, 0
    step.queries[:], step.keys[:] = 1, 0
    step.pages[0][first] = encode("F16", KEYS, np.full(128, 26 * np.log(2) / np.sqrt(128)))
    step.pages[1][first] = 0
    answer = step.on(card(emulator))
    expected = step.expected(answer.pages)
    assert np.abs(answer.out - expected).max() < 0.01 * np.abs(expected).max()


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
def test_scores_far_apart_do_not_overflow(emulator: Maker, kinds: Sequence[str]) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    step.gains[0] *= 1e4
    assert np.isfinite(step.on(card(emulator)).out).all()


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
@pytest.mark.parametrize("where", ["query", "key", "value"])
def test_nan_reaches_the_queries_that_meet_it(
    emulator: Maker, where: str, kinds: Sequence[str]
) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    damaged = np.zeros((step.tokens, step.shape.heads), bool)
    if where == "query":
        step.queries[3, 5, 0, 40] = np.nan
        damaged[3, 5] = True
    else:
        step.pages[where == "value"][step.page_lists[1][1], 1, 7] = 0xFF
        damaged[1:-1, 4:] = True
    assert np.array_equal(np.isnan(step.on(card(emulator)).out).any(-1), damaged)
