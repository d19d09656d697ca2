"""Running moectl under the sanitizers."""

import subprocess
from pathlib import Path
from typing import Any

from tests.probe import BUILD

MOECTL = BUILD / "asan/moectl"


def moectl(*args: str | Path, **options: Any) -> subprocess.CompletedProcess[str]:
    return subprocess.run([MOECTL, *args], capture_output=True, text=True, timeout=60, **options)


def convert(folder: Path, *args: str) -> Path:
    path = folder.with_suffix(".gguf")
    result = moectl("convert", folder, path, *args)
    assert (result.returncode, result.stderr) == (0, "")
    return path
