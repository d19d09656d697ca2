"""Missing, wrong and failing GPUs, injected in the emulator."""

import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from t.gpu import ENDLESS, LONG, SHORT, cards_used, on, says
from t.harness import MODULE, serving, wait_for
from t.jobs import (
    COMPLETIONS,
    HELLO,
    NARROW,
    QUICK,
    error,
    health,
    kill_engine,
    stream,
    wait_asleep,
    wait_load,
)
from tests.emulator.harness import built
from tests.probe import BUILD


@pytest.fixture
def model(standin):
    return standin(say=HELLO, **QUICK)


def check_runs_on_the_cpu_unless_named(nginx, config, why):
    server = nginx(config("context 1k; devices auto;"))
    assert says(server) == "Hello there"
    server.wait_log(rf'moe model "test": .*CPU.*{why}')

    # A stock nginx logs only errors.
    assert re.search(rf'\[warn\] moe model "test": .*CPU.*{why}', server.command("-t").stderr)

    refused = nginx(config("context 1k; devices 0;"), start=False)
    refused.expect_log(r"\[emerg\]")
    for result in (refused.command("-t"), refused.command()):
        assert result.returncode == 1
        assert re.search(rf'moe model "test": .*{why}.* in .*nginx.conf:', result.stderr)


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        ({"driver": "none"}, "no NVIDIA driver is installed"),
        ({"driver": 12080}, "driver is too old.*driver 580 or later"),
        ({"cards": "none"}, "finds no card"),
        ({"cards": "gtx1080"}, "it is sm_61, and the oldest that works is sm_75"),
        ({"code": "none"}, "has no code for sm_75"),
    ],
    ids=["no-driver", "old-driver", "no-device", "old-card", "no-code"],
)
def test_no_usable_card(nginx, emulator, model, fault, why):
    gpu = emulator(**fault)
    check_runs_on_the_cpu_unless_named(nginx, lambda settings: on(gpu, model, settings), why)


@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="this machine has a driver")
def test_the_real_runtime_without_a_driver(nginx, model):
    library = built(BUILD / "cuda/75/libmoe_cuda.so", "test")
    check_runs_on_the_cpu_unless_named(
        nginx,
        lambda settings: serving(model, f"backend {library}; {settings}"),
        "no NVIDIA driver is installed",
    )


def test_no_library_beside_the_module(nginx, model, tmp_path):
    module = shutil.copy(MODULE, tmp_path)
    check_runs_on_the_cpu_unless_named(
        nginx,
        lambda settings: serving(model, settings).replace(str(MODULE), module),
        re.escape(f"{tmp_path}/libmoe_cuda.so"),
    )


def test_a_start_shows_the_plans_warnings_and_nothing_else(nginx, emulator, model):
    server = nginx(on(emulator(driver=12080), model, "context 1k;"), start=False)
    assert server.command("-t", "-q").stderr == ""
    started = server.start()
    assert re.fullmatch(r"nginx: \[warn\] .* it runs on the CPU: .*too old.*\n", started)

    for content in (on(emulator(), model, LONG), serving(model, "context 1k; devices none;")):
        assert "warn" not in nginx(content, start=False).command("-t").stderr


@pytest.mark.parametrize("level", ["error", "notice"])
def test_a_reload_that_falls_to_the_cpu_says_so_once(nginx, emulator, model, level):
    gpu = emulator()
    config = on(gpu, model, "context 1k;").replace("error.log info", f"error.log {level}")
    server = nginx(config.replace("context 1k;", "context 1k; devices none;"))
    gpu.busy.touch()
    server.reload(config)
    assert says(server) == "Hello there"
    server.stop()
    assert len(re.findall(r"\[warn\].* on the CPU: .*busy", server.log())) == 1


def test_a_card_that_is_not_there(nginx, emulator, model):
    server = nginx(on(emulator(), model, "devices 1;"), start=False)
    assert re.search(r"devices.*\b1\b", server.refusal())


def test_a_wrong_kernel_never_serves(nginx, emulator, model):
    server = nginx(on(emulator(wrong_kernel="norm"), model, LONG), wait=False)
    early = server.http.post(COMPLETIONS, json=SHORT)
    assert "self-test" in error(early, 503)["message"]

    engine = server.engine_pid()
    assert health(server)["status"] == "failed"
    assert re.search("self-test.*norm", health(server)["cause"])
    assert "self-test" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
    server.wait_log(r"\[error\].*self-test")
    assert server.engine_pid() == engine


def test_a_sticky_error_ends_requests_and_restarts_the_engine(nginx, emulator, model):
    gpu = emulator()
    plain = "location = /plain { return 200 plain; }"
    server = nginx(on(gpu, model, LONG, locations=plain, listen=NARROW))
    first = server.engine_pid()
    workers = set(server.children()) - {first}

    with ThreadPoolExecutor() as pool, stream(server, ENDLESS) as received:
        next(received)
        whole = pool.submit(server.client().post, COMPLETIONS, json=ENDLESS)
        wait_load(server, running=2)
        gpu.fail_next_launch()

        assert "CUDA error" in list(received)[-1]["error"]["message"]
        assert "CUDA error" in error(whole.result(), 503)["message"]

    assert server.http.get("/plain").text == "plain"
    assert says(server) == "Hello there"
    second = server.engine_pid()
    assert second != first
    assert cards_used(gpu, second) == [0]
    assert workers < set(server.children())
    server.wait_log(rf"\[error\].*CUDA error(.|\n)*worker process {first} exited with code 1")
    assert "in a row" not in server.log()


def test_a_client_that_does_not_read_cannot_hold_up_the_restart(nginx, emulator, standin):
    gpu = emulator()
    pieces = [letter * 1000 for letter in "abc"]
    server = nginx(on(gpu, standin(say=pieces, **QUICK), LONG, listen=NARROW))
    with stream(server, ENDLESS | {"logprobs": 2}) as stalled:
        wait_asleep(server.engine_pid())
        gpu.fail_next_launch()
        assert "CUDA error" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
        assert says(server) == "".join(pieces)
        assert "error" in list(stalled)[-1]


@pytest.mark.slow
def test_a_file_truncated_before_the_upload_fails_without_a_crash(nginx, emulator, model, tmp_path):
    path = Path(shutil.copy(model, tmp_path))
    server = nginx(on(emulator(), path, LONG))
    os.truncate(path, path.stat().st_size // 2)
    kill_engine(server)
    wait_for(lambda: health(server)["status"] == "failed", "the failure")
    assert "truncated" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]


def test_memory_that_another_program_took_is_reported_and_tried_again(nginx, emulator, model):
    server = nginx(on(emulator(fail_allocation=1), model, LONG), wait=False)
    first = server.engine_pid()
    assert "gpu_memory" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
    wait_for(lambda: server.engine_pid() != first, "another try")


def test_a_card_that_is_still_recovering_is_tried_again(nginx, emulator, model):
    gpu = emulator()
    server = nginx(on(gpu, model, LONG))
    gpu.busy.touch()
    kill_engine(server)
    wait_for(lambda: "busy or unavailable" in health(server).get("cause", ""), "the cause")
    assert health(server)["status"] != "failed"

    gpu.busy.unlink()
    server.wait_healthy()
    assert says(server) == "Hello there"


def test_a_card_that_fails_for_good_is_tried_ever_more_slowly(nginx, emulator, model):
    gpu = emulator(fail_launch=1)
    plain = "location = /plain { return 200 plain; }"
    server = nginx(on(gpu, model, LONG, locations=plain), wait=False)

    cause = wait_for(lambda: re.search("3 times.*", health(server).get("cause", "")), "the cause")
    assert "CUDA error" in cause[0]
    assert server.http.get("/plain").text == "plain"
    assert "CUDA error" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
    server.wait_log("crashed 4 times")
    assert re.findall(r"starting it again in (\d+) s", server.log())[:3] == ["1", "2", "4"]


def test_the_other_engine_serves_while_one_has_lost_its_card(nginx, emulator, model):
    gpu = emulator(cards=["gtx1660ti"] * 2)
    server = nginx(on(gpu, model, f"{LONG} engines 2;"))
    before = {server.engine_pid(f"test #{n}") for n in range(2)}

    gpu.fail_next_launch()
    assert "CUDA error" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
    assert [says(server) for _ in range(2)] == ["Hello there"] * 2
    server.wait_healthy()
    assert len(before & set(server.children())) == 1


def test_a_request_does_not_wait_for_ever_when_all_cards_fail(nginx, emulator, model):
    gpu = emulator(cards=["gtx1660ti"] * 2, fail_launch=1)
    server = nginx(on(gpu, model, f"{LONG} engines 2;"), wait=False)
    assert "CUDA error" in error(server.http.post(COMPLETIONS, json=SHORT), 503)["message"]
