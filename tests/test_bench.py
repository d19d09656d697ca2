"""The benchmark's arithmetic and checks. Nothing here depends on how fast anything runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tools.bench.client import Client, Timing, check_usage
from tools.bench.report import table
from tools.bench.servers import BenchError
from tools.bench.workloads import WORKLOADS

MODULE = Path(os.environ.get("MOE_BUILD", "build"), "ngx_http_moe_module.so")


class SteadyServer(Client):
    """Reads 512 tokens a second and writes 10, for any number of streams."""

    def complete(self, prompt, tokens):
        first = 100 + len(prompt) / 512
        return Timing(100, first, first + (tokens - 1) / 10)


def test_rates():
    client, rates = SteadyServer(0, 1000, 0), {}
    for workload in WORKLOADS.values():
        rates |= workload.measure(client, 21)
    assert rates == pytest.approx(
        {
            "Decode": 10,
            "Prefill, 1K": 512,
            "Four streams, total": 4 * 21 / 2.03125,
            "Prefill to 16K": 512,
            "Decode at 16K": 10,
        }
    )


def test_ratio_is_the_median_of_the_rounds_ratios():
    ours, peer = ([{"Decode": rate} for rate in rates] for rates in ((10, 20, 60), (5, 40, 20)))
    row = "| Decode | 20.0 (10.0 to 60.0) | 20.0 (5.0 to 40.0) | 2.00 (0.50 to 3.00) |"
    assert table(ours, peer).splitlines()[2] == row
    assert table(ours[:1], []) == "| tok/s | ngx_moe |\n| --- | ---: |\n| Decode | 10.0 |"


def test_both_servers_get_the_same_prompts_and_none_shares_a_prefix():
    clients = [Client(port, 100, seed=1) for port in (1, 2)]
    first, second = ([client.prompt(5) for _ in range(40)] for client in clients)
    assert first == second
    assert len({prompt[0] for prompt in first}) == 40


@pytest.mark.parametrize(
    "change",
    [
        {"prompt_tokens": 15},
        {"completion_tokens": 7},
        {"completion_tokens": None},
        {"prompt_tokens_details": {"cached_tokens": 3}},
    ],
)
def test_other_token_counts_than_asked_are_refused(change):
    usage = {"prompt_tokens": 16, "completion_tokens": 8}
    check_usage(usage, 16, 8)
    with pytest.raises(BenchError, match="counted"):
        check_usage(usage | change, 16, 8)


def bench(cache, *options):
    tiny = ["--shape=tiny", "--layers=4", "--threads=1", "--tokens=8", f"--module={MODULE}"]
    command = [sys.executable, "-m", "tools.bench", f"--cache={cache}", *tiny, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


def row_names(result):
    assert result.returncode == 0, result.stderr
    return [line.split(" | ")[0][2:] for line in result.stdout.splitlines() if line[:1] == "|"][2:]


def test_without_a_peer(tmp_path):
    result = bench(tmp_path, "--rounds=1")
    assert row_names(result) == ["Decode", "Prefill, 1K", "Four streams, total"]
    assert "Ratio" not in result.stdout


def test_servers_take_turns_to_go_first(tmp_path):
    if not os.environ.get("MOE_LLAMA_CPP"):
        pytest.skip("MOE_LLAMA_CPP does not name a folder of llama.cpp's binaries")
    peer = [f"--peer={os.environ['MOE_LLAMA_CPP']}/llama-server", "--peer-flags=-fa on"]
    result = bench(tmp_path, "--rounds=2", "--rows=decode", *peer)
    assert row_names(result) == ["Decode"]
    assert "| tok/s | ngx_moe | Peer | Ratio |" in result.stdout
    turns = [line.split(":")[0] for line in result.stderr.splitlines() if line.startswith("Round")]
    assert turns == ["Round 1, ngx_moe", "Round 1, peer", "Round 2, peer", "Round 2, ngx_moe"]


def test_a_server_that_does_not_start_is_reported_with_its_log(tmp_path):
    result = bench(tmp_path, "--directives=no_such_directive;")
    assert result.returncode == 1
    assert "no_such_directive" in result.stderr
    assert result.stdout == ""
