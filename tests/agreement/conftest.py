import shutil

import pytest

from tests.agreement.workshop import Workshop
from tests.needs import named
from tests.processors.tiers import NATIVE


@pytest.fixture(scope="package")
def workshop(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("agreement")
    yield Workshop(scratch)
    shutil.rmtree(scratch)


@pytest.fixture(scope="module")
def real_workshop(tmp_path_factory):
    model = named("MOE_REAL_MODEL")
    scratch = tmp_path_factory.mktemp("real")
    yield Workshop(scratch, model)
    shutil.rmtree(scratch)


@pytest.fixture(scope="session")
def llama_cpp():
    return named("MOE_LLAMA_CPP")


@pytest.fixture(params=[pytest.param(NATIVE[0], marks=pytest.mark.slow), *NATIVE[1:]])
def tier(request):
    """The probe's option for each of this processor's tiers. test_emulated.py has the others."""
    return f"--tier={request.param}"
