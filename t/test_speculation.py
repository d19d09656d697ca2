"""Replies are the same with drafts as without, and the counts of drafts are true."""

import math
import re
import string
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from t.cache import HYBRID, Witness, caching, message, opening, words
from t.calls import TEXT, function
from t.gpu import on
from t.harness import serving
from t.jobs import CHAT, COMPLETIONS, post, restart
from t.monitoring import METRICS, Scrape, wait_metric
from tests.agreement.cases import recorded_json
from tests.models.gguf_form import write_model
from tests.models.mtp import with_mtp
from tests.models.standin import SCRIPTED_LOGIT, SHAPES
from tests.models.vocabulary import make_vocabulary

SETTINGS = ["ngram", "ngram depth=31", "mtp", "mtp depth=5", "auto"]

# A model with random weights repeats itself, but not always, when it has few tokens to choose from.
FEW = {"logit_bias": dict.fromkeys(b"012", 100), "temperature": 0, "max_tokens": 90}
NUMBERS = {"type": "array", "items": {"enum": [10, 21, 102]}, "minItems": 14, "maxItems": 14}
ASK = {"messages": [message("user", "Count.")]}
REQUESTS = {
    "greedy": FEW,
    "sampled": FEW | {"temperature": 0.4, "top_k": 2, "seed": 5, "n": 3},
    "penalties": FEW
    | {"frequency_penalty": 0.05, "presence_penalty": 1, "repetition_penalty": 1.01},
    "budget": FEW | {"thinking_budget": 41},
    "schema": FEW
    | {
        "chat_template_kwargs": {"enable_thinking": False},
        "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": NUMBERS}},
    },
}


def drafts_of(answer):
    return answer["timings"]["draft_n"], answer["timings"]["draft_n_accepted"]


def assert_same(answer, expected):
    """A divergence of 1e-5, which is rounding, moves a log-probability by about 0.005."""
    assert answer["usage"]["completion_tokens"] == expected["usage"]["completion_tokens"]
    for mine, theirs in zip(answer["choices"], expected["choices"], strict=True):
        for name in "message", "text", "finish_reason":
            assert mine.get(name) == theirs.get(name)
        found, wanted = ((c["logprobs"] or {}).get("content") or [] for c in (mine, theirs))
        assert [e["logprob"] for e in found] == pytest.approx(
            [e["logprob"] for e in wanted], abs=0.01
        )


@pytest.fixture(scope="module")
def servers(module_nginx, standin):
    started = {}

    def get(setting, **model):
        path = standin(mtp=True, **(model or HYBRID))
        if (setting, path) not in started:
            settings = f"context 2k; parallel 4; speculate {setting};"
            started[setting, path] = module_nginx(serving(path, settings, locations=METRICS))
        return started[setting, path]

    return get


@pytest.mark.parametrize("kind", REQUESTS)
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_reply_is_the_same_as_without_drafts(servers, setting, kind):
    body = ASK | REQUESTS[kind] | {"logprobs": True, "top_logprobs": 2}
    answer, expected = post(servers(setting), CHAT, body), post(servers("off"), CHAT, body)
    assert_same(answer, expected)
    drafted, accepted = drafts_of(answer)
    assert drafts_of(expected) == (0, 0)
    if setting != "auto":
        assert drafted > accepted >= ("ngram" in setting)


def test_a_stop_string_ends_a_reply_among_its_drafts(servers):
    body = {"prompt": "0120"} | FEW
    text = post(servers("off"), COMPLETIONS, body)["choices"][0]["text"]
    for end in range(60, 68):
        stopped = body | {"stop": text[end - 30 : end]}
        answer = post(servers("ngram"), COMPLETIONS, stopped)
        assert_same(answer, post(servers("off"), COMPLETIONS, stopped))
        assert answer["choices"][0]["finish_reason"] == "stop"
        assert drafts_of(answer)[1] > 0


@pytest.mark.parametrize("setting", SETTINGS)
def test_requests_that_run_together_are_the_same_as_alone(servers, setting):
    bodies = [
        {"messages": opening(name, 40 * number), "logprobs": True} | request
        for number, (name, request) in enumerate(REQUESTS.items())
    ]
    expected = [post(servers("off"), CHAT, body) for body in bodies]
    server = servers(setting)
    with ThreadPoolExecutor(len(bodies)) as pool:
        for answer, alone in zip(
            pool.map(lambda b: post(server, CHAT, b), bodies), expected, strict=True
        ):
            assert_same(answer, alone)


@pytest.mark.parametrize("setting", ["ngram", "mtp"])
def test_saved_prompts_hold_nothing_of_rejected_drafts(nginx, standin, setting):
    """A, a longer B with the same start, A again, and turns that resume where replies ended."""
    model = standin(mtp=True, **HYBRID)
    cold = Witness(nginx(caching(model, "speculate off; cache_size 0;")))
    server = nginx(caching(model, f"speculate {setting}; cache_path @PREFIX@/saved;"))
    warm = Witness(server)
    tools = [function(f"tool_{letter}", path=TEXT) for letter in string.ascii_lowercase[:4]]
    reply = FEW | {"logprobs": True, "thinking_budget": 40, "tools": tools}

    def ask(messages):
        turn = warm.ask(messages, reply)
        turn.check_same_reply(cold.ask(messages, reply))
        return turn

    short = opening("a", 20)
    first = ask(short)
    ask([short[0], message("user", words("a", 60))])
    assert ask(short).cached > first.prompt - 64
    reply["chat_template_kwargs"] = {"preserve_thinking": True}
    second = ask(first.then("b"))
    assert second.cached > first.prompt + 64
    assert Scrape(server)("moe_draft_tokens_total", source=setting) > 100
    restart(server)
    assert ask(second.then("c")).cached > second.prompt + 64


PIECES = [f"{letter}{letter}!" for letter in string.ascii_lowercase[:21]]


@pytest.mark.parametrize(("setting", "drafted"), [("mtp", 15), ("mtp depth=9", 18)])
def test_a_block_that_is_right_has_all_its_drafts_accepted(servers, setting, drafted):
    server = servers(setting, say=PIECES)
    answer = post(server, CHAT, ASK | {"temperature": 0, "max_tokens": len(PIECES)})
    assert answer["choices"][0]["message"]["content"] == "".join(PIECES)
    assert drafts_of(answer) == (drafted, drafted)
    wait_metric(server, "moe_accepted_draft_tokens_total", drafted, source="mtp")
    metrics = Scrape(server)
    assert metrics("moe_draft_tokens_total", source="mtp") == drafted
    assert metrics("moe_draft_tokens_total", source="ngram") == 0
    assert metrics("moe_decode_tokens_total") == len(PIECES) - 1
    assert metrics("moe_steps_total") == len(PIECES) - drafted


def test_by_default_it_drafts_once_it_has_timed_two_steps(nginx, standin):
    """Whether it goes on depends on the machine's speed, but its first try is free."""
    server = nginx(serving(standin(mtp=True, say=PIECES), "context 1k;"))
    answer = post(server, CHAT, ASK | {"temperature": 0})
    assert answer["choices"][0]["message"]["content"] == "".join(PIECES)
    assert drafts_of(answer)[1] > 0


def chi_square(pairs, biases, temperature):
    """A piece gives the next in PIECES a logit of SCRIPTED_LOGIT, and all others 0."""
    total = 0
    for last in range(len(biases)):
        scores = [bias + SCRIPTED_LOGIT * (i == last + 1) for i, bias in enumerate(biases)]
        weights = [math.exp(score / temperature) for score in scores]
        seen = [pairs[PIECES[last], piece] for piece in PIECES[: len(biases)]]
        for count, weight in zip(seen, weights, strict=True):
            expected = sum(seen) * weight / sum(weights)
            total += (count - expected) ** 2 / expected
    return total


@pytest.mark.parametrize("setting", ["mtp", "ngram"])
def test_sampled_replies_have_the_models_distribution(servers, setting):
    biases, temperature, unlikely = [95, 100, 90], 30, 22.5  # once in 1,000, with 6 degrees
    ids = map(make_vocabulary(SHAPES["tiny"].vocab, PIECES).id, PIECES)
    body = {"prompt": "x", "n": 4, "max_tokens": 1000, "seed": 1, "top_k": 3, "top_p": 1}
    body |= {"temperature": temperature, "logit_bias": dict(zip(ids, biases, strict=False))}
    answer = post(servers(setting, say=PIECES), COMPLETIONS, body)
    pairs = Counter(
        pair for choice in answer["choices"] for pair in pairwise(re.findall("..!", choice["text"]))
    )
    drafted, accepted = drafts_of(answer)
    assert pairs.total() == 4 * 999
    assert 500 < accepted < drafted / 2
    assert chi_square(pairs, biases, temperature) < unlikely
    assert chi_square(pairs, biases, 0.85 * temperature) > unlikely


@pytest.fixture(scope="module")
def small_model(tmp_path_factory):
    model = with_mtp(recorded_json("configs")["qwen35moe-3"])
    return write_model(tmp_path_factory.mktemp("seeded") / "model.gguf", model)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("setting", "placing"),
    [
        ("ngram depth=3", "; devices 0;"),
        ("mtp depth=2", "; devices 0; cpu_experts all;"),
        slow("ngram", "; devices 0 1; tensor_split 1 1; gpu_layers 6; cpu_experts 4;"),
        slow("mtp", " cpu; devices 0;"),
        slow("mtp", "; devices 0 1; tensor_split 1 1;"),
        slow("auto", "; devices 0;"),
    ],
)
def test_a_card_with_drafts_answers_as_a_cpu_does_without(
    nginx, emulator, small_model, setting, placing
):
    """Two replies run together, and a third resumes from where the first of them ended."""
    cpu = nginx(serving(small_model, "context 1k; speculate off; cache_size 0;"))
    gpu = emulator(cards=["gtx1660ti", "rtx2060"], streams="shuffled", races=False)
    settings = f"context 256; parallel 2; batch 32; speculate {setting}; kv_cache f16{placing}"
    server = nginx(on(gpu, small_model, settings))

    def ask(prompt, tokens):
        body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0}
        body |= {"logit_bias": dict.fromkeys(b"01", 100), "frequency_penalty": 0.01}
        answer = post(server, COMPLETIONS, body)
        assert_same(answer, post(cpu, COMPLETIONS, body))
        return answer

    prompt = "00010111001101001110000111"
    both = ask([prompt, "0011"], 12)
    resumed = ask(prompt + both["choices"][0]["text"] + "1", 5)
    assert resumed["timings"]["cache_n"] >= 32
    drafted, accepted = drafts_of(both)
    if setting != "auto":
        assert drafted > accepted >= ("ngram" in setting)
