"""Completions, and through them each sampling field."""

import math
from collections import Counter

import openai
import pytest

from t.harness import serving

# The client marks this whole route as deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

X = ord("x")


@pytest.fixture(scope="module")
def hello(module_nginx, standin):
    """Gives the next of "Hel", "lo" and the stop token a logit of 40, and every other token 0."""
    settings = "context 512; sampling temperature=1 top_k=0 top_p=1 min_p=0;"
    return module_nginx(serving(standin(say=["Hel", "lo"]), settings))


@pytest.fixture(scope="module")
def noisy(module_nginx, standin):
    return module_nginx(serving(standin(), "context 512;"))


def complete(server, prompt="?", **fields):
    return server.openai.completions.create(model="test", prompt=prompt, extra_body=fields)


def texts(server, prompt="?", **fields):
    return [choice.text for choice in complete(server, prompt, **fields).choices]


def streamed_texts(server, prompt="?", **fields):
    found = {}
    stream = server.openai.completions.create(
        model="test", prompt=prompt, stream=True, extra_body=fields
    )
    for chunk in stream:
        for choice in chunk.choices:
            found[choice.index] = found.get(choice.index, "") + choice.text
    return [found[index] for index in range(len(found))]


def hel(server):
    """The id of "Hel", which no text is tokenized to."""
    pieces = (server.http.post("/v1/detokenize", json={"tokens": [n]}) for n in range(1600, 1640))
    return 1600 + [piece.json()["content"] for piece in pieces].index("Hel")


@pytest.mark.parametrize("ask", [texts, streamed_texts])
def test_every_form_of_prompt(hello, ask):
    first = hel(hello)
    assert ask(hello, "Say") == ["Hello"]
    assert ask(hello, [X, first]) == ["lo"]
    assert ask(hello, [[first], [X]], n=2) == ["lo", "lo", "Hello", "Hello"]
    assert ask(hello, ["a ", "é "], echo=True, stop="ll") == ["a He", "é He"]
    assert ask(hello, [X, first], echo=True) == ["xHello"]
    assert ask(hello, "Say", echo=True, max_tokens=0) == ["Say"]


def test_usage_counts_each_prompt_once(hello):
    usage = complete(hello, [[X], [X, X, X]], n=2).usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (4, 12, 16)
    assert complete(hello, "<|im_start|><think>").usage.prompt_tokens == 2


def test_logprobs_are_the_models_own(hello):
    choice = complete(hello, logprobs=1, logit_bias={X: 41}, presence_penalty=2, temperature=0)
    logprobs = choice.choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["x", "Hel", "lo"], [0, 1, 4])
    assert logprobs.token_logprobs == pytest.approx([-40, 0, 0], abs=0.05)
    assert logprobs.top_logprobs[0] == pytest.approx({"Hel": 0, "x": -40}, abs=0.05)


@pytest.mark.parametrize(
    ("penalty", "text"),
    [
        ({}, "xxxxxx"),
        ({"presence_penalty": 2}, "xHello"),
        ({"presence_penalty": 0.4}, "xxxxxx"),
        ({"frequency_penalty": 0.4}, "xxxHello"),
    ],
)
def test_penalties_wear_down_a_biased_token(hello, penalty, text):
    assert texts(hello, logit_bias={X: 41}, temperature=0, max_tokens=6, **penalty) == [text]


@pytest.mark.parametrize("name", ["repetition_penalty", "repeat_penalty"])
@pytest.mark.parametrize(("penalty", "text"), [(1.25, "Hel"), (2, "x")])
def test_repetition_penalty_divides_a_prompt_tokens_logit(hello, name, penalty, text):
    fields = {"logit_bias": {X: 30}, "temperature": 0, "max_tokens": 1, name: penalty}
    assert texts(hello, [hel(hello), 1], **fields) == [text]


@pytest.mark.parametrize(
    ("fields", "share"),
    [
        ({}, 1 / (1 + math.e)),
        ({"temperature": 0.5}, 1 / (1 + math.e**2)),
        ({"temperature": 0}, 0),
        ({"top_k": 1}, 0),
        ({"top_k": 2}, 1 / (1 + math.e)),
        ({"top_p": 0}, 0),
        ({"top_p": 0.7}, 0),
        ({"top_p": 0.8}, 1 / (1 + math.e)),
        ({"min_p": 0.4}, 0),
        ({"min_p": 0.3}, 1 / (1 + math.e)),
    ],
)
def test_the_share_of_a_runner_up_one_logit_behind(hello, fields, share):
    drawn = Counter()
    for seed in range(24):
        drawn.update(texts(hello, n=16, max_tokens=1, seed=seed, logit_bias={X: 39}, **fields))
    assert drawn["x"] + drawn["Hel"] == 384
    deviation = math.sqrt(384 * share * (1 - share))
    assert abs(drawn["x"] - 384 * share) <= 3.5 * deviation


def test_a_bias_can_ban_a_token(hello):
    for ban in ({hel(hello): -100, X: 10}, [[hel(hello), False], [X, 10]]):
        assert texts(hello, logit_bias=ban, temperature=0, max_tokens=2) == ["xx"]


def test_ignore_eos_runs_to_the_limit(hello):
    reply = complete(hello, ignore_eos=True, max_tokens=12)
    assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (12, "length")


def test_a_seed_repeats_a_reply_streamed_or_whole(noisy):
    # The bias mixes broken characters into the noise.
    fields = {"max_tokens": 40, "n": 2, "logit_bias": {0xC3: 7, 0xA9: 7, 0xF0: 7}}
    first = texts(noisy, seed=1, **fields)
    assert "\ufffd" in "".join(first)
    assert first[0] != first[1]
    assert streamed_texts(noisy, seed=1, **fields) == first
    assert texts(noisy, seed=2, **fields) != first
    assert texts(noisy, **fields) != texts(noisy, **fields)


def test_a_stop_string_cuts_at_its_first_place(noisy):
    (text,) = texts(noisy, seed=3, max_tokens=40)
    stop = text[40:47]
    for ask in (texts, streamed_texts):
        assert ask(noisy, seed=3, max_tokens=40, stop=stop) == [text[: text.index(stop)]]


@pytest.mark.parametrize(
    ("prompt", "fields", "param"),
    [([2048], {}, "prompt[0]"), ("a", {"suffix": "b"}, "suffix"), ([X] * 512, {}, "prompt")],
)
def test_refusals(noisy, prompt, fields, param):
    with pytest.raises(openai.BadRequestError) as caught:
        complete(noisy, prompt, **fields)
    assert caught.value.param == param


def test_the_longest_prompt_gets_one_token(noisy):
    assert complete(noisy, [X] * 511).usage.total_tokens == 512
