"""Where a vision tower is found and put, and what is said when it is of no use."""

import os
from dataclasses import replace

import pytest

from t.gpu import on, plan_of
from t.harness import serving
from t.images import SETTINGS, ask, messages_of, seeing
from t.jobs import CHAT
from tests.images import scenes
from tests.models.gguf_form import write_model
from tests.models.vision import PREFIX, seeing_model, write_mmproj
from tests.models.vocabulary import make_vocabulary

MODEL = scenes.model("tied")


@pytest.fixture(scope="module")
def trunk(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("gguf") / "model.gguf", MODEL, "F16")


@pytest.fixture
def tower(tmp_path):
    return write_mmproj(tmp_path / "mmproj.gguf", MODEL)


def refusal(nginx, model, settings):
    return nginx(serving(model, f"context 1k; {settings}"), start=False).refusal()


@pytest.mark.parametrize(
    ("sizes", "keys", "cause"),
    [
        ({"out_hidden_size": 128}, {}, "another model's: it gives rows of 128, not 256"),
        ({"num_heads": 1}, {}, "head_count must give heads of a multiple of 4 up to 72"),
        ({}, {"projector": "gemma3"}, 'is "gemma3", but only "qwen3vl_merger"'),
        ({}, {"deepstack": [False, True]}, "is_deepstack_layers is set"),
        ({}, {"blocks": 3}, "tensor v.blk.2.ln1.weight is missing"),
        ({}, {"blocks": 1}, "the tower has no use for it"),
    ],
)
def test_a_wrong_tower_is_refused(nginx, tmp_path, trunk, sizes, keys, cause):
    wrong = write_mmproj(tmp_path / "wrong.gguf", seeing_model(MODEL.config, **sizes), **keys)
    said = refusal(nginx, trunk, f"mmproj {wrong};")
    assert cause in said
    assert str(wrong) in said


def test_wrong_files_and_models_are_refused(nginx, tmp_path, trunk, tower, standin):
    assert "not a vision tower" in refusal(nginx, trunk, f"mmproj {trunk};")
    assert "No such file" in refusal(nginx, trunk, f"mmproj {tower}.gone;")
    assert "no positions for images" in refusal(nginx, standin(arch="llama"), f"mmproj {tower};")
    vocabulary = make_vocabulary(len(MODEL.vocabulary.tokens))
    blind = write_model(tmp_path / "blind.gguf", replace(MODEL, vocabulary=vocabulary), "F16")
    assert "lacks the special token" in refusal(nginx, blind, f"mmproj {tower};")
    os.truncate(tower, tower.stat().st_size // 2)
    assert "truncated" in refusal(nginx, trunk, f"mmproj {tower};")


def test_a_relative_path_starts_at_the_configuration(nginx, trunk):
    server = nginx(seeing(trunk, "mmproj tower.gguf max_tokens=6;"), start=False)
    write_mmproj(server.prefix / "tower.gguf", MODEL)
    server.start()
    server.wait_healthy()
    assert ask(server, messages_of("small"))["usage"]["prompt_tokens"] > 6


def test_a_folder_with_a_broken_tower_still_serves_text(nginx, tmp_path):
    tensors = {n: w for n, w in MODEL.weights.items() if n != f"{PREFIX}merger.norm.bias"}
    server = nginx(seeing(scenes.write_seeing(tmp_path / "m", MODEL, tensors=tensors)))
    server.wait_log("images are left out, since .*merger.norm.bias is missing")
    ask(server, messages_of("small"))


def test_a_tower_that_is_overwritten_gives_no_answer(nginx, trunk, tower):
    server = nginx(seeing(trunk, f"mmproj {tower};"))
    server.expect_log("mmproj.gguf")
    os.truncate(tower, 1000)
    response = server.once("POST", CHAT, json={"messages": messages_of("small")})
    assert response.status_code in (500, 502, 503)


def test_a_card_that_fails_under_the_tower_is_started_again(nginx, emulator, trunk, tower):
    gpu = emulator(races=False)
    server = nginx(on(gpu, trunk, f"{SETTINGS} parallel 1; batch 32; mmproj {tower} max_tokens=2;"))
    server.expect_log("has failed|exited")
    messages = [{"role": "user", "content": messages_of("small")[0]["content"][1:]}]
    first = server.engine_pid()
    gpu.fail_next_launch()
    assert server.once("POST", CHAT, json={"messages": messages}).status_code == 503
    server.wait_healthy()
    assert server.engine_pid() != first
    ask(server, messages, max_tokens=1)


def test_the_plan(tmp_path, trunk, tower):
    folder = scenes.write_seeing(tmp_path / "m", MODEL)
    fixed = "context 8k; parallel 1; batch 64; cache_size 0;"
    blind, on_card, off_card = (
        plan_of(trunk, fixed + more) for more in ("", f"mmproj {tower}", f"mmproj {tower} cpu")
    )
    assert [plan["vision"] for plan in (blind, on_card, off_card)] == ["off", "gpu", "cpu"]
    assert on_card["image_tokens"] == 2048
    assert off_card["gpus"] == blind["gpus"]
    assert on_card["gpus"][0]["bytes"] > blind["gpus"][0]["bytes"] + tower.stat().st_size
    assert off_card["ram_bytes"] > blind["ram_bytes"] + tower.stat().st_size

    tight = f"{fixed} gpu_memory {(blind['gpus'][0]['bytes'] >> 20) + 8}m; mmproj {tower}"
    assert (plan_of(trunk, tight)["vision"], blind["gpu_layers"]) == ("cpu", 5)
    assert plan_of(trunk, f"context 1k; mmproj {tower}")["image_tokens"] == 512
    assert plan_of(folder, fixed)["vision"] == "gpu"
    assert plan_of(folder, fixed, "420m")["vision"] == "cpu"
