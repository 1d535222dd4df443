"""Draw docs/speed.svg from the one-thread rows of the table of models in docs/benchmarks.md.

Usage: python -m benchmarks.chart
"""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
COLOURS = {"rewrite": "#1f6feb", "ONNX Runtime": "#8b949e", "OpenVINO": "#d29922"}
ROW = re.compile(r"^\| ([\w.]+) \| 1" + r" \| ([\d.]+) ±\d+%" * len(COLOURS), re.MULTILINE)
LEFT, TOP, UNIT, BAR, GROUP, WIDTH = 130, 56, 260, 15, 60, 700


def text(x, y, words, anchor="start"):
    return f'<text x="{x:.0f}" y="{y}" text-anchor="{anchor}">{words}</text>'


def bar(x, y, width, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.0f}" height="{BAR - 2}" fill="{colour}"/>'


def draw(page):
    rows = [(name, list(map(float, times))) for name, *times in ROW.findall(page)]
    parts = [text(LEFT, 18, "Speed on one thread, relative to the faster peer")]
    for at, (runtime, colour) in enumerate(COLOURS.items()):
        parts += [bar(LEFT + 130 * at, 29, 13, colour), text(LEFT + 130 * at + 18, 40, runtime)]
    for place, (name, times) in enumerate(rows):
        top = TOP + GROUP * place
        parts.append(text(LEFT - 8, top + BAR + 11, name, "end"))
        for at, (time, colour) in enumerate(zip(times, COLOURS.values(), strict=True)):
            speed, y = min(times[1:]) / time, top + BAR * at
            parts.append(bar(LEFT, y, UNIT * speed, colour))
            parts.append(text(LEFT + UNIT * speed + 5, y + 11, f"{speed:.2f}"))
    size = f'width="{WIDTH}" height="{TOP + GROUP * len(rows)}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>\n"])


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(draw((DOCS / "benchmarks.md").read_text("utf-8")), "utf-8")
