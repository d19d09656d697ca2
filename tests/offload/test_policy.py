"""The cache's policy on traces with skew and drift, beside other policies computed in NumPy."""

import pytest

from tests.offload.traces import REAL_EXPERTS, fixed_hits, least_recently_used, play, real, seeded

SLOTS = 1200  # an eighth of the 35B's experts
MOST_SWAPS = 8


@pytest.mark.parametrize("skew", [0.5, 1])
def test_comes_near_the_best_fixed_set_where_nothing_drifts(skew):
    trace = seeded(1200, skew)
    played = play(trace, 256, SLOTS)
    assert played.swaps.max() == MOST_SWAPS
    assert played.hits[600:].mean() > 0.9 * fixed_hits(trace[600:], 256, SLOTS, trace[:600])


def test_follows_a_change_of_subject():
    trace = seeded(2400, 1, subjects=3)
    hits = play(trace, 256, SLOTS).hits
    settled = hits[600:800].mean()
    assert hits[800:805].mean() < 0.3 * settled
    assert hits[1000:1100].mean() > 0.9 * settled
    assert hits.mean() > 1.1 * fixed_hits(trace, 256, SLOTS)


def test_a_prompt_seeds_it():
    trace = seeded(520, 1)
    cold = play(trace[500:], 256, SLOTS).hits.mean()
    warm = play(trace, 256, SLOTS, prompt=500).hits.mean()
    assert warm > 0.9 * fixed_hits(trace[500:], 256, SLOTS, trace[:500]) > 2 * cold


def test_wastes_few_swaps_where_all_experts_are_alike():
    """A swap reads as much as a miss, so this is what the cache can lose."""
    played = play(seeded(1000, 0), 256, SLOTS)
    assert played.swaps[300:].mean() < 0.03 * 320 * (1 - played.hits.mean())


def test_a_cache_that_holds_everything_never_swaps():
    played = play(seeded(50, 1, layers=6), 256, 6 * 256)
    assert (played.hits.min(), played.swaps.max()) == (1, 0)


@pytest.mark.parametrize(("used", "share"), [(1, 0.1), (1, 0.3), (2, 0.15), (8, 0.33), (8, 0.66)])
def test_on_a_real_models_routing(used, share):
    """Prose, C, Python and prose again. The first 256 tokens are the prompt."""
    trace = real(used)
    slots = round(share * trace.shape[1] * REAL_EXPERTS)
    played = play(trace, REAL_EXPERTS, slots, prompt=256)
    hits, decoded = played.hits.mean(), trace[256:]
    assert hits > 0.98 * fixed_hits(decoded, REAL_EXPERTS, slots)  # which knows the future
    assert hits > fixed_hits(decoded, REAL_EXPERTS, slots, trace[:256])

    # That one swaps at every miss.
    assert hits > 0.98 * least_recently_used(decoded, REAL_EXPERTS, slots)
    assert played.swaps.mean() < 0.1 * (1 - hits) * trace[0].size
