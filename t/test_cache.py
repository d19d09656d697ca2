"""A turn computes only what is new, and says so."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from t.cache import (
    ATTENTION_ONLY,
    FULL_REPLY,
    HYBRID,
    SLACK,
    Witness,
    caching,
    message,
    opening,
    words,
)
from t.gpu import complete, on
from t.harness import serving, wait_for
from t.jobs import CHAT, COMPLETIONS, frozen, kill_engine, post_raw, wait_load
from t.monitoring import logged, tagged, wait_metric
from tests.agreement.cases import Case
from tests.needs import IS_ROOT, published_template

PRESERVE = {"chat_template_kwargs": {"preserve_thinking": True}}
TOOL = {"type": "function", "function": {"name": "ls", "description": words("ls")}}


@pytest.fixture(
    scope="module", params=["hybrid", pytest.param("attention-only", marks=pytest.mark.slow)]
)
def model(request, standin):
    return standin(**(HYBRID if request.param == "hybrid" else ATTENTION_ONLY))


@pytest.fixture(scope="module")
def warm(module_nginx, model):
    return Witness(module_nginx(caching(model, "context 8k; batch 128;")))


@pytest.fixture(scope="module")
def cold(module_nginx, model):
    return Witness(module_nginx(caching(model, "cache_size 0;")))


def check(turn, cold, **fields):
    """It was frugal, and its reply is that of a server which saves nothing."""
    turn.check_frugal()
    afresh = cold.ask(turn.messages, **fields)
    assert (afresh.cached, afresh.status) == (0, "off")
    turn.check_same_reply(afresh)


def test_a_stale_start_would_show_in_the_reply(cold):
    one, other = (cold.ask(opening("same question", system=system)) for system in "ab")
    with pytest.raises(AssertionError):
        one.check_same_reply(other)


def test_the_next_turn_with_its_reasoning_kept(warm, cold):
    first = warm.ask(opening("kept", system="kept"), FULL_REPLY, **PRESERVE)
    second = warm.ask(first.then("more"), **PRESERVE)
    assert second.minimum == second.prompt - len(warm.seen[-2])
    assert second.status == "hit"
    check(second, cold, **PRESERVE)


@pytest.mark.parametrize("by", ["client", "template"])
def test_the_next_turn_with_its_reasoning_dropped(warm, cold, by):
    fields = PRESERVE if by == "client" else {}
    turn = warm.ask(opening(by), FULL_REPLY, **fields)
    for text in ("second", "third"):
        turn = warm.ask(turn.then(text, reasoning=by == "template"), **fields)
        check(turn, cold, **fields)


def test_reasoning_that_is_dropped_after_three_tool_rounds(warm, cold):
    messages = opening("rounds")
    for number in range(3):
        warm.ask(messages, tools=[TOOL])
        call = {"id": f"c{number}", "function": {"name": "ls", "arguments": "{}"}}
        messages += [
            {"role": "assistant", "reasoning_content": words(number, 40), "tool_calls": [call]},
            message("tool", words(f"result {number}")) | {"tool_call_id": call["id"]},
        ]
    check(warm.ask(messages, tools=[TOOL]), cold, tools=[TOOL])
    turn = warm.ask([*messages, message("user", "Go on")], tools=[TOOL])
    assert turn.status == "changed:message:2"
    check(turn, cold, tools=[TOOL])


def test_a_second_conversation_with_the_same_system_text(warm, cold):
    warm.ask(opening("one", system="shared"))
    check(warm.ask(opening("another", system="shared")), cold)


@pytest.mark.parametrize("index", [3, 1])
def test_an_edited_message(warm, cold, index):
    messages = warm.ask(opening(f"edited {index}")).then("more")
    warm.ask(messages)
    messages[index] = message("user", messages[index]["content"][:-9] + "Or rather")
    turn = warm.ask(messages)
    assert turn.status == f"changed:message:{index}"
    check(turn, cold)


def test_the_same_request_again(warm, cold):
    warm.ask(opening("again"))
    turn = warm.ask(opening("again"))
    assert turn.status == "hit"
    check(turn, cold)


def test_changed_tools_are_named(warm):
    tools = [TOOL | {"function": {"name": "cat", "description": words("cat")}}]
    first = warm.ask(opening("tools"), tools=[*tools, TOOL])
    assert warm.ask(first.then("more"), tools=tools).status == "changed:tools"


def test_a_raw_prompt_names_the_token_that_changed(warm):
    def ask(prompt):
        path = tagged(COMPLETIONS)
        usage = warm.post(path, {"prompt": prompt, "max_tokens": 1})["usage"]
        status = logged(warm.server, path)["moe_cache_status"]
        return status, usage["prompt_tokens_details"]["cached_tokens"]

    prompt = warm.tokens(words("raw", 200))
    ask(prompt)
    status, cached = ask([*prompt[:150], 33, *prompt[151:]])
    assert status == "changed:token:150"
    assert cached <= 150


def test_a_retry_after_a_cancel(warm):
    messages = opening("cancelled", 5000, system="cancelled")
    before = warm.metric("prefill_tokens_total")
    with post_raw(warm.server, {"messages": messages}, CHAT):
        wait_for(lambda: warm.metric("prefill_tokens_total") > before + 1000, "some progress")
    wait_load(warm.server, running=0)
    done = warm.metric("prefill_tokens_total") - before

    retry = warm.ask(messages)
    assert done < retry.prompt - SLACK, "it was not cancelled"
    retry.minimum = retry.prompt - done
    retry.check_frugal()


def test_requests_that_arrive_together_compute_their_common_start_once(warm):
    bodies = [{"messages": opening(n, system="together"), "max_tokens": 1} for n in "abcd"]
    before = warm.metric("prefill_tokens_total")
    with ThreadPoolExecutor(4) as pool:
        with frozen(warm.server.engine_pid()):
            answers = pool.map(lambda body: warm.post(CHAT, body)["usage"], bodies)
            wait_metric(warm.server, "moe_requests_waiting", 4)
        usages = list(answers)
    prompts = sum(usage["prompt_tokens"] for usage in usages)
    computed = prompts - sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    print(f"computed {computed} of {prompts}, of which 3 times 200 are repeated")
    assert warm.computed_since(before, computed) == computed <= prompts - 3 * 200


def test_a_turn_after_a_dozen_side_requests(nginx, model, cold):
    witness = Witness(nginx(caching(model, "context 2k; cache_size 4m;")))
    first = witness.ask(opening("long", 1200))
    sides = [witness.ask(opening(f"side {n}", system=f"side {n}")) for n in range(12)]
    assert witness.metric("cache_evictions_total") > 0
    reserved = witness.metric("cache_reserved_bytes")
    assert 0 < witness.metric("cache_ram_bytes") <= reserved <= 4 << 20
    check(witness.ask(first.then("more")), cold)
    assert witness.ask(sides[0].then("more")).status == "evicted"

    assert witness.server.http.get("/v1/status").json()["models"][0]["cache"] == {
        "reserved_bytes": reserved,
        "ram_bytes": witness.metric("cache_ram_bytes"),
        "disk_bytes": 0,
        "evictions": witness.metric("cache_evictions_total"),
        "written_bytes": 0,
    }


def test_a_turn_after_a_reload_and_then_a_crash(nginx, model, cold):
    witness = Witness(nginx(caching(model)))
    first = witness.ask(opening("reloaded"))
    assert (first.cached, first.status) == (0, "new")
    witness.server.reload()
    second = witness.ask(first.then("more"))
    check(second, cold)

    # The new engine may not yet have spilled its own turn, but the first is the master's.
    kill_engine(witness.server)
    witness.seen.pop()
    check(witness.ask(first.then("other")), cold)


def test_a_turn_after_a_drain_that_was_cut_short(nginx, model, cold):
    witness = Witness(nginx(caching(model, "context 64k; drain_timeout 500ms;")))
    first = witness.ask(opening("cut"))
    with post_raw(witness.server, {"prompt": "Go", "ignore_eos": True, "max_tokens": 60_000}):
        wait_load(witness.server, running=1)
        witness.server.reload()
        witness.server.wait_log('"drain_timeout" has run out')
    check(witness.ask(first.then("more")), cold)


def test_a_limit_on_file_size_is_warned_of(nginx, model):
    server = nginx(caching(model), start=False)
    server.start(wrapper=["prlimit", f"--fsize={1 << 40}"])
    server.wait_log(r"\[warn\].*will not outlive a reload")
    witness = Witness(server)
    witness.ask(witness.ask(opening("limited")).then("more")).check_frugal()


def test_only_the_engine_and_the_master_hold_saved_prompts(warm):
    def holds(pid):
        links = (os.readlink(link) for link in Path(f"/proc/{pid}/fd").iterdir())
        return any("moe saved prompts" in link for link in links)

    server = warm.server
    if IS_ROOT and not os.access(f"/proc/{server.engine_pid()}/fd/0", os.R_OK):
        pytest.skip("this root may not look at another user's descriptors")
    wait_for(lambda: holds(server.engine_pid()), "the engine")
    assert [pid for pid in server.children() if holds(pid)] == [server.engine_pid()]


@pytest.mark.parametrize("template", [None, pytest.param("qwen3.6", marks=pytest.mark.slow)])
def test_preserve_keeps_old_turns_stable(nginx, standin, template):
    options = {"template": published_template(template)} if template else HYBRID
    witness = Witness(nginx(caching(standin(**options), "reasoning on preserve;")))
    turn = witness.ask(opening("preserved"), FULL_REPLY)
    for text in ("second", "third"):
        turn = witness.ask(turn.then(text), FULL_REPLY)
        assert (turn.status, turn.minimum) == ("hit", turn.prompt - len(witness.seen[-2]))
        turn.check_frugal()


def test_a_card_resumes_from_its_own_memory_and_from_ram(nginx, emulator, workshop):
    model = workshop.gguf(Case("qwen35moe-3"))
    gpu = emulator(cards=["gtx1660ti"], streams="shuffled", races=False)
    settings = "context 128; parallel 1; batch 16; kv_cache f16;"
    server = nginx(on(gpu, model, settings))
    cpu = nginx(serving(model, f"{settings} cache_size 0;"))

    prompt = list(range(60, 100))
    for turn in range(3):
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0, "logprobs": 0}
        answer = server.once("POST", COMPLETIONS, json=body).json()
        cached = answer["usage"]["prompt_tokens_details"]["cached_tokens"]
        # The first prompt's state, before its last token, serves for the few that follow.
        assert cached == (39 if turn else 0)
        expected = pytest.approx(complete(cpu, body)["logprobs"]["token_logprobs"], abs=0.01)
        assert answer["choices"][0]["logprobs"]["token_logprobs"] == expected
        prompt = [*prompt, 65, 66]
        if turn == 1:
            server.reload()
