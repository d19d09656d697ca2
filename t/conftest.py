"""Fixtures for black-box tests.

    def test_greeting(nginx, standin):
        server = nginx(serving(standin(say=["Hel", "lo"]), "context 512;"))
        server.openai.chat.completions.create(model="test", messages=[...])

A crash or an alert in a server's error log fails the test that owns the server.
"""

import contextlib
import ctypes

import pytest

from t.harness import PROTOCOLS, Nginx, serving
from tests.agreement.workshop import Workshop
from tests.models.scripts import FORMS
from tests.models.standin import write_gguf
from tests.needs import named


def _servers():
    with contextlib.ExitStack() as stack:

        def make(config, start=True, wait=True, files=None):
            server = stack.enter_context(contextlib.closing(Nginx(config)))
            for name, text in (files or {}).items():
                (server.prefix / name).write_text(text)
                if name == "keys":
                    (server.prefix / name).chmod(0o600)  # under root, no worker can read it
            if start:
                server.start()
            if start and wait:
                server.wait_healthy()
            return server

        yield make


@pytest.fixture
def nginx(emulator):
    """nginx(config) starts a server for this test and waits until it is healthy.

    `files` gives the texts of files beside its configuration, by name.
    Asking for `emulator` makes the cards outlast the servers.
    """
    yield from _servers()


@pytest.fixture(scope="module")
def module_nginx(module_emulator):
    """The same, for a server that the tests of one file share."""
    yield from _servers()


@pytest.fixture
def small_pages():
    """For servers whose mapped pages are counted: merging them into huge ones unmaps them."""
    prctl, set_thp_disable = ctypes.CDLL(None).prctl, 41
    assert prctl(set_thp_disable, 1, 0, 0, 0) == 0
    yield
    prctl(set_thp_disable, 0, 0, 0, 0)


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    """For serving(..., protocol=protocol): HTTP/1.1, the same over TLS, and HTTP/2."""
    return request.param


@pytest.fixture(params=FORMS)
def form(request):
    """Each way in which a model writes its calls."""
    return request.param


@pytest.fixture(scope="session")
def standin(tmp_path_factory):
    """standin(**options of write_gguf) is the path of such a model, written once."""
    written = {}

    def make(**options):
        key = repr(sorted(options.items()))
        if key not in written:
            written[key] = write_gguf(tmp_path_factory.mktemp("model") / "standin.gguf", **options)
        return written[key]

    return make


@pytest.fixture(scope="session")
def workshop(tmp_path_factory):
    """The seeded models of tests/agreement/, each written once."""
    return Workshop(tmp_path_factory.mktemp("seeded"))


@pytest.fixture(scope="module")
def scripted(module_nginx, standin):
    """scripted(scripts, settings, template) is a server that the tests of one file share.

    tests/models/scripts.py says what scripts are. Further options are those of serving().
    """
    servers = {}

    def make(scripts, settings="context 8k;", template=None, **options):
        config = serving(standin(scripts=scripts, template=template), settings, **options)
        if config not in servers:
            servers[config] = module_nginx(config)
        return servers[config]

    return make


@pytest.fixture(scope="session")
def real_model():
    return named("MOE_REAL_MODEL").resolve()
