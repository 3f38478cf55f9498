"""Signals keep their order within a topic, however many routers take them.

Before a router applies a signal, it applies every earlier one that is still queued on the topic.
Those are not its own to acknowledge, and their routers will find them applied.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from mesh.core.mailbox import mailboxes_for
from mesh.errors import InvalidData, UnknownTopic
from mesh.router.actors import Input
from mesh.router.committer import Committer
from mesh.router.in_flight import SETBACK_SECONDS, Carrier, Carriers
from mesh.store.backend import Backend
from mesh.store.incoming import read_signal, reject
from mesh.supervisor import Background
from mesh.transport import parts
from mesh.transport.port import Stored

_TOPICS_REMEMBERED = 10_000


class _SetBack(Exception):
    """An earlier signal may have been handed back. A mailbox would drop it if it were overtaken."""


@dataclass(slots=True)
class Line:
    waiting: list[Carrier] = field(default_factory=list)
    busy: bool = False
    through: int = 0
    """Every signal up to this sequence has been given to its mailboxes."""
    setbacks: int = 0


class SignalLines:
    def __init__(
        self,
        backend: Backend,
        carriers: Carriers,
        committer: Committer,
        background: Background,
    ) -> None:
        self._backend, self._carriers, self._committer = backend, carriers, committer
        self._background = background
        self._lines: dict[str, Line] = {}

    def add(self, topic: str, carrier: Carrier) -> None:
        line = self._lines.setdefault(topic, Line())
        carrier.holds += 1
        line.waiting.append(carrier)
        if not line.busy:
            line.busy = True
            self._background.spawn(self._work(topic, line))

    async def wait_until_first(self, topic: str, signal: Stored) -> None:
        """Until routing this signal would apply no other."""
        backend = self._backend
        read = partial(backend.transport.first, backend.layout.queue, backend.layout.signal(topic))
        while True:
            first = await backend.retries.forever("read the queue", read)
            if first is None or first.sequence >= signal.sequence:
                return
            ahead = [
                sequence
                for sequence, carrier in self._carriers.held.items()
                if sequence < signal.sequence
                and carrier.delivery is not None
                and carrier.delivery.subject == signal.subject
            ]
            await (self._carriers.held[max(ahead)].wait() if ahead else asyncio.sleep(0.25))

    async def _work(self, topic: str, line: Line) -> None:
        retries = self._backend.retries
        carriers: list[Carrier] = []
        try:
            while line.waiting:
                carriers, line.waiting = sorted(line.waiting, key=lambda c: -c.sequence), []
                # A version that was just deployed may match signals in a new way.
                await retries.forever("read the catalog", self._backend.catalog.refresh)
                while carriers:
                    route = partial(self._route_in_order, topic, line, carriers[-1])
                    await retries.forever("route a signal", route)
                    self._carriers.let_go(carriers.pop())
        except Exception:
            for carrier in carriers + line.waiting:
                self._carriers.hand_back(carrier, SETBACK_SECONDS)
            del self._lines[topic]
            raise
        line.busy = False
        if len(self._lines) > _TOPICS_REMEMBERED:
            del self._lines[topic]

    async def _route_in_order(self, topic: str, line: Line, carrier: Carrier) -> None:
        while True:
            if line.setbacks != self._committer.setbacks:
                line.setbacks, line.through = self._committer.setbacks, 0
            with suppress(_SetBack):
                return await self._route_through(topic, line, carrier)

    async def _route_through(self, topic: str, line: Line, carrier: Carrier) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        assert carrier.delivery is not None
        while line.through + 1 < carrier.sequence:
            earlier = await transport.first(layout.queue, layout.signal(topic), line.through + 1)
            if earlier is None or earlier.sequence >= carrier.sequence:
                break
            with suppress(InvalidData, UnknownTopic):
                await self._route(
                    topic, line, earlier, Carrier(earlier.sequence, None, transport.now_ms())
                )
            line.through = earlier.sequence
        try:
            await self._route(topic, line, carrier.delivery, carrier)
        except (InvalidData, UnknownTopic) as error:
            await reject(self._backend, carrier.delivery, str(error))
        line.through = max(line.through, carrier.sequence)

    async def _route(self, topic: str, line: Line, stored: Stored, carrier: Carrier) -> None:
        backend = self._backend
        raw = await parts.body(backend.transport, backend.layout, stored)
        signal = read_signal(topic, stored, raw)
        rules = await backend.catalog.signal_rules()
        keys = mailboxes_for(rules, topic, signal["data"], stored.time_ms)
        if line.setbacks != self._committer.setbacks:
            raise _SetBack
        for key in keys:
            message = {"type": "signal", "to": key, "signal": signal, "mailboxes": keys}
            self._committer.submit(key, Input(message, carrier, weight=len(raw)))
