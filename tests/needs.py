"""What some tests need of the machine. Those that lack it skip, and say what it is."""

import os
from pathlib import Path

import pytest

_PURPOSES = {
    "MOE_REAL_MODEL": "the folder of SmolLM2-135M-Instruct",
    "MOE_GPT2_TOKENIZER": "GPT-2's tokenizer.json",
    "MOE_LLAMA_CPP": "a folder of llama.cpp's binaries",
    "MOE_SHARED": "a folder that holds templates/ and reference/configs/",
}

IS_ROOT = os.geteuid() == 0
as_root = pytest.mark.skipif(
    not IS_ROOT, reason="only root has unprivileged workers, and can lock beyond its limit"
)


def named(variable: str) -> Path:
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name {_PURPOSES[variable]}")
    return Path(os.environ[variable])


def published_template(name: str) -> Path:
    return named("MOE_SHARED") / "templates" / f"{name}.jinja"
