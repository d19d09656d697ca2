"""`make run` and `make stop`, from the hub to a streamed answer."""

import os
import re
import socket
import subprocess

import httpx
import pytest

from scripts.serve import FALLBACK_MODEL
from t.harness import free_port
from tests.models.standin import write_gguf
from tests.scripts.mock_cuda import fake, nvidia_smi, toolkit
from tests.scripts.printed import streamed_answer


def test_fallback_restart_and_stop(make, hub, tmp_path):
    remote = write_gguf(tmp_path / "remote.gguf", say=["From", " afar"])
    local = write_gguf(tmp_path / 'it\'s a "model".gguf', say=["From", " here"])
    hub.repositories[FALLBACK_MODEL] = {"m.gguf": remote.read_bytes()}
    port = free_port()

    first = make("run", f"PORT={port}")
    assert f"Using {FALLBACK_MODEL} instead" in first.stderr
    assert streamed_answer(first) == "From afar"
    assert re.search("^  plan: .*CPU", first.stdout, re.M)
    assert streamed_answer(make("run", f"PORT={port}", f"MODEL={local}")) == "From here"

    # Workers must be able to write a body that spills to disk.
    url = f"http://127.0.0.1:{port}/v1/tokenize"
    assert httpx.post(url, json={"content": "a", "unknown": "x" * 2**20}).status_code == 200

    assert make("stop").stdout == "Stopped.\n"
    with pytest.raises(httpx.ConnectError):
        httpx.get(url)
    assert make("stop").stdout == "Not running.\n"


def test_failures_say_why(make, tmp_path):
    (tmp_path / "foreign.gguf").write_text("This is no model. " * 10)
    result = make("run", f"PORT={free_port()}", f"MODEL={tmp_path}/foreign.gguf")
    assert result.returncode
    assert "nginx did not start" in result.stderr
    assert "foreign.gguf" in result.stderr

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = make("run", f"PORT={port}", f"MODEL={write_gguf(tmp_path / 'm.gguf')}")
    assert f"port {port} is in use" in result.stderr


def test_a_card_without_a_compiler_starts_nothing(make, tmp_path, monkeypatch):
    fake(tmp_path / "bin/nvidia-smi", nvidia_smi("580.65.06", ["7.5, GeForce GTX 1660 Ti"]))
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    model = write_gguf(tmp_path / "m.gguf")
    result = make("run", f"PORT={free_port()}", f"MODEL={model}", "NVCC=/missing/nvcc", gpu="")
    assert result.returncode
    assert "no usable nvcc.\n  /missing/nvcc: it does not run" in result.stderr
    assert make("stop").stdout == "Not running.\n"


def test_the_back_end_is_built_for_the_cards(make, tmp_path, monkeypatch):
    fake(tmp_path / "bin/nvidia-smi", nvidia_smi("580.65.06", ["8.9, B", "8.6, A"]))
    fake(tmp_path / "bin/dpkg-query", "echo installed")
    recorder = fake(tmp_path / "bin/make-again", 'printf "[%s]" "$@"; exit 1')
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    nvcc = toolkit(tmp_path / "a toolkit", "13.0")
    result = make("run", f"NVCC={nvcc}", "CUDA_ARCHS=75 86 89 90", f"MAKE={recorder}", gpu="")
    assert result.stdout.endswith(f"[cuda][NVCC={nvcc}][CUDA_ARCHS=86 89]")


def test_stop_leaves_alone_a_process_that_a_stale_pid_file_names(make, tmp_path):
    (tmp_path / "a prefix").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        (tmp_path / "a prefix/nginx.pid").write_text(str(other.pid))
        assert make("stop").stdout == "Not running.\n"
        assert other.poll() is None
