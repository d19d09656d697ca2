"""install-packages, with every program that could change the system replaced by a recorder."""

import shutil
import subprocess

import pytest

from tests.scripts.mock_cuda import fake

FAKES = {
    "dpkg-query": 'case "$4" in have*) echo installed ;; old*) echo config-files ;; esac',
    "apt-get": 'echo "apt-get $*"',
    "sudo": 'printf "sudo "; "$@"',
    "nginx": "",
}


@pytest.fixture
def install(tmp_path):
    def install(user, *names, without=""):
        for name in ("grep", "env"):
            (tmp_path / name).symlink_to(shutil.which(name))
        for name, body in (FAKES | {"id": f"echo {user}"}).items():
            fake(tmp_path / name, body)
        if without:
            (tmp_path / without).unlink()
        command = ["scripts/install-packages", *names]
        environment = {"PATH": str(tmp_path)}
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    return install


def test_nothing_happens_when_all_is_there(install):
    result = install(1000, "have1", "have2")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize(("user", "prefix"), [(0, ""), (1000, "sudo ")])
def test_only_the_missing_are_installed(install, user, prefix):
    *_, update, last = install(user, "new", "have", "old").stdout.splitlines()
    assert update.startswith(f"{prefix}apt-get update")
    assert last.startswith(f"{prefix}apt-get install")
    assert last.endswith(" new old")


def test_without_sudo_it_says_what_to_run(install):
    result = install(1000, "have", "new", without="sudo")
    assert result.returncode == 1
    assert "As root, run: apt-get install new" in result.stderr
