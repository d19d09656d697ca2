"""Each tolerance is tight enough to catch the mistakes that engines make with these models.

A fault is planted in the file or in the probe's input, where it acts as the bug would.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.agreement.cases import EXACT_CASES, ROUNDED_CASES, divergence, limit, recorded_tokens
from tests.agreement.programs import cache_options, probe, probe_rows, sequence
from tests.agreement.selection import graded
from tests.models.geometry import role
from tests.models.gguf_file import write_file
from tests.models.vocabulary import CHATML

every_case = pytest.mark.parametrize("case", graded(EXACT_CASES + ROUNDED_CASES))

SAVED, RESUMED = 32, 45


def swap_first_heads(tensor, head_size, starts):
    """Trades whole rows, which works in any type."""
    rows = tensor.pieces[0].reshape(tensor.dims[0], -1).copy()
    for start in starts:
        pair = slice(start, start + 2 * head_size)
        rows[pair] = np.roll(rows[pair], head_size, axis=0)
    return replace(tensor, pieces=[rows])


def wrong_head_order(g, tensors):
    """In a hybrid, value heads read the wrong key head; elsewhere two query heads trade places."""
    if g.hybrid:
        parts, size = ("attn_qkv", "ssm_conv1d"), g.state_size
        starts = (0, g.key_heads * g.state_size)
    else:
        parts, size, starts = ("attn_q",), g.head_size, (0,)
    return g, [swap_first_heads(t, size, starts) if role(t.name) in parts else t for t in tensors]


def missing_plus_one(g, tensors):
    """In one norm of the whole model."""
    part = "attn_norm" if g.arch == "llama" else "attn_k_norm"
    norm = next(tensor for tensor in tensors if role(tensor.name) == part)
    return g, [replace(t, pieces=[t.pieces[0] - 1]) if t is norm else t for t in tensors]


def wrong_rope_base(g, tensors):
    """As between Qwen3-30B-A3B and the Coder."""
    return replace(g, rope_base=g.rope_base / 10), tensors


@pytest.mark.parametrize("fault", [wrong_head_order, missing_plus_one, wrong_rope_base])
@every_case
def test_faulty_file_is_caught(workshop, case, fault):
    model, path = workshop.model(case.model), workshop.scratch / "faulty.gguf"
    geometry, tensors = fault(model.geometry, workshop.tensors(case))
    write_file(path, geometry, model.vocabulary, CHATML, tensors)
    logits = probe(path, recorded_tokens(case)[:1], *cache_options(case))
    assert divergence(workshop.reference(case)[:1], logits) > limit(case)


@every_case
def test_stale_state_is_caught(workshop, case):
    """The recurrent state lags the tokens; without one, part of a page is another prompt's."""
    tokens = recorded_tokens(case)[0]
    if workshop.model(case.model).geometry.hybrid:
        sequences = [sequence(tokens[:RESUMED]), sequence(tokens, RESUMED, SAVED)]
    else:
        other = np.concatenate([tokens[:SAVED], tokens[SAVED - RESUMED :]])
        sequences = [sequence(other), sequence(tokens, RESUMED)]
    _, resumed = probe_rows(workshop.gguf(case), sequences, cache_options(case))
    assert divergence(workshop.reference(case)[0, RESUMED:], resumed) > limit(case)
