import os
import shutil
from pathlib import Path

import pytest

from tests.agreement.workshop import Workshop
from tests.processors.tiers import NATIVE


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


@pytest.fixture(params=[pytest.param(NATIVE[0], marks=pytest.mark.slow), *NATIVE[1:]])
def tier(request):
    """The probe's option for each of this processor's tiers. test_emulated.py has the others."""
    return f"--tier={request.param}"
