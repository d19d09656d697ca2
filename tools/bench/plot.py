"""Rows named "PANEL at TOKENS [to TOKENS]" as an SVG picture, with a line for each server."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from statistics import mean, median

from tools.bench.suite import Figures

Points = list[tuple[float, float]]

WIDTH, HEIGHT = 420, 290  # of a panel
LEFT, RIGHT, TOP, BOTTOM = 50, 400, 40, 240
STYLES = ('stroke="#0b7a3e"', 'stroke="#555" stroke-dasharray="6 4"')


def points(rounds: Sequence[Figures], panel: str) -> Points:
    """A range stands at its middle."""
    rows = (row for row in rounds[0] if row.startswith(f"{panel} at "))
    return sorted(
        (mean(map(int, row.split()[2::2])), median(one[row] for one in rounds)) for row in rows
    )


def ticks(highest: float) -> list[float]:
    """Round numbers from 0, of which the last is at least `highest`."""
    power = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(power * digit for digit in (1, 2, 5, 10) if power * digit * 6 >= highest)
    return [step * count for count in range(math.ceil(highest / step) + 1)]


def _text(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(text)}</text>'


def _panel(title: str, lines: Mapping[str, Points]) -> Iterator[str]:
    across = ticks(max(x for line in lines.values() for x, _ in line) / 1024)
    upward = ticks(max(y for line in lines.values() for _, y in line))

    def place(tokens: float, rate: float) -> tuple[float, float]:
        x = LEFT + (RIGHT - LEFT) * tokens / 1024 / across[-1]
        return x, BOTTOM - (BOTTOM - TOP) * rate / upward[-1]

    yield _text(LEFT, TOP - 18, "start", f"{title}, tokens a second")
    yield _text((LEFT + RIGHT) / 2, BOTTOM + 38, "middle", "Tokens of context")
    for tick in across:
        yield _text(place(tick * 1024, 0)[0], BOTTOM + 18, "middle", f"{tick:g}K" if tick else "0")
    for tick in upward:
        y = place(0, tick)[1]
        yield f'<path d="M{LEFT} {y:.1f}H{RIGHT}" stroke="#ddd"/>'
        yield _text(LEFT - 8, y + 4, "end", f"{tick:g}")
    for (name, line), style in zip(lines.items(), STYLES, strict=False):
        path = " ".join("{:.1f},{:.1f}".format(*place(*point)) for point in line)
        yield f'<polyline points="{path}" fill="none" stroke-width="2" {style}/>'
        x, y = place(*line[-1])
        yield _text(x, y + (-22 if style == STYLES[0] else 18), "end", name)


def plot(panels: Sequence[str], results: Mapping[str, Sequence[Figures]]) -> str:
    size = f'width="{WIDTH * len(panels)}" height="{HEIGHT}"'
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    ]
    parts.append(f'<rect {size} fill="white"/>')
    for index, panel in enumerate(panels):
        lines = {name: points(rounds, panel) for name, rounds in results.items() if rounds}
        parts += [f'<g transform="translate({index * WIDTH})">', *_panel(panel, lines), "</g>"]
    return "\n".join([*parts, "</svg>\n"])
