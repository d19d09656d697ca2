"""docs/moectl.1 has the commands and options that moectl itself describes, and no others."""

import re
import subprocess

import pytest

from tests.probe import BUILD, ROOT

PAGE = (ROOT / "docs/moectl.1").read_text().replace("\\-", "-")
SECTIONS = dict(re.findall(r"^\.SS (\w+)\n(.*?)(?=^\.S[SH] )", PAGE, re.M | re.S))


def usage(*command):
    line = [BUILD / "moectl", *command, "--help"]
    return subprocess.run(line, capture_output=True, text=True, check=True).stdout


def flags(text):
    return set(re.findall(r"--[a-z][a-z-]*", text))


def entries(text):
    return set(re.findall(r"^\.TP\n\.BI? (\S+)", text, re.M))


def test_the_commands():
    assert list(SECTIONS) == re.findall(r"^  (\w+) ", usage(), re.M)
    assert entries(PAGE.partition(".SH COMMANDS")[0]) == flags(usage())


@pytest.mark.parametrize("command", SECTIONS)
def test_the_options(command):
    text = usage(command)
    listed = "\n".join(re.findall(r"^  --.*", text, re.M))
    options = flags(listed)
    if command == "key":
        options = set(re.findall(r"(?<= )\w+(?:=|$)", text.partition("Options")[2], re.M))
    assert entries(SECTIONS[command]) == options
    assert flags(text) <= flags(SECTIONS[command])
