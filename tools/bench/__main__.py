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

from tests.models.standin import SHAPES, write_gguf
from tools.bench.client import Client
from tools.bench.report import hardware, physical_cores, table
from tools.bench.servers import BenchError, Launcher, Setup, nginx_launcher, peer_launcher, running
from tools.bench.workloads import WORKLOADS, Rates, Workload, warm_up

PEER_FLAGS = "-fa on -ctk q8_0 -ctv q8_0 -rtr -ub 1024 --ctx-checkpoints 0 -cram 0"
CONTEXT_MARGIN = 256


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def _rows(text: str) -> list[str]:
    rows = text.replace(",", " ").split()
    if not rows or not set(rows) <= set(WORKLOADS):
        raise argparse.ArgumentTypeError(f"choose from {', '.join(WORKLOADS)}")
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
    add("--peer-flags", default=PEER_FLAGS, help="-rtr is ik_llama.cpp's alone")
    add("--directives", default="", help="more lines for the moe_model block")
    add("--shape", choices=SHAPES, default="35b-a3b", help="of the stand-in")
    add("--layers", type=_positive, default=8, help="the 35B has 40, which take 22 GB")
    add("--rows", type=_rows, default="decode,prefill,streams", help="there is also 16k")
    add("--rounds", type=_positive, default=3, help="the table gives their median and range")
    add("--tokens", type=_positive, default=128, help="that each stream decodes")
    add("--threads", type=_positive, default=physical_cores(), help="of each server")
    add("--cache", type=Path, default=cache, help="the stand-in is kept in its standins/")
    add("--module", type=Path, default="build/ngx_http_moe_module.so", help="the built module")
    add("--nginx", default="nginx", help="the binary")
    args = parser.parse_args()
    if args.peer and not shutil.which(args.peer):
        parser.error(f"--peer: {args.peer} is not a program")
    if not args.module.is_file():
        parser.error(f"--module: {args.module} is missing")
    if args.tokens < 2:
        parser.error("--tokens: decoding is timed from the first token, so it needs 2 or more")
    return args


def _progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _standin(args: argparse.Namespace) -> Path:
    model = Path(args.cache, "standins", f"{args.shape}-{args.layers}.gguf")
    if not model.exists():
        _progress(f"Writing {model}")
        write_gguf(model, shape=args.shape, layers=args.layers, quantized=True)
    return model


def _measure(args: argparse.Namespace, model: Path, launch: Launcher, seed: int) -> Rates:
    plan: dict[Setup, list[Workload]] = {}
    for workload in (WORKLOADS[row] for row in args.rows):
        # llama-server gives each stream an equal part of the context.
        context = workload.streams * (workload.longest_prompt + args.tokens + CONTEXT_MARGIN)
        plan.setdefault(Setup(model, args.threads, workload.streams, context), []).append(workload)

    rates: Rates = {}
    for setup, workloads in plan.items():
        with running(launch, setup) as port:
            client = Client(port, SHAPES[args.shape].vocab, seed)
            warm_up(client)
            for workload in workloads:
                rates |= workload.measure(client, args.tokens)
    return rates


def bench(args: argparse.Namespace) -> str:
    model = _standin(args)
    launchers = {"ngx_moe": nginx_launcher(args.nginx, args.module, args.directives)}
    if args.peer:
        launchers["peer"] = peer_launcher(args.peer, shlex.split(args.peer_flags))
    results: dict[str, list[Rates]] = {"ngx_moe": [], "peer": []}
    for number in range(1, args.rounds + 1):
        for name in sorted(launchers, reverse=number % 2 == 0):
            rates = _measure(args, model, launchers[name], seed=number)
            results[name].append(rates)
            figures = "; ".join(f"{row} {rate:.1f}" for row, rate in rates.items())
            _progress(f"Round {number}, {name}: {figures}")

    gigabytes = model.stat().st_size / 1e9
    notes = [
        f"Hardware: {hardware()}",
        f"Model: {args.shape} stand-in, {args.layers} layers, {gigabytes:.1f} GB",
        f"Threads: {args.threads}. KV cache: q8_0. Tokens a stream: {args.tokens}",
        f"Rounds: {args.rounds}; each cell is their median and range",
    ]
    if args.directives:
        notes.append(f"Directives: `{args.directives}`")
    if args.peer:
        notes.append(f"Peer: `{Path(args.peer).name} {args.peer_flags}`")
    return table(results["ngx_moe"], results["peer"]) + "\n\n- " + "\n- ".join(notes)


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
