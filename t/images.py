"""Asking about images, and judging the answers."""

from pathlib import Path
from typing import Any

import numpy as np

from t.harness import Nginx, serving
from t.jobs import CHAT, post
from t.monitoring import METRICS, Scrape
from tests.agreement.cases import coarsen, divergence
from tests.agreement.reference import Array
from tests.images import scenes
from tests.models.vision import image_part, saved

Json = dict[str, Any]

SETTINGS = "context 2k; kv_cache f16;"
FORCED = {"max_tokens": scenes.REPLY_TOKENS, "temperature": 0, "logit_bias": {scenes.SAID: 100}}
FORCED |= {"logprobs": True, "top_logprobs": 20}


def seeing(model: Path, settings: str = "", **options: Any) -> str:
    return serving(model, SETTINGS + settings, locations=METRICS, **options)


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def messages_of(scene: str) -> list[Json]:
    def part(of: scenes.Part) -> Json:
        return text_part(of) if isinstance(of, str) else image_part(saved(scenes.picture(of)))

    return [{"role": role, "content": [*map(part, parts)]} for role, parts in scenes.SCENES[scene]]


def ask(server: Nginx, messages: list[Json], **fields: Any) -> Json:
    return post(server, CHAT, FORCED | {"messages": messages} | fields)


def favourites(reply: Json) -> Array:
    """[token][rank]: log-probabilities."""
    places = reply["choices"][0]["logprobs"]["content"]
    return np.array([[top["logprob"] for top in place["top_logprobs"]] for place in places])


def _with_the_rest(named: Array) -> Array:
    return np.concatenate([named, np.log1p(-np.exp(named).sum(-1, keepdims=True))], -1)


def divergence_from(logits: Array, reply: Json, model: str) -> float:
    """Over the tokens that the reply names, and all others as one."""
    vocabulary = scenes.model(model).vocabulary
    known = {vocabulary.text([token]): token for token in range(len(vocabulary.tokens))}
    places = reply["choices"][0]["logprobs"]["content"]
    ids = [[known[bytes(top["bytes"])] for top in place["top_logprobs"]] for place in places]
    return divergence(coarsen(logits, np.array(ids)), _with_the_rest(favourites(reply)))


def between(expected: Json, actual: Json) -> float:
    """The divergence over the tokens that both replies name, and all others as one."""
    each = []
    for places in zip(
        *(r["choices"][0]["logprobs"]["content"] for r in (expected, actual)), strict=True
    ):
        p, q = ({bytes(t["bytes"]): t["logprob"] for t in at["top_logprobs"]} for at in places)
        both = np.array([[side[token] for token in p if token in q] for side in (p, q)])
        each.append(divergence(*_with_the_rest(both)))
    return float(np.mean(each))


def encoded(server: Nginx) -> float:
    return Scrape(server)("moe_images_encoded_total")
