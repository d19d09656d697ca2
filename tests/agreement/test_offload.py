"""Logits stay the same whichever experts are cached or streamed, in any order of the streams."""

import numpy as np
import pytest

from tests.agreement.cases import F32_LIMIT, Case, assert_exact, divergence, limit, recorded_tokens
from tests.agreement.placements import TWO_CARDS, emulated_rows, placement
from tests.agreement.programs import SANITIZED_PROBE, probe_rows, sequence
from tests.models.gguf_form import MIX
from tests.models.noise import Noise
from tests.offload.counts import steps_of

SMALL, HYBRID = Case("qwen3moe-tied"), Case("qwen35moe-3")
ORDERS = [("late", 0), ("eager", 0), ("copies", 0), ("shuffled", 1), ("shuffled", 2)]
FUSION, GRAPHS = 8, 16  # as in kernels/gpu.h


def geometry(workshop, case):
    return workshop.model(case.model).geometry


def expert_bytes(g):
    return 3 * 4 * g.width * g.ffn


def offloaded(g, slots):
    return [f"--gpus={g.layers},0", f"--cache={slots * expert_bytes(g)}"]


def totals(machine):
    marks = machine.report().of_kind("stepped")
    names = ("hits", "streamed", "on_cpu", "swaps", "sent")
    return marks[-1] | {name: sum(mark[name] for mark in marks) for name in names}


@pytest.mark.parametrize(("streams", "seed"), ORDERS)
@pytest.mark.parametrize("state", ["empty", "full", "churning"])
def test_decoding_beside_a_cache(workshop, emulator, state, streams, seed):
    g, machine = geometry(workshop, SMALL), emulator(streams=streams, seed=seed)
    slots = {"empty": 0, "full": g.layers * g.experts, "churning": 7}[state]
    options = ["--chunks=1,1,3", *offloaded(g, slots), *(["--fill"] if state == "full" else [])]
    tokens = recorded_tokens(SMALL)[0, :60]
    (rows,) = emulated_rows(machine, workshop.gguf(SMALL), [sequence(tokens)], options)
    assert_exact(SMALL, rows)

    counted = totals(machine)
    assert counted["hits"] + counted["on_cpu"] == len(tokens) * g.layers * g.experts_used
    assert (counted["hits"] > 0, counted["on_cpu"] > 0) == (state != "empty", state != "full")
    assert counted["swaps"] > slots if state == "churning" else counted["swaps"] == 0


@pytest.mark.parametrize("cached", [False, True], ids=["alone", "cached"])
@pytest.mark.parametrize("to", ["gpu", "cpu", "both"])
@pytest.mark.parametrize("case", [SMALL, pytest.param(HYBRID, marks=pytest.mark.slow)], ids=str)
def test_a_streamed_prompt(workshop, emulator, case, to, cached):
    g, machine = geometry(workshop, case), emulator(streams="shuffled", seed=len(to))
    where = [*offloaded(g, 3 * g.layers), "--fill"] if cached else [f"--gpus={g.layers},0"]
    options = ["--chunks=50,1,1,1", "--no-arena", "--threads=2", f"--stream={to}", *where]
    tokens = [sequence(recorded_tokens(case)[0, :53])]
    (rows,) = emulated_rows(machine, workshop.gguf(case), tokens, options, SANITIZED_PROBE)
    assert_exact(case, rows)

    prompt = machine.report().of_kind("stepped")[0]
    places = [prompt[name] for name in ("hits", "streamed", "on_cpu")]
    assert sum(places) == 50 * g.layers * g.experts_used
    assert [count > 0 for count in places] == [cached, to != "cpu", to != "gpu"]


def test_measured_rates_keep_experts_from_a_card_that_is_slow(workshop, emulator):
    g, sent = geometry(workshop, SMALL), []
    text = [sequence(np.tile(recorded_tokens(SMALL)[0, :50], 12))]
    for rates in ("gpu", "measured"):
        machine = emulator(streams="shuffled", races=False, slow_kernel="sort_kernel")
        options = [f"--stream={rates}", "--fill", "--no-arena", *offloaded(g, 3)]
        (rows,) = emulated_rows(machine, workshop.gguf(SMALL), text, options)
        assert_exact(SMALL, rows[:50])
        sent.append(totals(machine)["sent"])
    assert sent[0] > 0 == sent[1]


def test_a_prompt_leaves_its_experts_in_the_cache(workshop, emulator):
    g, machine = geometry(workshop, SMALL), emulator()
    options = ["--chunks=50,1", "--stream=gpu", *offloaded(g, g.layers * g.experts)]
    emulated_rows(
        machine, workshop.gguf(SMALL), [sequence(recorded_tokens(SMALL)[0, :51])], options
    )
    prompt, reply = machine.report().of_kind("stepped")
    assert (prompt["hits"], reply["on_cpu"], reply["swaps"]) == (0, 0, 0)


@pytest.fixture(scope="module")
def long_text(workshop):
    """Its tokens, and the CPU's logits."""
    tokens = sequence(np.array(Noise(1, "long").integers(700, geometry(workshop, SMALL).vocab)))
    return tokens, probe_rows(workshop.gguf(SMALL), [tokens], ["--tier=plain"])[0]


@pytest.mark.parametrize(
    ("streams", "seed"),
    [*ORDERS, *(pytest.param("shuffled", seed, marks=pytest.mark.slow) for seed in range(3, 20))],
)
def test_a_long_prompt_takes_back_what_was_lent(workshop, emulator, long_text, streams, seed):
    """Wide steps and new pages keep recalling slots, some while an expert is on its way to them."""
    g, (tokens, expected) = geometry(workshop, SMALL), long_text
    machine = emulator(streams=streams, seed=seed, races=False)
    chunks = "--chunks=1,1,160,1,1,40,1,1,1,70,20,1"
    options = [chunks, "--tier=plain", "--stream=both", "--fill", *offloaded(g, 1)]
    (rows,) = emulated_rows(machine, workshop.gguf(SMALL), [tokens], options)
    assert max(divergence(expected[i : i + 20], rows[i : i + 20]) for i in range(0, 700, 20)) < (
        F32_LIMIT
    )
    counted = totals(machine)
    assert counted["slots"] > 1 + counted["slots_in_pages"] > 1
    assert min(counted[name] for name in ("hits", "streamed", "on_cpu", "swaps")) > 0


def test_a_page_is_recalled_while_an_expert_is_on_its_way_to_it(workshop, emulator):
    """After the first step its page moves to the highest place, which was lent until then."""
    g, tokens = geometry(workshop, HYBRID), recorded_tokens(HYBRID)[0, :50]
    options = ["--chunks=1,1,30", "--move", *offloaded(g, 0)]
    text = [sequence(np.tile(tokens, 2))]
    (rows,) = emulated_rows(emulator(races=False), workshop.gguf(HYBRID), text, options)
    assert_exact(HYBRID, rows[:50])


def test_the_ring_is_recalled_before_experts_are_sent_to_it(workshop, emulator):
    """Decoding leaves experts in the ring's deeper part, which must first move out of it."""
    g, model = geometry(workshop, HYBRID), workshop.gguf(HYBRID)
    text = [sequence(np.array(Noise(3, "ring").integers(260, g.vocab)))]
    options = ["--chunks=" + "1," * 20 + "240", "--tier=plain", "--stream=gpu", "--fill"]
    rows = [
        emulated_rows(emulator(streams=order, races=False), model, text, options + offloaded(g, 16))
        for order in ("eager", "copies")
    ]
    assert divergence(rows[0][0], rows[1][0]) < F32_LIMIT


@pytest.mark.parametrize("streams", ["late", "eager"])
@pytest.mark.parametrize("slots", [None, 6])
def test_each_needed_expert_crosses_the_bus_at_most_once_a_chunk(
    workshop, emulator, streams, slots
):
    """The second and third chunks may send experts before they are chosen."""
    g, machine = geometry(workshop, SMALL), emulator(streams=streams, races=False)
    where = offloaded(g, slots) if slots else [f"--gpus={g.layers},0"]
    tokens = sequence(np.array(Noise(2, "chunks").integers(3 * 64, g.vocab)))
    emulated_rows(machine, workshop.gguf(SMALL), [tokens], ["--chunks=64", "--stream=gpu", *where])
    everything = g.layers * g.experts
    for i, step in enumerate(steps_of(machine.report())["stepped"]):
        assert step.cost.bytes_to_device // expert_bytes(g) == step.experts["sent"]
        assert step.experts["sent"] == everything or (slots and i and step.experts["hits"])
        assert step.experts["sent"] <= everything


def test_an_expert_that_nobody_chose_is_not_sent(workshop, emulator):
    """One token, over and over, attends to the same value and so chooses the same experts."""
    g, machine = geometry(workshop, SMALL), emulator()
    options = ["--chunks=40", "--stream=gpu", f"--gpus={g.layers},0"]
    emulated_rows(machine, workshop.gguf(SMALL), [",".join(["5"] * 120)], options)
    for step in steps_of(machine.report())["stepped"]:
        assert step.cost.bytes_to_device // expert_bytes(g) == g.layers * g.experts_used


@pytest.mark.parametrize("seed", [1, 2])
def test_two_cards_with_moved_pages_and_abandoned_steps(workshop, emulator, seed):
    g, tokens = geometry(workshop, HYBRID), recorded_tokens(HYBRID)[0]
    machine = emulator(cards=TWO_CARDS, streams="shuffled", seed=seed, races=False)
    options = ["--chunks=34,1,2", "--strays", "--move", f"--shuffle={seed}", "--stream=both"]
    options += [f"--cache={5 * expert_bytes(g)}", "--fill"]
    options += placement("two-gpus-cpu-experts", g.layers).options
    sequences = [sequence(tokens[:38]), sequence(tokens[:38], 33)]
    trunk, branch = emulated_rows(machine, workshop.gguf(HYBRID), sequences, options)
    assert_exact(HYBRID, trunk)
    assert_exact(HYBRID, branch, 33)


def test_only_the_last_rows_pass_the_last_layer_of_a_streamed_step(workshop, emulator):
    g = geometry(workshop, SMALL)
    options = ["--chunks=40,1", "--outputs=1", "--stream=gpu", *offloaded(g, 9)]
    tokens = [sequence(recorded_tokens(SMALL)[0, :41])]
    (rows,) = emulated_rows(emulator(), workshop.gguf(SMALL), tokens, options)
    assert_exact(SMALL, rows[39:], 39)


@pytest.mark.parametrize("card", ["gtx1660ti", "rtx2060"])
def test_quantized_experts_of_several_sizes(workshop, emulator, card):
    case = Case("qwen35moe-2", MIX)
    machine, layers = emulator(cards=card, streams="shuffled", races=False), 5
    options = [
        "--chunks=56,1,2,1",
        "--stream=both",
        f"--gpus={layers},0",
        "--cache=1500000",
        "--fill",
    ]
    (rows,) = emulated_rows(
        machine, workshop.gguf(case), [sequence(recorded_tokens(case)[0])], options
    )
    assert divergence(workshop.reference(case)[0], rows) <= limit(case)
    assert min(totals(machine)[name] for name in ("hits", "streamed", "on_cpu")) > 0


@pytest.mark.parametrize("name", ["whole", "cpu-experts", "everything"])
def test_graphs_change_no_bit_and_fusion_only_rounding(workshop, emulator, name):
    model, tokens = workshop.gguf(HYBRID), [sequence(recorded_tokens(HYBRID)[0, :38])]
    options = [
        "--chunks=28" + ",1" * 10,
        *placement(name, geometry(workshop, HYBRID).layers).options,
    ]
    rows, counted = {}, {}
    for without in (0, GRAPHS, FUSION):
        machine = emulator(cards=TWO_CARDS, races=False)
        (rows[without],) = emulated_rows(machine, model, tokens, [f"--without={without}", *options])
        counted[without] = machine.report().counters
        assert_exact(HYBRID, rows[without])
    np.testing.assert_array_equal(rows[0], rows[GRAPHS])
    assert counted[0].graph_launches > counted[GRAPHS].graph_launches == 0
    assert counted[FUSION].launches > counted[0].launches


@pytest.mark.parametrize("launch", [3, 14, 30, 75])
def test_a_card_that_fails_in_mid_stream_fails_the_step(workshop, emulator, launch):
    options = ["--chunks=40,1,1", "--stream=both", *offloaded(geometry(workshop, SMALL), 4)]
    with pytest.raises(RuntimeError, match=r"with 1:\nlogits: device GPU-\S+ failed: .* \(lost\)"):
        emulated_rows(
            emulator(fail_launch=launch), workshop.gguf(SMALL), [",".join(["1", "2"] * 42)], options
        )
