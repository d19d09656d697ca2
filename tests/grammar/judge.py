"""Whether a text fits a schema, by the `jsonschema` package."""

import json
from typing import Any

from jsonschema import Draft202012Validator


def _no_constants(word: str) -> None:
    raise AssertionError(f"{word} is not JSON")


def assert_valid(text: str, schema: dict[str, Any]) -> None:
    value = json.loads(text, parse_constant=_no_constants)
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    errors = [(e.instance, e.schema) for e in Draft202012Validator(schema).iter_errors(value)]
    assert not errors, f"{text}: {errors}"
