"""Keys that share one engine, and its bounded queue."""

import contextlib
import json
import select

import pytest

from t.harness import PATIENCE, events, serving
from t.jobs import (
    CHAT,
    COMPLETIONS,
    ENDLESS_DECODE,
    HELLO,
    QUICK,
    ROOMY,
    chat,
    content,
    error,
    health,
    wait_load,
)
from t.keys import bearer_of

KEYS = """
heavy secret-of-heavy
light secret-of-light
double secret-of-double weight=2
chief secret-of-chief weight=1000
"""


@pytest.fixture
def serve(nginx, standin):
    def start(settings, **options):
        model = standin(say=HELLO, **QUICK)
        location = "moe_keys keys; client_max_body_size 64m;"
        return nginx(serving(model, settings, location, workers=4, **options), files={"keys": KEYS})

    return start


@pytest.fixture
def hold():
    """Sends a request on a connection that stays open until the test ends."""
    with contextlib.ExitStack() as stack:

        def send(server, name, body):
            data = json.dumps(body)
            client = stack.enter_context(server.connect())
            client.sendall(
                f"POST {COMPLETIONS} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(data)}\r\n"
                f"x-api-key: secret-of-{name}\r\nConnection: close\r\n\r\n{data}".encode()
            )
            return client

        yield send


def test_a_chat_passes_fifty_long_prompts_of_another_key(serve, hold):
    server = serve("context 64k; parallel 2; batch 64; mlock off;")
    for i in range(50):
        # Of two equal prompts, the second would not run until the first had been read.
        hold(server, "heavy", {**ENDLESS_DECODE, "prompt": f"{i:02}".ljust(30_000, "x")})
    wait_load(server, running=2, waiting=48)

    reply = server.once("POST", CHAT, json=chat(stream=True), headers=bearer_of("light"))
    *chunks, done = events(reply.text.splitlines())
    assert done == "[DONE]"
    assert "".join(c["choices"][0]["delta"].get("content") or "" for c in chunks) == "".join(HELLO)
    wait_load(server, running=2, waiting=48)


def test_weights_decide_who_finishes_first(serve, hold):
    """With equal weights the shorter reply would be done first."""
    server = serve(f"{ROOMY} parallel 1;")
    blocker = hold(server, "chief", ENDLESS_DECODE)  # leaves them next to nothing
    wait_load(server, running=1)
    longer = hold(server, "double", {**ENDLESS_DECODE, "max_tokens": 1200})
    shorter = hold(server, "heavy", {**ENDLESS_DECODE, "max_tokens": 900})
    wait_load(server, running=3)
    blocker.close()
    first, _, _ = select.select([longer, shorter], [], [], PATIENCE)
    assert longer in first
    assert b'"completion_tokens":900' in shorter.makefile("rb").read()


def test_one_key_cannot_fill_the_queue_against_another(serve, hold):
    server = serve(f"{ROOMY} parallel 1; queue 3;")
    held = []
    for waiting in range(4):
        held.append(hold(server, "heavy", ENDLESS_DECODE))
        wait_load(server, running=1, waiting=waiting)

    light = server.once("POST", CHAT, json=chat(), headers=bearer_of("light"))
    assert content(light) == "Hello there"
    ousted = held[-1].makefile("rb").read()
    assert ousted.startswith(b"HTTP/1.1 503 ")
    assert b"\r\nRetry-After: " in ousted
    assert b"more than its share" in ousted
    assert health(server)["waiting"] == 2


def test_a_full_queue_is_a_503(serve, protocol):
    server = serve(f"{ROOMY} parallel 1; queue 1;", protocol=protocol)
    endless = {"json": chat(stream=True, ignore_eos=True), "headers": bearer_of("heavy")}
    with (
        server.client().stream("POST", CHAT, **endless),
        server.client().stream("POST", CHAT, **endless),
    ):
        for streamed in (False, True):
            body = chat(stream=streamed)
            refused = server.once("POST", CHAT, json=body, headers=bearer_of("heavy"))
            assert "the queue is full" in error(refused, 503)["message"]
            assert int(refused.headers["retry-after"]) > 0


def test_a_huge_prompt_is_counted_no_further_than_the_context(serve):
    server = serve("context 4k;")
    reply = server.once("POST", CHAT, json=chat("word " * 600_000), headers=bearer_of("heavy"))
    found = error(reply, 400)
    assert found["code"] == "context_length_exceeded"
    assert 4096 < int(found["message"].split()[4]) < 4200
