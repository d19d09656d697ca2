"""What `moectl check` makes of its options and of a card that is wrong, lost or missing."""

import os
import re

import pytest

from tests.cuda.running import check


def test_list_needs_no_back_end_and_obeys_patterns():
    everything = check("--list", "--backend", "/nowhere").out.split()
    chosen = check("--list", "--only", "lookup/Q?_K", "--only", "route", "--skip", "odd").out
    wanted = [n for n in everything if re.search("lookup/Q._K|route", n) and "odd" not in n]
    assert chosen.split() == wanted != []


@pytest.mark.parametrize("suite", ["--large", "--time", "--stand-in"])
def test_other_suites_have_cases_of_their_own(suite):
    names = check("--list", suite).out.split()
    assert len(names) == len(set(names))
    assert set(names) - set(check("--list").out.split())


def test_no_tensor_cores_runs_each_case_once():
    both = check("--list").out.split()
    once = check("--list", "--no-tensor-cores").out.split()
    assert once == [name for name in both if not name.endswith("/no-tensor-cores")] != both


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--list", "--only", "nothing"], "no case has such a name"),
        (["--layers", "0"], '--layers must be from 1 to 256, not "0"'),
        (["--layers", "4x"], '--layers must be from 1 to 256, not "4x"'),
        (["--layers", "4"], "--layers is for --stand-in"),
        (["--kv", "q4_k"], '--kv must be a type of kv_cache, not "q4_k"'),
        (["--kv", "tbq4"], "--kv is for --model"),
        (["--without", "speed"], 'there is no variant "speed"'),
        (["--large", "--time"], "only one of"),
        (["--skip=x"] * 17, "at most 16 patterns"),
        (["extra"], "Usage: moectl check"),
    ],
)
def test_bad_usage(arguments, said):
    run = check(*arguments)
    assert (run.status, run.out) == (2, "")
    assert said in run.err


def test_missing_back_end():
    run = check("--backend", "/nowhere/libmoe_cuda.so")
    assert (run.status, run.out) == (1, "")
    assert "/nowhere/libmoe_cuda.so" in run.err


@pytest.mark.parametrize(
    ("settings", "device", "said"),
    [
        ({"driver": "none"}, 0, "no NVIDIA driver is installed"),
        ({"cards": "none"}, 0, "finds no card"),
        ({"cards": "gtx1080"}, 0, "it is sm_61"),
        ({}, 1, 'there is no GPU "1"'),
    ],
)
def test_no_usable_card(emulator, settings, device, said):
    run = check("--device", device, gpu=emulator(**settings))
    assert (run.status, run.out) == (1, "")
    assert said in run.err


def test_runs_on_the_card_that_is_named(emulator):
    gpu = emulator(cards=["rtx2060", "t4"], trace=True)
    run = check("--device", 1, "--only", "route", gpu=gpu)
    run.assert_passed()
    assert run.out.startswith("GPU 1: Tesla T4, sm_75")
    assert {event["card"] for event in gpu.report().of_kind("launch")} == {1}


def test_a_wrong_kernel_fails_its_own_cases_only(emulator):
    run = check("--only", "route", "--only", "add_norm", gpu=emulator(wrong_kernel="route"))
    routes, norms = (check("--list", "--only", name).out.split() for name in ("route", "add_norm"))
    assert run.status == 1
    assert run.passed == norms
    assert run.out.endswith(f"\n{len(norms)} passed, {len(routes)} failed\n")


def test_a_sticky_error_is_reported(emulator):
    run = check("--only", "add_norm", gpu=emulator(fail_launch=2))
    assert run.status == 1
    assert len(run.passed) == 1
    assert "illegal memory access" in run.failures[0]


def test_timing_prints_rates_that_agree(emulator):
    run = check("--time", "--only", "add_norm/2048/t32", gpu=emulator())
    run.assert_passed()
    microseconds, rate = map(float, re.search(r"([\d.]+) us +([\d.]+) GB/s", run.out).groups())
    assert rate == pytest.approx(2 * 32 * 2048 * 4 / microseconds / 1e3, abs=0.06)


@pytest.mark.parametrize(
    ("card", "slow", "variant", "chosen"),
    [
        ("rtx3060", "tensor_sums", "int8-tensor-cores", False),
        ("rtx3060", "attention_tensor", "tensor-core-attention", False),
        ("gtx1660ti", "attention_prefill", "tensor-core-attention", True),
    ],
)
def test_timing_overrules_the_kind_of_card(emulator, card, slow, variant, chosen):
    run = check("--tune", gpu=emulator(cards=card, kernels="skip", slow_kernel=slow))
    run.assert_passed()
    assert (variant in run.out) == chosen


def test_a_card_that_is_far_too_slow_is_not_tuned(emulator):
    run = check("--tune", gpu=emulator(kernels="skip", slow_kernel="tile"))
    assert run.failures == ["tuning: the card is too busy or too full to be timed"]


@pytest.mark.slow
def test_timing_reaches_every_case_on_a_6_gb_card(emulator):
    run = check("--time", "--no-tensor-cores", gpu=emulator(kernels="skip"))
    run.assert_passed()
    assert run.passed == check("--list", "--time", "--no-tensor-cores").out.split()


@pytest.mark.slow
def test_the_stand_in_is_timed_in_each_placement(emulator):
    """No kernel runs, which it must notice."""
    run = check("--stand-in", "--layers", 4, gpu=emulator(kernels="skip"))
    placements = check("--list", "--stand-in").out.split()
    assert run.status == 1
    assert run.failures[0].startswith("the self-test failed")
    assert run.failures[1:] == [f"{name}: its logits are not finite" for name in placements]
    on_card = re.findall(r"^(\S+): .* the experts of (\d+) on the card", run.out, re.M)
    assert on_card == [(name, "0" if "no-cache" in name else "4") for name in placements]
    phases = re.findall(r"^ +(\w+) +\d+ at +(\d+):.* tokens/s", run.out, re.M)
    each = [("prefill", "0"), ("decode", "512"), ("prefill", "32768"), ("decode", "32768")]
    assert phases == each * len(placements)


def test_a_stand_in_that_outgrows_the_ram_is_refused(emulator):
    if os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") > 110 << 30:
        pytest.skip("the largest stand-in may fit in this machine's RAM")
    run = check("--stand-in", "--layers", 256, gpu=emulator())
    assert run.failures == ["stand-in: out of RAM; try fewer --layers"]
