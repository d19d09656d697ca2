"""What a reload, an upgrade or a stop does to requests, and how long it may take."""

import contextlib
import json
import os
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.gpu import ENDLESS, LONG, on, says
from t.harness import configuration, events, is_running, read_proc, serving, wait_for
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
    health,
    kill_engine,
)
from t.jobs import stream as httpx_stream

STATIC = "location /static { return 200 untouched; }"


@pytest.fixture
def config(standin):
    def make(say=HELLO, settings="", **options):
        model = standin(say=say, **QUICK)
        return serving(model, ROOMY + settings, listen=NARROW, workers=4, **options)

    return make


@contextlib.contextmanager
def stream(server, body):
    """Python's HTTP/2 client gives up at the GOAWAY of a reload, so curl stands in for it."""
    if server.protocol != "h2":
        with httpx_stream(server, body) as received:
            yield received
        return
    data = json.dumps({**body, "stream": True})
    line = ["curl", "-qsSiNk", "--http2", "--noproxy", "*", "-d", data, server.url + COMPLETIONS]
    with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as curl:
        assert curl.stdout.readline().startswith("HTTP/2 200")
        yield events(map(str.rstrip, curl.stdout))
    assert curl.returncode == 0


def certificate(server):
    return ssl.get_server_certificate(("127.0.0.1", server.port))


def takes_no_more(worker):
    return not is_running(worker) or "shutting down" in read_proc(worker, "cmdline")


def test_a_stream_outlasts_a_reload_and_an_upgrade(nginx, config, protocol):
    server = nginx(config(protocol=protocol))
    with ThreadPoolExecutor() as pool, stream(server, WIDE) as received:
        if protocol != "plain":
            expiring = certificate(server)
            server.renew_certificate("renewed")
        server.reload(config(["Second"], protocol=protocol))
        assert protocol == "plain" or certificate(server) != expiring
        meanwhile = pool.submit(answer, server)
        wait_for(lambda: health(server)["status"] == "waiting", "the new engine to wait")
        check_whole(received)
        assert meanwhile.result() == "Second"

    with stream(server, WIDE) as received:
        server.configure(config(["Third"], protocol=protocol))
        workers = server.children()
        old = server.upgrade()
        os.kill(old, signal.SIGQUIT)
        wait_for(lambda: all(map(takes_no_more, workers)), "the old workers to stop accepting")
        assert answer(server) == "Third"
        check_whole(received)
    wait_for(lambda: not is_running(old), "the old master to leave")


def test_a_killed_engine_ends_its_streams_and_nothing_else(nginx, config, protocol):
    server = nginx(config(protocol=protocol, locations=STATIC))
    kept = server.http.get("/static").extensions["network_stream"]
    with stream(server, ENDLESS_DECODE) as received:
        next(received)
        kill_engine(server)
        assert "engine stopped" in list(received)[-1]["error"]["message"]
    assert server.http.get("/static").extensions["network_stream"] is kept
    assert answer(server) == "Hello there"


@pytest.mark.parametrize("event", ["reload", "upgrade", "stop", "removal"])
def test_a_request_that_is_still_arriving_is_served(nginx, config, event):
    server = nginx(config())
    engine, body = server.engine_pid(), json.dumps(chat()).encode()
    with server.connect() as client:
        begin_post(client, CHAT, len(body))

        if event == "reload":
            server.reload(config(["Second"]))
            wait_for(lambda: not is_running(engine), "the old engine to leave")
        elif event == "removal":
            server.reload(configuration(""))
        else:
            os.kill(server.upgrade() if event == "upgrade" else server.pid, signal.SIGQUIT)
        server.wait_log(rf" {engine}#\d+: gracefully shutting down")

        client.sendall(body)
        response = client.makefile("rb").read()
    assert response.startswith(b"HTTP/1.1 200")
    assert (b"Second" if event == "reload" else b"Hello there") in response
    wait_for(lambda: not is_running(engine), "the old engine to leave")


def test_a_stop_right_after_a_reload_serves_those_who_waited(nginx, config):
    server = nginx(config())
    with ThreadPoolExecutor() as pool, stream(server, WIDE) as received:
        server.reload()
        wait_for(lambda: health(server)["status"] == "waiting", "the new engine to wait")
        body = json.dumps(chat()).encode()
        with server.connect() as client:
            head = f"Host: test\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n\r\n"
            client.sendall(f"POST {CHAT} HTTP/1.1\r\n{head}".encode() + body)
            assert b"100 Continue" in client.recv(25)
            os.kill(server.pid, signal.SIGQUIT)
            assert b"Hello there" in pool.submit(client.makefile("rb").read).result()
        check_whole(received)


def test_drain_timeout_ends_a_stream_with_an_error_event(nginx, config, protocol):
    server = nginx(config(settings="drain_timeout 200ms;", protocol=protocol))
    with stream(server, {**WIDE, **ENDLESS_DECODE}) as received:
        server.reload(config(["Second"], protocol=protocol))
        assert answer(server) == "Second"
        assert "reloaded or stopped" in list(received)[-1]["error"]["message"]
    assert '"drain_timeout" has run out, so the old engine ends with 1 of' in server.log()


def test_drain_timeout_bounds_a_graceful_stop(nginx, config):
    server = nginx(config(settings="drain_timeout 0;"))
    with stream(server, ENDLESS_DECODE) as received:
        os.kill(server.pid, signal.SIGQUIT)
        assert "reloaded or stopped" in list(received)[-1]["error"]["message"]
    wait_for(lambda: not is_running(server.pid), "nginx to stop")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("drain_timeout soon;", '"soon" is not a time'),
        ("drain_timeout;", "invalid number of arguments"),
        ("drain_timeout 1s; drain_timeout 1s;", "duplicate"),
    ],
)
def test_a_bad_drain_timeout(nginx, config, settings, message):
    assert message in nginx(config(settings=settings), start=False).refusal()


@pytest.mark.parametrize("during", ["a-request", "loading"])
def test_a_kernel_that_hangs_does_not_hold_up_a_reload(nginx, emulator, standin, during):
    gpu = emulator(shared=True)
    config = on(gpu, standin(say=HELLO, **QUICK), f"{LONG} drain_timeout 200ms;")
    if during == "loading":
        gpu.hang.touch()
        server = nginx(config, wait=False)
        wait_for(lambda: not gpu.hang.exists(), "the hang")
        server.reload()
        server.wait_log("the old engine does not stop")
    else:
        server = nginx(config)
        with stream(server, ENDLESS) as received:
            gpu.hang.touch()
            wait_for(lambda: not gpu.hang.exists(), "the hang")
            server.reload()
            assert "reloaded or stopped" in list(received)[-1]["error"]["message"]
    assert says(server) == "Hello there"
