"""A seeded record of what four agents send, and the fewest tokens that it takes to serve.

The assistant's messages are part of the record. What a stand-in really says is noise that differs
between servers, so it is never sent back.
"""

import random
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase

from tests.models.prompts import Prompter
from tools.bench.chat import TOOLS, message, tool_round
from tools.bench.client import Json
from tools.bench.servers import BenchError

CLIENTS = 4
TURNS_A_QUESTION, TURNS_A_TITLE = 6, 2
REPLY_TOKENS, TITLE_TOKENS = 32, 8
SPARE_TOKENS = 24  # for rounding, and since llama-server ends a reply before its slot is full
TITLE_TASK = "Give this conversation a title of at most five words. Answer with the title alone."

# Each is one token of a stand-in's vocabulary.
WORDS = [left + right for left, right in product(ascii_lowercase, repeat=2)]


@dataclass(frozen=True)
class Request:
    body: Json
    is_turn: bool  # or else it asks for a title


def words(dice: random.Random, tokens: float) -> str:
    return " ".join(dice.choices(WORDS, k=max(1, int(tokens))))


def _title_request(excerpt: str) -> Request:
    body = {
        "messages": [message("system", TITLE_TASK), message("user", excerpt)],
        "chat_template_kwargs": {"enable_thinking": False},
        "max_tokens": TITLE_TOKENS,
    }
    return Request(body, is_turn=False)


def _client(number: int, turns: int, length: int, result_tokens: int) -> list[Request]:
    """`result_tokens` are dealt among the tool results, and change nothing else."""
    dice, filler = random.Random(f"client {number}"), random.Random(f"results {number}")

    def prose(share_of_turn: float) -> str:
        return words(dice, length / turns * share_of_turn * dice.uniform(0.5, 1.5))

    middle = range(2, turns - 1)
    questions = dice.sample(middle, min(len(middle), max(1, turns // TURNS_A_QUESTION)))
    shares = {turn: dice.uniform(0.2, 1.8) for turn in range(1, turns) if turn not in questions}
    system = words(random.Random("system"), length / 16)
    messages = [message("system", system), message("user", prose(1 / 16))]
    requests = []
    for turn in range(turns):
        # Half of the clients never send reasoning back.
        reasoning = "" if number % 2 else prose(1 / 8)
        if turn in questions:
            messages += [
                message("assistant", prose(1 / 8), reasoning),
                message("user", prose(1 / 16)),
            ]
        elif turn:
            result = words(filler, result_tokens * shares[turn] / sum(shares.values()))
            messages += tool_round(turn, reasoning, prose(1 / 64), result)
        body = {"messages": [*messages], "tools": TOOLS, "max_tokens": REPLY_TOKENS}
        requests.append(Request(body, is_turn=True))
        if turn % TURNS_A_TITLE == 0:
            requests.append(_title_request(prose(1 / 8)))
    return requests


def make_trace(prompter: Prompter, turns: int, length: int) -> list[list[Request]]:
    """Each client's requests. The longest, with its reply, comes just short of `length` tokens."""
    trace = []
    for number in range(CLIENTS):
        dealt = 0
        # Results lengthen late prompts most, so the first deal may change which is the longest.
        for _ in range(2):
            requests = _client(number, turns, length, dealt)
            longest = max(len(prompter.tokens(request.body)) for request in requests)
            dealt += length - longest - REPLY_TOKENS - SPARE_TOKENS
        if dealt < 0:
            raise BenchError(f"{turns} turns do not fit in {length} tokens")
        trace.append(_client(number, turns, length, dealt))
    return trace


def minimum(prompter: Prompter, bodies: Iterable[Json]) -> int:
    """Sums each request's tokens from its first message that no earlier request had in that place.

    That counts each branch of the tree of messages once, so the order of requests does not matter.
    """
    tree: Json = {}
    total = 0
    for body in bodies:
        *history, opening = prompter.messages(body)
        branch = tree
        for text in history:
            if text not in branch:
                total += len(prompter.encode(text))
            branch = branch.setdefault(text, {})
        total += len(prompter.encode(opening))
    return total
