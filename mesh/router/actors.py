"""Actors: a router's cached copy of a machine, with the messages that wait for it."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from mesh.core.format.state import State
from mesh.core.journal import Journal
from mesh.core.machines.table import Machine, machine_for
from mesh.core.values.cover import Parts
from mesh.router.in_flight import InFlight
from mesh.router.inputs import Input, Queued
from mesh.transport.budget import ByteBudget
from mesh.transport.layout import Layout

MAX_GROUP = 1000
MAX_GROUP_BYTES = 4 * 1024 * 1024
CACHED_MACHINES = 5000
CACHED_BYTES = 48 * 1024 * 1024
LOADED_BYTES = 48 * 1024 * 1024
_SMALL_BYTES = 64 * 1024
"""A state up to this size does not wait for large ones. The messages in flight bound those."""
_EVICTIONS_AT_ONCE = 8


@dataclass(slots=True, eq=False)
class Actor:
    key: str
    machine: Machine
    journal: Journal[State]
    must_read: bool
    """Whether the journal must be read before the next turn."""
    subject: str
    parts: tuple[str, str]
    """Where its records go, and the parts of large ones."""
    inbox: list[Input] = field(default_factory=list)
    offered: list[Parts] = field(default_factory=list)
    """The large values that came with this turn's messages, and that its record may name."""
    is_busy: bool = False
    """Whether it has a task. That task lives while there are inputs, or local answers to come."""
    cached_bytes: int = 0
    loaded_bytes: int = 0
    """The memory that it was granted to load a large state, until it is idle."""
    started: dict[int, InFlight] = field(default_factory=dict)
    """The outbox entries that this router has sent or is sending, and for which delivery."""
    local_runs: set[tuple[int, InFlight]] = field(default_factory=set)
    """The same, for those that take the shortcut and have yet to be answered."""
    stored: dict[int, int] = field(default_factory=dict)
    """The outbox entries that are known to be stored, each with its message's sequence."""
    _arrival: asyncio.Future[None] | None = None

    def put(self, item: Input) -> None:
        item.source.retain()
        self.inbox.append(item)
        if self._arrival is not None and not self._arrival.done():
            self._arrival.set_result(None)

    def arrival(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """To wait here for a local answer is cheaper than to start a new task for each."""
        self._arrival = loop.create_future()
        return self._arrival

    def take_group(self) -> list[Input]:
        """The inputs for one record."""
        if len(self.inbox) == 1:
            group, self.inbox = self.inbox, []
            return group
        count = size = 0
        for item in self.inbox:
            count, size = count + 1, size + (item.size if isinstance(item, Queued) else 0)
            if count == MAX_GROUP or size > MAX_GROUP_BYTES:
                break
        group = self.inbox[:count]
        del self.inbox[:count]
        return group

    def forget_pruned_entries(self) -> None:
        for number in self.stored.keys() - self.journal.state.outbox.keys():
            del self.stored[number]
            self.started.pop(number, None)


class Actors:
    """The cache. Idle actors leave it oldest first, so a router's memory stays flat."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._actors: OrderedDict[str, Actor] = OrderedDict()
        self._bytes = 0
        self._loaded = ByteBudget(LOADED_BYTES)

    def get(self, key: str, *, assume_new: bool) -> Actor:
        actor = self._actors.get(key)
        if actor is None:
            (stream, prefix), machine = self._layout.journal(key), machine_for(key)
            journal, parts = Journal(machine.state_class()), (stream, f"{prefix}.log.part")
            actor = Actor(key, machine, journal, not assume_new, f"{prefix}.log.record", parts)
            self._actors[key] = actor
        return actor

    async def make_room(self, actor: Actor, size: int) -> None:
        self._loaded.release(actor.loaded_bytes)
        actor.loaded_bytes = 0
        if size > _SMALL_BYTES:
            await self._loaded.acquire(size)
            actor.loaded_bytes = size

    def set_idle(self, actor: Actor) -> None:
        actors, journal, actor.is_busy = self._actors, actor.journal, False
        if actor.loaded_bytes:
            self._loaded.release(actor.loaded_bytes)
            actor.loaded_bytes = 0
        if not journal.sequence or journal.state.head.expires is not None:
            self._evict(actor)
            return
        size = journal.size
        self._bytes += size - actor.cached_bytes
        actor.cached_bytes = size
        actors.move_to_end(actor.key)
        for _ in range(min(len(actors) - 1, _EVICTIONS_AT_ONCE)):
            if len(actors) <= CACHED_MACHINES and self._bytes <= CACHED_BYTES:
                break
            oldest = next(iter(actors.values()))
            if oldest.is_busy:
                actors.move_to_end(oldest.key)
            else:
                self._evict(oldest)

    def _evict(self, actor: Actor) -> None:
        del self._actors[actor.key]
        self._bytes -= actor.cached_bytes
