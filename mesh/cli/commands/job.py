"""The commands that look at one job."""

from typing import Annotated

import orjson
from cyclopts import Parameter, validators
from rich.console import Group, RenderableType
from rich.text import Text

from mesh import JobState
from mesh.cli.actions.connecting import connected
from mesh.cli.actions.spans import read_spans
from mesh.cli.options import COMMON, Common
from mesh.cli.render import output
from mesh.cli.render.graph import STATUS_STYLES, Drawing
from mesh.cli.render.history import event_lines
from mesh.cli.render.output import brief, highlighted, printable, styled
from mesh.cli.render.waterfall import waterfall
from mesh.client.reader import HistoryReader
from mesh.client.snapshot import read_snapshot
from mesh.jsondata import Object

JobId = Annotated[str, Parameter(help="The job's id.")]

_FIELDS = ("id", "status", "data", "error", "version", "waiting", "topic", "input", "created")
_MORE_FIELDS = ("updated", "expires", "parent", "trace_id", "config", "generation")
_WAITS_SHOWN = 10
_DATA_BYTES_SHOWN = 20_000


async def show(job_id: JobId, /, *, common: Common = COMMON) -> None:
    """Show where a job stands and what it waits for."""
    async with connected(common) as app:
        # One snapshot serves both, so that the state and the history agree.
        snapshot = await read_snapshot(app, job_id)
        state, reader = await snapshot.state(), await HistoryReader.open(snapshot)
        await reader.read()
    activities = reader.activities()
    result = {name: getattr(state, name) for name in (*_FIELDS, *_MORE_FIELDS)}
    result["activities"] = list(activities.values())
    output.print_result(
        result, common.json, lambda: _draw(state, Drawing(reader.fold.graph, activities))
    )


def _title(state: JobState) -> Text:
    title = [styled(state.topic, "bold"), styled(f"job {state.id}", "dim")]
    return Text("  ").join([*title, styled(state.status, STATUS_STYLES[state.status])])


def _draw(state: JobState, drawing: Drawing) -> RenderableType:
    facts = f"version {state.version}, started {state.created:%Y-%m-%d %H:%M:%S} UTC"
    facts += f", child of job {state.parent}" if state.parent else ""
    parts = [_title(state), styled(facts, "dim"), Text(), *drawing.lines(state.waits)]
    if waiting := list(dict.fromkeys(state.waiting)):
        parts += [Text(), Text("Waiting for", "bold")]
        parts += [styled(f"  {text}") for text in waiting[:_WAITS_SHOWN]]
        parts += [Text("  and more", "dim")] if len(waiting) > _WAITS_SHOWN else []
    if (error := state.error) is not None:
        place = f" at {error.activity}" if error.activity else ""
        parts += [Text(), styled(f"Error {error.code}{place}", "bold red")]
        parts.append(Text(printable(error.message, keep="\n")))
        parts += [Text(printable(error.stack.rstrip(), keep="\n"), "dim")] if error.stack else []
    return Group(*parts, Text(), Text("Data", "bold"), _data(state.data))


def _data(data: Object) -> Text:
    size = len(orjson.dumps(data))
    if size <= _DATA_BYTES_SHOWN:
        return highlighted(data)
    return styled(f"{size:,} bytes under {brief(', '.join(data))}; --json prints them", "dim")


async def history(
    job_id: JobId,
    /,
    *,
    after: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 0,
    limit: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    common: Common = COMMON,
) -> None:
    """List what has happened to a job, oldest first.

    Args:
        after: Begin after the event with this number.
        limit: List at most this many.
    """
    async with connected(common) as app:
        found = await app.job(job_id).history(after)
    events = found[:limit]
    if output.wants_json(common.json):
        output.print_json(events)
    else:
        for line in event_lines(events, after, output.results().width):
            output.results().print(line, soft_wrap=True)
    if len(found) > len(events):
        output.say(f"There are more: add --after {events[-1].number}")


async def trace(
    job_id: JobId,
    /,
    *,
    limit: Annotated[int, Parameter(validator=validators.Number(gte=10, lte=100_000))] = 200,
    common: Common = COMMON,
) -> None:
    """Draw a job's attempts, waits and children along a time axis.

    Args:
        limit: Draw about this many rows at most.
    """
    async with connected(common) as app:
        state = await app.job(job_id).state()
        rows = await read_spans(app, state, limit)
    result = {name: getattr(state, name) for name in ("id", "status", "topic", "trace_id")}

    def draw() -> RenderableType:
        return Group(_title(state), Text(), *waterfall(rows, output.results().width))

    output.print_result(result | {"spans": rows}, common.json, draw)
