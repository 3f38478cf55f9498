"""What routers and workers in different processes tell each other about handed tasks.

None of it is stored, and any of it may be lost. Only processes of one format take part.
"""

from msgspec import Raw

from mesh.core.format.base import Row
from mesh.core.format.messages import Reply
from mesh.core.format.tasks import TaskEnvelope
from mesh.core.format.values import TraceHeaders

ANNOUNCE_SECONDS = 1.0
ROOM_SECONDS = 2.0
"""For this long after it has come, a router acts on a worker's `Room`."""
LEASE_SECONDS = 4.0
"""A handed task may start until this long after the `Room` that it answers."""
ATTACHED_SECONDS = 3.0
"""For this long, a router waits in memory for a handed task's answers."""


class TopicRoom(Row, array_like=True):
    tasks: int
    """How many more each router may hand over."""
    with_wait: int = 0
    """The same, if they may wait a moment for a slot."""
    seconds: float | None = None
    """How long the handler has lately taken."""


class Room(Row):
    """A worker sends this to all routers every second, and to one with its answers."""

    format: int
    worker: int
    clock: float = 0
    """Its own. Routers only send it back."""
    topics: dict[str, TopicRoom] = {}
    received: dict[int, int] = {}
    """By router: the number of the last task that `topics` has taken into account."""
    is_leaving: bool = False
    """It will run no task after those."""
    has_died: bool = False
    """Its watchdog says so. It runs none at all."""
    answers: list[Raw] = []
    """Each is an `Answer`."""


class Answer(Row, array_like=True):
    task: int
    number: int
    index: int
    """How many answers to the task came before it."""
    reply: Reply | None
    """None hands the task back."""
    may_have_started: bool = True


class HandedTask(Row, array_like=True):
    number: int
    priority: str
    envelope: TaskEnvelope
    trace: TraceHeaders


class HandOver(Row):
    """From a router to a worker."""

    router: int
    clock: float
    """That of the worker's latest `Room`."""
    tasks: list[Raw] = []
    """Each is a `HandedTask`."""
    recorded: list[int] = []
    """The numbers of answers that the worker need not keep any longer."""
