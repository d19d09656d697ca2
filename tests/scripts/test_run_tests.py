"""The closing line of `make test` counts every way to fail."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>
#include <cmocka.h>
static void first(void **state) {}
static void second(void **state) { BODY; }
int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(first), cmocka_unit_test(second)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
"""
OVERFLOW = "volatile int n = INT32_MAX; n++"


def build(folder, body):
    flags = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", f"-DBODY={body}"]
    command = ["cc", *flags, "-xc", "-", "-lcmocka", "-o", folder / "program"]
    subprocess.run(command, input=PROGRAM, text=True, check=True)
    return folder / "program"


def run(folder, programs, python):
    (folder / "test_it.py").write_text(f"import os, pytest\ndef test_it(): {python}\n")
    # The planted faults must not reach the reports of the run that this test is part of.
    environment = {key: value for key, value in os.environ.items() if "SAN_OPTIONS" not in key}
    command = [sys.executable, "-m", "scripts.run_tests", *programs, "--pytest", folder]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    return result.stdout.splitlines()[-1], result.returncode


@pytest.mark.parametrize(
    ("body", "python", "expected"),
    [
        ("", "pass", ("3 passed, 0 failed, 0 skipped", 0)),
        ("skip()", "pytest.skip()", ("1 passed, 0 failed, 2 skipped", 0)),
        ("fail()", "assert False", ("1 passed, 2 failed, 0 skipped", 1)),
        ("_exit(0)", "os._exit(0)", ("1 passed, 2 failed, 0 skipped", 1)),
    ],
)
def test_outcomes_are_summed(tmp_path, body, python, expected):
    assert run(tmp_path, [build(tmp_path, body)], python) == expected


@pytest.mark.parametrize("fault", [OVERFLOW, "for (int i = 0; i < 9; i++) malloc(9)"])
def test_a_report_fails_the_run_though_its_test_passed(tmp_path, fault):
    python = f"assert os.system('{build(tmp_path, fault)}')"
    assert run(tmp_path, [], python) == ("1 passed, 1 failed, 0 skipped", 1)
