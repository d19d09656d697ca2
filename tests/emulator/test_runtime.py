"""The stand-in's cards, memory, report and injected faults, through programs/commands.cu."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.emulator.harness import Counters, program

MIB = 1 << 20
GIB = 1 << 30
NAN = "0 -nan -nan -nan -nan"


class Process:
    def __init__(self, gpu, **environment):
        inherited = {k: v for k, v in gpu.environment.items() if not k.startswith("CUDA_")}
        self.child = subprocess.Popen(
            [program("commands")],
            env=inherited | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.communicate(timeout=60)

    def __call__(self, command, number=0):
        print(command, number, file=self.child.stdin, flush=True)
        return self.child.stdout.readline().strip()

    def resident_bytes(self):
        return int(Path(f"/proc/{self.child.pid}/statm").read_text().split()[1]) * 4096


def test_default_card(emulator):
    with Process(emulator(), MOE_EMULATOR="") as ask:
        assert ask("count") == "0 1"
        assert ask("describe") == "0 bus=1 sm_75 shared=65536 unified=0 NVIDIA GeForce GTX 1660 Ti"
        assert ask("memory") == f"0 {6144 - 128} 6144"


@pytest.mark.parametrize(
    ("environment", "buses"),
    [
        ({}, [2, 3, 1]),
        ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, [1, 2, 3]),
        ({"CUDA_VISIBLE_DEVICES": "2,0"}, [1, 2]),
        ({"CUDA_VISIBLE_DEVICES": "1,7,0"}, [3]),
        ({"CUDA_VISIBLE_DEVICES": "GPU-e2112233-4455-6677-8899-aabbccddeeff,GPU-e0"}, [3, 1]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_visible_cards_and_their_order(emulator, environment, buses):
    with Process(emulator(cards=["gtx1660ti", "spark", "rtx3060"]), **environment) as ask:
        assert ask("count") == (f"0 {len(buses)}" if buses else "100 0")
        found = [ask("describe", i).split()[1] for i in range(len(buses))]
    assert found == [f"bus={bus}" for bus in buses]


@pytest.mark.parametrize(
    "value",
    ["card=t4", "cards=t5", "cards=t4:1x", "streams=soon", "seed", "seed=-1", "shared=on"],
)
def test_bad_setting_aborts(emulator, value):
    with Process(emulator(), MOE_EMULATOR=value) as ask:
        assert ask("count") == ""
    assert ask.child.returncode == -signal.SIGABRT


def test_memory_goes_in_grains_until_it_is_full(emulator):
    gpu = emulator(cards="t4:100m:10m", context="20m", cublas="30m")
    with Process(gpu) as ask:
        assert ask("memory") == "0 70 100"
        for size, left in (1, 68), (MIB, 68), (MIB, 66), (MIB + 1, 64), (2 * MIB + 1, 60):
            assert (ask("allocate", size), ask("memory")) == ("0", f"0 {left} 100")
        assert (ask("cublas"), ask("memory")) == ("0", "0 30 100")
        assert ask("allocate", 30 * MIB + 1) == "2"
        assert ask("allocate", 2**64 - 1) == "2"
        assert ask("allocate", 30 * MIB) == "0"
        assert ask("cublas") == "3"
        assert (ask("free"), ask("memory")) == ("0", "0 30 100")
    assert gpu.report().peak_bytes == {0: 90 * MIB}


def test_card_too_full_for_a_context(emulator):
    with Process(emulator(cards=["t4:1g:1000m", "t4:1g"])) as ask:
        assert (ask("select", 0), ask("select", 1)) == ("2", "0")


def test_large_memory_is_nan_and_takes_no_ram(emulator):
    with Process(emulator(cards="spark")) as ask:
        assert ask("describe") == "0 bus=1 sm_121 shared=101376 unified=1 NVIDIA GB10"
        assert ask("allocate", 20 * GIB) == "0"
        assert [ask("show", at) for at in (0, 7 * GIB - 8, 20 * GIB - 16)] == [NAN] * 3
        assert ask("clear", 10 * GIB) == "0"
        assert ask("show") == "0 -nan 0 0 0"
        assert ask("show", 5 * GIB) == "0 0 0 0 0"
        assert ask("show", 10 * GIB - 4) == "0 0 0 -nan -nan"
        assert ask.resident_bytes() < 100 * MIB


@pytest.mark.parametrize("shared", [False, True])
def test_processes_share_a_card_until_they_die(emulator, shared):
    gpu = emulator(cards="t4:100m", context="10m", shared=shared)
    with Process(gpu) as first, Process(gpu) as second:
        assert first("allocate", 60 * MIB) == "0"
        assert second("memory") == ("0 20 100" if shared else "0 90 100")
        assert second("allocate", 30 * MIB) == ("2" if shared else "0")
        first.child.kill()
        first.child.wait()
        assert second("allocate", 30 * MIB) == "0"
    assert gpu.report().pids == [first.child.pid, second.child.pid]


@pytest.mark.parametrize(
    ("commands", "late"),
    [(["load", "launch"], []), (["launch", "launch"], [False]), (["recurse"], [False, True])],
)
def test_late_loading_is_an_allocation(emulator, commands, late):
    gpu = emulator()
    with Process(gpu) as ask:
        assert {ask("allocate", 16), *map(ask, commands)} == {"0"}
    events = [event for event in gpu.report().allocations if event["event"] == "late_load"]
    assert [event["bytes"] > 16 * MIB for event in events] == late


def test_counters_and_trace(emulator):
    gpu = emulator(trace=True)
    with Process(gpu) as ask:
        assert (ask("allocate", 16), ask("launch", 5), ask("show")) == ("0", "0", "0 5 6 7 8")
        assert gpu.report().counters == Counters(
            launches=1, submissions=2, synchronizations=1, copies_to_host=1, bytes_to_host=16
        )
    (launch,) = gpu.report().of_kind("launch")
    assert "count_up" in launch["kernel"]
    assert (launch["threads"], launch["bytes_written"]) == (4, 16)


@pytest.mark.parametrize(
    ("stride", "sectors"), [(0, 1), (1, 4), (2, 8), (8, 32), (100, 32)], ids=str
)
def test_reads_cost_whole_sectors_which_only_their_own_block_keeps(emulator, stride, sectors):
    """Two blocks of two warps all read the same 32 floats, `stride` apart."""
    gpu = emulator(traffic=True)
    with Process(gpu) as ask:
        assert (ask("allocate", 16000), ask("gather", stride), ask("show")[0]) == ("0", "0", "0")
    counted = gpu.report().counters
    assert counted.device_bytes_read == 4 * 32 * 4
    assert counted.device_sector_bytes == 4 * sectors * 32
    assert counted.device_bytes_fetched == 2 * sectors * 32


def test_skipped_kernels_write_nothing(emulator):
    with Process(emulator(kernels="skip")) as ask:
        assert (ask("allocate", 16), ask("launch"), ask("show")) == ("0", "0", NAN)


@pytest.mark.parametrize(
    ("fault", "count", "driver"),
    [
        ({"driver": "none"}, 35, 0),
        ({"driver": 12080}, 35, 12080),
        ({"cards": "none"}, 100, 13000),
    ],
)
def test_no_driver_or_no_card(emulator, fault, count, driver):
    with Process(emulator(**fault)) as ask:
        assert (ask("count"), ask("driver")) == (f"{count} 0", f"0 {driver}")
        assert (ask("allocate", 1), ask("cublas")) == (f"{count}", "1")


@pytest.mark.parametrize("fault", [{"code": "none"}, {"cards": "gtx1080"}])
def test_no_code_for_the_card(emulator, fault):
    with Process(emulator(**fault)) as ask:
        assert (ask("load"), ask("launch"), ask("allocate", 1)) == ("209", "209", "0")


@pytest.mark.parametrize(
    ("fault", "failing", "sound"),
    [("fail_pinning", "pin", "allocate"), ("fail_allocation", "allocate", "pin")],
)
def test_failed_allocation(emulator, fault, failing, sound):
    with Process(emulator(**{fault: 2})) as ask:
        assert [ask(failing, 1) for _ in range(3)] == ["0", "2", "2"]
        assert [ask(sound, 1) for _ in range(3)] == ["0", "0", "0"]


def test_error_at_a_launch_sticks_to_its_card(emulator):
    with Process(emulator(cards=["t4", "t4"], fail_launch=2)) as ask:
        assert (ask("allocate", 16), ask("launch"), ask("show")) == ("0", "0", "0 0 1 2 3")
        assert (ask("launch"), ask("show")) == ("0", "700")
        assert (ask("launch"), ask("allocate", 1), ask("show")) == ("700", "700", "700")
        assert (ask("select", 1), ask("allocate", 16), ask("show")) == ("0", "0", NAN)


def test_trigger_fails_one_process(emulator):
    gpu = emulator()
    gpu.fail_next_launch()
    for shown in "700", "0 0 1 2 3":
        with Process(gpu) as ask:
            assert (ask("allocate", 16), ask("launch"), ask("show")) == ("0", "0", shown)
    assert [event["what"] for event in gpu.report().of_kind("fault")] == ["launch"]


@pytest.mark.parametrize(("name", "wrong"), [("count_up", True), ("deep_stack", False)])
def test_wrong_kernel_is_silent_and_spoils_only_what_it_writes(emulator, name, wrong):
    with Process(emulator(wrong_kernel=name)) as ask:
        assert (ask("allocate", 32), ask("launch", 4), ask("show", 16)) == ("0", "0", NAN)
        status, *values = map(float, ask("show").split())
    assert status == 0
    assert [abs(value - right) > 1 for right, value in enumerate(values, 4)] == [wrong] * 4
