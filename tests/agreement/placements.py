"""Ways to lay a model over the CPU and GPUs, and the logits probe on an emulated machine."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.agreement.programs import PROBE, probe_rows, run
from tests.agreement.reference import Array
from tests.emulator.harness import Emulator


@dataclass(frozen=True)
class Placement:
    gpus: tuple[tuple[int, int], ...]  # each one's layers, and how many of them keep their experts
    cpu_kv: bool = False

    @property
    def options(self) -> list[str]:
        shares = ",".join(str(count) for gpu in self.gpus for count in gpu)
        return [f"--gpus={shares}", *(["--cpu-kv"] if self.cpu_kv else [])]

    def homes(self, layers: int) -> list[tuple[int | None, int | None]]:
        """For each layer, the GPU of its dense part and that of its experts; None is the CPU."""
        on_gpus: list[tuple[int | None, int | None]] = [
            (gpu, gpu if layer < with_experts else None)
            for gpu, (count, with_experts) in enumerate(self.gpus)
            for layer in range(count)
        ]
        return [*[(None, None)] * (layers - len(on_gpus)), *on_gpus]


def placement(name: str, layers: int) -> Placement:
    half, rest = layers // 2, layers - layers // 2
    return {
        "whole": Placement(((layers, layers),)),
        "cpu-experts": Placement(((layers, 0),)),
        "some-experts": Placement(((layers, half),)),
        "cpu-layers": Placement(((rest, rest),)),
        "cpu-kv": Placement(((layers, layers),), cpu_kv=True),
        "two-gpus": Placement(((half, half), (rest, rest))),
        # The CPU's sum of experts for the first GPU's last layer goes to the second GPU.
        "two-gpus-cpu-experts": Placement(((half, 0), (rest, 1))),
        "everything": Placement(((1, 0), (max(layers - 2, 1), 1)), cpu_kv=True),
    }[name]


TWO_CARDS = ["gtx1660ti", "rtx2060"]  # without tensor cores, and with them
DENSE_PLACEMENTS = ("whole", "cpu-layers", "cpu-kv", "two-gpus", "everything")
PLACEMENTS = (*DENSE_PLACEMENTS, "cpu-experts", "some-experts", "two-gpus-cpu-experts")


def emulated_rows(
    machine: Emulator,
    model: Path,
    sequences: Sequence[str],
    options: Sequence[str],
    program: Path = PROBE,
) -> list[Array]:
    ours = [f"--backend={machine.library}", f"--marks={machine.folder / 'report'}"]
    return probe_rows(model, sequences, [*ours, *options], program, machine.environment)


def describe(model: Path, sequences: Sequence[str], options: Sequence[str]) -> Any:
    """The footprint and the ranges, for which no back end is needed."""
    return json.loads(run(PROBE, "--describe", *options, model, os.devnull, *sequences))
