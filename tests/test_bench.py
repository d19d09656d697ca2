"""The benchmark's arithmetic and checks. Nothing here depends on how fast anything runs."""

import subprocess
import sys
from itertools import pairwise
from xml.etree import ElementTree

import gguf
import pytest

from tests.models.prompts import Prompter
from tests.models.vocabulary import CHATML, make_vocabulary
from tests.needs import named
from tests.probe import BUILD
from tools.bench import chat
from tools.bench.agents import summarize
from tools.bench.client import Client, Reply, Timing, check_usage
from tools.bench.context import KEPT, sweep
from tools.bench.history import overhead_ms
from tools.bench.plot import plot, points
from tools.bench.report import table
from tools.bench.servers import BenchError, Setup, peer_launcher
from tools.bench.trace import REPLY_TOKENS, Request, make_trace, minimum
from tools.bench.workloads import WORKLOADS

MODULE = BUILD / "ngx_http_moe_module.so"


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
            "Decode beside a busy process": 10,
            "% of decode alone": 100,
            "Prefill to 16K": 512,
            "Decode at 16K": 10,
        }
    )


class SlowingServer(Client):
    """Remembers its last prompt. Past 4,000 tokens it reads and writes at half its speed."""

    known = 0
    forgets = False

    def resume(self, prompt, tokens):
        cached = 0 if self.forgets or len(prompt) < self.known else min(self.known, len(prompt) - 1)
        self.known, pace = len(prompt), 2 if len(prompt) > 4000 else 1
        first = pace * (len(prompt) - cached) / 512
        usage = {"prompt_tokens_details": {"cached_tokens": cached}}
        return Reply(Timing(0, first, first + pace * (tokens - 1) / 10), usage, {})


def test_a_sweep_counts_only_new_tokens():
    found = sweep(SlowingServer(0, 1000, 0), 9000, 21)
    assert points([found], "Prefill") == [
        (context, pytest.approx(512 if context < 4000 else 256))
        for context in (100, 500, 1200, 2400, 4600, 7500)
    ]
    assert [rate for _, rate in points([found], "Decode")] == pytest.approx([10] * 5 + [5] * 2)
    assert found[KEPT] == pytest.approx(50)

    forgetful = SlowingServer(0, 1000, 0)
    forgetful.forgets = True
    with pytest.raises(BenchError, match="had read 200 tokens of this prompt, but reused 0"):
        sweep(forgetful, 9000, 21)


def test_the_plot_draws_medians_from_zero():
    ours = [{"Decode at 0": rate, "Decode at 5120": 25.0} for rate in (10.0, 50.0, 90.0)]
    picture = ElementTree.fromstring(plot(["Decode"], {"a<b": ours, "peer": []}))
    (line,) = picture.findall(".//{*}polyline")
    assert line.get("points") == "50.0,40.0 400.0,140.0"
    assert "a<b" in picture.itertext()


def test_ratio_is_the_median_of_the_rounds_ratios():
    ours, peer = (
        [{"Decode": rate} for rate in rates] for rates in ((10.0, 20.0, 60.0), (5.0, 40.0, 20.0))
    )
    row = "| Decode | 20.0 (10.0 to 60.0) | 20.0 (5.0 to 40.0) | 2.00 (0.50 to 3.00) |"
    assert table("tok/s", ours, peer).splitlines()[2] == row
    assert table("tok/s", ours[:1], []) == "| tok/s | ngx_moe |\n| --- | ---: |\n| Decode | 10.0 |"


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


def test_the_minimum_starts_at_the_first_message_that_is_new():
    def body(*contents):
        return {"messages": [chat.message("user", content) for content in contents]}

    prompter = Prompter(CHATML, make_vocabulary(2048))
    message, opening = len(prompter.tokens(body("aa"))), len(prompter.tokens(body()))
    message -= opening
    bodies = [body("aa", "bb"), body("aa", "bb", "cc"), body("aa", "dd", "cc"), body("aa", "bb")]
    assert minimum(prompter, bodies) == (2 + 1 + 2 + 0) * message + 4 * opening
    assert minimum(prompter, reversed(bodies)) == minimum(prompter, bodies)


def test_each_agent_fills_its_length_and_rewrites_its_history():
    prompter = Prompter(chat.TEMPLATE.read_text(), make_vocabulary(2048))
    trace = make_trace(prompter, turns=12, length=4096)
    assert trace == make_trace(prompter, turns=12, length=4096)
    assert len({prompter.messages(requests[0].body)[0] for requests in trace}) == 1
    for requests in trace:
        turns = [request.body for request in requests if request.is_turn]
        assert (len(turns), len(requests)) == (12, 18)
        assert 4000 < max(len(prompter.tokens(body)) for body in turns) < 4096 - REPLY_TOKENS
        histories = [prompter.messages(body)[:-1] for body in turns]
        rewrites = [old != new[: len(old)] for old, new in pairwise(histories)]
        assert 1 <= sum(rewrites) <= 2


def reply(prompt, cached, first_text, prompt_ms=0):
    usage = {"prompt_tokens": prompt, "prompt_tokens_details": {"cached_tokens": cached}}
    return Reply(Timing(10, 10 + first_text, 20), usage, {"prompt_ms": prompt_ms})


def test_titles_count_as_tokens_but_not_as_waits():
    turns = [(Request({}, is_turn=True), reply(100, 60, wait)) for wait in (1, 5, 2)]
    figures = summarize([*turns, (Request({}, is_turn=False), reply(30, 0, 9))], fewest=120)
    assert [*figures.values()] == [150, 125, 2000, 5000, 10]


def test_a_history_is_timed_less_the_step_and_only_if_it_was_cached():
    assert overhead_ms(reply(9000, 8950, 0.25, prompt_ms=200)) == 50
    with pytest.raises(BenchError, match="not cached"):
        overhead_ms(reply(9000, 8000, 0.25))


def test_the_peer_gets_slots_that_hold_a_conversation_and_the_same_ram(tmp_path):
    setup = Setup(tmp_path, threads=1, streams=4, context=2000, longest=1000, saved_mib=7)
    assert "-np 2 -c 2000 -cram 7" in " ".join(peer_launcher("peer", [])(setup, 1, tmp_path))


def bench(cache, *options):
    tiny = ["--shape=tiny", "--layers=4", "--threads=1", "--tokens=8", f"--module={MODULE}"]
    command = [sys.executable, "-m", "tools.bench", f"--cache={cache}", *tiny, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


def rows(result):
    assert result.returncode == 0, result.stderr
    lines = [line[2:-2].split(" | ") for line in result.stdout.splitlines() if line[:1] == "|"]
    return {name: cells for name, *cells in lines[2:]}


def test_without_a_peer(tmp_path):
    result = bench(tmp_path, "--rounds=1")
    assert list(rows(result)) == ["Decode", "Prefill, 1K", "Four streams, total"]
    assert "Ratio" not in result.stdout


def test_context_and_tls_rows(tmp_path):
    picture = tmp_path / "speed.svg"
    options = "--rounds=1", "--rows=context,tls", "--length=1440", f"--plot={picture}"
    found = rows(bench(tmp_path, *options))
    assert {"Prefill at 0 to 32", "Decode at 1440", KEPT} < set(found)
    assert float(found["nginx with TLS"][0]) > 0
    assert len(ElementTree.parse(picture).findall(".//{*}polyline")) == 2


def test_one_type_for_all_weights(tmp_path):
    rows(bench(tmp_path, "--rounds=1", "--rows=decode", "--shape=small", "--weights=Q5_K"))
    reader = gguf.GGUFReader(tmp_path / "standins/small-4-q5_k.gguf")
    assert {tensor.tensor_type.name for tensor in reader.tensors} == {"F32", "Q5_K"}


def test_a_miniature_of_the_agent_trace_stays_near_the_minimum(tmp_path):
    found = rows(bench(tmp_path, "--rounds=1", "--rows=agents", "--turns=5", "--length=2048"))
    for context in "Roomy", "Tight":
        assert 95 < float(found[f"{context}: % of the minimum"][0]) < 105


@pytest.mark.slow
def test_short_histories(tmp_path):
    options = "--rounds=1", "--rows=history", "--length=8000", "--shape=narrow", "--layers=2"
    found = rows(bench(tmp_path, *options))
    assert [int(name.split()[0]) for name in found] == [1000, 2000, 4000, 8000]
    assert all(float(cells[0]) > 0 for cells in found.values())


def test_servers_take_turns_to_go_first(tmp_path):
    peer = [f"--peer={named('MOE_LLAMA_CPP')}/llama-server", "--peer-flags=-fa on"]
    result = bench(tmp_path, "--rounds=2", "--rows=decode", *peer)
    assert list(rows(result)) == ["Decode"]
    assert "| tok/s | ngx_moe | Peer | Ratio |" in result.stdout
    turns = [line.split(":")[0] for line in result.stderr.splitlines() if line.startswith("Round")]
    assert turns == ["Round 1, ngx_moe", "Round 1, peer", "Round 2, peer", "Round 2, ngx_moe"]


def test_a_server_that_does_not_start_is_reported_with_its_log(tmp_path):
    result = bench(tmp_path, "--directives=no_such_directive;")
    assert result.returncode == 1
    assert "no_such_directive" in result.stderr
    assert result.stdout == ""
