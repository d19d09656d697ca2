"""Several engines of one model, on the CPU."""

import contextlib
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.harness import serving, wait_for
from t.jobs import (
    CHAT,
    ENDLESS_DECODE,
    HELLO,
    NARROW,
    QUICK,
    ROOMY,
    WIDE,
    answer,
    chat,
    check_whole,
    each,
    error,
    frozen,
    health,
    held_down,
    kill_engine,
    mapped_bytes,
    post_raw,
    stream,
    wait_asleep,
    wait_load,
)


@pytest.fixture
def config(standin):
    def make(engines, say=HELLO, **options):
        settings = f"{ROOMY} engines {engines};"
        return serving(standin(say=say, **QUICK), settings, listen=NARROW, **options)

    return make


@pytest.mark.usefixtures("small_pages")
def test_each_has_a_worker_and_all_share_the_weights(nginx, standin):
    model = standin(seed=7)
    server = nginx(serving(model, "context 1k; engines 3;"))
    titles = [f"nginx: moe engine test #{n}" for n in range(3)]
    assert sorted(server.children().values()) == [*titles, "nginx: worker process"]

    idle = {"status": "ok", "running": 0, "waiting": 0}
    assert health(server) == {"id": "test", **idle, "engines": [idle] * 3}
    server.wait_log(r'moe model "test" #2: ready')

    pids = [server.engine_pid(f"test #{n}") for n in range(3)]
    size = model.stat().st_size
    assert all(mapped_bytes(pid, model) > 0.95 * size for pid in pids)
    assert sum(mapped_bytes(pid, model, "Pss") for pid in pids) < 1.05 * size


def test_they_divide_the_cores(nginx, standin):
    def threads(engines):
        server = nginx(serving(standin(say=HELLO), f"context 1k; threads auto; engines {engines};"))
        return [int(count) for count in re.findall(r"plan: .* threads (\d+)", server.log())]

    [cores] = threads(1)
    shares = threads(2)
    assert len(shares) == 2
    assert all(max(1, cores // 2) <= share <= (cores + 1) // 2 for share in shares)


def test_a_request_goes_to_the_idlest(nginx, config):
    server = nginx(config(2, workers=2))
    with contextlib.ExitStack() as stack:
        on = [[], []]
        for count in range(1, 7):
            client = stack.enter_context(post_raw(server, {**WIDE, **ENDLESS_DECODE}))
            wait_load(server, running=count)
            running = each(server, "running")
            assert abs(running[0] - running[1]) == count % 2
            on[running[1] > len(on[1])].append(client)

        for client in on[1]:
            client.close()
        wait_load(server, running=3)
        for _ in range(3):
            stack.enter_context(post_raw(server, {**WIDE, **ENDLESS_DECODE}))
        wait_load(server, running=6)
        assert each(server, "running") == [3, 3]


def test_jobs_that_an_engine_has_not_yet_taken_count(nginx, config):
    server = nginx(config(2))
    with frozen(server.engine_pid("test #0")):
        # One of two lands in the frozen engine's door, and stays there when its client leaves.
        with post_raw(server, ENDLESS_DECODE), post_raw(server, ENDLESS_DECODE):
            wait_load(server, running=1)
        for _ in range(4):
            wait_load(server, running=0)
            wait_asleep(server.engine_pid("test #1"))
            assert answer(server) == "Hello there"


def test_one_that_is_down_does_not_stop_the_other(nginx, config):
    server = nginx(config(2))
    with held_down(server, "test #1"):
        assert [answer(server) for _ in range(4)] == ["Hello there"] * 4
        assert each(server, "status")[0] == "ok"
        assert health(server)["status"] != "ok"
    server.wait_healthy()


def test_a_job_leaves_an_engine_that_died_before_taking_it(nginx, config):
    server = nginx(config(2))

    with ThreadPoolExecutor() as pool, frozen(server.pid):
        doomed = server.engine_pid("test #0")
        server.expect_log(f"worker process {doomed} exited on signal 9")
        with frozen(doomed):
            padding = "x" * 500_000
            answers = [
                pool.submit(answer, server, padding=padding, prompt_cache_key=key) for key in "ab"
            ]
            wait_for(lambda: any(future.done() for future in answers), "the other engine")
            os.kill(doomed, signal.SIGKILL)
        # The frozen master starts no successor.
        assert [future.result() for future in answers] == ["Hello there"] * 2


def test_only_when_all_have_failed_do_requests(nginx, standin, tmp_path):
    path = tmp_path / "model.gguf"
    path.write_bytes(standin(say=HELLO).read_bytes())
    server = nginx(serving(path, "context 1k; engines 2;"))
    stamp = path.stat().st_mtime_ns

    def fail(engine):
        os.utime(path)
        kill_engine(server, f"test #{engine}")
        server.wait_log(f"#{engine}: .*rewritten")
        os.utime(path, ns=(stamp, stamp))

    fail(0)
    wait_for(lambda: each(server, "status") == ["failed", "ok"], "the failure")
    for _ in range(2):
        assert server.http.post("/v1/tokenize", json={"content": "a"}).status_code == 200

    fail(1)
    assert "rewritten" in error(server.http.post(CHAT, json=chat()), 503)["message"]


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2), (2, 2)])
def test_a_reload_may_change_their_number(nginx, config, before, after):
    server = nginx(config(before))
    with ThreadPoolExecutor() as pool, stream(server, WIDE) as first, stream(server, WIDE) as last:
        server.reload(config(after, ["Second"]))
        meanwhile = pool.submit(answer, server)
        check_whole(first)
        check_whole(last)
        assert meanwhile.result() == "Second"
    wait_for(lambda: len(server.children()) == 1 + after, "the old workers to leave")
    server.wait_healthy()
