"""A back end from another build is refused, though nobody has raised a number."""

import re
import shutil

import pytest

from t.harness import serving
from t.installing import attempt, run
from t.jobs import HELLO
from tests.probe import BUILD, ROOT

MOCK = "build/tests/mock_backend.so"
REFUSAL = r"mock_backend.so: it was built from another version of ngx_moe .* and restart nginx"


@pytest.mark.parametrize(
    ("header", "old", "new"),
    [
        ("kernels/gpu.h", "char name[96];", "char name[128];"),
        ("kernels/cuda/workspace.h", "#define MOE_CUBLAS_BYTES ", "#define MOE_CUBLAS_BYTES 2 * "),
    ],
    ids=["a-struct", "a-size"],
)
def test_a_changed_header_is_noticed(nginx, standin, tmp_path, header, old, new):
    for folder in ("kernels", "mk", "tests/plan"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    shutil.copy(ROOT / "Makefile", tmp_path)

    def check(devices):
        run("make", "BUILD=build", MOCK, cwd=tmp_path)
        settings = f"backend {tmp_path / MOCK}; devices {devices};"
        server = nginx(serving(standin(say=HELLO), settings), start=False)
        server.expect_log(r"\[emerg\]")
        return server.command("-t")

    assert "no driver here" in check("0").stderr

    text = (tmp_path / header).read_text()
    (tmp_path / header).write_text(text.replace(old, new))
    named, auto = check("0"), check("auto")
    assert (named.returncode, auto.returncode) == (1, 0)
    assert re.search(rf"\[emerg\] .*{REFUSAL}", named.stderr)
    assert re.search(rf"\[warn\] .*runs on the CPU: .*{REFUSAL}", auto.stderr)
    moectl = attempt(BUILD / "moectl", "check", "--backend", tmp_path / MOCK)
    assert re.search(REFUSAL, moectl.stderr)


@pytest.mark.skipif(not (BUILD / "cuda/75").exists(), reason="there is no nvcc")
def test_the_checksum_covers_every_c_header_that_the_back_end_reads():
    covered = run("make", "-s", "--eval=seam: ; @echo $(SEAM_HEADERS)", "seam").split()
    lists = "".join(path.read_text() for path in BUILD.glob("cuda/75/*.d"))
    read = set(re.findall(r"(?<= )(?:\./)?((?:kernels|engine)/\S+\.h)\b", lists))
    assert "kernels/backend.h" in read
    assert read <= set(covered)
