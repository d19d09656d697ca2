"""Reloads and upgrades, on an emulated card that has room for only one engine."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.gpu import ENDLESS, LONG, cards_used, on, says
from t.harness import configuration, is_running, wait_for
from t.jobs import HELLO, QUICK, health, stream

CARD_BYTES = 360 << 20
CARD = f"gtx1660ti:{CARD_BYTES}"


@pytest.fixture
def gpu(emulator):
    return emulator(cards=CARD, shared=True)


@pytest.fixture
def config(gpu, standin):
    def make(say=HELLO, name="test"):
        text = on(gpu, standin(say=say, **QUICK), f"devices 0; {LONG}", workers=4)
        return re.sub("(moe_model|moe_pass) test", rf"\1 {name}", text)

    return make


def wait_for_the_card(server):
    wait_for(lambda: "still has the GPU" in health(server).get("cause", ""), "the new engine")


def plans(server):
    return [line.partition("plan: ")[2] for line in server.log().splitlines() if "plan: " in line]


def check_replaced(server, gpu, name="test"):
    assert cards_used(gpu, server.engine_pid(name)) == [0]
    first, second = plans(server)
    assert first == second
    assert 2 * gpu.report().peak_bytes[0] > CARD_BYTES
    assert "waiting for the GPU's memory" not in server.log()
    assert "[error]" not in server.log()


def test_checks_pass_while_the_server_has_the_card(nginx, config):
    server = nginx(config())
    assert server.command("-t").returncode == 0
    assert server.command("-s", "reload").returncode == 0
    wait_for(lambda: len(plans(server)) == 2, "the second engine")
    assert says(server) == "Hello there"
    assert len(set(plans(server))) == 1


def test_a_second_start_does_not_disturb_the_checks(nginx, config):
    server = nginx(config())
    server.expect_log(r"bind\(\)")
    assert "Address already in use" in server.command().stderr
    assert server.command("-t").returncode == 0


def test_a_reload_can_move_to_another_card(nginx, emulator, standin):
    gpu = emulator(cards=[CARD] * 2, shared=True)

    def config(card):
        return on(gpu, standin(say=HELLO, **QUICK), LONG, f"env CUDA_VISIBLE_DEVICES={card};")

    server = nginx(config(0))
    server.reload(config(1))
    assert says(server) == "Hello there"
    assert cards_used(gpu, server.engine_pid()) == [1]


def test_a_renamed_model_waits_for_the_card(nginx, gpu, config):
    server = nginx(config())
    with ThreadPoolExecutor() as pool:
        with stream(server, ENDLESS) as received:
            server.reload(config(["Again", " and", " more"], "renamed"))
            wait_for_the_card(server)
            meanwhile = pool.submit(says, server)
            assert "choices" in next(received)
            assert server.engine_pid("renamed") not in gpu.report().pids
        assert meanwhile.result() == "Again and more"
    check_replaced(server, gpu, "renamed")


def test_a_new_binary_waits_for_the_card(nginx, gpu, config):
    server = nginx(config())
    old = server.upgrade()
    wait_for_the_card(server)
    assert server.engine_pid() not in gpu.report().pids

    os.kill(old, signal.SIGQUIT)
    wait_for(lambda: not is_running(old), "the old master to leave")
    assert says(server) == "Hello there"
    check_replaced(server, gpu)


def test_an_upgrade_can_be_called_off(nginx, config):
    server = nginx(config())
    engine = server.engine_pid()
    server.upgrade()
    wait_for_the_card(server)
    os.kill(server.pid, signal.SIGQUIT)
    wait_for(lambda: not is_running(server.pid), "the new master to leave")
    assert says(server) == "Hello there"
    assert is_running(engine)


@pytest.mark.parametrize("retired", [False, True], ids=["at-once", "after-winch"])
def test_an_upgrade_can_be_rolled_back(nginx, emulator, standin, retired):
    """HUP gives the old master a new set of workers, whether or not it still has the first."""
    gpu = emulator(cards=[CARD] * 2, shared=True)
    server = nginx(on(gpu, standin(say=HELLO, **QUICK), f"engines 2; {LONG}"))
    first = set(server.children())
    old = server.upgrade()
    new, server.pid = server.pid, old
    try:
        if retired:
            os.kill(old, signal.SIGWINCH)
            wait_for(lambda: not first & set(server.children()), "the old workers to leave")
            assert says(server) == "Hello there"

        def engines_added():
            now = server.children()
            return [pid for pid in now.keys() - first if "moe engine" in now[pid]]

        os.kill(old, signal.SIGHUP)
        wait_for(lambda: len(engines_added()) == 2, "the second set")
    finally:
        os.kill(new, signal.SIGQUIT)
    wait_for(lambda: not is_running(new), "the new master to leave")
    server.wait_healthy()
    assert says(server) == "Hello there"


def test_a_reload_that_cannot_fit_the_card_is_rejected(nginx, config):
    server = nginx(config())
    engine = server.engine_pid()
    server.expect_log('moe model "test": .*GPU')
    server.configure(config().replace("context 16k", "context 1m; gpu_layers all"))
    assert server.command("-t").returncode == 1
    os.kill(server.pid, signal.SIGHUP)
    server.wait_log(rf'\[emerg\] {server.pid}#.*moe model "test": .*GPU')
    assert says(server) == "Hello there"
    assert server.engine_pid() == engine

    server.reload(config())
    assert says(server) == "Hello there"


@pytest.mark.parametrize("settings", [LONG, ""], ids=["given", "auto"])
def test_models_of_one_configuration_share_a_card(nginx, emulator, standin, settings):
    """The emulator refuses what the two together would take beyond the card."""
    gpu = emulator(cards="gtx1660ti:2g", shared=True)
    models = "".join(
        f"moe_model {name} {{ file {standin(say=[name], **QUICK)}; "
        f"backend {gpu.library}; {settings} }}"
        for name in ("one", "two")
    )
    location = "location /v1/ { moe_pass one two; }"
    server = nginx(configuration(location, models, gpu.nginx_env, workers=4))
    for name in ("one", "two"):
        assert says(server, model=name) == name
        assert cards_used(gpu, server.engine_pid(name)) == [0]

    server.reload()
    assert [says(server, model=name) for name in ("one", "two")] == ["one", "two"]
    assert len(set(plans(server))) == 1
    assert "waiting for the GPU's memory" not in server.log()
