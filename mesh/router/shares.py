"""How much a router holds in flight, and how the consumers of its queue share that."""

import asyncio

from mesh.transport.budget import ByteBudget

MAX_MESSAGES = 2000
MAX_BYTES = 24 * 1024 * 1024
MAX_LOADED_BYTES = 48 * 1024 * 1024
_ALWAYS_MESSAGES = 32
_ALWAYS_BYTES = 256 * 1024


class Allowance:
    """Starts have one, signals another, and the messages of running jobs a third."""

    def __init__(self) -> None:
        self.messages = self.bytes = 0
        self.loaded = ByteBudget(MAX_LOADED_BYTES)
        """For messages in parts, which weigh nothing until they are read."""


class Share:
    """One consumer's use of an allowance. It has a little room even if others have taken all."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._messages, self._bytes = allowance, 0, 0
        self._next_to_load = asyncio.Lock()

    @property
    def room(self) -> int:
        allowance = self._allowance
        shared = MAX_MESSAGES - allowance.messages if allowance.bytes < MAX_BYTES else 0
        return max(shared, _ALWAYS_MESSAGES - self._messages if self._bytes < _ALWAYS_BYTES else 0)

    def add(self, messages: int, size: int) -> None:
        self._messages += messages
        self._bytes += size
        self._allowance.messages += messages
        self._allowance.bytes += size

    async def acquire(self, size: int) -> None:
        # With one message of each consumer in line, they take turns.
        async with self._next_to_load:
            await self._allowance.loaded.acquire(size)

    def release(self, size: int) -> None:
        self._allowance.loaded.release(size)
