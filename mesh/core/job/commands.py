"""What operators ask of a job. Clients call `objection` first, to refuse with a reason."""

from collections.abc import Callable

from mesh.core.job import adoption
from mesh.core.job.activities import interrupt
from mesh.core.job.admission import is_expired
from mesh.core.job.ending import unpark
from mesh.core.job.job import Job
from mesh.core.job.repair import misfit, retry
from mesh.core.job.rewind import rewind
from mesh.core.job.rows import FINISHED
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object

_OPEN = frozenset({"running", "paused"})
_STOPPED = frozenset({"failed", "interrupted"})


def _abort(job: Job, command: Message) -> None:
    """Mesh itself cannot go on with the job. If its undos are the trouble, they are left out."""
    job.verdict = None
    job.state.pop("ending", "data")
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
    if job.head["status"] == "running":
        job.head["status"] = "paused"
        job.note("job_paused")


def _resume(job: Job, command: Message) -> None:
    if job.head["status"] == "paused":
        job.head["status"] = "running"
        job.note("job_resumed")
        if not job.head.get("queued"):
            unpark(job)


def _configure(job: Job, command: Message) -> None:
    job.head["config"] = job.head.get("config", {}) | command["config"]
    job.note("job_configured", config=command["config"])


def _delete(job: Job, command: Message) -> None:
    if job.head["status"] in FINISHED:
        job.turn.retire(job.turn.now + adoption.AT_ONCE)
    elif "ending" in job.head:
        job.head["ending"] = job.head["ending"] | {"expire_ms": adoption.AT_ONCE}
        if "adoption" in job.head:
            adoption.say_gone(job.turn, job.head.pop("adoption"))
    else:
        interrupt(
            job, {"reason": f"job {job.head['id']} was deleted", "expire_ms": adoption.AT_ONCE}
        )


COMMANDS: dict[str, tuple[Callable[[Job, Message], None], frozenset[str]]] = {
    "abort": (_abort, _OPEN),
    "interrupt": (_interrupt, _OPEN),
    "pause": (_pause, _OPEN),
    "resume": (_resume, _OPEN),
    "configure": (_configure, _OPEN),
    "retry": (retry, _STOPPED),
    "adopt": (adoption.adopt, _OPEN | FINISHED),
    "replace": (adoption.replace, _OPEN | FINISHED),
    "rewind": (rewind, _OPEN | FINISHED),
    "delete": (_delete, _OPEN | FINISHED),
}


def objection(head: Object, type: str) -> str | None:
    if head["status"] not in COMMANDS[type][1]:
        verb = "has" if head["status"] in ("completed", "failed") else "is"
        return f"cannot {type} job {head['id']}: it {verb} {head['status']}"
    if "ending" in head and type in ("pause", "rewind"):
        is_done = head["ending"]["status"] == "completed"
        doing = "waits for its last replies" if is_done else "undoes its steps"
        return f"cannot {type} job {head['id']} while it {doing}"
    return None


def _is_current(turn: Turn, command: Message) -> bool:
    """Whether the job is still the one that the command was worked out for."""
    head = turn.state.head
    expected = {"life": command.get("life", head["life"]), **command.get("expects", {})}
    if any(head.get(name, 0) != value for name, value in expected.items()):
        return False
    if command["type"] == "retry" and command.get("version"):
        flows = turn.flow(head["version"]), turn.flow(command["version"])
        return misfit(turn.state, *flows) is None
    return True


def obey(turn: Turn, command: Message) -> Job | None:
    head, identity = turn.state.head, command["id"]
    if "parent_gid" in command:
        # An await that tries again may give up on several lives of one id.
        identity = adoption.mark_of(command["parent_gid"], command["life"])
    is_from_parent = "parent_gid" in command or command["type"] in ("adopt", "replace")
    if is_from_parent and not adoption.is_meant(turn, command):
        return None
    if not head or is_expired(head, turn.now) or objection(head, command["type"]):
        return None
    if not _is_current(turn, command) or not turn.first_time(identity):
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
