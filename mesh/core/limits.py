"""The limits machine, one per app: it tells the semaphores that have a queue of each new limit."""

from mesh.core.keys import machine_key
from mesh.core.turn import Message, Turn
from mesh.jsondata import Object
from mesh.limits import MAX_CONCURRENCY

LIMITS_KEY = machine_key("limits")


def apply(turn: Turn, message: Message) -> None:
    state = turn.state
    if message["type"] == "activated":
        if message["revision"] > state.head.get("revision", 0):
            state.head.update(revision=message["revision"], version=message["version"])
            for member, row in list(state.rows("members").items()):
                _tell(turn, member, row)
    # A `leave` marks the id too, which stops an `enrol` that it has overtaken.
    elif turn.first_time(message["member"]) and message["type"] == "enrol":
        state.head.setdefault("version", turn.active_version)
        _tell(turn, message["member"], {"to": message["semaphore"], "rule": message["rule"]})
    elif message["type"] == "leave":
        state.pop("members", message["member"])
    if state.changed:
        turn.retire(None if state.rows("members") else turn.now)


def _tell(turn: Turn, member: str, row: Object) -> None:
    limit = _active_limit(turn, *row["rule"])
    if "limit" not in row or row["limit"] != limit:
        turn.state.put("members", member, {**row, "limit": limit})
        revision = turn.state.head.get("revision", 0)
        turn.send(row["to"], "limit", member=member, limit=limit, revision=revision)


def _active_limit(turn: Turn, topic: str, key_source: str) -> int | None:
    """None leaves the waiting jobs their own: the active version has no limit for the same key."""
    version = turn.state.head["version"]
    graph = None if version is None else turn.flow(version).graphs.get(topic)
    if graph is None:
        return None
    if graph.concurrency is None:
        return MAX_CONCURRENCY
    return graph.concurrency.limit if graph.concurrency.key_source == key_source else None
