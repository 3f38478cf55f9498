"""A job as its page needs it: small whatever the job's size. These change with the pages."""

from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from mesh.client.waiting import state_of
from mesh.console.answers import Answer
from mesh.console.api.inputs import Options, TheApp, TheConsole, TheJob
from mesh.console.flows import signal_example
from mesh.console.previews import preview
from mesh.console.trace import Trace
from mesh.core.job.commands import objection
from mesh.core.job.rows import UNDO_SUFFIX
from mesh.jsondata import Object

router = APIRouter(prefix="/apps/{app}/jobs/{job}/view", include_in_schema=False)

_READ_SECONDS = 1.0
"""A longer history is read over several requests, and the page shows what there is so far."""
_COMMANDS = ("pause", "resume", "retry", "rewind", "interrupt", "delete")
_MAX_SIGNALS = 20


class Rows(Options):
    activity: str | None = None
    parent: int | None = None
    state: str | None = None
    offset: int | None = Field(None, ge=0, description="Without it, the last page.")
    limit: int = Field(100, ge=1, le=500)


@router.get("")
async def view_job(console: TheConsole, app: TheApp, job: TheJob) -> Answer:
    async with console.traces.of(app.backend, job.id) as trace:
        await trace.read(_READ_SECONDS)
        state, head = await state_of(app.backend, trace.journal), trace.journal.state.head
        template = console.settings.trace_url
        view = {field.name: getattr(state, field.name) for field in fields(state)}
        view |= {name: preview(view[name]) for name in ("data", "input", "config")}
        view |= {
            "activities": trace.attempts.activities(trace.journal.state),
            "commands": [name for name in _COMMANDS if objection(head, name) is None],
            "signals": _signals(trace),
            "trace_url": state.trace_id
            and template
            and template.replace("{trace_id}", state.trace_id),
            "is_undoing": "ending" in head,
            "is_behind": trace.is_behind,
            "is_partial": trace.attempts.is_partial,
            "now": app.backend.transport.now_ms(),
        }
        return Answer(view)


def _signals(trace: Trace) -> list[Object]:
    state = trace.journal.state
    job_id, found = state.head["id"], []
    for step in state.rows("steps").values():
        for wait in step.get("mailboxes", {}).values():
            # A wait keeps only the first 200 characters of each value.
            match = {
                field: job_id if text == job_id[:200] else text
                for field, text in wait["match"].items()
            }
            example = signal_example(trace.graph.activities[step["activity"]], match)
            found.append({"activity": step["activity"], "topic": wait["topic"], "example": example})
            if len(found) == _MAX_SIGNALS:
                return found
    return found


@router.get("/attempts")
async def list_attempts(
    console: TheConsole, app: TheApp, job: TheJob, rows: Annotated[Rows, Query()]
) -> Answer:
    async with console.traces.of(app.backend, job.id) as trace:
        await trace.read(_READ_SECONDS)
        names = (rows.activity, f"{rows.activity}{UNDO_SUFFIX}")
        table = trace.attempts.steps if rows.parent is None else trace.attempts.items
        found = [
            each
            for each in table.values()
            if each.parent == rows.parent
            and rows.state in (None, each.state)
            and (rows.activity is None or each.activity in names)
        ]
        offset = max(len(found) - rows.limit, 0) if rows.offset is None else rows.offset
        page = found[offset : offset + rows.limit]
        return Answer({"attempts": page, "offset": offset, "total": len(found)})


@router.get("/attempts/{number}")
async def view_attempt(console: TheConsole, app: TheApp, job: TheJob, number: int) -> Answer:
    async with console.traces.of(app.backend, job.id) as trace:
        await trace.read(_READ_SECONDS)
        attempt = trace.attempts.steps.get(number) or trace.attempts.items.get(number)
        if attempt is None:
            raise HTTPException(404, f"no attempt began with event {number}")
        first, signalled = await trace.event(number), await trace.event(attempt.signalled)
        last = first if attempt.last == number else await trace.event(attempt.last)
        values = {
            "input": first and first.input,
            "signal": signalled and signalled.details["signal"]["data"],
            "output": last and last.output,
        }
        previews = {name: preview(value) for name, value in values.items() if value is not None}
        return Answer({"attempt": attempt, "error": last and last.error, **previews})
