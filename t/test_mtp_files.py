"""Where an MTP block is looked for, and what is said when it is of no use."""

import os
from dataclasses import replace

import pytest
from gguf import GGMLQuantizationType as Type

from t.harness import serving
from t.jobs import COMPLETIONS, post
from tests.agreement.cases import recorded_json
from tests.models.geometry import role
from tests.models.gguf_form import encode_weights, gguf_weights
from tests.models.mtp import with_mtp, write_block, write_trunk, write_whole

NAME = "Qwen3.6-35B-A3B-UD-Q4_K_M.gguf"


def seeded(name):
    model = with_mtp(recorded_json("configs")[name])
    return model, encode_weights(gguf_weights(model), "F32")


@pytest.fixture(scope="module")
def own():
    return seeded("qwen35moe-3")


@pytest.fixture(scope="module")
def foreign():
    return seeded("qwen35-3")


@pytest.fixture
def trunk(tmp_path, own):
    return write_trunk(tmp_path / NAME, *own)


def timings(server):
    body = {"prompt": list(range(40, 140)), "max_tokens": 8, "ignore_eos": True}
    return post(server, COMPLETIONS, body)["timings"]


def sources(server):
    return server.wait_log(r"speculation: ([a-z ]+),")[1]


def refusal(nginx, model, settings):
    return nginx(serving(model, f"context 1k; {settings}"), start=False).refusal()


def test_the_file_beside_the_model_with_most_of_its_name_is_taken(nginx, trunk, own, foreign):
    write_block(trunk.with_name("mtp-Qwen3.6-27B-Q8_0.gguf"), *foreign)
    block = write_block(trunk.with_name("mtp-qwen3.6-35b-a3b-Q8_0.gguf"), *own)
    server = nginx(serving(trunk, "context 1k;"))
    assert sources(server) == "mtp ngram"
    assert f"the MTP block is that of {block}\n" in server.log()


def test_a_file_with_another_models_name_is_left_alone(nginx, trunk, own):
    write_block(trunk.with_name("mtp-Qwen3.5-35B-A3B.gguf"), *own)
    server = nginx(serving(trunk, "context 1k;"))
    assert sources(server) == "ngram"
    assert "MTP" not in server.log()
    assert "it has no MTP block" in refusal(nginx, trunk, "speculate mtp;")


def test_a_named_file_is_found_from_the_prefix(nginx, trunk, own):
    server = nginx(serving(trunk, "context 1k; speculate mtp 'file=the head.gguf';"), start=False)
    write_block(server.prefix / "the head.gguf", *own)
    server.start()
    server.wait_healthy()
    assert timings(server)["draft_n"] > 0


def test_a_named_file_that_is_of_no_use_is_refused(nginx, trunk, foreign):
    other = write_block(trunk.with_name("other.gguf"), *foreign)
    for path, cause in [
        (other, "its MTP block is for a qwen35 model, not for a qwen35moe one"),
        (trunk, "it has no MTP block"),
        (trunk.with_name("absent.gguf"), "No such file"),
    ]:
        said = refusal(nginx, trunk, f"speculate auto file={path};")
        assert f"speculate: {path}: " in said
        assert cause in said


def test_auto_serves_without_a_block_that_it_cannot_use(nginx, tmp_path, own):
    model, tensors = own
    odd = [
        replace(t, type=Type.Q8_1, pieces=()) if role(t.name) == "nextn.eh_proj" else t
        for t in tensors
    ]
    path = write_whole(tmp_path / NAME, model, odd)
    server = nginx(serving(path, "context 1k;"))
    assert sources(server) == "ngram"
    server.wait_log(r"\[warn\].*the MTP block is not used: .*eh_proj.* unsupported type Q8_1")
    assert timings(server)["predicted_n"] == 8
    assert "unsupported type Q8_1" in refusal(nginx, path, "speculate mtp;")


def test_saved_prompts_belong_to_their_block(nginx, trunk, own):
    """They hold its keys and values, so they serve neither another block nor the trunk alone."""
    block = write_block(trunk.with_name("head.gguf"), *own)

    def config(setting):
        return serving(trunk, f"context 1k; speculate {setting}; cache_size 64m;")

    server = nginx(config(f"mtp file={block}"))

    def cached_under(setting):
        server.reload(config(setting))
        server.wait_healthy()
        return timings(server)["cache_n"]

    assert timings(server)["cache_n"] == 0
    assert cached_under(f"auto file={block}") > 0
    os.utime(write_block(block, *own), (1, 1))
    assert cached_under(f"auto file={block}") == 0
    assert cached_under("off") == 0
    assert cached_under("ngram") > 0


def test_a_block_that_is_overwritten_stops_the_engine(nginx, trunk, own):
    block = write_block(trunk.with_name("head.gguf"), *own)
    server = nginx(serving(trunk, f"context 1k; speculate mtp file={block};"))
    with block.open("r+b") as file:
        file.write(b"GGUF")
    response = server.once("POST", COMPLETIONS, json={"prompt": "a"})
    assert response.status_code == 503
    assert "head.gguf: " in server.log()
