"""Each file of conf-examples/, used as its comments say."""

import contextlib
import functools
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from t.examples import EXAMPLES, add_key, check_stands_alone, read_example, use_tls, wait_access_log
from t.gpu import cards_used, says
from t.harness import NGINX, wait_for
from t.installing import ask
from t.jobs import CHAT, COMPLETIONS, ENDLESS_DECODE, HELLO, QUICK, begin_post, chat, content, error
from t.monitoring import Scrape
from tests.probe import ROOT


@pytest.fixture
def example(nginx, standin):
    """A server, not yet started, with only the example's paths and its address replaced."""

    def prepare(name, gpu=None):
        model = standin(say=HELLO) if gpu else standin(say=HELLO, **QUICK)
        text = read_example(name, model)
        if gpu:
            text = re.sub(r"moe_model \w+ {", rf"\g<0> backend {gpu.library};", text)
            text += gpu.nginx_env
        return nginx(text, start=False)

    return prepare


def start(server):
    """No example may earn the warning about a model that is open to all."""
    said = server.start()
    assert not re.search(r"\[warn\].*(moe_keys|loopback)", said), said
    server.wait_healthy()
    return server


def certificate(folder, name, authority=None):
    """A client's certificate and key; it is its own authority unless one is given."""
    pem, key = folder / f"{name}.pem", folder / f"{name}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    signer = ["-CA", authority[0], "-CAkey", authority[1]] if authority else []
    line = [*request.split(), "-subj", f"/CN={name}", "-out", pem, "-keyout", key, *signer]
    subprocess.run(line, check=True, capture_output=True)
    return pem, key


def test_none_is_left_out():
    source = (ROOT / "t/test_examples.py").read_text() + (ROOT / "t/test_front.py").read_text()
    files = {str(path.relative_to(EXAMPLES)) for path in EXAMPLES.rglob("*") if path.is_file()}
    assert files == set(re.findall(r'"([\w/-]+\.conf)"', source))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.conf")), ids=lambda path: path.name)
def test_it_is_safe_beside_another_nginx(path):
    check_stands_alone(path.read_text())


@pytest.mark.parametrize("name", ["minimal.conf", "two-models.conf"])
def test_on_loopback(example, name):
    server = start(example(name))
    assert ask(server) == "Hello there"
    assert {ask(server, model.id) for model in server.openai.models.list()} == {"Hello there"}


@pytest.mark.parametrize(
    ("name", "cards"), [("small-card.conf", ["gtx1660ti"]), ("two-cards.conf", ["rtx4060ti"] * 2)]
)
def test_on_cards(example, emulator, name, cards):
    gpu = emulator(cards=cards)
    server = start(example(name, gpu))
    assert cards_used(gpu, server.engine_pid("qwen")) == list(range(len(cards)))
    assert says(server) == "Hello there"
    assert len(server.http.get("/v1/status").json()["models"][0]["plan"]["gpus"]) == len(cards)


def test_lan(example, tmp_path):
    server = example("lan.conf")
    trust = use_tls(server, tmp_path)
    alice, admin = add_key(server, "alice"), add_key(server, "prometheus", "admin")
    start(server)

    for version in ("HTTP/1.1", "HTTP/2"):
        client = server.client(verify=trust(), http2=version == "HTTP/2")
        response = client.post(CHAT, json=chat(), headers=alice)
        assert (content(response), response.http_version) == ("Hello there", version)
        error(client.post(CHAT, json=chat()), 401)
    error(client.get("/metrics", headers=alice), 403)
    assert Scrape(server, headers=admin)("moe_key_requests_total", key="alice") == 2
    wait_access_log(server, r" alice .* 200 stop prompt=\d+ completion=4 first_token=\d+\.\d{3}\n")

    limits = client.get("/v1/status", headers=alice).json()["limits"]
    assert (limits["requests"]["limit"], limits["tokens"]["limit"]) == (60, 100000)

    bob = add_key(server, "bob", "requests=1r/h")
    server.reload()
    assert content(server.once("POST", CHAT, json=chat(), headers=bob)) == "Hello there"
    error(server.once("POST", CHAT, json=chat(), headers=bob), 429)


def test_client_certificates(example, tmp_path):
    server = example("client-certificates.conf")
    trust = use_tls(server, tmp_path)
    authority = certificate(server.prefix, "clients-ca")
    alice, bob = (certificate(tmp_path, name, authority) for name in ("alice", "bob"))
    server.client = functools.partial(server.client, verify=trust(*alice))
    start(server)

    for http2 in (False, True):
        assert content(server.client(http2=http2).post(CHAT, json=chat())) == "Hello there"
        for identity in ((), certificate(tmp_path, "stranger")):
            refused = server.client(verify=trust(*identity), http2=http2).post(CHAT, json=chat())
            assert "certificate" in error(refused, 403)["message"]
    wait_access_log(server, r'"CN=alice" .* 200 prompt=\d+ completion=4\n')

    # Requests whose bodies never come.
    with contextlib.ExitStack() as stack:
        for _ in range(4):
            connection = trust(*alice).wrap_socket(server.connect(), server_hostname="localhost")
            begin_post(stack.enter_context(connection), CHAT, 9)
        error(server.http.get("/v1/models"), 429)
        assert server.client(verify=trust(*bob)).get("/v1/models").status_code == 200


def test_agents(example):
    server = example("agents.conf")
    commands = re.findall(
        r"^#   moectl key (\S+ \S+ \S+)", (EXAMPLES / "agents.conf").read_text(), re.M
    )
    editor, nightly = (add_key(server, *words.split()) for words in commands)
    start(server)

    def status():
        return server.http.get("/v1/status", headers=nightly).json()

    body = ENDLESS_DECODE | {"stream": True}
    with ThreadPoolExecutor(1) as pool:
        with server.client().stream("POST", COMPLETIONS, json=body, headers=nightly):
            second = pool.submit(server.once, "POST", CHAT, json=chat(), headers=nightly)
            wait_for(lambda: status()["usage"]["delayed"], "the second request to wait")
            reply = server.http.post(CHAT, json=chat(model="gpt-5"), headers=editor)
            assert content(reply) == "Hello there"
            assert not second.done()
        assert content(second.result()) == "Hello there"
    wait_access_log(server, r"(?m)^nightly .* 200 qwen abandoned ")

    for key in (nightly, editor):
        content(server.http.post(CHAT, json=chat("Shared. " * 50), headers=key))
    wait_access_log(server, r"(?m)^editor .* 200 qwen stop prompt=\d+ cached=\d{3} cache=hit ")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd-analyze is missing")
def test_the_drop_in(tmp_path):
    def complaints(text):
        (tmp_path / "nginx.service.d" / drop_in.name).write_text(text)
        line = ["systemd-analyze", "verify", "--man=no", tmp_path / "nginx.service"]
        said = subprocess.run(line, capture_output=True, text=True)
        return [line for line in said.stderr.splitlines() if "nginx.service" in line]

    drop_in = EXAMPLES / "systemd/ngx_moe.conf"
    (tmp_path / "nginx.service.d").mkdir()
    unit = f"[Service]\nType=forking\nExecStart={NGINX}\nExecStop={NGINX} -s quit\n"
    (tmp_path / "nginx.service").write_text(unit)
    assert complaints(drop_in.read_text()) == []
    assert complaints(drop_in.read_text().replace("=infinity", "=endless"))


def test_the_drop_in_outlasts_a_drain():
    text = (EXAMPLES / "systemd/ngx_moe.conf").read_text()
    manual = (ROOT / "docs/directives.md").read_text()
    drain = re.search(r"Default: drain_timeout (\d+)m;", manual)[1]
    shutdown = re.search(r"worker_shutdown_timeout (\d+)m;", text)[1]
    assert int(drain) < int(shutdown) < int(re.search(r"(?m)^TimeoutStopSec=(\d+)min", text)[1])
