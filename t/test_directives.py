"""Each directive has an effect that a client or an operator can see."""

import os

import pytest

from t.harness import configuration, read_proc, serving
from t.jobs import (
    CHAT,
    COMPLETIONS,
    ENDLESS_DECODE,
    HELLO,
    ROOMY,
    answer,
    chat,
    content,
    error,
    locked_bytes,
    post_raw,
    wait_load,
)
from tests.needs import as_root


def ids(server, prefix="/v1"):
    return [model["id"] for model in server.http.get(f"{prefix}/models").json()["data"]]


def test_alias(nginx, standin):
    server = nginx(serving(standin(say=HELLO), "alias gpt-4o Qwen/Qwen3.6; alias third;"))
    assert ids(server) == ["test", "gpt-4o", "Qwen/Qwen3.6", "third"]
    assert server.openai.models.retrieve("Qwen/Qwen3.6").id == "Qwen/Qwen3.6"
    assert error(server.http.get("/v1/models/other"), 404)["code"] == "model_not_found"

    for asked, named in [("gpt-4o", "gpt-4o"), ("other", "test"), (None, "test")]:
        assert server.http.post(CHAT, json=chat(model=asked)).json()["model"] == named


def test_context(nginx, standin):
    server = nginx(serving(standin(say=HELLO), "context 1k;"))
    assert server.http.get("/v1/models/test").json()["context_length"] == 1024
    assert server.http.post(COMPLETIONS, json={"prompt": [65] * 1000}).status_code == 200
    over = server.http.post(COMPLETIONS, json={"prompt": [65] * 1025, "stream": True})
    assert error(over, 400)["code"] == "context_length_exceeded"


def test_parallel(nginx, standin):
    server = nginx(serving(standin(), f"{ROOMY} parallel 2;"))
    with (
        post_raw(server, ENDLESS_DECODE),
        post_raw(server, ENDLESS_DECODE),
        post_raw(server, ENDLESS_DECODE),
    ):
        wait_load(server, running=2, waiting=1)


def test_kv_cache_and_batch(nginx, standin):
    def logprobs(settings):
        server = nginx(serving(standin(), f"context 1k; {settings}"))
        body = {"prompt": list(range(32, 127)), "max_tokens": 1, "temperature": 0, "logprobs": 5}
        reply = server.http.post(COMPLETIONS, json=body).json()
        return server, reply["choices"][0]["logprobs"]["top_logprobs"][0]

    _, exact = logprobs("kv_cache f16;")
    _, rounded = logprobs("kv_cache q8_0;")
    server, chunked = logprobs("kv_cache f16; batch 16;")

    best = max(exact, key=exact.get)
    assert 0 < abs(rounded[best] - exact[best]) < 0.1
    assert chunked == pytest.approx(exact, abs=1e-3)
    server.wait_log(r'\[notice\].*moe model "test": .*batch 16\b')


def test_threads(nginx, standin):
    def count(threads):
        server = nginx(serving(standin(say=HELLO), f"context 1k; threads {threads};"))
        assert answer(server) == "Hello there"
        return len(os.listdir(f"/proc/{server.engine_pid()}/task"))

    assert count(3) == count(1) + 2


def test_sampling(nginx, standin):
    server = nginx(serving(standin(), "context 1k; sampling temperature=2 top_k=1;"))
    assert answer(server, max_tokens=16) == answer(server, max_tokens=16, temperature=0)
    assert answer(server, max_tokens=16) != answer(server, max_tokens=16, top_k=1000, seed=1)


@pytest.mark.parametrize(
    ("setting", "rendered"), [("auto", "unset"), ("on", "True"), ("off", "False")]
)
def test_reasoning_template_include_and_relative_paths(nginx, standin, setting, rendered):
    server = nginx(serving("model.gguf", "context 1k; include more.conf;"), start=False)
    (server.prefix / "model.gguf").symlink_to(standin(say=HELLO))
    (server.prefix / "more.conf").write_text(f"template chat.jinja; reasoning {setting};")
    (server.prefix / "chat.jinja").write_text(
        "{{ messages[0].content }}:{{ enable_thinking | default('unset') }}"
    )
    server.start()
    assert server.http.post("/v1/apply-template", json=chat()).json()["prompt"] == f"Hi:{rendered}"


@as_root
@pytest.mark.parametrize("setting", ["auto", "on"])
@pytest.mark.usefixtures("small_pages")
def test_mlock_holds_in_an_unprivileged_engine(nginx, standin, setting):
    model = standin(say=HELLO)
    server = nginx(serving(model, f"context 1k; mlock {setting};"), start=False)
    server.start(["prlimit", "--memlock=65536"])
    server.wait_healthy()

    engine = server.engine_pid()
    assert "Uid:\t0" not in read_proc(engine, "status")
    assert locked_bytes(engine, model) > 0.95 * model.stat().st_size


def test_mlock_off(nginx, standin):
    server = nginx(serving(standin(say=HELLO), "context 1k; mlock off;"))
    assert locked_bytes(server.engine_pid(), standin(say=HELLO)) == 0


@pytest.fixture(scope="module")
def several(module_nginx, standin, tmp_path_factory):
    folder = tmp_path_factory.mktemp("paths")
    (folder / "Qwen3.6-tiny.gguf").symlink_to(standin(say=["C"]))
    locations = f"""
        location /v1/ {{ moe_pass a b; }}
        location /default/ {{ moe_pass a default=b b; }}
        location /one/ {{ moe_pass b; }}
        location /path/ {{ moe_pass {folder}/Qwen3.6-tiny.gguf; }}
        location /same/ {{ moe_pass {folder}/./Qwen3.6-tiny.gguf; }}
    """
    models = f"""
        moe_model a {{ file {standin(say=["A"])}; context 1k; alias first; }}
        moe_model b {{ file {standin(say=["B"])}; context 2k; }}
    """
    return module_nginx(configuration(locations, models))


@pytest.mark.parametrize(
    ("prefix", "model", "said"),
    [
        ("/v1", "a", "A"),
        ("/v1", "first", "A"),
        ("/v1", "b", "B"),
        ("/default", "a", "A"),
        ("/default", "other", "B"),
        ("/default", None, "B"),
        ("/one", "a", "B"),
        ("/path", "a", "C"),
        ("/same", "a", "C"),
    ],
)
def test_model_chooses_the_engine(several, prefix, model, said):
    assert content(several.http.post(f"{prefix}/chat/completions", json=chat(model=model))) == said


def test_model_at_the_end_of_a_long_body(several):
    body = {"padding": {"model": "a", "text": "x" * 3_000_000}, **chat(model="b")}
    assert content(several.http.post(CHAT, json=body)) == "B"


@pytest.mark.parametrize("model", ["other", "A", "a" * 300])
def test_an_unknown_model_without_a_default(several, model):
    found = error(several.http.post(CHAT, json=chat(model=model)), 404)
    assert (found["param"], found["code"]) == ("model", "model_not_found")
    assert found["message"].endswith("does not exist; the models are a, first, b")


@pytest.mark.parametrize("body", [b"", b"{", b'{"model": 1}'])
def test_no_model_without_a_default(several, body):
    assert error(several.http.post(CHAT, content=body), 400)["param"] == "model"


def test_each_location_lists_its_own_models(several):
    assert ids(several) == ["a", "first", "b"]
    assert ids(several, "/one") == ["b"]
    assert ids(several, "/path") == ["Qwen3.6-tiny"]


def test_props_describes_the_chosen_model(several):
    for path, context in [("/v1/props", 1024), ("/v1/props?model=%62", 2048)]:
        assert several.http.get(path).json()["n_ctx"] == context
    assert several.http.get("/default/props").json()["n_ctx"] == 2048
    error(several.http.get("/v1/props?model=other"), 404)


def test_one_engine_for_each_model_and_path(several):
    names = ["a", "b", "Qwen3.6-tiny"]
    assert [entry["id"] for entry in several.http.get("/health").json()["models"]] == names
    engines = [f"nginx: moe engine {name}" for name in names]
    assert sorted(several.children().values()) == sorted([*engines, "nginx: worker process"])
