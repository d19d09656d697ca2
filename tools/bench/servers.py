"""Starts a server on a free loopback port, waits until it can serve, and stops it afterwards."""

import http.client
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from scripts.serve import quoted

HOST = "127.0.0.1"
LOAD_SECONDS = 1800
STOP_SECONDS = 30


class BenchError(Exception):
    pass


@dataclass(frozen=True)
class Tls:
    port: int
    certificate: Path
    key: Path


@dataclass(frozen=True)
class Server:
    port: int
    process: int


@dataclass(frozen=True)
class Setup:
    """What both servers are given."""

    model: Path
    threads: int
    streams: int
    context: int  # of all streams together
    longest: int = 1  # tokens that one stream must be able to hold
    saved_mib: int | None = None  # RAM for saved prompts, unless that is left to the server
    tls: Tls | None = None  # a second port, which only nginx opens


# Makes a command line from a setup, a port and an empty folder.
Launcher = Callable[[Setup, int, Path], list[str]]


def _quoted(path: Path) -> str:
    return quoted(path.resolve())


def _located(program: str) -> str:
    found = shutil.which(program) or shutil.which(program, path="/usr/sbin")
    return str(Path(found).absolute()) if found else program


def _tls_directives(tls: Tls) -> str:
    files = f"ssl_certificate {_quoted(tls.certificate)}; ssl_certificate_key {_quoted(tls.key)};"
    return f"listen {HOST}:{tls.port} ssl; {files}"


def nginx_launcher(nginx: str, module: Path, directives: str) -> Launcher:
    """Like the peer it does not speculate, unless the directives say so."""
    directives += "" if "speculate" in directives else " speculate off;"

    def launch(setup: Setup, port: int, prefix: Path) -> list[str]:
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        saved = "" if setup.saved_mib is None else f"cache_size {setup.saved_mib}m;"
        (prefix / "nginx.conf").write_text(f"""
            load_module {_quoted(module)};
            daemon off;
            pid nginx.pid;
            error_log stderr notice;
            events {{ }}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                moe_model bench {{
                    file {_quoted(setup.model)};
                    threads {setup.threads};
                    parallel {setup.streams};
                    context {setup.context};
                    kv_cache q8_0;
                    {saved}
                    {directives}
                }}
                server {{
                    listen {HOST}:{port};
                    {_tls_directives(setup.tls) if setup.tls else ""}
                    location /v1/ {{ moe_pass bench; }}
                    location = /health {{ moe_health; }}
                }}
            }}
        """)
        return [_located(nginx), "-p", str(prefix), "-c", "nginx.conf", "-e", "stderr"]

    return launch


def peer_launcher(program: str, flags: list[str]) -> Launcher:
    def launch(setup: Setup, port: int, _prefix: Path) -> list[str]:
        shared = f"--host {HOST} --port {port} -t {setup.threads} -tb {setup.threads}"
        # Each slot has an equal part of the context.
        shared += f" -np {min(setup.streams, setup.context // setup.longest)} -c {setup.context}"
        shared += "" if setup.saved_mib is None else f" -cram {setup.saved_mib}"
        return [_located(program), "-m", str(setup.model.resolve()), *shared.split(), *flags]

    return launch


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


def _is_healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/health")
            response = connection.getresponse()
            body = response.read().decode(errors="replace")
    except (OSError, http.client.HTTPException):
        return False
    if '"failed"' in body:
        raise BenchError(f"it could not load the model: {body}")
    return response.status == http.client.OK


def _wait_until_healthy(process: subprocess.Popen[bytes], port: int) -> None:
    deadline = time.monotonic() + LOAD_SECONDS
    while not _is_healthy(port):
        if process.poll() is not None:
            raise BenchError(f"it ended with status {process.returncode}")
        if time.monotonic() > deadline:
            raise BenchError(f"it was not ready after {LOAD_SECONDS} s")
        time.sleep(0.2)


def _stop(process: subprocess.Popen[bytes]) -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def serving(launch: Launcher, setup: Setup) -> Iterator[Server]:
    """A failure, also one of the caller's, gains the end of the server's log."""
    with tempfile.TemporaryDirectory(prefix="moe-bench-") as folder:
        prefix, port = Path(folder), free_port()
        prefix.chmod(0o755)  # under root, nginx's workers are another user
        command = launch(setup, port, prefix)
        with (prefix / "log").open("wb") as log:
            process = subprocess.Popen(
                command,
                cwd=prefix,  # a peer may write its own log there
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            _wait_until_healthy(process, port)
            yield Server(port, process.pid)
        except (BenchError, OSError, http.client.HTTPException) as error:
            ending = (prefix / "log").read_text(errors="replace").splitlines()[-15:]
            raise BenchError("\n".join([f"{command[0]}: {error}", *ending])) from error
        finally:
            _stop(process)


@contextmanager
def running(launch: Launcher, setup: Setup) -> Iterator[int]:
    """Yields only the port."""
    with serving(launch, setup) as server:
        yield server.port
