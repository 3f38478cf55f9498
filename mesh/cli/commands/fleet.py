"""`mesh status` and `mesh throttle`."""

from datetime import UTC, datetime
from typing import Annotated

from cyclopts import App, Parameter
from rich.console import Group, RenderableType
from rich.text import Text

from mesh.cli.actions.connecting import connected
from mesh.cli.options import COMMON, Common
from mesh.cli.render import output
from mesh.cli.render.graph import duration
from mesh.cli.render.output import brief, counted, listed, styled, table
from mesh.client.admin import Admin
from mesh.client.fleet import Process, Queue, Status
from mesh.names import closest

Topic = Annotated[str, Parameter(help="A worker topic.")]

throttle = App("throttle", help="Pause, resume or rate-limit a worker topic.")


async def status(*, common: Common = COMMON) -> None:
    """List the routers, workers and queues."""
    async with connected(common) as app:
        found = await app.status()
    output.print_result(found, common.json, lambda: _draw(found))


def _draw(found: Status) -> RenderableType:
    version = f"version {found.version}" if found.version else "no active version"
    parts: list[RenderableType] = [Text("  ").join([styled(found.app, "bold"), styled(version)])]
    if found.processes:
        headings = ("process", "state", "runs", "tasks", "done", "failed", "restarts")
        parts += ["", table(headings, map(_process_row, found.processes))]
    rows = [_queue_row(queue, found) for queue in found.queues]
    parts += ["", table(("queue", "priority", "depth", "oldest", ""), rows)]
    notes = [] if found.routers else [styled("No router is running, so no job moves.", "red")]
    for process in found.processes:
        if process.running_job_ids:
            jobs = listed([brief(each, 40) for each in process.running_job_ids], 5)
            notes.append(styled(f"{process.worker_id} is working on {jobs}"))
        for failure in process.write_retries.latest[:3]:
            text = f"{process.worker_id} could not {failure.what} {counted(failure.count, 'time')}"
            text += f", last at {failure.last:%H:%M:%S} UTC: {failure.cause}"
            notes.append(styled(text, "yellow"))
    for schedule in found.schedules:
        if schedule.last_skipped is not None:
            text = (
                f"The schedule of {schedule.topic} has skipped {counted(schedule.skipped, 'tick')}"
            )
            text += f", last at {schedule.last_skipped:%Y-%m-%d %H:%M} UTC: {schedule.skip_reason}"
            notes.append(styled(text, "yellow"))
    if found.dead_letters:
        letters = counted(found.dead_letters, "dead letter")
        notes.append(styled(f"{letters}; see `mesh dead list`", "yellow"))
    return Group(*parts, *([""] if notes else []), *notes)


def _process_row(process: Process) -> list[object]:
    state = process.state
    if since := process.started if state == "up" else process.stalled_since:
        state += f" {duration(max((datetime.now(UTC) - since).total_seconds(), 0))}"
    return [
        process.worker_id,
        styled(state, "green" if process.state == "up" else "yellow"),
        listed(["router"] * process.router + process.topics),
        *(f"{process.counts.get(name, 0):,}" for name in ("running", "succeeded", "failed")),
        process.restarts,
    ]


def _queue_row(queue: Queue, found: Status) -> list[object]:
    setting = found.throttles.get(queue.topic or "", {})
    notes = [styled("no worker", "red")] if queue.topic in found.unserved else []
    notes += [styled("paused", "yellow")] if setting.get("paused") else []
    notes += [styled(f"{setting['rate']:g}/s", "yellow")] if "rate" in setting else []
    oldest = "" if queue.oldest_seconds is None else duration(queue.oldest_seconds)
    name = queue.topic or "(routers)"
    return [name, queue.priority or "", f"{queue.depth:,}", oldest, Text(", ").join(notes)]


@throttle.command
async def pause(topic: Topic, /, *, common: Common = COMMON) -> None:
    """Keep the topic's tasks in their queue."""
    await _throttle(topic, common, f"{topic} is paused.", paused=True)


@throttle.command
async def resume(topic: Topic, /, *, common: Common = COMMON) -> None:
    """Lift the topic's pause or limit."""
    await _throttle(topic, common, f"{topic} runs freely.")


@throttle.command
async def rate(topic: Topic, per_second: float, /, *, common: Common = COMMON) -> None:
    """Limit the topic across the fleet.

    Args:
        per_second: Tasks a second; 0.5 is one in two seconds.
    """
    await _throttle(topic, common, f"{topic} runs {per_second:g} tasks a second.", rate=per_second)


async def _throttle(
    topic: str, common: Common, sentence: str, paused: bool = False, rate: float | None = None
) -> None:
    async with connected(common, before_deploy=True) as app:
        await app.throttle(topic, paused=paused, rate=rate)
        known = await Admin(app).worker_topics()
    # Only a warning: an older version may use the topic.
    if known is not None and topic not in known:
        guess = closest(topic, known)
        advice = f" Did you mean {guess}?" if guess else ""
        output.say(f"The active version sends no task to {topic}.{advice}", "yellow")
    output.print_done({"topic": topic, "paused": paused, "rate": rate}, common.json, sentence)
