"""Choosing, downloading and keeping models."""

import json
import random

import pytest

from scripts.download import DownloadError, RefusedError
from scripts.hub import fetch
from scripts.serve import DEFAULT_MODEL, FALLBACK_MODEL, ServeError, find_model

WEIGHTS = random.Random(0).randbytes(50_000)
SMALL = {"config.json": b"{}", "tokenizer.json": b"[1]", "chat_template.jinja": b""}
PLAIN = SMALL | {"model.safetensors": WEIGHTS}
UNNEEDED = {"README.md": b"#", "onnx/model.onnx": b"x", "consolidated.safetensors": b"y"}
SPLIT = ["BF16/m-BF16-00001-of-00002.gguf", "BF16/m-BF16-00002-of-00002.gguf"]
GGUFS = ["m-Q4_K_M.gguf", "m-UD-Q4_K_M.gguf", "m 1.Q8_0.gguf", "mmproj-BF16.gguf", *SPLIT]


def contents(folder):
    files = (path for path in folder.rglob("[!.]*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_only_the_needed_files_are_fetched_and_then_kept(hub, tmp_path, capsys):
    hub.repositories["a/b"] = UNNEEDED | PLAIN
    folder = fetch("a/b", tmp_path)
    assert (folder, contents(folder)) == (tmp_path / "models/a/b", PLAIN)
    assert "[################] 100%" in capsys.readouterr().err

    (folder / "config.json").unlink()
    assert contents(fetch("a/b", tmp_path)) == PLAIN
    assert len(hub.storage_requests) == 1
    hub.status = 503
    assert fetch("a/b", tmp_path) == folder


def test_shards_are_those_of_the_index(hub, tmp_path):
    shards = {f"model.safetensors-0000{n}-of-00002.safetensors": WEIGHTS[n:] for n in (1, 2)}
    index = {"weight_map": dict(zip("xyz", [*shards, *shards], strict=False))}
    needed = SMALL | shards | {"model.safetensors.index.json": json.dumps(index).encode()}
    hub.repositories["a/b"] = UNNEEDED | needed
    assert contents(fetch("a/b", tmp_path)) == needed


@pytest.mark.parametrize(
    ("selector", "files"),
    [("m-Q4_K_M.gguf", GGUFS[:1]), ("q8_0", GGUFS[2:3]), ("BF16", SPLIT), (SPLIT[1], SPLIT)],
)
def test_naming_a_gguf_file(hub, tmp_path, selector, files):
    hub.repositories["a/b"] = {name: name.encode() for name in GGUFS}
    assert fetch(f"a/b:{selector}", tmp_path) == tmp_path / "models/a/b" / files[0]
    assert contents(tmp_path / "models/a/b") == {name: name.encode() for name in files}


@pytest.mark.parametrize(("name", "choices"), [("a/b", 4), ("a/b:Q4_K_M", 2), ("a/b:Q2_K", 4)])
def test_an_unclear_name_lists_the_choices(hub, tmp_path, name, choices):
    hub.repositories["a/b"] = dict.fromkeys(GGUFS, b"x")
    with pytest.raises(DownloadError, match=r"a/b:m-UD-Q4_K_M\.gguf") as caught:
        fetch(name, tmp_path)
    assert str(caught.value).count("\n") == choices


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(hub, tmp_path, ranges):
    hub.repositories["a/b"] = PLAIN
    hub.cuts = [1000, 2000, 0, 0, 0]
    with pytest.raises(DownloadError, match="run again to resume"):
        fetch("a/b", tmp_path)
    assert not (tmp_path / "models/a/b/model.safetensors").exists()

    hub.ranges = ranges
    assert contents(fetch("a/b", tmp_path)) == PLAIN
    asked = [request.get("Range") for request in hub.storage_requests]
    assert asked == [None, "bytes=1000-", *["bytes=3000-"] * 4]


def test_a_damaged_download_is_not_kept(hub, tmp_path):
    hub.repositories["a/b"] = PLAIN
    hub.damaged = True
    with pytest.raises(DownloadError, match="does not match its checksum"):
        fetch("a/b", tmp_path)
    hub.damaged = False
    assert contents(fetch("a/b", tmp_path)) == PLAIN


def test_the_token_goes_to_the_hub_alone(hub, tmp_path, monkeypatch):
    hub.repositories["a/b"] = PLAIN
    hub.token = "made-up"
    with pytest.raises(RefusedError, match="HTTP 401"):
        fetch("a/b", tmp_path)
    monkeypatch.setenv("HF_TOKEN", hub.token)
    assert contents(fetch("a/b", tmp_path)) == PLAIN
    assert ["Authorization" in request for request in hub.storage_requests] == [False]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"README.md": b""}, "has no safetensors or GGUF model"),
        ({"model.safetensors": b"x"}, "has no config.json"),
        ({"model.safetensors.index.json": b"[]"}, "no usable weight_map"),
        ({"../m.gguf": b"x"}, "outside its folder"),
    ],
)
def test_unusable_repositories(hub, tmp_path, files, message):
    hub.repositories["a/b"] = files
    with pytest.raises(DownloadError, match=message):
        fetch("a/b", tmp_path)


def test_the_default_model_and_its_fallback(hub, tmp_path, capsys):
    hub.repositories[FALLBACK_MODEL] = PLAIN
    hub.status = 503
    with pytest.raises(DownloadError, match="503"):
        find_model("", tmp_path)

    hub.status = None
    assert find_model("", tmp_path) == tmp_path / "models/HuggingFaceTB/SmolLM2-135M-Instruct"
    assert "The hub refused Qwen/Qwen3.5-0.8B" in capsys.readouterr().err
    with pytest.raises(RefusedError):
        find_model(DEFAULT_MODEL, tmp_path)

    hub.status = 503
    assert find_model("", tmp_path) == tmp_path / "models" / FALLBACK_MODEL
    hub.status = None
    hub.repositories[DEFAULT_MODEL] = PLAIN
    assert find_model("", tmp_path) == tmp_path / "models/Qwen/Qwen3.5-0.8B"


@pytest.mark.parametrize("name", ["/no/such/folder", "models/typo.gguf", "word", "../a"])
def test_a_mistyped_path_is_not_sent_to_the_hub(tmp_path, name):
    with pytest.raises(ServeError, match="is not a file, a folder or a hub name"):
        find_model(name, tmp_path)
