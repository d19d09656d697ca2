"""`make run LAN=1`. Every client here connects to 127.0.0.1."""

import re
import shutil
import socket
import ssl
import stat
import subprocess
import sys

import httpx
import pytest

from scripts import lan
from t.harness import free_port
from tests.models.standin import write_gguf
from tests.scripts.printed import streamed_answer

SDK = """
import openai
messages = [{"role": "user", "content": "Hi"}]
reply = openai.OpenAI().chat.completions.create(model="any", messages=messages)
print(reply.choices[0].message.content)
"""
NODE = """
fetch(process.env.OPENAI_BASE_URL + "/models", {headers: {"x-api-key": process.env.OPENAI_API_KEY}})
    .then(response => response.json()).then(list => console.log(list.data[0].id))
"""


def handshake(site, host):
    """Without a network, and as strictly as Python 3.13 does it."""
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(site.server.certificate, site.server.key)
    client = ssl.create_default_context(cafile=site.authority.certificate)
    client.verify_flags |= ssl.VERIFY_X509_STRICT
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    near, far = client.wrap_bio(down, up, server_hostname=host), server.wrap_bio(up, down, True)
    for end in (near, far):
        with pytest.raises(ssl.SSLWantReadError):
            end.do_handshake()
    near.do_handshake()


def contents(site):
    return [path.read_text() for path in (site.authority.certificate, site.server.key, site.keys)]


def test_what_is_printed_is_all_that_a_client_needs(make, tmp_path):
    model, port = write_gguf(tmp_path / "m.gguf", say=["From", " here"]), free_port()
    run = ["run", "LAN=1", "LAN_NAMES=127.0.0.1", f"PORT={port}", f"MODEL={model}"]
    first = make(*run)
    assert f"Serving at https://127.0.0.1:{port}/v1" in first.stdout, first.stderr
    exports = "\n".join(re.findall("^export .*", first.stdout, re.M))

    def client(*command):
        line = ["sh", "-c", f'{exports}\nexec "$@"', "sh", *command]
        return subprocess.run(line, stdout=subprocess.PIPE, text=True, check=True).stdout

    # What the first run printed holds for the second.
    assert make(*run).returncode == 0
    assert streamed_answer(first) == "From here"
    assert client(sys.executable, "-c", SDK) == "From here\n"

    folder = tmp_path / "cache/lan"
    trust = ssl.create_default_context(cafile=folder / "ca.pem")
    with httpx.Client(verify=trust, http2=True, trust_env=False) as stranger:
        response = stranger.get(f"https://127.0.0.1:{port}/v1/models")
    assert (response.status_code, response.http_version) == (401, "HTTP/2")
    for path in (folder, folder / "keys", folder / "ca.key", folder / "server.key"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0

    if not shutil.which("node"):
        pytest.skip("all but Node passed, which is not installed")
    assert client("node", "-e", NODE) == "m\n"


def test_the_certificate_holds_for_this_machine_and_no_other(tmp_path):
    site = lan.prepare(tmp_path, ["Box.Example"])
    for host in ["box.example", "localhost", "127.0.0.1", "::1", socket.gethostname()]:
        handshake(site, host)
    for host in lan.addresses():
        handshake(site, host)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(site, "other.example")
    with pytest.raises(lan.LanError, match="a,b is neither"):
        lan.prepare(tmp_path, ["a,b"])


def test_clients_need_a_new_file_only_for_a_new_name(tmp_path, capsys, monkeypatch):
    first = contents(lan.prepare(tmp_path, []))
    assert contents(lan.prepare(tmp_path, [])) == first

    moved = lan.prepare(tmp_path, ["192.0.2.7"])
    handshake(moved, "192.0.2.7")
    second = contents(moved)
    assert [a == b for a, b in zip(first, second, strict=True)] == [True, False, True]

    monkeypatch.setattr(lan, "RENEW_DAYS", lan.SERVER_DAYS + 1)
    monkeypatch.setattr(lan, "SERVER_DAYS", lan.SERVER_DAYS + 9)
    renewed = contents(lan.prepare(tmp_path, ["192.0.2.7"]))
    assert [a == b for a, b in zip(second, renewed, strict=True)] == [True, False, True]
    assert not capsys.readouterr().err

    # The old authority cannot sign for it.
    renamed = lan.prepare(tmp_path, ["box.example"])
    handshake(renamed, "box.example")
    assert contents(renamed)[0] != renewed[0]
    assert "Give clients the new one" in capsys.readouterr().err


def test_addresses_come_nearest_to_the_router_first(tmp_path):
    (tmp_path / "route").write_text(
        "Iface\tDestination\tGateway\nwlan0\t00000000\t0101A8C0\t0003\n"
    )
    (tmp_path / "fib_trie").write_text(
        "".join(
            f"  |-- {address}\n     /32 {kind}\n"
            for address, kind in [
                ("127.0.0.1", "host LOCAL"),
                ("172.17.0.1", "host LOCAL"),
                ("192.168.1.255", "link BROADCAST"),
                ("192.168.1.20", "host LOCAL"),
            ]
        )
    )
    (tmp_path / "if_inet6").write_text(
        "00000000000000000000000000000001 01 80 10 80 lo\n"
        "fe800000000000000000000000000002 02 40 20 80 wlan0\n"
        "20010db8000000000000000000000003 02 40 00 01 wlan0\n"
        "20010db8000000000000000000000004 02 40 00 00 wlan0\n"
    )
    assert lan.addresses(tmp_path) == ["192.168.1.20", "172.17.0.1", "2001:db8::4"]
