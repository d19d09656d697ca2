"""What `nginx -t` refuses, and what it says."""

import pytest
from gguf import GGMLQuantizationType as Type

from t.harness import configuration, serving
from t.jobs import HELLO, answer
from tests.files.damage import LFS_POINTER
from tests.files.samples import Stored, make_folder, make_gguf
from tests.models.standin import write_gguf


def refusal(nginx, config):
    return nginx(config, start=False).refusal()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("file other.gguf;", '"file" directive is duplicate'),
        ("template a b;", 'invalid number of arguments in "template"'),
        ("alias;", 'invalid number of arguments in "alias"'),
        ('alias "";', "a model's name must have 1 to 255 bytes"),
        (f"alias {'a' * 256};", "a model's name must have 1 to 255 bytes"),
        ("alias test;", 'duplicate model id "test"'),
        ("context 512; context 512;", '"context" directive is duplicate'),
        ("context lots;", 'context: "lots" is not auto or a whole number'),
        ("parallel 0;", 'parallel: "0" is not'),
        ("kv_cache f64;", '"f64" is not f16, q8_0, fp8, q4_0, tbq4, tbq3 or tbqp3'),
        ("mlock maybe;", '"maybe" is not auto, on or off'),
        ("sampling top_p=2;", "top_p must be a number from 0 to 1"),
        ("template /missing/chat.jinja;", "/missing/chat.jinja"),
        ("backend a b;", 'invalid number of arguments in "backend"'),
        ("engines 0;", 'engines: "0" is not'),
        ("devices first;", 'devices: "first" is not'),
        ("gpu_memory 120%;", "gpu_memory: "),
        ("colour blue;", 'unknown directive "colour"'),
        ("context { }", 'unexpected "{"'),
    ],
)
def test_a_bad_setting(nginx, standin, settings, message):
    said = refusal(nginx, serving(standin(say=HELLO), settings))
    assert message in said
    assert "nginx.conf:" in said


@pytest.mark.parametrize(
    ("http", "location", "message"),
    [
        ("moe_model c { }", "", 'moe_model "c" has no "file"'),
        ("moe_model a { }", "", 'duplicate moe_model "a"'),
        ("", "moe_pass c;", 'unknown moe_model "c"'),
        ("", 'moe_pass "";', 'unknown moe_model ""'),
        ("", "moe_pass a c.gguf;", 'unknown moe_model "c.gguf"'),
        ("", "moe_pass a a;", 'duplicate model id "a"'),
        ("", "moe_pass a default=b;", 'the default "b" is not one of the models'),
        ("", "moe_pass a b default=a default=b;", "has more than one default"),
        ("", "moe_pass default=a;", "names no model"),
        ("", "moe_pass a; moe_pass b;", '"moe_pass" directive is duplicate'),
        ("", "moe_pass a; moe_health;", "needs a location of its own"),
        ("", "moe_health; moe_pass a;", "needs a location of its own"),
        ("", "moe_model c { }", '"moe_model" directive is not allowed here'),
        ("moe_pass a;", "", '"moe_pass" directive is not allowed here'),
    ],
)
def test_a_bad_directive(nginx, standin, http, location, message):
    models = "".join(f"moe_model {name} {{ file {standin(say=HELLO)}; }}" for name in "ab")
    assert message in refusal(nginx, configuration(f"location / {{ {location} }}", models + http))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda good: None, "No such file"),
        (lambda good: b"", "empty"),
        (lambda good: b"<!DOCTYPE html><title>Not Found</title>", "GGUF"),
        (lambda good: LFS_POINTER, "LFS"),
        (lambda good: good[:1000], "truncated"),
        (lambda good: good[:-1000], "truncated"),
        (lambda good: good.replace(b"qwen35moe", b"qwen99moe"), "qwen99moe"),
    ],
    ids=["missing", "empty", "foreign", "lfs", "cut-header", "cut-weights", "architecture"],
)
def test_a_bad_model_file(nginx, standin, tmp_path, damage, cause):
    path = tmp_path / "model.gguf"
    data = damage(standin(say=HELLO).read_bytes())
    if data is not None:
        path.write_bytes(data)
    said = refusal(nginx, configuration(f"location / {{ moe_pass {path}; }}"))
    assert str(path) in said
    assert cause in said.replace(str(path), "")


def test_a_missing_shard(nginx, tmp_path):
    folder = make_folder(tmp_path / "model", shards=2)
    shard = folder / "model-00002-of-00002.safetensors"
    shard.unlink()
    said = refusal(nginx, configuration(f"location / {{ moe_pass {folder}; }}"))
    assert f"{shard}: a shard that the index lists: cannot open it: No such file" in said


def test_an_unknown_tensor_type(nginx, tmp_path):
    name = "blk.1.attn_output.weight"
    path = make_gguf(tmp_path / "model.gguf", tensors={name: Stored.zeros(64, 128, Type.Q8_1)})
    said = refusal(nginx, configuration(f"location / {{ moe_pass {path}; }}"))
    assert str(path) in said
    assert name in said
    assert "Q8_1" in said


def test_a_template_that_does_not_parse(nginx, standin, tmp_path):
    (tmp_path / "chat.jinja").write_text("{% if messages %}")
    said = refusal(nginx, serving(standin(say=HELLO), f"template {tmp_path}/chat.jinja;"))
    assert "chat.jinja" in said


def test_master_process_off(nginx, standin):
    config = serving(standin(say=HELLO)) + "master_process off;"
    assert '"master_process" must be on' in refusal(nginx, config)


def test_the_module_alone_changes_nothing(nginx):
    server = nginx(configuration("location / { return 200 plain; }", workers=2))
    assert server.http.get("/").text == "plain"
    assert len(server.children()) == 2

    server.configure(configuration("").partition("http {")[0])
    assert server.command("-t").returncode == 0


def test_a_check_reads_no_weights(nginx, standin, tmp_path):
    path = standin(shape="35b-a3b", layers=4, hollow=True)
    peak = tmp_path / "peak"
    measure = (
        "import resource, subprocess, sys; code = subprocess.call(sys.argv[2:]);"
        "peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss;"
        "open(sys.argv[1], 'w').write(str(peak)); sys.exit(code)"
    )
    server = nginx(serving(path, "context 1k;"), start=False)
    result = server.command("-t", wrapper=["python3", "-c", measure, str(peak)])
    assert result.returncode == 0, result.stderr
    assert int(peak.read_text()) * 1024 < path.stat().st_size / 8


def test_signals_after_the_model_is_deleted(nginx, tmp_path):
    path = write_gguf(tmp_path / "model.gguf", say=HELLO)
    server = nginx(serving(path))
    path.unlink()

    reload = server.command("-s", "reload")
    assert reload.returncode == 1
    assert str(path) in reload.stderr
    assert answer(server) == "Hello there"
    assert server.command("-s", "reopen").returncode == 0
