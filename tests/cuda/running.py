"""Runs `moectl check` on an emulated card and reads what it printed."""

import re
import subprocess
from dataclasses import dataclass

from tests.emulator.harness import Emulator
from tests.probe import BUILD, ROOT

MOECTL = BUILD / "moectl"

# The card for each target has tensor cores; the cases also run as on one that has none.
CARDS = {75: "rtx2060", 86: "rtx3060", 120: "rtx5060ti"}


@dataclass(frozen=True)
class Run:
    status: int
    out: str
    err: str

    @property
    def failures(self) -> list[str]:
        return re.findall(r"^FAIL +(.*)", self.out, re.M)

    @property
    def passed(self) -> list[str]:
        return re.findall(r"^ok .* (\S+)$", self.out, re.M)

    def assert_passed(self) -> None:
        assert not self.failures, "\n".join(self.failures)
        assert self.status == 0, self.err
        assert self.passed
        assert self.out.endswith(f"\n{len(self.passed)} passed, 0 failed\n")


def check(*arguments: object, gpu: Emulator | None = None) -> Run:
    backend = ["--backend", gpu.library] if gpu else []
    done = subprocess.run(
        [MOECTL, "check", *map(str, [*backend, *arguments])],
        env=gpu.environment if gpu else None,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def launched(gpu: Emulator) -> set[str]:
    """The kernels that have run, given trace=True."""
    return {event["kernel"] for event in gpu.report().of_kind("launch")}


def kernels(arch: int) -> set[str]:
    """All that nvcc compiled, but for the empty one that tells whether a card can run the rest."""
    sources = (ROOT / "kernels/cuda").glob("*.cu")
    ptx = "".join((BUILD / f"cuda/{arch}/{source.stem}.ptx").read_text() for source in sources)
    return {name for name in re.findall(r"\.entry (\w+)", ptx) if "empty_kernel" not in name}
