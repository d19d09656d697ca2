"""Which cases `make test` runs. `make test-full` adds the rest."""

from typing import Any

import pytest

from tests.agreement.cases import Case
from tests.models.gguf_form import CODED_TYPES, MIX


def _is_quick(case: Case) -> bool:
    """Every model in F32 and in a mix of types, and every type on its own in one model."""
    return case.exact or case.storage in (MIX, *CODED_TYPES) or case.model == "qwen35-2"


def graded(cases: list[Case]) -> list[Any]:
    return [
        pytest.param(case, id=str(case), marks=() if _is_quick(case) else pytest.mark.slow)
        for case in cases
    ]
