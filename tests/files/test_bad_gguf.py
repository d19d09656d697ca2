"""A bad GGUF file is refused with its name and the cause."""

import os
import struct

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tests.files.damage import HUGE, LFS_POINTER, assert_refused, text
from tests.files.samples import VOCAB, Stored, make_gguf, refusal, reports, sample
from tests.models.gguf_form import gguf_weights
from tests.models.noise import WEIGHT_TYPES


def header(keys=(), tensors=(), data=0):
    start = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    return start + b"".join([*keys, *tensors]) + bytes(data)


def array(kind, count):
    return struct.pack("<IQ", kind, count)


def key(kind, value, name=b"k"):
    return text(name) + struct.pack("<I", kind) + value


def tensor(dims, kind=0, offset=0, name=b"t"):
    return text(name) + struct.pack(f"<I{len(dims)}QIQ", len(dims), *dims, kind, offset)


CONTENTS = {
    "empty": (b"", "the file is empty"),
    "LFS pointer": (LFS_POINTER, "a Git LFS pointer"),
    "foreign": (b"PK\3\4" + bytes(100), "not a GGUF file"),
    "one byte": (b"x", "not a GGUF file"),
    "web page": (b"<!DOCTYPE html><title>404</title>", "web page"),
    "safetensors": (text(b'{"a": {}}'), "name the folder"),
    "version 1": (b"GGUF\1\0\0\0" + bytes(16), "version 1 is not supported"),
    "version 4": (b"GGUF\4\0\0\0" + bytes(16), "version 4 is not supported"),
    "big-endian": (b"GGUF\0\0\0\3" + bytes(16), "big-endian"),
    "no keys": (header(), "general.architecture is missing"),
    "tensor count": (b"GGUF" + struct.pack("<IQQ", 3, HUGE, 0), "impossible count"),
    "key count": (b"GGUF" + struct.pack("<IQQ", 3, 0, HUGE), "impossible count"),
    "string size": (header([key(8, struct.pack("<Q", HUGE))]), "truncated"),
    "array size that wraps": (header([key(9, array(10, 2**61))], data=64), "truncated"),
    "endless strings": (header([key(9, array(8, HUGE))], data=4096), "truncated"),
    "deep arrays": (header([key(9, array(9, 1) * 100_000)]), "nested too deeply"),
    "value type": (header([key(13, bytes(8))]), "unknown type of value"),
    "long name": (header([key(0, b"\0", b"k" * 5000)]), "a name that is empty, too long"),
    "repeated key": (header([key(0, b"\0")] * 2), "key k appears twice"),
    "alignment 0": (header([key(4, bytes(4), b"general.alignment")]), "general.alignment is 0"),
    "alignment 48": (header([key(0, b"\x30", b"general.alignment")]), "a power of two"),
    "rank": (header(tensors=[tensor([1] * 5)], data=64), "more than 4 dimensions"),
    "size that wraps": (header(tensors=[tensor([2**32, 2**32])], data=64), "impossible size"),
    "offset that wraps": (header(tensors=[tensor([1], offset=HUGE - 31)], data=64), "impossible"),
    "part of a block": (header(tensors=[tensor([100], 12)], data=512), "Q4_K has blocks of 256"),
    "repeated tensor": (header(tensors=[tensor([1])] * 2, data=64), "tensor t appears twice"),
    "overlap": (
        header(tensors=[tensor([256], name=name) for name in (b"a", b"b")], data=1100),
        "tensors overlap",
    ),
}


@pytest.mark.parametrize("case", CONTENTS)
def test_contents(tmp_path, case):
    content, cause = CONTENTS[case]
    path = tmp_path / "m.gguf"
    path.write_bytes(content)
    assert_refused(path, cause)


def test_a_sparse_file_cannot_make_the_header_endless(tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(header([key(9, array(0, 1 << 32))]))
    os.truncate(path, 1 << 33)
    assert_refused(path, "more than 256 MiB")


def test_paths_that_are_no_file(tmp_path):
    assert_refused(tmp_path / "absent.gguf", "No such file or directory")
    os.mkfifo(tmp_path / "pipe.gguf")
    assert_refused(tmp_path / "pipe.gguf", "not a regular file")


def test_a_long_path_leaves_room_for_the_cause(tmp_path):
    message = refusal(tmp_path.joinpath(*["d" * 200] * 5, "m.gguf"))
    assert message.endswith("d/m.gguf: cannot open it: No such file or directory")


def test_truncated_anywhere(tmp_path):
    whole = make_gguf(tmp_path / "m.gguf", "qwen3")
    content, data = whole.read_bytes(), gguf.GGUFReader(whole).data_offset
    sizes = [*range(1, 64), *range(64, data, 61), data, len(content) // 2, len(content) - 1]
    paths = [tmp_path / f"{size}.gguf" for size in sizes]
    for size, path in zip(sizes, paths, strict=True):
        path.write_bytes(content[:size])
    for path, report in zip(paths, reports(paths), strict=True):
        assert report["error"].startswith(f"{path}: truncated: ")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("general.architecture", "gemma3", 'unknown architecture "gemma3" (supported: qwen35moe, '),
        ("general.architecture", "a\nb\x1b", 'unknown architecture "a?b?"'),
        ("general.architecture", 7, "general.architecture must be a string"),
        ("general.architecture", "clip", "a vision tower (mmproj)"),
        ("general.type", "adapter", "an adapter file"),
        ("general.sampling.top_p", 2.0, "general.sampling.top_p is 2, but must be from 0 to 1"),
        ("tokenizer.ggml.model", "llama", "only byte-level BPE"),
        ("tokenizer.ggml.tokens", None, "tokenizer.ggml.tokens must hold"),
        ("tokenizer.ggml.tokens", [1, 2], "tokenizer.ggml.tokens must hold"),
        ("tokenizer.ggml.merges", None, "tokenizer.ggml.merges must be a list"),
        ("tokenizer.ggml.token_type", [1], "for each of the 301 tokens"),
        ("tokenizer.ggml.token_type", [-1] * VOCAB, "gives token 0 the unknown type"),
        ("tokenizer.ggml.eos_token_id", VOCAB, "eos_token_id is 301, but must be from -1 to 300"),
        (".block_count", None, "qwen35moe.block_count is missing"),
        (".block_count", 2**31 - 1, "block_count is 2147483647, but must be from 1 to 256"),
        (".block_count", 2.5, "must be a whole number"),
        (".nextn_predict_layers", 3, "nextn_predict_layers is 3, but must be from 0 to 2"),
        (".embedding_length", 1 << 20, "embedding_length is 1048576"),
        (".attention.head_count", 0, "head_count is 0"),
        (".attention.head_count_kv", 3, "4 attention heads are not a multiple of 3 KV heads"),
        (".attention.head_count_kv", [0, 2, 2], "head_count_kv must be a number"),
        (".attention.value_length", 64, "value_length must equal the key length, 32"),
        (".attention.layer_norm_rms_epsilon", float("nan"), "epsilon must be a number"),
        (".attention.layer_norm_rms_epsilon", 0.0, "epsilon is 0"),
        (".attention.sliding_window", 128, "sliding windows are not supported"),
        (".attention.causal", False, "causal is false"),
        (".attention.recurrent_layers", [True], "must hold a flag for each layer"),
        (".rope.dimension_count", 7, "RoPE turns 7 dimensions"),
        (".rope.dimension_count", 64, "an even number from 2 to 32"),
        (".rope.dimension_sections", [2, 2], "dimension_sections must list 3 or 4 whole numbers"),
        (".rope.freq_base", 0.0, "freq_base is 0"),
        (".rope.scaling.type", "longrope", 'type is "longrope", which is not supported'),
        (".rope.scaling.factor", 1e-30, "RoPE scaling gives a frequency"),
        (".final_logit_softcapping", 30.0, "final_logit_softcapping is 30, which is not supported"),
        (".expert_weights_scale", 2.5, "expert_weights_scale is 2.5"),
        (".expert_count", 4097, "expert_count is 4097, but must be from 1 to 4096"),
        (".expert_used_count", 4, "expert_used_count is 4, but must be from 1 to 3"),
        (".expert_feed_forward_length", 1 << 17, "2 experts of width 131072"),
        (".full_attention_interval", 0, "full_attention_interval is 0"),
        (".ssm.conv_kernel", 9, "conv_kernel is 9, but must be from 1 to 8"),
        (".ssm.group_count", 4, "6 value heads are not a multiple of 4 key heads"),
        (".ssm.inner_size", 384, "inner_size must be 192"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_keys(tmp_path, name, value, cause):
    assert_refused(make_gguf(tmp_path / "m.gguf", keys={name: value}), cause)


def test_head_sizes_that_the_kernels_lack(tmp_path):
    attention = {".attention.key_length": 80, ".attention.value_length": 80}
    deltanet = {".ssm.state_size": 16, ".ssm.inner_size": 96}
    assert_refused(make_gguf(tmp_path / "a.gguf", keys=attention), "attention head size is 80")
    assert_refused(make_gguf(tmp_path / "b.gguf", keys=deltanet), "DeltaNet head size is 16")


def test_a_llama_with_experts(tmp_path):
    assert_refused(make_gguf(tmp_path / "m.gguf", "llama", {".expert_count": 8}), "only dense")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("blk.1.attn_k.weight", None, "is missing"),
        ("token_embd.weight", None, "is missing"),
        (
            "blk.1.attn_q.weight",
            np.zeros((128, 64)),
            "has the wrong shape: expected [64, 256], found [64, 128]",
        ),
        (
            "blk.0.ffn_up_exps.weight",
            np.zeros((3, 64, 32)),
            "has the wrong shape: expected [64, 32, 3], found [32, 64, 3]",
        ),
        ("blk.1.attn_q.bias", np.zeros(256), "is not supported"),
        ("blk.0.ffn_up_exps.scale", np.ones(2), "has the wrong shape: expected [3], found [2]"),
        ("blk.3.attn_norm.weight", np.ones(64), "is not supported"),
        ("output_norm.weight", np.full(64, np.nan), "holds a value that is not finite"),
        ("blk.0.ssm_a", np.ones(6), "gives a decay of 1"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_tensors(tmp_path, name, value, cause):
    assert_refused(make_gguf(tmp_path / "m.gguf", tensors={name: value}), f"tensor {name} {cause}")


def test_every_other_ggml_type_is_refused_by_name(tmp_path):
    kinds = [kind for kind in Type if kind.name not in WEIGHT_TYPES]
    paths = [
        make_gguf(
            tmp_path / kind.name, "llama", tensors={"output.weight": Stored.zeros(1, 256, kind)}
        )
        for kind in kinds
    ]
    for kind, report in zip(kinds, reports(paths), strict=True):
        assert f"output.weight has the unsupported type {kind.name} (supported: " in report["error"]


def test_a_type_that_ggml_has_not_assigned(tmp_path):
    path = make_gguf(tmp_path / "m.gguf", "llama")
    old, new = (tensor([64], kind, name=b"output_norm.weight")[:-8] for kind in (0, 139))
    path.write_bytes(path.read_bytes().replace(old, new))
    assert_refused(path, "output_norm.weight has the unsupported type number 139")


def test_an_mtp_block_alone(tmp_path):
    trunk = [name for name in gguf_weights(sample("qwen35moe")) if name[:6] in ("blk.0.", "blk.1.")]
    assert_refused(
        make_gguf(tmp_path / "mtp.gguf", tensors=dict.fromkeys(trunk)), "only an MTP block"
    )


@pytest.fixture
def shards(tmp_path):
    make_gguf(tmp_path / "m.gguf", "llama", split_max_tensors=8)
    return [tmp_path / f"m-0000{number}-of-00003.gguf" for number in (1, 2, 3)]


def test_a_shard_that_is_not_the_first(shards):
    assert_refused(shards[1], "not the first; name the file that ends in -00001-of-00003.gguf")


def test_a_renamed_first_shard(shards, tmp_path):
    assert_refused(shards[0].rename(tmp_path / "m.gguf"), "must end in -00001-of-00003.gguf")


def test_later_shards(shards):
    first, second, third = shards
    os.truncate(third, third.stat().st_size - 100)
    assert_refused(first, "shard 3 of 3: truncated", third)
    third.write_bytes(LFS_POINTER)
    assert_refused(first, "shard 3 of 3: a Git LFS pointer", third)
    third.write_bytes(second.read_bytes())
    assert_refused(first, "appears twice", third)
    third.unlink()
    assert_refused(first, "shard 3 of 3: cannot open it: No such file or directory", third)


def test_shards_that_traded_names(shards):
    shards[2].replace(shards[1])
    assert_refused(shards[0], "its header says that it is shard 3 of 3", shards[1])


def test_shards_of_different_splits(shards, tmp_path):
    make_gguf(tmp_path / "other.gguf", "llama", split_max_tensors=9)
    (tmp_path / "other-00003-of-00003.gguf").replace(shards[2])
    assert_refused(shards[0], "its shards hold 19 tensors, not 21")
