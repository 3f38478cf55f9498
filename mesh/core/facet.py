"""The facet machine: the running jobs that share one value of a `stats` index."""

from mesh.core.keys import digest
from mesh.core.turn import Message, Turn


def apply(turn: Turn, message: Message) -> None:
    state = turn.state
    if message["type"] == "broadcast":
        if turn.first_time(message["signal"]["guid"]):
            _broadcast(turn, message)
    # A `leave` marks the id too, which stops an `enrol` that it has overtaken.
    elif turn.first_time(message["member"]) and message["type"] == "enrol":
        state.put("members", message["member"], {"job": message["job"], "at": message["at"]})
    elif message["type"] == "leave":
        state.pop("members", message["member"])
    if state.changed:
        turn.retire(None if state.rows("members") else turn.now)


def _broadcast(turn: Turn, message: Message) -> None:
    signal, since, until = message["signal"], message["since"], message["until"]
    for member, row in list(turn.state.rows("members").items()):
        if (since is None or row["at"] >= since) and (until is None or row["at"] <= until):
            data, guid = {**signal["data"], "id": row["job"]}, digest(signal["guid"], member)
            turn.effect("signal", signal={**signal, "data": data, "guid": guid})
            if message["scrub"]:
                turn.state.pop("members", member)
