"""The pool's books: who holds which slots, and whose turn is next."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from mesh.core.turn import Message
from mesh.jsondata import Object
from mesh.runtime.workers import Handler, Task
from mesh.transport.port import Delivery, Puller

BRIEF_SECONDS = 0.01
SLOW_SECONDS = 1.0


@dataclass(slots=True, eq=False)
class Topic:
    handler: Handler
    limit: int
    running: int = 0
    used: int = 0
    """Slots that are running, or set aside for tasks that are ready or on their way."""
    gated: int = 0
    """Running tasks that still wait for their turn under a rate limit."""
    seconds: float | None = None
    """How long its handler has lately taken."""
    claims: int = 0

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
    received: int = 0
    turn: int = 0
    wake: asyncio.Event = field(default_factory=asyncio.Event)
    puller: Puller | None = None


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
    replying: bool = False
    next_check: float = 0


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
