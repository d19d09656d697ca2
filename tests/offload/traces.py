"""Routing traces, [token][layer][choice], and what caches of different kinds make of them."""

import tempfile
from collections import OrderedDict
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.agreement.programs import run
from tests.agreement.reference import Array
from tests.probe import BUILD

REAL_EXPERTS = 32


def real(used: int) -> Array:
    """Each token's likeliest choices. One of 32 is as sparse as the 35B's 8 of 256."""
    return np.array(np.load(Path(__file__).with_name("routing.npz"))["choices"][:, :, :used])


def seeded(tokens: int, skew: float, subjects: int = 1, layers: int = 40) -> Array:
    """8 of 256, by Zipf's law with that exponent. Each subject ranks the experts anew."""
    noise = np.random.default_rng(1)
    odds = -skew * np.log(np.arange(1, 257))
    ranked = noise.permuted(np.broadcast_to(odds, (subjects, layers, 256)), axis=2)
    drawn = ranked[np.arange(tokens) * subjects // tokens] + noise.gumbel(
        size=(tokens, layers, 256)
    )
    return np.array(np.argpartition(-drawn, 8)[:, :, :8])


@dataclass(frozen=True)
class Played:
    """For each decoded token."""

    hits: Array  # as a share of its choices
    swaps: Array


def play(trace: Array, experts: int, slots: int, prompt: int = 0) -> Played:
    _, layers, used = trace.shape
    with tempfile.NamedTemporaryFile() as file:
        trace.astype(np.uint16).tofile(file.name)
        sizes = map(str, (layers, experts, used, slots, prompt))
        printed = run(BUILD / "tests/probes/heat", file.name, *sizes)
    hits, swaps = np.array(printed.split(), int).reshape(-1, 2).T
    return Played(hits / (layers * used), swaps)


def keys_of(trace: Array, experts: int) -> Array:
    return np.array(trace + experts * np.arange(trace.shape[1])[:, None]).reshape(len(trace), -1)


def fixed_hits(trace: Array, experts: int, slots: int, profile: Array | None = None) -> float:
    """Of the set that is best for the profile, by default the trace itself."""
    counts = np.bincount(keys_of(trace if profile is None else profile, experts).ravel())
    return float(np.isin(keys_of(trace, experts), np.argsort(-counts)[:slots]).mean())


def least_recently_used(trace: Array, experts: int, slots: int) -> float:
    """The hits of a cache that sends for every miss, however many that is."""
    held: OrderedDict[int, None] = OrderedDict()
    hits = 0
    for key in keys_of(trace, experts).ravel().tolist():
        hits += key in held
        held[key] = None
        held.move_to_end(key)
        if len(held) > slots:
            held.popitem(last=False)
    return hits / trace.size
