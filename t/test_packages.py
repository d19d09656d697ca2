"""The Debian packages, unpacked into a folder. The system's own packages are not touched."""

import re
import shutil

import pytest

from t.harness import read_proc
from t.installing import ask, attempt, files, needs_stock, run, stock
from t.jobs import HELLO
from tests.probe import BUILD, ROOT
from tests.scripts.mock_cuda import fake

NAME = "libnginx-mod-http-moe"
PROGRAMS = [BUILD / "ngx_http_moe_module.so", BUILD / "moectl"]
BACK_END = BUILD / "cuda/75/libmoe_cuda.so"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("dh_nginx"), reason="nginx-dev is not installed"),
]


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("packages")
    (folder / f"{NAME}_0.0.1_all.deb").touch()
    run("scripts/build-deb", folder, *PROGRAMS, *([BACK_END] if BACK_END.exists() else []))
    return folder


@pytest.fixture
def package(packages):
    [path] = packages.glob(f"{NAME}_*.deb")
    return path


def field(package, name):
    return run("dpkg-deb", "--field", package, name).strip()


def maintain(package, server, root, script, *arguments, then=":"):
    """Runs a maintainer script on the server's files, and returns what it asked of the system."""
    text = run("dpkg-deb", "--info", package, script)
    text = re.sub("/etc/nginx/|/run/", f"{server.prefix}/", text)
    text = text.replace("/usr/share/nginx/", f"{root}/usr/share/nginx/")
    for name in ("dpkg-trigger", "invoke-rc.d"):
        fake(root / "fakes" / name, f'echo {name} "$@"; [ "$2" != upgrade ] || {then}')
    test = (
        f"{shutil.which('nginx') or '/usr/sbin/nginx'} -p {server.prefix} -c nginx.conf -e stderr"
    )
    fake(root / "fakes/nginx", f'{test} "$@"')
    done = attempt("sh", "-c", text, script, *arguments, PATH=f"{root}/fakes:/usr/bin:/bin")
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def test_the_module_package_has_its_parts(package, tmp_path):
    assert re.search(r"nginx-abi-\d.*libjansson", field(package, "Depends"))
    assert "cu" not in field(package, "Depends")
    run("dpkg-deb", "--extract", package, tmp_path)

    version = run(tmp_path / "usr/bin/moectl", "--version").split()[1]
    assert field(package, "Version").startswith(f"{version}+")
    assert (tmp_path / "usr/share/man/man1/moectl.1.gz").is_file()
    docs = tmp_path / "usr/share/doc" / NAME
    assert files(docs / "examples") == files(ROOT / "conf-examples")
    assert files(docs / "docs") == files(ROOT / "docs") - {"moectl.1"}
    assert not [name for name in files(tmp_path) if "cuda" in name]


@needs_stock
def test_install_chat_upgrade_and_purge(nginx, standin, package, tmp_path):
    reload = "dpkg-trigger --no-await nginx-reload\n"
    run("dpkg-deb", "--extract", package, tmp_path)
    server = stock(nginx, standin(say=HELLO), None)
    (server.prefix / "modules").symlink_to(tmp_path / "usr/lib/nginx/modules")
    assert maintain(package, server, tmp_path, "postinst", "configure", "") == reload
    server.start()
    assert ask(server) == "Hello there"

    # Only a master that holds a replaced module is replaced.
    assert maintain(package, server, tmp_path, "postinst", "configure", "1") == reload
    run("dpkg-deb", "--extract", package, tmp_path)
    said = maintain(package, server, tmp_path, "postinst", "configure", "1")
    assert said.startswith(f"{reload}invoke-rc.d nginx upgrade\n")
    assert "still runs the old ngx_moe" in said
    pid = server.prefix / "nginx.pid"
    said = maintain(
        package, server, tmp_path, "postinst", "configure", "1", then=f"mv {pid} {pid}.x"
    )
    assert "slow to start" in said
    pid.with_suffix(".pid.x").rename(pid)

    twice = server.prefix / "modules-enabled/twice.conf"
    twice.write_text("load_module modules/ngx_http_moe_module.so;")
    server.expect_log("already loaded")
    assert "your own load_module" in maintain(
        package, server, tmp_path, "postinst", "configure", "1"
    )
    twice.unlink()
    server.upgrade()
    assert "moe_module.so (deleted)" not in read_proc(server.pid, "maps")
    server.stop()

    server.expect_log('unknown directive "moe_pass"')
    maintain(package, server, tmp_path, "prerm", "remove")
    assert "will not start again" in maintain(package, server, tmp_path, "postrm", "remove")
    maintain(package, server, tmp_path, "postrm", "purge")
    assert files(server.prefix / "modules-enabled") == {"test.conf"}


@pytest.mark.skipif(not BACK_END.exists(), reason="there is no nvcc")
def test_the_back_end_needs_its_own_module_and_no_driver_package(packages, package, tmp_path):
    [cuda] = packages.glob(f"{NAME}-cuda_*.deb")
    assert f"{NAME} (= {field(package, 'Version')})" in field(cuda, "Depends")
    assert not re.search("nvidia|cuda", field(cuda, "Depends"))
    assert "nginx-reload" in run("dpkg-deb", "--info", cuda, "triggers")

    for path in (package, cuda):
        run("dpkg-deb", "--extract", path, tmp_path)
    assert (tmp_path / "usr/lib/nginx/modules/libmoe_cuda.so").is_file()
    # Only a back end that has been loaded can say this.
    said = attempt(tmp_path / "usr/bin/moectl", "check", CUDA_VISIBLE_DEVICES="").stderr
    assert re.search("no NVIDIA driver|finds no card", said)


def test_a_bad_version_is_refused(tmp_path):
    done = attempt("scripts/build-deb", tmp_path, *PROGRAMS, DEB_VERSION="one two")
    assert done.returncode
    assert "DEB_VERSION is no Debian version: one two" in done.stderr
