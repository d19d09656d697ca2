"""Speed against context. One conversation grows from stop to stop, so each token is read once."""

from argparse import Namespace
from itertools import pairwise
from statistics import median

from tests.models.standin import SHAPES
from tools.bench.client import Client, cached_tokens
from tools.bench.servers import BenchError, Launcher, Setup, running
from tools.bench.suite import Figures, Suite, standin
from tools.bench.workloads import CONTEXT_MARGIN, KERNEL_FLAGS, SHORT_PROMPT, decode_rate, warm_up

PEER_FLAGS = f"{KERNEL_FLAGS} --ctx-checkpoints 8 --ctx-checkpoints-interval 0 -cram 0"
LENGTH = 45 * 1024
STOPS = (1, 4, 8, 16, 30, 45)  # in 45ths of the length
REPLIES = 3
SLACK = 128  # tokens that a server may read again
KEPT = "Decode kept at the end, %"


def _decode(client: Client, prompt: list[int], tokens: int, first: list[float]) -> float:
    more = (client.resume(prompt, tokens).timing for _ in range(REPLIES - len(first)))
    return median([*first, *(decode_rate(timing, tokens) for timing in more)])


def sweep(client: Client, length: int, tokens: int) -> Figures:
    """The short context comes last, so that it is timed beside the longest."""
    whole = client.prompt(length)
    prefill, decode = {}, {}
    for start, end in pairwise(length * stop // STOPS[-1] for stop in (0, *STOPS)):
        reply = client.resume(whole[:end], tokens)
        cached, timing = cached_tokens(reply.usage), reply.timing
        if not start - SLACK <= cached <= start:
            raise BenchError(f"it had read {start} tokens of this prompt, but reused {cached}")
        prefill[f"Prefill at {start} to {end}"] = (end - cached) / (timing.first_text - timing.sent)
        decode[f"Decode at {end}"] = _decode(
            client, whole[:end], tokens, [decode_rate(timing, tokens)]
        )
    short = _decode(client, client.prompt(SHORT_PROMPT), tokens, [])
    kept = 100 * decode[f"Decode at {length}"] / short
    return prefill | {f"Decode at {SHORT_PROMPT}": short} | decode | {KEPT: kept}


def context_suite(args: Namespace) -> Suite:
    shape, length = args.shape or "35b-a3b", args.length or LENGTH
    if length < STOPS[-1] * 2 * SHORT_PROMPT:
        raise BenchError(f"--length: the context row needs {STOPS[-1] * 2 * SHORT_PROMPT} or more")
    model = standin(args, shape)
    setup = Setup(model, args.threads, 1, length + args.tokens + CONTEXT_MARGIN)

    def measure(launch: Launcher, seed: int) -> Figures:
        with running(launch, setup) as port:
            client = Client(port, SHAPES[shape].vocab, seed)
            warm_up(client)
            return sweep(client, length, args.tokens)

    note = f"Decode is the median of {REPLIES} replies of {args.tokens} tokens"
    return Suite("tok/s", model, measure, note, PEER_FLAGS, plotted=("Prefill", "Decode"))
