"""A bad Hugging Face folder is refused with the name of the file at fault and the cause."""

import os

import numpy as np
import pytest

from tests.files.damage import HUGE, LFS_POINTER, assert_refused, text
from tests.files.samples import make_folder, update_header, update_json

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
LAYER = "model.language_model.layers.1."


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([], "not a model"),
        (["config.json", "mmproj-F16.gguf", "q8.gguf", "q4.gguf"], "name one, such as q4.gguf"),
        (["config.json", "pytorch_model.bin"], "only safetensors weights are supported"),
        (["config.json", "model-00001-of-00002.safetensors"], f"neither {WEIGHTS} nor {INDEX}"),
        (["blobs", "refs", "snapshots"], "name a folder under its snapshots/"),
    ],
)
def test_no_weights(tmp_path, files, cause):
    for name in files:
        (tmp_path / name).touch()
    assert_refused(tmp_path, cause)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", None, "No such file or directory"),
        ("config.json", b"", "the file is empty"),
        ("config.json", b'{\n"model_type": ', "line 2"),
        ("config.json", b"[]", "not a JSON object"),
        ("config.json", b"{}", "model_type is missing"),
        ("config.json", b'{"model_type": "mistral"}', 'unknown architecture "mistral"'),
        ("tokenizer.json", None, "No such file or directory"),
        ("tokenizer.json", LFS_POINTER, "a Git LFS pointer"),
        ("tokenizer_config.json", b'{"chat_template": 5}', "chat_template must be a string"),
        ("chat_template.json", b'{"chat_template": [{}, {}]}', 'one named "default"'),
        ("generation_config.json", b'{"temperature": "hot"}', "temperature must be a number"),
        (WEIGHTS, b"", "the file is empty"),
        (WEIGHTS, LFS_POINTER, "a Git LFS pointer"),
        (WEIGHTS, b"PK\3\4" + bytes(64), "not a safetensors file"),
        (WEIGHTS, HUGE.to_bytes(8, "little") + b"{}", "not a safetensors file"),
        (WEIGHTS, text(b'{"a": '), "damaged header"),
        (WEIGHTS, text(b'{"a": 1}'), "tensor a lacks a valid dtype"),
        (WEIGHTS, text(b'{"a": ' + b"[" * 100_000), "damaged header"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_files(tmp_path, name, content, cause):
    folder = make_folder(tmp_path / "m", "llama")
    (folder / name).unlink(missing_ok=True)
    if content is not None:
        (folder / name).write_bytes(content)
    assert_refused(folder, cause, folder / name)


def test_a_broken_tokenizer(tmp_path):
    folder = make_folder(tmp_path / "m", "llama")
    os.truncate(folder / "tokenizer.json", 100)
    assert_refused(folder, "tokenizer.json: ")


@pytest.mark.parametrize("name", ["generation_config.json", "chat_template.jinja"])
def test_an_optional_file_that_cannot_be_read(tmp_path, name):
    folder = make_folder(tmp_path / "m", "llama")
    (folder / name).symlink_to("absent")
    assert_refused(folder, "No such file or directory", folder / name)
    os.mkfifo(folder / "absent")
    assert_refused(folder, "not a regular file", folder / name)


def test_truncated_weights(tmp_path):
    path = make_folder(tmp_path / "m", "llama") / WEIGHTS
    for size in (path.stat().st_size - 1, 5000, 100, 8, 1):
        os.truncate(path, size)
        assert_refused(path.parent, "truncated: ", path)


def test_shards(tmp_path):
    folder = make_folder(tmp_path / "m", "llama", shards=2)
    second = folder / "model-00002-of-00002.safetensors"
    second.rename(tmp_path / "outside")
    assert_refused(folder, "a shard that the index lists: cannot open it: No such file", second)
    for weight_map in ({"a": "../outside"}, {"a": 1}):
        update_json(folder / INDEX, {"weight_map": weight_map})
        assert_refused(folder, "a file in the same folder", folder / INDEX)
    update_json(folder / INDEX, {"weight_map": None})
    assert_refused(folder, "weight_map is missing", folder / INDEX)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"dtype": "F8_E5M2"}, "unsupported type F8_E5M2 (supported: F32, F16, BF16, F8_E4M3"),
        ({"dtype": "FP8"}, "unsupported type FP8 (supported: "),
        ({"dtype": "Q8_0"}, "Q8_0 is not a type of safetensors"),
        ({"shape": [301, 65]}, "does not match its 77056 bytes"),
        ({"shape": [2**62 + 301, 64]}, "does not match its 77056 bytes"),
        ({"shape": [-301, -64]}, "lacks a valid"),
        ({"shape": [1] * 9}, "lacks a valid"),
        ({"shape": [64, 301]}, "wrong shape: expected [301, 64], found [64, 301]"),
        ({"data_offsets": [77056, 0]}, "lacks a valid"),
        ({"data_offsets": [0, HUGE]}, "lacks a valid"),
        ({"data_offsets": [2**62, 2**62 + 77056]}, "truncated"),
    ],
)
def test_header_entries(tmp_path, entry, cause):
    path = make_folder(tmp_path / "m", "llama") / WEIGHTS
    update_header(path, {"lm_head.weight": entry})
    assert_refused(path.parent, cause, path)


@pytest.mark.parametrize(
    ("arch", "name", "value", "cause"),
    [
        ("llama", "hidden_size", None, "is missing"),
        ("llama", "hidden_size", "64", "must be a number"),
        ("llama", "num_hidden_layers", 10**30, "must be a number from 1 to 256"),
        ("llama", "vocab_size", 2**31, "but must be from 1 to 1048576"),
        ("llama", "hidden_act", "gelu", 'is "gelu", but only "silu"'),
        ("llama", "attention_bias", True, "is true, which is not supported"),
        ("llama", "mlp_bias", True, "is true, which is not supported"),
        ("llama", "partial_rotary_factor", 0.5, "turns whole heads"),
        ("llama", "rope_scaling", "linear", "must be an object"),
        ("llama", "rope_scaling", {"type": "dynamic", "factor": 2}, 'type is "dynamic"'),
        (
            "llama",
            "rope_scaling",
            {"rope_type": "llama3", "factor": 8},
            "low_freq_factor is missing",
        ),
        ("qwen3", "use_sliding_window", True, "is true, which is not supported"),
        ("qwen3", "layer_types", ["full_attention", "sliding_attention"], '"sliding_attention"'),
        ("qwen3", "quantization_config", {"quant_method": "gptq"}, 'the method "gptq"'),
        ("qwen3moe", "mlp_only_layers", [0], "every layer must have experts"),
        ("qwen3moe", "decoder_sparse_step", 2, "every layer must have experts"),
        ("qwen3moe", "num_experts_per_tok", 4, "is 4, but must be from 1 to 3"),
        ("qwen35moe", "rope_parameters", {"rope_type": "longrope"}, 'rope_type is "longrope"'),
        ("qwen35moe", "rope_parameters", {"mrope_section": "11,11,10"}, "must list 3 or 4 whole"),
        ("qwen35moe", "rope_parameters", {"mrope_section": [2, 1.0, 1]}, "must list 3 or 4 whole"),
        ("qwen35moe", "layer_types", ["full_attention"], "must list 2 layers"),
        ("qwen35moe", "attn_output_gate", False, "is false, which is not supported"),
        ("qwen35moe", "linear_value_head_dim", 64, "must equal linear_key_head_dim, 32"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_settings(tmp_path, arch, name, value, cause):
    folder = make_folder(tmp_path / "m", arch, {name: value})
    assert_refused(folder, cause, folder / "config.json")
    assert_refused(folder, f"config.json: {name}", folder / "config.json")


def test_an_untied_model_without_a_head(tmp_path):
    folder = make_folder(tmp_path / "m", tensors={"lm_head.weight": None})
    assert_refused(folder, "tensor lm_head.weight is missing")


def test_a_bias_that_the_settings_do_not_mention(tmp_path):
    name = LAYER + "self_attn.k_proj.bias"
    folder = make_folder(tmp_path / "m", tensors={name: np.zeros(64, np.float32)})
    assert_refused(folder, f"tensor {name} is not supported", folder / WEIGHTS)


def test_experts_that_differ(tmp_path):
    name = LAYER + "mlp.experts.2.up_proj.weight"
    folder = make_folder(
        tmp_path / "m", tensors={name: np.zeros((16, 64), np.float32)}, fused=False
    )
    assert_refused(folder, "expected [32, 64], found [16, 64]", folder / WEIGHTS)
    update_header(folder / WEIGHTS, {name: {"dtype": "BF16", "shape": [32, 64]}})
    assert_refused(folder, "experts 0 and 2 of layer 1 differ in type")
