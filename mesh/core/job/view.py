"""A job as its users see it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice

from mesh.core.job.rows import FINISHED, UNDO_SUFFIX, Step
from mesh.core.job.scope import pick
from mesh.core.state import State
from mesh.jsondata import Object

WAITS_SHOWN = 100
NO_WORKER = "has no worker"


@dataclass(frozen=True, slots=True)
class JobError:
    code: int
    message: str
    activity: str | None = None
    stack: str | None = field(default=None, repr=False)
    data: Object = field(default_factory=dict, repr=False, hash=False)
    """The other fields of the reply or signal that caused it."""


@dataclass(frozen=True, slots=True)
class Wait:
    """One thing that a job waits for."""

    kind: str
    """task, child, retry, timer, signal, items, late, parent, concurrency, resume or router."""
    text: str
    activity: str | None = None
    address: str | None = None
    topic: str | None = None
    until: datetime | None = None
    job_id: str | None = None
    """Of a child or parent."""
    unserved: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class JobState:
    id: str
    status: str
    """running, paused, completed, failed or interrupted."""
    data: Object
    error: JobError | None
    version: str
    waiting: list[str]
    """What the job waits for, in plain words. `waits` has the same as fields."""
    topic: str
    input: Object = field(repr=False)
    created: datetime = field(repr=False)
    updated: datetime = field(repr=False)
    expires: datetime | None = field(repr=False)
    waits: list[Wait] = field(repr=False)
    parent: str | None = field(repr=False)
    trace_id: str | None = field(repr=False)
    config: Object = field(repr=False)
    generation: int = field(repr=False)

    @property
    def finished(self) -> bool:
        return self.status in FINISHED


def moment(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, UTC)


def error_of(head: Object) -> JobError | None:
    error = head.get("error")
    if error is None:
        return None
    return JobError(**pick(error, "code", "message", "activity", "stack", "data"))


def task_topics(state: State) -> set[str]:
    steps = (*state.rows("steps").values(), *state.rows("late").values())
    return {step["topic"] for step in steps if step["kind"] == "task"}


def view(
    state: State, stalled: Mapping[str, str] | None = None, *, starting: bool = False
) -> JobState:
    """`stalled` says, of worker topics that cannot run, why not."""
    head = state.head
    waits = [Wait("router", "a router to start it")] if starting else []
    if not starting and head["status"] not in FINISHED:
        waits = list(islice(_waits(state, stalled or {}), WAITS_SHOWN))
    return JobState(
        id=head["id"],
        status=head["status"],
        data=dict(state.rows("data")),
        error=error_of(head),
        version=head["version"],
        waiting=[wait.text for wait in waits],
        topic=head["topic"],
        input=state.get("start", "input"),
        created=moment(head["created"]),
        updated=moment(head["updated"]),
        expires=moment(head["expires"]) if "expires" in head else None,
        waits=waits,
        parent=head.get("parent", {}).get("jid"),
        trace_id=head["trace"]["traceparent"][3:35] if "trace" in head else None,
        config=head.get("config", {}),
        generation=head.get("generation", 0),
    )


def _waits(state: State, stalled: Mapping[str, str]) -> Iterator[Wait]:
    head = state.head
    if head["status"] == "paused":
        yield Wait("resume", "to be resumed")
    if head.get("queued"):
        yield Wait("concurrency", f"its turn under the concurrency key {head['lane']['key']}")
    elif "wake" in head:
        yield Wait("router", "a router to go on with it")
    steps = state.rows("steps")
    for step in sorted(steps.values(), key=lambda step: ("parent" in step, step["began"])):
        yield from _step_waits(state, step, stalled)
    if "asked" in head.get("ending", ()):
        parent = head["parent"]["jid"]
        yield Wait("parent", f"its parent, job {parent}, to undo newer steps first", job_id=parent)
    for late in state.rows("late").values() if "ending" in head else ():
        topic = late["topic"]
        if "child" in late:
            where, child = (late["activity"], late["address"]), late["child"][0]
            yield Wait("child", f"job {child} of {topic} to end", *where, topic, job_id=child)
            continue
        text = f"the answer of {topic}, to know whether {late['activity']} must be undone"
        if topic in stalled:
            text += f"; {topic} {stalled[topic]}"
        yield Wait(
            "late",
            text,
            late["activity"],
            late["address"],
            topic,
            unserved=stalled.get(topic) == NO_WORKER,
        )


def _step_waits(state: State, step: Step, stalled: Mapping[str, str]) -> Iterator[Wait]:
    where = (step["activity"].removesuffix(UNDO_SUFFIX), step["address"])
    kind, topic = step["kind"], step.get("topic", "")
    until = moment(step["wakes"]) if "timer" in step else None
    at = f"{until:%Y-%m-%d %H:%M:%S} UTC" if until else ""
    undoing = f", to undo {where[0]}" if "undo" in step else ""
    if kind == "task" and topic in stalled:
        text = f"{topic} {stalled[topic]}{undoing}"
        yield Wait("task", text, *where, topic, until, unserved=stalled[topic] == NO_WORKER)
    elif kind == "task":
        yield Wait("task", f"a worker's result on {topic}{undoing}", *where, topic, until)
    elif kind == "child":
        child = step["child"][0]
        yield Wait("child", f"job {child} of {topic}", *where, topic, until, child)
    elif kind == "delay":
        # A retry that is due while the job is paused has no timer any more.
        retry = f"retry {step['retries']} of {step['error']['attempts'] - 1}"
        text = f"{retry} at {at}" if at else retry
        yield Wait("retry", f"{text} on {topic}{undoing}", *where, topic, until)
    elif kind == "each":
        count = len(state.get("items", step["activity"] + step["address"]))
        done = step["started"] - step["running"]
        yield Wait("items", f"the items of {where[0]}: {done:,} of {count:,} done", *where)
    elif "mailboxes" not in step:
        yield Wait("timer", f"a timer at {at}", *where, until=until)
    for wait in step.get("mailboxes", {}).values():
        if not wait.get("listed"):
            yield Wait("router", f"a router to set up the wait of {where[0]}", *where)
            continue
        match = " and ".join(f"{name}={value}" for name, value in wait["match"].items())
        text = f"signal {wait['topic']}" + (f" with {match}" if match else "")
        yield Wait("signal", text + (f", until {at}" if at else ""), *where, wait["topic"], until)
