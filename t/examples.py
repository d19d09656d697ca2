"""Servers that run a file of conf-examples/, with its keys and certificates."""

import re
import ssl
import subprocess
from collections.abc import Callable
from pathlib import Path

from scripts import lan
from t.harness import MODULE, Nginx, wait_for
from tests.probe import BUILD, ROOT

EXAMPLES = ROOT / "conf-examples"


def on_loopback(text: str) -> str:
    """A whole nginx.conf, with the module that was built and an address of the test's own."""
    text = text.replace("modules/ngx_http_moe_module.so", str(MODULE))
    return re.sub(r"(?m)^( +listen) [\d.:]+", r"\1 127.0.0.1:@PORT@", text)


def check_stands_alone(text: str) -> None:
    """It says how to start it, and keeps out of the folders of the system's nginx."""
    assert (
        '#   ln -s /usr/lib/nginx/modules .\n#   /usr/sbin/nginx -p "$PWD" -c nginx.conf\n' in text
    )
    kinds = re.findall(r"(?m)^ +(\w+)_temp_path +\w+;", text)
    assert kinds == ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]


def read_example(name: str, model: Path) -> str:
    return on_loopback(re.sub(r"/srv/models/[^;]+", str(model), (EXAMPLES / name).read_text()))


def add_key(server: Nginx, *words: str) -> dict[str, str]:
    made = subprocess.run(
        [BUILD / "moectl", "key", *words], capture_output=True, text=True, check=True
    )
    with (server.prefix / "moe.keys").open("a") as file:
        file.write(made.stdout)
    return {"Authorization": f"Bearer {made.stderr.split()[-1]}"}


def use_tls(server: Nginx, tmp_path: Path) -> Callable[..., ssl.SSLContext]:
    """Gives it a certificate, and returns a maker of contexts that trust only that."""
    site = lan.prepare(tmp_path / "lan", [])
    for file in (site.server.certificate, site.server.key):
        (server.prefix / file.name).symlink_to(file)
    server.url = server.url.replace("http", "https")

    def context(*identity: Path) -> ssl.SSLContext:
        made = ssl.create_default_context(cafile=site.authority.certificate)
        if identity:
            made.load_cert_chain(identity[0], identity[1])
        return made

    return context


def wait_access_log(server: Nginx, pattern: str) -> re.Match[str]:
    return wait_for(lambda: re.search(pattern, (server.prefix / "access.log").read_text()), pattern)
