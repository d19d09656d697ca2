"""Presenting a key, and being refused."""

import httpx

from t.jobs import error

MODELS = "/v1/models"


def bearer(secret: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {secret}"}


def bearer_of(name: str) -> dict[str, str]:
    """For a file that gives each NAME the secret secret-of-NAME."""
    return bearer(f"secret-of-{name}")


def refused(response: httpx.Response) -> None:
    """It names no key, and repeats no secret: each of those has "hush" in it."""
    assert error(response, 401)["code"] == "invalid_api_key"
    assert response.headers["www-authenticate"].startswith("Bearer ")
    assert "x-key" not in response.headers
    assert "hush" not in response.text
