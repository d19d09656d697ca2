"""Runs cmocka programs, then pytest, and ends with one line that sums them.

A crash, a hang, a program that runs no test and a sanitizer's report each count as a failure.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

Tally = Counter[str]

HANG_SECONDS = 900


def sanitizer_environment(reports: Path) -> dict[str, str]:
    """Sends reports to files, since a test that expects a program to fail would hide them.

    UBSan ignores log_path beside ASan, so it aborts, which ASan then reports.
    """
    log = f"log_path={reports / 'report'}"
    ours = {
        "ASAN_OPTIONS": f"{log}:handle_abort=1:exitcode=86",
        "UBSAN_OPTIONS": f"{log}:print_stacktrace=1:abort_on_error=1",
        "TSAN_OPTIONS": log,
    }
    return os.environ | {key: f"{value}:{os.environ.get(key, '')}" for key, value in ours.items()}


def with_exit_status(tally: Tally, status: int) -> Tally:
    if not tally["failed"] and (status or not tally.total()):
        tally["failed"] = 1
    return tally


def fixed_addresses() -> list[str]:
    """TSan before GCC 14 cannot start under the wider address randomization of newer kernels."""
    prefix = ["setarch", "--addr-no-randomize"]
    return [] if subprocess.call([*prefix, "true"], stderr=subprocess.DEVNULL) else prefix


def run_cmocka(program: Path, environment: dict[str, str]) -> tuple[Tally, str]:
    prefix = fixed_addresses() if "tsan" in program.parts else []
    result = subprocess.run(
        ["timeout", "--foreground", "--kill-after=10", str(HANG_SECONDS), *prefix, program],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment | {"CMOCKA_MESSAGE_OUTPUT": "STDOUT"},
        errors="replace",
        check=False,
    )
    output = result.stdout
    passed = output.count("[       OK ] ")
    skipped = sum(map(int, re.findall(r"\[  SKIPPED \] (?:\S+: )?(\d+) test", output)))
    failed = output.count("[ RUN      ] ") - passed - skipped
    tally = with_exit_status(
        Counter(passed=passed, failed=failed, skipped=skipped), result.returncode
    )
    heading = f"{program}: {summary(tally)}"
    if tally["failed"] or skipped:
        return tally, f"{output}{heading}, exit status {result.returncode}"
    return tally, heading


def run_pytest(arguments: list[str], environment: dict[str, str], results: Path) -> Tally:
    command = [sys.executable, "-m", "pytest", f"--junit-xml={results}", *arguments]
    status = subprocess.call(command, env=environment)
    tally: Tally = Counter()
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        tags = {child.tag for child in case}
        if tags & {"failure", "error"}:
            tally["failed"] += 1
        else:
            tally["skipped" if "skipped" in tags else "passed"] += 1
    return with_exit_status(tally, status)


def summary(tally: Tally) -> str:
    return ", ".join(f"{tally[outcome]} {outcome}" for outcome in ("passed", "failed", "skipped"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", type=Path)
    parser.add_argument("--jobs", type=int, default=1, help="cmocka programs at a time")
    parser.add_argument("--pytest", nargs=argparse.REMAINDER, default=[], help="its arguments")
    args = parser.parse_args()

    total: Tally = Counter()
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(args.jobs) as pool:
        folder = Path(name)
        environment = sanitizer_environment(folder)
        for tally, text in pool.map(lambda path: run_cmocka(path, environment), args.programs):
            print(text, flush=True)
            total += tally
        total += run_pytest(args.pytest, environment, folder / "pytest.xml")

        for report in folder.glob("report.*"):
            text = report.read_text(errors="replace")
            print(text)
            total["failed"] += "SUMMARY: " in text or "ERROR: " in text
    print(f"\n{summary(total)}")  # on its own line, even after a crash in mid-line
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
