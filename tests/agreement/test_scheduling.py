"""Logits do not depend, beyond rounding, on how the work was cut up, batched or placed."""

import numpy as np
import pytest

from tests.agreement.cases import (
    EXACT_CASES,
    F32_LIMIT,
    Case,
    assert_exact,
    divergence,
    divergences,
    limit,
    recorded_logits,
    recorded_tokens,
)
from tests.agreement.programs import SANITIZED_PROBE, cache_options, probe, probe_rows, sequence
from tests.models.gguf_form import MIX

# Chunks shorter than the convolution, and ones that end before, on and after a page's end.
RAGGED = "--chunks=1,2,28,1,3,33,1,1,67"
SCHEDULES = {
    "pairs": ["--chunks=2"],
    "pages": ["--chunks=32"],
    "ragged": [RAGGED],
    "shuffled": ["--chunks=7,50", "--shuffle=1"],
    "moved": ["--chunks=19,1,44", "--shuffle=2", "--move"],
    "threads": [RAGGED, "--threads=3"],
    "batch-threads": [RAGGED, "--threads=1", "--batch-threads=2"],
}
EVERYTHING = [RAGGED, "--shuffle=3", "--move", "--threads=2"]

# Inside the convolution's reach, around a page's end, twice at one point, and at a chunk's end.
BRANCH_POINTS = (1, 2, 31, 32, 33, 45, 45, 64, 70, 100)

SCHEDULED_CASES = [
    case for case in EXACT_CASES if case.model in ("qwen35moe-2", "qwen35-3", "llama")
]
QUANTIZED_CASES = [Case("qwen35moe-2", MIX, "q8_0", "q8_0"), Case("qwen35-2", MIX)]


def mates(tokens):
    """Other prompts, of other lengths."""
    return [sequence(tokens[::-1][:length]) for length in (90, 1, 37)]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("case", SCHEDULED_CASES, ids=str)
def test_chunks_and_batch_mates_do_not_matter(workshop, case, schedule, tier):
    tokens = recorded_tokens(case)[0]
    sequences = [sequence(tokens), *mates(tokens), sequence(tokens)]
    first, *_, last = probe_rows(workshop.gguf(case), sequences, [tier, *SCHEDULES[schedule]])
    assert_exact(case, first)
    assert_exact(case, last)


@pytest.mark.parametrize("options", [[], ["--chunks=50"], EVERYTHING], ids=["whole", "50", "all"])
@pytest.mark.parametrize("case", SCHEDULED_CASES, ids=str)
def test_resuming_from_a_saved_state(workshop, case, options, tier):
    tokens = recorded_tokens(case)[0]
    sequences = [sequence(tokens, past) for past in (0, *BRANCH_POINTS)]
    results = probe_rows(workshop.gguf(case), sequences, [tier, *options])
    for past, rows in zip((0, *BRANCH_POINTS), results, strict=True):
        assert_exact(case, rows, past)


@pytest.mark.parametrize("case", SCHEDULED_CASES, ids=str)
def test_branches_that_part_leave_each_other_alone(workshop, case, tier):
    tokens = recorded_tokens(case)[0]
    other = np.concatenate([tokens[:45], tokens[:44:-1]])
    sequences = [sequence(other), sequence(tokens, 45), sequence(other, 40)]
    _, branch, _ = probe_rows(workshop.gguf(case), sequences, [tier, "--chunks=5,11"])
    assert_exact(case, branch, 45)


@pytest.mark.parametrize("case", SCHEDULED_CASES, ids=str)
def test_logits_of_only_the_last_tokens(workshop, case, tier):
    tokens = recorded_tokens(case)[0]
    options = [tier, "--chunks=10", "--outputs=3"]
    rows, *_ = probe_rows(workshop.gguf(case), [sequence(tokens), *mates(tokens)], options)
    wanted = np.arange(len(tokens)) % 10 >= 7
    expected = recorded_logits(case.model, "transformers")[0]
    assert divergence(expected[wanted], rows[wanted]) < F32_LIMIT


@pytest.mark.parametrize("options", [["--chunks=1"], EVERYTHING], ids=["streams", "all"])
@pytest.mark.parametrize("case", QUANTIZED_CASES, ids=str)
def test_quantized_schedules_stay_within_rounding(workshop, case, options, tier):
    logits = probe(workshop.gguf(case), recorded_tokens(case), tier, *options, *cache_options(case))
    assert divergence(workshop.reference(case), logits) <= limit(case)


@pytest.mark.parametrize("case", EXACT_CASES, ids=str)
def test_folder_under_sanitizers(workshop, case):
    tokens = recorded_tokens(case)[0]
    sequences = [sequence(tokens), sequence(tokens[:3]), sequence(tokens, 100)]
    trunk, _, branch = probe_rows(
        workshop.folder(case.model), sequences, EVERYTHING, SANITIZED_PROBE
    )
    assert_exact(case, trunk)
    assert_exact(case, branch, 100)


def test_quantized_file_under_sanitizers(workshop, tier):
    case = QUANTIZED_CASES[0]
    options = [tier, *EVERYTHING, *cache_options(case)]
    sequences = [sequence(row[:40]) for row in recorded_tokens(case)[:2]]
    logits = np.stack(probe_rows(workshop.gguf(case), sequences, options, SANITIZED_PROBE))
    # So few positions cannot average out a changed expert, so this takes their median.
    assert np.median(divergences(workshop.reference(case)[:2, :40], logits)) <= limit(case)
