"""Workers, reloads, crashes and stops."""

import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest

from t.harness import configuration, is_running, read_proc, serving, wait_for
from t.jobs import (
    CHAT,
    COMPLETIONS,
    ENDLESS_DECODE,
    HELLO,
    NARROW,
    QUICK,
    ROOMY,
    WIDE,
    answer,
    begin_post,
    chat,
    check_whole,
    content,
    error,
    frozen,
    health,
    kill_engine,
    post_raw,
    stream,
    wait_load,
)


@pytest.fixture
def config(standin):
    def make(say=HELLO, **options):
        return serving(
            standin(say=say, **QUICK), ROOMY, **{"listen": NARROW, "workers": 4, **options}
        )

    return make


def test_four_workers_share_one_engine(nginx, config):
    server = nginx(config(listen="reuseport", location="add_header X-Worker $pid;"))
    seen = set()

    def all_have_answered():
        response = server.http.post(CHAT, json=chat(), headers={"Connection": "close"})
        assert content(response) == "Hello there"
        seen.add(int(response.headers["x-worker"]))
        return len(seen) == 4

    wait_for(all_have_answered, "every worker")
    assert set(server.children()) - seen == {server.engine_pid()}


def test_quic_sockets_stay_with_the_http_workers(nginx, config):
    quic = "listen 127.0.0.1:@PORT@ quic reuseport;"
    server = nginx(config(protocol="tls", locations=quic), start=False)
    if "http_v3_module" not in server.command("-V").stderr:
        assert server.command("-t").returncode == 1
        pytest.skip("this nginx has no HTTP/3; name another with MOE_NGINX")
    server.start()
    assert answer(server) == "Hello there"

    rows = (line.split() for line in read_proc(server.pid, "net/udp").splitlines())
    sockets = {f"socket:[{row[9]}]" for row in rows if row[1].endswith(f":{server.port:04X}")}
    held = {os.readlink(link) for link in Path(f"/proc/{server.engine_pid()}/fd").iterdir()}
    assert len(sockets) == 4
    assert not sockets & held


def test_the_engine_ignores_worker_cpu_affinity(nginx, config):
    server = nginx(config(main="worker_cpu_affinity auto;"))
    for thread in os.listdir(f"/proc/{server.engine_pid()}/task"):
        assert os.sched_getaffinity(int(thread)) == os.sched_getaffinity(0)


def test_an_idle_server_sleeps(nginx, standin):
    limit = "moe_limit requests=60r/m tokens=100000t/m concurrent=2;"
    server = nginx(serving(standin(say=HELLO), "context 1k; threads 2;", limit, workers=4))
    assert answer(server) == "Hello there"

    def activity():
        family = [server.pid, *server.children()]
        threads = (t for pid in family for t in Path(f"/proc/{pid}/task").iterdir())
        return [
            re.findall(r"State.*|.*ctxt_switches.*", (t / "status").read_text()) for t in threads
        ]

    def undisturbed():
        before = activity()
        time.sleep(1.5)
        return activity() == before and all("sleeping" in thread[0] for thread in before)

    wait_for(undisturbed, "every thread to stay asleep")


def test_a_reload_loses_nothing(nginx, config):
    server = nginx(config())
    old = server.engine_pid()

    with ThreadPoolExecutor() as pool, stream(server, WIDE) as received:
        server.reload(config(["Second"]))
        meanwhile = pool.submit(answer, server)
        wait_for(lambda: health(server)["status"] == "waiting", "the new engine to wait")

        server.reload(config(["Third"]))
        assert server.client().get("/v1/models").status_code == 200
        assert not meanwhile.done()

        check_whole(received)
        assert meanwhile.result() == "Third"

    wait_for(lambda: len(server.children()) == 5, "the old workers to leave")
    assert not is_running(old)


def test_reloads_leak_nothing_in_the_master(nginx, config, standin):
    server = nginx(config())

    def held():
        maps = read_proc(server.pid, "maps")
        files = len(os.listdir(f"/proc/{server.pid}/fd"))
        return files, maps.count(str(standin(say=HELLO, **QUICK))), maps.count("/dev/zero")

    before = held()
    for other in (configuration(""), config(), config()):
        server.reload(other)
    assert answer(server) == "Hello there"
    wait_for(lambda: held() == before, "the master to let go")


def test_a_rejected_reload_leaves_the_old_engine(nginx, config):
    """While the models are opened, while they are planned, and after that."""
    server = nginx(config())
    engine = server.engine_pid()
    rejected = {
        "missing.gguf": config(locations="location /other/ { moe_pass missing.gguf; }"),
        "GPU|card": config(["Second"]).replace("devices none", "devices 0"),
        "missing/access.log": config(["Second"], http="access_log missing/access.log;"),
    }
    with stream(server, ENDLESS_DECODE) as received:
        for cause, text in rejected.items():
            server.expect_log(cause)
            server.configure(text)
            os.kill(server.pid, signal.SIGHUP)
            server.wait_log(rf"\[emerg\].*({cause})")
            assert answer(server) == "Hello there"
        assert "choices" in next(received)
    assert server.engine_pid() == engine

    kill_engine(server)
    assert answer(server) == "Hello there"


def test_a_reload_to_master_process_off_is_not_fatal(nginx, config):
    server = nginx(config())
    server.reload(config(["Second"], main="master_process off;"))
    assert answer(server) == "Second"


def test_worker_shutdown_timeout_bounds_the_wait(nginx, config):
    server = nginx(config(main="worker_shutdown_timeout 200ms;"))
    with stream(server, {**WIDE, **ENDLESS_DECODE}):
        server.reload(config(["Second"]))
        assert answer(server) == "Second"


def test_a_graceful_stop_finishes_streams(nginx, config):
    server = nginx(config())
    with stream(server, WIDE) as received:
        os.kill(server.pid, signal.SIGQUIT)
        server.wait_log("gracefully shutting down")
        check_whole(received)
    wait_for(lambda: not is_running(server.pid), "nginx to stop")


def test_a_fast_stop_interrupts_the_engine(nginx, config):
    server = nginx(config())
    with stream(server, ENDLESS_DECODE) as received:
        next(received)
        os.kill(server.pid, signal.SIGTERM)
        wait_for(lambda: not is_running(server.pid), "nginx to stop")
    assert "signal 9" not in server.log()


@pytest.mark.slow
def test_a_request_that_no_engine_will_serve(nginx, config):
    server = nginx(config())
    engine = server.engine_pid()
    with server.connect() as client:
        begin_post(client, COMPLETIONS, 2)
        os.kill(server.pid, signal.SIGQUIT)
        wait_for(lambda: not is_running(engine), "the engine to leave")
        client.sendall(b"{}")
        response = client.makefile("rb").read()
    assert response.startswith(b"HTTP/1.1 503")
    assert b"the engine is not running" in response


def test_a_killed_engine_fails_its_requests_and_returns(nginx, config):
    server = nginx(config())
    workers = set(server.children()) - {server.engine_pid()}

    with ThreadPoolExecutor() as pool, stream(server, {**WIDE, **ENDLESS_DECODE}) as stalled:
        sdk = server.openai.chat.completions.create(
            **chat(stream=True), extra_body={"ignore_eos": True}
        )
        whole = pool.submit(server.client().post, COMPLETIONS, json=ENDLESS_DECODE)
        wait_load(server, running=3)
        kill_engine(server)

        assert "engine stopped" in error(whole.result(), 503)["message"]
        assert "engine stopped" in list(stalled)[-1]["error"]["message"]
        with pytest.raises(openai.APIError, match="engine stopped"):
            list(sdk)

    assert answer(server) == "Hello there"
    assert workers < set(server.children())


def test_repeated_crashes_slow_the_respawn(nginx, config):
    server = nginx(config())
    kill_engine(server)
    server.wait_healthy()
    assert "in a row" not in server.log()

    kill_engine(server)
    server.wait_log("crashed 2 times in a row, starting it again in 1 s")
    assert answer(server) == "Hello there"

    kill_engine(server)
    wait_for(lambda: "crashed 3 times" in health(server).get("cause", ""), "the cause")
    server.wait_log("crashed 3 times in a row, starting it again in 2 s")

    server.reload()
    assert answer(server) == "Hello there"
    assert server.log().count("in a row") == 2


@pytest.mark.slow
def test_health_shows_loading_and_requests_wait_for_it(nginx, standin):
    model = standin(shape="35b-a3b", layers=4, hollow=True)
    server = nginx(serving(model, "context 1k; mlock off;"), wait=False)
    wait_for(lambda: 0 < health(server).get("percent", 0) < 100, "some progress")

    with frozen(server.engine_pid()):
        assert health(server)["status"] == "loading"
        assert server.http.get("/v1/models").status_code == 200
        client = post_raw(server, {"prompt": "Go", "max_tokens": 1})
    with client:
        assert client.recv(12) == b"HTTP/1.1 200"
