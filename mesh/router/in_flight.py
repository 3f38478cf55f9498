"""Carriers: the queue messages that a router holds until all that they caused is stored."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from mesh.errors import InvalidData
from mesh.store.backend import Backend
from mesh.transport import parts
from mesh.transport.port import KEEP_ALIVE_SECONDS, Delivery

MAX_CARRIERS = 2000
MAX_CARRIER_BYTES = 64 * 1024 * 1024
SETBACK_SECONDS = 5
PROOF_MS = 30_000
"""Work is abandoned unless its carrier was in the queue this recently. That, and a write landing
within as long again, is what lets the horizon forget things after a minute."""


@dataclass(slots=True, eq=False)
class Carrier:
    sequence: int
    delivery: Delivery | None
    """None for one that another router may hold, and which only had to be applied first."""
    proven_ms: int
    received: float = 0
    holds: int = 1
    abandoned: bool = False
    weight: int = 0
    finished: asyncio.Event | None = None

    @property
    def is_redelivered(self) -> bool:
        return self.delivery is not None and self.delivery.count > 1

    async def wait(self) -> None:
        """Until it is acknowledged or handed back."""
        if self.holds and not self.abandoned:
            self.finished = self.finished or asyncio.Event()
            await self.finished.wait()


class Carriers:
    def __init__(self, backend: Backend, spawn: Callable[..., object]) -> None:
        self._backend, self._transport, self._spawn = backend, backend.transport, spawn
        self._loop = asyncio.get_running_loop()
        self.held: dict[int, Carrier] = {}
        self.changed = asyncio.Event()
        self.settled = 0
        self._bytes = 0

    @property
    def room(self) -> int:
        return MAX_CARRIERS - len(self.held) if self._bytes < MAX_CARRIER_BYTES else 0

    def take(self, delivery: Delivery) -> Carrier | None:
        """None if this router holds the message already."""
        if carrier := self.held.get(delivery.sequence):
            carrier.delivery = delivery
            return None
        carrier = Carrier(delivery.sequence, delivery, delivery.time_ms, self._loop.time())
        carrier.weight = len(delivery.data)
        self._bytes += carrier.weight
        self.held[delivery.sequence] = carrier
        return carrier

    def let_go(self, carrier: Carrier) -> None:
        """End one hold. After the last, the carrier is acknowledged."""
        carrier.holds -= 1
        if carrier.holds or carrier.delivery is None or carrier.abandoned:
            return
        self._forget(carrier)
        self.settled += 1
        if parts.PARTS in carrier.delivery.headers:
            self._spawn(self._settle_with_parts(carrier.delivery))
        else:
            self._transport.acknowledge_nowait(carrier.delivery)

    async def _settle_with_parts(self, delivery: Delivery) -> None:
        backend = self._backend

        async def settle() -> None:
            await self._transport.acknowledge(delivery)
            # A server that has just restarted may ignore that, and deliver the message again.
            if await self._transport.get(backend.layout.queue, delivery.sequence):
                return
            with suppress(InvalidData):
                await parts.discard(self._transport, backend.layout, delivery.headers[parts.PARTS])

        await backend.retries.forever("acknowledge a large message", settle)

    def hand_back(self, carrier: Carrier, delay_seconds: float = 0) -> None:
        if carrier.delivery is not None and not carrier.abandoned:
            self._forget(carrier)
            self._transport.hand_back(carrier.delivery, delay_seconds)
        carrier.abandoned = True

    def _forget(self, carrier: Carrier) -> None:
        del self.held[carrier.sequence]
        self._bytes -= carrier.weight
        self.changed.set()
        if carrier.finished is not None:
            carrier.finished.set()

    def needs_proof(self, carrier: Carrier) -> bool:
        """Ask just before a write: the process may have been frozen during any wait."""
        return not carrier.abandoned and self._transport.now_ms() - carrier.proven_ms > PROOF_MS

    async def prove(self, carrier: Carrier) -> bool:
        """Whether work may go on for this carrier. If it has left the queue, another did it."""
        while self.needs_proof(carrier):
            now = self._transport.now_ms()
            if await self._transport.get(self._backend.layout.queue, carrier.sequence):
                carrier.proven_ms = now
            else:
                self.hand_back(carrier)
        return not carrier.abandoned

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            recent = self._loop.time() - KEEP_ALIVE_SECONDS / 2
            for carrier in self.held.values():
                if carrier.received < recent and carrier.delivery is not None:
                    self._transport.keep_alive(carrier.delivery)
