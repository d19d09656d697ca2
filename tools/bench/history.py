"""What a long history costs a turn although it is cached: upload, parsing, rendering, tokenizing
and matching. The vocabulary is Qwen3's, and the text is this project's code and documentation.
"""

from argparse import Namespace
from collections.abc import Iterator
from itertools import count, cycle, islice
from pathlib import Path
from statistics import median

from tests.models.prompts import Prompter
from tests.models.vocabulary import merged_vocabulary, spell
from tests.tokenizer.vocabularies import qwen_merges
from tools.bench import chat
from tools.bench.client import Json, Reply, cached_tokens, stream
from tools.bench.servers import BenchError, Launcher, Setup, running
from tools.bench.suite import Figures, Suite, standin

ROOT = Path(__file__).resolve().parents[2]
LENGTH = 200_000
FRACTIONS = (8, 4, 2, 1)
RESULT_LINES, ROUNDS_A_QUESTION = 24, 10
SAMPLES = 9
MOST_NEW_TOKENS = 256  # of a turn that is timed
CONTEXT_MARGIN = 4096


def _lines(pattern: str) -> Iterator[str]:
    """Without end, and without what could spell a special token."""
    texts = (path.read_text("utf-8") for path in sorted(ROOT.glob(pattern)))
    lines = (line for text in texts for line in text.splitlines(keepends=True))
    return cycle(line for line in lines if "<" not in line)


def _rounds() -> Iterator[list[Json]]:
    code, prose = _lines("engine/**/*.c"), _lines("docs/*.md")

    def take(lines: Iterator[str], number: int) -> str:
        return "".join(islice(lines, number)).strip() or "Go on."

    yield [chat.message("system", take(prose, 20)), chat.message("user", take(prose, 4))]
    for number in count(1):
        yield chat.tool_round(number, take(prose, 3), take(code, 1), take(code, RESULT_LINES))
        if number % ROUNDS_A_QUESTION == 0:
            yield [chat.message("assistant", take(prose, 6)), chat.message("user", take(prose, 4))]


def _request(messages: list[Json]) -> Json:
    return {"messages": messages, "tools": chat.TOOLS, "max_tokens": 1}


def histories(prompter: Prompter, lengths: list[int]) -> Iterator[list[Json]]:
    """Starts of one conversation, each the first to reach its length."""
    messages: list[Json] = []
    rounds, tokens = _rounds(), 0
    for length in lengths:
        while tokens < length:
            # No round comes near this size, so counting can skip ahead.
            for added in islice(rounds, 1 + (length - tokens) // 2000):
                messages += added
            tokens = len(prompter.tokens(_request(messages)))
        yield [*messages]


def overhead_ms(reply: Reply) -> float:
    computed = reply.usage["prompt_tokens"] - cached_tokens(reply.usage)
    if computed > MOST_NEW_TOKENS:
        raise BenchError(f"the history was not cached: it computed {computed} tokens")
    return 1000 * (reply.timing.first_text - reply.timing.sent) - float(reply.timings["prompt_ms"])


def _time_turns(port: int, history: list[Json]) -> float:
    stream(port, chat.PATH, _request(history))
    samples = []
    for number in range(SAMPLES):
        history = history + chat.tool_round(number, "Once more.", "make", "Nothing to be done.")
        samples.append(overhead_ms(stream(port, chat.PATH, _request(history))))
    return median(samples)


def history_suite(args: Namespace) -> Suite:
    template = (args.template or chat.TEMPLATE).read_text("utf-8")
    vocabulary = merged_vocabulary([(spell(left), spell(right)) for left, right in qwen_merges()])
    model = standin(args, args.shape or "narrow", template, vocabulary)
    lengths = [(args.length or LENGTH) // fraction for fraction in FRACTIONS]
    rows = {
        f"{length} tokens, {len(history)} messages": history
        for length, history in zip(
            lengths, histories(Prompter(template, vocabulary), lengths), strict=True
        )
    }

    def measure(launch: Launcher, _seed: int) -> Figures:
        with running(launch, Setup(model, args.threads, 1, lengths[-1] + CONTEXT_MARGIN)) as port:
            return {row: _time_turns(port, history) for row, history in rows.items()}

    note = f"Template: {(args.template or chat.TEMPLATE).name}. A round is {SAMPLES} turns' median"
    return Suite("ms before the model's step", model, measure, note, peer_flags=None)
