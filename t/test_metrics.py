"""moe_metrics and /status."""

import json
import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.harness import configuration, events, serving
from t.jobs import (
    CHAT,
    ENDLESS_DECODE,
    HELLO,
    QUICK,
    ROOMY,
    answer,
    chat,
    error,
    frozen,
    kill_engine,
    post_raw,
    wait_load,
)
from t.monitoring import LOG, METRICS, Scrape, logged, tagged, wait_metric
from tests.probe import ROOT

KEYS = """\
root  secret-of-the-admin-0123 admin
alice secret-of-alice-01234567 requests=2r/d tokens=100000t/d concurrent=3
bob   secret-of-bob-0123456789 models=other
"""
ADMIN, ALICE, BOB = ({"x-api-key": line.split()[1]} for line in KEYS.splitlines())


@pytest.fixture
def start(nginx, standin):
    def start(settings="context 1k;", **options):
        model = standin(say=HELLO, **QUICK)
        options = {"locations": METRICS, "workers": 4, "listen": "reuseport", "http": LOG} | options
        return nginx(serving(model, settings, **options))

    return start


@pytest.fixture
def keyed(nginx, standin, tmp_path, protocol):
    (tmp_path / "keys").write_text(KEYS)
    block = f"file {standin(say=HELLO, **QUICK)}; devices none; threads 1; context 1k;"
    http = f"moe_model test {{ {block} alias also; }} moe_model other {{ {block} }}"
    locations = f"moe_keys {tmp_path}/keys; location /v1/ {{ moe_pass test other; }} {METRICS}"
    return nginx(configuration(locations, http, workers=4, listen="reuseport", protocol=protocol))


def test_counters_add_up_to_what_clients_were_told(start, protocol):
    server = start(protocol=protocol)
    assert set(Scrape(server).counters().values()) == {0}

    def ask(number):
        path, body = tagged(CHAT), chat("Hi " * number)
        if number % 2:
            return path, server.once("POST", path, json=body).json()["usage"]
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        return path, list(events(server.once("POST", path, json=body).iter_lines()))[-2]["usage"]

    with ThreadPoolExecutor(4) as pool:
        usages = dict(pool.map(ask, range(1, 13)))
    error(server.http.post(CHAT, json=chat(temperature=-1)), 400)
    assert server.http.post("/v1/tokenize", json={"content": "Not counted"}).status_code == 200

    prompt, completion = (
        sum(usage[f"{kind}_tokens"] for usage in usages.values())
        for kind in ("prompt", "completion")
    )
    # A reply's last token is sampled and goes no further. A step is counted after its replies.
    wait_metric(server, "moe_decode_tokens_total", completion - 12)
    scrape = Scrape(server)
    outcomes = {"finished": 12, "refused": 1, "failed": 0, "abandoned": 0}
    assert {name: scrape("moe_requests_total", outcome=name) for name in outcomes} == outcomes
    assert scrape("moe_prompt_tokens_total") == prompt
    assert scrape("moe_prefill_tokens_total") == prompt - scrape("moe_cached_tokens_total")
    assert scrape("moe_completion_tokens_total") == completion
    assert scrape("moe_key_completion_tokens_total", key="") == completion
    assert scrape("moe_prefill_seconds_total") > 0
    assert scrape("moe_decode_seconds_total") > 0

    lines = [logged(server, path) for path in usages]
    for name in ("moe_queue_time", "moe_first_token_time"):
        times = [float(line[name]) for line in lines]
        assert scrape(f"{name}_seconds_count") == 12
        assert scrape(f"{name}_seconds_sum") == pytest.approx(sum(times))
        buckets = {
            float(dict(labels)["le"]): count
            for (series, labels), count in scrape.values.items()
            if series == f"{name}_seconds_bucket"
        }
        assert buckets == {bound: sum(time <= bound for time in times) for bound in buckets}
        assert list(buckets) == sorted(buckets)
        assert max(buckets) == float("inf")


def test_every_family_keeps_the_conventions_and_is_documented(start):
    scrape = Scrape(start())
    manual = (ROOT / "docs/monitoring.md").read_text()
    declared = re.findall(r"^# TYPE (\S+) (\S+)$", scrape.text, re.M)
    assert len(dict(declared)) == len(declared) == len(scrape.families)
    assert all(family.documentation for family in scrape.families)
    for name, kind in declared:
        assert name.endswith("_total") == (kind == "counter")
    assert set(re.findall(r"^\| `(moe_\w+)", manual, re.M)) == set(dict(declared))


def test_counters_outlive_engines_and_reloads(start):
    server = start()
    answer(server)
    wait_metric(server, "moe_decode_tokens_total", len(HELLO))
    before = Scrape(server).counters()
    for rounds, upset in enumerate([server.reload, lambda: kill_engine(server), server.reload], 2):
        upset()
        assert Scrape(server).counters() == before
        server.wait_healthy()
        assert Scrape(server).counters() == before

        answer(server)
        wait_metric(server, "moe_decode_tokens_total", rounds * len(HELLO))
        scrape = Scrape(server)
        assert scrape("moe_requests_total", outcome="finished") == rounds
        before = scrape.counters()


def test_gauges_follow_the_load_and_forget_a_dead_engine(start):
    server = start(f"{ROOMY} parallel 1; queue 7;")
    idle = Scrape(server)
    assert idle("moe_engines") == idle("moe_engines_ready") == 1
    assert idle("moe_kv_cache_tokens") == 256 * 1024
    assert idle("moe_requests_waiting_limit") == 7
    assert idle("moe_kv_cache_used_tokens") == idle("moe_gpu_reserved_bytes") == 0
    assert 0 < idle("moe_kv_cache_bytes") < idle("moe_ram_reserved_bytes")

    with post_raw(server, ENDLESS_DECODE):
        wait_load(server, 1)
        with post_raw(server, ENDLESS_DECODE):
            wait_metric(server, "moe_requests_waiting", 1)
            busy = Scrape(server)
            assert busy("moe_requests_running") == 1
            assert busy("moe_kv_cache_used_tokens") > 0
            assert busy("moe_key_requests_active", key="") == 2

            load = server.http.get("/v1/status").json()["models"][0]["load"]
            assert (load["running"], load["waiting"], load["waiting_limit"]) == (1, 1, 7)

            # This one gets no further than the door.
            with frozen(server.engine_pid()), post_raw(server, ENDLESS_DECODE):
                wait_metric(server, "moe_requests_waiting", 2)
        wait_metric(server, "moe_requests_total", 2, outcome="abandoned")

        with frozen(server.pid):
            server.expect_log("exited on signal 9")
            os.kill(server.engine_pid(), signal.SIGKILL)
            wait_metric(server, "moe_requests_total", 1, outcome="failed")
            wait_metric(server, "moe_engines_ready", 0)
            dead = Scrape(server)
            assert dead("moe_requests_running") == dead("moe_kv_cache_used_tokens") == 0
    server.wait_healthy()


def test_names_stay_text(nginx, standin, tmp_path):
    names = {
        b'a "b" \\c': 'a "b" \\c',
        "模型 é".encode(): "模型 é",
        b"two\nlines": "two\\x0Alines",
        b"caf\xe9": "caf\\xE9",
        b"caf\xe8": "caf\\xE8",
        b"\xed\xa0\x80": "\\xED\\xA0\\x80",
    }
    locations = METRICS
    # The first comes twice, as two files of one name.
    for number, name in enumerate([*names, next(iter(names))]):
        path = tmp_path / str(number) / os.fsdecode(name + b".gguf")
        path.parent.mkdir()
        shutil.copy(standin(say=HELLO, **QUICK), path)
        locations += (
            f"location /{number}/ {{ moe_pass {json.dumps(str(path), ensure_ascii=False)}; }}"
        )
    server = nginx(configuration(locations), wait=False)

    scrape = Scrape(server)
    assert [scrape("moe_engines", model=name) for name in names.values()] == [2, 1, 1, 1, 1, 1]
    for number, name in enumerate(names.values()):
        status = json.loads(server.http.get(f"/{number}/status").content.decode())
        assert status["models"][0]["id"] == name
    listed = json.loads(server.http.get("/health").content.decode())["models"]
    assert {model["id"] for model in listed} == set(names.values())


def test_methods_and_a_server_without_models(nginx):
    server = nginx(configuration(METRICS))
    assert Scrape(server).values == {}
    head = server.http.head("/metrics")
    assert int(head.headers["content-length"]) == len(server.http.get("/metrics").content)
    assert head.headers["cache-control"] == "no-store"
    error(server.http.post("/metrics"), 405)

    server.configure(configuration("location / { moe_health; moe_metrics; }"))
    assert "needs a location of its own" in server.command("-t").stderr


def test_keys_see_their_own_usage_and_only_an_admin_sees_all(keyed):
    error(keyed.http.get("/metrics"), 401)
    error(keyed.http.get("/metrics", headers=ALICE), 403)
    error(keyed.http.get("/v1/status"), 401)

    replies = [keyed.once("POST", CHAT, json=chat(model="also"), headers=ALICE) for _ in range(3)]
    error(replies.pop(), 429)
    usage = {
        name: sum(reply.json()["usage"][name] for reply in replies)
        for name in ("prompt_tokens", "completion_tokens")
    } | {"requests": 2, "refusals": 1, "cached_tokens": 0}

    scrape = Scrape(keyed, headers=ADMIN)
    assert {name: scrape(f"moe_key_{name}_total", key="alice") for name in usage} == usage
    assert scrape("moe_completion_tokens_total") == usage["completion_tokens"]
    assert scrape("moe_completion_tokens_total", model="other") == 0
    assert "secret" not in scrape.text

    alice = keyed.http.get("/v1/status", headers=ALICE).json()
    assert [model["id"] for model in alice["models"]] == ["test", "other"]
    assert (alice["key"], alice["usage"]) == ("alice", usage | {"active": 0, "delayed": 0})
    requests, tokens = alice["limits"]["requests"], alice["limits"]["tokens"]
    assert (requests["limit"], requests["period_seconds"], requests["remaining"]) == (2, 86400, 0)
    assert 86000 < requests["reset_seconds"] <= 86400
    assert 100000 - usage["prompt_tokens"] - usage["completion_tokens"] <= tokens["remaining"]
    assert alice["limits"]["concurrent"] == 3

    bob = keyed.http.get("/v1/status", headers=BOB).json()
    assert [model["id"] for model in bob["models"]] == ["other"]
    assert set(bob["usage"].values()) == {0}
    assert bob["limits"] == {"requests": None, "tokens": None, "concurrent": None}


def test_status_gives_the_plan_and_needs_no_engine(start):
    server = start("context 2k; parallel 3; kv_cache q8_0;")
    with frozen(server.engine_pid()):
        status = server.http.get("/v1/status").json()
    [model] = status["models"]
    assert (status["key"], model["id"], model["status"]) == (None, "test", "ok")
    wanted = {"context": 2048, "parallel": 3, "kv_cache": "q8_0", "threads": 1, "gpus": []}
    assert wanted.items() <= model["plan"].items()

    scrape = Scrape(server)
    ram = scrape("moe_ram_weights_bytes") + scrape("moe_ram_reserved_bytes")
    assert ram == model["plan"]["ram_bytes"]
    error(server.http.post("/v1/status"), 405)
