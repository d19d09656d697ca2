"""Runs the programs of tests/probes/ that answer each line of input with a line of output."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / os.environ.get("MOE_BUILD", "build")


class ProbeError(Exception):
    """The probe refused its input cleanly, with this message."""


def ask(name: str, args: Iterable[object], lines: list[str], sanitized: bool = True) -> list[str]:
    program = BUILD / ("asan" if sanitized else "") / "tests/probes" / name
    result = subprocess.run(
        [program, *map(str, args)],
        input="".join(f"{line}\n" for line in lines).encode(),
        capture_output=True,
        timeout=300,
        check=False,
    )
    said = result.stderr.decode(errors="replace")
    if result.returncode == 1 and said.count("\n") == 1 and "runtime error" not in said:
        raise ProbeError(said)
    assert (result.returncode, said) == (0, "")
    answers = result.stdout.decode().split("\n")[:-1]
    assert len(answers) == len(lines)
    return answers
