"""Each processor gets the kernels that it can run. tests/agreement/ runs models on all of them."""

import re

import pytest

from tests.agreement.programs import PROBE, run
from tests.probe import BUILD
from tests.processors.tiers import ARM_CORES, NATIVE, on_arm, require_build


def test_the_engine_finds_the_tiers_that_the_kernel_reports():
    assert run(PROBE, "--tiers").split() == NATIVE


@pytest.mark.slow
@pytest.mark.parametrize("program", ["kernels", "cpu_threads"])
def test_vnni_tiers_through_simde(program):
    require_build("simulated")
    assert run(BUILD / "simulated/tests/probes/logits", "--tiers").split()[2:] == [
        "avxvnni",
        "avx512",
    ]
    assert "[       OK ]" in run(BUILD / f"simulated/tests/{program}_test")


@pytest.mark.slow
def test_avxvnni_needs_no_avx512():
    """Its instructions have a twin in AVX-512's encoding, which would pass where both exist."""
    require_build("simulated")
    listing = run("objdump", "--disassemble", *(BUILD / "obj/kernels/cpu/avxvnni").glob("*.o"))
    first_bytes = re.findall(r"^ *\w+:\t(\w\w) [^\t]*\t(?:\{vex\} )?(v\w+)", listing, re.MULTILINE)
    assert {byte for byte, name in first_bytes if name.startswith("vpdp")} == {"c4"}
    assert "62" not in {byte for byte, _ in first_bytes}


@pytest.mark.slow
def test_older_x86_cores():
    """Only Nehalem computes: what AVX2 gets right on a processor, qemu 7.2 does not."""
    require_build("simulated")
    haswell, nehalem = (["qemu-x86_64", "-cpu", core] for core in ("Haswell", "Nehalem"))
    assert run(*haswell, PROBE, "--tiers").split() == ["plain", "avx2"]
    assert run(*nehalem, PROBE, "--tiers").split() == ["plain"]
    assert "[       OK ]" in run(*nehalem, BUILD / "tests/cpu_threads_test")


@pytest.mark.slow
@pytest.mark.parametrize("best", ARM_CORES)
def test_arm_cores(best):
    require_build("aarch64")
    tiers = list(ARM_CORES)
    assert (
        run(*on_arm(best, "tests/probes/logits"), "--tiers").split()
        == (tiers[: tiers.index(best) + 1])
    )
    assert "[       OK ]" in run(*on_arm(best, "tests/cpu_threads_test"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "program",
    ["kernels", "forward", "sampler", "request", "reply", "calls", "keys", "tokenizer_threads"],
)
def test_c_tests_on_arm(program):
    require_build("aarch64")
    assert "[       OK ]" in run(*on_arm("i8mm", f"tests/{program}_test"))
