"""Applying a message to a job: handle it, then move every branch on until each must wait."""

from collections.abc import Callable
from itertools import islice

from mesh.core.job import adoption, commands, results, undo_order, writelog
from mesh.core.job.activities import begin
from mesh.core.job.attempts import attempt, next_attempt
from mesh.core.job.ending import carry_out, continue_ending, park, unpark
from mesh.core.job.fanout import continue_each
from mesh.core.job.job import WORK_PER_MESSAGE, WORK_PER_STEP, Job
from mesh.core.job.recount import recount
from mesh.core.job.redo import redo_next
from mesh.core.job.rows import FINISHED
from mesh.core.job.starting import create, granted
from mesh.core.job.steps import sweep_cells
from mesh.core.turn import Message, Turn
from mesh.limits import MAX_OPEN_BRANCHES


def _on_wake(job: Job, message: Message) -> None:
    if message["wake"] != job.head.get("wake"):
        return
    del job.head["wake"]
    # Take no more than can run now, or a job with many branches would rewrite them all each time.
    for key in list(islice(job.state.rows("parked"), WORK_PER_MESSAGE // WORK_PER_STEP)):
        job.ready.append(job.state.pop("parked", key))
    if job.state.rows("parked"):
        _ask_to_wake(job)


_WHILE_RUNNING: dict[str, Callable[[Job, Message], None]] = {
    "response": results.on_reply,
    "result": results.on_reply,
    "timehook": results.on_timer,
    "listed": results.on_listed,
    "offer": results.on_offer,
    "grant": granted,
    "undo_wanted": undo_order.on_undo_wanted,
    "undo_allowed": undo_order.on_undo_allowed,
    "transition": _on_wake,
}


MESSAGE_TYPES = frozenset({"start", *_WHILE_RUNNING, *commands.COMMANDS})


def apply(turn: Turn, message: Message) -> None:
    head, type = turn.state.head, message["type"]
    job: Job | None = None
    if type == "start":
        job = create(turn, message)
        if job is not None and "abort" in message:
            commands.obey_now(job, message["abort"])
        elif job is not None:
            adoption.stop_if_abandoned(job)
    elif type in commands.COMMANDS:
        job = commands.obey(turn, message)
    elif head and head["status"] not in FINISHED:
        job = Job(turn)
        _WHILE_RUNNING[type](job, message)
    elif type == "offer" and f"{message['offer']}/{message['member']}" not in turn.state.rows(
        "seen"
    ):
        offer = {name: message[name] for name in ("offer", "member")}
        turn.send(message["mailbox"], "answer", **offer, taken=False, waits=False)
    elif type == "undo_wanted":
        undo_order.allow_all(turn, message)
    elif type == "response" and not head:
        reason = f"no job has the id {message['metadata']['jid'][:200]!r}"
        reply = {name: message[name] for name in ("metadata", "status", "code", "data")}
        turn.effect("dead", id=f"queue-{turn.carrier}", reason=reason, source="reply", data=reply)
    if job is not None and job.head["status"] not in FINISHED and turn.state.changed:
        drive(job)
        if "adoption" in job.head and job.head["status"] in FINISHED:
            job = Job(turn)
            commands.obey_now(job, job.head.pop("adoption"))
            drive(job)


def drive(job: Job) -> None:
    head, state = job.head, job.state
    if "redoing" in head and "ending" not in head:
        _continue_redoing(job)
    while job.ready and job.verdict is None and not job.must_pause:
        branch = job.ready.popleft()
        job.work += WORK_PER_STEP
        if "resume" in branch:
            _resume(job, branch["resume"])
        else:
            begin(job, branch)
    if len(state.rows("steps")) + len(state.rows("parked")) > MAX_OPEN_BRANCHES:
        message = f"the job has more than {MAX_OPEN_BRANCHES:,} open branches and items"
        job.stop("failed", {"code": 422, "message": message})

    if job.verdict is not None and "ending" not in head:
        carry_out(job, job.verdict)
    elif "ending" in head:
        park(job, list(job.ready))
        continue_ending(job)
    elif job.ready:
        _give_way(job)
    elif not state.rows("steps") and not state.rows("parked") and not head.get("redos"):
        carry_out(job, {"status": "completed", "error": None})
    sweep_cells(job)
    writelog.prune(job)


def _continue_redoing(job: Job) -> None:
    if job.head.get("queued"):
        return
    park(job, list(job.ready))
    job.ready.clear()
    # A redo that waits for its retry is resumed through the parked rows.
    for key, branch in list(job.state.rows("parked").items()):
        if "resume" in branch:
            job.ready.append(job.state.pop("parked", key))
    if job.verdict is None and not job.state.rows("steps") and not redo_next(job):
        del job.head["redoing"]
        unpark(job)
    if job.verdict is not None or "redoing" not in job.head:
        recount(job)


def _resume(job: Job, key: str) -> None:
    step = job.state.get("steps", key)
    if step is None:
        return
    if step["kind"] == "each":
        continue_each(job, key)
    elif step["kind"] == "delay":
        again = next_attempt(step)
        if refused := attempt(job, again):
            results.conclude(job, again, refused)


def _give_way(job: Job) -> None:
    park(job, list(job.ready))
    _ask_to_wake(job)


def _ask_to_wake(job: Job) -> None:
    if job.head["status"] != "paused" and "wake" not in job.head:
        job.head["wake"] = f"{job.head['gid']}-{job.state.count()}"
        job.turn.send(job.turn.key, "transition", wake=job.head["wake"])
