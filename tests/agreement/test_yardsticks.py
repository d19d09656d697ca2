"""What the other tests measure with. No engine runs here."""

import math

import numpy as np
import pytest

from tests.agreement.cases import (
    EXACT_CASES,
    F32_LIMIT,
    ROUNDED_CASES,
    coarsen,
    divergence,
    recorded_json,
    recorded_logits,
)


def test_divergence_is_kl_from_the_expected_distribution():
    expected, actual = np.log([[0.5, 0.5]]), np.log([[0.9, 0.1]]) + 7
    assert divergence(expected, actual) == pytest.approx(math.log(5 / 3))
    assert not divergence(expected, np.array([[0, np.nan]])) < math.inf


def test_coarsening_pools_the_other_tokens():
    coarse = coarsen(np.log([[0.1, 0.2, 0.3, 0.4]]), np.array([[3, 1]]))
    assert np.exp(coarse[0]) == pytest.approx([0.4, 0.2, 0.4])


@pytest.mark.parametrize("case", EXACT_CASES + ROUNDED_CASES, ids=str)
def test_weights_are_those_that_were_recorded(workshop, case):
    assert workshop.digest(case) == recorded_json("cases")[str(case)]["weights"]


@pytest.mark.parametrize("oracle", ["transformers", "llama.cpp"])
@pytest.mark.parametrize("case", EXACT_CASES, ids=str)
def test_numpy_reference_matches_the_oracles(workshop, case, oracle):
    expected = recorded_logits(case.model, oracle)
    assert divergence(expected, workshop.reference(case)) < F32_LIMIT / 500


@pytest.mark.parametrize("case", ROUNDED_CASES, ids=str)
def test_limit_does_not_rest_on_a_few_positions(case):
    recorded = recorded_json("cases")[str(case)]
    assert recorded["standard_error"] < recorded["divergence"] / 5
