"""The state machines that share the journal, by the kind in their key."""

from collections.abc import Callable, Collection

from mesh.core import facet, limits, mailbox, schedule, semaphore
from mesh.core.job import machine as job
from mesh.core.keys import KEY, kind_of_key
from mesh.core.turn import Message, Turn

_MACHINES: dict[str, tuple[Callable[[Turn, Message], None], Collection[str]]] = {
    "job": (job.apply, job.MESSAGE_TYPES),
    "mailbox": (mailbox.apply, ("wait", "leave", "answer", "spent", "timehook")),
    "semaphore": (semaphore.apply, ("acquire", "leave", "limit")),
    "limits": (limits.apply, ("activated", "enrol", "leave")),
    "facet": (facet.apply, ("enrol", "leave", "broadcast")),
    "schedule": (schedule.apply, ("activated", "ended", "timehook")),
}


def machine_for(key: str) -> Callable[[Turn, Message], None]:
    return _MACHINES[kind_of_key(key)][0]


def is_deliverable(message: Message) -> bool:
    """Whether a message from the queue names a machine, and a type that it knows."""
    key, type = message.get("to"), message.get("type")
    if not isinstance(key, str) or not isinstance(type, str) or not KEY.fullmatch(key):
        return False
    machine = _MACHINES.get(kind_of_key(key))
    return machine is not None and type in machine[1]
