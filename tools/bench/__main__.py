"""Measures ngx_moe, and a llama-server if one is given, on a stand-in with a real model's shapes.

Each round starts, warms up, measures and stops one server and then the other, so neither competes
for memory or cores. Rounds alternate which goes first. Within a round both get the same prompts.
"""

import argparse
import os
import shlex
import shutil
import signal
import sys
from pathlib import Path

from tests.models.noise import QUANTIZED_TYPES
from tests.models.standin import SHAPES
from tools.bench.agents import agents_suite
from tools.bench.context import context_suite
from tools.bench.edit import edit_suite
from tools.bench.history import history_suite
from tools.bench.plot import plot
from tools.bench.report import hardware, physical_cores, table
from tools.bench.servers import BenchError, nginx_launcher, peer_launcher
from tools.bench.suite import Figures, Suite, progress
from tools.bench.tls import tls_suite
from tools.bench.workloads import WORKLOADS, speed_suite

SUITES = dict.fromkeys(WORKLOADS, speed_suite) | {
    "context": context_suite,
    "tls": tls_suite,
    "agents": agents_suite,
    "history": history_suite,
    "edit": edit_suite,
}


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _rows(text: str) -> list[str]:
    rows = text.replace(",", " ").split()
    if not rows or not set(rows) <= set(SUITES):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(SUITES)}")
    return rows


def parse_arguments() -> argparse.Namespace:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ngx_moe")
    parser = argparse.ArgumentParser(
        "python -m tools.bench",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--peer", help="a llama-server binary")
    add("--peer-flags", help="in place of each row's own, which suit ik_llama.cpp")
    add("--directives", default="", help="more lines for the moe_model block")
    add("--versus", help="as the peer, ngx_moe itself with these lines in place of those")
    add("--model", type=Path, help="a real one, for the edit row")
    add("--mtp", action="store_true", help="give the stand-in an MTP block")
    add("--shape", choices=SHAPES, help="of the stand-in, in place of each row's own")
    add("--weights", choices=QUANTIZED_TYPES, help="one type in place of the usual 4-bit mix")
    add("--layers", type=_positive, help="otherwise at most 8; the 35B's 40 take 22 GB")
    add("--rows", type=_rows, default="decode,prefill,streams", help=f"of {', '.join(SUITES)}")
    add("--rounds", type=_positive, default=3, help="the table gives their median and range")
    add("--tokens", type=_positive, default=128, help="that each stream decodes")
    add("--turns", type=_positive, default=20, help="of each client in the agent trace")
    add("--length", type=_positive, help="tokens that the context, agents or history row reaches")
    add("--plot", type=Path, help="an SVG file to draw the context row in")
    add("--template", type=Path, help="a Jinja file for the history row")
    add("--threads", type=_positive, default=physical_cores(), help="of each server")
    add("--cache", type=Path, default=cache, help="the stand-in is kept in its standins/")
    add("--module", type=Path, default="build/ngx_http_moe_module.so", help="the built module")
    add("--nginx", default="nginx", help="the binary")
    args = parser.parse_args()
    if args.peer and not shutil.which(args.peer):
        parser.error(f"--peer: {args.peer} is not a program")
    if args.peer and args.versus is not None:
        parser.error("--versus takes the place of --peer")
    if "edit" in args.rows and not (args.model and args.model.exists()):
        parser.error("--model: the edit row needs a real model's file or folder")
    if not args.module.is_file():
        parser.error(f"--module: {args.module} is missing")
    if args.plot and ("context" not in args.rows or not args.plot.parent.is_dir()):
        parser.error("--plot: it needs the context row, and a folder that exists")
    if args.tokens < 2:
        parser.error("--tokens: decoding is timed from the first token, so it needs 2 or more")
    return args


def _described(args: argparse.Namespace, model: Path) -> str:
    if model == args.model:
        return model.name
    return f"the stand-in {model.name}, {model.stat().st_size / 1e9:.2f} GB"


def _run(args: argparse.Namespace, suite: Suite) -> str:
    launchers = {"ngx_moe": nginx_launcher(args.nginx, args.module, args.directives)}
    notes = [
        f"Hardware: {hardware()}",
        f"Model: {_described(args, suite.model)}",
        f"Threads: {args.threads}. KV cache: q8_0. {suite.note}",
        f"Rounds: {args.rounds}; each cell is their median and range",
    ]
    if args.directives:
        notes.append(f"Directives: `{args.directives}`")
    if args.peer and suite.peer_flags is not None:
        flags = suite.peer_flags if args.peer_flags is None else args.peer_flags
        launchers["peer"] = peer_launcher(args.peer, shlex.split(flags))
        notes.append(f"Peer: `{Path(args.peer).name} {flags}`")
    if args.versus is not None:
        launchers["peer"] = nginx_launcher(args.nginx, args.module, args.versus)
        notes.append(f"Peer: ngx_moe with `{args.versus}`")

    results: dict[str, list[Figures]] = {"ngx_moe": [], "peer": []}
    for number in range(1, args.rounds + 1):
        for name in sorted(launchers, reverse=number % 2 == 0):
            figures = suite.measure(launchers[name], number)
            results[name].append(figures)
            listed = "; ".join(f"{row} {value:.1f}" for row, value in figures.items())
            progress(f"Round {number}, {name}: {listed}")
    if args.plot and suite.plotted:
        args.plot.write_text(plot(suite.plotted, results), "utf-8")
    return table(suite.heading, results["ngx_moe"], results["peer"]) + "\n\n- " + "\n- ".join(notes)


def bench(args: argparse.Namespace) -> str:
    makers = dict.fromkeys(SUITES[row] for row in args.rows)
    return "\n\n".join(_run(args, make(args)) for make in makers)


def main() -> None:
    # Leave by an exception, so that a running server is stopped.
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _frame: sys.exit(128 + number))
    try:
        print(bench(parse_arguments()))
    except (BenchError, OSError) as error:
        sys.exit(f"bench: {error}")


if __name__ == "__main__":
    main()
