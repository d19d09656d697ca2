"""Each planted bug is caught, and its twin without the bug passes in every order."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.emulator.harness import program

WRONG = "wrong"
INVALID, HANDLE, ADDRESS, RESOURCES, MISALIGNED, FAILED = (
    f"error {status}" for status in (1, 400, 700, 701, 716, 719)
)
NOT_STARTED, CUBLAS_FAILED = "error 3", "error 13"

# What the program prints with the bug, and a pattern for the violation if there is one.
KERNEL_BUGS = {
    "read_past_end": (ADDRESS, "offset 512 are outside an allocation of 512"),
    "write_past_end": (ADDRESS, "offset 512 are outside an allocation of 512"),
    "write_before_start": (ADDRESS, "offset -4 are outside an allocation of 512"),
    "misaligned_load": (MISALIGNED, "align"),
    "shared_overrun": (ADDRESS, "shared"),
    "dynamic_shared_overrun": (ADDRESS, "shared"),
    "missing_barrier": (FAILED, "race"),
    "missing_warp_barrier": (FAILED, "race"),
    "shared_reused_early": (FAILED, "race"),
    "unwritten_shared": (WRONG, None),
    "unwritten_global": (WRONG, None),
    "global_race_of_warps": (FAILED, "race"),
    "global_race_of_blocks": (FAILED, "race"),
    "shuffle_in_half_a_warp": (FAILED, "mask"),
    "gives_up": (FAILED, "trap"),
}
HOST_BUGS = {
    "missing_stream_wait": (WRONG, None),
    "event_recorded_early": (WRONG, None),
    "staging_reused_early": (WRONG, None),
    "missing_event_wait": (WRONG, None),
    "kernel_given_pageable": (ADDRESS, "pageable"),
    "copy_from_pageable": (INVALID, "the source: .* pageable"),
    "copy_past_end": (INVALID, "512 bytes at offset 0 are outside an allocation of 508"),
    "copy_in_wrong_direction": (INVALID, "direction"),
    "use_after_free": (ADDRESS, "freed"),
    "double_free": (INVALID, "not a live allocation"),
    "peer_read": (ADDRESS, "card 1 has no peer access to the memory of card 0"),
    "peer_copy": (INVALID, "card 1 has no peer access to the memory of card 0"),
    "stream_of_other_card": (HANDLE, "the stream belongs to card 0"),
    "default_stream": (HANDLE, "default stream"),
    "destroyed_stream": (HANDLE, "destroyed"),
    "use_after_fork": (NOT_STARTED, "fork"),
    "block_too_large": (INVALID, "block of 128 x 9 x 1"),
    "beyond_launch_bounds": (INVALID, "257 threads and launch bounds of 256"),
    "grid_too_tall": (INVALID, "grid of 1 x 65536 x 1"),
    "empty_grid": (INVALID, "grid of 0 x 1 x 1"),
    "too_many_registers": (RESOURCES, r"1024 threads of \d+ registers"),
    "shared_without_opt_in": (INVALID, "50176 bytes of dynamic shared memory and may have 49152"),
    "opt_in_on_other_card": (INVALID, "50176 bytes of dynamic shared memory and may have 49152"),
    "opt_in_beyond_card": (INVALID, "opts in to 65537 bytes"),
    "gemm_reads_past_end": (CUBLAS_FAILED, "A: 1020 bytes"),
    "gemm_writes_past_end": (CUBLAS_FAILED, "C: 512 bytes"),
    "gemm_on_other_stream": (WRONG, None),
    "workspace_forgotten": (CUBLAS_FAILED, "no workspace"),
    "graph_never_launched": (WRONG, None),
    "graph_with_stale_argument": (WRONG, None),
    "wait_while_capturing": ("error 900", "being captured"),
    "gemm_while_capturing": (CUBLAS_FAILED, "being captured"),
    "destroyed_graph": (INVALID, "graph was destroyed"),
}
BUGS = KERNEL_BUGS | HOST_BUGS
CASES = [*BUGS, "overwritten_by_other_stream", "host_reads_card"]
CARDS = ["gtx1660ti", "gtx1660ti"]
PROGRAMS = Path(__file__).parent / "programs"


def run(gpu, case, version):
    name = "kernel_bugs" if case in KERNEL_BUGS else "host_bugs"
    command = [program(name), case, version]
    return subprocess.run(command, env=gpu.environment, capture_output=True, text=True, timeout=60)


def outcome(gpu, case, version):
    result = run(gpu, case, version)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def test_every_case_of_the_programs_is_tested():
    source = "".join(path.read_text() for path in PROGRAMS.glob("*_bugs.cu"))
    assert sorted(re.findall(r'\{"(\w+)",', source)) == sorted(CASES)


@pytest.mark.parametrize("case", BUGS)
def test_planted_bug_is_caught(emulator, case):
    printed, pattern = BUGS[case]
    gpu = emulator(cards=CARDS)
    gpu.expect_violation("")
    assert outcome(gpu, case, "planted") == printed
    violations = gpu.report().violations
    assert len(violations) == bool(pattern)
    # Without the kernel's own name, which gives the answer away.
    assert not pattern or re.search(pattern, violations[0].replace(case, "")), violations


@pytest.mark.parametrize("case", CASES)
def test_correct_twin_passes(emulator, case):
    for streams, order in ("late", "forward"), ("eager", "reverse"), ("shuffled", "shuffled"):
        gpu = emulator(cards=CARDS, streams=streams, order=order)
        assert outcome(gpu, case, "correct") == "right"


def test_violation_names_the_source_line_and_fails_the_test(emulator):
    lines = (PROGRAMS / "kernel_bugs.cu").read_text().split("\n")
    line = 1 + next(i for i, text in enumerate(lines) if "out[threadIdx.x + bug]" in text)
    gpu = emulator()
    assert f"kernel_bugs.cu:{line}" in run(gpu, "write_past_end", "planted").stderr
    with pytest.raises(AssertionError, match="write_past_end"):
        gpu.assert_clean()
    gpu.expect_violation("write_past_end")


def test_host_cannot_read_a_card(emulator):
    assert run(emulator(), "host_reads_card", "planted").returncode == -signal.SIGSEGV


def test_stream_orders_show_different_bugs(emulator):
    def outcomes(case, streams, seeds=(0,)):
        return [outcome(emulator(streams=streams, seed=seed), case, "planted") for seed in seeds]

    assert outcomes("missing_stream_wait", "eager") == ["right"]
    assert outcomes("overwritten_by_other_stream", "late") == ["right"]
    assert outcomes("overwritten_by_other_stream", "copies") == [WRONG]
    for case in "missing_event_wait", "overwritten_by_other_stream":
        shuffled = outcomes(case, "shuffled", range(16))
        assert set(shuffled) == {"right", WRONG}
        assert outcomes(case, "shuffled", range(16)) == shuffled


def test_check_for_global_races_can_be_turned_off(emulator):
    assert outcome(emulator(races=False), "global_race_of_blocks", "planted") == WRONG
    reverse = emulator(races=False, order="reverse")
    assert outcome(reverse, "global_race_of_blocks", "planted") == "right"
