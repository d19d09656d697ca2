import pytest

from tests.scripts import mock_hub


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    """In every test here, so that none can reach the real hub or see a real token."""
    with mock_hub.running() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url + "/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        yield hub
