"""Every kernel, as nvcc compiled it, against plain C on the emulator."""

import re

import pytest

from tests.cuda.running import CARDS, check, kernels, launched
from tests.emulator.harness import ARCHS

FAMILIES = [
    "copies", "lookup", "add_norm", "route", "shortlist", "project", "mlp", "experts", "attention",
    "deltanet", "model", "replay", "norm_project", "tower_rows", "patches",
]  # fmt: skip


@pytest.fixture(scope="module", params=ARCHS)
def whole_run(request, module_emulator):
    gpu = module_emulator(request.param, cards=CARDS[request.param], trace=True)
    return gpu, check(gpu=gpu)


@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_plain_c(whole_run, family):
    _, run = whole_run
    assert [failure for failure in run.failures if f"{family}/" in failure] == []
    assert any(name.startswith(f"{family}/") for name in run.passed)


def test_every_listed_case_passes(whole_run):
    gpu, run = whole_run
    run.assert_passed()
    gpu.assert_clean()
    assert run.passed == check("--list").out.split()
    assert len(set(run.passed)) == len(run.passed)


def test_cases_launch_every_kernel(whole_run):
    gpu, _ = whole_run
    assert kernels(gpu.arch) - launched(gpu) == set()


@pytest.mark.parametrize(
    ("order", "streams"),
    [("reverse", "eager"), pytest.param("shuffled", "shuffled", marks=pytest.mark.slow)],
)
def test_results_do_not_depend_on_the_order_of_warps(whole_run, emulator, order, streams):
    """Errors are printed to two digits, and at 1e-7 any change of rounding shows in those."""
    first, forward = whole_run
    gpu = emulator(first.arch, cards=CARDS[first.arch], races=False, order=order, streams=streams)
    run = check(gpu=gpu)
    run.assert_passed()
    assert run.out == forward.out


def test_tolerances_leave_room_for_a_card_s_rounding(whole_run, emulator):
    first, accurate = whole_run
    gpu = emulator(first.arch, cards=CARDS[first.arch], races=False, rounding="rough")
    run = check(gpu=gpu)
    run.assert_passed()
    changed = "\n".join(set(run.out.splitlines()) - set(accurate.out.splitlines()))
    assert all(case in changed for case in (" add_norm/", " project/F16", " project/F32"))
    errors = re.findall(r"^ok +(\S+) of (\S+) +(\S+)$", run.out, re.M)
    assert len(errors) == len(run.passed)
    assert [name for error, limit, name in errors if float(error) > 0.7 * float(limit)] == []
