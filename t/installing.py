"""ngx_moe as it is after an installation, inside a private copy of Debian's stock configuration."""

import os
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from t.harness import TEMP_PATHS, Nginx
from tests.probe import ROOT

STOCK = Path("/etc/nginx")

needs_stock = pytest.mark.skipif(
    not (STOCK / "sites-available/default").exists(), reason="Debian's nginx is not installed"
)


def attempt(*command: object, cwd: Path = ROOT, **env: str) -> subprocess.CompletedProcess[str]:
    """Without the flags of the make that runs the tests."""
    alone = {k: v for k, v in os.environ.items() if not k.startswith(("MAKE", "MFLAGS"))}
    line = [str(word) for word in command]
    return subprocess.run(
        line, cwd=cwd, env=alone | env, capture_output=True, text=True, check=False
    )


def run(*command: object, cwd: Path = ROOT, **env: str) -> str:
    done = attempt(*command, cwd=cwd, **env)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def files(folder: Path) -> set[str]:
    found = (path for path in folder.rglob("*") if path.is_symlink() or path.is_file())
    return {str(path.relative_to(folder)) for path in found}


def stock(nginx: Callable[..., Nginx], model: Path, module: Path | None) -> Nginx:
    """A server, not yet started, whose default site has gained one location block."""
    main = (STOCK / "nginx.conf").read_text()
    main = re.sub(r"/etc/nginx/(?!mime)|/run/|/var/log/nginx/", "@PREFIX@/", main)
    server = nginx(main, start=False)

    site = (STOCK / "sites-available/default").read_text()
    site = site.replace("listen [::]:80 default_server;", "")
    site = site.replace("listen 80 ", f"listen 127.0.0.1:{server.port} ")
    site = site.replace("server_name _;", f"server_name _; location /v1/ {{ moe_pass {model}; }}")
    for name, text in {
        "modules-enabled/test.conf": f'load_module "{module}";' if module else "",
        "conf.d/paths.conf": TEMP_PATHS.replace("@PREFIX@", str(server.prefix)),
        "sites-enabled/default": site,
    }.items():
        (server.prefix / name).parent.mkdir()
        (server.prefix / name).write_text(text)
    return server


def ask(server: Nginx, model: str = "any", text: str = "Hi", **options: Any) -> str:
    chunks = server.openai.chat.completions.create(
        model=model, messages=[{"role": "user", "content": text}], stream=True, **options
    )
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
