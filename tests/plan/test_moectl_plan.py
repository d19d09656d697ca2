"""`moectl plan` on sparse files with real models' tensors, for described and emulated cards."""

import json
import re
import shlex
import subprocess

import pytest

from tests.models.geometry import gguf_shapes, role
from tests.models.gguf_file import Tensor
from tests.models.standin import SHAPES, four_bit_type, write_gguf
from tests.probe import BUILD

MOECTL = BUILD / "asan/moectl"
MIB, GIB = 1 << 20, 1 << 30


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hollow")

    def of_shape(shape):
        path = folder / f"{shape}.gguf"
        return path if path.exists() else write_gguf(path, shape=shape, hollow=True)

    return of_shape


def run(path, words, env=None):
    command = [MOECTL, "plan", path, *shlex.split(words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, env=env)


def table(path, words, env=None):
    result = run(path, words, env)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def plan(path, words, env=None):
    return json.loads(table(path, f"--json {words}", env))


def bytes_of_35b(wanted):
    shapes = gguf_shapes(SHAPES["35b-a3b"]).items()
    return sum(Tensor(n, d, four_bit_type(n, d), ()).size for n, d in shapes if wanted(role(n)))


@pytest.mark.parametrize(
    ("asked", "reported", "token_bytes"),
    [
        ("q4_0", "q4_0", 5760),
        ("fp8", "fp8", 10320),
        ("q8_0 tbq4", "q8_0 tbq4", 8040),
        ("tbqp3", "tbqp3 tbq3", 3960),
    ],
)
def test_kv_types_take_their_bytes(model, asked, reported, token_bytes):
    found = plan(model("35b-a3b"), f"--gpu 6g --ram 32g context 128k kv_cache {asked}")
    assert (found["kv_cache"], found["gpus"][0]["kv_bytes"]) == (reported, 131072 * token_bytes)


def test_the_35b_on_a_6_gb_card(model):
    found = plan(model("35b-a3b"), "--gpu 6g --ram 32g")
    (card,) = found["gpus"]
    assert (found["context"], found["kv_cache"]) == (131072, "q8_0")
    assert (found["gpu_layers"], found["cpu_expert_layers"]) == (40, 40 - card["expert_layers"])
    assert found["caches_experts"] and found["streams_experts"]
    assert card["expert_cache_bytes"] >= 0.7 * GIB
    assert card["bytes"] < 5.6 * GIB
    assert found["parallel"] >= 4 and found["batch"] == 4096

    dense = bytes_of_35b(lambda part: part != "token_embd" and not part.endswith("_exps"))
    assert card["dense_bytes"] == pytest.approx(dense, abs=MIB)
    assert card["kv_bytes"] == 131072 * 10 * 2 * 2 * 256 * 34 // 32
    parts = sum(
        card[f"{part}_bytes"] for part in ("dense", "expert", "expert_cache", "kv", "state", "work")
    )
    assert 256 * MIB <= card["bytes"] - parts < 258 * MIB
    left_in_ram = bytes_of_35b(bool) - dense - card["expert_bytes"]
    assert found["ram_weight_bytes"] == pytest.approx(left_in_ram, abs=MIB)
    assert left_in_ram < found["ram_bytes"] - found["cache_bytes"] < 24 * GIB
    assert 2 * card["kv_bytes"] < found["cache_bytes"] and found["ram_bytes"] < 26 * GIB


@pytest.mark.parametrize("shape", ["35b-a3b", "coder-30b-a3b", "27b"])
def test_two_16_gb_cards(model, shape):
    found = plan(model(shape), "--gpu 16g --gpu 16g --ram 64g")
    assert found["context"] >= 90 * 1024
    assert (found["gpu_layers"], found["cpu_expert_layers"]) == (SHAPES[shape].layers, 0)
    assert [8 * GIB < card["bytes"] < 15.6 * GIB for card in found["gpus"]] == [True, True]


def test_128_gb_of_unified_memory(model):
    path = model("35b-a3b")
    found = plan(path, "--unified 128g")
    (card,) = found["gpus"]
    assert (found["context"], found["cpu_expert_layers"], card["unified"]) == (262144, 0, True)
    weights = card["dense_bytes"] + card["expert_bytes"] + found["ram_weight_bytes"]
    expert_views = 40 * 256 * 3 * 56
    assert weights == pytest.approx(bytes_of_35b(bool) + expert_views, abs=MIB)
    assert card["bytes"] + found["ram_bytes"] < 0.8 * 128 * GIB


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ("--gpu none", "the machine has no GPU"),
        ("--gpu 6g devices none", '"devices none" is set'),
        ("--gpu 600m", "GPU 0 (--gpu 600m) has too little memory"),
        ("backend /nowhere/b.so", "/nowhere/b.so: there is no such file"),
    ],
)
def test_without_a_gpu_it_runs_on_the_cpu_and_says_why(model, words, why):
    found = plan(model("35b-a3b"), f"--ram 32g {words}")
    assert (found["gpus"], found["cpu_expert_layers"]) == ([], 40)
    assert why in found["reason"]
    assert bytes_of_35b(bool) < found["ram_bytes"] < 31 * GIB


def test_the_speeds_are_called_an_estimate_and_follow_the_bandwidths(model):
    path, machine = model("35b-a3b"), "--gpu 6g --ram 32g --cores 6"
    usual = plan(path, machine)["estimate"]
    said = re.search(r"^estimate, not a measurement: decode ([\d.]+) ", table(path, machine), re.M)
    assert float(said[1]) == pytest.approx(usual["decode"], abs=0.05)
    assert usual["decode_when_full"] < usual["decode"]

    def gain(words):
        found = plan(path, f"{machine} {words}")["estimate"]
        return [found[name] / usual[name] for name in ("decode", "prefill")]

    # The hand-offs stay as they are.
    assert 1.7 < gain("--ram-bandwidth 70 --gpu-bandwidth 576")[0] < 2
    decode, prefill = gain("--gpu-tflops 8 --bus-bandwidth 24")
    assert (decode, prefill) == (1, pytest.approx(2, rel=0.1))


def test_the_table_agrees_with_the_json(model):
    words = "--gpu 6g --gpu 8g --display --ram 32g --cores 6 engines 2"
    found = plan(model("35b-a3b"), words)
    text = table(model("35b-a3b"), words)
    assert [card["engine"] for card in found["gpus"]] == [0, 1]
    assert text.count(f"threads 3 batch=3, context {found['context']}, ") == 2
    totals = re.findall(r"^GPU \d .* ([\d.]+) GiB of [68]\.00 GiB \((.*)\)$", text, re.M)
    assert [float(total) for total, _ in totals] == pytest.approx(
        [card["bytes"] / GIB for card in found["gpus"]], abs=0.006
    )
    assert [name for _, name in totals] == ["--gpu 6g, with a display", "--gpu 8g"]


def test_a_dense_model_too_large_for_the_card_is_split_with_a_warning(model):
    text = table(model("27b"), "--gpu 8g --ram 32g")
    assert re.search(r"^warning: only 2\d of the 64 layers fit on the GPU", text, re.M)


def test_dense_weights_that_only_just_fit_yield_to_a_usable_context(model):
    found = plan(model("27b"), "--gpu 16g --ram 32g")
    assert found["context"] >= 32768 and found["batch"] >= 512
    assert 56 <= found["gpu_layers"] < 64
    assert plan(model("27b"), "--gpu 16g --ram 32g gpu_layers all")["gpu_layers"] == 64


def test_a_small_card_is_left_out_where_it_would_cost_context(model):
    alone, beside = (plan(model("27b"), f"--ram 32g --gpu 24g {more}") for more in ("", "--gpu 2g"))
    assert beside["gpus"] == alone["gpus"]
    assert "GPU 1 (--gpu 2g) has too little memory" in beside["reason"]


def test_ram_limits_unified_memory_in_either_order(model):
    orders = "--ram 32g --unified 128g", "--unified 128g --ram 32g"
    first, second = (plan(model("35b-a3b"), words) for words in orders)
    assert first == second
    assert first["gpus"][0]["bytes"] + first["ram_bytes"] <= 0.8 * 32 * GIB


@pytest.mark.parametrize(
    "directives",
    [
        "context 4k kv_cache q8_0 f16 cpu threads 2 batch=3 cpu_experts 1",
        "'context 4k; kv_cache q8_0 f16 cpu;threads 2 batch=3;' 'cpu_experts 1;'",
        "'context 4k' kv_cache q8_0 f16 'cpu;' threads 2 batch=3 backend 'a b' cpu_experts 1",
    ],
)
def test_directives_may_be_quoted_or_not(model, directives):
    text = table(model("tiny"), f"{directives} --gpu 1g --ram 8g")
    assert "cpu_experts 1, threads 2 batch=3, context 4096," in text
    assert "kv_cache q8_0 f16 cpu," in text


@pytest.mark.parametrize("folder", ["'/saved prompts'", "queue"])
def test_the_folder_of_saved_prompts_may_have_any_name(model, folder):
    words = "--gpu none --ram 8g cache_path {} max_size=1g"
    assert plan(model("tiny"), words.format(folder)) == plan(model("tiny"), words.format("/a"))


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--gpu 6", '--gpu: "6" is not a size'),
        ("--ram lots", '--ram: "lots" is not a size'),
        ("--ram-bandwidth 0", '--ram-bandwidth: "0" is not a number from'),
        ("--gpu-tflops nan", '--gpu-tflops: "nan" is not a number from'),
        ("--bus-bandwidth 12GB", '--bus-bandwidth: "12GB" is not a number from'),
        ("--cores 0", "--cores"),
        ("--gpu 1g " * 17, "at most 16 cards"),
        ("--gpu none --gpu 6g", "cannot go with"),
        ("--display", "needs a card"),
        ("--gpu 6g --idle", "not for described"),
        ("contxt 4k", 'unknown directive "contxt"'),
        ("context", "invalid number of arguments"),
        ("devices none gpu_layers 2", "needs a GPU"),
        ("--fast", "Usage: moectl plan"),
    ],
)
def test_mistakes_on_the_command_line(words, said):
    result = run("unread.gguf", words)
    assert (result.returncode, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_refusal_names_the_shortage_and_a_setting_that_fits(model):
    path, machine = model("35b-a3b"), "--gpu 6g --ram 32g"
    result = run(path, f"{machine} --json cpu_experts 20")
    assert (result.returncode, result.stdout) == (1, "")
    assert re.search(r"GPU 0 \(--gpu 6g\) is short by 5\.\d\d GiB", result.stderr)
    advice = re.findall(r'"(.*?)"', result.stderr.split("It would fit with")[1])
    assert advice == ["cpu_experts 34", "cpu_experts auto"]
    followed = [plan(path, f"{machine} {words}") for words in advice]
    assert [found["cpu_expert_layers"] for found in followed] == [34, 40]
    assert all(found["context"] >= 32768 for found in followed)
    assert 'a larger "cpu_experts" leaves more' in table(path, f"{machine} cpu_experts 33")


def test_a_refusal_says_why_no_gpu_relieves_the_ram(model):
    result = run(model("35b-a3b"), "--ram 16g backend /nowhere/b.so")
    assert result.returncode == 1
    assert re.search("memory is short by .*/nowhere/b.so: there is no such file", result.stderr)


@pytest.mark.parametrize("size", ["6G", "6GB", "6gb", "6GiB", "6144m", "6144MB"])
def test_sizes_may_be_spelled_as_they_are_sold(model, size):
    assert plan(model("tiny"), f"--gpu {size}")["gpus"][0]["total_bytes"] == 6 * GIB


def test_the_json_survives_any_path(model):
    found = plan(model("tiny"), "backend '/no/\udcff\"\\\x01" + "é" * 120 + "'")
    assert '/no/\ufffd"\\\x01éé' in found["reason"]


def test_present_cards_are_planned_by_what_is_free(model, emulator):
    path = model("35b-a3b")
    gpu = emulator(cards=["gtx1080", "rtx3060:12g:5g"])
    words = f"--ram 32g backend {gpu.library}"
    found = plan(path, words, gpu.environment)
    (card,) = found["gpus"]
    assert (card["id"], card["name"]) == (1, "NVIDIA GeForce RTX 3060")
    assert 6.4 * GIB < card["bytes"] < 7 * GIB
    assert "sm_61" in found["reason"]

    named = plan(path, f"{words} devices {card['uuid']} --idle", gpu.environment)
    assert named["gpus"][0]["bytes"] > 11.4 * GIB


def test_a_large_cards_larger_context_is_counted(model, emulator):
    gpu = emulator(cards="h100")
    (card,) = plan(model("tiny"), f"backend {gpu.library}", gpu.environment)["gpus"]
    parts = sum(
        card[f"{part}_bytes"] for part in ("dense", "expert", "expert_cache", "kv", "state", "work")
    )
    assert card["bytes"] - parts == pytest.approx(
        gpu.report().peak_bytes[0] + 128 * MIB, abs=4 * MIB
    )


def test_a_present_display_and_unified_memory_are_noticed(model, emulator):
    for settings, remark in ({"display": True}, "with a display"), ({"cards": "spark"}, "unified"):
        gpu = emulator(**settings)
        assert remark in table(model("tiny"), f"backend {gpu.library}", gpu.environment)
