"""Flushing, back-pressure and cancelling, and requests that share an engine."""

import contextlib
import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.harness import events, serving
from t.jobs import (
    CHAT,
    COMPLETIONS,
    ENDLESS_DECODE,
    ENDLESS_PREFILL,
    HELLO,
    NARROW,
    QUICK,
    ROOMY,
    WIDE,
    answer,
    chat,
    check_whole,
    content,
    error,
    frozen,
    health,
    post_raw,
    stream,
    wait_asleep,
    wait_load,
)

# These would hold a reply back to its end if a flush were missing.
HOARDING = "postpone_output 1000m; gzip on; gzip_types *; gzip_min_length 1;"


@pytest.fixture(scope="module")
def server(module_nginx, standin):
    return module_nginx(
        serving(standin(say=HELLO), f"{ROOMY} parallel 2; batch 64;", listen=NARROW)
    )


@pytest.fixture
def over(protocol, nginx, standin):
    """over(location) starts a server for each protocol."""

    def start(location=""):
        model = standin(say=HELLO, **QUICK)
        return nginx(serving(model, ROOMY, location, listen=NARROW, protocol=protocol))

    return start


def test_a_stream_and_a_large_body(over):
    server = over()
    response = server.http.post(CHAT, json=chat(stream=True, padding="x" * 2_000_000))
    assert response.http_version == ("HTTP/2" if server.protocol == "h2" else "HTTP/1.1")
    assert response.headers["content-type"] == "text/event-stream"
    assert response.headers["x-accel-buffering"] == "no"

    *chunks, done = events(response.iter_lines())
    assert "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks) == "Hello there"
    assert len({chunk["id"] for chunk in chunks}) == 1
    assert done == "[DONE]"


def test_events_are_flushed_and_a_disconnect_cancels(over):
    server = over(HOARDING)
    with stream(server, ENDLESS_DECODE) as received:
        texts = [event["choices"][0]["text"] for event in itertools.islice(received, 3)]
        assert texts == HELLO
        wait_load(server, running=1)
    wait_load(server, running=0)


def test_a_slow_reader_pauses_only_its_own_job(over):
    server = over()
    with stream(server, WIDE) as received:
        wait_asleep(server.engine_pid())
        load = health(server)
        assert load["running"] + load["waiting"] == 1
        assert answer(server) == "Hello there"
        check_whole(received)


def test_send_timeout_drops_a_stalled_reader(over):
    server = over("send_timeout 300ms;")
    with stream(server, {**WIDE, **ENDLESS_DECODE}):
        server.wait_log("client timed out")
        wait_load(server, running=0)


def test_limit_rate(nginx, standin):
    server = nginx(serving(standin(say=HELLO, **QUICK), "context 2k;", "limit_rate 2m;"))
    with stream(server, WIDE) as received:
        check_whole(received)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("body", [ENDLESS_PREFILL, ENDLESS_DECODE], ids=["prefill", "decoding"])
def test_cancel_while_running(server, body, streamed):
    with post_raw(server, {**body, "stream": streamed}):
        wait_load(server, running=1)
    wait_load(server, running=0)
    wait_asleep(server.engine_pid())


def test_cancel_abandons_a_wide_step_that_would_not_be_saved(nginx, standin):
    """The whole prompt is one step, which would outlast the harness's patience."""
    deep = standin(arch="qwen3", layers=128, quantized=True)
    settings = "context 17k; batch 16k; parallel 1; kv_cache q8_0; mlock off; cache_size 0;"
    server = nginx(serving(deep, settings))
    brief = {"prompt": [65, 66], "max_tokens": 4, "temperature": 0}
    before = server.http.post(COMPLETIONS, json=brief).json()["choices"]
    with post_raw(server, {"prompt": [65] * 16384, "max_tokens": 1}):
        wait_load(server, running=1)
    wait_load(server, running=0)
    assert server.http.post(COMPLETIONS, json=brief).json()["choices"] == before


@pytest.mark.parametrize("streamed", [False, True])
def test_cancel_while_queued(server, streamed):
    with post_raw(server, ENDLESS_DECODE), post_raw(server, ENDLESS_DECODE):
        wait_load(server, running=2)
        with post_raw(server, {**ENDLESS_DECODE, "stream": streamed}):
            wait_load(server, running=2, waiting=1)
        wait_load(server, running=2)
    wait_load(server, running=0)


def test_cancel_before_the_engine_has_seen_the_job(server):
    with frozen(server.engine_pid()):
        post_raw(server, ENDLESS_PREFILL).close()
        post_raw(server, ENDLESS_DECODE).close()
        health(server)
    assert answer(server) == "Hello there"
    wait_load(server, running=0)


def test_cancel_spares_the_other_request(server):
    with stream(server, WIDE) as received:
        with stream(server, ENDLESS_DECODE) as other:
            next(other)
        check_whole(received)


def test_a_long_prompt_freezes_nobody(server):
    with stream(server, ENDLESS_PREFILL):
        wait_load(server, running=1)
        assert answer(server) == "Hello there"
        wait_load(server, running=1)
    wait_load(server, running=0)


def test_more_requests_than_the_door_holds(nginx, standin):
    config = serving(standin(say=HELLO), "context 2k;")
    server = nginx(config.replace("events { }", "events { worker_connections 1000; }"))
    with contextlib.ExitStack() as stack:
        with frozen(server.engine_pid()):
            body = {"content": "Hi"}
            clients = [
                stack.enter_context(post_raw(server, body, "/v1/tokenize")) for _ in range(350)
            ]
            health(server)
        assert {client.recv(12) for client in clients} == {b"HTTP/1.1 200"}


def test_page_pressure_changes_no_answer(nginx, standin):
    server = nginx(serving(standin(), "context 512; parallel 4; batch 32;"))

    def complete(first):
        body = {"prompt": list(range(first, first + 60)), "max_tokens": 300, "ignore_eos": True}
        reply = server.http.post(COMPLETIONS, json={**body, "temperature": 0}).json()
        assert reply["usage"]["completion_tokens"] == 300
        return reply["choices"][0]["text"]

    prompts = [32, 40, 48, 56]
    with ThreadPoolExecutor(len(prompts)) as pool:
        together = list(pool.map(complete, prompts))
    assert together == [complete(first) for first in prompts]
    assert len(set(together)) == len(prompts)


@pytest.mark.slow
def test_headers_are_held_and_then_keep_alives_follow(server):
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        with frozen(server.engine_pid()):
            whole = pool.submit(server.client().post, CHAT, json=chat())
            whole_and_bad = pool.submit(server.client().post, CHAT, json={})
            late = pool.submit(stack.enter_context, stream(server, {"prompt": {}}))
            received = stack.enter_context(stream(server, {"prompt": "Go"}))
            alive = list(itertools.islice(received, 2))
            bad = late.result()

        assert [event["choices"][0]["text"] for event in alive] == ["", ""]
        *chunks, done = received
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "Hello there"
        assert {chunk["id"] for chunk in chunks} == {alive[0]["id"]}
        assert done == "[DONE]"

        assert list(bad)[-1]["error"]["param"] == "prompt"
        assert content(whole.result()) == "Hello there"
        error(whole_and_bad.result(), 400)


@pytest.mark.slow
def test_a_wait_outlasts_the_timeout_of_a_buffering_proxy(nginx, standin):
    proxy = "location /front/ { proxy_pass http://127.0.0.1:@PORT@/; proxy_read_timeout 15s; }"
    server = nginx(serving(standin(say=HELLO), locations=proxy))
    body = {"prompt": "Go", "stream": True}
    with contextlib.ExitStack() as stack:
        with frozen(server.engine_pid()):
            asked = server.http.stream("POST", f"/front{COMPLETIONS}", json=body)
            received = events(stack.enter_context(asked).iter_lines())
            alive = list(itertools.islice(received, 3))
        *chunks, done = [*alive, *received]
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "Hello there"
    assert done == "[DONE]"
