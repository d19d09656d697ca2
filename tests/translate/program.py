"""Running `moectl translate`, and reading what it prints."""

import re
import subprocess
from pathlib import Path
from typing import Any

from tests.probe import BUILD

MOECTL = BUILD / "asan/moectl"

# Commands that people have published for the 35B, as they stand there.
PUBLISHED = {
    "small-card": "--n-cpu-moe 36 --n-gpu-layers 36 --ctx-size 131072 --parallel 1 "
    "--cache-type-k q4_0 --cache-type-v q4_0 --threads 6 --threads-batch 12 --flash-attn on "
    "--ubatch-size 1024 --no-mmap --mlock",
    "two-cards": "--cpu-moe --no-kv-offload --cache-type-k q8_0 --cache-type-v q8_0 "
    "--ctx-size 90112 --flash-attn on --n-gpu-layers 99 --split-mode layer --tensor-split 1,1",
    "long-dashes": "-m model.gguf —device CUDA0 —jinja —no-mmproj-offload —reasoning off "
    "—parallel 2 —n-cpu-moe 28 -sm layer -ngl 99 -fa 1 -ub 512 -b 512 -ctk q8_0 -ctv q8_0 "
    "—no-mmap —mmproj mmproj-f16.gguf —host 0.0.0.0 —port 8002",
}


def run(
    *arguments: str | Path, keep: bool = False, program: Path = MOECTL, **options: Any
) -> subprocess.CompletedProcess[str]:
    line = [program, "translate", *["--keep-placement"] * keep, "--", *arguments]
    options.setdefault("input", "")
    return subprocess.run(
        line, capture_output=True, encoding="utf-8", errors="surrogateescape", **options
    )


def translate(*arguments: str | Path, **options: Any) -> str:
    done = run(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout


def model_block(text: str) -> list[str]:
    """Its directives other than `file`, with those that are comments."""
    block = text.partition("\n    moe_model ")[2].partition("\n    }\n")[0]
    return re.findall(r"(?m)^ {8}((?:# )?(?!file )[a-z_]+ .*);", block)


def notes(text: str) -> dict[str, dict[str, str]]:
    """Under each heading, the reason for each subject."""
    head = text.partition("\n\n")[0].replace("\n#       ", " ")
    sections = (section.partition(":\n") for section in head.split("\n#\n# ")[1:])
    return {title: dict(re.findall(r"#   (.*?): (.*)", body)) for title, _, body in sections}


def switched_on(text: str) -> str:
    """With the placement's comments made directives, as they say."""
    for name in re.findall(r"# (\w+) .*;  # in place of the one above", text):
        text = re.sub(rf"(?m)^ {{8}}{name} .*\n", "", text)
    return re.sub(r"(?m)^( {8})# ([a-z_]+ .*;)(  # in place of the one above)?$", r"\1\2", text)
