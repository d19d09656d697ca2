"""The quick self-test that an engine runs at its start, through `moectl check --model`."""

import pytest

from tests.agreement.programs import probe_rows
from tests.cuda.running import CARDS, check, launched
from tests.emulator.harness import ARCHS
from tests.models.standin import write_gguf

LAYERS = 4


def kernels_of_a_server(path, gpu):
    """What steps of each width launch, with sampling, in a short and in a long context."""
    sequence = ",".join(str(token) for token in range(300, 300 + 263))
    options = ["--chunks=3,1,257,1", "--outputs=1", "--shortlists", "--keys=q8_0", "--values=q8_0"]
    placement = [f"--backend={gpu.library}", f"--gpus={LAYERS},{LAYERS}"]
    probe_rows(path, [sequence], [*options, *placement], env=gpu.environment)
    return launched(gpu)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf(tmp_path_factory.mktemp("model") / "m.gguf", layers=LAYERS, quantized=True)


@pytest.mark.parametrize("arch", ARCHS)
def test_reports_each_wrong_kernel_that_the_model_launches(emulator, model, arch):
    cards = CARDS[arch]
    used = kernels_of_a_server(model, emulator(arch, cards=cards, trace=True, races=False))
    assert len(used) > 10
    missed = []
    for kernel in sorted(used):
        gpu = emulator(arch, cards=cards, wrong_kernel=kernel, races=False)
        gpu.expect_violation("")  # what one kernel spoils may lead the next astray
        run = check("--model", model, gpu=gpu)
        if run.status != 1 or "the self-test failed at " not in run.out:
            missed.append(kernel)
    assert missed == []


@pytest.mark.parametrize("arch", ["qwen35moe", "qwen35", "qwen3moe", "qwen3", "llama"])
def test_passes_in_little_memory_and_frees_it(emulator, tmp_path, arch):
    path = write_gguf(tmp_path / "m.gguf", arch=arch, quantized=arch.endswith("moe"), hollow=True)
    gpu = emulator(cards="gtx1660ti:256m", context="128m", cublas="64m")
    run = check("--model", path, gpu=gpu)
    assert (run.status, run.failures) == (0, [])
    assert gpu.report().of_kind("free")[-1]["held"] <= (128 + 64) << 20


@pytest.fixture(scope="module", params=["35b-a3b", "coder-30b-a3b", "27b"])
def real_shape(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("hollow") / "m.gguf"
    yield write_gguf(path, shape=request.param, layers=LAYERS, hollow=True)
    path.unlink()


@pytest.mark.parametrize("card", ["gtx1660ti", "rtx2060"])
def test_passes_at_real_shapes_with_a_card_s_rounding(emulator, real_shape, card):
    """In what every plan counts for CUDA's context and code, however small the model is."""
    gpu = emulator(cards=f"{card}:256m", rounding="rough", races=False)
    run = check("--model", real_shape, gpu=gpu)
    assert (run.status, run.failures) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize("card", ["gtx1660ti", "h100"])
def test_launches_every_kernel_of_a_real_shape(emulator, real_shape, card):
    used = kernels_of_a_server(real_shape, emulator(cards=card, trace=True, kernels="skip"))
    gpu = emulator(cards=card, trace=True, races=False)
    assert check("--model", real_shape, gpu=gpu).status == 0
    assert len(used) > 10
    assert used - launched(gpu) == set()


@pytest.mark.slow
@pytest.mark.parametrize("kv", ["q4_0", "fp8", "tbq4", "tbq3", "tbqp3"])
def test_passes_at_real_shapes_with_a_packed_cache(emulator, real_shape, kv):
    gpu = emulator(cards="rtx2060:256m", rounding="rough", races=False)
    run = check("--model", real_shape, "--kv", kv, gpu=gpu)
    assert (run.status, run.failures) == (0, [])


@pytest.mark.parametrize("kernel", ["packed_keys", "attention_rotate_back"])
def test_reports_a_wrong_kernel_of_a_packed_cache(emulator, model, kernel):
    gpu = emulator(wrong_kernel=kernel, races=False)
    [failure] = check("--model", model, "--kv", "tbqp3", gpu=gpu).failures
    assert failure.startswith("the self-test failed at attention/TBQP3+TBQ3/")


@pytest.mark.parametrize(
    ("kernel", "variant"),
    [("tensor_sums", "int8-tensor-cores"), ("cublasGemmEx", None), ("cudaGraphLaunch", "graphs")],
)
def test_blames_a_variant_only_if_the_plain_way_is_right(emulator, model, kernel, variant):
    """cuBLAS also multiplies floats, with or without tensor cores."""
    gpu = emulator(cards="rtx2060", wrong_kernel=kernel, races=False)
    [failure] = check("--model", model, gpu=gpu).failures
    blamed = f"{variant}, which an engine would do without: " if variant else ""
    assert failure.startswith(f"{blamed}the self-test failed at ")


def test_names_the_case_and_the_value(emulator, model):
    run = check("--model", model, gpu=emulator(wrong_kernel="add_norm"))
    [failure] = run.failures
    assert failure.startswith("the self-test failed at add_norm/256/t2/added: x[0][")
    assert failure.endswith(" on the CPU")


def test_a_full_card_is_not_called_wrong(emulator, model):
    [failure] = check("--model", model, gpu=emulator(fail_allocation=5)).failures
    assert "out of memory" in failure
    assert "failed at" not in failure
