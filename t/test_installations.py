"""Whole configurations as people have them, after each way of installing."""

import os
import shutil
from pathlib import Path

import pytest

from t.harness import MODULE, configuration, read_proc, serving
from t.installing import ask, attempt, files, needs_stock, run, stock
from t.jobs import HELLO
from tests.needs import as_root
from tests.probe import BUILD, ROOT

NGINX_DEV = Path("/usr/share/nginx/src")

needs_nginx_dev = pytest.mark.skipif(not NGINX_DEV.exists(), reason="nginx-dev is not installed")


@pytest.fixture
def built(tmp_path):
    """A build folder of links, whose back end is only a name."""
    folder = tmp_path / "built"
    folder.mkdir()
    for name in ("ngx_http_moe_module.so", "moectl"):
        (folder / name).symlink_to(BUILD / name)
    (folder / "libmoe_cuda.so").write_text("This is no library. " * 10)
    return f"BUILD={folder}"


@as_root
@needs_stock
def test_debians_stock_configuration_with_a_root_only_model(nginx, standin, tmp_path):
    model = Path(shutil.copy(standin(say=HELLO), tmp_path / "model.gguf"))
    model.chmod(0o600)
    server = stock(nginx, model, MODULE)
    server.start()

    assert ask(server, extra_body={"padding": "x" * 2_000_000}) == "Hello there"
    assert [model.id for model in server.openai.models.list()] == ["model"]
    assert "Uid:\t33\t" in read_proc(server.engine_pid("model"), "status")


def test_a_real_model_answers_from_its_folder(nginx, real_model):
    server = nginx(configuration(f"location /v1/ {{ moe_pass {real_model}/; }}"))
    assert [model.id for model in server.openai.models.list()] == [real_model.name]
    assert "Paris" in ask(
        server, text="What is the capital of France?", temperature=0, max_tokens=20
    )


def test_a_staged_tree_can_be_moved_and_uninstalled(built, tmp_path):
    stage, moved = tmp_path / "a stage", tmp_path / "it's moved"
    (stage / "opt/moe/bin").mkdir(parents=True)
    (stage / "opt/moe/bin/other").touch()
    run("make", "install", built, f"DESTDIR={stage}", "PREFIX=/opt/moe")
    prefix = stage.rename(moved) / "opt/moe"

    assert all(name.startswith("opt/moe/") and (moved / name).exists() for name in files(moved))
    assert (prefix / "share/man/man1/moectl.1").is_file()
    examples = prefix / "share/doc/libnginx-mod-http-moe/examples"
    assert files(examples) == files(ROOT / "conf-examples")
    # It got as far as reading the installed back end.
    assert "libmoe_cuda.so: invalid ELF header" in attempt(prefix / "bin/moectl", "check").stderr

    run("make", "uninstall", f"DESTDIR={moved}", "PREFIX=/opt/moe")
    assert files(moved) == {"opt/moe/bin/other"}


def test_installing_again_leaves_loaded_files_alone(nginx, standin, built, tmp_path):
    modules = tmp_path / "modules"
    install = ["make", "install", built, f"PREFIX={tmp_path}/usr", f"MODULES_DIR={modules}"]
    module = modules / "ngx_http_moe_module.so"
    assert f"load_module {module};" in run(*install)
    server = nginx(serving(standin(say=HELLO)).replace(str(MODULE), str(module)))

    with (modules / "libmoe_cuda.so").open() as held:
        run(*install)
        assert os.fstat(held.fileno()).st_nlink == 0
    assert f"{module} (deleted)" in read_proc(server.engine_pid(), "maps")
    assert ask(server) == "Hello there"


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["install", "PREFIX=local"], "must be absolute paths, and local is not"),
        (["uninstall", "MODULES_DIR=modules"], "must be absolute paths, and modules is not"),
        (["deb", "NGINX_SRC=/usr/src/nginx"], "a package is for the distribution's nginx"),
    ],
)
def test_wrong_variables_are_refused(built, tmp_path, arguments, why):
    done = attempt("make", *arguments, built, f"DESTDIR={tmp_path}/stage/")
    assert done.returncode
    assert why in done.stderr
    assert not (tmp_path / "stage").exists()


def test_no_system_header_comes_before_nginxs():
    """nginx's own build defines _GNU_SOURCE in its headers, where ours does it with a flag."""
    for path in ROOT.glob("ngx_moe_module/*.c"):
        if path.read_text().partition("#include ")[2].startswith("<"):
            assert "ngx_config.h" not in run("cc", "-M", "-MG", "-I.", path), path.name


@pytest.mark.slow
@needs_stock
@needs_nginx_dev
def test_nginxs_own_build_makes_the_module(nginx, standin, tmp_path):
    tree = shutil.copytree(NGINX_DEV, tmp_path / "nginx")
    options = ["--with-compat", f"--add-dynamic-module={ROOT}"]
    run("./configure", *options, cwd=tree, MOE_LIBRARY=str(BUILD / "libmoe.a"))
    run("make", f"-j{os.cpu_count()}", "-f", "objs/Makefile", "modules", cwd=tree)

    server = stock(nginx, standin(say=HELLO), tree / "objs/ngx_http_moe_module.so")
    server.start()
    assert ask(server) == "Hello there"


@pytest.mark.slow
@needs_stock
@needs_nginx_dev
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is no git repository")
def test_a_clone_of_the_last_commit_installs_and_packs(nginx, standin, tmp_path):
    clone, prefix = tmp_path / "home/clone", tmp_path / "prefix"
    run("git", "clone", "--depth=1", ROOT.as_uri(), clone)
    # The tests install no packages.
    make = ["make", f"-j{os.cpu_count()}", "--old-file=deps-deb", "BUILD=build", "NVCC="]
    run(*make, "install", "CFLAGS=-O1", f"PREFIX={prefix}", cwd=clone)
    run(*make, "deb", cwd=clone)

    [package] = clone.glob("build/*.deb")
    assert package.name.startswith("libnginx-mod-http-moe_")
    assert run("git", "status", "--porcelain", "--ignored", cwd=clone) == "!! build/\n"
    assert list(clone.parent.iterdir()) == [clone]
    shutil.rmtree(clone)

    server = stock(nginx, standin(say=HELLO), prefix / "lib/nginx/modules/ngx_http_moe_module.so")
    server.start()
    assert ask(server) == "Hello there"
