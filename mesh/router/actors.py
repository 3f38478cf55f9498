"""Actors: a router's cached copy of a machine, with the messages that wait for it."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from mesh.core.record import Journal
from mesh.core.turn import Message
from mesh.router.in_flight import Carrier
from mesh.transport.layout import Layout

if TYPE_CHECKING:
    from mesh.router.async_durability import Relay

MAX_GROUP = 1000
MAX_GROUP_BYTES = 4 * 1024 * 1024
CACHED_MACHINES = 5000
CACHED_BYTES = 16 * 1024 * 1024
_EVICTIONS_AT_ONCE = 8


@dataclass(slots=True, eq=False)
class Input:
    """A message for a machine. It has one hold on its carrier until it is committed."""

    message: Message | None
    """None only has the carrier's outbox sent; with `answers`, it queues that local entry."""
    carrier: Carrier
    answers: str | None = None
    """The local outbox entry that this answers, from memory."""
    weight: int = 0
    follows: "Input | None" = None
    """The answer from which its step ran ahead. It counts only if that one does."""
    misplaced: bool = False
    """Its entry turned out to be local no longer."""

    @property
    def is_last_answer(self) -> bool:
        return self.message is None or self.message.get("status") != "pending"


@dataclass(slots=True, eq=False)
class Actor:
    key: str
    stale: bool
    subject: str
    parts: tuple[str, str]
    """Where its records go, and the parts of large ones."""
    journal: Journal = field(default_factory=Journal)
    inbox: list[Input] = field(default_factory=list)
    busy: bool = False
    waiter: asyncio.Future[None] | None = None
    """Its task waits here for local answers, which is cheaper than a new task for each."""
    weight: int = 0
    local: dict[str, Carrier] = field(default_factory=dict)
    """Outbox entries that are being carried out in this process."""
    running: int = 0
    """Answers still to come from memory."""
    sent: dict[str, Carrier] = field(default_factory=dict)
    """Outbox entries that are on their way, or stored."""
    stored: dict[str, int] = field(default_factory=dict)
    """Outbox entries known to be stored, with their carriers' sequences."""

    relay: "Relay | None" = None
    """A handler that ran ahead, and whose task is not recorded yet."""

    def take_group(self) -> list[Input]:
        if len(self.inbox) == 1:
            group, self.inbox = self.inbox, []
            return group
        count = weight = 0
        for item in self.inbox:
            count, weight = count + 1, weight + item.weight
            if count == MAX_GROUP or weight > MAX_GROUP_BYTES:
                break
        group = self.inbox[:count]
        del self.inbox[:count]
        return group

    def forget_pruned(self) -> None:
        outbox = self.journal.state.rows("outbox")
        for number in [number for number in self.stored if number not in outbox]:
            del self.stored[number]
            self.sent.pop(number, None)


class Actors:
    """The cache. Idle actors leave it oldest first, so a router's memory stays flat."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._actors: OrderedDict[str, Actor] = OrderedDict()
        self._bytes = 0

    def get(self, key: str, *, expect_none: bool) -> Actor:
        actor = self._actors.get(key)
        if actor is None:
            stream, prefix = self._layout.journal(key)
            parts = (stream, f"{prefix}.log.part")
            actor = self._actors[key] = Actor(key, not expect_none, f"{prefix}.log.record", parts)
        return actor

    def rest(self, actor: Actor) -> None:
        actors, journal = self._actors, actor.journal
        if not journal.sequence or "expires" in journal.state.head:
            self._evict(actor)
            return
        weight = journal.whole_bytes + journal.change_bytes
        self._bytes += weight - actor.weight
        actor.weight = weight
        actors.move_to_end(actor.key)
        for _ in range(min(len(actors) - 1, _EVICTIONS_AT_ONCE)):
            if len(actors) <= CACHED_MACHINES and self._bytes <= CACHED_BYTES:
                break
            oldest = next(iter(actors.values()))
            if oldest.busy:
                actors.move_to_end(oldest.key)
            else:
                self._evict(oldest)

    def _evict(self, actor: Actor) -> None:
        del self._actors[actor.key]
        self._bytes -= actor.weight
