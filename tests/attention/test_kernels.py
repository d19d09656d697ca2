"""The GPU's attention under emulation, held more tightly than `moectl check` can hold it.

That compares with the CPU, whose new keys may round the other way. Here the expected output is
computed from the pages that the GPU itself stored, and those are checked apart.
"""

from collections.abc import Sequence

import numpy as np
import pytest

from tests.attention.checks import KINDS, MIXED, Q8_0, assert_right
from tests.attention.step import PAGE, Shape, Step
from tests.emulator.fixtures import Maker
from tests.emulator.harness import ARCHS

# Runs of (count, past). Up to 32 rows of a KV head go to the decode kernel. Prefill with heads of
# 128 or 256 goes to tensor cores where there are any, and test_tensor_cores.py has those cases.
MIXED_RUNS = [(1, 200), (17, 120), (8, 0), (9, 3), (1, 5)]
CASES = {
    "decode at the edges of pages": (Shape(8, 1, 256, 64, gated=True), [(1, 0), (1, 31), (1, 32)]),
    "decode with several pages a split": (Shape(8, 2, 128, 128), [(1, 2500)]),
    "decode unsplit": (Shape(13, 13, 512, 2, normed=False), [(1, 70)]),
    "drafts across a page's end": (Shape(6, 1, 96, 48, True), [(5, 62), (2, 0)]),
    "a group wider than a band": (Shape(20, 1, 32), [(1, 40)]),
    "a group too wide to decode": (Shape(35, 1, 32), [(1, 40), (2, 3)]),
    "prefill from nothing": (Shape(3, 1, 64, 64, True, normed=False), [(50, 0)]),
    "prefill split, with empty splits": (Shape(2, 1, 160, 40, gated=True), [(36, 94)]),
    "prefill with several tiles of keys": (Shape(13, 13, 32), [(33, 130)]),
    "prefill of the widest head": (Shape(8, 1, 512, 512), [(5, 20)]),
    "mixed": (Shape(8, 2, 96, gated=True), MIXED_RUNS),
    "more runs than lanes": (Shape(2, 1, 32), [*((1, i) for i in range(34)), (17, 2)]),
}


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("arch", ARCHS)
def test_agrees_with_double_precision(
    emulator: Maker, arch: int, case: str, kinds: Sequence[str]
) -> None:
    shape, runs = CASES[case]
    assert_right(Step(shape, kinds, runs), emulator(arch))


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
def test_a_usual_head_on_a_card_without_tensor_cores(emulator: Maker, kinds: Sequence[str]) -> None:
    assert_right(Step(Shape(8, 2, 128, gated=True), kinds, MIXED_RUNS), emulator())


@pytest.mark.parametrize("kinds", KINDS[2:], ids="+".join)
def test_keys_and_values_may_differ_in_type(emulator: Maker, kinds: Sequence[str]) -> None:
    assert_right(Step(MIXED[0], kinds, MIXED[1]), emulator())


def test_bounds_on_runs_may_be_loose(emulator: Maker) -> None:
    step = Step(MIXED[0], Q8_0, MIXED[1])
    step.longest_run, step.longest_context = 12, 262144
    assert_right(step, emulator())


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
def test_pages_may_lie_beyond_4_gib(emulator: Maker, kinds: Sequence[str]) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    step.lowest_page = 2**33 // step.pages[0][0].nbytes
    assert_right(step, emulator())


@pytest.mark.slow
@pytest.mark.parametrize("count", [1, 5])
def test_the_longest_context(emulator: Maker, count: int) -> None:
    step = Step(Shape(8, 1, 32), Q8_0, [(count, 262144 - count)])
    assert_right(step, emulator(races=False))


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
def test_scores_far_apart_do_not_overflow(emulator: Maker, kinds: Sequence[str]) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    step.gains[0] *= 1e4
    assert np.isfinite(step.on(emulator()).out).all()


def test_the_order_of_blocks_changes_no_bit(emulator: Maker) -> None:
    step = Step(MIXED[0], Q8_0, MIXED[1])
    first, second = (step.on(emulator(order=order)).out for order in ("forward", "shuffled"))
    assert np.array_equal(first, second)


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
@pytest.mark.parametrize("where", ["query", "new key", "new value", "old key", "old value"])
def test_nan_reaches_the_queries_that_meet_it(
    emulator: Maker, where: str, kinds: Sequence[str]
) -> None:
    step = Step(MIXED[0], kinds, MIXED[1])
    damaged = np.zeros((step.tokens, step.shape.heads), bool)
    if where == "query":
        step.queries[:2, 5, 0, 40] = np.nan
        damaged[:2, 5] = True
    else:
        damaged[:-1, 4:] = True
        if where.startswith("new"):
            (step.keys if "key" in where else step.values)[:2, 1, 40] = np.nan
        else:
            step.pages["value" in where][[pages[1] for pages in step.page_lists[:2]], 1, 7] = 0xFF
    assert np.array_equal(np.isnan(step.on(emulator()).out).any(-1), damaged)


@pytest.mark.parametrize("kinds", KINDS[:2], ids="+".join)
@pytest.mark.parametrize(
    ("shape", "filling"), [(Shape(16, 2, 256), 24), (Shape(9, 3, 64), 64)], ids=str
)
def test_decode_reads_a_row_once_for_all_its_heads(
    emulator: Maker, shape: Shape, filling: int, kinds: Sequence[str]
) -> None:
    """From `filling` pages on, the card is full of splits, and only keys and values are added."""
    read = []
    for pages in (filling, 2 * filling):
        step, gpu = Step(shape, kinds, [(1, pages * PAGE - 1)]), emulator()
        step.on(gpu)
        read.append(gpu.report().counters.device_bytes_read)
    needed = filling * sum(plane[0].nbytes for plane in step.pages)
    assert needed <= read[1] - read[0] <= 1.15 * needed
