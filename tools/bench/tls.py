"""The processor time that nginx itself takes to relay a token over TLS."""

import ssl
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path

from tests.models.standin import SHAPES
from tools.bench.client import Client
from tools.bench.servers import HOST, BenchError, Launcher, Setup, Tls, free_port, serving
from tools.bench.suite import Figures, Suite, standin
from tools.bench.workloads import CONTEXT_MARGIN, SHORT_PROMPT, warm_up


def _make_certificate(folder: Path) -> Tls:
    tls = Tls(free_port(), folder / "bench.crt", folder / "bench.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bench"
    files = "-out", str(tls.certificate), "-keyout", str(tls.key)
    command = [*request.split(), "-addext", f"subjectAltName=IP:{HOST}", *files]
    subprocess.run(command, check=True, capture_output=True)
    return tls


def relay_seconds(master: int) -> float:
    """All that the HTTP workers have run so far, in the kernel too."""
    children = Path(f"/proc/{master}/task/{master}/children").read_text().split()
    workers = [Path("/proc", child) for child in children]
    relays = [one for one in workers if b"worker process" in (one / "cmdline").read_bytes()]
    if not relays:
        raise BenchError("it has no HTTP worker")
    return sum(int((one / "schedstat").read_text().split()[0]) for one in relays) / 1e9


def tls_suite(args: Namespace) -> Suite:
    shape = args.shape or "35b-a3b"
    model = standin(args, shape)

    def measure(launch: Launcher, seed: int) -> Figures:
        with tempfile.TemporaryDirectory(prefix="moe-bench-") as folder:
            tls = _make_certificate(Path(folder))
            setup = Setup(model, args.threads, 1, args.tokens + 2 * CONTEXT_MARGIN, tls=tls)
            with serving(launch, setup) as server:
                trust = ssl.create_default_context(cafile=tls.certificate)
                client = Client(tls.port, SHAPES[shape].vocab, seed, trust)
                warm_up(client)
                before = relay_seconds(server.process)
                client.complete(client.prompt(SHORT_PROMPT), args.tokens)
                return {
                    "nginx with TLS": 1e6 * (relay_seconds(server.process) - before) / args.tokens
                }

    note = f"One stream of {args.tokens} tokens, with its handshake"
    return Suite("µs of CPU a token", model, measure, note, peer_flags=None)
