"""Plays the agent trace, and counts the prompt tokens that a server computes for it."""

import math
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from statistics import median

from tests.models.geometry import Geometry
from tests.models.prompts import Prompter
from tests.models.standin import SHAPES
from tests.models.vocabulary import make_vocabulary
from tools.bench import chat
from tools.bench.client import Client, Reply, cached_tokens, check_usage, stream
from tools.bench.servers import Launcher, Setup, running
from tools.bench.suite import Figures, Suite, layer_count, progress, standin
from tools.bench.trace import CLIENTS, Request, make_trace, minimum
from tools.bench.workloads import warm_up

PEER_FLAGS = (
    "--jinja -fa on -ctk q8_0 -ctv q8_0 -rtr -ub 1024"
    " -np 1 -crs 0.95 --ctx-checkpoints 20 --ctx-checkpoints-interval 0"
)
LENGTH = 32768
CONVERSATIONS_IN_CONTEXT = {"Roomy": CLIENTS, "Tight": CLIENTS // 2}
SAVED_MIB_OF_35B = 8192  # llama-server's default

Played = list[tuple[Request, Reply]]


def _kv_width(g: Geometry) -> int:
    return sum(not g.is_deltanet(layer) for layer in range(g.layers)) * g.kv_heads * g.head_size


def saved_mib(g: Geometry) -> int:
    """As much for this model, by the size of a token's KV, as the default is for the 35B."""
    return math.ceil(SAVED_MIB_OF_35B * _kv_width(g) / _kv_width(SHAPES["35b-a3b"]))


def _play(port: int, trace: list[list[Request]]) -> Played:
    def client(requests: list[Request]) -> Played:
        return [(r, stream(port, chat.PATH, r.body | {"seed": 1})) for r in requests]

    with ThreadPoolExecutor(len(trace)) as pool:
        return [exchange for played in pool.map(client, trace) for exchange in played]


def summarize(played: Played, fewest: int) -> Figures:
    computed = sum(r.usage["prompt_tokens"] - cached_tokens(r.usage) for _, r in played)
    timings = [reply.timing for _, reply in played]
    waits = sorted(r.timing.first_text - r.timing.sent for asked, r in played if asked.is_turn)
    return {
        "tokens computed": computed,
        "% of the minimum": 100 * computed / fewest,
        "first token, median ms": 1000 * median(waits),
        "first token, p95 ms": 1000 * waits[math.ceil(0.95 * len(waits)) - 1],
        "whole trace, s": max(t.done for t in timings) - min(t.sent for t in timings),
    }


def agents_suite(args: Namespace) -> Suite:
    shape, length = args.shape or "small", args.length or LENGTH
    g = replace(SHAPES[shape], layers=layer_count(args, shape))
    template = chat.TEMPLATE.read_text()
    model = standin(args, shape, template)
    prompter = Prompter(template, make_vocabulary(g.vocab))
    trace = make_trace(prompter, args.turns, length)
    bodies = [request.body for requests in trace for request in requests]
    fewest = minimum(prompter, bodies)

    def measure(launch: Launcher, seed: int) -> Figures:
        figures: Figures = {}
        for name, conversations in CONVERSATIONS_IN_CONTEXT.items():
            setup = Setup(
                model, args.threads, CLIENTS, conversations * length, length, saved_mib(g)
            )
            with running(launch, setup) as port:
                warm_up(Client(port, g.vocab, seed))
                played = _play(port, trace)
                for request, reply in played:
                    counts = len(prompter.tokens(request.body)), request.body["max_tokens"]
                    check_usage(reply.usage, *counts, cached_tokens(reply.usage))
            found = summarize(played, fewest)
            progress(f"{name}: {found['tokens computed']} tokens computed")
            figures |= {f"{name}: {row}": value for row, value in found.items()}
        return figures

    note = (
        f"Saved prompts: {saved_mib(g)} MiB. {CLIENTS} clients grow to {length} tokens in"
        f" {args.turns} turns. Their {len(bodies)} prompts have"
        f" {sum(len(prompter.tokens(body)) for body in bodies)} tokens; the minimum is {fewest}"
    )
    return Suite("Agent trace (less is better)", model, measure, note, PEER_FLAGS)
