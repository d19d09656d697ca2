"""With several engines, a conversation returns to the one that has it."""

import contextlib

import pytest

from t.cache import HYBRID, Witness, caching, opening
from t.harness import wait_for
from t.jobs import (
    CHAT,
    ENDLESS_DECODE,
    HELLO,
    QUICK,
    answer,
    each,
    held_down,
    post_raw,
    restart,
    wait_load,
)

# A body this large is worth any wait.
PINNED = {"prompt_cache_key": "one", "padding": "x" * 200_000}


def test_conversations_spread_and_return(nginx, standin):
    def config(workers):
        settings = "engines 2; cache_path cache;"
        return caching(standin(**HYBRID), settings, workers=workers, listen="reuseport")

    witness = Witness(nginx(config(1)))
    # Nothing but these comes between, so that taking turns is all that can spread them.
    bodies = [{"messages": opening(name, 200), "max_tokens": 1} for name in "abcd"]
    usages = [witness.post(CHAT, body)["usage"] for body in bodies]
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
    assert list(map(bool, cached)) == [False, False, True, True]

    witness.computed_since(0, sum(usage["prompt_tokens"] for usage in usages) - sum(cached))
    turns = [witness.ask(body["messages"]) for body in bodies]
    for event in ("reload", "nothing", "restart"):
        if event == "reload":
            witness.server.reload(config(4))
        elif event == "restart":
            restart(witness.server)
        turns = [witness.ask(turn.then(event)) for turn in turns]
        for turn in turns:
            turn.check_frugal()


@pytest.fixture
def pair(nginx, standin):
    settings = "context 256k; parallel 16; engines 2;"
    return nginx(caching(standin(say=HELLO, **QUICK), settings, workers=2))


def find_home(server):
    with post_raw(server, ENDLESS_DECODE | PINNED):
        wait_load(server, running=1)
        home = each(server, "running").index(1)
    wait_load(server, running=0)
    return home


def test_an_engine_that_is_very_much_busier_is_left(pair):
    home = find_home(pair)
    with contextlib.ExitStack() as stack:
        for count in range(1, 11):
            stack.enter_context(post_raw(pair, ENDLESS_DECODE | PINNED))
            wait_load(pair, running=count)
            assert each(pair, "running")[home] == min(count, 9)


def test_an_engine_that_is_down_is_not_waited_for(pair):
    with held_down(pair, f"test #{find_home(pair)}"):
        assert answer(pair, **PINNED) == "Hello there"


def test_after_a_reload_a_conversation_waits_for_its_engine(pair):
    home = find_home(pair)
    with post_raw(pair, ENDLESS_DECODE | PINNED) as old:
        wait_load(pair, running=1)
        pair.reload()
        wait_for(lambda: sorted(each(pair, "status")) == ["ok", "waiting"], "the other engine")
        with post_raw(pair, ENDLESS_DECODE | PINNED):
            assert answer(pair, prompt_cache_key="another") == "Hello there"
            old.close()
            wait_load(pair, running=1)
            assert each(pair, "running")[home] == 1


def test_a_short_conversation_does_not(pair):
    find_home(pair)
    with post_raw(pair, ENDLESS_DECODE | PINNED):
        wait_load(pair, running=1)
        pair.reload()
        assert answer(pair, prompt_cache_key="one") == "Hello there"
