"""What the pool keeps for each topic, each task queue and each task that it holds.

Only `Capacity` changes the counts in here, and `TaskQueue.buffer`.
"""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from mesh.core.format.tasks import TaskMetadata
from mesh.core.job.tasks import FAST_SECONDS, SHORT_SECONDS, ReadyTask, TaskAnswers
from mesh.transport.port import Delivery, Puller
from mesh.worker.handler import Handler
from mesh.worker.lease import Lease
from mesh.worker.task import Task


@dataclass(slots=True, eq=False)
class Topic:
    name: str
    call_subject: str
    handler: Handler
    limit: int
    running: int = 0
    """Tasks and calls that have a slot, even one that they have lent."""
    fetching: int = 0
    """Slots set aside for tasks that are still on the server."""
    replying: int = 0
    """Tasks from the server whose reply or acknowledgement is being stored."""
    unstarted: int = 0
    """Tasks that have no slot yet: buffered, or promised to the router."""
    throttled: int = 0
    """Running tasks whose handler has yet to be let through by the rate limit."""
    waiting: int = 0
    """Running handlers that wait for a job or a call, and have lent their slots."""
    dependents: frozenset[str] = frozenset()
    """The call subjects of the topics whose handlers wait for this topic."""
    exempt: int = 0
    """Waiting handlers that do not count under the limit, since the topic waits for itself."""
    last_progress: float = 0
    """The loop's time when a wait of one of its handlers last ended."""
    seconds: float | None = None
    """A moving average of how long its handler takes."""
    task_bytes: int = 0
    """What its next task is expected to weigh: the latest, unless recent ones were larger."""
    is_heavy: bool = False
    """Its tasks may run out of bytes before they run out of slots."""

    @property
    def free_slots(self) -> int:
        free = self.limit + self.exempt - self.running - self.fetching
        return free if self.replying <= self.limit else free - (self.replying - self.limit)

    @property
    def is_fast(self) -> bool:
        return self.seconds is not None and self.seconds < FAST_SECONDS

    @property
    def is_short(self) -> bool:
        return self.seconds is not None and self.seconds <= SHORT_SECONDS

    def record_duration(self, seconds: float) -> None:
        self.seconds = seconds if self.seconds is None else 0.8 * self.seconds + 0.2 * seconds


@dataclass(slots=True, eq=False)
class TaskQueue:
    """A topic at a priority: one consumer on the server, and one buffer in this process."""

    topic: Topic
    priority: str
    buffer: deque["HeldTask"] = field(default_factory=deque)
    """Tasks that have arrived and wait for a slot."""
    backlog: int = 0
    """Tasks that the server still had at the last delivery."""
    fetching: int = 0
    """Slots set aside for the pull under way and for the next one."""
    pulling: int = 0
    """Those of them that are for the pull under way."""
    is_blocked: bool = False
    """It is in a long poll or is retrying, so a slot set aside now could lie idle for long."""
    poll_due: bool = False
    """A slot has come free since its last pull, so it may ask for a task even with none free."""
    backlog_has_turn: bool = False
    last_turn: int = 0
    received: int = 0
    pulled_at: float = 0
    """When the latest pull was asked for. None of its deliveries is older."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    puller: Puller | None = None

    def choose_buffer(self, may_fetch: bool) -> bool:
        """Whether the next slot goes to the buffer rather than to the backlog on the server.

        Local tasks and the backlog take turns, so that the shortcut cannot starve the queue.
        """
        if not self.buffer or not may_fetch or isinstance(self.buffer[0], FetchedTask):
            return bool(self.buffer)
        self.backlog_has_turn = not self.backlog_has_turn
        return not self.backlog_has_turn


@dataclass(slots=True, eq=False)
class _HeldTask:
    queue: TaskQueue
    arrived: float
    lease: Lease
    size: int = field(default=0, init=False)
    """The memory that its input takes once it is read. A local task's is the router's to bound."""
    runner: asyncio.Task[None] | None = field(default=None, init=False)
    is_throttled: bool = field(default=False, init=False)
    is_short: bool = field(default=False, init=False)
    """As its topic was when it started."""
    attempt: tuple[Task, TaskMetadata] | None = field(default=None, init=False)
    """While its handler runs: what the handler was given, and the task's metadata."""
    next_interrupt_check: float = field(default=0, init=False)
    is_replying: bool = field(default=False, init=False)
    """Set by `Capacity.begin_reply`."""


@dataclass(slots=True, eq=False)
class FetchedTask(_HeldTask):
    """A task from the server, which must be kept alive and then acknowledged or handed back."""

    delivery: Delivery
    """The latest one, if the server has delivered the task again while it was held."""
    has_started: bool = False
    reported_waiting: bool = False
    """Its job was told that it has not started, and so must be told when it does."""


@dataclass(slots=True, eq=False)
class LocalTask(_HeldTask):
    """A task that a router handed over, by the shortcut."""

    task: ReadyTask
    answers: TaskAnswers
    is_remote: bool = False
    """Its router is in another process, and `answers` sees to its lease after the final reply."""


HeldTask = FetchedTask | LocalTask
