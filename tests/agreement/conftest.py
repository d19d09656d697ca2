import os
import shutil
from pathlib import Path

import pytest

from tests.agreement.programs import PROBE, TIERS, run
from tests.agreement.workshop import Workshop


def _folder_from(variable, purpose):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name {purpose}")
    return Path(os.environ[variable])


@pytest.fixture(scope="package")
def workshop(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("agreement")
    yield Workshop(scratch)
    shutil.rmtree(scratch)


@pytest.fixture(scope="module")
def real_workshop(tmp_path_factory):
    model = _folder_from("MOE_REAL_MODEL", "the SmolLM2-135M-Instruct folder")
    scratch = tmp_path_factory.mktemp("real")
    yield Workshop(scratch, model)
    shutil.rmtree(scratch)


@pytest.fixture(scope="session")
def llama_cpp():
    return _folder_from("MOE_LLAMA_CPP", "a folder of llama.cpp's binaries")


@pytest.fixture(scope="session")
def present_tiers():
    present = run(PROBE, "--tiers").split()
    assert present == list(TIERS[: len(present)])
    return present


@pytest.fixture(params=[pytest.param(TIERS[0], marks=pytest.mark.slow), *TIERS[1:]])
def tier(request, present_tiers):
    """The probe's option for each CPU tier in turn."""
    if request.param not in present_tiers:
        pytest.skip(f"this CPU cannot run the {request.param} kernels")
    return f"--tier={request.param}"
