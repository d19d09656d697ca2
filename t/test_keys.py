"""Requests to locations that need a key."""

import hashlib
import json
import subprocess

import httpx
import openai
import pytest

from t.harness import PATIENCE, serving, wait_for
from t.jobs import CHAT, HELLO, chat, content, error
from t.keys import MODELS, bearer, refused

ALICE, BOB, CAROL = "hush-alice#1=", "hush-bob", "hush-carol"
WRONG = "hush-wrong"
KEYS = f"alice {ALICE}\nbob sha256:{hashlib.sha256(BOB.encode()).hexdigest()} admin\n"
PAGE = "https://app.example"
PREFLIGHT = {"Origin": PAGE, "Access-Control-Request-Method": "POST"}

HTTP = """
moe_keys keys;
limit_req_zone $moe_key zone=named:64k rate=1r/m;
log_format keys "$request_uri <$moe_key>";
access_log @PREFIX@/keys.log keys;
"""

LOCATIONS = f"""
set $early $moe_key;
add_header X-Key $moe_key always;
location /open/ {{ moe_pass test; moe_keys off; }}
location /other/ {{ moe_pass test; moe_keys other.keys; }}
location /any/ {{ moe_pass test; satisfy any; allow all; }}
location /if/ {{ moe_pass test; if ($arg_x = "") {{ set $y 1; }} }}
location /except/ {{ moe_pass test; limit_except PUT {{ allow all; }} }}
location /outer/ {{ moe_keys off; location /outer/inner/ {{ moe_pass test; moe_keys keys; }} }}
location /rewrite/ {{ moe_keys off; rewrite ^/rewrite(.*) /v1$1 last; }}
location /try/ {{ moe_keys off; try_files /missing @api; }}
location /page/ {{ moe_keys off; error_page 418 = @api; return 418; }}
location @api {{ moe_pass test; }}
location /moved/ {{ rewrite ^/moved(.*) /other$1 last; }}
location /basic/ {{ moe_pass test; auth_basic x; auth_basic_user_file users; }}
location /rated/ {{ moe_pass test; limit_req zone=named; limit_req_status 429; }}
location /cors/ {{ moe_pass test; add_header Access-Control-Allow-Origin {PAGE} always; }}
location /static/ {{ alias @PREFIX@/; }}
location /denied/ {{
    moe_pass test; moe_keys other.keys; set $y $moe_key; deny all; error_page 403 = /vault;
}}
location = /vault {{ if ($moe_key = "") {{ return 401; }} return 200; }}
location /guarded/ {{ auth_request /v1/models; alias @PREFIX@/; }}
"""


@pytest.fixture(scope="module")
def servers(module_nginx, standin):
    made = {}

    def get(protocol):
        if protocol not in made:
            options = {"http": HTTP, "locations": LOCATIONS, "workers": 4, "protocol": protocol}
            files = {"other.keys": f"carol {CAROL}\nalias {BOB}", "users": "u:{PLAIN}p"}
            config = serving(standin(say=HELLO), "context 512;", **options)
            made[protocol] = module_nginx(config, files=files | {"keys": KEYS, "note": "a note"})
        return made[protocol]

    yield get
    for server in made.values():
        for log in server.prefix.glob("*.log"):
            assert "hush" not in log.read_text(errors="replace")


@pytest.fixture
def server(servers):
    return servers("plain")


def exchange(server, head):
    """What comes back for raw header lines, up to the server's close."""
    with server.connect() as client:
        client.sendall(head.encode() + b"\r\nHost: x\r\n\r\n")
        with client.makefile("rb") as reader:
            return reader.read().decode()


def test_either_header_carries_a_plain_or_hashed_key(servers, protocol):
    http = servers(protocol).http
    for name, secret in (("alice", ALICE), ("bob", BOB)):
        for headers in (bearer(secret), {"x-api-key": secret}):
            response = http.post(CHAT, json=chat(), headers=headers)
            assert content(response) == "Hello there"
            assert response.headers["x-key"] == name
            # A connection inherits nothing from its earlier requests.
            refused(http.post(CHAT, json=chat()))


def test_near_misses_are_refused(servers, protocol):
    digest = hashlib.sha256(BOB.encode()).hexdigest()
    for secret in (ALICE[:-1], f"{ALICE}x", ALICE.upper(), "alice", digest, f"sha256:{digest}"):
        for headers in (bearer(secret), {"x-api-key": secret}):
            response = servers(protocol).http.get(MODELS, headers=headers)
            refused(response)
            assert "invalid_token" in response.headers["www-authenticate"]


def test_the_sdk_sees_an_authentication_error(server):
    with pytest.raises(openai.AuthenticationError):
        server.openai.models.list()
    assert [model.id for model in server.openai.with_options(api_key=BOB).models.list()] == ["test"]


@pytest.mark.parametrize(
    ("lines", "name"),
    [
        (f"authorization: bearer {ALICE}", "alice"),
        (f"AUTHORIZATION:  BEARER \t {ALICE} \t", "alice"),
        (f"Authorization:\tBearer\t{ALICE}", "alice"),
        (f"X-API-KEY: \t{BOB}\t", "bob"),
        (f"Authorization: Bearer none\r\nx-api-key: {BOB}", "bob"),
        (f"Authorization: Bearer\r\nx-api-key: {BOB}", "bob"),
        (f"x-api-key: none\r\nAuthorization: Bearer {ALICE}", "alice"),
        (f"x-api-key: {BOB}\r\nAuthorization: Bearer {ALICE}", "alice"),
        ("".join(f"H{i}: v\r\n" for i in range(60)) + f"x-api-key: {BOB}", "bob"),
        (f"x-api-key: {WRONG}\r\nx-api-key: {BOB}", None),
        (f"Authorization: {ALICE}", None),
        (f"Authorization: Bearer{ALICE}", None),
        (f"Authorization: Digest {ALICE}", None),
        (f"Authorization: Bearer {ALICE} {BOB}", None),
        ("Authorization: Bearer \r\nx-api-key:", None),
    ],
)
def test_headers_as_clients_spell_them(server, lines, name):
    reply = exchange(server, f"GET {MODELS} HTTP/1.0\r\n{lines}")
    assert reply.startswith("HTTP/1.1 200" if name else "HTTP/1.1 401")
    assert (f"X-Key: {name}\r\n" in reply) == bool(name)


def test_every_route_needs_it(server):
    for path in ("models", "models/test", "props", "status", "tokenize", "completions", "nothing"):
        for method in ("GET", "POST", "OPTIONS"):
            refused(server.http.request(method, f"/v1/{path}"))


def test_health_and_other_locations_do_not(server):
    for path in ("/health", "/static/note", "/open/models"):
        assert server.http.get(path, headers=bearer(WRONG)).status_code == 200


@pytest.mark.parametrize("prefix", ["any", "if", "except", "outer/inner", "rewrite", "try", "page"])
def test_no_way_into_a_location_skips_it(servers, protocol, prefix):
    server = servers(protocol)
    path = f"/{prefix}/chat/completions"
    refused(server.http.post(path, json=chat()))
    refused(server.http.post(path, json=chat(), headers=bearer(WRONG)))
    assert content(server.http.post(path, json=chat(), headers=bearer(ALICE))) == "Hello there"


@pytest.mark.parametrize("path", ["/other/models", "/moved/models"])
def test_the_last_location_s_file_counts(server, path):
    refused(server.http.get(path, headers=bearer(ALICE)))
    assert server.http.get(path, headers=bearer(BOB)).headers["x-key"] == "alias"
    assert server.http.get(path, headers=bearer(CAROL)).status_code == 200
    refused(server.http.get(MODELS, headers=bearer(CAROL)))


def test_an_error_page_with_its_own_keys_takes_no_other(server):
    assert server.http.get("/denied/", headers=bearer(CAROL)).status_code == 401
    assert server.http.get("/denied/", headers=bearer(ALICE)).status_code == 200


def test_it_adds_to_auth_basic(server):
    key = {"x-api-key": ALICE}
    refused(server.http.get("/basic/models", auth=("u", "p")))
    assert server.http.get("/basic/models", headers=key).status_code == 401
    assert server.http.get("/basic/models", headers=key, auth=("u", "p")).status_code == 200


def test_auth_request_can_guard_another_location(server):
    assert server.http.get("/guarded/note", headers=bearer(ALICE)).text == "a note"
    assert server.http.get("/guarded/note").status_code == 401
    assert server.http.options("/guarded/note", headers=PREFLIGHT).status_code == 401


def test_the_refusal_does_not_wait_for_the_body(server):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Length: 1000000\r\n"
    for lines, status, closes in (
        ("", b"401", False),
        ("Expect: 100-continue\r\n", b"401", True),
        (f"Expect: 100-continue\r\nx-api-key: {BOB}\r\n", b"100", False),
    ):
        with server.connect() as client:
            client.sendall(f"{head}{lines}\r\n".encode())
            reply = client.recv(4096)
        assert reply.split()[1] == status
        assert (b"Connection: close" in reply) == closes


def test_a_client_that_sends_a_large_body_still_reads_the_refusal(servers, protocol):
    server = servers(protocol)
    # Not httpx: over HTTP/2 it goes on waiting to send the rest of a stream that has ended.
    line = ["curl", "-sk", "--noproxy", "*", "-w", " %{http_code} %{http_version}", "-d", "@-"]
    line += ["--http2" if protocol == "h2" else "--http1.1", "-H", "Expect:", server.url + CHAT]
    said = subprocess.check_output(line, input="x" * 4_000_000, text=True, timeout=PATIENCE)
    assert "invalid_api_key" in said
    assert said.split()[-2:] == ["401", "2" if protocol == "h2" else "1.1"]
    assert "buffered to a temporary file" not in server.log()


def test_limit_req_counts_by_name(server):
    def status(headers):
        return server.once("GET", "/rated/models", headers=headers).status_code

    assert [status(bearer(WRONG)) for _ in range(3)] == [401] * 3
    assert [status(bearer(ALICE)), status({"x-api-key": ALICE})] == [200, 429]
    assert status(bearer(BOB)) == 200


def test_the_log_has_the_name(server):
    server.http.post(f"{CHAT}?right", json=chat(), headers=bearer(ALICE))
    server.http.post(f"{CHAT}?wrong", json=chat(), headers=bearer(WRONG))
    log = server.prefix / "keys.log"
    wait_for(lambda: "?wrong <" in log.read_text(), "the log line")
    assert "?right <alice>" in log.read_text()
    assert "?wrong <->" in log.read_text()


def test_a_preflight_needs_no_key(servers, protocol):
    http = servers(protocol).http
    asked = {**PREFLIGHT, "Access-Control-Request-Headers": "authorization,x-stainless-os"}
    response = http.options("/cors/chat/completions", headers=asked)
    assert (response.status_code, response.text) == (204, "")
    assert response.headers["access-control-allow-origin"] == PAGE
    assert response.headers["access-control-allow-headers"] == "authorization,x-stainless-os"
    assert "POST" in response.headers["access-control-allow-methods"]

    assert "access-control-allow-origin" not in http.options(CHAT, headers=asked).headers
    refused(http.options(CHAT, headers={"Origin": PAGE}))
    refusal = http.post("/cors/chat/completions", json=chat(), headers=asked)
    refused(refusal)
    assert refusal.headers["access-control-allow-origin"] == PAGE


def test_a_reload_revokes_a_key_on_open_connections_too(nginx, standin, protocol):
    options = {"workers": 4, "protocol": protocol}
    config = serving(standin(say=HELLO), "context 512;", "moe_keys keys;", **options)
    server = nginx(config, files={"keys": KEYS})
    kept = [server.client(headers=bearer(ALICE)) for _ in range(4)]
    (server.prefix / "keys").write_text(f"carol {CAROL}")
    assert [client.get(MODELS).status_code for client in kept] == [200] * 4

    server.reload()
    for client in kept:
        try:
            response = client.get(MODELS)
        except httpx.TransportError:  # the old worker has closed it
            response = client.get(MODELS)
        refused(response)
    assert content(server.once("POST", CHAT, json=chat(), headers=bearer(CAROL))) == "Hello there"


def test_old_workers_admit_nothing_more_for_a_revoked_key(nginx, standin):
    location = "moe_keys keys; moe_limit requests=1r/d delay=1d;"
    config = serving(standin(say=HELLO), "context 512;", location, workers=4)
    server = nginx(config, files={"keys": KEYS})
    body = json.dumps(chat())

    def begin(secret, path, sent):
        """Sends a request up to an offset. Returns what sends the rest and reads the reply."""
        head = f"POST {path} HTTP/1.0\r\nx-api-key: {secret}\r\nContent-Length: {len(body)}"
        request = f"{head}\r\n\r\n{body}".encode()
        client = server.connect()
        client.sendall(request[:sent])

        def finish():
            with client, client.makefile("rb") as reply:
                client.sendall(request.removeprefix(request[:sent]))
                return reply.read().decode()

        return finish

    def usage():
        return server.once("GET", "/v1/status", headers=bearer(ALICE)).json()["usage"]

    free = "/v1/apply-template"
    revoked = [begin(ALICE, free, 0), begin(ALICE, free, -1), begin(ALICE, CHAT, -1)]
    kept = [begin(BOB, free, 0), begin(BOB, CHAT, -1)]
    assert content(server.once("POST", CHAT, json=chat(), headers=bearer(ALICE))) == "Hello there"
    revoked.append(begin(ALICE, CHAT, None))
    wait_for(lambda: usage()["delayed"], "a request to wait")

    server.reload()
    (server.prefix / "keys").write_text(KEYS.replace(ALICE, "hush-new"))
    server.reload()
    for reply in (finish() for finish in revoked):
        assert reply.startswith("HTTP/1.1 401"), reply
        assert "invalid_token" in reply
    assert [finish()[:12] for finish in kept] == ["HTTP/1.1 200"] * 2

    (server.prefix / "keys").write_text(KEYS)
    server.reload()
    assert usage().items() >= {"requests": 1, "delayed": 0}.items()


@pytest.fixture(scope="module")
def two_models(module_nginx, standin):
    small = "context 512; threads 1; devices none;"
    config = serving(
        standin(say=HELLO),
        "context 512; alias nick;",
        http=f"moe_keys keys; moe_model big {{ file {standin(say=['Big'])}; {small} }}",
        locations="location /both/ { moe_pass big test; }"
        "location /default/ { moe_pass big test default=test; }",
        workers=4,
    )
    keys = "a all\nn nick models=nick\nb big models=big\ne each models=gone,test,big\n"
    return module_nginx(config, files={"keys": keys})


@pytest.mark.parametrize(
    ("key", "ids"),
    [
        ("all", ["big", "test", "nick"]),
        ("each", ["big", "test", "nick"]),
        ("nick", ["test", "nick"]),
        ("big", ["big"]),
    ],
)
@pytest.mark.parametrize("prefix", ["/both", "/default", "/v1"])
def test_models_limits_listing_and_use(two_models, key, ids, prefix):
    http = two_models.client(headers=bearer(key))
    served = ["test", "nick"] if prefix == "/v1" else ["big", "test", "nick"]
    ids = [name for name in ids if name in served]
    assert [model["id"] for model in http.get(f"{prefix}/models").json()["data"]] == ids
    assert http.get(f"{prefix}/props").status_code == (200 if ids else 404)

    for name in served:
        responses = [
            http.post(f"{prefix}/chat/completions", json=chat(model=name)),
            http.post(f"{prefix}/tokenize", json={"model": name, "content": "Hi"}),
            http.get(f"{prefix}/models/{name}"),
            http.get(f"{prefix}/props?model={name}"),
        ]
        if name in ids:
            assert content(responses[0]) == ("Big" if name == "big" else "Hello there")
            assert [response.status_code for response in responses] == [200] * 4
            continue
        for response in responses:
            found = error(response, 404)
            assert found["code"] == "model_not_found"
            assert found["message"].partition("the models are ")[2] == ", ".join(ids)


def test_the_default_model_is_only_for_keys_that_may_use_it(two_models):
    def ask(key, body):
        return two_models.http.post("/default/chat/completions", json=body, headers=bearer(key))

    unnamed = {"messages": chat()["messages"]}
    assert content(ask("nick", chat(model="gpt-4"))) == "Hello there"
    assert content(ask("nick", unnamed)) == "Hello there"
    assert error(ask("big", chat(model="gpt-4")), 404)["message"].endswith("the models are big")
    assert error(ask("big", unnamed), 400)["message"].endswith("the models are big")

    props = two_models.client(headers=bearer("big")).get
    assert props("/default/props").json() == props("/default/props?model=big").json()
