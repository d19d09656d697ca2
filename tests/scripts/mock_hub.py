"""As much of Hugging Face as the downloader uses, on loopback."""

import contextlib
import hashlib
import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 3  # entries in each page of a listing


@dataclass
class Hub:
    """Weights are redirected to a second port, as the real hub sends them to another host."""

    repositories: dict[str, dict[str, bytes]] = field(default_factory=dict)
    url: str = ""
    storage_url: str = ""
    token: str | None = None
    status: int | None = None  # of every answer, for an outage
    ranges: bool = True
    cuts: list[int] = field(default_factory=list)  # how many bytes each next weights answer gets
    damaged: bool = False
    storage_requests: list[dict[str, str]] = field(default_factory=list)


def is_weights(name: str) -> bool:
    return name.endswith((".safetensors", ".gguf"))


def entry(name: str, data: bytes) -> dict[str, Any]:
    blob = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
    plain = {"type": "file", "path": name, "size": len(data), "oid": blob}
    large = {"oid": "0" * 40, "lfs": {"oid": hashlib.sha256(data).hexdigest()}}
    return plain | large if is_weights(name) else plain


class Handler(BaseHTTPRequestHandler):
    hub: Hub

    def log_message(self, *args: Any) -> None:
        pass

    def answer(
        self, status: int, body: bytes = b"", cut: int | None = None, **headers: str
    ) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[:cut])

    def listing(self, files: dict[str, bytes], start: int) -> None:
        entries = [{"type": "directory", "path": "onnx"}, *map(entry, files, files.values())]
        link = f'<{self.hub.storage_url}/not/here?cursor={start + PAGE}>; rel="next"'
        more = link if start + PAGE < len(entries) else ""
        self.answer(200, json.dumps(entries[start : start + PAGE]).encode(), Link=more)

    def storage(self, data: bytes) -> None:
        hub = self.hub
        hub.storage_requests.append(dict(self.headers))
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if hub.ranges else 0
        body = (data[::-1] if hub.damaged else data)[start:]
        self.answer(206 if start else 200, body, hub.cuts.pop(0) if hub.cuts else None)

    def do_GET(self) -> None:
        hub, url = self.hub, urlsplit(self.path)
        owner, name, verb, _, *rest = unquote(url.path).removeprefix("/api/models").split("/")[1:]
        files, path = hub.repositories.get(f"{owner}/{name}"), "/".join(rest)
        if hub.status or files is None:
            self.answer(hub.status or 404)
        elif hub.storage_url == f"http://{self.headers['Host']}":
            self.storage(files[path])
        elif hub.token and self.headers["Authorization"] != f"Bearer {hub.token}":
            self.answer(401)
        elif verb == "tree":
            self.listing(files, int(parse_qs(url.query).get("cursor", ["0"])[0]))
        elif is_weights(path):
            self.answer(302, Location=hub.storage_url + self.path)
        elif not url.query:
            self.answer(307, Location=f"{self.path}?cached")
        else:
            self.answer(200, files[path])


@contextlib.contextmanager
def _listening(hub: Hub) -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), type("Bound", (Handler,), {"hub": hub})) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextlib.contextmanager
def running() -> Iterator[Hub]:
    hub = Hub()
    with _listening(hub) as hub.url, _listening(hub) as hub.storage_url:
        yield hub
