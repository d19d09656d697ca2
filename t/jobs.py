"""Requests that stay in a known state for as long as a test needs, and ways to watch them."""

import contextlib
import json
import os
import re
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import httpx

from t.harness import Nginx, events, is_running, process_stat, read_proc, wait_for

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"

HELLO = ["Hel", "lo", " there"]

# The stand-in that decodes fastest.
QUICK = {"arch": "qwen3", "layers": 1}

# On a stand-in with this context, each endless request takes many times the harness's patience.
ROOMY = "context 256k; mlock off;"
ENDLESS_DECODE = {"prompt": "Go", "ignore_eos": True, "max_tokens": 250_000}
ENDLESS_PREFILL = {"prompt": [65] * 250_000, "max_tokens": 1}

# A stream of this outgrows every buffer of a server that listens with NARROW, so it stays
# unfinished until it is read.
NARROW = "sndbuf=8k"
WIDE_TOKENS = 1500
WIDE = {
    "prompt": "Go",
    "ignore_eos": True,
    "max_tokens": WIDE_TOKENS,
    "logprobs": 20,
    "stream": True,
    "stream_options": {"include_usage": True},
}


def chat(text: str = "Hi", **fields: Any) -> dict[str, Any]:
    return {"model": "test", "messages": [{"role": "user", "content": text}], **fields}


def post(server: Nginx, path: str, body: dict[str, Any], **options: Any) -> dict[str, Any]:
    """The answer to a request that has to succeed, made on a new connection."""
    response = server.once("POST", path, json=body, **options)
    assert response.status_code == 200, response.text
    return dict(response.json())


def content(response: httpx.Response) -> str:
    assert response.status_code == 200, response.text
    return str(response.json()["choices"][0]["message"]["content"])


def answer(server: Nginx, **fields: Any) -> str:
    """Asks on a new connection, which a reload cannot have closed."""
    return content(server.once("POST", CHAT, json=chat(**fields)))


def error(response: httpx.Response, status: int) -> dict[str, Any]:
    """Checks for OpenAI's error shape."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    found: dict[str, Any] = response.json()["error"]
    assert set(found) == {"message", "type", "param", "code"}
    return found


def health(server: Nginx) -> dict[str, Any]:
    """The first model's entry."""
    response = server.once("GET", "/health")
    entry: dict[str, Any] = response.json()["models"][0]
    assert response.status_code == (200 if response.json()["status"] == "ok" else 503)
    return entry


def each(server: Nginx, field: str) -> list[Any]:
    """A field of the health of each of its engines."""
    return [engine.get(field) for engine in health(server)["engines"]]


def wait_load(server: Nginx, running: int, waiting: int = 0) -> None:
    wanted = {"running": running, "waiting": waiting}
    wait_for(lambda: wanted.items() <= health(server).items(), str(wanted))


def cpu_ticks(pid: int) -> int:
    return sum(map(int, process_stat(pid)[11:13]))


def wait_asleep(pid: int) -> None:
    def asleep() -> bool:
        before = cpu_ticks(pid)
        time.sleep(0.3)
        return cpu_ticks(pid) == before

    wait_for(asleep, "the engine to sleep")


def kill_engine(server: Nginx, name: str = "test") -> None:
    pid = server.engine_pid(name)
    server.expect_log(f"worker process {pid} exited on signal 9")
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: pid not in server.children(), "the master to notice")


def mapped_bytes(pid: int, path: Path, field: str = "Rss", flag: str = "rd") -> int:
    """A field of smaps, summed over those of a process's mappings of `path` that have `flag`."""
    areas = re.split(r"^(?=[0-9a-f]+-[0-9a-f]+ )", read_proc(pid, "smaps"), flags=re.M)
    mine = [area for area in areas if str(path) in area.partition("\n")[0]]
    assert mine
    flagged = "".join(area for area in mine if re.search(rf"^VmFlags:.* {flag}\b", area, re.M))
    return 1024 * sum(map(int, re.findall(rf"^{field}: +(\d+)", flagged, re.M)))


def locked_bytes(pid: int, path: Path) -> int:
    """How much of `path` is both resident and locked in a process."""
    return mapped_bytes(pid, path, flag="lo")


def post_raw(server: Nginx, body: dict[str, Any], path: str = COMPLETIONS) -> socket.socket:
    """Sends a request and reads nothing. Closing the socket is the disconnect."""
    data = json.dumps(body).encode()
    client = server.connect()
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(data)}\r\n\r\n"
    client.sendall(head.encode() + data)
    return client


def begin_post(client: socket.socket, path: str, size: int) -> None:
    """Returns once a worker waits for a body of `size` bytes."""
    head = f"Host: test\r\nContent-Length: {size}\r\nExpect: 100-continue"
    client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
    assert client.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"


@contextlib.contextmanager
def stream(server: Nginx, body: dict[str, Any]) -> Iterator[Iterator[Any]]:
    """The events of a completion, on a connection of its own with a small receive buffer."""
    small = [(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)]
    transport = httpx.HTTPTransport(
        socket_options=small, verify=False, http2=server.protocol == "h2"
    )
    with (
        contextlib.closing(server.client(transport=transport)) as client,
        client.stream("POST", COMPLETIONS, json={**body, "stream": True}) as response,
    ):
        assert response.status_code == 200, response.read()
        yield events(response.iter_lines())


def check_whole(received: Iterator[Any]) -> None:
    """Reads a WIDE stream to its end."""
    *chunks, usage, done = received
    assert done == "[DONE]"
    assert usage["usage"]["completion_tokens"] == WIDE_TOKENS
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"


@contextlib.contextmanager
def frozen(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def _kill_all(server: Nginx) -> list[int]:
    """Stopped first, so that no process sees another die and has a last word."""
    os.kill(server.pid, signal.SIGSTOP)
    everyone = [server.pid, *server.children()]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in everyone:
            os.kill(pid, number)
    return everyone


def end(server: Nginx, how: signal.Signals = signal.SIGQUIT) -> None:
    """SIGKILL goes to every process, as in a power cut."""
    if not is_running(server.pid):
        return
    if how == signal.SIGKILL:
        everyone = _kill_all(server)
    else:
        everyone = [server.pid, *server.children()]
        os.kill(server.pid, how)
    wait_for(lambda: not any(map(is_running, everyone)), "nginx to end")
    (server.prefix / "nginx.pid").unlink(missing_ok=True)


def restart(server: Nginx, how: signal.Signals = signal.SIGQUIT, config: str = "") -> None:
    end(server, how)
    if config:
        server.configure(config)
    server.start()
    server.wait_healthy()


@contextlib.contextmanager
def held_down(server: Nginx, name: str) -> Iterator[None]:
    """Freezes an engine in its pause after repeated crashes. A pause that is missed is doubled."""

    def pausing() -> bool:
        return "times in a row" in health(server).get("cause", "")

    for _ in range(6):
        kill_engine(server, name)
        wait_for(lambda: pausing() or health(server)["status"] == "ok", "a pause or a recovery")
        with frozen(server.engine_pid(name)):
            if pausing():
                yield
                return
    raise AssertionError(f"{name} never paused after a crash")
