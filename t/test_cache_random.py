"""Clients that continue, edit, repeat and cancel at once, in a cache far too small for them.

tests/cache_random_test.c does the like to the scheduler alone, and audits its pages at each step.
"""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.cache import ATTENTION_ONLY, BRIEF_REPLY, HYBRID, Witness, caching, message, opening, words
from t.jobs import CHAT, post_raw, wait_load

CLIENTS, TURNS = 4, 8
MOST_MESSAGES = 8


def converse(witness, seed):
    """Yields each request with its answer."""
    dice = random.Random(seed)

    def text(role):
        return message(role, words(dice.random(), dice.randint(1, 90)))

    histories = [opening(seed, system=dice.randrange(2))]
    for _ in range(TURNS):
        messages = dice.choice(histories[-3:])
        if dice.random() < 0.3 or len(messages) >= MOST_MESSAGES:
            messages = [*messages[: dice.randrange(1, len(messages), 2)], text("user")]
        body = {"messages": messages} | BRIEF_REPLY
        if dice.random() < 0.3:
            with post_raw(witness.server, body | {"stream": True, "max_tokens": 99}, CHAT) as raw:
                raw.recv(1)
        answer = witness.post(CHAT, body)
        yield body, answer
        reply = answer["choices"][0]["message"]
        histories.append([*messages, message("assistant", reply["content"]), text("user")])


def logprobs(answer):
    entries = answer["choices"][0]["logprobs"]["content"]
    return [entry["token"] for entry in entries], [entry["logprob"] for entry in entries]


@pytest.mark.parametrize(
    ("kind", "settings", "seed"),
    [
        pytest.param(HYBRID, "cache_size 4m;", 0, id="hybrid"),
        *(
            pytest.param(kind, settings, seed, marks=pytest.mark.slow, id=name)
            for seed, (name, kind, settings) in enumerate(
                [
                    ("disk", HYBRID, "cache_size 2m; cache_path cache max_size=8m;"),
                    ("narrow-steps", HYBRID, "cache_size 4m; batch 24;"),
                    ("attention-only", ATTENTION_ONLY, "cache_size 1m;"),
                ],
                start=1,
            )
        ),
    ],
)
def test_every_reply_is_that_of_a_cold_server(nginx, standin, kind, settings, seed):
    model = standin(**kind)
    warm = Witness(nginx(caching(model, f"context 1k; parallel 3; {settings}")))
    cold = Witness(nginx(caching(model, "cache_size 0;")))
    with ThreadPoolExecutor(CLIENTS) as pool:
        played = pool.map(lambda n: [*converse(warm, CLIENTS * seed + n)], range(CLIENTS))
        exchanges = [exchange for client in played for exchange in client]

    for body, answer in exchanges:
        tokens, expected = logprobs(cold.post(CHAT, body))
        assert logprobs(answer) == (tokens, pytest.approx(expected, abs=0.01))

    wait_load(warm.server, running=0)
    assert warm.metric("kv_cache_used_tokens") == 0
    assert warm.metric("cache_evictions_total") > 0
    assert warm.metric("cached_tokens_total") > warm.metric("prompt_tokens_total") / 3
