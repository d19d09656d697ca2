"""Prompts that an earlier version saved on disk are still found, and still mean the same.

Each archive in stored/ is a cache_path as that version of the format left it. None may ever be made
again. For a new version, MOE_STORE=t/stored/prompts-N.tar adds one.
"""

import hashlib
import os
import shutil
import tarfile
from pathlib import Path

import pytest

from t.cache import WORKER, Witness, caching, message, words
from t.jobs import end, restart

ARCHIVES = [Path(__file__).with_name("stored") / f"prompts-{version}.tar" for version in [1]]
MODEL_DIGEST = "03e0225c7fb7c85bd9db3d7d8f376a929e36fd38066136dfad8325d2d5403485"
MODEL_TIME = 1_700_000_000
KEYS = "own secret-of-own\nmember secret-of-member cache=team\n"

# Every KV type and every kind of cache group.
CASES = {
    "f16 f16": None,
    "q8_0 fp8": "own",
    "q4_0 tbq4": "member",
    "tbqp3 tbq3": None,
}
MESSAGES = [message("user", words("stored", 70))]
REPLY = {"max_tokens": 4, "temperature": 0, "logprobs": True}


@pytest.fixture(scope="module")
def model(standin, tmp_path_factory):
    path = shutil.copy(standin(shape="narrow"), tmp_path_factory.mktemp("stored") / "model.gguf")
    assert hashlib.sha256(path.read_bytes()).hexdigest() == MODEL_DIGEST, "the stand-in has changed"
    os.utime(path, (MODEL_TIME, MODEL_TIME))
    return path


def configured(model, types, key, folder, settings):
    (folder / "keys").write_text(KEYS)
    location = f"moe_keys {folder}/keys;" if key else ""
    return caching(model, f"kv_cache {types}; {settings}", location=location)


def witness_of(server, key):
    return Witness(server, {"x-api-key": f"secret-of-{key}"} if key else {})


def store(nginx, model, folder, target):
    with tarfile.open(target, "x", format=tarfile.USTAR_FORMAT) as archive:
        for types, key in CASES.items():
            server = nginx(configured(model, types, key, folder, "cache_path cache;"))
            witness_of(server, key).ask(MESSAGES, REPLY)
            end(server)
            archive.add(server.prefix / "cache", types)


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda path: path.stem)
def unpacked(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unpacked")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder)
    return folder


@pytest.mark.parametrize(("types", "key"), CASES.items())
def test_a_stored_prompt_is_resumed(nginx, model, unpacked, tmp_path, types, key):
    server = nginx(configured(model, types, key, tmp_path, "cache_size 0;"))
    witness = witness_of(server, key)
    cold = witness.ask(MESSAGES, REPLY)

    folder = shutil.copytree(unpacked / types, server.prefix / "cache")
    for path in [folder, *folder.rglob("*")]:
        os.chown(path, WORKER, -1)
    restart(server, config=configured(model, types, key, tmp_path, "cache_path cache;"))
    warm = witness.ask(MESSAGES, REPLY)
    assert (warm.status, warm.cached > 64) == ("disk", True)
    warm.check_same_reply(cold)


if target := os.environ.get("MOE_STORE"):

    def test_storing(nginx, model, tmp_path):
        store(nginx, model, tmp_path, target)
        assert tarfile.is_tarfile(target)
