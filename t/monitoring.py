"""Reading a server's metrics with Prometheus's own parser, and its access log."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from t.harness import Nginx, wait_for

METRICS = "location = /metrics { moe_metrics; }"

VARIABLES = [
    "moe_model",
    "moe_prompt_tokens",
    "moe_cached_tokens",
    "moe_cache_status",
    "moe_completion_tokens",
    "moe_queue_time",
    "moe_first_token_time",
    "moe_finish_reason",
]
_FIELDS = ",".join(f'"{name}":"${name}"' for name in [*VARIABLES, "status", "request_time", "args"])
LOG = f"log_format moe escape=json '{{{_FIELDS}}}'; access_log @PREFIX@/moe.log moe;"

Series = tuple[str, tuple[tuple[str, str], ...]]


class Scrape:
    """scrape("moe_engines", model="test") is a value; `model` is "test" unless there is a key."""

    def __init__(self, server: Nginx, **options: Any) -> None:
        response = server.once("GET", "/metrics", **options)
        assert response.status_code == 200, response.text
        assert response.headers["content-type"] == "text/plain; version=0.0.4; charset=utf-8"
        self.text = response.content.decode()
        self.families = list(text_string_to_metric_families(self.text))
        self.values = dict(self._samples())
        assert len(self.values) == len(list(self._samples())), "a series is there twice"

    def _samples(self, *types: str) -> Iterator[tuple[Series, float]]:
        for family in self.families:
            if family.type in types or not types:
                for sample in family.samples:
                    yield (sample.name, tuple(sorted(sample.labels.items()))), sample.value

    def __call__(self, name: str, **labels: str) -> float:
        if "key" not in labels:
            labels.setdefault("model", "test")
        return self.values[name, tuple(sorted(labels.items()))]

    def counters(self) -> dict[Series, float]:
        return dict(self._samples("counter", "histogram"))


def wait_metric(server: Nginx, name: str, value: float, **labels: str) -> None:
    wait_for(lambda: Scrape(server)(name, **labels) == value, f"{name} {labels} to be {value}")


def tagged(path: str) -> str:
    """`path` with a query by which logged() finds the request."""
    return f"{path}?{uuid.uuid4().hex}"


def logged(server: Nginx, path: str) -> dict[str, str]:
    """The request's line in the log that LOG writes. A variable without a value is empty."""
    tag = f'"args":"{path.partition("?")[2]}"}}'

    def find() -> list[str]:
        return [
            line for line in (server.prefix / "moe.log").read_text().splitlines() if tag in line
        ]

    [line] = wait_for(find, f"{path} in the access log")
    return dict(json.loads(line))
