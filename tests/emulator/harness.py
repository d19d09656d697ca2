"""Sets up the CUDA emulator for a program under test, and reads what it reported.

docs/emulator.md describes the settings and the report.
"""

import json
import os
import shutil
import tempfile
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import pytest

from tests.probe import BUILD

# A card that each emulated library is meant for.
CARDS = {75: "gtx1660ti", 86: "rtx3060", 120: "rtx5060ti"}

# For parametrize("arch", ARCHS).
ARCHS = [75, *(pytest.param(arch, marks=pytest.mark.slow) for arch in (86, 120))]

Event = dict[str, Any]


def built(path: Path, target: str) -> Path:
    """Skips the calling test unless `make TARGET` has left `path`."""
    if not path.exists():
        cause = f"run `make {target}`" if shutil.which("nvcc") else "there is no nvcc"
        pytest.skip(f"{path.name} was not built for the emulator: {cause}")
    return path


def library(arch: int = 75) -> Path:
    """The emulated CUDA back end, for the `backend` directive."""
    if arch == 75:
        return built(BUILD / "emulated/libmoe_cuda.so", "emulated")
    return built(BUILD / f"emulated/{arch}/libmoe_cuda.so", "emulated-all")


def program(name: str) -> Path:
    """tests/emulator/programs/NAME.cu, linked with the emulator."""
    return built(BUILD / "emulated/programs" / name, "emulator-test-programs")


def settings(**words: object) -> str:
    """A value for MOE_EMULATOR. A list is joined with commas, and a bool is on or off."""

    def spell(value: object) -> str:
        if isinstance(value, bool):
            return "on" if value else "off"
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

    return " ".join(f"{key}={spell(value)}" for key, value in words.items())


@dataclass(frozen=True)
class Counters:
    """Totals over all cards. Subtract two readings for the cost of what lay between them."""

    launches: int = 0
    graph_launches: int = 0
    submissions: int = 0
    synchronizations: int = 0
    copies_to_device: int = 0
    copies_to_host: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0
    device_bytes_read: int = 0
    device_sector_bytes: int = 0
    device_bytes_fetched: int = 0

    def __sub__(self, earlier: "Counters") -> "Counters":
        return Counters(*(getattr(self, f.name) - getattr(earlier, f.name) for f in fields(self)))


@dataclass(frozen=True)
class Report:
    """The events so far, of all processes or of one."""

    events: list[Event]

    def of_kind(self, *kinds: str) -> list[Event]:
        return [event for event in self.events if event["event"] in kinds]

    def of_process(self, pid: int) -> "Report":
        return Report([event for event in self.events if event["pid"] == pid])

    @property
    def pids(self) -> list[int]:
        """The processes that made a context on a card, if only to measure it, oldest first."""
        return list(dict.fromkeys(event["pid"] for event in self.of_kind("context")))

    @property
    def violations(self) -> list[str]:
        return [event["message"] for event in self.of_kind("violation")]

    @property
    def allocations(self) -> list[Event]:
        """Everything that took device or pinned memory."""
        return self.of_kind("context", "allocation", "pinning", "cublas", "late_load")

    @property
    def counters(self) -> Counters:
        """As of each process's last synchronization or exit."""
        last = {event["pid"]: event for event in self.of_kind("counters")}.values()
        return Counters(*(sum(event[f.name] for event in last) for f in fields(Counters)))

    @property
    def peak_bytes(self) -> dict[int, int]:
        """The most that one process held of each card that was opened, with its context."""
        peaks: dict[int, int] = {}
        for event in self.events:
            if "held" in event:
                peaks[event["card"]] = max(peaks.get(event["card"], 0), event["held"])
        return peaks


class Emulator:
    """One value of MOE_EMULATOR, with a report file that any user may write."""

    def __init__(self, arch: int = 75, **words: object) -> None:
        self.arch = arch
        self.folder = Path(tempfile.mkdtemp(prefix="ngx_moe-emulator-"))
        self.folder.chmod(0o777)
        self._report = self.folder / "report"
        self._report.touch()
        self._report.chmod(0o666)
        self._trigger = self.folder / "trigger"
        self.hang = self.folder / "hang"  # the launch that finds it removes it and never returns
        self.busy = self.folder / "busy"  # while it exists, no process gets a context
        self._expected: list[str] = []
        ours = {"cards": CARDS[arch], "report": self._report}
        ours |= {"fail_file": self._trigger, "hang_file": self.hang, "busy_file": self.busy}
        self.value = settings(**ours | words)

    @property
    def library(self) -> Path:
        return library(self.arch)

    @property
    def environment(self) -> dict[str, str]:
        """For subprocess.run(env=)."""
        return os.environ | {"MOE_EMULATOR": self.value}

    @property
    def nginx_env(self) -> str:
        """For the main context of nginx.conf: workers see no other variables."""
        return f'env "MOE_EMULATOR={self.value}";'

    def report(self) -> Report:
        whole_lines = self._report.read_text().split("\n")[:-1]
        return Report([json.loads(line) for line in whole_lines])

    def fail_next_launch(self) -> None:
        """Gives a sticky error to the next process that launches a kernel, and to no other."""
        self._trigger.touch()

    def expect_violation(self, text: str) -> None:
        """Lets violations that contain `text` pass assert_clean()."""
        self._expected.append(text)

    def assert_clean(self) -> None:
        found = [v for v in self.report().violations if not any(t in v for t in self._expected)]
        assert not found, "\n".join(found)

    def close(self) -> None:
        try:
            self.assert_clean()
        finally:
            shutil.rmtree(self.folder)
