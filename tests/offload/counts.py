"""What steps of the 35B's layers cost an emulated card, which stands for their speed.

python -m tests.offload.counts
"""

import argparse
from dataclasses import dataclass
from typing import Any

from gguf import GGML_QUANT_SIZES
from gguf import GGMLQuantizationType as Type

from tests.agreement.programs import run
from tests.emulator.harness import Counters, Emulator, Report
from tests.probe import BUILD

WIDTH, HIDDEN, USED = 2048, 512, 8
ROW = 4 * WIDTH


def size(kind: Type, values: int) -> int:
    block, block_bytes = GGML_QUANT_SIZES[kind]
    return values // block * block_bytes


EXPERT = size(Type.Q4_K, 2 * HIDDEN * WIDTH) + size(Type.Q5_K, HIDDEN * WIDTH)


@dataclass(frozen=True)
class Shape:
    layers: int  # every fourth, or else the last, is attention
    experts: int
    vocab: int
    prompt: int = 0
    context: int = 0

    def needed(self, routed: int) -> int:
        """The bytes of weights, states and KV in a decode step with so many experts on the card."""
        attention = self.layers // min(self.layers, 4)
        each = size(Type.Q8_0, 3 * HIDDEN * WIDTH) + ROW * (self.experts + 1)
        attends = size(Type.Q8_0, WIDTH * (8192 + 2 * 512 + 4096) + self.context * 2 * 512)
        state = 4 * (32 * 128 * 128 + 3 * 8192)
        recurs = size(Type.Q8_0, WIDTH * (8192 + 2 * 4096)) + 64 * ROW + state
        mixers = attention * attends + (self.layers - attention) * recurs
        return self.layers * each + mixers + routed * EXPERT + size(Type.Q6_K, self.vocab * WIDTH)


@dataclass(frozen=True)
class Step:
    cost: Counters
    experts: dict[str, Any]  # as probe_mark() writes them


def measure(gpu: Emulator, placed: str, shape: Shape) -> dict[str, list[Step]]:
    """The steps of each kind, in order."""
    sizes = (shape.layers, shape.experts, shape.vocab, shape.prompt, shape.context)
    probe = BUILD / "tests/probes/counts"
    run(probe, gpu.library, gpu.folder / "report", placed, *map(str, sizes), env=gpu.environment)
    return steps_of(gpu.report())


def steps_of(report: Report) -> dict[str, list[Step]]:
    steps: dict[str, list[Step]] = {}
    before = Counters()
    for i, event in enumerate(report.events):
        if "hits" in event:
            now = Report(report.events[:i]).counters
            steps.setdefault(event["event"], []).append(Step(now - before, event))
            before = now
    return steps


def print_step(name: str, step: Step, needed: int | None) -> None:
    cost = step.cost
    print(
        f"{name:<18}{cost.launches:>8}{cost.graph_launches:>7}{cost.submissions:>7}"
        f"{cost.synchronizations:>6}{cost.bytes_to_device / 1e3:>11.1f}"
        f"{cost.bytes_to_host / 1e3:>9.1f}{cost.device_bytes_fetched / 1e6:>9.1f}"
        f"{f'{cost.device_bytes_fetched / needed:.3f}' if needed else '':>8}"
        f"{cost.device_bytes_read / cost.device_sector_bytes:>9.0%}"
        f"{step.experts['swaps'] + step.experts['sent']:>7}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--context", type=int, default=8000)
    parser.add_argument("--prompt", type=int, default=64, help="tokens of the streamed step")
    parser.add_argument("--card", default="gtx1660ti")
    options = parser.parse_args()
    print(f"{options.layers} layers of the 35B and its head, on an emulated {options.card}")
    print(
        f"{'':<18}{'kernels':>8}{'graphs':>7}{'calls':>7}{'waits':>6}{'KB in':>11}{'KB out':>9}"
        f"{'MB read':>9}{'/needed':>8}{'sectors':>9}{'moved':>7}"
    )
    decoding = Shape(options.layers, 256, 248320, context=options.context)
    prefilling = Shape(options.layers, 256, 2048, prompt=options.prompt)
    for placed, shape in [
        *((p, decoding) for p in ("resident", "cpu", "cached")),
        ("cpu", prefilling),
    ]:
        gpu = Emulator(cards=f"{options.card}:128g", traffic=True, races=False)
        steps = measure(gpu, placed, shape)
        gpu.close()
        for kind in ("decode", "verify") if shape.context else ("prefill",):
            step = steps[kind][0 if kind == "prefill" else -1]
            routed = shape.layers * USED if placed == "resident" else step.experts["hits"]
            print_step(
                f"{kind}, {placed}", step, shape.needed(routed) if kind == "decode" else None
            )


if __name__ == "__main__":
    main()
