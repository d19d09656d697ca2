"""What the soak demands, and the report in which it says so."""

import statistics
import time

from tools.soak import latency
from tools.soak.crowd import Crowd
from tools.soak.site import Holdings, Site, cpu_seconds, holdings

MOST_P99_MS = 10
MOST_IDLE_PERCENT = 0.1
# Allocators keep some of what was freed, and how much varies.
MASTER_SLACK_KIB = 512
SLACK = 0.1  # of an unused server's memory
# The others are between one connection and the next.
LEAST_OPEN = 0.9


class Report:
    def __init__(self, timed: bool = True) -> None:
        self.failures: list[str] = []
        self._timed = timed
        self._began = time.monotonic()

    def line(self, what: str, found: object, holds: bool | None = None) -> None:
        if holds is False:
            self.failures.append(what)
        verdict = {None: "", True: "ok", False: "FAILED"}[holds]
        print(f"{time.monotonic() - self._began:4.0f} s  {verdict:7}{what:58} {found}", flush=True)

    def timing(self, what: str, found: object, holds: bool) -> None:
        self.line(what, found, holds if self._timed else None)


def at_rest(
    site: Site, report: Report, when: str, baseline: Holdings, patience: float = 30
) -> Holdings:
    site.wait_settled()
    deadline = time.monotonic() + patience
    while True:
        gauges = site.gauges()
        stuck = {name: value for name, value in gauges.items() if value}
        now = holdings(site)
        closed = now.descriptors <= baseline.descriptors
        if (closed and not stuck) or time.monotonic() > deadline:
            break
        time.sleep(0.1)
    report.line(f"gauges above zero {when}", stuck or f"0 of {len(gauges)}", not stuck)
    report.line(f"descriptors {when}", f"{now.descriptors}, from {baseline.descriptors}", closed)
    return now


def memory(report: Report, what: str, now: int, before: int, most: float) -> None:
    report.line(what, f"{now / 1024:.1f} MiB, from {before / 1024:.1f}", now <= most)


def endings(report: Report, crowd: Crowd, connections: int, kills: int) -> None:
    report.line("connections at once", crowd.most_open, crowd.most_open >= connections * LEAST_OPEN)
    for outcome, count in crowd.outcomes.most_common():
        report.line(f"requests: {outcome}", count)
    for fault, count in crowd.faults.most_common():
        report.line(f"requests: {fault}", count, False)
    report.line("requests that ended in any other way", crowd.faults.total(), not crowd.faults)
    missing = crowd.untried(kills)
    report.line("kinds of ending that never came about", ", ".join(missing) or 0, not missing)


def idleness(site: Site, report: Report, seconds: float) -> None:
    before = cpu_seconds(site)
    time.sleep(seconds)
    percent = (cpu_seconds(site) - before) / seconds * 100
    report.timing("idle CPU use", f"{percent:.4f}% of a core", percent < MOST_IDLE_PERCENT)


def static_file(report: Report, found: latency.Latencies) -> None:
    def spread(ms: list[float]) -> str:
        median, p99 = statistics.median(ms), latency.p99(ms)
        return f"p99 {p99:.2f} ms, median {median:.2f}, most {max(ms):.2f}, of {len(ms)}"

    report.line("a static file at rest", spread(found.at_rest))
    what = f"the same with a busy engine and {found.prompts} prompts of 20 MB"
    report.timing(what, spread(found.loaded), latency.p99(found.loaded) < MOST_P99_MS)
    if found.stolen_ms:
        report.line("CPU time that this machine's host took meanwhile", f"{found.stolen_ms} ms")
    report.line("the engine had a queue before and after", found.saturated, found.saturated)
