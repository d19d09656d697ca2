"""What is measured. Each workload gives one or two rows of the table, in tokens a second."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tools.bench.client import Client, Timing
from tools.bench.servers import BenchError

Rates = dict[str, float]

STREAMS = 4
SHORT_PROMPT = 16
PREFILL_PROMPT = 1024
LONG_PROMPT = 16384


def _decode_rate(timing: Timing, tokens: int) -> float:
    """The first token comes of the prompt, so the clock starts there."""
    if timing.done <= timing.first_text:
        raise BenchError("the answer came in one piece, so its decoding cannot be timed")
    return (tokens - 1) / (timing.done - timing.first_text)


def _decode(client: Client, tokens: int) -> Rates:
    return {"Decode": _decode_rate(client.complete(client.prompt(SHORT_PROMPT), tokens), tokens)}


def _prefill(client: Client, _tokens: int) -> Rates:
    timing = client.complete(client.prompt(PREFILL_PROMPT), 1)
    return {"Prefill, 1K": PREFILL_PROMPT / (timing.first_text - timing.sent)}


def _streams(client: Client, tokens: int) -> Rates:
    """From the first request to the last token, so the short prompts' time counts too."""
    prompts = [client.prompt(SHORT_PROMPT) for _ in range(STREAMS)]
    with ThreadPoolExecutor(STREAMS) as pool:
        timings = list(pool.map(client.complete, prompts, [tokens] * STREAMS))
    seconds = max(timing.done for timing in timings) - min(timing.sent for timing in timings)
    return {"Four streams, total": STREAMS * tokens / seconds}


def _long(client: Client, tokens: int) -> Rates:
    timing = client.complete(client.prompt(LONG_PROMPT), tokens)
    return {
        "Prefill to 16K": LONG_PROMPT / (timing.first_text - timing.sent),
        "Decode at 16K": _decode_rate(timing, tokens),
    }


def warm_up(client: Client) -> None:
    """Long enough to reach nearly every expert, so that no measurement waits for a page."""
    client.complete(client.prompt(256), 8)


@dataclass(frozen=True)
class Workload:
    measure: Callable[[Client, int], Rates]
    # The server that it runs on. The long prompt has its own, since a context that is merely
    # reserved can slow a server down.
    streams: int = STREAMS
    longest_prompt: int = PREFILL_PROMPT


WORKLOADS = {
    "decode": Workload(_decode),
    "prefill": Workload(_prefill),
    "streams": Workload(_streams),
    "16k": Workload(_long, streams=1, longest_prompt=LONG_PROMPT),
}
