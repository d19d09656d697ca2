"""Good files of every layout give the right geometry, tensors, tokens, template and advice."""

import json
import shutil

import gguf
import numpy as np
import pytest
import safetensors.numpy
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Kind

from tests.files.expected import RECORDED_ROPE, assert_holds
from tests.files.samples import (
    CONFIGS,
    SMALL_FIELDS,
    TEXT_END,
    TURN_END,
    VOCAB,
    Stored,
    bind,
    copied,
    describe,
    make_folder,
    make_gguf,
    refusal,
    sample,
    update_header,
    update_json,
)
from tests.models.folder import Model, write_folder
from tests.models.gguf_form import gguf_weights
from tests.models.seeded import seeded_model
from tests.models.standin import write_gguf
from tests.models.vocabulary import CHATML
from tests.needs import named
from tests.probe import ask


def expected_shape(arch, folder):
    hybrid, routed = "35" in arch, "moe" in arch
    return {
        "architecture": arch, "layers": 2, "width": 64, "vocab": VOCAB, "context": 4096,
        "eps": 2**-20, "heads": 4, "kv_heads": 2, "head_size": 32, "rotary": 8 if hybrid else 32,
        "adjacent_pairs": arch == "llama" and not folder, "gated": hybrid,
        "key_heads": 2 * hybrid, "value_heads": 6 * hybrid, "state_size": 32 * hybrid,
        "conv_taps": 4 * hybrid, "grouped_heads": hybrid and folder,
        "experts": 3 * routed, "experts_used": 2 * routed, "renormalize": routed,
        "attention_layers": [1] if hybrid else [0, 1], "tied": arch == "qwen3",
    }  # fmt: skip


@pytest.mark.parametrize("arch", CONFIGS)
def test_gguf(tmp_path, arch):
    report, bound = bind(make_gguf(tmp_path / "m.gguf", arch))
    assert report["shape"] == expected_shape(arch, folder=False)
    assert copied(report) <= SMALL_FIELDS
    assert_holds(bound, arch)


@pytest.mark.parametrize(("kind", "shards"), [(Type.F32, 1), (Type.BF16, 3)])
@pytest.mark.parametrize("arch", CONFIGS)
def test_folder(tmp_path, arch, kind, shards):
    report, bound = bind(make_folder(tmp_path / "m", arch, kind=kind, shards=shards))
    assert report["shape"] == expected_shape(arch, folder=True)
    assert report["files"] == shards
    assert copied(report) <= SMALL_FIELDS
    assert_holds(bound, arch, folder=True)


@pytest.mark.parametrize("arch", ["qwen35moe", "qwen3moe"])
def test_experts_one_by_one(tmp_path, arch):
    _, bound = bind(make_folder(tmp_path / "m", arch, fused=False))
    stored = {
        n: w for n, w in sample(arch, False).weights.items() if "experts" in n and "mtp" not in n
    }
    assert len(stored) == 18
    for name, tensor in stored.items():
        layer, _, _, expert, part, _ = name.split("layers.")[1].split(".")
        np.testing.assert_array_equal(
            bound[f"{layer}.{expert}.{part.removesuffix('_proj')}"], tensor
        )


def test_fused_gate_and_up_in_gguf(tmp_path):
    weights = gguf_weights(sample("qwen35moe"))
    gate, up = "blk.1.ffn_gate_exps.weight", "blk.1.ffn_up_exps.weight"
    fused = np.concatenate([weights[gate], weights[up]], axis=1)
    changes = {gate: None, up: None, "blk.1.ffn_gate_up_exps.weight": fused}
    assert_holds(bind(make_gguf(tmp_path / "m.gguf", tensors=changes))[1], "qwen35moe")


def test_quantized_experts_lie_where_the_gguf_package_finds_them(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", layers=1, quantized=True)
    _, bound = bind(path)
    stacks = [t for t in gguf.GGUFReader(path).tensors if "_exps" in t.name]
    assert {t.tensor_type for t in stacks} == {Type.Q4_K, Type.Q5_K}
    for stack in stacks:
        for i, expert in enumerate(gguf.dequantize(stack.data, stack.tensor_type)):
            np.testing.assert_array_equal(bound[f"0.{i}.{stack.name.split('_')[1]}"], expert)


@pytest.mark.parametrize(
    "options",
    [{"split_max_tensors": 20}, {"split_max_size": 300_000, "small_first_shard": True}],
    ids=["by count", "first without tensors"],
)
def test_split_gguf(tmp_path, options):
    first = make_gguf(tmp_path / "m.gguf", **options)
    count = len(list(tmp_path.iterdir()))
    report, bound = bind(first)
    assert report["files"] == count > 2
    assert_holds(bound, "qwen35moe")


def test_version_2_wide_alignment_and_every_kind_of_value(tmp_path):
    keys = {
        "general.alignment": 4096,
        "extra.nested": [[1, 2], [3]],
        "extra.long": list(range(5000)),
        "extra.nan": float("nan"),
        "extra.huge": (2**64 - 1, Kind.UINT64),
        ".block_count": (2, Kind.UINT8),
        ".context_length": (4096, Kind.UINT64),
        ".embedding_length": (64, Kind.INT16),
        ".attention.head_count": (4, Kind.INT8),
        ".attention.head_count_kv": (2, Kind.INT64),
        ".attention.layer_norm_rms_epsilon": (2**-20, Kind.FLOAT64),
    }
    path = make_gguf(tmp_path / "m.gguf", "llama", keys)
    path.write_bytes(b"GGUF\2" + path.read_bytes()[5:])
    report, bound = bind(path)
    assert report["shape"] == expected_shape("llama", folder=False)
    assert_holds(bound, "llama")


def test_unused_parts_may_hold_unknown_types(tmp_path):
    spare = {
        "blk.2.attn_output.weight": Stored.zeros(64, 128, Type.Q1_0),
        "v.blk.0.attn_q.weight": Stored.zeros(4, 256, Type.TQ2_0),
    }
    assert_holds(bind(make_gguf(tmp_path / "m.gguf", tensors=spare))[1], "qwen35moe")

    patches = "model.visual.patch_embed.proj.weight"
    spare = {patches: np.zeros((2, 3, 2, 4, 4), np.float32)}
    spare["model.language_model.layers.1.self_attn.rotary_emb.inv_freq"] = np.ones(4, np.float32)
    folder = make_folder(tmp_path / "m", tensors=spare)
    update_header(folder / "model.safetensors", {"mtp.fc.weight": {"dtype": "F8_E5M2"}})
    assert_holds(bind(folder)[1], "qwen35moe", folder=True)


def test_listed_layer_kinds_override_the_interval(tmp_path):
    flags = {".full_attention_interval": 1, ".attention.recurrent_layers": [True, False, False]}
    types = {"full_attention_interval": 1, "layer_types": ["linear_attention", "full_attention"]}
    for path in (
        make_gguf(tmp_path / "m.gguf", keys=flags),
        make_folder(tmp_path / "m", config=types),
    ):
        assert describe(path)["shape"]["attention_layers"] == [1]


def test_a_hub_cache_folder_written_by_the_safetensors_package(tmp_path):
    plain = make_folder(tmp_path / "blobs", "qwen3")
    safetensors.numpy.save_file(sample("qwen3").weights, plain / "model.safetensors")
    snapshot = tmp_path / "snapshots" / "0a1b"
    snapshot.mkdir(parents=True)
    for number, file in enumerate(list(plain.iterdir())):
        file.rename(plain / str(number))
        (snapshot / file.name).symlink_to(f"../../blobs/{number}")
    assert_holds(bind(snapshot)[1], "qwen3")


def test_tied_heads(tmp_path):
    table = "model.embed_tokens.weight"
    embedding = sample("qwen3").weights[table]
    only_head = make_folder(
        tmp_path / "a", "qwen3", tensors={table: None, "lm_head.weight": embedding}
    )
    assert_holds(bind(only_head)[1], "qwen3")

    both = make_folder(tmp_path / "b", "qwen3", tensors={"lm_head.weight": 2 * embedding})
    np.testing.assert_array_equal(bind(both)[1]["head"], 2 * embedding)

    outside = make_folder(tmp_path / "c", tensors={"lm_head.weight": None})
    update_json(outside / "config.json", {"tie_word_embeddings": True})
    assert describe(outside)["shape"]["tied"]


def test_qwen3_moe_settings_as_transformers_saves_them(tmp_path):
    config = {"num_experts": None, "num_local_experts": 3, "norm_topk_prob": None}
    shape = describe(make_folder(tmp_path / "m", "qwen3moe", config))["shape"]
    assert (shape["experts"], shape["renormalize"]) == (3, False)


@pytest.mark.parametrize("case", RECORDED_ROPE, ids=lambda case: case["name"])
def test_rope_frequencies_are_those_of_transformers(tmp_path, case):
    report, bound = bind(make_folder(tmp_path / "m", case["arch"], case["config"]))
    assert report["turn_scale"] == pytest.approx(case["scale"], rel=1e-7)
    assert report["shape"]["context"] == (8192 if "yarn" in case["name"] else 4096)
    expected = np.array([case["frequencies"]], np.float32)
    np.testing.assert_array_max_ulp(bound["frequencies"], expected, 2)


@pytest.mark.parametrize(
    ("keys", "divisors", "slower"),
    [
        ({}, None, 1),
        ({".rope.scaling.type": "linear", ".rope.scaling.factor": 4.0}, None, 4),
        ({".rope.scale_linear": 2.0}, None, 2),
        ({".rope.scaling.type": "none", ".rope.scaling.factor": 4.0}, None, 1),
        ({}, np.arange(1, 17), np.arange(1, 17)),
    ],
)
def test_rope_frequencies_in_gguf(tmp_path, keys, divisors, slower):
    _, bound = bind(make_gguf(tmp_path / "m.gguf", "llama", keys, {"rope_freqs.weight": divisors}))
    expected = 50000 ** -(np.arange(16) / 16) / slower
    np.testing.assert_allclose(bound["frequencies"][0], expected, rtol=3e-7)


def test_tokens_template_and_advice_in_gguf(tmp_path):
    silent = describe(make_gguf(tmp_path / "a.gguf"))
    assert (silent["template"], silent["advice"]) == ("", [None] * 5)
    assert silent["vocab"]["stops"] == [TEXT_END, TURN_END]

    ids = {"bos": 7, "eos": 8, "eot": 9, "eom": 10, "padding": (2**32 - 1, Kind.UINT32)}
    advice = {"temp": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.25}
    keys = {f"tokenizer.ggml.{name}_token_id": value for name, value in ids.items()}
    keys |= {f"general.sampling.{name}": value for name, value in advice.items()}
    keys |= {"tokenizer.chat_template": "é{{ x }}", "tokenizer.ggml.pre": "llama-bpe"}
    report = describe(make_gguf(tmp_path / "b.gguf", keys=keys))
    assert (report["template"], report["advice"]) == ("é{{ x }}", list(advice.values()))
    assert report["vocab"] == silent["vocab"] | {
        "splitter": "llama-bpe", "bos": 7, "eos": 8, "pad": -1, "add_bos": True,
        "stops": [8, 9, 10, TEXT_END, TURN_END],
    }  # fmt: skip


def test_stops_and_advice_in_a_folder(tmp_path):
    folder = make_folder(tmp_path / "m", config={"eos_token_id": 5})
    assert describe(folder)["advice"] == [None] * 5
    generation = {
        "eos_token_id": [3, 4],
        "temperature": 1,
        "top_k": -1,
        "top_p": 0.5,
        "min_p": None,
    }
    text = json.dumps(generation, indent=2).replace("\n", "\r\n")
    (folder / "generation_config.json").write_bytes(text.encode("utf-8-sig"))
    report = describe(folder)
    assert report["vocab"]["stops"] == [TURN_END, 3, 4, 5, TEXT_END]
    assert report["advice"] == [1, 0, 0.5, None, None]


def test_each_place_of_a_template_overrides_the_one_before(tmp_path):
    folder = make_folder(tmp_path / "m", "llama")
    assert describe(folder)["template"] == CHATML
    update_json(folder / "tokenizer_config.json", {"chat_template": None})
    assert describe(folder)["template"] == ""
    named = [{"name": name, "template": name.upper()} for name in ("tool_use", "default", "rag")]
    update_json(folder / "tokenizer_config.json", {"chat_template": named})
    assert describe(folder)["template"] == "DEFAULT"
    update_json(folder / "chat_template.json", {"chat_template": "from JSON"})
    assert describe(folder)["template"] == "from JSON"
    (folder / "chat_template.jinja").write_text("from Jinja\n", "utf-8-sig")
    assert describe(folder)["template"] == "from Jinja\n"


@pytest.mark.parametrize(
    ("shape", "layers"),
    [("35b-a3b", 40), pytest.param("coder-30b-a3b", 48, marks=pytest.mark.slow)],
)
def test_real_shapes_in_files_past_4_gib(tmp_path, shape, layers):
    path = write_gguf(tmp_path / "m.gguf", shape=shape, hollow=True)
    assert path.stat().st_size > 16 << 30
    assert describe(path)["shape"]["layers"] == layers


def test_over_100_000_tensors(tmp_path):
    sizes = {"num_hidden_layers": 9, "hidden_size": 1, "moe_intermediate_size": 1}
    model = seeded_model(CONFIGS["qwen3moe"] | sizes | {"num_experts": 1}, fused=False)
    weights = dict(model.weights)
    for name, tensor in model.weights.items():
        if name.endswith("mlp.gate.weight"):
            weights[name] = tensor.repeat(4000, axis=0)
        elif ".experts.0." in name:
            weights |= {name.replace("experts.0", f"experts.{i}"): tensor for i in range(4000)}
    assert len(weights) > 100_000
    many = Model(model.config | {"num_experts": 4000}, weights, model.vocabulary)
    [answer] = ask("model", [], [str(write_folder(tmp_path / "m", many))], sanitized=False)
    assert json.loads(answer)["shape"]["experts"] == 4000


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Qwen3.5-27B", "expected [248320, 5120], found [301, 64]"),
        ("Qwen3.5-35B-A3B", "expected [248320, 2048], found [301, 64]"),
        ("Qwen3.6-35B-A3B", "expected [248320, 2048], found [301, 64]"),
        ("nvidia-Qwen3.6-35B-A3B-NVFP4", "expected [248320, 2048], found [301, 64]"),
    ],
)
def test_published_configs_are_understood_as_far_as_the_tensors(tmp_path, name, cause):
    folder = make_folder(tmp_path / "m")
    published = named("MOE_SHARED") / f"reference/configs/{name}.config.json"
    shutil.copyfile(published, folder / "config.json")
    assert cause in refusal(folder)
