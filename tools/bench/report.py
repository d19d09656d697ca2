"""The machine, and the results as Markdown."""

import os
import platform
import re
from pathlib import Path
from statistics import median

from tools.bench.suite import Figures

TELLING_FLAGS = ("avx2", "avx_vnni", "avx512_vnni", "asimddp", "i8mm")


def cpu_of_each_core() -> list[int]:
    """Of the CPUs that this process may use."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), cpu)
    return list(cores.values())


def physical_cores() -> int:
    return len(cpu_of_each_core())


def hardware() -> str:
    info = Path("/proc/cpuinfo").read_text()
    name = re.search(r"^model name\s*: (.*)", info, re.MULTILINE)
    features = [flag for flag in TELLING_FLAGS if flag in info.split()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = [name[1] if name else platform.machine(), *features]
    return ", ".join([*facts, f"{physical_cores()} cores", f"{memory:.0f} GiB"])


def _summary(values: list[float], digits: int) -> str:
    if all(isinstance(value, int) for value in values):
        digits = 0
    spread = f" ({min(values):.{digits}f} to {max(values):.{digits}f})" if len(values) > 1 else ""
    return f"{median(values):.{digits}f}{spread}"


def table(heading: str, ours: list[Figures], peer: list[Figures]) -> str:
    """One entry a round. Ratios are taken within a round, which cancels the machine's drift."""
    lines = [[heading, "ngx_moe", *(["Peer", "Ratio"] if peer else [])]]
    lines.append(["---"] + ["---:"] * (len(lines[0]) - 1))
    for row in ours[0]:
        cells = [row, _summary([figures[row] for figures in ours], 1)]
        if peer:
            ratios = [mine[row] / theirs[row] for mine, theirs in zip(ours, peer, strict=True)]
            cells += [_summary([figures[row] for figures in peer], 1), _summary(ratios, 2)]
        lines.append(cells)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
