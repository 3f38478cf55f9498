"""Spans as bars along a time axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from rich.cells import cell_len
from rich.text import Text

from mesh.cli.render.graph import MARKS, duration
from mesh.cli.render.output import brief

_MAX_INDENT = 8
_DURATION_CELLS = 7
_COMMAND = ("◆", "magenta")


@dataclass(slots=True)
class Span:
    kind: str
    """step, item, wait, delay, queue, command, or omitted for a count of rows not shown."""
    name: str
    job_id: str
    depth: int
    state: str = ""
    began: datetime | None = None
    ended: datetime | None = None
    activity: str | None = None
    attempt: int | None = None
    code: int | None = None
    note: str = ""


def waterfall(spans: Sequence[Span], width: int) -> list[Text]:
    now = datetime.now(UTC)
    times = [time for span in spans if span.began for time in (span.began, _end(span, now))]
    if not times:
        return [Text("Nothing has run yet.", "dim")]
    start = min(times)
    total = max((max(times) - start).total_seconds(), 0.001)
    labels = [_label(span) for span in spans]
    widest = max(
        cell_len(label.plain) for label, span in zip(labels, spans, strict=True) if span.began
    )
    names = min(widest, max(width // 3, 12))
    cells = max((width - names - _DURATION_CELLS) // 2, 10)

    end = duration(total)
    lines = [Text(f"{'':{names + _DURATION_CELLS + 3}}0{end:>{cells - 1}}", "dim")]
    for span, line in zip(spans, labels, strict=True):
        if span.began is not None:
            offset = (span.began - start).total_seconds()
            seconds = (_end(span, now) - span.began).total_seconds()
            first = min(int(offset / total * cells), cells - 1)
            length = max(round((offset + seconds) / total * cells) - first, 1)
            stroke = "·" if not seconds else "━" if span.kind in ("step", "item") else "┄"
            line.truncate(names, overflow="ellipsis", pad=True)
            line.append(f" {duration(seconds) if seconds else '':>{_DURATION_CELLS}}  ", "dim")
            line.append(" " * first).append(stroke * length, _mark(span)[1])
            line.append(" " * (cells - first - length + 2))
            line.append(brief(span.note), "red" if span.state == "failed" else "dim")
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
        lines.append(line)
    return lines


def _end(span: Span, now: datetime) -> datetime:
    assert span.began is not None
    return max(min(span.ended or now, now), span.began)


def _mark(span: Span) -> tuple[str, str]:
    return _COMMAND if span.kind == "command" else MARKS[span.state]


def _label(span: Span) -> Text:
    indent = "  " * min(span.depth, _MAX_INDENT)
    if span.kind == "omitted":
        return Text(f"{indent}… {span.name}", "dim")
    style = "dim" if span.activity is None or span.kind == "delay" else ""
    return Text.assemble(indent, _mark(span), " ", (brief(span.name), style))
