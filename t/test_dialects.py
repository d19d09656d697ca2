"""What nginx itself writes in each dialect: refusals, model lists, keep-alives and last words."""

import contextlib
import itertools
import re
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest

from t.harness import events, serving
from t.jobs import (
    ENDLESS_DECODE,
    HELLO,
    QUICK,
    ROOMY,
    chat,
    error,
    frozen,
    kill_engine,
    post_raw,
    wait_load,
)
from t.messages import MESSAGES
from t.responses import RESPONSES, check_stream, said
from tests.probe import ROOT

BODY = chat(input="Hi", max_tokens=16)
WINDOW = 256 * 1024

LOCATIONS = """
    location / { moe_pass test; }
    location /keyed/ { moe_pass test; moe_keys keys; }
    location /denied/ { moe_pass test; deny all; }
    location /small/ { moe_pass test; client_max_body_size 1; }
    location /busy/ { moe_pass test; return 503; }
    location /once/ { moe_pass test; moe_limit requests=1r/d; }
"""


@pytest.fixture(scope="module")
def server(module_nginx, standin):
    config = serving(standin(say=HELLO, **QUICK), f"{ROOMY} parallel 1;", locations=LOCATIONS)
    return module_nginx(config, files={"keys": "ann secret-of-the-key-ann\n"})


def anthropic_type(response, status):
    assert response.status_code == status, response.text
    parsed = anthropic.types.ErrorResponse.model_validate_json(response.text, strict=True)
    return parsed.error.type


@contextlib.contextmanager
def stream(server, path, **fields):
    with server.client().stream("POST", path, json=BODY | fields | {"stream": True}) as response:
        assert response.status_code == 200, response.read()
        yield events(response.iter_lines())


@pytest.mark.parametrize(
    ("prefix", "status", "code", "kind"),
    [
        ("/keyed", 401, "invalid_api_key", "authentication_error"),
        ("/denied", 403, "insufficient_permissions", "permission_error"),
        ("/small", 413, "request_too_large", "request_too_large"),
        ("/busy", 503, "unavailable", "overloaded_error"),
    ],
)
def test_a_refusal_has_the_shape_of_its_path(server, prefix, status, code, kind):
    assert error(server.once("POST", f"{prefix}/responses", json=BODY), status)["code"] == code
    for path in "messages?beta=true", "messages/count_tokens":
        response = server.once("POST", f"{prefix}/{path}", json=BODY)
        assert (response.status_code, response.json()["type"]) == (status, "error")
        assert response.json()["error"]["type"] == kind


def test_replies_are_limited_and_counting_is_free(server):
    def post(path):
        return server.http.post(f"/once/{path}", json=BODY)

    assert post("messages/count_tokens").status_code == 200
    assert post("responses").status_code == 200
    assert error(post("responses"), 429)["code"] == "rate_limit_exceeded"
    assert anthropic_type(post("messages"), 429) == "rate_limit_error"
    assert post("messages/count_tokens").status_code == 200


def test_both_sdks_read_the_served_window(server):
    (model,) = server.anthropic.models.list(limit=1000)
    assert (model.id, model.max_input_tokens) == ("test", WINDOW)
    anthropic.types.ModelInfo.model_validate_json(server.http.get("/v1/models/test").text)

    (entry,) = (model.to_dict() for model in server.openai.models.list())
    names = "context_length", "context_window", "context_size", "max_model_len", "n_ctx"
    props = server.http.get("/props").json()
    assert {
        *(entry[name] for name in names),
        entry["meta"]["n_ctx_train"],
        props["n_ctx"],
        props["default_generation_settings"]["n_ctx"],
    } == {WINDOW}


@pytest.mark.parametrize(
    "path", ["/", "/api/v1/models", "/api/tags", "/api/hello", "/version", "/v1/responses/resp_1"]
)
def test_probes_for_other_servers_find_nothing(server, path):
    assert error(server.http.get(path), 404)["code"] == "unknown_url"


def test_only_overflow_has_the_words_that_make_clients_compact():
    words = re.compile(
        r"context (length|size|window)|token limit|prompt length|input token|too many tokens"
        r"|exceeds the (limit|context|available)|prompt is too long|max_tokens",
        re.I,
    )
    token = re.compile(r"""/\*.*?\*/|'(?:\\.|[^'\\])+'|((?:"(?:\\.|[^"\\])*"\s*)+)""", re.S)
    folders = "engine/api", "engine/chat", "engine/text", "engine/base", "ngx_moe_module"
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]
    texts = [
        re.sub(r'"\s*"', "", literal.strip())
        for path in [*sources, *(ROOT / "engine").glob("*.c")]
        for literal in token.findall(path.read_text())
    ]
    assert [text for text in texts if " " in text and words.search(text)] == [
        '"prompt is too long: %zu tokens > %zu maximum"'
    ]


def test_an_engine_that_dies_ends_each_stream_in_its_dialect(nginx, standin):
    server = nginx(serving(standin(say=HELLO, **QUICK), ROOMY))
    endless = {"ignore_eos": True, "max_tokens": 100_000}
    with stream(server, RESPONSES, **endless) as one, stream(server, MESSAGES, **endless) as other:
        begun = list(itertools.islice(one, 5))
        assert begun[-1]["delta"] == HELLO[0]
        assert next(other)["type"] == "message_start"
        kill_engine(server)

        response = check_stream([*begun, *one])
        assert (response["status"], response["error"]["code"]) == ("failed", "server_error")
        *_, last = other
        assert (last["type"], last["error"]["type"]) == ("error", "overloaded_error")


@pytest.mark.slow
def test_keep_alives_while_queued(server):
    def through_the_sdk():
        with server.openai.responses.stream(model="test", input="Hi") as events:
            kinds = [event.type for event in events]
            return kinds, events.get_final_response().output_text

    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        with post_raw(server, ENDLESS_DECODE):
            wait_load(server, running=1)
            sdk = pool.submit(through_the_sdk)
            wait_load(server, running=1, waiting=1)
            messages = stack.enter_context(stream(server, MESSAGES))
            responses = stack.enter_context(stream(server, RESPONSES))
            waited = list(itertools.islice(responses, 4))
            start, *alive = itertools.islice(messages, 4)

        assert [event["type"] for event in waited[1:]] == ["response.in_progress"] * 3
        assert said(check_stream([*waited, *responses])) == [("message", "Hello there")]
        kinds, text = sdk.result()
        assert (kinds[1:3], text) == (["response.in_progress"] * 2, "Hello there")

        assert start["message"]["usage"]["input_tokens"] > 0
        assert [e["type"] for e in alive] == ["ping", "content_block_start", "content_block_delta"]
        inside = [event for event in messages if "index" in event]
        assert {event["index"] for event in inside} == {0}
        assert "".join(event["delta"]["text"] for event in inside[:-1]) == "Hello there"


@pytest.mark.slow
def test_a_stream_opens_before_an_engine_has_seen_the_request(server):
    with ThreadPoolExecutor() as pool, contextlib.ExitStack() as stack:
        with frozen(server.engine_pid()):
            opening = [
                pool.submit(stack.enter_context, stream(server, path, **fields))
                for path, fields in [(RESPONSES, {}), (RESPONSES, {"input": 1}), (MESSAGES, {})]
            ]
            good, bad, messages = (each.result() for each in opening)

        assert said(check_stream(good)) == [("message", "Hello there")]
        assert check_stream(bad)["error"]["code"] == "invalid_prompt"
        start, *_, delta, _ = messages
        assert start["message"]["usage"]["input_tokens"] == 0 < delta["usage"]["input_tokens"]
