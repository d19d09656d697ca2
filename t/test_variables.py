"""The log variables, however a request ends."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.harness import PROTOCOLS, events, serving
from t.jobs import (
    CHAT,
    COMPLETIONS,
    ENDLESS_DECODE,
    ENDLESS_PREFILL,
    HELLO,
    NARROW,
    QUICK,
    ROOMY,
    chat,
    error,
    frozen,
    kill_engine,
    wait_load,
)
from t.monitoring import LOG, METRICS, VARIABLES, logged, tagged, wait_metric

STREAM = {"stream": True, "stream_options": {"include_usage": True}}


@pytest.fixture(scope="module", params=PROTOCOLS)
def server(request, module_nginx, standin):
    locations = f"""
        {METRICS}
        location /headed/ {{
            moe_pass test;
            set $early "$moe_model$moe_completion_tokens$moe_finish_reason";
            add_header X-Moe "$moe_model/$moe_finish_reason";
        }}
        location /fallback/ {{ error_page 418 = @model; return 418; }}
        location @model {{ moe_pass test; }}
        location /paged/ {{ moe_pass test; deny all; error_page 403 @page; }}
        location @page {{ return 403 "my own page"; }}
        location /limited/ {{ moe_pass test; moe_limit requests=1r/d; }}
        location /hasty/ {{ moe_pass test; send_timeout 100ms; }}
        location /mirrored/ {{ moe_pass test; mirror /v1/models; }}
    """
    config = serving(
        standin(say=HELLO, **QUICK),
        f"{ROOMY} alias also; parallel 1; queue 1;",
        locations=locations,
        http=LOG,
        workers=4,
        listen=NARROW,
        protocol=request.param,
    )
    return module_nginx(config)


def values(server, path):
    """Those of the variables that have one."""
    line = logged(server, path)
    return {name.removeprefix("moe_"): line[name] for name in VARIABLES if line[name]}


@contextlib.contextmanager
def endless(server, path, **fields):
    with (
        contextlib.closing(server.client()) as client,
        client.stream("POST", path, json=ENDLESS_DECODE | {"stream": True} | fields) as response,
    ):
        yield response


@pytest.mark.parametrize("prefix", ["/v1", "/headed", "/fallback", "/mirrored"])
@pytest.mark.parametrize(
    ("fields", "reason"), [({}, "stop"), (STREAM | {"max_tokens": 2}, "length")]
)
def test_a_reply(server, prefix, fields, reason):
    path = tagged(f"{prefix}/chat/completions")
    response = server.http.post(path, json=chat(model="also", **fields))
    usage = (list(events(response.iter_lines()))[-2] if fields else response.json())["usage"]

    found = values(server, path)
    queue, first_token = (float(found.pop(name)) for name in ("queue_time", "first_token_time"))
    # nginx's own clock is coarser.
    assert 0 <= queue <= first_token <= float(logged(server, path)["request_time"]) + 0.02
    assert found == {
        "model": "test",
        "cache_status": "new",
        "prompt_tokens": str(usage["prompt_tokens"]),
        "cached_tokens": str(usage["prompt_tokens_details"]["cached_tokens"]),
        "completion_tokens": str(usage["completion_tokens"]),
        "finish_reason": reason,
    }
    if prefix == "/headed":
        assert response.headers["x-moe"] == ("test/" if fields else "test/stop")


def test_requests_that_generate_nothing(server):
    def of(status, method, path, **options):
        path = tagged(path)
        assert server.http.request(method, path, **options).status_code == status
        return values(server, path)

    assert of(200, "GET", "/v1/models") == {}
    assert of(200, "POST", "/v1/tokenize", json={"content": "Hi"}) == {"model": "test"}
    assert of(403, "POST", "/paged/completions", json=chat()) == {}
    assert of(400, "POST", CHAT, content="{") == {"model": "test", "finish_reason": "refused"}


def test_an_abandoned_stream_has_its_tokens_so_far(server):
    path = tagged(COMPLETIONS)
    with endless(server, path) as response:
        received = events(response.iter_lines())
        texts = 0
        while texts < 5:
            texts += bool(next(received)["choices"][0]["text"])
    found = values(server, path)
    assert found["finish_reason"] == "abandoned"
    assert 5 <= int(found["completion_tokens"]) < ENDLESS_DECODE["max_tokens"]
    assert "first_token_time" in found
    wait_load(server, 0)


def test_a_full_queue_and_a_request_that_gives_up_in_it(server):
    queued, refused = tagged(COMPLETIONS), tagged(CHAT)
    # A reply that is not read would soon give up its seat.
    with endless(server, COMPLETIONS, **ENDLESS_PREFILL):
        wait_load(server, 1)
        with endless(server, queued):
            wait_load(server, 1, 1)
            response = server.once("POST", refused, json=chat())
    error(response, 503)
    assert int(response.headers["retry-after"]) > 0
    assert values(server, refused) == {"model": "test", "finish_reason": "refused"}

    found = values(server, queued)
    assert found["finish_reason"] == "abandoned"
    assert not {"queue_time", "first_token_time"} & set(found)
    wait_load(server, 0)


def test_a_queued_stream_has_its_header_before_any_keep_alive(server):
    with contextlib.ExitStack() as first:
        first.enter_context(endless(server, COMPLETIONS, **ENDLESS_PREFILL))
        wait_load(server, 1)
        with endless(server, COMPLETIONS) as second:
            first.close()
            assert next(events(second.iter_lines()))["choices"][0]["text"]
    wait_load(server, 0)


def test_the_times_include_the_wait_for_an_engine(server):
    path = tagged(CHAT)
    with ThreadPoolExecutor(1) as pool, frozen(server.engine_pid()):
        reply = pool.submit(server.once, "POST", path, json=chat())
        wait_metric(server, "moe_requests_waiting", 1)
        time.sleep(0.3)
    assert reply.result().status_code == 200
    found = values(server, path)
    assert 0.25 <= float(found["queue_time"]) <= float(found["first_token_time"])


def test_a_limits_refusal_and_a_reader_that_stalls(server):
    refused, stalled = tagged("/limited/completions"), tagged("/hasty/completions")
    body = {"prompt": "Go", "max_tokens": 1}
    assert server.http.post("/limited/completions", json=body).status_code == 200
    error(server.http.post(refused, json=body), 429)
    assert values(server, refused) == {"model": "test", "finish_reason": "refused"}

    with endless(server, stalled, logprobs=20):
        assert values(server, stalled)["finish_reason"] == "abandoned"
    wait_load(server, 0)


def test_a_killed_engine(server):
    path = tagged(COMPLETIONS)
    with endless(server, path) as response:
        received = events(response.iter_lines())
        while not next(received)["choices"][0]["text"]:
            pass
        kill_engine(server)
        assert "error" in list(received)[-1]
    found = values(server, path)
    assert (found["finish_reason"], logged(server, path)["status"]) == ("failed", "200")
    assert int(found["completion_tokens"]) >= 1
    server.wait_healthy()


def test_an_error_page_keeps_the_key(nginx, standin, tmp_path):
    (tmp_path / "keys").write_text("alice secret-of-alice-01234567\n")
    location = f"moe_keys {tmp_path}/keys; deny all; error_page 403 /page;"
    page = 'location = /page { return 200 "[$moe_key]"; }'
    server = nginx(serving(standin(say=HELLO, **QUICK), "context 1k;", location, locations=page))
    alice = {"x-api-key": "secret-of-alice-01234567"}
    assert server.http.get("/v1/models", headers=alice).text == "[alice]"
    assert server.http.get("/v1/models").text == "[]"
    assert server.http.get("/page", headers=alice).text == "[]"
