"""moe_ui as a directive and over HTTP, and what /status has for it. No browser is needed."""

import os
import shutil

import pytest

from t.harness import configuration, serving, wait_for
from t.jobs import CHAT, HELLO, QUICK, chat, health, kill_engine
from t.monitoring import METRICS, Scrape
from t.page import UI
from tests.probe import ROOT

FILES = sorted((ROOT / "ngx_moe_module/ui").iterdir())
TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


@pytest.fixture(scope="module")
def server(module_nginx, tmp_path_factory):
    keys = tmp_path_factory.mktemp("keys") / "keys"
    keys.write_text("alice alice-secret\n")
    locations = f"""{UI}
        location /bare {{ moe_ui /api; }}
        location / {{ moe_ui /; }}
        location /if/ {{ moe_ui /v2/; if ($arg_a) {{ add_header X-If 1; }} }}
        location /except/ {{ moe_ui /v2/; limit_except POST {{ allow all; }} }}
        location /moved/ {{ moe_ui /v1/; rewrite ^ /x break; }}
        location /zipped/ {{ moe_ui /v1/; gzip on; gzip_types text/javascript; }}"""
    return module_nginx(configuration(locations, http=f"moe_keys {keys};"))


def test_every_file_is_served_as_it_is_and_without_a_key(server):
    for file in FILES:
        response = server.http.get(f"/chat/{file.name}")
        assert (response.status_code, response.content) == (200, file.read_bytes()), file.name
        assert response.headers["content-type"] == f"{TYPES[file.suffix]}; charset=utf-8"
        assert response.headers["x-content-type-options"] == "nosniff"
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none';") and "unsafe" not in policy
    assert "[warn]" not in server.log()


@pytest.mark.parametrize(
    ("root", "api"),
    [("/chat/", "/v1/"), ("/bare/", "/api/"), ("/", "/"), ("/if/", "/v2/"), ("/except/", "/v2/")],
)
def test_each_location_has_the_page_and_its_own_prefix(server, root, api):
    assert server.http.get(root).text.startswith("<!doctype html>")
    assert server.http.get(f"{root}config.js?a=1").text == f'export const API = "{api}";\n'


@pytest.mark.parametrize("path", ["/chat", "/bare"])
def test_the_last_slash_is_added(server, path):
    response = server.http.get(path, follow_redirects=True)
    assert [step.status_code for step in response.history] == [301]
    assert (response.status_code, response.url.path) == (200, path + "/")


@pytest.mark.parametrize(
    "path",
    ["/chat/no.js", "/chat/main.js/", "/chat/a/main.js", "/barex", "/bare-main.js", "/moved/"],
)
def test_other_paths_are_not_found(server, path):
    assert server.http.get(path).status_code == 404


def test_methods(server):
    head = server.http.head("/chat/")
    assert int(head.headers["content-length"]) == len(server.http.get("/chat/").content)
    for method in ("POST", "PUT", "DELETE", "OPTIONS"):
        response = server.http.request(method, "/chat/", content=b"x" * 5000)
        assert (response.status_code, response.headers["allow"]) == (405, "GET, HEAD")


def test_a_browser_revalidates(server):
    for path in ("/chat/", "/chat/config.js", "/zipped/main.js"):
        first = server.http.get(path)
        assert first.headers["cache-control"] == "no-cache"
        again = server.http.get(path, headers={"If-None-Match": first.headers["etag"]})
        assert (again.status_code, again.content) == (304, b"")
    assert first.headers["content-encoding"] == "gzip"

    tag = server.http.get("/chat/config.js").headers["etag"]
    assert server.http.get("/if/config.js", headers={"If-None-Match": tag}).status_code == 200


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("/c/ { moe_ui; }", "invalid number of arguments"),
        ('/c/ { moe_ui ""; }', "must be a path on this server"),
        ("/c/ { moe_ui v1/; }", 'invalid API prefix "v1/": it must be a path on this server'),
        ("/c/ { moe_ui https://llm.example/v1/; }", "must be a path on this server"),
        ("/c/ { moe_ui //llm.example/v1/; }", "must be a path on this server"),
        ("/c/ { moe_ui /$host/; }", "takes no variables"),
        ("/c/ { moe_ui '/a\"b/'; }", "only ASCII letters"),
        ("/c/ { moe_ui /v1/?a; }", "only ASCII letters"),
        ("/c/ { moe_ui /v1/; moe_ui /v2/; }", "is duplicate"),
        ("/c/ { moe_health; moe_ui /v1/; }", "needs a location of its own"),
        ("/c/ { moe_ui /v1/; moe_health; }", "needs a location of its own"),
        ("= /c/ { moe_ui /v1/; }", "needs a prefix location"),
        ("~ /c/ { moe_ui /v1/; }", "needs a prefix location"),
        ("@c { moe_ui /v1/; }", "needs a prefix location"),
    ],
)
def test_refused_configurations(nginx, location, message):
    assert message in nginx(configuration(f"location {location}"), start=False).refusal()


def test_status_has_totals_and_the_cause_of_a_failure(nginx, standin, tmp_path):
    path = shutil.copy(standin(say=HELLO, **QUICK), tmp_path)
    server = nginx(serving(path, "context 1k;", locations=METRICS))
    for _ in range(2):
        server.http.post(CHAT, json=chat("word " * 60)).raise_for_status()

    def model():
        return server.http.get("/v1/status").json()["models"][0]

    ready, scrape = model(), Scrape(server)
    assert ready["totals"] == {name: scrape(f"moe_{name}_total") for name in ready["totals"]}
    assert len(ready["totals"]) == 4 and all(ready["totals"].values())
    assert ready["load"]["kv_cache_bytes"] == scrape("moe_kv_cache_bytes") > 0
    assert not {"percent", "cause"} & ready.keys()

    os.utime(path)
    kill_engine(server)
    server.wait_log("rewritten")
    wait_for(lambda: model()["status"] == "failed", "the failure")
    assert model()["cause"] == health(server)["cause"]
