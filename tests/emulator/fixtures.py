"""Fixtures for every test, as a plugin that the root's conftest.py names.

    def test_two_cards(emulator):
        gpu = emulator(cards=["rtx2060:512m", "rtx2060:1g"], streams="shuffled", seed=3)
        subprocess.run([MOECTL, "check", "--backend", gpu.library], env=gpu.environment, check=True)

A violation in the report fails the test that owns the emulator.
"""

import contextlib
from collections.abc import Callable, Iterator

import pytest

from tests.emulator.harness import Emulator

Maker = Callable[..., Emulator]


def _emulators() -> Iterator[Maker]:
    with contextlib.ExitStack() as stack:

        def make(arch: int = 75, **words: object) -> Emulator:
            return stack.enter_context(contextlib.closing(Emulator(arch, **words)))

        yield make


@pytest.fixture
def emulator() -> Iterator[Maker]:
    """emulator(arch=75, **settings) is an Emulator for this test."""
    yield from _emulators()


@pytest.fixture(scope="module")
def module_emulator() -> Iterator[Maker]:
    """The same, for one that the tests of a file share."""
    yield from _emulators()
