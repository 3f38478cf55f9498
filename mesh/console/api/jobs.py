"""Starting, awaiting, reading, searching and signalling jobs."""

from dataclasses import dataclass
from secrets import token_hex
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from mesh import HistoryEvent, JobState, JobSummary
from mesh.client.admin import Admin
from mesh.client.app import App
from mesh.client.job import Job
from mesh.client.signal_outcome import SignalOutcome, signal_and_watch
from mesh.console.answers import Answer
from mesh.console.api import inputs
from mesh.console.api.inputs import Options, TheApp, TheConsole, TheJob, body_of, text_of
from mesh.console.calls import call_of
from mesh.console.state import Console
from mesh.console.webhooks import start_blindly
from mesh.errors import InvalidOption, Timeout
from mesh.jsondata import Object, decode_object

router = APIRouter(prefix="/apps/{app}", tags=["Jobs"])

MAX_WAIT_SECONDS = 300


@dataclass
class Started:
    id: str
    url: str


@dataclass
class Pending(Started):
    message: str
    """What the job still waits for."""


@dataclass
class Completed(Started):
    status: Literal["completed"]
    data: Object


@dataclass
class ComputedId:
    id: str | None
    """None if the graph computes none, and the job would get a random one."""


@dataclass
class Found:
    jobs: list[JobSummary]
    next: str | None
    """The `after` of the following page."""
    count: int | None


@dataclass
class Answered:
    id: str
    """The request's."""
    answer: Object


@dataclass
class Unanswered:
    id: str
    """The request's. Send it again with this id to go on waiting."""
    message: str


@dataclass
class History:
    events: list[HistoryEvent]
    next: int | None
    """The `after` of the following page."""


class Start(Options):
    id: str | None = Field(None, description="Makes it safe to send the request again.")
    timeout: float | None = Field(
        None, ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the result."
    )
    config: str | None = Field(None, description="The job's settings, as a JSON object.")


class ResultWait(Options):
    timeout: float = Field(30, ge=0, le=MAX_WAIT_SECONDS, description="Seconds.")


class Search(Options):
    status: str | None = None
    flow: str | None = Field(None, description="The topic that the graph subscribes to.")
    version: str | None = None
    since: str | None = Field(None, description="An instant, or a time ago such as `2h`.")
    until: str | None = None
    activity: str | None = None
    parent: str | None = None
    id_prefix: str | None = Field(None, description="The job with exactly this id comes first.")
    failed_activity: str | None = None
    error_code: int | None = None
    waiting_topic: str | None = Field(None, description="A worker's topic, or a signal's.")
    retrying: bool | None = Field(None, description="A step has failed and is being tried again.")
    failure: str | None = Field(None, description="The id of one of the overview's `failures`.")
    order: str | None = Field(
        None, description="`created`, or `ended`: `since` and `until` then bound the end."
    )
    attribute: list[str] = Field([], description="`name=value`.")
    limit: int = Field(100, ge=1, le=1000)
    after: str | None = None
    count: bool = Field(False, description="Whether to count the matches on all pages.")


class HistoryPage(Options):
    after: int = Field(0, ge=0)
    limit: int = Field(100, ge=1, le=1000)


class Signal(Options):
    id: str | None = Field(None, description="A signal with the id of an earlier one is dropped.")
    status: Literal["success", "pending", "error"] = "success"
    code: int = 200


class JobSignal(Signal):
    outcome: bool = Field(False, description="Wait for a router, and say what became of it.")


class RequestOptions(ResultWait):
    id: str | None = Field(None, description="Asking again with it gives the same answer.")


def _url(console: Console, app: App, job: Job) -> str:
    return f"{console.settings.prefix}/api/apps/{app.name}/jobs/{inputs.segment_of(job.id)}"


async def _result(console: Console, app: App, job: Job, timeout: float) -> Answer:
    """A timeout gives 202. After an error status, a client might repeat the start."""
    url, message = _url(console, app, job), "the console is stopping"
    async with console.until_stopped():
        try:
            return Answer(Completed(job.id, url, "completed", await job.result(timeout)))
        except Timeout as error:
            message = str(error)
    return Answer(Pending(job.id, url, message), 202)


_OUTCOMES: dict[int | str, Object] = {
    200: {"model": Completed, "description": "The job has completed."},
    202: {"model": Pending, "description": "The time ran out, or the token may not read."},
}


@router.post(
    "/start/{topic}",
    status_code=201,
    response_model=Started,
    responses=_OUTCOMES,
    openapi_extra=body_of(),
)
async def start_job(
    request: Request, console: TheConsole, app: TheApp, topic: str, start: Annotated[Start, Query()]
) -> Answer:
    """The body is the start data. 409 if the id is taken; with `timeout`, 424 if the job fails."""
    config = None if start.config is None else decode_object(start.config.encode(), "config")
    call, data = call_of(request.scope), await inputs.read_object(request)
    if call.is_blind:
        job = await start_blindly(call, app, text_of(topic), data, start.id)
        message = "the job was started, now or earlier"
        return Answer(Pending(job.id, _url(console, app, job), message), 202)
    job = await app.publish(text_of(topic), data, start.id, config)
    call.jobs[job.id] = None
    if start.timeout is None:
        return Answer(Started(job.id, _url(console, app, job)), 201)
    return await _result(console, app, job, start.timeout)


@router.post("/id/{topic}", response_model=ComputedId, openapi_extra=body_of())
async def compute_id(request: Request, app: TheApp, topic: str) -> Answer:
    """The id that the graph's `stats.id` gives the start data in the body. Nothing is started."""
    data = await inputs.read_object(request)
    return Answer(ComputedId(await Admin(app).computed_id(text_of(topic), data)))


@router.post("/signal/{topic}", status_code=204, openapi_extra=body_of())
async def send_signal(
    request: Request, app: TheApp, topic: str, signal: Annotated[Signal, Query()]
) -> Response:
    """The body is the payload. It wakes the hooks that match it, now or when they come to wait."""
    call, options = call_of(request.scope), signal.model_dump()
    if call.token is not None and call.is_blind and signal.id:
        # Or one sender's ids could have another's signals dropped as repeats.
        options["id"] = f"{call.token.name}:{signal.id}"
    await app.signal(text_of(topic), await inputs.read_object(request), **options)
    return Response(status_code=204)


@router.post(
    "/jobs/{job}/signal/{topic}",
    status_code=204,
    responses={200: {"model": SignalOutcome, "description": "If `outcome` was asked for."}},
    openapi_extra=body_of(),
)
async def signal_job(
    request: Request, app: TheApp, job: TheJob, topic: str, signal: Annotated[JobSignal, Query()]
) -> Response:
    """The body is the payload. It waits in the job for a hook. 409 if the job has ended."""
    data, options = await inputs.read_object(request), signal.model_dump(exclude={"outcome"})
    if signal.outcome:
        return Answer(await signal_and_watch(app, job.id, text_of(topic), data, **options))
    await job.signal(text_of(topic), data, **options)
    return Response(status_code=204)


@router.post(
    "/jobs/{job}/request/{topic}",
    response_model=Answered,
    responses={202: {"model": Unanswered, "description": "The time ran out, and it stays queued."}},
    openapi_extra=body_of(),
)
async def request_from_job(
    request: Request,
    console: TheConsole,
    job: TheJob,
    topic: str,
    ask: Annotated[RequestOptions, Query()],
) -> Answer:
    """A signal that the flow answers. 422 if the hook refuses it, and 409 if no reply can come."""
    data, id = await inputs.read_object(request), token_hex(12) if ask.id is None else ask.id
    message = "the console is stopping; send the request again"
    async with console.until_stopped():
        try:
            return Answer(Answered(id, await job.request(text_of(topic), data, id, ask.timeout)))
        except Timeout as error:
            message = str(error)
    return Answer(Unanswered(id, message), 202)


@router.get("/jobs", response_model=Found)
async def search_jobs(app: TheApp, search: Annotated[Search, Query()]) -> Answer:
    """Newest first."""
    attributes = {}
    for pair in search.attribute:
        name, equals, attributes[name] = pair.partition("=")
        if not equals:
            raise InvalidOption(f"attribute takes the form name=value, not {pair[:100]!r}")
    matches = app.jobs(attributes=attributes, **search.model_dump(exclude={"attribute", "count"}))
    page = await matches
    return Answer(Found(list(page), page.next, await matches.count() if search.count else None))


@router.get("/jobs/{job}", response_model=JobState)
async def read_job(job: TheJob) -> Answer:
    return Answer(await job.state())


@router.get("/jobs/{job}/result", responses=_OUTCOMES)
async def await_result(
    console: TheConsole, app: TheApp, job: TheJob, wait: Annotated[ResultWait, Query()]
) -> Answer:
    """424 if the job has failed or was interrupted."""
    return await _result(console, app, job, wait.timeout)


@router.get("/jobs/{job}/history", response_model=History)
async def read_history(
    console: TheConsole, app: TheApp, job: TheJob, page: Annotated[HistoryPage, Query()]
) -> Answer:
    """Oldest first. A page of large events is shorter than `limit`."""
    async with console.readers.of(app, job.id) as reader:
        events = await reader.events(page.after, page.limit)
        has_more = bool(events) and events[-1].number < reader.snapshot.last_event
    return Answer(History(events, events[-1].number if has_more else None))
