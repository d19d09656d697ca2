"""How the GPU directives and CUDA's variables reach an engine, and what it logs and locks."""

import os
import re
import shutil
import signal

import pytest

from t.gpu import cards_used, on, says
from t.harness import MODULE, is_running, read_proc, serving, wait_for
from t.jobs import HELLO, QUICK, frozen, health, locked_bytes, mapped_bytes
from tests.needs import as_root

SMALL = "context 256; batch 8;"
THREE = ["gtx1660ti", "rtx2060", "t4"]  # CUDA counts these from the other end


@pytest.fixture
def model(standin):
    return standin(say=HELLO, **QUICK)


def test_the_library_beside_the_module_is_loaded_by_the_engine_alone(
    nginx, emulator, model, tmp_path
):
    """Root's workers cannot enter this folder."""
    gpu = emulator()
    shutil.copy(gpu.library, tmp_path)
    config = serving(model, f"devices auto; {SMALL}", main=gpu.nginx_env)
    server = nginx(config.replace(str(MODULE), shutil.copy(MODULE, tmp_path)))
    assert says(server) == "Hello there"

    engine = server.engine_pid()
    assert cards_used(gpu, engine) == [0]
    everyone = [server.pid, *server.children()]
    assert [pid for pid in everyone if "libmoe_cuda" in read_proc(pid, "maps")] == [engine]
    notices = "\n".join(line for line in server.log().splitlines() if "[notice]" in line)
    assert re.search("plan: qwen3 on 1 GPU.*GTX 1660 Ti.*passed the self-test", notices, re.S)


def test_a_relative_backend_a_named_device_and_an_env_after_the_http_block(nginx, emulator, model):
    gpu = emulator(cards=THREE)
    config = serving(model, f"backend gpu/cuda.so; devices 2; {SMALL}") + gpu.nginx_env
    server = nginx(config, start=False)
    (server.prefix / "gpu").mkdir()
    (server.prefix / "gpu/cuda.so").symlink_to(gpu.library)
    server.start()
    assert says(server) == "Hello there"
    assert cards_used(gpu, server.engine_pid()) == [2]


def test_devices_none_looks_at_no_card(nginx, emulator, model):
    gpu = emulator()
    assert says(nginx(on(gpu, model, f"devices none; {SMALL}"))) == "Hello there"
    assert gpu.report().pids == []


@pytest.mark.parametrize(("directive", "card"), [("", 1), ("env CUDA_VISIBLE_DEVICES=2;", 0)])
def test_cuda_visible_devices_holds_also_for_a_new_binary(nginx, emulator, model, directive, card):
    gpu = emulator(cards=THREE)
    server = nginx(on(gpu, model, SMALL, main=directive), start=False)
    server.environment |= {"CUDA_VISIBLE_DEVICES": "1"}
    server.start()
    server.wait_healthy()
    assert cards_used(gpu, server.engine_pid()) == [card]

    old = server.upgrade()
    os.kill(old, signal.SIGQUIT)
    wait_for(lambda: not is_running(old), "the old master to leave")
    assert says(server) == "Hello there"
    assert cards_used(gpu, server.engine_pid()) == [card]


def test_gpu_memory_bounds_what_is_taken(nginx, emulator, model):
    gpu = emulator()
    server = nginx(on(gpu, model, "gpu_memory 300m;"))
    assert says(server) == "Hello there"
    assert 200 << 20 < gpu.report().peak_bytes[0] <= 300 << 20


@pytest.fixture(scope="module")
def folder(workshop):
    """A checkpoint with a vision tower and an MTP head: its file, and its tensors' sizes."""
    sizes = {name: 4 * w.size for name, w in workshop.model("qwen35moe-2").weights.items()}
    return workshop.folder("qwen35moe-2"), sizes


@as_root
@pytest.mark.parametrize(
    ("settings", "read_by_cpu"),
    [
        ("devices none; speculate off;", r"^(?!model\.visual|mtp)"),
        ("cpu_experts all; speculate ngram;", r"^model.*(\.experts\.|embed_tokens)"),
        ("cpu_experts all;", r"\.experts\.|embed_tokens"),
        ("cpu_experts 0;", r"embed_tokens"),
    ],
    ids=["cpu", "hybrid", "hybrid-mtp", "gpu"],
)
@pytest.mark.usefixtures("small_pages")
def test_only_what_the_cpu_reads_stays_locked(nginx, emulator, folder, settings, read_by_cpu):
    path, sizes = folder
    server = nginx(on(emulator(), path, f"mlock on; {SMALL} {settings}"))
    wanted = [size for name, size in sizes.items() if re.search(read_by_cpu, name)]
    # Small tensors are copied at load, and a range is rounded out to pages.
    least = sum(size for size in wanted if size > 16384)
    most = sum(wanted) + 2 * os.sysconf("SC_PAGESIZE") * len(wanted)

    engine = server.engine_pid()
    assert least <= locked_bytes(engine, path) <= most < 0.9 * sum(sizes.values())
    if "devices none" not in settings:
        assert mapped_bytes(engine, path) < most + 0.05 * sum(sizes.values())


@pytest.mark.slow
@pytest.mark.usefixtures("small_pages")
def test_loading_progress_covers_the_upload(nginx, emulator, standin):
    model = standin(shape="35b-a3b", layers=1, hollow=True)
    server = nginx(on(emulator(), model, f"cpu_experts 0; {SMALL}"), wait=False)
    engine = server.engine_pid()

    def uploading():
        with frozen(engine):
            entry = health(server)
            assert entry["status"] == "loading"
            # The embedding, a third of the file, is all that stays in RAM, and is read last.
            return entry["percent"] > 10 and locked_bytes(engine, model) < 2**24

    wait_for(uploading, "progress")
    server.wait_healthy()
