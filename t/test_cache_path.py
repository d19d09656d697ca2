"""Saved prompts on disk, and the folder that holds them."""

import os
import re
import shutil
import signal
import stat
import subprocess
import time

import pytest

from t.cache import ATTENTION_ONLY, HYBRID, WORKER, Witness, caching, opening
from t.harness import configuration, wait_for
from t.jobs import CHAT, HELLO, QUICK, chat, content, end, restart
from tests.needs import as_root

ON_DISK = "cache_path cache;"


def entries(server):
    return [path for path in (server.prefix / "cache").glob("*/**/*") if path.is_file()]


def owner_and_mode(path):
    return path.stat().st_uid, stat.S_IMODE(path.stat().st_mode)


def wait_written(witness):
    def settled():
        before = witness.metric("cache_written_bytes_total")
        time.sleep(1)
        return before and before == witness.metric("cache_written_bytes_total")

    wait_for(settled, "the entries to be written")


@pytest.mark.parametrize(
    ("kind", "how"),
    [
        (HYBRID, signal.SIGQUIT),
        pytest.param(HYBRID, signal.SIGTERM, marks=pytest.mark.slow),
        (HYBRID, signal.SIGKILL),
        pytest.param(ATTENTION_ONLY, signal.SIGQUIT, marks=pytest.mark.slow),
    ],
    ids=["quit", "term", "kill", "attention-only"],
)
def test_a_turn_after_a_restart(nginx, standin, kind, how):
    witness = Witness(nginx(caching(standin(**kind), ON_DISK)))
    first = witness.ask(opening("restarted"))
    if how == signal.SIGKILL:
        wait_written(witness)
    restart(witness.server, how)

    second = witness.ask(first.then("more"))
    assert second.status == "disk"
    second.check_frugal()
    assert witness.metric("cache_disk_bytes") > 0
    assert {owner_and_mode(path) for path in entries(witness.server)} == {(WORKER, 0o600)}

    restart(witness.server, config=caching(standin(**kind), "cache_size 0;"))
    second.check_same_reply(witness.ask(second.messages))


@pytest.mark.parametrize("event", ["reload", "restart"])
def test_a_prompt_too_long_for_ram_goes_to_the_disk_at_once(nginx, standin, event):
    witness = Witness(nginx(caching(standin(**HYBRID), f"{ON_DISK} cache_size 2m;")))
    first = witness.ask(opening("too long", 2500))
    if event == "reload":
        witness.server.reload()
    else:
        restart(witness.server)
    witness.ask(first.then("more")).check_frugal()


def test_a_stop_saves_what_an_earlier_engine_left_in_ram(nginx, standin):
    witness = Witness(nginx(caching(standin(**HYBRID), ON_DISK)))
    first = witness.ask(opening("handed down"))
    old = witness.server.engine_pid()
    witness.server.reload()
    wait_for(lambda: old not in witness.server.children(), "the old engine to leave")
    witness.server.wait_healthy()
    restart(witness.server)
    witness.ask(first.then("more")).check_frugal()


@pytest.mark.slow
def test_a_stop_waits_for_a_slow_disk(nginx, standin, tmp_path):
    source = "int sleep(unsigned); int fdatasync(int fd) { return sleep(2); }"
    compiler = ["cc", "-w", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "slow.so"]
    subprocess.run(compiler, input=source, text=True, check=True)
    server = nginx(caching(standin(**HYBRID), f"{ON_DISK} drain_timeout 0;"), start=False)
    usual = dict(server.environment)
    server.environment["LD_PRELOAD"] = f"{usual.get('LD_PRELOAD', '')} {tmp_path}/slow.so"
    restart(server)

    witness = Witness(server)
    turns = [witness.ask(opening(number, system=number)) for number in range(3)]
    began = time.monotonic()
    end(server)
    assert "does not stop" not in server.log()
    assert time.monotonic() - began > 11, "an engine that writes nothing has that long too"

    server.environment = usual
    restart(server)
    for turn in turns:
        witness.ask(turn.then("more")).check_frugal()


def flip_a_byte(data):
    middle = len(data) // 2
    return data[:middle] + bytes([data[middle] ^ 0x40]) + data[middle + 1 :]


@pytest.mark.parametrize(
    "damage",
    [flip_a_byte, lambda data: data[: len(data) // 2], lambda data: bytes(len(data))],
    ids=["flipped", "cut", "zeroed"],
)
def test_damaged_entries_only_cost_time(nginx, standin, damage):
    witness = Witness(nginx(caching(standin(**HYBRID), ON_DISK)))
    first = witness.ask(opening("damaged"))
    end(witness.server)
    damaged = [path for path in entries(witness.server) if path.stat().st_size]
    assert damaged
    for path in damaged:
        path.write_bytes(damage(path.read_bytes()))
    restart(witness.server)

    again = witness.ask(first.messages)
    assert again.cached == 0
    again.check_same_reply(first)
    witness.server.wait_log(r"\[warn\].*(damaged|dropped)")
    witness.ask(again.then("more")).check_frugal()


@pytest.mark.parametrize("event", ["reload", "restart"])
@pytest.mark.parametrize("change", ["weights", "kv_cache"])
def test_another_model_or_kv_type_reuses_nothing(nginx, standin, tmp_path, change, event):
    model = shutil.copy(standin(**HYBRID), tmp_path / "model.gguf")
    witness = Witness(nginx(caching(model, f"{ON_DISK} kv_cache f16;")))
    first = witness.ask(opening("replaced"))

    if change == "weights":
        os.rename(shutil.copy(standin(**HYBRID, seed=1), tmp_path / "new.gguf"), model)
    config = caching(model, f"{ON_DISK} kv_cache {'f16' if change == 'weights' else 'q8_0'};")
    if event == "reload":
        witness.server.reload(config)
    else:
        restart(witness.server, config=config)
    assert witness.ask(first.messages).cached == 0
    witness.ask(first.messages).check_frugal()


def test_max_size_bounds_the_folder(nginx, standin):
    witness = Witness(nginx(caching(standin(**HYBRID), "cache_path cache max_size=3m;")))
    for number in range(6):
        witness.ask(opening(number, system=number))
    end(witness.server)
    assert 1 << 20 < sum(path.stat().st_size for path in entries(witness.server)) <= 3 << 20


def test_models_and_engines_have_folders_of_their_own(nginx, standin):
    names = ["a/b", "a_b", "..", "é" * 127]
    block = f"file {standin(say=HELLO, **QUICK)}; devices none; threads 1; context 1k; {ON_DISK}"
    http = "".join(f'moe_model "{name}" {{ {block} }}' for name in names)
    http += f"moe_model two {{ {block} engines 2; }}"
    server = nginx(configuration("location /v1/ { moe_pass two; }", http))
    assert content(server.once("POST", CHAT, json=chat())) == "Hello there"

    def folders():
        return sorted(path.name for path in (server.prefix / "cache").iterdir() if path.is_dir())

    before = folders()
    assert len(before) == len(names) + 2
    assert all(re.fullmatch(r"\w[\w.-]{1,99}", name, re.ASCII) for name in before)
    restart(server)
    assert folders() == before


@pytest.fixture
def check(nginx, standin):
    """check(words) is `nginx -t` with that cache_path; check.prefix is where it looks."""
    server = nginx("", start=False)

    def run(words):
        server.configure(caching(standin(say=HELLO, **QUICK), f"cache_path {words};"))
        return server.command("-t")

    run.prefix = server.prefix
    return run


def test_a_new_folder_is_the_workers_alone(check):
    assert check("cache").returncode == 0
    assert owner_and_mode(check.prefix / "cache") == (WORKER, 0o700)


def test_a_folder_that_can_be_used_stays_as_it_is(check):
    folder = check.prefix / "cache"
    folder.mkdir()
    folder.chmod(0o1777)
    assert check(folder).returncode == 0
    assert owner_and_mode(folder) == (os.geteuid(), 0o1777)


@as_root
def test_of_roots_folders_only_an_empty_one_is_given_away(check):
    folder = check.prefix / "cache"
    folder.mkdir(0o755)
    (check.prefix / "link").symlink_to(folder)
    assert 'the user nobody cannot write to "' in check("link").stderr
    (folder / "theirs").touch()
    assert f'the user nobody cannot write to "{folder}"' in check("cache").stderr
    assert owner_and_mode(folder) == (0, 0o755)

    (folder / "theirs").unlink()
    assert check("cache").returncode == 0
    assert owner_and_mode(folder) == (WORKER, 0o700)


@as_root
def test_a_folder_that_the_workers_cannot_reach(check):
    (check.prefix / "closed").mkdir(0o700)
    result = check("closed/cache")
    assert result.returncode == 1
    assert "the user nobody cannot write to" in result.stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("missing/cache", r'cannot make the folder ".*/missing/cache": No such file'),
        ("nginx.conf", "Not a directory"),
        ("max_size=1g", "the folder comes first"),
        ("cache 1g", "is not max_size=SIZE"),
        ("", "cache_path"),
        ('""', "cache_path"),
        ("cache; cache_size 0", "saves no prompts"),
    ],
)
def test_a_cache_path_that_cannot_work(check, words, complaint):
    result = check(words)
    assert result.returncode == 1
    assert re.search(rf"{complaint}.* in .*nginx.conf:\d+", result.stderr), result.stderr
