"""A child's side of its parent's retry or rewind.

After a retry the parent sends `adopt`, and the child goes on from where it stopped. A parent that
runs an await afresh, and finds the child's id taken, sends `replace`. Either may be overtaken by
the interrupt with which the parent gives up again, so that interrupt leaves a mark.
"""

from mesh.core.job.activities import interrupt
from mesh.core.job.admission import is_expired
from mesh.core.job.events import answer_success, result_for
from mesh.core.job.handover import lose_standing
from mesh.core.job.job import Job
from mesh.core.job.repair import misfit, retry
from mesh.core.job.rows import FINISHED
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object

AT_ONCE = -1
"""As a time to keep a job: 0 would keep it for ever."""
_FIRST_WAIT_MS = 50
_LONGEST_WAIT_MS = 60_000
_ABANDONED = "its parent no longer waits for it"


def is_meant(turn: Turn, command: Message) -> bool:
    """Whether an `adopt`, a `replace` or a parent's interrupt is for the job that is stored.

    If it is not, this does what is needed instead.
    """
    head = turn.state.head
    is_gone = not head or is_expired(head, turn.now)
    if command["type"] == "replace":
        return _may_replace(turn, command, is_gone)
    is_same = not is_gone and head["life"] == command["life"]
    if command["type"] == "adopt":
        if is_same and head.get("ending", {}).get("expire_ms") != AT_ONCE:
            return True
        if command["id"] not in turn.state.rows("seen"):
            say_gone(turn, command)
        return False
    if is_same and command["parent_gid"] == head["parent"]["gid"]:
        return True
    if head:
        # The child that is meant may be about to replace this one.
        turn.first_time(mark_of(command["parent_gid"], command["life"]))
        if "adoption" in head and head["adoption"]["parent"]["gid"] == command["parent_gid"]:
            _decline(turn, head.pop("adoption"))
    return False


def mark_of(parent_gid: str, life: str) -> str:
    return f"{parent_gid}/left/{life}"


def stop_if_abandoned(job: Job) -> None:
    """For a new child, whose parent's interrupt has reached the job that it replaces."""
    parent = job.head.get("parent")
    if parent is not None and mark_of(parent["gid"], job.head["life"]) in job.state.rows("seen"):
        interrupt(job, {"reason": _ABANDONED})


def say_gone(turn: Turn, command: Message) -> None:
    turn.effect("send", message=result_for(command["parent"], "error", 404, {}) | {"gone": True})


def _decline(turn: Turn, command: Message) -> None:
    """A parent that has given up may still wait for an answer, to know what it must undo."""
    turn.effect(
        "send", message=result_for(command["parent"], "error", 410, {"message": _ABANDONED})
    )


def adopt(job: Job, command: Message) -> None:
    head, parent = job.head, command["parent"]
    has_left = mark_of(parent["gid"], head["life"]) in job.state.rows("seen")
    has_stopped = "ending" in head or head["status"] in ("failed", "interrupted")
    newest = head.get("adoption", head)["parent"]
    if parent["generation"] < newest["generation"] or (has_left and has_stopped):
        _decline(job.turn, command)
        return
    if "ending" in head:
        head["adoption"] = command
        return
    if lose_standing(job, command.get("standing", ())) and not has_stopped:
        # It was mended, and has gone on with a result that has been undone since.
        say_gone(job.turn, command)
        return
    head["parent"] = parent
    head.pop("answered", None)
    if head["status"] == "completed":
        answer_success(job)
    elif has_stopped:
        fits = misfit(job.state, job.flow, job.turn.flow(command["version"])) is None
        retry(job, {"version": command["version"] if fits else None})
    elif has_left:
        interrupt(job, {"reason": _ABANDONED})


def _may_replace(turn: Turn, command: Message, is_gone: bool) -> bool:
    head, start = turn.state.head, command["start"]
    new = start["parent"]
    if mark_of(new["gid"], start["life"]) in turn.state.rows("seen"):
        _decline(turn, start)
    elif is_gone:
        _start(turn, command)
    elif "parent" in head and _is_successor(new, head):
        return True
    elif head["life"] != start["life"]:
        turn.effect("send", message=command["refused"])
    return False


def _is_successor(new: Object, head: Object) -> bool:
    """Whether the same await has run again: in a later generation of the parent or an ancestor,
    or in a later attempt, unless this one has completed after all."""
    old = head["parent"]
    if all(old[name] == new[name] for name in ("life", "aid", "dad")):
        if old["generation"] == new["generation"]:
            return bool(
                old["try"] < new["try"] and head.get("ending", head)["status"] != "completed"
            )
        return bool(old["generation"] < new["generation"])
    return bool(old.get("place") == new["place"] and old.get("since", 0) < new.get("since", 0))


def _start(turn: Turn, command: Message) -> None:
    """An earlier generation's child may get to the free id first, and must then make way too."""
    again = {name: command[name] for name in ("type", "to", "start", "refused")}
    again["id"] = f"{command['start']['life']}/replace/{turn.carrier}"
    turn.effect("start", start=command["start"], refused=again)


def replace(job: Job, command: Message) -> None:
    """Make way for a new child, once this one has stopped and undone its steps."""
    head, turn, start = job.head, job.turn, command["start"]
    if head["status"] in FINISHED:
        turn.retire(turn.now + AT_ONCE)
        _start(turn, command)
    else:
        if "ending" not in head:
            interrupt(job, {"reason": _ABANDONED})
        wait = min(command.get("waited", _FIRST_WAIT_MS) * 2, _LONGEST_WAIT_MS)
        again = {name: command[name] for name in ("type", "start", "refused")}
        identity = f"{start['life']}/replace/{head['life']}/{job.state.count()}"
        turn.set_timer(head["gid"], turn.now + wait, **again, id=identity, waited=wait)
