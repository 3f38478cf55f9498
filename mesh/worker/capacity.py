"""The pool's books: who holds which slots, and whose turn is next."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from mesh.core.turn import Message
from mesh.jsondata import Object
from mesh.store.catalog import Catalog
from mesh.transport.port import Delivery, Puller
from mesh.worker.handler import Handler
from mesh.worker.options import ServeOptions
from mesh.worker.task import Task

BRIEF_SECONDS = 0.01
SLOW_SECONDS = 1.0


@dataclass(slots=True, eq=False)
class Topic:
    name: str
    subject: str
    """Of its calls."""
    handler: Handler
    limit: int
    running: int = 0
    """Tasks and calls."""
    granted: int = 0
    """Slots held for tasks that are being fetched."""
    booked: int = 0
    """Tasks that have no slot yet: claimed for the shortcut, or ready."""
    gated: int = 0
    """Running tasks that still wait for their turn under a rate limit."""
    seconds: float | None = None
    """How long its handler has lately taken."""
    waiting: int = 0
    """Running handlers that wait for a job or a call, and have lent their slots."""
    excused: int = 0
    """Those of them that do not count under the limit."""
    holds_up: frozenset[str] = frozenset()
    """The subjects of the topics whose handlers wait for this one."""
    moved: float = 0
    """When one of its handlers last came to the end of a wait."""

    @property
    def room(self) -> int:
        return self.limit + self.excused - self.running - self.granted

    @property
    def is_brief(self) -> bool:
        return self.seconds is not None and self.seconds < BRIEF_SECONDS

    def took(self, seconds: float) -> None:
        self.seconds = seconds if self.seconds is None else 0.8 * self.seconds + 0.2 * seconds


@dataclass(slots=True, eq=False)
class Lane:
    """One queue: a topic at a priority."""

    topic: Topic
    priority: str
    ready: deque["Work"] = field(default_factory=deque)
    backlog: int = 0
    """Tasks that the server still had at the last delivery."""
    credit: int = 0
    """Slots granted for the next pull."""
    pulling: int = 0
    """Slots granted for the pull under way."""
    waiting: bool = False
    """It waits on the server, maybe for long, so a slot granted now would lie idle."""
    may_look: bool = False
    """A slot has come free since it last asked the server for tasks."""
    backlog_is_next: bool = False
    received: int = 0
    turn: int = 0
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    puller: Puller | None = None

    @property
    def wants_credit(self) -> bool:
        return self.backlog > self.credit + self.pulling and not self.waiting

    def next_is_ready(self) -> bool:
        """Whether a slot goes to a ready task. The shortcut and the backlog take turns."""
        if not self.ready or not self.wants_credit or self.ready[0].delivery is not None:
            return bool(self.ready)
        self.backlog_is_next = not self.backlog_is_next
        return not self.backlog_is_next


@dataclass(slots=True, eq=False)
class Work:
    """A task in this process. It came from the queue, or has `answer` and came by the shortcut."""

    lane: Lane
    arrived: float
    delivery: Delivery | None = None
    envelope: Object | None = None
    trace: dict[str, str] | None = None
    answer: Callable[[Message | None], None] | None = None
    runner: asyncio.Task[None] | None = None
    task: Task | None = None
    gated: bool = False
    began: bool = False
    said_waiting: bool = False
    """Of a timed task: whether its handler has started, and whether its job was told otherwise."""
    replying: bool = False
    next_check: float = 0


class Books:
    def __init__(self, catalog: Catalog, options: ServeOptions) -> None:
        self.throttle = catalog.throttle
        self.total = options.max_concurrent_tasks
        self.capacity = self.total - options.reserved_call_tasks
        self.running: dict[Work, None] = {}
        self.calls = self.granted = self.booked = 0
        self.lent = self.lent_to_calls = 0
        """Slots of running tasks and calls whose handlers wait: see `lending`."""
        self.available = False
        """Whether the lifespan is up."""
        self.taking = True
        self.contenders: dict[Lane, None] = {}
        """An ordered set of the lanes that have ready tasks or a backlog."""

    @property
    def free(self) -> int:
        calls = max(self.calls - self.lent_to_calls, 0) if self.calls else 0
        return min(self.capacity, self.total - calls) + self.lent - len(self.running) - self.granted

    @property
    def is_full(self) -> bool:
        """Whether even a call finds no slot."""
        return len(self.running) + self.calls - self.lent - self.lent_to_calls >= self.total

    def is_open(self, topic: Topic) -> bool:
        throttle = self.throttle(topic.name)
        return self.available and self.taking and not (throttle and throttle.get("paused"))

    def has_room(self, topic: Topic) -> bool:
        return (
            self.free > 0
            and topic.room > 0
            # Under a rate limit, one task at a time waits for its turn.
            and not topic.gated
            and not (topic.granted and self.throttle(topic.name))
        )

    def can_use_slot(self, lane: Lane) -> bool:
        wanted = bool(lane.ready) or lane.wants_credit
        return wanted and self.has_room(lane.topic) and self.is_open(lane.topic)

    def grant(self, topic: Topic, slots: int) -> None:
        self.granted += slots
        topic.granted += slots

    def book(self, topic: Topic, tasks: int) -> None:
        self.booked += tasks
        topic.booked += tasks

    def review(self, lane: Lane) -> None:
        if lane.ready or lane.backlog:
            self.contenders[lane] = None
        else:
            self.contenders.pop(lane, None)


class Shares:
    """Smooth weighted round robin between priorities; within one, the lanes take turns."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._owed = dict.fromkeys(weights, 0.0)
        self._turns = 0

    def pick(self, lanes: Iterable[Lane]) -> Lane | None:
        first: dict[str, Lane] = {}
        for lane in lanes:
            if lane.priority not in first or lane.turn < first[lane.priority].turn:
                first[lane.priority] = lane
        if not first:
            return None
        for priority in first:
            self._owed[priority] += self._weights[priority]
        chosen = max(first, key=self._owed.__getitem__)
        self._owed[chosen] -= sum(self._weights[priority] for priority in first)
        self._turns += 1
        first[chosen].turn = self._turns
        return first[chosen]
