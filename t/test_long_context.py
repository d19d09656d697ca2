"""One conversation fills the trained context of a hybrid model, and then goes on."""

import os
import random
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from t.cache import SLACK
from t.harness import read_proc, serving
from tests.agreement.reference import Reference, log_softmax
from tests.models.gguf_file import write_file
from tests.models.gguf_form import encode_weights, read_weights
from tests.models.prompts import Prompter
from tests.models.standin import SHAPES
from tests.models.vocabulary import CHATML, make_vocabulary
from tools.bench.chat import message
from tools.bench.trace import words

pytestmark = pytest.mark.slow

G = SHAPES["narrow"]
VOCABULARY = make_vocabulary(G.vocab)
PROMPTER = Prompter(CHATML, VOCABULARY)
CONTEXT, REPLY, MESSAGES = 262_144, 64, 255
KV_BYTES = CONTEXT * 2 * G.kv_heads * G.head_size * 2
PREFILL_SECONDS = 1800

# Attention that is spread evenly over so many tokens adds nothing, right or wrong.
SHARPNESS = 6
TOLERANCE = 0.001  # of a mean error in log-probabilities


@dataclass
class Turn:
    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    usage: dict
    finish_reason: str


def ask(server, messages, **fields):
    body = {"messages": messages, "seed": 1, "ignore_eos": True, "logprobs": True} | fields
    response = server.http.post("/v1/chat/completions", json=body, timeout=PREFILL_SECONDS)
    assert response.status_code == 200, response.text
    choice = response.json()["choices"][0]
    entries = choice["logprobs"]["content"]
    return Turn(
        PROMPTER.tokens(body),
        [VOCABULARY.id(bytes(entry["bytes"])) for entry in entries],
        [entry["logprob"] for entry in entries],
        response.json()["usage"],
        choice["finish_reason"],
    )


def history():
    """It leaves room for just REPLY tokens."""
    dice, roles = random.Random(0), ("user", "assistant")
    messages = [
        message(roles[n % 2], words(dice, CONTEXT / MESSAGES - 16)) for n in range(MESSAGES)
    ]
    missing = CONTEXT - REPLY - len(PROMPTER.tokens({"messages": messages}))
    messages[-1]["content"] += " " + words(dice, missing)
    return messages


def status_bytes(pid, field):
    return 1024 * int(re.search(rf"^{field}:\s*(\d+) kB", read_proc(pid, "status"), re.M)[1])


def unmapped_shared_bytes(pid):
    """Of files in memory. The pages that the process has touched are in its RSS already."""
    files = [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if "memfd:" in os.readlink(fd)]
    sizes = {fd.stat().st_ino: 512 * fd.stat().st_blocks for fd in files}
    return max(0, sum(sizes.values()) - status_bytes(pid, "RssShmem"))


@pytest.fixture(scope="module")
def weights(standin):
    found = read_weights(standin(shape="narrow"))
    gain = "blk.1.attn_q_norm.weight"
    return found | {gain: SHARPNESS * found[gain]}


@dataclass
class Run:
    first: Turn
    second: Turn
    planned_bytes: int
    taken_bytes: int


@pytest.fixture(scope="module")
def run(module_nginx, tmp_path_factory, weights):
    path = tmp_path_factory.mktemp("long") / "model.gguf"
    write_file(path, G, VOCABULARY, CHATML, encode_weights(weights, "F32"))
    settings = f"context {CONTEXT}; parallel 1; kv_cache f16; cache_size 16m; threads auto;"
    server = module_nginx(serving(path, settings))
    engine = server.engine_pid()
    plan = server.http.get("/v1/status").json()["models"][0]["plan"]
    # The code of nginx and of the libraries is no part of a plan.
    code = status_bytes(engine, "RssFile") - plan["ram_weight_bytes"]

    messages = history()
    first = ask(server, messages)
    # The whole reply would leave no room for another.
    second = ask(
        server, [*messages, message("assistant", "ok"), message("user", "go on")], max_tokens=16
    )
    taken = status_bytes(engine, "VmHWM") + unmapped_shared_bytes(engine) - code
    print(f"planned {plan['ram_bytes']} bytes, and took {taken}")
    return Run(first, second, plan["ram_bytes"], taken)


def error(weights, turn, prompt):
    tokens = np.array([prompt + turn.reply[:-1]])
    rows = log_softmax(Reference(G, weights, tokens, last=len(turn.reply)).logits[0])
    found = np.abs(rows[np.arange(len(rows)), turn.reply] - turn.logprobs).mean()
    print(f"the mean error is {found}")
    return found


def test_the_prompt_and_the_reply_fill_the_context(run):
    usage = run.first.usage
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (CONTEXT - REPLY, REPLY)
    assert run.first.finish_reason == "length"


def test_the_engine_stays_within_its_plan(run):
    assert KV_BYTES < run.taken_bytes <= run.planned_bytes


def test_the_next_turn_is_served_from_the_cache(run):
    assert run.second.usage["prompt_tokens"] == len(run.second.prompt)
    cached = run.second.usage["prompt_tokens_details"]["cached_tokens"]
    assert cached >= len(run.first.prompt) - SLACK


def test_both_turns_agree_with_the_reference(run, weights):
    for turn in run.first, run.second:
        assert error(weights, turn, turn.prompt) < TOLERANCE


def test_the_reference_tells_if_the_oldest_quarter_is_wrong(run, weights):
    prompt, quarter = run.first.prompt, CONTEXT // 4
    assert error(weights, run.first, prompt[:quarter][::-1] + prompt[quarter:]) > 4 * TOLERANCE
