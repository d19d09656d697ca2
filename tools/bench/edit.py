"""A real model writes a file out again with a small change, as coding agents do all day."""

from argparse import Namespace
from pathlib import Path

from tools.bench.chat import PATH, message
from tools.bench.client import stream
from tools.bench.servers import Launcher, Setup, running
from tools.bench.suite import Figures, Suite, progress
from tools.bench.workloads import decode_rate

FILE = Path(__file__).with_name("report.py")
CONTEXT = 4096


def edit_suite(args: Namespace) -> Suite:
    text = FILE.read_text("utf-8")
    task = f"```python\n{text}```\n\nRename `cores` to `found`, and write out the whole file."
    request = {"messages": [message("user", task)], "temperature": 0, "ignore_eos": False}

    def measure(launch: Launcher, _seed: int) -> Figures:
        with running(launch, Setup(args.model, args.threads, 1, CONTEXT)) as port:
            reply = stream(port, PATH, request | {"max_tokens": len(text) // 3})
        tokens, timings = reply.usage["completion_tokens"], reply.timings
        progress(f"{tokens} tokens; {timings['draft_n_accepted']} of {timings['draft_n']} drafts")
        return {"Rewriting a file": decode_rate(reply.timing, tokens)}

    return Suite("tok/s", args.model, measure, "Greedy", None)
