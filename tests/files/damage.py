"""Pieces of bad files, and how their refusal has to read."""

import struct
from pathlib import Path

from tests.files.samples import refusal

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%b\nsize 123\n" % (b"0" * 64)
HUGE = 2**64 - 1


def assert_refused(path: Path, cause: str, culprit: Path | None = None) -> None:
    message = refusal(path)
    assert message.startswith(f"{culprit or path}: ")
    assert cause in message


def text(value: bytes) -> bytes:
    return struct.pack("<Q", len(value)) + value
