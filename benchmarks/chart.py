"""Draws `benchmarks.compare --json`: python -m benchmarks.chart RESULTS > FILE.svg"""

import json
import sys
from pathlib import Path

from benchmarks.disk import DISKS

ENGINES = {
    "mesh": ("mesh, together", "#4655d6"),
    "mesh-apart": ("mesh, workers apart", "#8a94ea"),
    "restate": ("Restate", "#b4bac6"),
    "dbos": ("DBOS", "#b4bac6"),
}
PANELS = (
    ("three", "jobs_per_second", "Three-step jobs a second (more is better)", "{:,.0f}"),
    ("services", "jobs_per_second", "The same with steps that wait 20 ms", "{:,.0f}"),
    ("signal", "jobs_per_second", "Jobs with a signal, a second (more is better)", "{:,.0f}"),
    ("alone", "p50_ms", "One job alone, median (less is better)", "{:.1f} ms"),
    ("parallel", "seconds", "1,000 parallel steps (less is better)", "{:.2f} s"),
    ("loop", "seconds", "2,000 steps in a loop (less is better)", "{:.2f} s"),
)
PANEL_WIDTH, PANEL_HEIGHT, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT = 430, 140, 150, 195, 24


def panel(results, disk, work, figure, title, label):
    """Both disks have the same scale."""
    yield f'<text y="0" font-weight="600">{title}</text>'
    largest = max(results[each][engine][work][figure] for each in DISKS for engine in ENGINES)
    for row, (engine, (name, colour)) in enumerate(ENGINES.items()):
        value, top = results[disk][engine][work][figure], 12 + row * ROW_HEIGHT
        width = value / largest * BAR_WIDTH
        bar = f'x="{LABEL_WIDTH}" y="{top}" width="{width:.1f}" height="18"'
        yield f'<text y="{top + 14}">{name}</text>'
        yield f'<rect {bar} rx="2" fill="{colour}"/>'
        yield f'<text x="{LABEL_WIDTH + 6 + width:.1f}" y="{top + 14}">{label.format(value)}</text>'


def chart(results):
    """A column for each disk, and a row for each kind of work."""
    size = f'width="{len(DISKS) * PANEL_WIDTH + 20}" height="{len(PANELS) * PANEL_HEIGHT + 56}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14">'
    yield f'<rect {size} rx="8" fill="white"/>'
    for column, (disk, heading) in enumerate(DISKS.items()):
        yield f'<g transform="translate({20 + column * PANEL_WIDTH} 34)" fill="#1d2130">'
        yield f'<text font-size="18" font-weight="700">{heading}</text>'
        for row, each in enumerate(PANELS):
            yield f'<g transform="translate(0 {36 + row * PANEL_HEIGHT})">'
            yield from panel(results, disk, *each)
            yield "</g>"
        yield "</g>"
    yield "</svg>"


if __name__ == "__main__":
    print("\n".join(chart(json.loads(Path(sys.argv[1]).read_text()))))
