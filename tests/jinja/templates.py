"""Chat templates as parameters of tests."""

import os
from pathlib import Path
from typing import Any

import pytest

from tests.models.scripts import JSON_TEMPLATE, XML_TEMPLATE


def templates_in(variable: str, folder: str = "") -> list[Any]:
    if not os.environ.get(variable):
        return [pytest.param(None, marks=pytest.mark.skip(reason=f"{variable} is not set"))]
    paths = sorted(Path(os.environ[variable], folder).glob("*.jinja"))
    assert paths, f"{variable} holds no templates"
    return [pytest.param(path.read_bytes().decode(), id=path.stem) for path in paths]


QWEN = templates_in("MOE_SHARED", "templates")
OWN = [pytest.param(path.read_text(), id=path.stem) for path in (XML_TEMPLATE, JSON_TEMPLATE)]
# As Gemma's and Mistral's do, it takes no system text, no tools, and turns only by turns.
ALTERNATING = """{% for m in messages %}
{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('No.') }}{% endif %}
<|im_start|>{{ m.role + '\\n' + m.content }}<|im_end|>
{% endfor %}<|im_start|>assistant"""

qwen_like = pytest.mark.parametrize("template", OWN + QWEN)
