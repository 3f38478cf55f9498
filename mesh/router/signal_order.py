"""Signals keep their order within a topic, however many routers take them.

Before a router applies a signal, it applies every earlier one that is still queued on the topic.
It only borrows those: their own routers will find them applied, and acknowledge them.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from mesh.core.format.messages import Deliver
from mesh.core.signals import mailboxes_for
from mesh.errors import InvalidData, UnknownTopic
from mesh.router.committer import Committer
from mesh.router.in_flight import POSTPONE_SECONDS, InFlight, InFlightMessages
from mesh.router.incoming import read_signal
from mesh.router.inputs import Queued
from mesh.store.backend import Backend
from mesh.store.dead_letters import reject
from mesh.supervisor import Background
from mesh.transport import parts
from mesh.transport.port import Stored

_TOPICS_REMEMBERED = 10_000


class _Postponed(Exception):
    """An earlier signal may have been handed back. A mailbox would drop it if it were overtaken."""


@dataclass(slots=True)
class _Topic:
    waiting: list[InFlight] = field(default_factory=list)
    is_busy: bool = False
    through: int = 0
    """Every signal up to this sequence has been given to its mailboxes."""
    postponements: int = 0


class SignalOrder:
    def __init__(
        self,
        backend: Backend,
        in_flight: InFlightMessages,
        committer: Committer,
        background: Background,
    ) -> None:
        self._backend, self._in_flight, self._committer = backend, in_flight, committer
        self._background = background
        self._topics: dict[str, _Topic] = {}

    def add(self, topic: str, source: InFlight) -> None:
        order = self._topics.setdefault(topic, _Topic())
        source.retain()
        order.waiting.append(source)
        if not order.is_busy:
            order.is_busy = True
            self._background.spawn(self._work(topic, order))

    async def wait_until_first(self, topic: str, signal: Stored) -> None:
        """Until routing this signal would apply no other."""
        backend = self._backend
        read = partial(backend.transport.first, backend.layout.queue, backend.layout.signal(topic))
        while True:
            first = await backend.retries.forever("read the queue", read)
            if first is None or first.sequence >= signal.sequence:
                return
            earlier = [
                sequence
                for sequence, source in self._in_flight.held.items()
                if sequence < signal.sequence
                and source.delivery is not None
                and source.delivery.subject == signal.subject
            ]
            await (self._in_flight.held[max(earlier)].wait() if earlier else asyncio.sleep(0.25))

    async def _work(self, topic: str, order: _Topic) -> None:
        retries = self._backend.retries
        batch: list[InFlight] = []
        try:
            while order.waiting:
                batch, order.waiting = sorted(order.waiting, key=lambda each: -each.sequence), []
                # A version that was just deployed may match signals in a new way.
                await retries.forever("read the catalog", self._backend.catalog.refresh)
                while batch:
                    route = partial(self._route_in_order, topic, order, batch[-1])
                    await retries.forever("route a signal", route)
                    self._in_flight.release(batch.pop())
        except Exception:
            for source in batch + order.waiting:
                self._in_flight.hand_back(source, POSTPONE_SECONDS)
            del self._topics[topic]
            raise
        order.is_busy = False
        if len(self._topics) > _TOPICS_REMEMBERED:
            del self._topics[topic]

    async def _route_in_order(self, topic: str, order: _Topic, source: InFlight) -> None:
        while True:
            if order.postponements != self._committer.postponements:
                order.postponements, order.through = self._committer.postponements, 0
            with suppress(_Postponed):
                return await self._route_through(topic, order, source)

    async def _route_through(self, topic: str, order: _Topic, source: InFlight) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        assert source.delivery is not None
        while order.through + 1 < source.sequence:
            earlier = await transport.first(layout.queue, layout.signal(topic), order.through + 1)
            if earlier is None or earlier.sequence >= source.sequence:
                break
            with suppress(InvalidData, UnknownTopic):
                await self._route(topic, order, earlier, self._in_flight.borrow(earlier.sequence))
            order.through = earlier.sequence
        try:
            await self._route(topic, order, source.delivery, source)
        except (InvalidData, UnknownTopic) as error:
            await reject(self._backend, source.delivery, str(error))
        order.through = max(order.through, source.sequence)

    async def _route(self, topic: str, order: _Topic, stored: Stored, source: InFlight) -> None:
        backend = self._backend
        raw = await parts.body(backend.transport, backend.layout, stored)
        signal = read_signal(topic, stored, raw)
        rules = await backend.catalog.signal_rules()
        keys = mailboxes_for(rules, topic, signal.data, stored.time_ms)
        if order.postponements != self._committer.postponements:
            raise _Postponed
        for key in keys:
            self._committer.submit(key, Queued(source, Deliver(key, signal, keys), len(raw)))
