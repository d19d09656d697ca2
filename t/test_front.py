"""The examples for several machines: a front and three back ends, all on loopback."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from t.examples import add_key, read_example, use_tls, wait_access_log
from t.harness import events, wait_for
from t.jobs import (
    CHAT,
    COMPLETIONS,
    HELLO,
    QUICK,
    chat,
    content,
    end,
    error,
    health,
    restart,
    wait_load,
)

# So many that no back end is left without one, wherever the ports put them on the ring.
KEYS = 48
ENDLESS = {"prompt": "Go", "ignore_eos": True, "max_tokens": 60_000}


class Site:
    def __init__(self, nginx, model, tmp_path):
        self.front = nginx("", start=False)
        self.keys = [add_key(self.front, f"user{n}") for n in range(KEYS)]
        self.limited = add_key(self.front, "limited", "requests=2r/h")
        self.models = {}
        for n in range(3):
            own = shutil.copy(model, tmp_path / f"{n}.gguf")
            text = read_example("back-end.conf", own).replace("10.0.0.1;", "127.0.0.1;")
            small = "context 64k; threads 1; mlock off; file "
            back = nginx(text.replace("file ", small), start=False)
            shutil.copy(self.front.prefix / "moe.keys", back.prefix)
            back.start()
            self.models[back] = own
        self.backs = list(self.models)

        ports = (back.port for back in self.backs)
        text = read_example("front.conf", model)
        self.front.configure(re.sub(r"10\.[\d.]+:8080", lambda _: f"127.0.0.1:{next(ports)}", text))
        self.trust = use_tls(self.front, tmp_path)
        self.front.start()
        self.http = self.front.client(verify=self.trust())
        self.asked = 0
        for back in self.backs:
            back.wait_healthy()

    def ask(self, key, text="Hi"):
        """The response, and the back ends that the front tried for it."""
        self.asked += 1
        response = self.http.post(f"{CHAT}?n={self.asked}", json=chat(text), headers=key)
        tried = wait_access_log(self.front, rf'\?n={self.asked} .* from="(.*?)"')[1]
        by_port = {str(back.port): back for back in self.backs}
        return response, [by_port[port] for port in re.findall(r":(\d+)", tried)]

    def home(self, key):
        response, tried = self.ask(key)
        assert content(response) == "Hello there"
        return tried[-1]


@pytest.fixture
def site(nginx, standin, tmp_path):
    return Site(nginx, standin(say=HELLO, **QUICK), tmp_path)


@pytest.fixture(scope="module")
def shared_site(module_nginx, standin, tmp_path_factory):
    return Site(module_nginx, standin(say=HELLO, **QUICK), tmp_path_factory.mktemp("site"))


def test_a_key_keeps_to_its_back_end_in_either_header(shared_site):
    site = shared_site
    homes = [site.home(key) for key in site.keys]
    assert set(homes) == set(site.backs)
    others = [{"x-api-key": key["Authorization"].removeprefix("Bearer ")} for key in site.keys]
    assert [site.home(key) for key in others] == homes

    replies = [site.ask(key, "Shared. " * 50)[0].json() for key in (site.keys[0], others[0])]
    first, second = (reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies)
    assert first < 50 < second


def test_a_key_has_one_limit(shared_site):
    answers = [shared_site.ask(shared_site.limited) for _ in range(4)]
    assert [response.status_code for response, _ in answers] == [200, 200, 429, 429]
    assert "retry-after" in answers[-1][0].headers
    assert len({back for _, tried in answers for back in tried}) == 1


def test_wrong_keys_and_private_routes_are_refused(shared_site):
    for key in ({}, {"Authorization": "Bearer wrong"}, {"x-api-key": "wrong"}):
        assert error(shared_site.ask(key)[0], 401)["code"] == "invalid_api_key"
    # An early refusal must not look like a failure of the back end.
    for _ in range(3):
        response, tried = shared_site.ask({}, "a" * (8 << 20))
        assert (response.status_code, len(tried)) == (401, 1)
    for path in ("/health", "/metrics", "/unreachable"):
        assert shared_site.http.get(path, headers=shared_site.keys[0]).status_code == 404


def test_a_back_end_sees_the_clients_address(shared_site):
    site, key = shared_site, shared_site.keys[1]
    transport = httpx.HTTPTransport(verify=site.trust(), local_address="127.0.0.9")
    claimed = key | {"X-Real-IP": "192.0.2.1"}
    content(site.front.client(transport=transport).post(CHAT, json=chat(), headers=claimed))
    assert wait_access_log(site.home(key), r"(?m)^127\.0\.0\.9 user1 ")


def test_bodies_may_be_as_large_as_without_a_front(shared_site):
    def padded(size):
        body = b'{"messages": [{"role": "user", "content": "Hi"}]}'.ljust(size)
        return shared_site.http.post(CHAT, content=body, headers=shared_site.keys[2])

    assert content(padded(32 << 20)) == "Hello there"
    assert "32 MiB" in error(padded((32 << 20) + 1), 413)["message"]


@pytest.mark.parametrize("http2", [False, True])
def test_a_stream_flows_and_a_disconnect_cancels_it(shared_site, http2):
    site, key = shared_site, shared_site.keys[3 + http2]
    home, client = site.home(key), site.front.client(verify=site.trust(), http2=http2)
    with client.stream("POST", COMPLETIONS, json=ENDLESS | {"stream": True}, headers=key) as reply:
        received = events(reply.iter_lines())
        assert next(received)["choices"]
        assert reply.http_version == ("HTTP/2" if http2 else "HTTP/1.1")
        wait_load(home, running=1)
    client.close()
    wait_access_log(home, rf"user{3 + http2} .* abandoned ")
    wait_load(home, running=0)


def test_a_lone_small_event_is_not_held_back(shared_site):
    site, key = shared_site, shared_site.keys[5]
    home, body = site.home(key), chat("~" * 60_000, stream=True)
    with site.http.stream("POST", CHAT, json=body, headers=key) as reply:
        assert next(events(reply.iter_lines()))["choices"][0]["delta"]["role"] == "assistant"
    wait_access_log(home, r"user5 .* abandoned .* completion=0\n")


def test_only_a_killed_back_ends_keys_move_and_they_return(site):
    before = [site.home(key) for key in site.keys]
    victim = before[0]
    end(victim, signal.SIGKILL)
    after = [site.home(key) for key in site.keys]
    assert [old is new for old, new in zip(before, after, strict=True)] == [
        old is not victim for old in before
    ]
    assert [site.home(key) for key in site.keys] == after

    restart(victim)
    # In place of waiting for fail_timeout.
    site.front.reload()
    site.http = site.front.client(verify=site.trust())
    assert [site.home(key) for key in site.keys] == before

    for back in site.backs:
        end(back, signal.SIGKILL)
    assert error(site.ask(site.keys[0])[0], 502)["message"] == "no model server answered"


def test_a_death_cuts_a_stream_and_moves_a_reply_that_has_not_begun(site):
    key = site.keys[0]
    victim = site.home(key)
    streamed = {"json": ENDLESS | {"stream": True}, "headers": key}
    with ThreadPoolExecutor(1) as pool, site.http.stream("POST", COMPLETIONS, **streamed) as reply:
        lines = reply.iter_lines()
        next(lines)
        os.kill(victim.engine_pid("qwen"), signal.SIGSTOP)
        whole = pool.submit(site.ask, key)
        status = {"method": "GET", "path": "/v1/status", "headers": key}
        wait_for(lambda: victim.once(**status).json()["usage"]["active"] == 2, "the request")
        end(victim, signal.SIGKILL)
        response, tried = whole.result()
        assert (content(response), len(tried), tried[0]) == ("Hello there", 2, victim)
        with pytest.raises(httpx.RemoteProtocolError):
            list(lines)


def test_a_failed_model_is_passed_over(site):
    home = site.home(site.keys[0])
    home.expect_log("written to|changed|modified")
    os.utime(site.models[home], (0, 0))
    response, tried = site.ask(site.keys[0])
    assert (content(response), len(tried), tried[0]) == ("Hello there", 2, home)


def test_a_request_waits_for_its_own_back_end_to_reload(site):
    key = site.keys[0]
    home = site.home(key)
    streamed = {"json": ENDLESS | {"stream": True}, "headers": key}
    with ThreadPoolExecutor(1) as pool:
        with site.http.stream("POST", COMPLETIONS, **streamed):
            home.reload()
            wait_for(lambda: health(home)["status"] == "waiting", "the new engine to wait")
            waiting = pool.submit(site.ask, key)
            status = {"method": "GET", "path": "/v1/status", "headers": key}
            wait_for(lambda: home.once(**status).json()["usage"]["active"] == 2, "the request")
            assert not waiting.done()
        response, tried = waiting.result()
    assert (content(response), set(tried)) == ("Hello there", {home})
