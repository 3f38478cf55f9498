"""A job's history for a terminal, one line for each event."""

from collections.abc import Iterator, Sequence

import orjson
from rich.text import Text

from mesh.cli.drawing import MARKS, STATUS_STYLES, duration
from mesh.cli.output import brief, counted
from mesh.client.history import HistoryEvent

_NAME_CHARACTERS = 28
_LINES_AT_ONCE = 500


def event_lines(events: Sequence[HistoryEvent], after: int, width: int) -> Iterator[Text]:
    """Many lines in each text, since printing costs by the call."""
    if not events:
        yield Text(f"No event after {after}.")
        return
    numbers = len(str(events[-1].number))
    names = min(max(len(event.activity or "job") for event in events), _NAME_CHARACTERS)
    lines, day = [], None
    for event in events:
        if (missing := event.number - after - 1) > 0:
            lines.append(Text(f"… {counted(missing, 'event')} pruned", "dim"))
        if event.at.date() != day:
            lines.append(Text(f"{(day := event.at.date())} (UTC)", "bold"))
        after, what = event.number, event.type.removeprefix("job_")
        style = STATUS_STYLES.get(what) or MARKS.get(what, ("", ""))[1]
        line = Text.assemble(
            (f"{event.number:>{numbers}}  {event.at:%H:%M:%S.%f}"[:-3], "dim"),
            f"  {brief(event.activity or 'job', names):{names}}  ",
            (f"{what:11}", style),
            f"  {brief(' · '.join(_facts(event)), width)}",
        )
        line.rstrip()
        line.truncate(width, overflow="ellipsis")
        lines.append(line)
    for start in range(0, len(lines), _LINES_AT_ONCE):
        yield Text("\n").join(lines[start : start + _LINES_AT_ONCE])


def _facts(event: HistoryEvent) -> Iterator[str]:
    details = event.details
    if event.attempt > 1:
        yield f"attempt {event.attempt}"
    for name, label in (("index", "item"), ("child", "job"), ("to", "to event")):
        if name in details:
            yield f"{label} {details[name]}"
    if "items" in details:
        yield counted(details["items"], "item")
    if "topic" in details:
        yield details["topic"]
    if "version" in details:
        yield f"version {details['version']}"
    if event.type == "started":
        yield from (f"signal {wait['topic']}" for wait in details.get("signals", ()))
    for name, label in (("wakes", "wakes in"), ("retry_at", "retry in")):
        if name in details:
            yield f"{label} {duration(details[name] / 1000 - event.at.timestamp())}"
    yield from (label for name, label in (("late", "late"), ("redo", "again")) if name in details)
    if event.error is not None:
        yield f"{event.error.code} {event.error.message[:500]}"
    signal = details.get("signal", {}).get("data")
    if value := event.input or event.output or signal or details.get("config"):
        yield orjson.dumps(value)[:500].decode(errors="ignore")
