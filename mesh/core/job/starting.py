"""From a start message to a running trigger."""

from contextlib import suppress

from mesh.core.job import joins
from mesh.core.job.admission import gives_way
from mesh.core.job.data import merge_job_data
from mesh.core.job.ending import park, unpark
from mesh.core.job.events import answer_parent
from mesh.core.job.handover import keep_standing
from mesh.core.job.job import Job
from mesh.core.job.scope import StepScope, compact_time, read_time, read_timeout
from mesh.core.job.signalling import measure
from mesh.core.turn import Message, Turn
from mesh.flow.values.base import ExpressionError

_COPIED = ("parent", "depth", "trace", "lane", "schedule", "tick")
_LIVES_KEPT = 8
_OUTLIVES_A_JOB = ("seen", "outbox")


def create(turn: Turn, start: Message) -> Job | None:
    """Make the job, unless this start is a repeat or lost its id to another."""
    state, old = turn.state, turn.state.head
    if old:
        if start.get("replaces") != old["life"]:
            return None
        if not gives_way(old, start, max(turn.now, old.get("expires", 0))):
            return None
        for table in [name for name in state.tables if name not in _OUTLIVES_A_JOB]:
            state.clear(table)
    graph = turn.flow(start["version"]).graphs[start["topic"]]
    state.head = {
        "id": start["id"],
        "life": start["life"],
        "gid": start["life"],
        "topic": start["topic"],
        "version": start["version"],
        "status": "running",
        "created": start["at"],
        "origin": start.get("origin", turn.carrier),
        "active": {},
        "events": 0,
        "effects": old.get("effects", 0),
    }
    state.head.update((name, start[name]) for name in _COPIED if name in start)
    if old:
        # A start that is sent again must know that it has run, even if its id has moved on.
        state.head["earlier_lives"] = [*old.get("earlier_lives", ()), old["life"]][-_LIVES_KEPT:]
    if "offloaded" in old:
        state.head["offloaded"] = old["offloaded"]
    if config := graph.config | start.get("config", {}):
        state.head["config"] = config
    state.put("start", "input", start["data"])
    if "after" in start:
        state.put("start", "after", start["after"])
    if "standing" in start:
        keep_standing(state, "inherited", start["standing"])

    job = Job(turn)
    job.note("job_started", topic=graph.topic, version=start["version"], input=start["data"])
    if "parent" in start and not start["parent"]["await"]:
        stamp = compact_time(start["at"])
        answer_parent(job, "success", 200, {"job_id": start["id"], "jc": stamp, "ju": stamp})
    joins.add_branch(job, {"activity": graph.trigger, "address": ",0", "sees": {}})
    ask_admission(job)
    return job


def ask_admission(job: Job) -> None:
    """Let the ready branches run, or park them until the job's concurrency key is granted."""
    _read_expiry(job)
    concurrency = job.graph.concurrency
    if concurrency is None or "lane" not in job.head:
        _admit(job)
        return
    job.head["queued"] = True
    park(job, list(job.ready))
    job.ready.clear()
    job.turn.send(
        job.head["lane"]["to"],
        "acquire",
        member=job.head["gid"],
        job=job.turn.key,
        limit=concurrency.limit,
        ticket=job.turn.carrier,
        rule=[job.graph.topic, concurrency.key_source],
        lender=job.head.get("parent", {}).get("holds", {}).get(job.head["lane"]["to"]),
    )


def granted(job: Job, message: Message) -> None:
    if message["member"] == job.head["gid"] and job.head.pop("queued", None):
        job.note("job_admitted")
        unpark(job)
        _admit(job)


def _trigger_scope(job: Job) -> StepScope:
    return StepScope(job, job.graph.activities[job.graph.trigger], {})


def _read_expiry(job: Job) -> None:
    """Before admission, since a job may end while it waits for its turn."""
    if job.graph.expire is None:
        return
    try:
        if (expire_ms := read_time(job.graph.expire, _trigger_scope(job))) is not None:
            job.head["expire_ms"] = expire_ms
    except ExpressionError as error:
        job.stop("failed", {"code": 422, "message": str(error)})


def _admit(job: Job) -> None:
    limit = job.graph.timeout
    try:
        measure(job)
        if limit is not None and (timeout := read_timeout(limit, _trigger_scope(job))):
            job.head["timer"] = job.turn.set_timer(job.head["gid"], job.turn.now + timeout)
    except ExpressionError as error:
        job.stop("failed", {"code": 422, "message": str(error)})


def preview(turn: Turn, start: Message) -> None:
    """The state that a start is about to give, as far as the trigger's job maps."""
    job = create(turn, start)
    assert job is not None
    trigger = job.graph.activities[job.graph.trigger]
    if trigger.job is not None and not job.head.get("queued"):
        with suppress(ExpressionError):
            merge_job_data(job, trigger.job.leaves(_trigger_scope(job), skip_missing=False))
