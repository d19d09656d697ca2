"""A real, daemonized nginx under a temporary prefix, on a free loopback port.

MOE_BUILD names the build folder, MOE_MODULE another module file (such as the ASan one), and
MOE_NGINX another nginx binary. In configuration text, @PORT@ and @PREFIX@ are filled in.

With serving(..., protocol="tls" or "h2"), `server.http`, `server.client()` and `server.openai`
speak that protocol. The fixture `protocol` runs a test over each.
"""

import contextlib
import functools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import anthropic
import httpx
import openai

from tests.probe import BUILD, ROOT

MODULE = ROOT / os.environ.get("MOE_MODULE", BUILD / "ngx_http_moe_module.so")
NGINX = os.environ.get("MOE_NGINX") or shutil.which("nginx") or "/usr/sbin/nginx"

# Only a hang takes this long.
PATIENCE = 90.0

TROUBLE = re.compile(r"\[(?:crit|alert|emerg)\]|Sanitizer|runtime error:")

TEMP_PATHS = "".join(
    f"{kind}_temp_path @PREFIX@/{kind}_temp;\n"
    for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
)

PROTOCOLS = ["plain", "tls", "h2"]

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str) -> T:
    deadline, pause = time.monotonic() + PATIENCE, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.02)
    return result


def free_port() -> int:
    """It is left in TIME_WAIT: nginx may bind it, but for a minute no one else is handed it."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
    ):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def read_proc(pid: int, name: str) -> str:
    """A file of /proc/PID, or nothing once the process is gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def process_stat(pid: int) -> list[str]:
    """The fields of /proc/PID/stat from the state on."""
    return read_proc(pid, "stat").rpartition(") ")[2].split()


def is_running(pid: int) -> bool:
    return process_stat(pid)[:1] not in ([], ["Z"])


def events(lines: Iterable[str]) -> Iterator[Any]:
    """The data of each server-sent event: parsed JSON, or the string "[DONE]"."""
    for line in lines:
        if line.startswith("data: "):
            data = line.removeprefix("data: ")
            yield data if data == "[DONE]" else json.loads(data)


def configuration(
    locations: str,
    http: str = "",
    main: str = "",
    workers: int = 1,
    listen: str = "",
    protocol: str = "plain",
) -> str:
    """A whole nginx.conf with one server, which holds `locations` and /health."""
    if protocol != "plain":
        listen += " ssl http2" if protocol == "h2" else " ssl"
        http += "\nssl_certificate @PREFIX@/test.crt; ssl_certificate_key @PREFIX@/test.key;"
    return f"""
# protocol: {protocol}
load_module {MODULE};
worker_processes {workers};
pid @PREFIX@/nginx.pid;
error_log @PREFIX@/error.log info;
env LD_PRELOAD; env ASAN_OPTIONS; # for a new binary, under ASan
{main}
events {{ }}
http {{
    access_log @PREFIX@/access.log;
    {TEMP_PATHS}
    {http}
    server {{
        listen 127.0.0.1:@PORT@ {listen};
        location = /health {{ moe_health; }}
        {locations}
    }}
}}
"""


def serving(model: Path, settings: str = "", location: str = "", **options: Any) -> str:
    """A configuration that serves `model` as "test" under /v1/.

    `settings` go into its moe_model block, with one thread and no GPU unless they say otherwise,
    `location` goes beside moe_pass, and `options` are those of configuration().
    """
    threads = "" if "threads" in settings else "threads 1;"
    devices = "" if re.search("backend|devices", settings) else "devices none;"
    http = f"moe_model test {{ file {model}; {threads} {devices} {settings} }}\n"
    http += options.pop("http", "")
    locations = f"location /v1/ {{ moe_pass test; {location} }}\n{options.pop('locations', '')}"
    return configuration(locations, http, **options)


@functools.cache
def asan_library() -> str | None:
    """A module built with ASan needs that library loaded before nginx itself."""
    assert MODULE.exists(), f"{MODULE} is missing: run `make module`"
    libraries = subprocess.run(["ldd", MODULE], capture_output=True, text=True, check=True).stdout
    found = re.search(r"/\S*libasan\S*", libraries)
    return found[0] if found else None


def _environment() -> dict[str, str]:
    asan = asan_library()
    # nginx leaves its own memory to the system at exit.
    extra = {"LD_PRELOAD": asan, "ASAN_OPTIONS": "detect_leaks=0"} if asan else {}
    return {**os.environ, **extra}


def _quit(master: int) -> None:
    os.kill(master, signal.SIGQUIT)
    try:
        wait_for(lambda: not is_running(master), "nginx to stop")
    finally:
        if is_running(master):
            os.kill(master, signal.SIGTERM)


class Nginx:
    """`http` is an httpx client for the server's root; `openai` and `anthropic` are the SDKs'."""

    def __init__(self, config: str) -> None:
        self.prefix = Path(tempfile.mkdtemp(prefix="ngx_moe-"))
        self.prefix.chmod(0o755)
        self.port = free_port()
        marked = re.search(r"^# protocol: (\w+)", config, re.M)
        self.protocol = marked[1] if marked else "plain"
        self.url = f"{'http' if self.protocol == 'plain' else 'https'}://127.0.0.1:{self.port}"
        if self.protocol != "plain":
            self.renew_certificate()
        self.pid = 0
        # Only tests that ask for the emulator get a card, whatever this machine has.
        self.environment = {k: v for k, v in _environment().items() if not k.startswith("CUDA_")}
        if "MOE_EMULATOR" not in config:
            self.environment["CUDA_VISIBLE_DEVICES"] = ""
        self._old_masters: list[int] = []
        self._expected: list[str] = []
        self._clients = contextlib.ExitStack()
        self.configure(config)

    def renew_certificate(self, name: str = "test") -> None:
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        files = ["-keyout", str(self.prefix / "test.key"), "-out", str(self.prefix / "test.crt")]
        line = [*request.split(), "-subj", f"/CN={name}", *files]
        subprocess.run(line, check=True, capture_output=True)

    def client(self, **options: Any) -> httpx.Client:
        defaults: dict[str, Any] = {"base_url": self.url, "verify": False, "timeout": PATIENCE}
        defaults["http2"] = self.protocol == "h2"
        return self._clients.enter_context(httpx.Client(trust_env=False, **defaults | options))

    @functools.cached_property
    def http(self) -> httpx.Client:
        return self.client()

    @functools.cached_property
    def openai(self) -> openai.OpenAI:
        http2 = self.protocol == "h2"
        client = openai.DefaultHttpxClient(trust_env=False, verify=False, http2=http2)
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key="none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=self._clients.enter_context(client),
        )

    @functools.cached_property
    def anthropic(self) -> anthropic.Anthropic:
        http2 = self.protocol == "h2"
        client = anthropic.DefaultHttpxClient(trust_env=False, verify=False, http2=http2)
        return anthropic.Anthropic(
            base_url=self.url,
            api_key="none",
            max_retries=0,
            timeout=PATIENCE,
            http_client=self._clients.enter_context(client),
        )

    def once(self, method: str, path: str, **options: Any) -> httpx.Response:
        """A request on a new connection, which no reload has closed and any worker may take."""
        with contextlib.closing(self.client()) as client:
            return client.request(method, path, **options)

    def connect(self) -> socket.socket:
        """A bare connection, on which a server that never answers fails the test."""
        return socket.create_connection(("127.0.0.1", self.port), PATIENCE)

    def configure(self, config: str) -> None:
        text = config.replace("@PORT@", str(self.port)).replace("@PREFIX@", str(self.prefix))
        (self.prefix / "nginx.conf").write_text(text, errors="surrogateescape")

    def command(self, *args: str, wrapper: Iterable[str] = ()) -> subprocess.CompletedProcess[str]:
        """Runs nginx with this prefix and configuration, as in command("-t")."""
        paths = ["-p", str(self.prefix), "-c", str(self.prefix / "nginx.conf"), "-e", "stderr"]
        # Not a pipe: a daemon may keep its standard error open.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            line = [*wrapper, NGINX, *paths, *args]
            code = subprocess.call(line, stderr=output, env=self.environment, timeout=PATIENCE)
            output.seek(0)
            return subprocess.CompletedProcess(line, code, "", output.read())

    def refusal(self) -> str:
        """What `nginx -t` says of a configuration that it has to reject."""
        self.expect_log(r"\[emerg\]")
        result = self.command("-t")
        assert result.returncode == 1, result.stderr
        return result.stderr

    def start(self, wrapper: Iterable[str] = ()) -> str:
        """Returns what nginx printed."""
        result = self.command(wrapper=wrapper)
        assert result.returncode == 0, result.stderr
        pid_file = self.prefix / "nginx.pid"
        self.pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text(), "a pid file"))
        return result.stderr

    def wait_healthy(self) -> None:
        def healthy() -> bool:
            self.check_log()
            response = self.once("GET", "/health")
            assert response.json()["status"] != "failed", response.text
            return response.status_code == 200

        wait_for(healthy, "/health")

    def children(self) -> dict[int, str]:
        """The title of each process under the master."""
        everyone = (int(name) for name in os.listdir("/proc") if name.isdigit())
        pids = (pid for pid in everyone if process_stat(pid)[1:2] == [str(self.pid)])
        return {pid: read_proc(pid, "cmdline").rstrip("\0 ") for pid in pids}

    def engine_pid(self, name: str = "test") -> int:
        def find() -> list[int]:
            title = f"nginx: moe engine {name}"
            return [pid for pid, found in self.children().items() if found == title]

        return wait_for(find, f"the engine of {name}")[0]

    def reload(self, config: str | None = None) -> None:
        """Returns once every old worker has been told to finish."""
        if config is not None:
            self.configure(config)
        old = self.children()
        os.kill(self.pid, signal.SIGHUP)

        def replaced() -> bool:
            self.check_log()
            now = self.children()
            return all("shutting down" in now[pid] for pid in old if pid in now)

        wait_for(replaced, "the reload")

    def upgrade(self) -> int:
        """Starts a new master beside this one, becomes its handle and returns the old pid."""
        old, pid_file = self.pid, self.prefix / "nginx.pid"
        os.kill(old, signal.SIGUSR2)
        self._old_masters.append(old)

        def successor() -> int | None:
            self.check_log()
            with contextlib.suppress(FileNotFoundError, ValueError):
                return pid if (pid := int(pid_file.read_text())) != old else None
            return None

        self.pid = wait_for(successor, "the new master")
        return old

    def log(self) -> str:
        path = self.prefix / "error.log"
        return path.read_text(errors="replace") if path.exists() else ""

    def wait_log(self, pattern: str) -> re.Match[str]:
        return wait_for(lambda: re.search(pattern, self.log()), f"{pattern!r} in the error log")

    def expect_log(self, pattern: str) -> None:
        """Lets alerts that match `pattern` pass."""
        self._expected.append(pattern)

    def check_log(self) -> None:
        log = self.log()
        for line in filter(TROUBLE.search, log.splitlines()):
            assert any(re.search(pattern, line) for pattern in self._expected), f"{line}\n\n{log}"

    def stop(self) -> None:
        """Stops gracefully, so that nginx reports any connection that was left open."""
        self._clients.close()
        for master in [*self._old_masters, self.pid]:
            if is_running(master):
                _quit(master)

    def close(self) -> None:
        try:
            self.stop()
            self.check_log()
        finally:
            shutil.rmtree(self.prefix)
