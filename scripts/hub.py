"""Downloads a model from Hugging Face into CACHE/models/OWNER/NAME and prints its path.

OWNER/NAME takes the safetensors weights, or else the only GGUF file. OWNER/NAME:FILE takes that
file, and OWNER/NAME:Q4_K_M the GGUF file whose name ends so. Honours HF_ENDPOINT and HF_TOKEN.
"""

import argparse
import fcntl
import json
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from urllib.parse import quote, urlsplit

from scripts.download import NETWORK_ERRORS, Content, DownloadError, RefusedError, download, get

NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?::(?P<selector>.+))?", re.ASCII)
SHARD = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")
INDEX = "model.safetensors.index.json"
REQUIRED = ("config.json", "tokenizer.json")
OPTIONAL = (
    "generation_config.json",
    "tokenizer_config.json",
    "chat_template.jinja",
    "preprocessor_config.json",
    "processor_config.json",
    "chat_template.json",
)


class Repository:
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        token = os.environ.get("HF_TOKEN", "").strip()
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self.files = self._list()
        except (*NETWORK_ERRORS, ValueError, LookupError, TypeError) as error:
            raise DownloadError(f"cannot list {name} at {self.endpoint}: {error}") from error

    def _list(self) -> dict[str, Content]:
        files = {}
        first = url = f"{self.endpoint}/api/models/{self.name}/tree/main?recursive=true"
        while True:
            with get(url, self.headers) as response:
                for entry in json.load(response):
                    if entry["type"] == "file":
                        digest = (entry.get("lfs") or entry)["oid"]
                        files[entry["path"]] = Content(entry["size"], digest)
                more = re.search(r'<([^>]+)>; *rel="next"', response.headers.get("Link", ""))
            if not more:
                return files
            # A mirror's link names the hub behind it, so only the cursor is taken.
            url = urlsplit(first)._replace(query=urlsplit(more[1]).query).geturl()

    def download(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.files:
                raise DownloadError(f"{self.name} has no {name}")
            content = self.files[name]
            if name.startswith("/") or ".." in PurePosixPath(name).parts or "/" in content.digest:
                raise DownloadError(f"{self.name} lists a file outside its folder: {name}")
            url = f"{self.endpoint}/{self.name}/resolve/main/{quote(name)}"
            download(url, self.headers, self.folder / name, content)


def _safetensors_files(repository: Repository) -> list[str]:
    small = [*REQUIRED, *(name for name in OPTIONAL if name in repository.files)]
    if INDEX not in repository.files:
        return [*small, "model.safetensors"]
    repository.download([INDEX])
    try:
        shards = json.loads((repository.folder / INDEX).read_bytes())["weight_map"].values()
        return [*small, INDEX, *sorted(set(shards))]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DownloadError(f"{repository.name}: {INDEX} has no usable weight_map") from error


def _gguf_files(repository: Repository, selector: str) -> list[str]:
    """The parts of the one model that `selector` picks, in order."""
    models: dict[str, list[str]] = {}
    for name in sorted(repository.files):
        if name.endswith(".gguf") and not re.search("mmproj|imatrix", name, re.IGNORECASE):
            models.setdefault(SHARD.sub("", name), []).append(name)
    if not models:
        raise DownloadError(f"{repository.name} has no {selector or 'safetensors or GGUF model'}")

    wanted = SHARD.sub("", selector)
    ending = re.compile(rf"(^|[-./_]){re.escape(wanted.removesuffix('.gguf'))}\.gguf$", re.I)
    found = [wanted] if wanted in models else [m for m in models if not wanted or ending.search(m)]
    if len(found) != 1:
        choices = "".join(f"\n  {repository.name}:{model}" for model in found or models)
        raise DownloadError(f"name one of the models in {repository.name}:{choices}")
    return models[found[0]]


def _choose(repository: Repository, selector: str) -> list[str]:
    """The path to hand out, then every file behind it."""
    if selector in repository.files and not selector.endswith(".gguf"):
        return [selector, selector]
    if not selector and repository.files.keys() & {INDEX, "model.safetensors"}:
        return [".", *_safetensors_files(repository)]
    parts = _gguf_files(repository, selector)
    return [parts[0], *parts]


def _locate(name: str, cache: Path) -> tuple[str, str, Path]:
    """The repository, the selector, and the file that records a finished download."""
    match = NAME.fullmatch(name)
    if not match:
        raise DownloadError(f"{name} is not a hub name such as OWNER/NAME or OWNER/NAME:FILE")
    repository, selector = match["repository"], match["selector"] or ""
    record = cache.absolute() / "models" / repository / f".complete-{quote(selector, safe='')}"
    return repository, selector, record


def kept(name: str, cache: Path) -> Path | None:
    """Where an earlier download of `name` is, if all its files are still there."""
    record = _locate(name, cache)[2]
    paths = [record.parent / n for n in record.read_text().splitlines()] if record.exists() else []
    return paths[0] if paths and all(path.exists() for path in paths) else None


def fetch(name: str, cache: Path) -> Path:
    if path := kept(name, cache):
        return path
    repository_name, selector, record = _locate(name, cache)
    repository = Repository(repository_name, record.parent)
    repository.folder.mkdir(parents=True, exist_ok=True)
    print(f"Downloading {name} into {repository.folder}", file=sys.stderr)

    with (repository.folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        names = _choose(repository, selector)
        repository.download(names[1:])
        record.write_text("\n".join(names))
    return repository.folder / names[0]


def explain(error: Exception) -> str:
    hint = " (check the name; a private or gated model needs HF_TOKEN)"
    return f"{error}{hint if isinstance(error, RefusedError) else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name")
    parser.add_argument("--cache", type=Path, required=True)
    args = parser.parse_args()
    try:
        print(fetch(args.name, args.cache))
    except (DownloadError, OSError) as error:
        sys.exit(f"error: {explain(error)}")


if __name__ == "__main__":
    main()
