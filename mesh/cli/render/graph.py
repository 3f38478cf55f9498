"""A job's graph with the state of each activity, for a terminal."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import orjson
from rich.cells import cell_len
from rich.text import Text

from mesh import Wait
from mesh.cli.render.columns import Row, lay_out
from mesh.cli.render.output import brief, counted
from mesh.flow.model import Graph
from mesh.history.activities import OPEN, ActivityProgress, Items

STATUS_STYLES = {
    "running": "cyan",
    "paused": "yellow",
    "completed": "green",
    "failed": "red",
    "interrupted": "yellow",
}
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
MARKS = {
    "pending": ("○", "dim"),
    "running": ("●", "cyan"),
    "waiting": ("◌", "blue"),
    "retrying": ("↻", "yellow"),
    "succeeded": ("✓", "green"),
    "failed": ("✗", "red"),
    "cancelled": ("⊘", "dim"),
    "skipped": ("○", "dim"),
    "unreached": ("○", "dim"),
    "unknown": ("?", "dim"),
}
_BAR_CELLS = 12
_NAME_CHARACTERS = 28


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 1:
        return f"{seconds * 1000:.0f}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if minutes < 60:
        return f"{minutes}m{int(seconds) % 60:02}s"
    return f"{hours}h{minutes % 60:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


class Drawing:
    def __init__(self, graph: Graph, activities: Mapping[str, ActivityProgress]) -> None:
        self._graph, self._activities = graph, activities
        following = {name: each.next for name, each in self._activities.items()}
        self._rows = lay_out(graph.trigger, following)

    def lines(
        self, waits: Sequence[Wait] = (), *, height: int | None = None, spin: bool = False
    ) -> list[Text]:
        """If `height` is too small for all rows, those around the first open activity."""
        now, rows = datetime.now(UTC), self._rows
        hidden = 0
        if height is not None and len(rows) > height:
            start = min(max(self._focus() - height // 3, 0), len(rows) - height + 1)
            rows = rows[start : start + height - 1]
            hidden = len(self._activities) - sum(row.activity is not None for row in rows)
        by_activity = {wait.activity: wait for wait in reversed(waits)}
        cells = [self._cells(row, by_activity, now, spin) for row in rows]
        widths = [max(cell_len(each[column].plain) for each in cells) for column in range(4)]
        lines = []
        for each in cells:
            for column, width in enumerate(widths):
                each[column].align("right" if column == 3 else "left", width)
            line = Text("  ", no_wrap=True, overflow="ellipsis").join(each)
            line.rstrip()
            lines.append(line)
        if hidden:
            lines.append(
                Text(f"… and {counted(hidden, 'more activity', 'more activities')}", "dim")
            )
        return lines

    def _focus(self) -> int:
        states = [
            self._activities[row.activity].state if row.activity else "pending"
            for row in self._rows
        ]
        reached = [index for index, state in enumerate(states) if state != "pending"]
        return next((index for index in reached if states[index] in OPEN), max(reached, default=0))

    def _cells(
        self, row: Row, waits: Mapping[str | None, Wait], now: datetime, spin: bool
    ) -> list[Text]:
        if row.activity is None:
            return [Text.assemble((row.left, "dim")), Text(), Text(), Text(), Text()]
        activity = self._activities[row.activity]
        shown = activity.undo or activity
        mark, style = MARKS[shown.state]
        if shown.state == "running" and spin:
            mark = _SPINNER[int(now.timestamp() * 12) % len(_SPINNER)]
        elif shown is activity.undo and shown.state == "succeeded":
            mark, style = "↶", "magenta"
        seconds = ((activity.ended or now) - (activity.began or now)).total_seconds()
        name_style = "bold" if shown.state in OPEN else "dim" if style == "dim" else ""
        ancestor = self._graph.activities[activity.id].ancestor
        subject = f"back to {ancestor}" if ancestor else activity.topic or activity.type
        return [
            Text.assemble((row.left, "dim"), (mark, style), (row.right.rstrip(), "dim")),
            Text(brief(activity.id, _NAME_CHARACTERS), name_style),
            Text(brief(subject, _NAME_CHARACTERS), "dim"),
            Text(duration(seconds) if seconds else "", "dim"),
            Text(" · ").join(_notes(activity, waits.get(activity.id), now)),
        ]


def _notes(activity: ActivityProgress, wait: Wait | None, now: datetime) -> list[Text]:
    notes, state = [], activity.state
    if activity.runs > 1:
        notes.append(Text(f"{activity.runs:,} runs", "dim"))
    if activity.items is not None:
        notes.append(_bar(activity.items, state))
    if (undo := activity.undo) is not None:
        verb = {"succeeded": "undone by", "failed": "not undone by"}.get(undo.state, "undoing by")
        notes.append(Text(f"{verb} {brief(undo.topic or 'its undo')}", "magenta"))
        activity, state = undo, undo.state
    error = activity.error and f"{activity.error.code} {brief(activity.error.message)}"
    cause = f": {error}" if error else ""
    if state == "retrying" and activity.retry_at is not None:
        delay = duration((activity.retry_at - now).total_seconds())
        notes.append(Text(f"retry {activity.retries} in {delay}{cause}", "yellow"))
    elif state == "failed":
        notes.append(Text(error or "failed", "red"))
    elif state in ("cancelled", "skipped"):
        notes.append(Text(state, "dim"))
    elif state == "unknown":
        notes.append(Text("not in the history that was kept", "dim"))
    elif wait is not None and state in OPEN and (wait.unserved or state == "waiting"):
        notes.append(Text(brief(wait.text), "red" if wait.unserved else "blue"))
    elif state == "running" and activity.report:
        notes.append(Text(brief(orjson.dumps(activity.report).decode()), "cyan"))
    elif activity.retries:
        notes.append(Text(f"{counted(activity.retries, 'retry', 'retries')}{cause}", "yellow"))
    return notes


def _bar(items: Items, state: str) -> Text:
    done = items.succeeded + items.failed
    text = Text()
    if state in OPEN:
        full = _BAR_CELLS * done // max(items.total, 1)
        text.append("━" * full, "cyan").append("─" * (_BAR_CELLS - full) + " ", "dim")
    text.append(f"{done:,} of {counted(items.total, 'item')}")
    return text.append(f", {items.failed:,} failed", "red") if items.failed else text
