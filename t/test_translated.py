"""What `moectl translate` prints is served by nginx."""

import copy
import json
import re

import pytest
from gguf import GGMLQuantizationType as Type

from t.examples import check_stands_alone, on_loopback
from t.gpu import cards_used, launches, on
from t.jobs import CHAT, HELLO, QUICK, chat, content, error
from tests.agreement.cases import recorded_json
from tests.models.folder import text_settings
from tests.models.gguf_form import write_model
from tests.models.scripts import XML_TEMPLATE
from tests.models.vision import seeing_model, write_mmproj
from tests.translate.program import PUBLISHED, switched_on, translate

PARAMETERS = {"properties": {"on": {"type": "boolean"}}, "required": ["on"]}
LAMP = {"type": "function", "function": {"name": "lamp", "parameters": PARAMETERS}}

# The cards, and what the plan must say of a model of 40 layers.
PLANS = {
    "small-card": (1, "gpu_layers 35, cpu_experts 36, threads 6 batch=12, context 131072, "
                      "parallel 1, batch 1024, kv_cache q4_0 q4_0,"),
    "two-cards": (2, "gpu_layers 40, cpu_experts 40,.* context 90112,.* kv_cache q8_0 q8_0 cpu,"),
    "long-dashes": (1, "gpu_layers 40, cpu_experts 28,.* parallel 2, batch 512, kv_cache q8_0"),
}  # fmt: skip


@pytest.fixture(scope="module", params=[4, pytest.param(40, marks=pytest.mark.slow)])
def scaled(request, tmp_path_factory):
    """A folder with a hybrid that sees, and its number of layers. The 35B has 40."""
    config = copy.deepcopy(recorded_json("configs")["qwen35moe-2"])
    text = text_settings(config)
    text |= {"num_hidden_layers": request.param, "hidden_size": 64, "num_attention_heads": 2}
    text |= {"moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
    text |= {"num_key_value_heads": 1, "linear_num_key_heads": 1, "linear_num_value_heads": 2}
    text["layer_types"] = text["layer_types"][:4] * (request.param // 4)
    model, folder = seeing_model(config, out_hidden_size=64), tmp_path_factory.mktemp("scaled")
    write_model(folder / "model.gguf", model, "Q8_0", XML_TEMPLATE.read_text())
    write_mmproj(folder / "mmproj-f16.gguf", model, Type.F16)
    return folder, request.param


def check_calls(server, gpu, name, cards):
    engine = server.engine_pid(name)
    before = launches(gpu, engine)
    body = chat(tools=[LAMP], tool_choice="required", parallel_tool_calls=False, temperature=0)
    body |= {"chat_template_kwargs": {"enable_thinking": False}, "max_tokens": 200}
    # Random weights would never end a thought that they had begun.
    (think,) = server.http.post("/v1/tokenize", json={"content": "<think>"}).json()["tokens"]
    response = server.http.post(CHAT, json=body | {"logit_bias": {think: False}}, timeout=900)
    assert response.status_code == 200, response.text
    choice = response.json()["choices"][0]
    assert choice["finish_reason"] == "tool_calls", choice
    (call,) = choice["message"]["tool_calls"]
    assert call["function"]["name"] == "lamp"
    assert json.loads(call["function"]["arguments"]) in ({"on": True}, {"on": False})
    assert launches(gpu, engine) > before
    assert cards_used(gpu, engine) == list(range(cards))


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_command_serves_a_tool_call(nginx, emulator, scaled, name):
    (folder, layers), (cards, planned) = scaled, PLANS[name]
    gpu = emulator(cards=["gtx1660ti"] * cards)
    text = switched_on(translate(f"LLAMA_ARG_MODEL=model.gguf {PUBLISHED[name]}", cwd=folder))
    text = text.replace("moe_model model {", f"moe_model model {{ backend {gpu.library};")
    server = nginx(on_loopback(text) + gpu.nginx_env, start=False)
    if "locked" in server.command("-t").stderr:
        pytest.skip("this user may not lock the weights")
    server.start()
    server.wait_healthy()
    server.wait_log("plan: ")
    assert re.search(planned if layers == 40 else "gpu_layers 4, cpu_experts 4,", server.log())
    plan = server.http.get("/status").json()["models"][0]["plan"]
    assert plan["vision"] == ("cpu" if name == "long-dashes" else "off")
    check_calls(server, gpu, "model", cards)


def test_experts_in_ram_with_three_bit_kv_serve_a_tool_call(nginx, emulator, scaled):
    gpu = emulator()
    server = nginx(on(gpu, scaled[0] / "model.gguf", "cpu_experts all; kv_cache tbqp3 tbq3;"))
    assert "kv_cache tbqp3 tbq3" in server.log()
    check_calls(server, gpu, "test", 1)


@pytest.mark.parametrize("prefix", ["", "/llm"])
def test_the_root_leads_to_the_page(nginx, standin, prefix):
    text = translate("-m", standin(say=HELLO, **QUICK), "-c", "1024", "--api-prefix", prefix)
    check_stands_alone(text)
    server = nginx(on_loopback(text), start=False)
    server.start()
    assert len(list(server.prefix.glob("*_temp"))) == 5
    moved = server.http.get(f"{prefix}/")
    assert (moved.status_code, moved.headers["location"]) == (302, f"{prefix}/chat/")
    assert "text/html" in server.http.get(f"{prefix}/chat/").headers["content-type"]
    assert content(server.http.post(f"{prefix}/chat/completions", json=chat())) == "Hello there"


def test_keys_tls_a_prefix_and_files(nginx, standin, tmp_path):
    (tmp_path / "index.html").write_text("A page")
    server = nginx("# protocol: tls", start=False)
    text = translate(
        f"-m {standin(say=HELLO, **QUICK)} -a one,two -c 1024 --api-key hush --api-prefix /llm/ "
        f"--ssl-cert-file test.crt --ssl-key-file test.key --metrics -to 30 --path {tmp_path} "
        "--slot-save-path slots --log-file error.log",
        cwd=server.prefix,
    )
    (server.prefix / "moe.keys").write_text("me hush admin\n")
    server.configure(on_loopback(text).replace(str(tmp_path), str(server.prefix / "site")))
    tmp_path.rename(server.prefix / "site").chmod(0o755)
    server.start()

    client = server.client(base_url=f"{server.url}/llm", headers={"x-api-key": "hush"})
    assert content(client.post(CHAT, json=chat())) == "Hello there"
    assert [model["id"] for model in client.get("/v1/models").json()["data"]] == ["one", "two"]
    assert {client.get(path).status_code for path in ("/health", "/v1/health", "/metrics")} == {200}
    assert client.get("/").text == "A page"
    error(server.http.post(f"/llm{CHAT}", json=chat()), 401)


@pytest.mark.parametrize(
    "odd", ['a"; } deny all; #', "a\ndeny all;\r\n", "a\\", "a\\n'${b} {", "http {\t"]
)
def test_a_users_text_stays_text(nginx, standin, tmp_path, odd):
    model = tmp_path / f"{odd}.gguf"
    model.symlink_to(standin(say=HELLO, **QUICK))
    variables = json.dumps({odd: 1, "x" * 5000: 2})
    words = ["-m", model, "-a", odd, "-c", "1024", f"--new{odd}"]
    words += ["--chat-template-kwargs", variables]
    server = nginx(on_loopback(translate(*words, "-dev", odd, "--spec-type", odd)))
    assert [entry["id"] for entry in server.http.get("/v1/models").json()["data"]] == [odd]
    assert content(server.http.post("/chat/completions", json=chat())) == "Hello there"
