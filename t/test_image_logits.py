"""From the request's bytes to the logits, images give what transformers gives."""

import contextlib
import re
import subprocess
from dataclasses import replace

import httpx
import pytest
from gguf import GGMLQuantizationType as Type

from t.gpu import launches, on
from t.harness import free_port, serving, wait_for
from t.images import FORCED, SETTINGS, ask, between, divergence_from, messages_of, seeing
from t.jobs import CHAT
from tests.agreement.cases import F32_LIMIT, Case, limit, recorded_json
from tests.images import scenes
from tests.models.folder import text_settings
from tests.models.gguf_form import write_model
from tests.models.quantized import quantize
from tests.models.vision import PREFIX, drawn, image_part, saved, seeing_model, write_mmproj
from tests.needs import named


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("seeing")
    return {name: scenes.write_seeing(root / name, scenes.model(name)) for name in scenes.MODELS}


def error_of(server, model, scene):
    reply = ask(server, messages_of(scene))
    assert reply["usage"]["prompt_tokens"] == scenes.recorded(f"{scene}/tokens")
    return divergence_from(scenes.recorded(f"{model}/{scene}"), reply, model)


@pytest.mark.parametrize("settings", ["", "batch 7; threads 2; speculate ngram;"])
@pytest.mark.parametrize("model", scenes.MODELS)
def test_a_folder(nginx, folders, model, settings):
    server = nginx(seeing(folders[model], settings))
    for scene in scenes.SCENES:
        assert error_of(server, model, scene) < F32_LIMIT


def test_with_an_mtp_block(nginx, folders):
    server = nginx(seeing(folders["routed"], "speculate mtp; batch 24;"))
    assert error_of(server, "routed", "several") < F32_LIMIT
    assert ask(server, messages_of("small"))["timings"]["draft_n"] > 0


def other_positions(model):
    table = model.weights[f"{PREFIX}pos_embed.weight"]
    flipped = table.reshape(6, 6, -1).swapaxes(0, 1).reshape(table.shape)
    return replace(model, weights=model.weights | {f"{PREFIX}pos_embed.weight": flipped})


def other_sections(model):
    model = seeing_model(model.config)
    text_settings(model.config)["rope_parameters"]["mrope_section"] = [3, 1, 0]
    return model


def other_attention(model):
    name = f"{PREFIX}blocks.1.attn.qkv.weight"
    weight = model.weights[name].copy()
    weight[: len(weight) // 3] *= 1.1
    return replace(model, weights=model.weights | {name: weight})


@pytest.mark.parametrize("fault", [other_positions, other_sections, other_attention])
def test_the_limit_catches(nginx, tmp_path, fault):
    server = nginx(seeing(scenes.write_seeing(tmp_path / "m", fault(scenes.model("tied")))))
    assert error_of(server, "tied", "several") > 2 * F32_LIMIT


@pytest.fixture(scope="module")
def gguf_model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("gguf") / "model.gguf", scenes.model("tied"))


# With an mmproj file, only this budget keeps so small a picture from being scaled up.
@pytest.mark.parametrize("storage", ["F32", "F16", "BF16", "Q8_0"])
def test_an_mmproj_file(nginx, tmp_path, gguf_model, storage):
    tower = write_mmproj(tmp_path / "mmproj.gguf", scenes.model("tied"), Type[storage])
    server = nginx(seeing(gguf_model, f"mmproj {tower} max_tokens=6;"))
    assert error_of(server, "tied", "small") < limit(Case("qwen35-2", storage))


def test_the_tower_of_a_folder_serves_a_gguf_model(nginx, folders, gguf_model):
    server = nginx(seeing(gguf_model, f"mmproj {folders['tied']};"))
    assert error_of(server, "tied", "several") < F32_LIMIT


SLOW = pytest.mark.slow


@SLOW
def test_llama_cpp_reads_the_same_mmproj_alike(nginx, tmp_path, gguf_model):
    """It stretches the table of positions otherwise, so the picture has just the table's size.

    With another curve in the merger, it is then only much nearer than another picture is.
    """
    program = named("MOE_LLAMA_CPP") / "llama-server"
    tower, port = write_mmproj(tmp_path / "mmproj.gguf", scenes.model("tied")), free_port()
    shown, other = (
        [{"role": "user", "content": [image_part(saved(drawn(96, 96, seed)))]}] for seed in (0, 1)
    )
    server = nginx(seeing(gguf_model, f"mmproj {tower} max_tokens=9;"))
    command = [program, "-m", gguf_model, "--mmproj", tower]
    command += ["-c", "512", "-t", "1", "-dev", "none", "--port", str(port), "--log-disable"]

    def answer():
        with contextlib.suppress(httpx.TransportError):
            body = FORCED | {"messages": shown}
            response = httpx.post(f"http://127.0.0.1:{port}{CHAT}", json=body, timeout=60)
            return response.is_success and response.json()
        return None

    with subprocess.Popen(command) as peer:
        try:
            theirs = wait_for(answer, "llama-server")
        finally:
            peer.kill()
    assert between(theirs, ask(server, shown)) < between(theirs, ask(server, other)) / 100


@pytest.mark.parametrize(
    ("model", "scene", "settings", "place"),
    [
        ("tied", "small", "", "takes .* of GPU 0"),
        ("routed", "small", "mmproj auto cpu; speculate mtp;", "runs on the CPU, and"),
        pytest.param("routed", "several", "cpu_experts all;", "takes .* of GPU 0", marks=SLOW),
        pytest.param("yarn", "several", "gpu_layers 2;", "takes .* of GPU 0", marks=SLOW),
    ],
)
def test_on_a_card(nginx, emulator, folders, model, scene, settings, place):
    gpu = emulator(streams="shuffled", races=False)
    server = nginx(on(gpu, folders[model], f"{SETTINGS} parallel 1; batch 32; {settings}"))
    assert re.search(f"images: up to 64 tokens each; the tower {place}", server.log())
    at_start = gpu.report().allocations
    assert error_of(server, model, scene) < F32_LIMIT
    assert launches(gpu, server.engine_pid()) > 0
    assert gpu.report().allocations == at_start


@pytest.fixture(scope="module")
def nvfp4(tmp_path_factory):
    """NVIDIA's build, and the plain folder that it stands for."""
    root = tmp_path_factory.mktemp("nvfp4")
    stored, meant = quantize(seeing_model(recorded_json("configs")["nvfp4"]), "nvidia")
    built = scenes.write_seeing(root / "built", meant, kind=Type.BF16, shards=3, tensors=stored)
    return built, scenes.write_seeing(root / "meant", meant)


@pytest.mark.parametrize("card", [False, True])
def test_the_nvfp4_build_serves_with_mtp_and_fp8(nginx, emulator, nvfp4, card):
    built, meant = nvfp4
    settings = "context 256; parallel 1; batch 32; kv_cache fp8; speculate mtp;"
    gpu = emulator(races=False)
    server = nginx(on(gpu, built, settings) if card else serving(built, settings))
    reply = ask(server, messages_of("small"))
    assert reply["timings"]["draft_n"] > 0
    assert "kv_cache fp8 fp8" in server.log()
    assert bool(launches(gpu, server.engine_pid())) == card
    expected = ask(nginx(serving(meant, settings)), messages_of("small"))
    assert between(expected, reply) < limit(Case("qwen35moe-2", "Q8_0"))
