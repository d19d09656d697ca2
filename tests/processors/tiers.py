"""Which CPU tiers this processor has, by the kernel's word, and how to run the others."""

import platform
from pathlib import Path

import pytest

from tests.probe import BUILD

_AVX2 = {"avx2", "fma", "f16c"}
_FLAGS = {
    "plain": set(),
    "avx2": _AVX2,
    "avxvnni": _AVX2 | {"avx_vnni"},
    "avx512": _AVX2 | {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_vnni"},
    "dotprod": {"asimddp"},
    "i8mm": {"asimddp", "i8mm"},
}
_OFFERED = set(Path("/proc/cpuinfo").read_text().split())

TIERS = list(_FLAGS)
NATIVE = [tier for tier in TIERS if _FLAGS[tier] <= _OFFERED]
ARM_CORES = {"plain": "cortex-a72", "dotprod": "neoverse-n1", "i8mm": "max,sve=off,pauth=off"}


def on_arm(tier: str, program: str | Path) -> list[str | Path]:
    """On a core whose best is that tier, so that any later instruction is a fault."""
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", ARM_CORES[tier]]
    return [*qemu, BUILD / "aarch64" / program]


def command_for(tier: str, program: Path) -> list[str | Path]:
    """`program` is under BUILD."""
    if tier in NATIVE:
        return [program]
    name = program.relative_to(BUILD)
    return on_arm(tier, name) if tier in ARM_CORES else [BUILD / "simulated" / name]


def require_build(folder: str) -> None:
    if platform.machine() != "x86_64" or "avx2" not in NATIVE:
        pytest.skip("other processors are emulated only on x86-64 with AVX2")
    if (BUILD / folder / "absent").exists():
        pytest.skip((BUILD / folder / "absent").read_text().strip())


def require(tier: str) -> None:
    if tier not in NATIVE:
        require_build("aarch64" if tier in ARM_CORES else "simulated")
