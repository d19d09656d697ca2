"""One resumable, verified HTTP download with a progress bar. Needs the standard library only."""

import hashlib
import http.client
import sys
import time
import urllib.error
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ATTEMPTS = 3  # in a row that bring no new byte
TIMEOUT_SECONDS = 120
NETWORK_ERRORS = (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError)


class DownloadError(Exception):
    pass


class RefusedError(DownloadError):
    """The server will not give this out, so asking again is no use."""


@dataclass(frozen=True)
class Content:
    size: int
    digest: str  # in hex: SHA-256 for a large file, Git's blob id for a small one

    def matches(self, path: Path) -> bool:
        if not path.is_file() or path.stat().st_size != self.size:
            return False
        is_blob = len(self.digest) == 40
        start = hashlib.sha1(b"blob %d\0" % self.size) if is_blob else hashlib.sha256()
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest() == self.digest


class _Redirects(urllib.request.HTTPRedirectHandler):
    """Keeps the token from the other hosts that large files are served by."""

    def redirect_request(
        self, old: urllib.request.Request, *args: Any
    ) -> urllib.request.Request | None:
        new = super().redirect_request(old, *args)
        if new and urlsplit(new.full_url)[:2] != urlsplit(old.full_url)[:2]:
            new.remove_header("Authorization")
        return new


def get(url: str, headers: dict[str, str]) -> http.client.HTTPResponse:
    request = urllib.request.Request(url, headers={"User-Agent": "ngx_moe", **headers})
    try:
        response: http.client.HTTPResponse = urllib.request.build_opener(_Redirects).open(
            request, timeout=TIMEOUT_SECONDS
        )
    except urllib.error.HTTPError as error:
        if error.code in (401, 403, 404, 410, 451):
            raise RefusedError(f"HTTP {error.code} for {url}") from error
        raise
    return response


class _Progress:
    """Redraws one line on a terminal, and writes a line for each tenth elsewhere."""

    def __init__(self, name: str, total: int) -> None:
        self.name, self.total = name[-32:], total
        self.terminal = sys.stderr.isatty()
        self.started = time.monotonic()
        self.received = 0
        self.step = -1

    def show(self, done: int, new: int) -> None:
        self.received += new
        seconds = time.monotonic() - self.started
        share = done / self.total
        step = int(seconds * 5 if self.terminal else share * 10)
        if step == self.step and share < 1:
            return
        self.step = step
        bar = f"[{'#' * int(share * 16):16}] {share:4.0%} of {self.total / 1e6:7.1f} MB"
        line = f"{self.name:32} {bar} {self.received / 1e6 / seconds:5.0f} MB/s"
        print(line, end="\r" if self.terminal and share < 1 else "\n", file=sys.stderr, flush=True)


def _append(url: str, headers: dict[str, str], part: Path, size: int, progress: _Progress) -> None:
    with part.open("ab") as file:
        wanted = {"Range": f"bytes={file.tell()}-"} if file.tell() else {}
        with get(url, headers | wanted) as response:
            if response.status != 206:
                file.truncate(file.seek(0))
            while file.tell() < size:
                chunk = response.read1(min(1 << 20, size - file.tell()))
                if not chunk:
                    raise ConnectionError("the connection ended early")
                file.write(chunk)
                progress.show(file.tell(), len(chunk))


def download(url: str, headers: dict[str, str], path: Path, content: Content) -> None:
    """`path` appears only once it is whole. An interrupted download goes on where it stopped."""
    if content.matches(path):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    part = path.with_name(f"{path.name}.{content.digest[:12]}.part")
    part.touch()

    progress = _Progress(path.name, content.size)
    furthest, failures = part.stat().st_size, 0
    while part.stat().st_size < content.size:
        try:
            _append(url, headers, part, content.size, progress)
        except NETWORK_ERRORS as error:
            failures = 0 if part.stat().st_size > furthest else failures + 1
            furthest = max(furthest, part.stat().st_size)
            if failures == ATTEMPTS:
                raise DownloadError(f"{url}: {error}; run again to resume") from error
            time.sleep(failures / 2)

    if not content.matches(part):
        part.unlink()
        raise DownloadError(f"{url} does not match its checksum; run again to start it afresh")
    part.replace(path)
