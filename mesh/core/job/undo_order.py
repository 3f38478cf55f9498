"""Undoing newest first, across a job and the awaited children that it has stopped.

Each job runs its own undos, but a stopped child waits for its turn. It tells its parent the `order`
of its newest (`undo_wanted`). The parent undoes whatever is newer, then lets the child go down to
the next newest of anyone else (`undo_allowed`). The child asks again, or ends. A parent that is not
ending, or is gone, has nothing to put in between and lets the child undo everything.
"""

from heapq import nlargest

from mesh.core.job.job import Job
from mesh.core.job.scope import pick
from mesh.core.job.steps import attempt_id
from mesh.core.job.undo import begin_undo, newest_undo, order_of
from mesh.core.keys import job_key
from mesh.core.turn import Message, Turn
from mesh.jsondata import Json, Object


def continue_undoing(job: Job) -> bool:
    """Do what is next. False once nothing is left to undo or to wait for."""
    state = job.state
    # A late success is the newest of all, so no undo runs until none can come.
    while not state.rows("steps") and all("newest" in row for row in state.rows("late").values()):
        own = newest_undo(job)
        wanted = [(row["newest"], identity) for identity, row in state.rows("late").items()]
        if own is not None:
            wanted.append((order_of(own), ""))
        if not wanted:
            return False
        (newest, child), (next_newest, _) = nlargest(2, [*wanted, (0, "")])
        down_to = job.head["ending"].get("down_to", 0)
        if newest < down_to:
            _ask_parent(job, newest)
            break
        if child:
            late = dict(state.get("late", child))
            del late["newest"]
            state.put("late", child, late)
            _allow(job, late, down_to=max(down_to, next_newest))
        elif own is not None:
            begin_undo(job, own)
    return True


def _ask_parent(job: Job, newest: int) -> None:
    head = job.head
    if "asked" not in head["ending"]:
        head["ending"] = head["ending"] | {"asked": True}
        job.turn.send(
            job_key(head["parent"]["jid"]),
            "undo_wanted",
            id=f"{head['gid']}-{job.state.count()}",
            metadata=pick(head["parent"], "gid", "aid", "dad", "try"),
            child=[head["id"], head["life"]],
            newest=newest,
        )


def _allow(job: Job, late: Object, **fields: Json) -> None:
    identity = f"{job.head['gid']}-{job.state.count()}"
    _send_allowed(job.turn, late["child"], late["gid"], id=identity, **fields)


def _send_allowed(turn: Turn, child: list[str], parent_gid: str, **fields: Json) -> None:
    turn.send(job_key(child[0]), "undo_allowed", life=child[1], gid=parent_gid, **fields)


def allow_all(turn: Turn, asked: Message) -> None:
    gid = asked["metadata"]["gid"]
    _send_allowed(turn, asked["child"], gid, id=f"{asked['id']}/all", down_to=0)


def call_off_children(job: Job) -> None:
    """The job ends without its undos, so its stopped children do too."""
    for late in list(job.state.rows("late").values()):
        if "child" in late:
            _allow(job, late, undo=False)


def on_undo_wanted(job: Job, asked: Message) -> None:
    if not job.turn.first_time(asked["id"]):
        return
    step = asked["metadata"]
    identity = attempt_id(step["gid"], step["aid"] + step["dad"], step["try"])
    late = job.state.get("late", identity)
    if late is None or "ending" not in job.head or job.head["ending"]["status"] == "completed":
        allow_all(job.turn, asked)
    else:
        job.state.put("late", identity, {**late, "newest": asked["newest"]})


def on_undo_allowed(job: Job, allowed: Message) -> None:
    head, ending = job.head, job.head.get("ending", {})
    if "down_to" not in ending:
        return
    is_meant = (allowed["life"], allowed["gid"]) == (head["life"], head["parent"]["gid"])
    if not is_meant or not job.turn.first_time(allowed["id"]):
        return
    if allowed.get("undo") is False:
        job.verdict = head.pop("ending") | {"undo": False}
    else:
        head["ending"] = {name: ending[name] for name in ending if name != "asked"}
        head["ending"]["down_to"] = min(ending["down_to"], allowed["down_to"])
