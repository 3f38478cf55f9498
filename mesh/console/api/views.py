"""A job as its page needs it: small whatever the job's size. These change with the pages."""

from dataclasses import fields
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query
from pydantic import Field

from mesh.client.attempts import Attempt, FailedStep
from mesh.client.waiting import state_of
from mesh.console.answers import Answer
from mesh.console.api.inputs import Options, TheApp, TheConsole, TheJob
from mesh.console.forms import signal_forms
from mesh.console.previews import preview
from mesh.core.job.commands import objection
from mesh.core.job.rows import UNDO_SUFFIX
from mesh.core.job.view import JobError, JobState
from mesh.jsondata import Object

router = APIRouter(prefix="/apps/{app}/jobs/{job}/view", include_in_schema=False)

_READ_SECONDS = 1.0
"""A longer history is read over several requests, and the page shows what there is so far."""
_COMMANDS = ("pause", "resume", "retry", "rewind", "interrupt", "delete")


class Rows(Options):
    activity: str | None = None
    parent: int | None = None
    state: str | None = None
    offset: int | None = Field(None, ge=0, description="Without it, the last page.")
    around: int | None = Field(None, description="A row to show, in place of the last page.")
    limit: int = Field(100, ge=1, le=500)


def _fields_of(value: JobState | JobError | FailedStep) -> Object:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _error(error: JobError | None) -> Object | None:
    if error is None:
        return None
    return _fields_of(error) | {"data": preview(error.data) if error.data else None}


@router.get("")
async def view_job(console: TheConsole, app: TheApp, job: TheJob) -> Answer:
    async with console.traces.of(app.backend, job.id) as trace:
        await trace.read(_READ_SECONDS)
        state, stored = await state_of(app.backend, trace.journal), trace.journal.state
        template = console.settings.trace_url
        failed = None if trace.is_behind else trace.attempts.failed_step(stored)
        view = _fields_of(state)
        view |= {name: preview(view[name]) for name in ("data", "input", "config")}
        view |= {
            "activities": trace.attempts.activities(stored),
            "commands": [name for name in _COMMANDS if objection(stored.head, name) is None],
            "error": _error(state.error),
            "failed_step": failed and _fields_of(failed) | {"error": _error(failed.error)},
            "takes_signal": any("mailboxes" in step for step in stored.rows("steps").values()),
            "trace_url": state.trace_id
            and template
            and template.replace("{trace_id}", state.trace_id),
            "is_undoing": "ending" in stored.head,
            "is_behind": trace.is_behind,
            "is_partial": trace.attempts.is_partial,
            "now": app.backend.transport.now_ms(),
        }
        return Answer(view)


@router.get("/signals")
async def list_signal_forms(console: TheConsole, app: TheApp, job: TheJob) -> Answer:
    async with console.traces.of(app.backend, job.id) as trace:
        state = trace.journal.state
        return Answer(signal_forms(state, await app.flow(state.head["version"])))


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
        offset = _first_row(found, rows) if rows.offset is None else rows.offset
        page = found[offset : offset + rows.limit]
        return Answer({"attempts": page, "offset": offset, "total": len(found)})


def _first_row(found: list[Attempt], rows: Rows) -> int:
    last_page = max(len(found) - rows.limit, 0)
    earlier = (index for index in range(last_page) if found[index].number == rows.around)
    index = next(earlier, None)
    return last_page if index is None else max(index - rows.limit // 2, 0)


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
        return Answer({"attempt": attempt, "error": last and _error(last.error), **previews})
