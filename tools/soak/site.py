"""The server that is soaked, and what it holds."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from t.harness import Nginx, free_port, read_proc, serving, wait_for
from t.monitoring import Scrape
from tests.models.standin import write_gguf

WORKERS = 4
CONTEXT = 65536
PARALLEL = 16
BODY_LIMIT = 32 << 20
SMALL_LIMIT = 10_000  # under /small/
STATIC_FILE = "/static.txt"

CLIENT_KEYS = [f"soak-client-secret-{number:02}" for number in range(16)]
LIMITED_KEY = "soak-limited-secret"
ADMIN_KEY = "soak-admin-secret"

AT_REST = {
    "moe_requests_running",
    "moe_requests_waiting",
    "moe_kv_cache_used_tokens",
    "moe_kv_cache_aside_tokens",
    "moe_key_requests_active",
    "moe_key_requests_delayed",
}


class Site(Nginx):
    """`ports` has a loopback port for each protocol."""

    def __init__(self, threads: str) -> None:
        super().__init__("")
        self.ports = {"plain": self.port, "tls": free_port(), "h2": free_port()}
        self.renew_certificate()
        (self.prefix / STATIC_FILE[1:]).write_text("static\n" * 128)

        keys = [f"client{n} {key} weight={1 + n % 3}" for n, key in enumerate(CLIENT_KEYS)]
        keys += [f"limited {LIMITED_KEY} requests=2r/s", f"admin {ADMIN_KEY} admin concurrent=off"]
        (self.prefix / "keys").write_text("\n".join(keys))

        model = write_gguf(self.prefix / "model.gguf", arch="qwen3", layers=1)
        listen = "reuseport sndbuf=8k backlog=4096"
        config = serving(
            model,
            f"context {CONTEXT}; parallel {PARALLEL}; threads {threads};",
            workers=WORKERS,
            listen=listen,
            main="worker_rlimit_nofile 4096;",
            http="ssl_certificate test.crt; ssl_certificate_key test.key;",
            locations=f"""
                listen 127.0.0.1:{self.ports["tls"]} {listen} ssl;
                listen 127.0.0.1:{self.ports["h2"]} {listen} ssl http2;
                moe_keys keys;
                moe_limit concurrent=8 tokens=100000000t/m;
                location /small/ {{ moe_pass test; client_max_body_size {SMALL_LIMIT}; }}
                location = /metrics {{ moe_metrics; }}
                location = {STATIC_FILE} {{ root @PREFIX@; }}
            """,
        )
        config = config.replace("events { }", "events { worker_connections 2048; }")
        self.configure(config.replace("error.log info", "error.log crit"))

    def gauges(self) -> dict[str, float]:
        """Those that an idle server has at zero."""
        scrape = Scrape(self, headers={"x-api-key": ADMIN_KEY})
        assert {family.name for family in scrape.families} >= AT_REST
        return {
            f"{name} {labels[0][1]}": value
            for (name, labels), value in scrape.values.items()
            if name in AT_REST
        }

    def load(self, kind: str) -> float:
        return self.gauges()[f"moe_requests_{kind} test"]

    def wait_settled(self) -> None:
        wait_for(lambda: len(self.children()) == WORKERS + 1, "the old workers to leave")
        self.wait_healthy()

    def processes(self) -> list[int]:
        return [self.pid, *self.children()]


@dataclass
class Holdings:
    """Summed over the master, the workers and the engine."""

    descriptors: int
    private_kib: int
    master_kib: int


def holdings(site: Site) -> Holdings:
    def private(pid: int) -> int:
        return int(re.findall(r"^RssAnon:\s+(\d+)", read_proc(pid, "status"), re.M)[0])

    pids = site.processes()
    descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids)
    return Holdings(descriptors, sum(map(private, pids)), private(site.pid))


def cpu_seconds(site: Site) -> float:
    """Of every thread, to the nanosecond."""
    threads = (path for pid in site.processes() for path in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((path / "schedstat").read_text().split()[0]) for path in threads) / 1e9
