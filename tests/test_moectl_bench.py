"""What moectl bench counts, against the file's own sizes. No check depends on the speed."""

import re
import subprocess

import gguf
import pytest

from tests.agreement.programs import MOECTL
from tests.models.standin import SHAPES, write_gguf
from tests.probe import BUILD

SHAPE = SHAPES["small"]
QUICK = "--time=5", "--context=128", "--batch=6", "--threads=2"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("bench") / "small.gguf", shape="small")


def bench(*arguments, program=BUILD / "moectl"):
    command = [program, "bench", *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300)


def rows(result):
    assert result.returncode == 0, result.stderr
    found = re.findall(
        r"^(\S.*?) +([\d.]+) +([\d.]+) +(\d+)% +([\d.]+) +(\d+)%$", result.stdout, re.M
    )
    return {name: [*map(float, cells)] for name, *cells in found}


def test_rates_are_tokens_times_what_the_file_holds(model):
    found = rows(bench(model, *QUICK))
    tensors = gguf.GGUFReader(model).tensors
    routed = [one for one in tensors if "_exps" in one.name]
    dense = [
        one
        for one in tensors
        if not re.search(r"_exps|token_embd|conv1d|norm|ssm_a$|ssm_dt", one.name)
    ]
    chosen = SHAPE.experts_used / SHAPE.experts
    expert_bytes = chosen * sum(int(one.n_bytes) for one in routed)
    expert_weights = chosen * sum(int(one.n_elements) for one in routed)
    states = 3 * SHAPE.value_heads * SHAPE.state_size**2 * 4
    kv = 129 * 2 * SHAPE.head_size * 34 / 32

    def check(row, column, each_token):
        assert found[row][column] == pytest.approx(found[row][0] * each_token / 1e9, abs=0.051)

    check("Decode at 128", 1, sum(int(one.n_bytes) for one in dense) + expert_bytes + states + kv)
    check("Experts, 1 token", 1, expert_bytes)
    check("Experts, 4 tokens alike", 1, expert_bytes / 4)
    check("Experts, 6 tokens", 3, expert_weights)
    assert {"Decode", "Four streams", "Prefill", "Prefill at 128"} < set(found)


def test_each_break_even_follows_from_its_cost(tmp_path):
    model = write_gguf(tmp_path / "mtp.gguf", shape="small", mtp=True)
    result = bench(model, *QUICK, "--only=drafts", program=MOECTL)
    assert result.returncode == 0, result.stderr
    draft = float(re.search(r"an MTP draft takes ([\d.]+) of a step", result.stdout)[1])
    table = re.findall(r"^Drafts: (\d+) +(\S+) +(\S+) +(\S+) +(\S+)$", result.stdout, re.M)
    assert [int(row[0]) for row in table] == [1, 2, 3, 7, 15]
    for depth, copied, copied_even, guessed, guessed_even in table:
        assert float(guessed) == pytest.approx(float(copied) + int(depth) * draft, abs=0.02)
        for cost, even in (copied, copied_even), (guessed, guessed_even):
            percent = 101 if even == "never" else int(even[:-1])
            less, enough = (
                sum((p / 100) ** i for i in range(int(depth) + 1)) for p in (percent - 1, percent)
            )
            assert percent == 0 or less < float(cost) + 0.01
            assert percent == 101 or enough > float(cost) - 0.01


def test_a_profile_accounts_for_the_whole_step(model):
    result = bench(model, *QUICK[:3], "--profile=16", "--only=four", program=MOECTL)
    assert result.returncode == 0, result.stderr
    lines = re.findall(r"^  (\S.*?) +([\d.]+) +\S+ +([\d.]+)% +\d+ +([\d.]+)$", result.stdout, re.M)
    *parts, whole = [(name, *map(float, cells)) for name, *cells in lines]
    assert [name for name, *_ in parts][1:] == [
        "projections", "attention", "DeltaNet", "dense MLPs", "experts",
    ]  # fmt: skip
    assert sum(part[1] for part in parts) <= whole[1] + 0.01
    assert parts[0][2:] == (100, 1)  # four rows are one task
    assert 0 < whole[2] < 100
    assert whole[3] > 1


def test_one_thread_has_no_speed_up(model):
    result = bench(model, *QUICK[:3], "--profile=1", "--only=four")
    assert re.search(r"^  the step .* 1\.0$", result.stdout, re.M), result.stdout


def test_a_dense_model_has_no_rows_of_experts(tmp_path):
    dense = write_gguf(tmp_path / "dense.gguf", arch="qwen3")
    assert len(rows(bench(dense, *QUICK, "--kv=tbqp3"))) == 5


@pytest.mark.slow
def test_the_stand_in_needs_no_file():
    found = rows(bench(*QUICK, "--layers=4", "--only=, 1 token"))
    kinds = ("Q4_K", "Q5_K", "Q6_K", "IQ4_XS", "IQ3_S", "NVFP4", "E2M1")
    assert list(found) == [f"{kind} experts, 1 token" for kind in kinds]
    rate, gigabytes, *_ = found["Q4_K experts, 1 token"]
    assert gigabytes == pytest.approx(
        rate * 4 * 8 * 3 * 512 * 2048 * 144 / 256 / 1e9, abs=0.06, rel=1e-3
    )


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--threads=0"], 2, '--threads must be from 1 to 1024, not "0"'),
        (["--context=99999999999k"], 2, "--context must be from"),
        (["--batch="], 2, "--batch must be from"),
        (["--kernels=mmx"], 2, 'cannot run "mmx" kernels; it has plain'),
        (["--layers=3"], 2, "--layers must be from 4"),
        (["--kv=q2"], 2, "--kv must be a type of kv_cache"),
        (["--layers=4", "model.gguf"], 2, "--layers is for the stand-in"),
        (["--threads=2", "--profile=4"], 2, "--profile names its own"),
        (["--profile=4", "--only=nothing"], 2, 'no row\'s name holds "nothing"'),
        (["one.gguf", "two.gguf"], 2, "Usage: moectl bench"),
        (["missing.gguf"], 1, "missing.gguf"),
    ],
)
def test_bad_arguments_name_the_cause(arguments, status, cause):
    result = bench(*arguments, program=MOECTL)
    assert result.returncode == status
    assert cause in result.stderr
