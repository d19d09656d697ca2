"""An nginx as agents meet it: TLS under a private authority, a key each, and a log of requests."""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts import lan
from t.harness import Nginx, serving

# The stand-in's tokens are about a byte long, and so an agent's first prompt is tens of thousands.
WINDOW = 256 * 1024

LOG = """
    log_format seen escape=json '["$moe_key", "$request_method", "$uri", "$status",'
                                '"$moe_finish_reason", "$request_body_file"]';
"""


@dataclass(frozen=True)
class Request:
    key: str
    method: str
    path: str
    status: str
    finish: str
    body_file: str

    @property
    def body(self) -> Any:
        return json.loads(Path(self.body_file).read_bytes())


class Site:
    def __init__(
        self, nginx: Callable[..., Nginx], model: Path, folder: Path, window: int = WINDOW
    ) -> None:
        files = lan.prepare(folder / "lan", [])
        self.authority, self._keys = files.authority.certificate, files.keys
        here = f"""
            ssl_certificate {files.server.certificate}; ssl_certificate_key {files.server.key};
            moe_keys {files.keys}; client_body_in_file_only on; access_log @PREFIX@/seen.log seen;
        """
        settings = f"context {window}; mlock off;"
        config = serving(model, settings, locations=here, http=LOG, protocol="h2")
        self.server = nginx(config)

    def add_key(self, name: str) -> str:
        secret = secrets.token_hex(16)
        with self._keys.open("a") as file:
            file.write(f"{name} {secret}\n")
        self.server.reload()
        return secret

    def requests(self, key: str) -> list[Request]:
        """Those that have ended, in that order."""
        lines = (self.server.prefix / "seen.log").read_text().splitlines()
        return [seen for line in lines if (seen := Request(*json.loads(line))).key == key]

    def has_received(self, word: str) -> bool:
        """In the body of any request, ended or not."""
        bodies = (self.server.prefix / "client_body_temp").iterdir()
        return any(word.encode() in body.read_bytes() for body in bodies)
