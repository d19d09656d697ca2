"""A short `make soak`, and that each of its checks can fail."""

import contextlib
import json
import subprocess
import sys
import threading

import pytest

from t.harness import asan_library, wait_for
from t.jobs import frozen
from tests.probe import ROOT
from tools.soak import checks, latency
from tools.soak.crowd import Crowd, Fault, error_in
from tools.soak.site import Site, holdings

USAGE = json.dumps({"usage": {"completion_tokens": 4}})


@pytest.fixture(scope="module")
def site():
    with contextlib.closing(Site(threads="1")) as site:
        site.start()
        site.wait_settled()
        yield site


@pytest.mark.slow
def test_a_short_soak():
    if asan_library():
        pytest.skip("ASan holds on to freed memory, so none returns to its baseline")
    options = "--connections 100 --reloads 4 --kills 2 --seconds 2 --threads 1 --untimed"
    line = [sys.executable, "-m", "tools.soak", *options.split()]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


def test_only_a_final_event_or_an_error_ends_a_stream():
    def judge(*events, tokens=4):
        return error_in("".join(f"data: {event}\n\n" for event in events).encode(), True, tokens)

    assert judge(USAGE, "[DONE]") is None
    assert judge(USAGE, json.dumps({"error": {"message": "why"}})) == "why"
    with pytest.raises(Fault, match="neither"):
        judge(USAGE)
    with pytest.raises(Fault, match="cut short"):
        judge(USAGE, "[DONE]", tokens=5)


def test_a_crowd_that_never_came_fails():
    report = checks.Report()
    checks.endings(report, Crowd({}, seed=0), connections=10, kills=1)
    assert report.failures == ["connections at once", "kinds of ending that never came about"]


def test_a_request_that_stays_fails_the_checks_of_rest(site):
    report, fresh = checks.Report(), holdings(site)
    with latency.post(site, json.dumps(latency.ENDLESS).encode()):
        wait_for(lambda: site.load("running"), "the request")
        checks.at_rest(site, report, "with it", fresh, patience=0)
        checks.idleness(site, report, seconds=0.3)
    checks.at_rest(site, report, "without it", fresh)
    assert report.failures == ["gauges above zero with it", "descriptors with it", "idle CPU use"]


def test_one_stall_of_one_worker_fails_the_p99(site):
    worker = min(site.children().keys() - {site.engine_pid()})
    with contextlib.ExitStack() as stall:
        stall.enter_context(frozen(worker))
        thaw = threading.Timer(0.4, stall.close)
        thaw.start()
        samples = latency.sample(site.port, 0.5)
        thaw.join()
    assert sum(ms > checks.MOST_P99_MS for ms in samples) > 1

    report = checks.Report()
    checks.static_file(report, latency.Latencies(samples, samples, prompts=0, saturated=True))
    assert len(report.failures) == 1
