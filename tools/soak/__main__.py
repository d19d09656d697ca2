"""Soaks an nginx of its own on loopback, prints what it measured, and fails if a promise broke."""

import argparse
import asyncio
import contextlib
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable

from t.harness import is_running, wait_for
from tools.soak import checks, latency
from tools.soak.checks import Report
from tools.soak.crowd import Crowd
from tools.soak.site import CONTEXT, Site, holdings

MOST_CONNECTIONS = 1000

FILLING_TOKENS = 512


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.soak", description=__doc__)
    parser.add_argument("--connections", type=int, default=500)
    parser.add_argument("--reloads", type=int, default=20)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=5, help="of a short phase")
    parser.add_argument("--threads", default="auto", help="the engine's")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--untimed", action="store_true", help="show latency and CPU use, but do not judge them"
    )
    options = parser.parse_args()
    if not 1 <= options.connections <= MOST_CONNECTIONS:
        parser.error(f"--connections must be from 1 to {MOST_CONNECTIONS}")
    if not 0 <= options.kills <= options.reloads <= 1000:
        parser.error("--reloads must be at most 1000, and --kills from 0 to that number")
    if not 1 <= options.seconds <= 600:
        parser.error("--seconds must be from 1 to 600")
    return options


def serve_crowd(crowd: Crowd, connections: int, meanwhile: Callable[[], object]) -> None:
    async def run() -> None:
        crowd.stopping = False
        async with asyncio.TaskGroup() as clients:
            for number in range(connections):
                clients.create_task(crowd.client(number))
            try:
                await asyncio.to_thread(meanwhile)
            finally:
                crowd.stopping = True

    asyncio.run(run())


def kill_engine(site: Site, crowd: Crowd) -> None:
    wait_for(lambda: site.load("running"), "a busy engine")
    engine = site.engine_pid()
    site.expect_log(f"worker process {engine} exited on signal 9")
    crowd.last_kill = float("inf")
    os.kill(engine, signal.SIGKILL)
    wait_for(lambda: site.engine_pid() != engine and not is_running(engine), "a new engine")
    crowd.last_kill = time.monotonic()


def kill_under_a_stream(site: Site, crowd: Crowd) -> None:
    site.wait_settled()
    body = json.dumps(latency.ENDLESS | {"stream": True}).encode()
    with latency.post(site, body) as client, client.makefile("rb") as response:
        next(line for line in response if line.startswith(b"data: "))
        kill_engine(site, crowd)
        crowd.judge_interrupted(response.read())


def upset(site: Site, crowd: Crowd, reloads: int, kills: int) -> None:
    """Every second reload comes before the engine of the one before has had its turn."""
    for done in range(reloads):
        time.sleep(0.3)
        site.reload()
        killed = done * kills // reloads
        if (done + 1) * kills // reloads > killed:
            # A kill in the middle of a handover may find no stream, so every other one has its own.
            (kill_engine if killed % 2 else kill_under_a_stream)(site, crowd)
        if done % 2:
            site.wait_healthy()


def fill_cache(site: Site) -> None:
    """Reserved pages take RAM when first used, and saved prompts use them all in time."""
    for number in range(3 * CONTEXT // FILLING_TOKENS):
        prompt = [number % 128, number // 128, *[1] * (FILLING_TOKENS - 2)]
        body = json.dumps({"prompt": prompt, "max_tokens": 1}).encode()
        with latency.post(site, body) as client, client.makefile("rb") as response:
            assert response.read().startswith(b"HTTP/1.1 200")


def soak(site: Site, options: argparse.Namespace, report: Report) -> None:
    # The master's heap grows until it has held two configurations at once.
    for _ in range(3):
        site.reload()
    site.wait_settled()
    time.sleep(0.2)
    fresh = holdings(site)

    crowd = Crowd(site.ports, options.seed)
    serve_crowd(
        crowd, options.connections, lambda: upset(site, crowd, options.reloads, options.kills)
    )
    when = f"after {options.reloads} reloads and {options.kills} kills"
    after = checks.at_rest(site, report, when, fresh).master_kib
    most = fresh.master_kib + checks.MASTER_SLACK_KIB
    checks.memory(report, f"the master's memory {when}", after, fresh.master_kib, most)

    # A reload would hide a worker's leak, so these rounds have none. The first warms the heaps.
    def steady(name: str, seconds: float) -> int:
        serve_crowd(crowd, options.connections, lambda: time.sleep(seconds))
        return checks.at_rest(site, report, f"after a {name} steady round", fresh).private_kib

    fill_cache(site)
    warm, last = steady("short", options.seconds), steady("long", 4 * options.seconds)
    what = "all private memory after the long one, and the short"
    checks.memory(report, what, last, warm, warm + fresh.private_kib * checks.SLACK)
    checks.endings(report, crowd, options.connections, options.kills)


def main() -> int:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    report = Report(timed=not options.untimed)
    with contextlib.closing(Site(options.threads)) as site:
        site.start()
        soak(site, options, report)
        checks.idleness(site, report, options.seconds)
        checks.static_file(report, latency.measure(site, options.seconds))
    return bool(report.failures)


if __name__ == "__main__":
    sys.exit(main())
