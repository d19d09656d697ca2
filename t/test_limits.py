"""Limits, with four workers. Each test has keys of its own, and most rates are per day."""

import contextlib
import json
import os
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest

from t.harness import PATIENCE, PROTOCOLS, events, serving, wait_for
from t.jobs import COMPLETIONS, QUICK, ROOMY, chat, error, frozen, kill_engine, wait_asleep
from t.keys import bearer_of

# A token of this comes back every 8.64 s.
DAILY = 10_000
PLENTY = 300_000

KEEP_ALIVE = [{"index": 0, "text": "", "logprobs": None, "finish_reason": None}]

KEYS = {
    "exact": "requests=20r/d",
    "headers": "requests=5r/m tokens=1000t/h",
    "sdk": "requests=1r/d",
    "retry": "requests=1r/s",
    "free": "requests=1r/d tokens=1t/d concurrent=1",
    "debt": "tokens=20t/d",
    "delay": "requests=2r/s delay=1m",
    "hopeless": "requests=1r/h delay=59m",
    "paced": "tokens=100t/s",
    "shared": "tokens=100t/s delay=1h",
    "held": "tokens=10t/d",
    "prompt": "tokens=50t/d",
    "crawl": "tokens=1t/m",
    "left": f"tokens={PLENTY}t/d concurrent=1",
    "left-whole": f"tokens={PLENTY}t/d concurrent=1",
    "left-prompt": f"tokens={PLENTY}t/d concurrent=1",
    "order": f"tokens={DAILY}t/d concurrent=1",
    "one": "concurrent=1",
    "crowd": "concurrent=1",
    "plain": "",
    "neighbour": "",
    "own": "requests=3r/d",
    "exempt": "requests=off",
}

LOCATIONS = """
location /strict/ { moe_pass test; moe_limit requests=1r/d; }
location /loose/ { moe_pass test; moe_limit requests=1000r/s; }
location /both/ {
    moe_limit requests=2r/d;
    location /both/a/ { moe_pass test; }
    location /both/b/ { moe_pass test; }
    location /both/off/ { moe_pass test; moe_limit off; }
}
location /open/ {
    moe_pass test; moe_keys off; moe_limit requests=1r/d;
    set_real_ip_from 127.0.0.1; set_real_ip_from unix:;
}
listen unix:@PREFIX@/socket;
"""


def start(nginx, standin, keys=KEYS, protocol="plain"):
    config = serving(
        standin(**QUICK),
        f"{ROOMY} cache_size 0;",  # so that a repeated prompt costs as much again
        http="moe_keys keys;",
        locations=LOCATIONS,
        workers=4,
        listen="reuseport",
        protocol=protocol,
    )
    return nginx(config, files={"keys": keys_file(keys)})


def keys_file(keys):
    return "".join(f"{name} secret-of-{name} {limits}\n" for name, limits in keys.items())


@pytest.fixture(scope="module")
def server(module_nginx, standin):
    return start(module_nginx, standin)


@pytest.fixture(scope="module", params=PROTOCOLS)
def each_server(module_nginx, standin, request):
    return start(module_nginx, standin, protocol=request.param)


def job(prompt=2, reply=1, **fields):
    return {"prompt": [65] * prompt, "max_tokens": reply, "ignore_eos": True, **fields}


def ask(server, key, body=None, path=COMPLETIONS):
    return server.once("POST", path, json=body or job(), headers=bearer_of(key))


def codes(server, key, location, count):
    return [ask(server, key, path=f"{location}/completions").status_code for _ in range(count)]


def usage(server, key):
    response = server.once("GET", "/v1/status", headers=bearer_of(key))
    return response.json()["usage"]


def wait_usage(server, key, **wanted):
    wait_for(lambda: wanted.items() <= usage(server, key).items(), f"{key} to have {wanted}")


def tokens_left(response):
    return int(response.headers["x-ratelimit-remaining-tokens"])


def send(server, key, body=None):
    """Sends a request over plain HTTP and reads nothing."""
    data = json.dumps(body or job())
    client = server.connect()
    head = f"Authorization: Bearer secret-of-{key}\r\nContent-Length: {len(data)}"
    client.sendall(f"POST {COMPLETIONS} HTTP/1.0\r\n{head}\r\n\r\n{data}".encode())
    return client


def receive(client):
    with client, client.makefile("rb") as reply:
        return reply.read().decode()


@contextlib.contextmanager
def streaming(server, key, body):
    body = {**body, "stream": True, "stream_options": {"include_usage": True}}
    with (
        contextlib.closing(server.client()) as client,
        client.stream("POST", COMPLETIONS, json=body, headers=bearer_of(key)) as response,
    ):
        assert response.status_code == 200, response.read()
        yield response.iter_lines()


def seconds(duration):
    """Reads a duration in Go's form, which is the one that OpenAI sends."""
    match = re.fullmatch(r"(\d+)ms|(?:(?:(\d+)h)?(\d+)m)?(\d+(?:\.\d*[1-9])?)s", duration)
    assert match, duration
    parts = zip(match.groups("0"), [0.001, 3600, 60, 1], strict=True)
    return sum(float(number) * unit for number, unit in parts)


def test_requests_are_counted_exactly_across_workers(server):
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda _: ask(server, "exact").status_code, range(40)))
    assert sorted(found) == [200] * 20 + [429] * 20
    assert usage(server, "exact").items() >= {"requests": 20, "refusals": 20}.items()
    assert len(set(re.findall(r"(\d+)#\d+: .* 20 per day", server.log()))) > 1


def test_a_refusal_says_when_to_come_back(each_server):
    began = time.monotonic()
    first = ask(each_server, "headers")
    assert {k: v for k, v in first.headers.items() if k.startswith("x-ratelimit-")} == {
        "x-ratelimit-limit-requests": "5",
        "x-ratelimit-remaining-requests": "4",
        "x-ratelimit-reset-requests": first.headers["x-ratelimit-reset-requests"],
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "1000",
        "x-ratelimit-reset-tokens": "0s",
    }
    assert codes(each_server, "headers", "/v1", 4) == [200] * 4

    refused = ask(each_server, "headers", job(stream=True))
    elapsed = time.monotonic() - began + 0.01
    found, headers = error(refused, 429), refused.headers
    assert (found["type"], found["code"]) == ("requests", "rate_limit_exceeded")
    assert "5 per minute" in found["message"]
    assert 12 - elapsed <= int(headers["retry-after-ms"]) / 1000 <= 12
    assert int(headers["retry-after"]) == -(-int(headers["retry-after-ms"]) // 1000)
    assert headers["x-ratelimit-remaining-requests"] == "0"
    assert 60 - elapsed <= seconds(headers["x-ratelimit-reset-requests"]) <= 60
    assert 54 - elapsed <= seconds(headers["x-ratelimit-reset-tokens"]) <= 54


def test_the_sdk_knows_a_refusal_and_retries_in_time(server):
    client = server.openai.with_options(api_key="secret-of-sdk")
    client.chat.completions.create(**chat(max_tokens=1))
    with pytest.raises(openai.RateLimitError) as refusal:
        client.chat.completions.create(**chat(max_tokens=1))
    assert refusal.value.code == "rate_limit_exceeded"
    reset = refusal.value.response.headers["x-ratelimit-reset-requests"]
    assert 86400 - PATIENCE < seconds(reset) <= 86400

    # Left to itself, it would try again within half a second.
    client = server.openai.with_options(api_key="secret-of-retry", max_retries=1)
    for _ in range(2):
        client.chat.completions.create(**chat(max_tokens=1))


def test_listing_and_counting_are_free(server):
    def free():
        body = {"content": "Hello", "tokens": [65], "messages": [{"role": "user", "content": "a"}]}
        for path in ("tokenize", "detokenize", "apply-template"):
            assert ask(server, "free", body, f"/v1/{path}").status_code == 200
        for path in ("models", "models/test", "props"):
            assert server.once("GET", f"/v1/{path}", headers=bearer_of("free")).status_code == 200

    free()
    with send(server, "free", job(reply=10)):
        wait_usage(server, "free", active=1, prompt_tokens=2)
        free()
    assert usage(server, "free")["requests"] == 1


def test_a_reply_runs_into_debt_and_the_next_is_refused(each_server):
    assert tokens_left(ask(each_server, "debt", job(10, 9))) == 20
    last = ask(each_server, "debt", job(5, 15))
    assert tokens_left(last) == 1
    assert last.json()["usage"]["completion_tokens"] == 15

    refused = ask(each_server, "debt")
    assert error(refused, 429)["type"] == "tokens"
    assert tokens_left(refused) == 0
    assert 86400 - PATIENCE < int(refused.headers["retry-after"]) <= 86400
    wanted = {"prompt_tokens": 15, "cached_tokens": 0, "completion_tokens": 24}
    assert usage(each_server, "debt").items() >= wanted.items()


def test_a_delay_waits_only_where_that_helps(server):
    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: ask(server, "delay").status_code, range(4))) == {200}
    assert time.monotonic() - began > 0.99
    assert codes(server, "hopeless", "/v1", 2) == [200, 429]


def test_past_a_debt_of_one_bucket_a_stream_is_paced_and_whole(each_server):
    began = time.monotonic()
    with streaming(each_server, "paced", job(150, 130)) as lines:
        *chunks, total, done = events(lines)
    assert time.monotonic() - began > (150 + 130 - 200 - 1) / 100
    assert (total["usage"]["completion_tokens"], done) == (130, "[DONE]")
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


def test_a_keys_requests_share_the_pace(server):
    began = time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(lambda _: ask(server, "shared", job(1, 99)), range(4)))
    assert [reply.json()["usage"]["completion_tokens"] for reply in replies] == [99] * 4
    assert time.monotonic() - began > (400 - 200 - 40) / 100


@pytest.mark.parametrize(
    ("key", "body", "computed"),
    [("held", job(5, 1000), (5, 15)), ("prompt", job(5000, 1), (100, 0))],
)
def test_the_engine_stops_at_the_allowance_and_serves_others(server, key, body, computed):
    wanted = {"prompt_tokens": computed[0], "completion_tokens": computed[1]}
    with send(server, key, body):
        wait_usage(server, key, **wanted)
        assert ask(server, "neighbour", job(reply=50)).status_code == 200
    wait_usage(server, key, active=0, **wanted)


@pytest.mark.slow
def test_a_slow_pace_is_no_stalled_reader(server):
    with streaming(server, "crawl", job(1, 2)) as lines:
        *chunks, total, done = events(lines)
    assert sum(chunk["choices"] == KEEP_ALIVE for chunk in chunks) >= 4
    assert (total["usage"]["completion_tokens"], done) == (2, "[DONE]")


def check_paid(server, key, began):
    """The bucket lacks just what the totals count, less its refill."""
    wait_usage(server, key, active=0)
    counted = usage(server, key)
    spent = counted["prompt_tokens"] + counted["completion_tokens"]
    left = tokens_left(ask(server, key))
    assert 0 <= left - (PLENTY - spent) <= (time.monotonic() - began) * PLENTY / 86400
    return spent


def test_an_abandoned_stream_pays_for_what_was_computed(each_server):
    began = time.monotonic()
    with streaming(each_server, "left", job(100, 200_000, logprobs=1)) as lines:
        received = events(lines)
        for _ in range(20):
            next(received)
    assert 120 <= check_paid(each_server, "left", began) < 200_000


def test_an_abandoned_whole_request_pays_too(server):
    began = time.monotonic()
    with send(server, "left-whole", job(100, 200_000)):
        wait_for(lambda: usage(server, "left-whole")["completion_tokens"] >= 20, "tokens")
    assert 120 <= check_paid(server, "left-whole", began) < 200_000


def test_an_abandoned_prompt_pays_for_its_computed_part(server):
    began = time.monotonic()
    with send(server, "left-prompt", job(200_000)):
        wait_for(lambda: usage(server, "left-prompt")["prompt_tokens"], "a step")
    assert 0 < check_paid(server, "left-prompt", began) < 200_000


def test_tokens_that_no_worker_had_read_are_charged(nginx, standin):
    server = start(nginx, standin)
    engine = server.engine_pid()
    with contextlib.ExitStack() as asleep:
        with frozen(engine):
            client = send(server, "held", job(5, 1000, stream=True))
            wait_usage(server, "held", active=1)
            for pid in http_workers(server):
                wait_asleep(pid)
            for pid in http_workers(server):
                asleep.enter_context(frozen(pid))
        wait_asleep(engine)
        client.close()
    wait_usage(server, "held", active=0, prompt_tokens=5, completion_tokens=15)


def line_up(server, key, count):
    """With the engine frozen: one request that runs, and the others waiting in this order."""
    clients = []
    for waiting in range(count):
        clients.append(send(server, key, job(100)))
        wait_usage(server, key, active=1, delayed=waiting)
    return clients


def check_served_in_order(clients):
    replies = [receive(client) for client in clients]
    assert all(reply.startswith("HTTP/1.1 200") for reply in replies), replies
    left = [int(re.findall(r"remaining-tokens: (\d+)", reply)[0]) for reply in replies]
    assert [round((DAILY - tokens) / 101) for tokens in left] == list(range(len(clients)))


def test_past_concurrent_requests_wait_their_turn(server):
    with frozen(server.engine_pid()):
        clients = line_up(server, "order", 9)
        clients.pop(4).close()
        wait_usage(server, "order", active=1, delayed=7)
    check_served_in_order(clients)
    wait_usage(server, "order", active=0, delayed=0, refusals=0)


def test_no_ending_leaks_a_place(each_server):
    server = each_server
    error(ask(server, "one", {"prompt": {}}), 400)
    with frozen(server.engine_pid()):
        for body in (job(), job(stream=True), job(100_000)):
            with (
                contextlib.closing(server.client()) as client,
                pytest.raises(httpx.TimeoutException),
            ):
                client.post(COMPLETIONS, json=body, headers=bearer_of("one"), timeout=0.1)
        wait_usage(server, "one", active=0, delayed=0)
    assert ask(server, "one").status_code == 200


def test_the_line_is_bounded(server):
    with frozen(server.engine_pid()), contextlib.ExitStack() as clients:
        for _ in range(129):
            clients.enter_context(send(server, "crowd"))
        wait_usage(server, "crowd", active=1, delayed=128)
        refused = ask(server, "crowd")
        assert "128 of your requests" in error(refused, 429)["message"]
        assert int(refused.headers["retry-after"]) > 0
    wait_usage(server, "crowd", active=0, delayed=0)


@pytest.mark.slow
def test_a_waiting_stream_is_kept_alive(each_server):
    with contextlib.ExitStack() as stack:
        with frozen(each_server.engine_pid()):
            stack.enter_context(streaming(each_server, "one", job()))
            lines = stack.enter_context(streaming(each_server, "one", job()))
            assert next(events(lines))["choices"] == KEEP_ALIVE
            wait_usage(each_server, "one", active=1, delayed=1)
        assert list(events(lines))[-1] == "[DONE]"


def test_each_directive_has_its_own_buckets(server):
    assert codes(server, "plain", "/strict", 2) == [200, 429]
    assert codes(server, "plain", "/loose", 3) == [200] * 3
    assert codes(server, "plain", "/strict", 1) == [429]
    assert codes(server, "neighbour", "/strict", 1) == [200]

    assert codes(server, "plain", "/both/a", 1) == [200]
    assert codes(server, "plain", "/both/b", 2) == [200, 429]
    assert codes(server, "plain", "/both/off", 3) == [200] * 3


def test_a_keys_own_limit_holds_everywhere(server):
    assert codes(server, "own", "/strict", 2) == [200, 200]
    assert codes(server, "own", "/loose", 2) == [200, 429]
    assert codes(server, "exempt", "/strict", 3) == [200] * 3


def test_without_keys_each_address_has_the_limits(server):
    def code(address=None, **transport):
        headers = {"X-Real-IP": address} if address else {}
        client = server.client(transport=httpx.HTTPTransport(verify=False, **transport))
        return client.post("/open/completions", json=job(), headers=headers).status_code

    unix = str(server.prefix / "socket")
    clients = [
        {},
        {"local_address": "127.0.0.2"},
        {"address": "192.0.2.1"},
        {"address": "2001:db8::1"},
        {"address": "2001:db8::2"},
        {"uds": unix},
        {"uds": unix, "address": "192.0.2.2"},
    ]
    assert [code(**client) for client in clients] == [200] * len(clients)
    assert [code(**client) for client in clients] == [429] * len(clients)
    assert code("::ffff:192.0.2.1") == 429


def test_a_reload_keeps_buckets_while_rates_change_and_keys_grow(nginx, standin):
    server = start(nginx, standin, {"same": "requests=1r/d", "more": "requests=2r/d", "plain": ""})
    assert codes(server, "same", "/v1", 1) + codes(server, "more", "/v1", 2) == [200] * 3
    assert codes(server, "plain", "/strict", 1) == [200]

    crowd = {f"new{i}": "requests=1r/d" for i in range(5000)}
    keys = crowd | {"more": "requests=3r/d", "same": "requests=1r/d", "plain": ""}
    (server.prefix / "keys").write_text(keys_file(keys))
    added = "location /added/ { moe_pass test; moe_limit requests=1r/d; }\nlocation /strict/"
    server.reload((server.prefix / "nginx.conf").read_text().replace("location /strict/", added))

    assert codes(server, "same", "/v1", 1) == [429]
    assert codes(server, "more", "/v1", 2) == [200, 429]
    assert codes(server, "new4999", "/v1", 2) == [200, 429]
    assert codes(server, "plain", "/strict", 1) == [429]
    assert codes(server, "plain", "/added", 1) == [200]


def replace_workers(server):
    """A reload that does not wait for the engine, which may be frozen."""
    old = http_workers(server)
    os.kill(server.pid, signal.SIGHUP)
    wait_for(lambda: not set(old) & set(http_workers(server)), "new workers")


def test_a_line_and_a_paced_reply_outlast_a_reload(nginx, standin):
    server = start(nginx, standin)
    paced = send(server, "held", job(5, 100))
    wait_usage(server, "held", completion_tokens=15)
    engine = server.engine_pid()
    with frozen(engine):
        clients = line_up(server, "order", 4)
        replace_workers(server)
        clients.append(send(server, "order", job(100)))
        wait_usage(server, "order", active=1, delayed=4)
    check_served_in_order(clients)
    assert '"completion_tokens":100' in receive(paced)
    assert int(ask(server, "held").headers["retry-after"]) > 95 * 8640


def test_a_reply_that_an_old_worker_began_holds_up_no_later_reload(nginx, standin):
    server = start(nginx, standin, {"slow": "tokens=10t/d concurrent=1", "plain": ""})
    with frozen(server.engine_pid()):
        first = send(server, "slow")
        wait_usage(server, "slow", active=1)
        second = send(server, "slow", job(5, 100))
        wait_usage(server, "slow", delayed=1)
        replace_workers(server)
    assert receive(first).startswith("HTTP/1.1 200")
    wait_usage(server, "slow", completion_tokens=20 - 2 - 5)

    server.reload()
    assert ask(server, "plain").status_code == 200
    assert '"completion_tokens":100' in receive(second)


@pytest.mark.slow
def test_a_stop_answers_those_who_wait(nginx, standin):
    server = start(nginx, standin, {"patient": "requests=1r/h delay=2h"})
    assert ask(server, "patient").status_code == 200
    client = send(server, "patient")
    wait_usage(server, "patient", delayed=1)
    server.stop()
    assert receive(client).startswith("HTTP/1.1 503")


def http_workers(server):
    return [pid for pid, title in server.children().items() if title == "nginx: worker process"]


def test_killed_workers_and_engines_leak_no_place(nginx, standin):
    server = start(nginx, standin)
    server.expect_log(r"worker process \d+ exited on signal 9")
    with frozen(server.engine_pid()):
        clients = line_up(server, "one", 4)
        killed = http_workers(server)
        for pid in killed:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not set(killed) & set(server.children()), "the master to notice")
        wait_usage(server, "one", active=0, delayed=0)
    for client in clients:
        client.close()

    with streaming(server, "one", job(reply=200_000)) as lines:
        waiting = send(server, "one")
        wait_usage(server, "one", delayed=1)
        kill_engine(server)
        assert "error" in list(events(lines))[-1]
    assert receive(waiting).startswith("HTTP/1.1 200")


@pytest.mark.parametrize(
    ("directives", "message"),
    [
        ("moe_limit requests=5;", 'invalid "requests=5" in "moe_limit"'),
        ("moe_limit tokens=5r/m;", 'invalid "tokens=5r/m" in "moe_limit"'),
        ("moe_limit;", "invalid number of arguments"),
        ("moe_limit weight=2;", 'invalid "weight=2" in "moe_limit"'),
        ("moe_limit off concurrent=1;", 'invalid "off" in "moe_limit"'),
        ("moe_limit off; moe_limit off;", '"moe_limit" directive is duplicate'),
    ],
)
def test_a_bad_directive_is_rejected(nginx, standin, directives, message):
    assert message in nginx(serving(standin(**QUICK), location=directives), start=False).refusal()
