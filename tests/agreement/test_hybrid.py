"""Whole models on emulated GPUs give the reference's logits, and the CPU's, in every placement."""

import numpy as np
import pytest

from tests.agreement.cases import (
    EXACT_CASES,
    F32_LIMIT,
    MODELS,
    Case,
    assert_exact,
    divergence,
    limit,
    recorded_logits,
    recorded_tokens,
)
from tests.agreement.placements import (
    DENSE_PLACEMENTS,
    PLACEMENTS,
    TWO_CARDS,
    emulated_rows,
    placement,
)
from tests.agreement.programs import SANITIZED_PROBE, cache_options, probe_rows, sequence
from tests.models.gguf_form import MIX

SMALL = Case("qwen3moe-tied")
SMALL_HYBRID = Case("qwen35moe-3")

# A prompt, lone tokens, and a chunk that crosses the end of a page.
LENGTH = 36
CHUNKS = "--chunks=27,1,1,6,1"

# For `make test`: each architecture, and each placement with tied and with untied embeddings.
QUICK = {
    *((SMALL.model, name) for name in PLACEMENTS),
    *((SMALL_HYBRID.model, name) for name in ("whole", "cpu-experts", "everything")),
    ("qwen35-3", "two-gpus"),
    ("qwen3", "cpu-layers"),
    ("llama", "cpu-kv"),
}


def matrix():
    for case in EXACT_CASES:
        for name in PLACEMENTS if "moe" in case.model else DENSE_PLACEMENTS:
            marks = () if (case.model, name) in QUICK else pytest.mark.slow
            yield pytest.param(case, name, id=f"{case.model}-{name}", marks=marks)


def placed(workshop, case, name):
    return placement(name, workshop.model(case.model).geometry.layers).options


@pytest.mark.parametrize(("case", "name"), list(matrix()))
def test_placement_gives_the_references_and_the_cpus_logits(workshop, emulator, case, name):
    model, sequences = workshop.gguf(case), [sequence(recorded_tokens(case)[0, :LENGTH])]
    options = [CHUNKS, "--no-arena", *placed(workshop, case, name)]
    (rows,) = emulated_rows(emulator(cards=TWO_CARDS), model, sequences, options)
    assert_exact(case, rows)
    assert divergence(probe_rows(model, sequences, [CHUNKS])[0], rows) < F32_LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("card", TWO_CARDS)
@pytest.mark.parametrize("case", EXACT_CASES, ids=str)
def test_a_whole_prompt_in_one_step(workshop, emulator, case, card):
    sequences, options = [sequence(recorded_tokens(case)[0])], placed(workshop, case, "whole")
    machine = emulator(cards=card, streams="shuffled", races=False)
    (rows,) = emulated_rows(machine, workshop.folder(case.model), sequences, options)
    assert_exact(case, rows)


@pytest.mark.slow
@pytest.mark.parametrize("arch", [86, 120])
@pytest.mark.parametrize(
    "case",
    [
        SMALL_HYBRID,
        Case("llama"),
        Case("qwen3moe", MIX),
        Case("qwen35moe-2", MIX, "q8_0", "q8_0"),
    ],
    ids=str,
)
def test_whole_models_in_the_code_for_newer_cards(workshop, emulator, case, arch):
    options = ["--chunks=56,1,2,1", *cache_options(case), *placed(workshop, case, "whole")]
    sequences = [sequence(recorded_tokens(case)[0])]
    (rows,) = emulated_rows(emulator(arch, races=False), workshop.gguf(case), sequences, options)
    assert divergence(workshop.reference(case)[0], rows) <= limit(case)


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", ["two-gpus-cpu-experts", "everything"])
def test_shuffled_streams_and_abandoned_steps(workshop, emulator, name, seed):
    machine = emulator(cards=TWO_CARDS, streams="shuffled", order="shuffled", seed=seed)
    tokens = recorded_tokens(SMALL)[0]
    options = ["--chunks=1,5", "--strays", "--threads=2", *placed(workshop, SMALL, name)]
    sequences = [sequence(tokens[:18]), sequence(tokens[:7])]
    for rows in emulated_rows(machine, workshop.folder(SMALL.model), sequences, options):
        assert_exact(SMALL, rows)


def test_a_step_left_running_never_reads_the_next_ones_inputs(workshop, emulator):
    """If it did, a token would enter a recurrent state twice."""
    case = SMALL_HYBRID
    options = ["--chunks=1", "--strays", *placed(workshop, case, "whole")]
    sequences = [sequence(recorded_tokens(case)[0, :4])]
    (rows,) = emulated_rows(emulator(), workshop.gguf(case), sequences, options)
    assert_exact(case, rows)


@pytest.mark.parametrize("name", ["everything", pytest.param("two-gpus", marks=pytest.mark.slow)])
def test_pages_and_states_are_saved_copied_and_moved(workshop, emulator, name):
    case = SMALL_HYBRID
    tokens = recorded_tokens(case)[0]
    sequences = [sequence(tokens[:34]), sequence(tokens[:6], 3), sequence(tokens[:36], 33)]
    options = ["--chunks=20,2,14", "--move", "--shuffle=1", *placed(workshop, case, name)]
    machine = emulator(cards=TWO_CARDS, streams="shuffled")
    results = emulated_rows(machine, workshop.gguf(case), sequences, options, SANITIZED_PROBE)
    for past, rows in zip((0, 3, 33), results, strict=True):
        assert_exact(case, rows, past)


def test_pages_on_two_cards_are_copied_and_moved(workshop, emulator):
    tokens = recorded_tokens(SMALL)[0]
    sequences = [sequence(tokens[:40]), sequence(tokens[:38], 33)]
    options = ["--chunks=34,2", "--move", "--shuffle=2", *placed(workshop, SMALL, "two-gpus")]
    trunk, branch = emulated_rows(
        emulator(cards=TWO_CARDS), workshop.gguf(SMALL), sequences, options
    )
    assert_exact(SMALL, trunk)
    assert_exact(SMALL, branch, 33)


@pytest.mark.parametrize("name", ["whole", "cpu-experts"])
def test_logits_of_only_the_last_tokens_on_unified_memory(workshop, emulator, name):
    tokens = recorded_tokens(SMALL)[0, :30]
    options = ["--chunks=10", "--outputs=3", *placed(workshop, SMALL, name)]
    sequences = [sequence(tokens), sequence(tokens[:4:-1])]
    rows, _ = emulated_rows(emulator(cards="spark"), workshop.gguf(SMALL), sequences, options)
    wanted = np.arange(len(tokens)) % 10 >= 7
    expected = recorded_logits(SMALL.model, "transformers")[0, :30]
    assert divergence(expected[wanted], rows[wanted]) < F32_LIMIT


def shortlisted(row, position):
    """What probe_shortlisted_step() makes of a row."""
    if position % 5 == 4:
        return row
    tokens, scores = np.arange(len(row)), row.copy()
    if position % 3:
        scores[tokens % 7 == position % 7] += 2
    if position % 2:
        scores[(tokens + position) % 3 == 0] = -np.inf
    scores[-13:] = -np.inf
    return np.where(scores >= np.sort(scores)[-1 - position % 9], scores, -np.inf)


def test_shortlists_and_whole_rows_come_from_one_step(workshop, emulator):
    tokens = recorded_tokens(SMALL)[0]
    sequences = [sequence(tokens[:14]), sequence(tokens[20:27])]
    options = ["--chunks=6,1", *placed(workshop, SMALL, "two-gpus-cpu-experts")]
    machine, model = emulator(cards=TWO_CARDS), workshop.gguf(SMALL)
    whole = emulated_rows(machine, model, sequences, options)
    short = emulated_rows(machine, model, sequences, ["--shortlists", *options])
    for rows, actual in zip(whole, short, strict=True):
        expected = [shortlisted(row, position) for position, row in enumerate(rows)]
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_cpu_offers_no_shortlists(workshop):
    with pytest.raises(RuntimeError, match="no shortlists are offered"):
        probe_rows(workshop.gguf(SMALL), ["1,2"], ["--shortlists"])


@pytest.mark.parametrize(
    "case", [Case(SMALL.model, MIX), Case(SMALL.model, "F32", "q8_0", "q8_0")], ids=str
)
def test_quantized_weights_and_cache_in_a_hybrid_placement(workshop, emulator, case):
    options = ["--chunks=56,1,2,1", *cache_options(case), *placed(workshop, case, "some-experts")]
    sequences = [sequence(recorded_tokens(case)[0])]
    (rows,) = emulated_rows(emulator(), workshop.gguf(case), sequences, options)
    assert divergence(workshop.reference(case)[0], rows) <= limit(case)


@pytest.mark.slow
@pytest.mark.parametrize("case", [Case(model, MIX) for model in MODELS], ids=str)
def test_quantized_model_is_within_twice_llama_cpps_error(workshop, emulator, case):
    machine = emulator(cards=TWO_CARDS, races=False)
    options = ["--chunks=56,1,2,1", *placed(workshop, case, "two-gpus-cpu-experts")]
    sequences = [sequence(row) for row in recorded_tokens(case)[:2]]
    rows = np.stack(emulated_rows(machine, workshop.gguf(case), sequences, options))
    assert divergence(workshop.reference(case)[:2], rows) <= limit(case)
