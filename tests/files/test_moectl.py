"""moectl's command line, and what `convert` writes as the gguf package reads it."""

import os
import resource
import signal
import subprocess
import termios
import time

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.files.converting import MOECTL, convert, moectl
from tests.files.expected import RECORDED_ROPE, assert_holds
from tests.files.samples import (
    CONFIGS,
    TEXT_END,
    TURN_END,
    VOCAB,
    VOCABULARY,
    bind,
    describe,
    make_folder,
    make_gguf,
    sample,
    update_json,
)
from tests.models.folder import Model, write_folder
from tests.models.geometry import gguf_settings, gguf_shapes, role
from tests.models.seeded import UNUSED_ROWS, seeded_model
from tests.models.vocabulary import CHATML, CONTROL_TOKENS, TAGS

KEPT_AS_F32 = ("ffn_gate_inp", "ssm_alpha", "ssm_beta", "ssm_conv1d")


def keys_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_fails_harmlessly(tmp_path, cause, *args, **options):
    before = snapshot(tmp_path)
    result = moectl("convert", *args, **options)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["--version"], 0, "moectl 0."),
        (["--help"], 0, "convert"),
        (["convert", "--help"], 0, "--type"),
        ([], 2, "Usage: moectl COMMAND"),
        (["frobnicate"], 2, 'unknown command "frobnicate"'),
        (["convert", "a"], 2, "Usage: moectl convert"),
        (["convert", "a", "b.gguf", "--fast"], 2, "--fast"),
        (["convert", "a", "b.gguf", "--type"], 2, "requires an argument"),
        (["convert", "a", "b.gguf", "--type", "q4_k"], 2, 'must be bf16 or q8_0, not "q4_k"'),
    ],
)
def test_command_line(tmp_path, args, status, said):
    result = moectl(*args, cwd=tmp_path, env=os.environ | {"LC_ALL": "C"})
    assert result.returncode == status
    assert said in (result.stderr if status else result.stdout)


@pytest.mark.parametrize("arch", CONFIGS)
def test_bf16_is_the_default_and_loses_nothing(tmp_path, arch):
    assert_holds(bind(convert(make_folder(tmp_path / "m", arch, kind=Type.BF16)))[1], arch)


@pytest.mark.parametrize("kind", ["BF16", "Q8_0"])
@pytest.mark.parametrize("arch", CONFIGS)
def test_geometry_and_tensor_table(tmp_path, arch, kind):
    geometry = sample(arch).geometry
    sections = {"rope_parameters": {"mrope_section": geometry.rope_sections}}
    path = convert(make_folder(tmp_path / "m", arch, sections, fused=False), f"--type={kind}")

    keys = keys_of(path)
    expected = gguf_settings(geometry) | {"rope.dimension_count": geometry.rotary}
    if geometry.routed:
        expected.pop("feed_forward_length", None)
    assert {k.split(".", 1)[1]: v for k, v in keys.items() if k.startswith(arch)} == expected
    assert keys["general.architecture"] == arch
    assert keys["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{kind}"]

    tensors = gguf.GGUFReader(path).tensors
    assert {tensor.name: tuple(tensor.shape[::-1]) for tensor in tensors} == gguf_shapes(geometry)
    for tensor in tensors:
        small = len(tensor.shape) == 1 or role(tensor.name) in KEPT_AS_F32
        assert tensor.tensor_type.name == ("F32" if small else kind), tensor.name


def test_rows_that_are_not_whole_blocks_stay_bf16(tmp_path):
    model = seeded_model(CONFIGS["llama"] | {"intermediate_size": 41})
    path = convert(write_folder(tmp_path / "m", model), "--type", "q8_0")
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for part, kind in ("up", Type.Q8_0), ("down", Type.BF16):
        tensor = tensors[f"blk.1.ffn_{part}.weight"]
        expected = gguf.quantize(model.weights[f"model.layers.1.mlp.{part}_proj.weight"], kind)
        assert (tensor.tensor_type, tensor.data.tobytes()) == (kind, expected.tobytes())


def test_tokenizer_template_stops_and_advice(tmp_path):
    folder = make_folder(tmp_path / "m")
    advice = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.25}
    generation = advice | {"repetition_penalty": 1.5, "eos_token_id": [3, 4, 5]}
    update_json(folder / "generation_config.json", generation)
    update_json(
        folder / "tokenizer_config.json", {"bos_token": "<|im_start|>", "add_bos_token": True}
    )
    path = convert(folder)

    keys, names = keys_of(path), gguf.Keys.Tokenizer
    kinds = [3 if t in CONTROL_TOKENS else 4 if t in TAGS else 1 for t in VOCABULARY.tokens]
    padding = [f"[PAD{i}]" for i in range(VOCAB - UNUSED_ROWS, VOCAB)]
    expected = {
        names.MODEL: "gpt2",
        names.PRE: "qwen2",
        names.LIST: VOCABULARY.tokens + padding,
        names.TOKEN_TYPE: kinds + [5] * UNUSED_ROWS,
        names.MERGES: [" ".join(merge) for merge in VOCABULARY.merges],
        names.BOS_ID: VOCABULARY.id("<|im_start|>"),
        names.ADD_BOS: True,
        names.EOS_ID: TURN_END,
        names.EOT_ID: 3,
        names.EOM_ID: 4,
        "tokenizer.ggml.eos_token_ids": [TURN_END, 3, 4, 5, TEXT_END],
        names.CHAT_TEMPLATE: CHATML,
        gguf.Keys.General.SAMPLING_TEMP: 0.5,
        gguf.Keys.General.SAMPLING_TOP_K: 20,
        gguf.Keys.General.SAMPLING_TOP_P: 0.75,
        gguf.Keys.General.SAMPLING_MIN_P: 0.25,
        gguf.Keys.General.SAMPLING_PENALTY_REPEAT: 1.5,
    }
    assert {k: v for k, v in keys.items() if k.startswith(("tok", "general.sampling"))} == expected

    before, after = describe(folder), describe(path)
    for part in ("vocab", "template", "advice"):
        assert after[part] == before[part]


@pytest.mark.parametrize("case", RECORDED_ROPE, ids=lambda case: case["name"])
def test_rope_survives(tmp_path, case):
    folder = make_folder(tmp_path / "m", case["arch"], case["config"])
    if case["name"] == "yarn, untruncated":
        assert "GGUF cannot hold" in moectl("convert", folder, tmp_path / "m.gguf").stderr
        return
    report, bound = bind(convert(folder))
    assert report["turn_scale"] == pytest.approx(case["scale"], rel=2e-7)
    np.testing.assert_allclose(bound["frequencies"][0], case["frequencies"], rtol=5e-7)


def test_layers_that_follow_no_interval(tmp_path):
    config = CONFIGS["qwen35"] | {"layer_types": ["full_attention", "linear_attention"]}
    swapped = {
        name if name.startswith("mtp.") else
        name.replace("layers.0.", "layers.1.") if "layers.0." in name else
        name.replace("layers.1.", "layers.0."): tensor
        for name, tensor in sample("qwen35").weights.items()
    }  # fmt: skip
    model = Model(config, swapped, VOCABULARY)
    path = convert(write_folder(tmp_path / "m", model))
    assert keys_of(path)["qwen35.attention.recurrent_layers"] == [False, True, False]
    assert describe(path)["shape"]["attention_layers"] == [0]


def test_a_broken_mtp_block_is_left_out_with_a_warning(tmp_path):
    weights = {name: w for name, w in sample("qwen35").weights.items() if name != "mtp.norm.weight"}
    folder = write_folder(tmp_path / "m", Model(CONFIGS["qwen35"], weights, VOCABULARY))
    result = moectl("convert", folder, tmp_path / "m.gguf")
    assert result.returncode == 0
    assert "the MTP block is left out" in result.stderr
    assert "tensor mtp.norm.weight is missing" in result.stderr
    assert keys_of(tmp_path / "m.gguf")["qwen35.block_count"] == 2


def test_routing_that_llama_cpp_would_change_is_kept_with_a_warning(tmp_path):
    folder = make_folder(tmp_path / "m", "qwen3moe", {"norm_topk_prob": False})
    result = moectl("convert", folder, tmp_path / "m.gguf")
    assert result.returncode == 0
    assert "warning: norm_topk_prob is false" in result.stderr
    assert not describe(tmp_path / "m.gguf")["shape"]["renormalize"]


def test_an_older_gguf_is_replaced_and_never_written_into(tmp_path):
    folder = make_folder(tmp_path / "m", "llama")
    path = make_gguf(folder / "m.gguf", "qwen3")
    old = path.read_bytes()
    with path.open("rb") as served:
        assert moectl("convert", folder, path, umask=0o027).returncode == 0
        assert served.read() == old
    assert describe(path)["shape"]["architecture"] == "llama"
    assert path.stat().st_mode & 0o777 == 0o640
    assert not list(folder.glob("*.part-*"))


def test_no_input_is_replaced(tmp_path):
    folder = make_folder(tmp_path / "m", "llama")
    weights = folder / "model.safetensors"
    assert_fails_harmlessly(tmp_path, "must end in .gguf", folder, weights)
    weights.symlink_to(weights.rename(tmp_path / "blob.gguf"))
    assert_fails_harmlessly(tmp_path, "is not a GGUF file", folder, tmp_path / "blob.gguf")
    same = make_gguf(tmp_path / "m.gguf", "llama")
    assert_fails_harmlessly(tmp_path, "already a GGUF file", same, same)


def test_bad_paths_and_folders(tmp_path):
    folder = make_folder(tmp_path / "m", "llama")
    assert_fails_harmlessly(tmp_path, "cannot write it: No such", folder, tmp_path / "no/m.gguf")
    os.mkfifo(tmp_path / "pipe.gguf")
    assert_fails_harmlessly(tmp_path, "not a regular file", folder, tmp_path / "pipe.gguf")
    os.truncate(folder / "model.safetensors", 5000)
    assert_fails_harmlessly(tmp_path, "model.safetensors: truncated", folder, tmp_path / "m.gguf")


@pytest.mark.parametrize(("value", "kind"), [(np.nan, "bf16"), (np.inf, "q8_0"), (1e7, "q8_0")])
def test_a_weight_that_cannot_be_stored(tmp_path, value, kind):
    head = sample("llama").weights["lm_head.weight"].copy()
    head[-1, -1] = value
    folder = make_folder(tmp_path / "m", "llama", tensors={"lm_head.weight": head})
    old = make_gguf(tmp_path / "m.gguf", "qwen3")
    assert_fails_harmlessly(tmp_path, "output.weight hold a value", folder, old, "--type", kind)


def test_a_failed_write_keeps_the_old_file(tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    folder, old = make_folder(tmp_path / "m", "llama"), make_gguf(tmp_path / "m.gguf", "qwen3")
    assert_fails_harmlessly(tmp_path, "File too large", folder, old, preexec_fn=limit_file_size)


def test_a_signal_leaves_nothing_behind(tmp_path):
    """Its progress goes to a terminal whose output is suspended, which holds it in mid-file."""
    folder = make_folder(tmp_path / "m", "llama")
    master, terminal = os.openpty()
    termios.tcflow(terminal, termios.TCOOFF)
    with subprocess.Popen(
        [MOECTL, "convert", folder, tmp_path / "m.gguf"], stderr=terminal
    ) as child:
        while not list(tmp_path.glob("m.gguf.part-*")):
            assert child.poll() is None
            time.sleep(0.01)
        child.terminate()
    os.close(master)
    os.close(terminal)
    assert child.returncode == -signal.SIGTERM
    assert list(tmp_path.iterdir()) == [folder]
