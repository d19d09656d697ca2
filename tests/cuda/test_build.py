"""The rules that compile CUDA, and `make gpu-check`."""

import os
import shutil
import subprocess

import pytest

from tests.cuda.running import MOECTL
from tests.probe import ROOT
from tests.scripts.mock_cuda import fake

# 1024 threads leave each 64 registers.
HUNGRY_KERNEL = """
__global__ void __launch_bounds__(1024) hungry(volatile float *values)
{
    constexpr int COUNT = %d;
    float kept[COUNT];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        kept[i] = values[0];
#pragma unroll
    for (int i = 0; i < COUNT; i++)
        values[1] = kept[i];
}
"""

NVCC = shutil.which(os.environ.get("NVCC", "nvcc"))

needs_nvcc = pytest.mark.skipif(not NVCC, reason="there is no nvcc")


def make(*arguments, env=os.environ):
    alone = {key: value for key, value in env.items() if not key.startswith(("MAKE", "MFLAGS"))}
    command = ["make", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=alone, capture_output=True, text=True, check=False)


@needs_nvcc
@pytest.mark.parametrize(
    ("values", "release", "builds"),
    [(16, "$(TESTED_NVCC)", True), (100, "$(TESTED_NVCC)", False), (100, "V99.1.2", True)],
    ids=["no-spill", "tested-release", "other-release"],
)
def test_a_register_spill_fails_only_the_tested_release(tmp_path, values, release, builds):
    nvcc = fake(
        tmp_path / "nvcc",
        f'[ "$2" != --version ] || exec echo "release, $1"; shift; exec {NVCC} "$@"',
    )
    (tmp_path / "hungry.cu").write_text(HUNGRY_KERNEL % values)
    (tmp_path / "rule.mk").write_text(f"$(eval $(call cuda_rule,{tmp_path},{tmp_path},75))\n")
    done = make(
        "-f", "Makefile", "-f", tmp_path / "rule.mk", tmp_path / "hungry.o", f"BUILD={tmp_path}",
        f"NVCC={nvcc} {release}", "WERROR=-Werror", "MACHINE=x86_64",
    )  # fmt: skip
    assert (done.returncode == 0, (tmp_path / "hungry.o").exists()) == (builds, builds), done.stderr
    assert ("spill" in done.stderr) == (values == 100)


@pytest.mark.parametrize(
    ("compiler", "strict"),
    [("cc (Debian 12.2.0-14) 12.2.0", True), ("cc (Ubuntu 13.3.0-6ubuntu2~24.04) 13.3.0", False)],
)
def test_warnings_fail_only_the_tested_c_compiler(tmp_path, compiler, strict):
    cc = fake(tmp_path / "cc", f"echo '{compiler}'")
    done = make("-n", f"BUILD={tmp_path}", f"CC={cc}", tmp_path / "obj/kernels/gpu.o")
    assert "-Wall" in done.stdout
    assert ("-Werror" in done.stdout) == strict


def test_a_toolkit_that_is_too_old_is_named(tmp_path):
    nvcc = fake(tmp_path / "nvcc", "printf 'sm_%s\\n' 75 80 86 89 90")
    done = make("cuda", f"BUILD={tmp_path}", f"NVCC={nvcc}", "CUDA_ARCHS=86 120")
    assert done.returncode != 0
    assert f"{nvcc} cannot compile for sm_120" in done.stderr


@needs_nvcc
def test_builds_for_the_present_card_only(tmp_path):
    fake(tmp_path / "nvidia-smi", "echo 8.9")
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = make("-n", "gpu-check-build", f"BUILD={tmp_path}", f"MOECTL={MOECTL}", env=env)
    assert {word for word in done.stdout.split() if word.startswith("arch=")} == {
        "arch=compute_89,code=sm_89",
        "arch=compute_89,code=compute_89",
    }


def test_every_part_runs_though_one_fails(tmp_path):
    moectl = fake(tmp_path / "moectl", 'shift 5; echo "ran $*"; test "$*" != --large')
    sanitizer = fake(
        tmp_path / "sanitizer", 'echo "under $2"; until [ "$1" = 1 ]; do shift; done; shift; "$@"'
    )
    done = make(
        "-s", "gpu-check", f"MOECTL={moectl}", "BACKEND=any", f"COMPUTE_SANITIZER={sanitizer}"
    )
    assert done.returncode != 0
    said = done.stdout.splitlines()
    tools = ("memcheck", "racecheck", "synccheck")
    assert [line for line in said if line.startswith("under")] == [f"under {t}" for t in tools]
    assert [*said[:2], *said[-2:]] == ["ran ", "ran --large", "ran --time", "ran --stand-in"]


def test_a_part_that_hangs_is_ended(tmp_path):
    moectl = fake(tmp_path / "moectl", 'shift 5; echo "ran $*"; test -n "$*" || exec sleep 600')
    done = make(
        "-s", "gpu-check", f"MOECTL={moectl}", "BACKEND=any", "COMPUTE_SANITIZER=", "PART_SECONDS=1"
    )
    assert "gpu-check-small] Error 124" in done.stderr
    assert done.stdout.endswith("ran --stand-in\n")


def test_names_all_that_is_missing_before_it_builds(tmp_path):
    fake(tmp_path / "nvidia-smi", "echo No devices were found; exit 6")
    fake(tmp_path / "pkg-config", 'test "$2" != hwloc')
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    done = make("-s", "gpu-check", f"BUILD={tmp_path}/build", "NVCC=", env=env)
    assert done.returncode != 0
    lacking = {line.split()[0] for line in done.stderr.splitlines() if line.startswith("  ")}
    assert {"nvcc,", "GPU", "hwloc"} <= lacking
    assert "jansson" not in lacking
    assert not (tmp_path / "build").exists()


def test_a_part_runs_on_the_emulator(emulator):
    gpu = emulator()
    done = make(
        "gpu-check-small", "gpu-check-memcheck", f"MOECTL={MOECTL}", f"BACKEND={gpu.library}",
        "CHECK_FLAGS=--only add_norm/7/", "COMPUTE_SANITIZER=", env=gpu.environment,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert "\n1 passed, 0 failed\n" in done.stdout
    assert "compute-sanitizer is not installed" in done.stdout
