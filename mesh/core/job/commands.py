"""What operators ask of a job. Clients call `objection` first, to refuse with a reason."""

from collections.abc import Callable

from mesh.core.job.activities import interrupt
from mesh.core.job.admission import is_expired
from mesh.core.job.ending import unpark
from mesh.core.job.job import Job
from mesh.core.job.rows import FINISHED
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object

_OPEN = frozenset({"running", "paused"})


def _abort(job: Job, command: Message) -> None:
    """Mesh itself cannot go on with the job. If its undos are the trouble, they are left out."""
    job.stop(
        "failed",
        {"code": command["code"], "message": command["reason"]},
        undo=job.head.pop("ending", None) is None,
    )


def _interrupt(job: Job, command: Message) -> None:
    if "ending" not in job.head:
        interrupt(job, command)
    elif not command.get("undo", True):
        # The way out for a job whose undos can never finish.
        job.verdict = job.head.pop("ending") | {"undo": False}


def _pause(job: Job, command: Message) -> None:
    if job.head["status"] == "running" and "ending" not in job.head:
        job.head["status"] = "paused"
        job.note("job_paused")


def _resume(job: Job, command: Message) -> None:
    if job.head["status"] == "paused":
        job.head["status"] = "running"
        job.note("job_resumed")
        if not job.head.get("queued"):
            unpark(job)


COMMANDS: dict[str, tuple[Callable[[Job, Message], None], frozenset[str]]] = {
    "abort": (_abort, _OPEN),
    "interrupt": (_interrupt, _OPEN),
    "pause": (_pause, _OPEN),
    "resume": (_resume, _OPEN),
}


def objection(head: Object, type: str) -> str | None:
    allowed = COMMANDS[type][1]
    if head["status"] in allowed:
        return None
    verb = "has" if head["status"] in FINISHED - {"interrupted"} else "is"
    return f"cannot {type} job {head['id']}: it {verb} {head['status']}"


def obey(turn: Turn, command: Message) -> Job | None:
    head = turn.state.head
    if not head or is_expired(head, turn.now) or objection(head, command["type"]):
        return None
    if command.get("life", head["life"]) != head["life"] or not turn.first_time(command["id"]):
        return None
    job = Job(turn)
    obey_now(job, command)
    return job


def obey_now(job: Job, command: Message) -> None:
    COMMANDS[command["type"]][0](job, command)


def abort_for(message: Message, carrier: int, cause: str) -> Message:
    """What takes the place of a message that cannot be applied, so that its job fails visibly."""
    reason = f"mesh could not go on with this job: {cause}"
    abort = {"type": "abort", "id": f"abort-{carrier}", "code": 500, "reason": reason}
    return {**message, "data": {}, "abort": abort} if message["type"] == "start" else abort
