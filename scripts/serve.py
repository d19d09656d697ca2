"""Starts and stops an nginx of its own that serves one model, on loopback or to the LAN."""

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from typing import Any

from scripts import hub, lan
from scripts.download import DownloadError, RefusedError

DEFAULT_MODEL = "Qwen/Qwen3.5-0.8B"
FALLBACK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SILENCE_SECONDS = 60  # loading may take any time, as long as nginx answers


class ServeError(Exception):
    pass


def default_model(cache: Path) -> Path:
    try:
        return hub.fetch(DEFAULT_MODEL, cache)
    except RefusedError as error:
        print(f"The hub refused {DEFAULT_MODEL}: {error}", file=sys.stderr)
    except DownloadError as error:
        if not hub.kept(FALLBACK_MODEL, cache):
            raise
        print(f"Could not download {DEFAULT_MODEL}: {error}", file=sys.stderr)
    print(f"Using {FALLBACK_MODEL} instead.", file=sys.stderr)
    return hub.fetch(FALLBACK_MODEL, cache)


def find_model(name: str, cache: Path) -> Path:
    if not name:
        return default_model(cache)
    path = Path(os.path.expanduser(name))
    if path.exists():
        return Path(os.path.abspath(path))
    match = hub.NAME.fullmatch(name)
    if not match or match["repository"].endswith(".gguf"):
        raise ServeError(f"{name} is not a file, a folder or a hub name such as {DEFAULT_MODEL}")
    return hub.fetch(name, cache)


def quoted(path: Path | str) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'


def entrance(port: int, site: lan.Lan | None) -> list[str]:
    if not site:
        return [f"listen 127.0.0.1:{port};"]
    return [
        f"listen {port} ssl http2;",
        *([f"listen [::]:{port} ssl http2;"] if lan.has_ipv6() else []),
        f"ssl_certificate {quoted(site.server.certificate)};",
        f"ssl_certificate_key {quoted(site.server.key)};",
        "ssl_protocols TLSv1.2 TLSv1.3;",
        f"moe_keys {quoted(site.keys)};",
    ]


def configuration(args: argparse.Namespace, model: Path, temp: Path, site: lan.Lan | None) -> str:
    listening = "\n        ".join(entrance(args.port, site))
    temp_paths = "\n    ".join(
        f"{kind}_temp_path {quoted(temp / kind)};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    served, block = quoted(model), ""
    if not args.gpu:
        served = quoted(model.name if model.is_dir() else model.stem)
        block = f"\n    moe_model {served} {{ file {quoted(model)}; devices none; }}\n"
    return f"""\
# Written anew by each `make run`.
load_module {quoted(args.module.resolve())};
pid nginx.pid;
error_log error.log notice;

events {{ }}

http {{
    access_log access.log;
    {temp_paths}
{block}
    server {{
        {listening}
        location /v1/ {{ moe_pass {served}; }}
        location /chat/ {{ moe_ui /v1/; }}
        location = /health {{ moe_health; }}
        location = /metrics {{ moe_metrics; }}
    }}
}}
"""


def make_temp(prefix: Path) -> Path:
    """Root's workers run as an unprivileged user, who may be unable to reach the prefix."""
    temp = prefix / "temp"
    if os.geteuid() == 0:
        temp.symlink_to(tempfile.mkdtemp(prefix="ngx_moe-"))
        temp.chmod(0o755)
    else:
        temp.mkdir()
    return temp.resolve()


def remove_temp(prefix: Path) -> None:
    temp = prefix / "temp"
    if temp.resolve().parent == prefix or temp.resolve().name.startswith("ngx_moe-"):
        shutil.rmtree(temp.resolve(), ignore_errors=True)
    temp.unlink(missing_ok=True)


def is_master(pid: int, prefix: Path) -> bool:
    """A stale pid file may name some other process by now."""
    try:
        title = Path(f"/proc/{pid}/cmdline").read_bytes()
    except OSError:
        return False
    return title.startswith(b"nginx: master") and b" -p %s " % bytes(prefix) in title


def master_pid(prefix: Path) -> int | None:
    try:
        pid = int((prefix / "nginx.pid").read_text())
    except (FileNotFoundError, ValueError):
        return None
    return pid if is_master(pid, prefix) else None


def stop(prefix: Path) -> bool:
    """Whether there was a server to stop."""
    pid = master_pid(prefix)
    if pid:
        os.kill(pid, signal.SIGTERM)
        deadline = time.monotonic() + SILENCE_SECONDS
        while is_master(pid, prefix):
            if time.monotonic() > deadline:
                raise ServeError(f"nginx (process {pid}) does not stop")
            time.sleep(0.05)
    remove_temp(prefix)
    return bool(pid)


def ask_health(direct: urllib.request.OpenerDirector, url: str) -> dict[str, Any] | None:
    """None while nothing answers."""
    with contextlib.suppress(OSError, ValueError):
        try:
            response = direct.open(f"{url}/health", timeout=5)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return {**json.load(response), "ready": response.status == 200}
    return None


def wait_until_healthy(url: str, site: lan.Lan | None) -> None:
    handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
    if site:
        trust = ssl.create_default_context(cafile=site.authority.certificate)
        handlers.append(urllib.request.HTTPSHandler(context=trust))
    direct = urllib.request.build_opener(*handlers)

    last_answer = time.monotonic()
    while time.monotonic() - last_answer < SILENCE_SECONDS:
        if health := ask_health(direct, url):
            if health.pop("ready"):
                return
            # An engine that keeps dying would be started again for ever.
            if health.get("status") == "failed" or "in a row" in json.dumps(health):
                raise ServeError(f"the model did not load: {json.dumps(health)}")
            last_answer = time.monotonic()
        time.sleep(0.1)
    raise ServeError(f"nginx does not answer at {url}")


def launch(nginx: str, prefix: Path, port: int) -> None:
    # To a file, because the daemon may keep its standard error open.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        command = [nginx, "-p", str(prefix), "-c", "nginx.conf", "-e", "stderr"]
        if not subprocess.call(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output):
            return
        output.seek(0)
        said = output.read().strip()
    if "Address already in use" in said:
        raise ServeError(f"port {port} is in use; choose another with `make run PORT=N`")
    raise ServeError(f"nginx did not start:\n{said}")


def engine_lines(log: Path, start: int) -> list[str]:
    """What the engine has logged: its plan, and why it does without a card."""
    text = log.read_bytes()[start:].decode(errors="replace")
    return re.findall(r'\[(?:notice|warn)\] \S+ moe model ".*?": (.*)', text)


def curl_line(url: str, site: lan.Lan | None) -> str:
    question = {"role": "user", "content": "What is the capital of France?"}
    body = json.dumps({"messages": [question], "temperature": 0, "stream": True})
    options = f"{lan.curl_options(site)} " if site else ""
    options += f"-H 'Content-Type: application/json' -d '{body}'"
    return f"curl -N {shlex.quote(url + '/v1/chat/completions')} {options}"


def start(args: argparse.Namespace, prefix: Path) -> None:
    model = find_model(args.model, args.cache)
    site = lan.prepare(args.cache.resolve() / "lan", args.names.split()) if args.lan else None
    local = f"{'https' if site else 'http'}://127.0.0.1:{args.port}"
    url = lan.url(site.hosts[0], args.port) if site else local
    stop(prefix)
    prefix.mkdir(parents=True, exist_ok=True)
    text = configuration(args, model, make_temp(prefix), site)
    (prefix / "nginx.conf").write_text(text, errors="surrogateescape")

    log = prefix / "error.log"
    earlier = log.stat().st_size if log.exists() else 0

    print(f"Loading {model}", flush=True)
    try:
        launch(args.nginx, prefix, args.port)
        wait_until_healthy(local, site)
    except BaseException:
        stop(prefix)
        raise
    for line in engine_lines(log, earlier):
        print(f"  {line}")
    print(f"Serving at {url}/v1. The configuration and logs are in {prefix}.")
    print(f"`make stop` ends it. Open {url}/chat/, or try:\n\n{curl_line(url, site)}\n")
    if site:
        print(lan.instructions(site, args.port))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, required=True)
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("stop")
    starting = verbs.add_parser("start")
    starting.add_argument("--module", type=Path, required=True)
    starting.add_argument("--cache", type=Path, required=True)
    starting.add_argument("--port", type=int, required=True)
    starting.add_argument("--model", default="", help="a file, a folder or a hub name")
    starting.add_argument("--nginx", default=shutil.which("nginx") or "/usr/sbin/nginx")
    starting.add_argument("--no-gpu", dest="gpu", action="store_false")
    starting.add_argument("--lan", action="store_true", help="on every address, with TLS and a key")
    starting.add_argument("--names", default="", help="more names for the certificate")
    args = parser.parse_args()

    try:
        if args.verb == "start":
            start(args, args.prefix.resolve())
        else:
            print("Stopped." if stop(args.prefix.resolve()) else "Not running.")
    except (ServeError, lan.LanError, DownloadError, OSError) as error:
        sys.exit(f"error: {hub.explain(error)}")
    except KeyboardInterrupt:
        sys.exit("\nInterrupted. A download resumes next time.")


if __name__ == "__main__":
    main()
