"""One locked copy of the weights, and files that change under a server."""

import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from t.harness import asan_library, configuration, is_running, read_proc, serving, wait_for
from t.jobs import (
    CHAT,
    ENDLESS_DECODE,
    HELLO,
    NARROW,
    QUICK,
    ROOMY,
    WIDE,
    answer,
    chat,
    error,
    frozen,
    health,
    kill_engine,
    locked_bytes,
    mapped_bytes,
    stream,
    wait_asleep,
)
from tests.files.samples import make_folder
from tests.needs import IS_ROOT, as_root

pytestmark = pytest.mark.usefixtures("small_pages")

LIMIT = 65536


@pytest.fixture
def copy(standin, tmp_path):
    return Path(shutil.copy(standin(say=HELLO, **QUICK), tmp_path / "model.gguf"))


def evict(path):
    """Drops from the page cache whatever no process has mapped."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def disk_reads(pid):
    return int(re.findall(r"^read_bytes: (\d+)", read_proc(pid, "io"), re.M)[0])


def engines(server):
    return {pid for pid, title in server.children().items() if "moe engine" in title}


@as_root
def test_one_locked_copy_for_all_workers_engines_and_generations(nginx, copy):
    size = copy.stat().st_size
    settings = "context 256k; mlock on; engines 2;"
    server = nginx(serving(copy, settings, workers=4, listen=NARROW), start=False)
    server.start(["prlimit", f"--memlock={LIMIT}"])
    server.wait_healthy()
    old = engines(server)

    endless = {**WIDE, **ENDLESS_DECODE}
    with stream(server, endless), stream(server, endless):
        server.reload()
        wait_for(lambda: len(engines(server)) == 2, "the new engines")
        every = old | engines(server)
        wait_for(lambda: all(locked_bytes(pid, copy) >= size for pid in every), "four locks")
        assert all("Uid:\t0" not in read_proc(pid, "status") for pid in every)

        def one_copy():
            family = [server.pid, *server.children()]
            return 0.95 < sum(mapped_bytes(pid, copy, "Pss") for pid in family) / size < 1.05

        wait_for(lambda: len(server.children()) <= 10, "the idle old workers to leave")
        wait_for(lambda: not old - server.children().keys() and one_copy(), "the shares to add up")
        workers = [pid for pid, title in server.children().items() if title.endswith("process")]
        assert [mapped_bytes(pid, copy) for pid in workers] == [0] * 4


@pytest.mark.parametrize("mlock", ["on", "off"])
def test_a_reload_reads_nothing_from_the_disk(nginx, copy, mlock):
    """The page cache is emptied between two engines; without a lock, that shows."""
    server = nginx(serving(copy, f"context 256k; mlock {mlock};", workers=4, listen=NARROW))
    old = server.engine_pid()
    with stream(server, {**WIDE, **ENDLESS_DECODE}) as received:
        server.reload()
        wait_for(lambda: health(server)["status"] == "waiting", "the new engine to wait")
        new = server.engine_pid()
        with frozen(new):
            received.close()
            server.expect_log(f"worker process {old} exited on signal 9")
            os.kill(old, signal.SIGKILL)
            wait_for(lambda: not is_running(old), "the old engine to go")
            evict(copy)
    assert answer(server) == "Hello there"

    share = disk_reads(new) / copy.stat().st_size
    if mlock == "off" and share == 0:
        pytest.skip("the temporary folder is not on a disk")
    assert share == 0 if mlock == "on" else share > 0.5


def unprivileged(limit):
    drop = ["setpriv", "--bounding-set=-ipc_lock"] if IS_ROOT else []
    return ["prlimit", f"--memlock={limit}", *drop]


def test_where_locking_is_not_permitted_the_settings_are_named(nginx, copy):
    def check(text):
        needed, limit = re.findall(r"cannot lock (\d+) KiB.* is (\d+) KiB", text)[0]
        assert int(needed) == pytest.approx(copy.stat().st_size / 1024, abs=4)
        assert int(limit) == LIMIT // 1024
        for setting in ("LimitMEMLOCK=infinity", "- memlock unlimited", "--cap-add IPC_LOCK"):
            assert setting in text

    server = nginx(serving(copy, "context 1k; mlock on;"), start=False)
    result = server.command("-t", wrapper=unprivileged(LIMIT))
    assert result.returncode == 1
    check(result.stderr)

    server.configure(serving(copy, "context 1k;"))
    check(server.start(unprivileged(LIMIT)))
    assert answer(server) == "Hello there"
    check(server.wait_log(r"\[warn\].*cannot lock.*")[0])
    assert "mlock auto," in server.wait_log(r"plan: .* threads .*")[0]


def test_the_limit_must_hold_all_models_together(nginx, copy):
    if asan_library():
        pytest.skip("under ASan, munlock() does nothing")
    other = shutil.copy(copy, copy.with_name("other.gguf"))
    second = f"moe_model other {{ file {other}; context 1k; devices none; mlock on; }}"
    server = nginx(serving(copy, "context 1k; mlock on;", http=second), start=False)
    size = copy.stat().st_size
    room_for_one = unprivileged(size + LIMIT)
    assert 'model "other": cannot lock' in server.command("-t", wrapper=room_for_one).stderr

    server.configure(serving(copy, "context 1k; mlock on;"))
    server.start(room_for_one)
    server.wait_healthy()
    assert locked_bytes(server.engine_pid(), copy) >= size

    server.reload()
    server.wait_healthy()
    assert locked_bytes(server.engine_pid(), copy) >= size


def overwrite(path):
    """Finite weights of the same size, which would give another answer and no error."""
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 2)
        file.write(bytes(path.stat().st_size // 2))


DAMAGE = {"truncated": lambda path: os.truncate(path, 0), "rewritten": overwrite}


@pytest.mark.parametrize("how", DAMAGE)
def test_a_file_that_changes_is_reported_until_a_reload(nginx, standin, copy, how):
    server = nginx(serving(copy, ROOMY, workers=4, listen=NARROW))
    engine = server.engine_pid()
    cause = f"{copy}: the file was {how} while in use"

    with stream(server, {**WIDE, **ENDLESS_DECODE}) as stalled:
        wait_asleep(engine)
        DAMAGE[how](copy)
        assert health(server)["status"] == "failed"
        assert cause in health(server)["cause"]
        assert cause in error(server.http.post(CHAT, json=chat()), 503)["message"]
        for route in ("props", "models", "status"):
            assert server.http.get(f"/v1/{route}").status_code == 200
        tokenized = server.http.post("/v1/tokenize", json={"content": "Hi"})
        assert cause in error(tokenized, 503)["message"]
        assert cause in list(stalled)[-1]["error"]["message"]
    assert server.engine_pid() == engine

    kill_engine(server)
    server.wait_log(rf"\[error\] {server.engine_pid()}#.*{re.escape(cause)}")

    shutil.copy(standin(say=["Mended"], **QUICK), copy)
    server.reload()
    assert answer(server) == "Mended"


@pytest.mark.parametrize("how", DAMAGE)
def test_a_file_that_changes_in_the_middle_of_a_step(nginx, standin, copy, how):
    """A truncation may kill the engine, but only once."""
    server = nginx(serving(copy, ROOMY, workers=4))
    engine = server.engine_pid()
    server.expect_log(f"worker process {engine} exited on signal 7|Sanitizer")
    request = {**ENDLESS_DECODE, "temperature": 0, "logprobs": 1}

    with stream(server, request) as received:
        chunks = [next(received)]
        DAMAGE[how](copy)
        *chunks, last = *chunks, *received
    assert f"the file was {how}" in last["error"]["message"]
    server.wait_log(f'moe model "test": .*the file was {how}')
    assert server.log().count("exited on signal") <= (how == "truncated")

    shutil.copy(standin(say=HELLO, **QUICK), copy)
    server.reload()
    with stream(server, request) as received:
        for chunk in chunks:
            assert chunk["choices"] == next(received)["choices"]


def test_any_shard_of_a_folder_is_watched(nginx, tmp_path):
    folder = make_folder(tmp_path / "model", shards=2)
    server = nginx(serving(folder, "context 64;", workers=4))
    shard = folder / "model-00002-of-00002.safetensors"
    overwrite(shard)
    assert f"{shard}: the file was rewritten" in health(server)["cause"]


def test_a_file_renamed_over_the_model_changes_nothing_until_a_reload(nginx, standin, copy):
    server = nginx(serving(copy, "context 1k;"))
    os.rename(shutil.copy(standin(say=["Second"], **QUICK), copy.with_name("new")), copy)
    kill_engine(server)
    assert answer(server) == "Hello there"
    server.reload()
    assert answer(server) == "Second"


def test_one_path_in_two_servers_is_one_engine(nginx, copy):
    location = f"location /v1/ {{ moe_pass {copy}; }}"
    other = f"server {{ listen 127.0.0.1:@PORT@; server_name other; {location} }}"
    server = nginx(configuration(location, other, workers=4, listen="default_server"))
    for host in ("first", "other"):
        assert "Hello there" in server.http.post(CHAT, json=chat(), headers={"Host": host}).text
    assert len(engines(server)) == 1
    assert read_proc(server.pid, "maps").count(str(copy)) == 1
