"""The keys file as nginx reads it, the warnings about keys, and `moectl key`."""

import hashlib
import os
import re
import signal
import subprocess

import pytest

from t.harness import configuration, serving
from t.jobs import HELLO
from t.keys import MODELS, bearer, refused
from tests.probe import BUILD

TEXT = "# Zoë's team \N{KEY}\n\nalice\thush-a  weight=2 # a note\n  bob hush-b"


def keyed(standin, **options):
    return serving(standin(say=HELLO), "context 512;", "moe_keys keys;", **options)


def check(nginx, config, keys=None):
    server = nginx(config, start=False)
    server.expect_log(r"\[emerg\]")
    if keys is not None:
        (server.prefix / "keys").write_bytes(keys)
    return server.command("-T")


def moectl_key(*words, stdout=subprocess.PIPE):
    line = [BUILD / "moectl", "key", *words]
    return subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True, check=False)


def test_any_editor_may_save_it(nginx, standin):
    forms = {
        f"{encoding}-{len(end)}{ord(end[0])}": (mark + TEXT.replace("\n", end)).encode(
            encoding, "replace"
        )
        for encoding, mark in (
            ("utf-8", "\ufeff"),
            ("cp1252", ""),
            ("utf-16-le", "\ufeff"),
            ("utf-16-be", "\ufeff"),
        )
        for end in ("\n", "\r\n", "\r")
    }
    locations = "".join(f"location /{n}/ {{ moe_pass test; moe_keys {n}; }}" for n in forms)
    server = nginx(serving(standin(say=HELLO), "context 512;", locations=locations), start=False)
    for name, data in forms.items():
        (server.prefix / name).write_bytes(data)
    server.start()
    for name in forms:
        for secret, status in (("hush-a", 200), ("hush-b", 200), ("hush", 401)):
            assert server.http.get(f"/{name}/models", headers=bearer(secret)).status_code == status


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("hush-c", "needs a name and then a secret"),
        ("carol hush-c hush-d", "word 3 is none of"),
        ("carol hush-c tokens=hush", "tokens= takes"),
        ("alice hush-c", "line 3 has the same name"),
        (f"carol sha256:{hashlib.sha256(b'hush-b').hexdigest()}", "line 4 has the same secret"),
    ],
)
def test_a_bad_line_fails_with_its_number_and_no_secret(nginx, standin, line, message):
    result = check(nginx, keyed(standin), f"{TEXT}\n{line}\n".replace("\n", "\r\n").encode())
    assert result.returncode == 1
    assert re.search(rf"{message}.* in /\S+/keys:5\n", result.stderr)
    assert "hush" not in result.stderr


def test_a_dump_of_the_configuration_leaves_it_out(nginx, standin, capfd):
    assert check(nginx, keyed(standin), TEXT.encode()).returncode == 0
    dump = capfd.readouterr().out
    assert "moe_keys keys;" in dump
    assert "hush" not in dump


@pytest.mark.parametrize(
    ("directives", "message"),
    [
        ("moe_keys missing;", r'cannot open the keys file ".*/missing" .*No such file'),
        ("moe_keys @PREFIX@;", "is not a regular file"),
        ("moe_keys fifo;", "is not a regular file"),
        ("moe_keys off; moe_keys off;", "is duplicate"),
    ],
)
def test_a_bad_directive(nginx, directives, message):
    server = nginx(configuration(directives), start=False)
    os.mkfifo(server.prefix / "fifo")
    assert re.search(rf"{message}.* in \S+/nginx.conf:\d+", server.refusal())


def test_thousands_of_keys_then_a_bad_file_then_an_empty_one(nginx, standin):
    keys = "".join(f"user{i} hush-{i}\n" for i in range(10_000))
    server = nginx(
        keyed(standin, workers=4, http="add_header X-Key $moe_key;"), files={"keys": keys}
    )

    (server.prefix / "keys").write_text(f"{keys}user7 hush")
    server.expect_log(r"\[emerg\].*duplicate key")
    os.kill(server.pid, signal.SIGHUP)
    server.wait_log(r"line 8 has the same name in \S+/keys:10001")
    for i in (0, 4321, 9999):
        assert (
            server.once("GET", MODELS, headers=bearer(f"hush-{i}")).headers["x-key"] == f"user{i}"
        )

    (server.prefix / "keys").write_text("")
    server.reload()
    assert "has no keys, so every request is refused" in server.log()
    refused(server.once("GET", MODELS, headers=bearer("hush-0")))
    refused(server.once("GET", MODELS))


@pytest.mark.parametrize(
    ("limits", "clashes"),
    [
        ("requests=5r/m", True),
        ("tokens=10t/d", True),
        ("concurrent=3", True),
        ("requests=5r/d tokens=off delay=1s weight=3", False),
    ],
)
def test_a_name_in_two_files_has_one_set_of_limits(nginx, standin, tmp_path, limits, clashes):
    (tmp_path / "more").write_text(f"bob z\nann y {limits}")
    config = keyed(
        standin, locations=f"location /b/ {{ moe_pass test; moe_keys {tmp_path}/more; }}"
    )
    result = check(nginx, config, b"ann x requests=5r/d tokens=9t/d concurrent=2")
    assert result.returncode == clashes
    if clashes:
        assert 'keys named "ann" are one account' in result.stderr
        assert sorted(re.findall(r"/(\w+:\d)", result.stderr)) == ["keys:1", "more:2"]


def test_a_model_that_nothing_serves_is_a_warning(nginx, standin):
    result = check(nginx, keyed(standin), b"a x models=test\nb y models=test,tset")
    assert result.returncode == 0
    assert re.findall(r'\[warn\].*models= names "(\w+)".*/keys:(\d)', result.stderr) == [
        ("tset", "2")
    ]


@pytest.mark.parametrize(
    ("server", "address"),
    [
        ("listen 8080;", "0.0.0.0:8080"),
        ("listen [::]:8080;", "[::]:8080"),
        ("listen 127.0.0.1:8080; listen 192.0.2.1:8080;", "192.0.2.1:8080"),
        ("", "0.0.0.0:80"),
        ("listen 127.1.2.3:8080; listen [::1]:8080; listen unix:@PREFIX@/socket;", None),
        ("listen 8080; moe_keys keys;", None),
        ("listen 8080; moe_keys off;", None),
    ],
)
def test_a_model_beyond_loopback_without_keys_is_a_warning(nginx, standin, server, address):
    http = f"server {{ {server} location / {{ moe_pass test; }} }} server {{ listen 8081; }}"
    # The last word ends nginx before it binds any of these addresses.
    config = serving(standin(say=HELLO), "context 512;", http=http) + "halt;"
    said = check(nginx, config, b"a x").stderr
    assert 'unknown directive "halt"' in said
    warned = re.findall(r"\[warn\].*anyone who can reach (\S+), with no keys.*nginx.conf:\d", said)
    # Without root, nginx's default port is 8000.
    assert [found.replace(":8000", ":80") for found in warned] == ([address] if address else [])


@pytest.mark.parametrize(
    ("location", "warns"),
    [
        ("", True),
        ("proxy_pass http://unix:@PREFIX@/socket;", True),
        ("moe_health;", True),
        ("moe_pass test;", False),
        ("moe_metrics;", False),
        ("location /x/y/ { moe_pass test; }", False),
        ('if ($moe_key = "") { return 401; }', False),
    ],
)
def test_keys_that_guard_nothing_are_a_warning(nginx, standin, location, warns):
    locations = f"location /x/ {{ moe_keys keys; {location} }}"
    result = check(nginx, serving(standin(say=HELLO), "context 512;", locations=locations), b"a x")
    assert result.returncode == 0, result.stderr
    assert ('"moe_keys" does not guard location "/x/"' in result.stderr) == warns


def test_moectl_appends_keys_that_work(nginx, standin, tmp_path):
    path = tmp_path / "keys"
    path.write_text("old hush-old # no final newline")
    secrets = []
    for words in (["alice"], ["bob", "requests=5r/m", "admin"]):
        with path.open("a") as file:
            result = moectl_key(*words, stdout=file)
        assert result.returncode == 0
        secrets.append(result.stderr.split()[-1])
        assert re.fullmatch("sk-moe-[0-9a-f]{40}", secrets[-1])

    alice, bob = (hashlib.sha256(secret.encode()).hexdigest() for secret in secrets)
    assert path.read_text().split("\n")[1:] == [
        f"alice sha256:{alice}",
        f"bob sha256:{bob} requests=5r/m admin",
        "",
    ]
    server = nginx(keyed(standin), files={"keys": path.read_text()})
    for secret in secrets:
        assert server.http.get(MODELS, headers=bearer(secret)).status_code == 200


@pytest.mark.parametrize(
    "words", [[], [""], ["a b"], ["#a"], ["--name"], ["a", "weight=0"], ["a", "admin\nb x"]]
)
def test_moectl_prints_no_line_that_nginx_would_misread(words):
    result = moectl_key(*words)
    assert (result.returncode, result.stdout) == (2, "")
    assert "moectl key" in result.stderr
    assert "sk-moe" not in result.stderr
