"""Raw speed. Each workload gives one or two rows of the table, in tokens a second."""

import os
import subprocess
import sys
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tests.models.standin import SHAPES
from tools.bench.client import Client, Timing
from tools.bench.report import cpu_of_each_core
from tools.bench.servers import BenchError, Launcher, Setup, running
from tools.bench.suite import Figures, Suite, standin

KERNEL_FLAGS = "-fa on -ctk q8_0 -ctv q8_0 -rtr -ub 1024"
PEER_FLAGS = f"{KERNEL_FLAGS} --ctx-checkpoints 0 -cram 0"
CONTEXT_MARGIN = 256
STREAMS = 4
SHORT_PROMPT = 16
PREFILL_PROMPT = 1024
LONG_PROMPT = 16384

# It ends with its parent, however that ends.
BUSY_LOOP = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: sum(range(10000))"


def decode_rate(timing: Timing, tokens: int) -> float:
    """The first token comes of the prompt, so the clock starts there."""
    if timing.done <= timing.first_text:
        raise BenchError("the answer came in one piece, so its decoding cannot be timed")
    return (tokens - 1) / (timing.done - timing.first_text)


def _decode(client: Client, tokens: int) -> Figures:
    return {"Decode": decode_rate(client.complete(client.prompt(SHORT_PROMPT), tokens), tokens)}


def _prefill(client: Client, _tokens: int) -> Figures:
    timing = client.complete(client.prompt(PREFILL_PROMPT), 1)
    return {"Prefill, 1K": PREFILL_PROMPT / (timing.first_text - timing.sent)}


def _streams(client: Client, tokens: int) -> Figures:
    """From the first request to the last token, so the short prompts' time counts too."""
    prompts = [client.prompt(SHORT_PROMPT) for _ in range(STREAMS)]
    with ThreadPoolExecutor(STREAMS) as pool:
        timings = list(pool.map(client.complete, prompts, [tokens] * STREAMS))
    seconds = max(timing.done for timing in timings) - min(timing.sent for timing in timings)
    return {"Four streams, total": STREAMS * tokens / seconds}


def _crowded(client: Client, tokens: int) -> Figures:
    """Between two runs alone, so that the machine's drift cancels."""
    before = _decode(client, tokens)["Decode"]
    with subprocess.Popen([sys.executable, "-c", BUSY_LOOP]) as rival:
        try:
            crowded = _decode(client, tokens)["Decode"]
        finally:
            rival.kill()
    alone = (before + _decode(client, tokens)["Decode"]) / 2
    return {"Decode beside a busy process": crowded, "% of decode alone": 100 * crowded / alone}


def _long(client: Client, tokens: int) -> Figures:
    timing = client.complete(client.prompt(LONG_PROMPT), tokens)
    return {
        "Prefill to 16K": LONG_PROMPT / (timing.first_text - timing.sent),
        "Decode at 16K": decode_rate(timing, tokens),
    }


def warm_up(client: Client) -> None:
    """Long enough to reach nearly every expert, so that no measurement waits for a page."""
    client.complete(client.prompt(256), 8)


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Client, int], Figures]
    # The server that it runs on. The long prompt has its own, since a context that is merely
    # reserved can slow a server down.
    streams: int = STREAMS
    longest_prompt: int = PREFILL_PROMPT


WORKLOADS = {
    "decode": Workload(_decode),
    "prefill": Workload(_prefill),
    "streams": Workload(_streams),
    "crowded": Workload(_crowded),
    "16k": Workload(_long, streams=1, longest_prompt=LONG_PROMPT),
}


def speed_suite(args: Namespace) -> Suite:
    shape = args.shape or "35b-a3b"
    model = standin(args, shape)
    if "crowded" in args.rows:
        # Servers and the rival inherit this. Otherwise the rival would find an idle processor.
        os.sched_setaffinity(0, cpu_of_each_core()[: args.threads])
    plan: dict[Setup, list[Workload]] = {}
    for workload in (WORKLOADS[row] for row in args.rows if row in WORKLOADS):
        # llama-server gives each stream an equal part of the context.
        context = workload.streams * (workload.longest_prompt + args.tokens + CONTEXT_MARGIN)
        plan.setdefault(Setup(model, args.threads, workload.streams, context), []).append(workload)

    def measure(launch: Launcher, seed: int) -> Figures:
        rates: Figures = {}
        for setup, workloads in plan.items():
            with running(launch, setup) as port:
                client = Client(port, SHAPES[shape].vocab, seed)
                warm_up(client)
                for workload in workloads:
                    rates |= workload.measure(client, args.tokens)
        return rates

    return Suite("tok/s", model, measure, f"Tokens a stream: {args.tokens}", PEER_FLAGS)
