"""The commands on one job."""

from typing import Annotated

from cyclopts import Parameter
from rich.console import Group, RenderableType
from rich.text import Text

from mesh.cli.connecting import connected
from mesh.cli.drawing import STATUS_STYLES, Drawing
from mesh.cli.options import COMMON, Common
from mesh.cli.output import highlighted, print_done, print_result, printable, styled
from mesh.client.job import Job
from mesh.client.progress import Progress
from mesh.core.job.view import JobState

JobId = Annotated[str, Parameter(help="The job's id.")]

_FIELDS = ("id", "status", "data", "error", "version", "waiting", "topic", "input", "created")
_MORE_FIELDS = ("updated", "expires", "parent", "trace_id")
_WAITS_SHOWN = 10


async def show(job_id: JobId, /, *, common: Common = COMMON) -> None:
    """Show where a job stands and what it waits for."""
    async with connected(common) as app:
        job = app.job(job_id)
        state = await job.state()
        graph = (await app.flow(state.version)).graphs[state.topic]
        progress = Progress(graph, await job.history())
    result = {name: getattr(state, name) for name in (*_FIELDS, *_MORE_FIELDS)}
    result["activities"] = list(progress.activities.values())
    print_result(result, common.json, lambda: _draw(state, Drawing(graph, progress)))


def _draw(state: JobState, drawing: Drawing) -> RenderableType:
    title = [styled(state.topic, "bold"), styled(f"job {state.id}", "dim")]
    title.append(styled(state.status, STATUS_STYLES[state.status]))
    facts = f"version {state.version}, started {state.created:%Y-%m-%d %H:%M:%S} UTC"
    facts += f", child of job {state.parent}" if state.parent else ""
    parts = [Text("  ").join(title), styled(facts, "dim"), Text(), *drawing.lines(state.waits)]
    if waiting := list(dict.fromkeys(state.waiting)):
        parts += [Text(), Text("Waiting for", "bold")]
        parts += [styled(f"  {text}") for text in waiting[:_WAITS_SHOWN]]
        parts += [Text("  and more", "dim")] if len(waiting) > _WAITS_SHOWN else []
    if (error := state.error) is not None:
        place = f" at {error.activity}" if error.activity else ""
        parts += [Text(), styled(f"Error {error.code}{place}", "bold red")]
        parts.append(Text(printable(error.message, keep="\n")))
        parts += [Text(printable(error.stack.rstrip(), keep="\n"), "dim")] if error.stack else []
    return Group(*parts, Text(), Text("Data", "bold"), highlighted(state.data))


async def interrupt(
    job_id: JobId,
    /,
    *,
    code: int = 410,
    reason: str | None = None,
    throw: Annotated[bool, Parameter(negative="--no-throw")] = True,
    descend: Annotated[bool, Parameter(negative="--no-descend")] = True,
    undo: Annotated[bool, Parameter(negative="--no-undo")] = True,
    expire: str | None = None,
    common: Common = COMMON,
) -> None:
    """Stop a job, and undo its steps.

    Parameters
    ----------
    code
        The code of the job's error.
    reason
        The message of the job's error.
    throw
        Whether the job ends with an error.
    descend
        Whether its awaited children stop too.
    undo
        Whether its successful steps are undone.
    expire
        How long the stopped job is kept, as in 1h.
    """
    async with connected(common) as app:
        job = app.job(job_id)
        await job.interrupt(code, reason, throw, descend, undo, expire)
        await _print_status(job, "interrupted", common)


async def pause(job_id: JobId, /, *, common: Common = COMMON) -> None:
    """Keep a job from beginning anything new."""
    async with connected(common) as app:
        job = app.job(job_id)
        await job.pause()
        await _print_status(job, "paused", common)


async def resume(job_id: JobId, /, *, common: Common = COMMON) -> None:
    """Let a paused job go on."""
    async with connected(common) as app:
        job = app.job(job_id)
        await job.resume()
        await _print_status(job, "running", common)


async def _print_status(job: Job, wanted: str, common: Common) -> None:
    state = await job.state()
    sentence = f"Job {job.id} is {state.status}."
    if state.status != wanted and not state.finished:
        sentence += " The command is stored, and takes effect once a router"
        sentence += " has run it and any undo is done." if wanted == "interrupted" else " runs it."
    result = {"id": job.id, "status": state.status, "waiting": state.waiting}
    print_done(result, common.json, sentence)
