"""The stats index machine: the running jobs that share one value of a `stats` index."""

from typing import assert_never

from mesh.core.format.base import replace
from mesh.core.format.effects import SendSignal
from mesh.core.format.machines import IndexedJob, StoredStatsIndex
from mesh.core.format.messages import Broadcast, EnterIndex, LeaveIndex, StatsIndexMessage
from mesh.core.keys import digest
from mesh.core.turn import Turn


def apply(turn: Turn[StoredStatsIndex], message: StatsIndexMessage) -> None:
    members = turn.state.members
    match message:
        case EnterIndex():
            if turn.first_time(message.generation_id):
                members.put(message.generation_id, IndexedJob(message.job_id, message.created))
        case LeaveIndex():
            # Marking the id stops an `EnterIndex` that this message has overtaken.
            turn.first_time(message.generation_id)
            members.pop(message.generation_id)
        case Broadcast():
            if turn.first_time(message.signal.guid):
                _broadcast(turn, message)
        case _:
            assert_never(message)
    if turn.state.changed:
        turn.expire(None if members else turn.now)


def _broadcast(turn: Turn[StoredStatsIndex], message: Broadcast) -> None:
    signal, since, until = message.signal, message.since, message.until
    for member, job in list(turn.state.members.items()):
        if (since is None or job.created >= since) and (until is None or job.created <= until):
            data, guid = {**signal.data, "id": job.job_id}, digest(signal.guid, member)
            turn.effect(SendSignal(replace(signal, data=data, guid=guid)))
            if message.scrub:
                turn.state.members.pop(member)
