"""Methods, request bodies, and nginx's own features in a moe_pass location."""

import json
import re

import pytest

from t.harness import configuration, serving
from t.jobs import CHAT, HELLO, chat, content, error

MEGABYTE = 1024 * 1024


@pytest.fixture(scope="module")
def server(module_nginx, standin):
    locations = """
        location /memory/ { moe_pass test; client_body_buffer_size 4m; }
        location /file/ { moe_pass test; client_body_in_file_only clean; }
        location /small/ { moe_pass test; client_max_body_size 1k; }
        location /denied/ { moe_pass test; deny all; }
        location /teapot/ { moe_pass test; return 418; }
        location /limited/ { moe_pass test; limit_req zone=one; limit_req_status 429; }
        location /paged/ { moe_pass test; deny all; error_page 403 /page; }
        location = /page { return 200 "my own page"; }
        location /if/ { moe_pass test; if ($arg_a) { add_header X-If yes; } }
        location /except/ { moe_pass test; limit_except GET { allow all; } }
        location /outer/ { location /outer/inner/ { moe_pass test; } }
        location /named/ { try_files /missing @model; }
        location @model { moe_pass test; }
        location /mirrored/ { moe_pass test; mirror /v1/chat/completions; }
        location /plain/ { return 204; }
    """
    zone = "limit_req_zone $binary_remote_addr zone=one:1m rate=1r/m;"
    return module_nginx(serving(standin(say=HELLO), "context 1k;", locations=locations, http=zone))


def padded(size):
    """A chat request of exactly `size` bytes."""
    body = json.dumps(chat()).encode()
    return b" " * (size - len(body)) + body


def test_an_unknown_path(server):
    assert "/v1/nothing" in error(server.http.get("/v1/nothing"), 404)["message"]
    error(server.http.post("/v1/%ff%22", content=b"x" * 100_000), 404)


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [("GET", CHAT, "POST"), ("POST", "/v1/models", "GET, HEAD"), ("PUT", "/health", "GET, HEAD")],
)
def test_a_wrong_method(server, method, path, allowed):
    response = server.http.request(method, path, content=b"{}")
    assert method in error(response, 405)["message"]
    assert response.headers["allow"] == allowed


@pytest.mark.parametrize("path", ["/v1/models", "/v1/props", "/health", "/v1/no", "/denied/"])
def test_head(server, path):
    head, get = server.http.head(path), server.http.get(path)
    assert head.status_code == get.status_code
    assert head.headers["content-type"] == "application/json"
    assert int(head.headers["content-length"]) == len(get.content)


def test_a_whole_reply_has_a_length_and_keeps_the_connection(server):
    first, second = (server.http.post(CHAT, json=chat()) for _ in range(2))
    assert int(first.headers["content-length"]) == len(first.content)
    assert first.extensions["network_stream"] is second.extensions["network_stream"]


@pytest.mark.parametrize("prefix", ["/v1", "/memory", "/file"])
@pytest.mark.parametrize("chunked", [False, True])
@pytest.mark.parametrize("words", [1, 1200, 150_000])
def test_a_body_arrives_intact(server, prefix, chunked, words):
    text = " ".join(map(str, range(words)))
    data = json.dumps(chat(text)).encode()
    body = (data[at : at + 999] for at in range(0, len(data), 999)) if chunked else data
    prompt = server.http.post(f"{prefix}/apply-template", content=body).json()["prompt"]
    assert f"user\n{text}<|im_end|>" in prompt


def test_a_post_without_a_body(server):
    with server.connect() as client:
        client.sendall(f"POST {CHAT} HTTP/1.0\r\n\r\n".encode())
        head, _, body = client.makefile("rb").read().partition(b"\r\n\r\n")
    assert head.startswith(b"HTTP/1.1 400")
    assert "error" in json.loads(body)


def test_pipelined_requests(server):
    body = json.dumps(chat(stream=True))
    request = f"POST {CHAT} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n"
    with server.connect() as client:
        client.sendall(f"{request}\r\n{body}{request}Connection: close\r\n\r\n{body}".encode())
        assert client.makefile("rb").read().count(b"data: [DONE]") == 2


def test_32_megabytes_by_default(server):
    assert content(server.http.post(CHAT, content=padded(32 * MEGABYTE))) == "Hello there"
    refused = error(server.http.post(CHAT, content=padded(32 * MEGABYTE + 1)), 413)
    assert "client_max_body_size" in refused["message"]


def test_other_locations_keep_their_limit_and_their_pages(server):
    response = server.http.post("/plain/", content=padded(MEGABYTE + 1))
    assert (response.status_code, response.headers["content-type"]) == (413, "text/html")


@pytest.mark.parametrize("level", ["http", "server", "outer location"])
def test_a_configured_body_size_wins(nginx, standin, level):
    # Each is nginx's own default, and comes after the location.
    def limit(here):
        return "client_max_body_size 1m;" if here == level else ""

    inner = f"location /v1/ {{ moe_pass {standin(say=HELLO)}; }}"
    config = configuration(f"location / {{ {inner} {limit('outer location')} }} {limit('server')}")
    server = nginx(re.sub(r"}\s*$", limit("http") + "}", config))
    assert content(server.http.post(CHAT, content=padded(MEGABYTE))) == "Hello there"
    error(server.http.post(CHAT, content=padded(MEGABYTE + 1)), 413)


def test_nginx_errors_are_json(server):
    chunks = iter([padded(2000)])
    assert "1024" in error(server.http.post("/small/completions", content=chunks), 413)["message"]
    error(server.http.get("/denied/models", headers={"User-Agent": "Chrome/1"}), 403)
    error(server.http.get("/teapot/models"), 418)
    assert server.http.get("/limited/models").status_code == 200
    error(server.http.get("/limited/models"), 429)


def test_error_page_still_applies(server):
    response = server.http.get("/paged/models")
    assert (response.status_code, response.text) == (403, "my own page")


@pytest.mark.parametrize("prefix", ["/if", "/except", "/outer/inner", "/mirrored"])
def test_other_ways_into_the_handler(server, prefix):
    response = server.http.post(f"{prefix}/chat/completions?a=1", content=padded(2 * MEGABYTE))
    assert content(response) == "Hello there"


def test_a_named_location(server):
    assert content(server.http.post("/named/chat/completions", json=chat())) == "Hello there"
