"""One step of attention: seeded inputs, a device's answer, and the answer in double precision."""

import struct
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tests.attention.formats import Array, decode, encode
from tests.emulator.harness import Emulator
from tests.probe import BUILD

PAGE = 32
EPS = 1e-6


@dataclass(frozen=True)
class Shape:
    heads: int
    kv_heads: int
    size: int
    rotary: int = 16
    adjacent_pairs: bool = False
    gated: bool = False
    normed: bool = True

    def __str__(self) -> str:
        return f"{self.heads}:{self.kv_heads}x{self.size}"


@dataclass(frozen=True)
class Answer:
    out: Array  # [token][head][size]
    pages: list[Array]  # of keys and of values: [page][kv_head][row][byte]


class Step:
    """`runs` are (count, past). Pages are in no order, and what no token has filled is NaN."""

    def __init__(
        self, shape: Shape, kinds: Sequence[str], runs: Sequence[tuple[int, int]], spare: int = 1
    ) -> None:
        random = np.random.default_rng(1)
        self.shape, self.kinds, self.runs = shape, kinds, runs
        self.tokens = tokens = sum(count for count, _ in runs)
        self.longest_run = max(count for count, _ in runs)
        self.longest_context = max(map(sum, runs))
        self.lowest_page = 0

        def normal(*sizes: int) -> Array:
            return random.standard_normal((*sizes, shape.size), np.float32)

        self.queries = 2 * normal(tokens, shape.heads, 2 if shape.gated else 1)
        self.keys, self.values = normal(2, tokens, shape.kv_heads)
        self.gains = [2 + normal() / 2, 1 + normal() / 4] if shape.normed else [np.empty(0)] * 2
        angles = random.uniform(-3, 3, (tokens, shape.rotary // 2))
        self.turns = np.stack([np.cos(angles), np.sin(angles)], -1).astype(np.float32)

        ends = np.cumsum([-(-sum(run) // PAGE) for run in runs])
        self.page_lists = np.split(random.permutation(ends[-1] + spare), ends)[:-1]
        self.pages = [
            encode(kind, plane, normal(ends[-1] + spare, shape.kv_heads, PAGE))
            for plane, kind in enumerate(kinds)
        ]
        self.stale = np.ones((ends[-1] + spare, PAGE), bool)
        for index, (_, past) in enumerate(runs):
            self.stale[self.places(index, 0, past)] = False
        for plane in self.pages:
            plane.swapaxes(1, 2)[self.stale] = 0xFF

    def places(self, run: int, start: int, end: int) -> tuple[Array, Array]:
        """The pages and the rows in them of some of a run's keys."""
        keys = np.arange(start, end)
        return self.page_lists[run][keys // PAGE], keys % PAGE

    def new_places(self) -> tuple[Array, Array]:
        """The same for all the tokens of the step."""
        each = [self.places(i, past, past + count) for i, (count, past) in enumerate(self.runs)]
        pages, rows = np.concatenate(each, axis=1)
        return pages, rows

    def on(self, gpu: Emulator) -> Answer:
        return self._answer([str(gpu.library)], gpu.environment)

    def on_cpu(self) -> Answer:
        return self._answer([], None)

    def _answer(self, arguments: list[str], environment: Mapping[str, str] | None) -> Answer:
        shape, first, first_page, runs = self.shape, 0, 0, []
        for (count, past), pages in zip(self.runs, self.page_lists, strict=True):
            runs.append([first, count, past, first_page, 0, 0, 0, 0, 0])
            first, first_page = first + count, first_page + len(pages)
        header = struct.pack(
            "11i8s8s",
            *(shape.heads, shape.kv_heads, shape.size, shape.rotary, shape.adjacent_pairs),
            *(shape.gated, self.tokens, len(runs), self.longest_run, self.longest_context),
            *(self.lowest_page, *(kind.encode() for kind in self.kinds)),
        )
        out = np.full((self.tokens, shape.heads, shape.size), np.nan, np.float32)
        arrays = [
            np.array(runs, np.int32),
            (np.concatenate(self.page_lists) + self.lowest_page).astype(np.int32),
            *(*self.gains, self.turns, self.queries, self.keys, self.values, out, *self.pages),
        ]
        result = subprocess.run(
            [BUILD / "tests/probes/attention", *arguments],
            input=header + b"".join(struct.pack("Q", a.nbytes) + a.tobytes() for a in arrays),
            env=environment,
            capture_output=True,
            timeout=300,
            check=False,
        )
        assert (result.returncode, result.stderr) == (0, b"")
        starts = np.cumsum([out.nbytes, self.pages[0].nbytes])
        floats, *planes = np.split(np.frombuffer(result.stdout, np.uint8), starts)
        return Answer(
            floats.view(np.float32).reshape(out.shape),
            [plane.reshape(old.shape) for plane, old in zip(planes, self.pages, strict=True)],
        )

    def prepared(self, heads: Array, gain: Array) -> Array:
        """Normalizes and rotates [token][head][size]."""
        heads = heads.astype(np.float64)
        if self.shape.normed:
            heads *= gain / np.sqrt((heads**2).mean(-1, keepdims=True) + EPS)
        pairs = np.arange(self.shape.rotary // 2)
        a, b = (
            (2 * pairs, 2 * pairs + 1) if self.shape.adjacent_pairs else (pairs, pairs + len(pairs))
        )
        turned = (heads[..., a] + 1j * heads[..., b]) * (self.turns @ [1, 1j])[:, None]
        heads[..., a], heads[..., b] = turned.real, turned.imag
        return heads

    def expected(self, pages: list[Array]) -> Array:
        """The output, given the keys and values as they were stored."""
        shape, outs, first = self.shape, [], 0
        queries = self.prepared(self.queries[:, :, 0], self.gains[0]) / np.sqrt(shape.size)
        queries = queries.reshape(self.tokens, shape.kv_heads, -1, shape.size)
        for index, (count, past) in enumerate(self.runs):
            page, row = self.places(index, 0, past + count)
            keys, values = (
                decode(kind, plane, pages[plane][page, :, row]).swapaxes(0, 1)
                for plane, kind in enumerate(self.kinds)
            )
            for token in range(count):
                seen = past + token + 1
                scores = queries[first + token] @ keys[:, :seen].swapaxes(1, 2)
                weights = np.exp(scores - scores.max(-1, keepdims=True))
                outs.append(weights @ values[:, :seen] / weights.sum(-1, keepdims=True))
            first += count
        out = np.reshape(outs, (self.tokens, shape.heads, shape.size))
        return out / (1 + np.exp(-self.queries[:, :, 1])) if shape.gated else out

    def error(self, answer: Answer) -> float:
        """The worst, as a share of its row's largest value."""
        expected = self.expected(answer.pages)
        return float((np.abs(answer.out - expected).max(-1) / np.abs(expected).max(-1)).max())
