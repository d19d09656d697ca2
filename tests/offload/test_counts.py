"""Without a card, speed is held by what steps of the 35B's layers launch, wait for and move."""

from dataclasses import replace

import pytest

from tests.offload.counts import EXPERT, ROW, USED, Shape, measure

SMALL = Shape(layers=2, experts=32, vocab=2048, context=2000)


@pytest.fixture(scope="module")
def steps(module_emulator):
    found = {}

    def of(placed):
        if placed not in found:
            found[placed] = measure(module_emulator(traffic=True, races=False), placed, SMALL)
        return found[placed]

    return of


@pytest.mark.parametrize("kind", ["decode", "verify"])
def test_a_resident_step_is_one_graph_and_one_wait(steps, kind):
    first, *later = (step.cost for step in steps("resident")[kind])
    assert first.graph_launches == 0
    for cost in later:
        assert (cost.submissions, cost.graph_launches, cost.synchronizations) == (1, 1, 1)
        assert cost.launches == first.launches


def test_a_card_with_little_free_memory_launches_one_by_one(emulator):
    shape = replace(SMALL, experts=8)
    roomy = emulator(races=False)
    assert measure(roomy, "resident", shape)["decode"][-1].cost.graph_launches == 1
    tight = emulator(cards=f"gtx1660ti:{roomy.report().peak_bytes[0] + (16 << 20)}", races=False)
    assert measure(tight, "resident", shape)["decode"][-1].cost.graph_launches == 0


def test_small_operations_are_fused(steps):
    """Nine kernels a layer, in place of thirteen; four for the head."""
    assert steps("resident")["decode"][-1].cost.launches <= 9 * SMALL.layers + 4


@pytest.mark.parametrize("kind", ["decode", "verify"])
def test_a_layer_with_cpu_experts_hands_off_once_each_way(steps, kind):
    hybrid, resident = (steps(placed)[kind][-1].cost for placed in ("cpu", "resident"))
    more = hybrid - resident
    assert more.copies_to_device == more.copies_to_host == more.synchronizations == SMALL.layers
    assert SMALL.layers < hybrid.graph_launches <= 2 * SMALL.layers + 1


def test_the_cache_adds_only_its_swaps(steps):
    cached, plain = steps("cached")["decode"], steps("cpu")["decode"]
    assert sum(step.experts["swaps"] for step in cached) > 0
    for step, without in zip(cached, plain, strict=True):
        assert step.cost.copies_to_host == without.cost.copies_to_host
        assert step.cost.synchronizations <= without.cost.synchronizations + 1
        assert step.cost.bytes_to_device < without.cost.bytes_to_device + 8.1 * EXPERT


def test_forty_layers_would_move_under_2_mb_a_token(steps):
    cost = steps("cpu")["decode"][-1].cost
    assert 2 * ROW * SMALL.layers < cost.bytes_to_device + cost.bytes_to_host
    assert (cost.bytes_to_device + cost.bytes_to_host) * 40 / SMALL.layers < 2e6


@pytest.mark.parametrize("placed", ["resident", "cpu", "cached"])
def test_decode_reads_little_more_than_it_needs(steps, placed):
    step = steps(placed)["decode"][-1]
    routed = SMALL.layers * USED if placed == "resident" else step.experts["hits"]
    assert 1 <= step.cost.device_bytes_fetched / SMALL.needed(routed) <= 1.15
