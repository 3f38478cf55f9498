"""Draws `benchmarks.compare --json`: python -m benchmarks.chart RESULTS > FILE.svg"""

import json
import sys
from pathlib import Path

ENGINES = ("mesh", "Restate", "DBOS")
PANELS = (
    ("jobs_per_second", "Three-step jobs a second (more is better)", "{:,.0f}"),
    ("p50_ms", "One job alone, median (less is better)", "{:.1f} ms"),
    ("parallel_seconds", "1,000 parallel steps (less is better)", "{:.2f} s"),
    ("loop_seconds", "2,000 steps in a loop (less is better)", "{:.2f} s"),
)
PANEL_WIDTH, PANEL_HEIGHT, BAR_WIDTH, ROW_HEIGHT = 390, 130, 230, 28


def panel(results, key, title, label):
    yield f'<text y="0" font-weight="600">{title}</text>'
    largest = max(results[engine][key] for engine in ENGINES)
    for row, engine in enumerate(ENGINES):
        value, top = results[engine][key], 14 + row * ROW_HEIGHT
        width = value / largest * BAR_WIDTH
        colour = "#4655d6" if engine == "mesh" else "#b4bac6"
        yield f'<text y="{top + 15}">{engine}</text>'
        yield f'<rect x="64" y="{top}" width="{width:.1f}" height="20" rx="2" fill="{colour}"/>'
        yield f'<text x="{70 + width:.1f}" y="{top + 15}">{label.format(value)}</text>'


def chart(results):
    size = f'width="{2 * PANEL_WIDTH + 20}" height="{2 * PANEL_HEIGHT + 20}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    yield f'<rect {size} rx="8" fill="white"/>'
    for index, each in enumerate(PANELS):
        left, top = 20 + index % 2 * PANEL_WIDTH, 32 + index // 2 * PANEL_HEIGHT
        yield f'<g transform="translate({left} {top})" fill="#1d2130">'
        yield from panel(results, *each)
        yield "</g>"
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.loads(Path(sys.argv[1]).read_text()))))
