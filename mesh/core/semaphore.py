"""The semaphore machine: at most `limit` jobs hold one concurrency key, and the rest queue."""

from mesh.core.state import State
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object


def apply(turn: Turn, message: Message) -> None:
    state, member = turn.state, message["member"]
    # A `leave` marks the id too, which stops an `acquire` that it has overtaken.
    is_new = turn.first_time(member)
    if message["type"] == "leave":
        state.pop("holders", member)
        state.pop("waiting", member)
    elif is_new:
        state.head["limit"] = message["limit"]
        state.put("waiting", member, message["job"])
        _enqueue(state, {"member": member, "ticket": message["ticket"]})
    if state.changed:
        _grant(turn)
        turn.retire(None if state.rows("holders") else turn.now)


def _enqueue(state: State, entry: Object) -> None:
    """Keep the queue in the order of the jobs' starts. Requests arrive nearly in that order."""
    position = state.count("back")
    while (ahead := state.get("queue", str(position - 1))) and ahead["ticket"] > entry["ticket"]:
        state.put("queue", str(position), ahead)
        position -= 1
    state.put("queue", str(position), entry)


def _grant(turn: Turn) -> None:
    state = turn.state
    while state.rows("queue") and len(state.rows("holders")) < state.head["limit"]:
        member = state.pop("queue", str(state.count("front")))["member"]
        if (job := state.pop("waiting", member)) is not None:
            state.put("holders", member, job)
            turn.send(job, "grant", member=member)
