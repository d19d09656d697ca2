"""Real shapes at a full context and batch stay within a card's workspace and launch limits."""

import pytest

from tests.agreement.programs import run
from tests.models.standin import write_gguf
from tests.probe import BUILD

# One of each kind, and at least two: the last one's MLP sees only the tokens that want logits.
LAYERS = {"35b-a3b": 4, "coder-30b-a3b": 2, "27b": 4}


@pytest.fixture(scope="module", params=LAYERS)
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("hollow") / "model.gguf"
    yield write_gguf(path, shape=request.param, layers=LAYERS[request.param], hollow=True)
    path.unlink()


def sweep(emulator, model, card, batch, parallel, *kind):
    machine = emulator(cards=f"{card}:128g", kernels="skip")
    command = [BUILD / "tests/probes/steps", machine.library, model, "262144"]
    steps = int(run(*command, str(batch), str(parallel), *kind, env=machine.environment))
    assert machine.report().counters.launches > steps > min(batch, 300)


# With and without tensor cores and bfloat16, and with 24 to 170 multiprocessors.
@pytest.mark.parametrize("card", ["gtx1660ti", "rtx2060", "h100", "rtx5090"])
def test_every_shape_of_step_can_be_launched(emulator, model, card):
    for batch, parallel in [(1, 1), (33, 33), (256, 2), (2048, 4)]:
        sweep(emulator, model, card, batch, parallel)


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16"])
def test_so_can_those_of_unquantized_models(emulator, model, kind):
    for card in ["gtx1660ti", "rtx3060"]:
        sweep(emulator, model, card, 40, 20, kind)


@pytest.mark.slow
@pytest.mark.parametrize("card", ["gtx1660ti", "h100"])
def test_so_can_the_largest_that_the_settings_allow(emulator, model, card):
    sweep(emulator, model, card, 16384, 256)
