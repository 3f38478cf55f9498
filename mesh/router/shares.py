"""How much a router holds in flight, and how the consumers of its queue share that."""

import asyncio
from collections.abc import Callable

from mesh.core.job.tasks import SHORT_SECONDS
from mesh.transport.budget import ByteBudget

MAX_MESSAGES = 2000
BUSY_MESSAGES, BUSY_TURNS = 500, 64
"""An allowance is also full at this many messages with this many turns under way. More would only
slow each job down, until its tasks left the shortcut for the task stream, which costs far more."""
MAX_BYTES = 24 * 1024 * 1024
MAX_LOADED_BYTES = 48 * 1024 * 1024
_ALWAYS_MESSAGES = 32
_ALWAYS_BYTES = 256 * 1024


class Allowance:
    """Starts have one, signals another, and the messages of running jobs a third."""

    def __init__(self) -> None:
        self.messages = self.bytes = self.turns = 0
        self.loaded = ByteBudget(MAX_LOADED_BYTES)
        """For messages in parts, which weigh nothing until they are read."""

    @property
    def is_full(self) -> bool:
        is_busy = self.messages >= BUSY_MESSAGES and self.turns >= BUSY_TURNS
        return is_busy or self.bytes >= MAX_BYTES


class Share:
    """One consumer's use of an allowance. It has a little room even if others have taken all."""

    def __init__(self, allowance: Allowance, *, is_of_starts: bool) -> None:
        self._is_of_starts = is_of_starts
        self._allowance, self._messages, self._bytes = allowance, 0, 0
        self._next_to_load = asyncio.Lock()
        self._has_waiting_tasks = False

    @property
    def room(self) -> int:
        if self._has_waiting_tasks and self._messages >= BUSY_MESSAGES:
            return 0
        allowance = self._allowance
        shared = 0 if allowance.is_full else MAX_MESSAGES - allowance.messages
        return max(shared, _ALWAYS_MESSAGES - self._messages if self._bytes < _ALWAYS_BYTES else 0)

    def add(self, messages: int, size: int) -> None:
        self._messages += messages
        self._bytes += size
        self._allowance.messages += messages
        self._allowance.bytes += size

    def begin_turn(self) -> None:
        self._allowance.turns += 1

    def end_turn(self) -> bool:
        """Whether that may have made room."""
        self._allowance.turns -= 1
        return self._allowance.turns == BUSY_TURNS - 1

    def note_waiting_task(self, on_room: Callable[[], None]) -> None:
        """A task of its messages must wait for a worker's slot, so more would only be queued.

        That counts for a moment, so busy workers slow a graph's starts down and never stop them.
        Other messages are not held back, since all graphs share their consumers.
        """

        def forget() -> None:
            self._has_waiting_tasks = False
            on_room()

        if self._is_of_starts and not self._has_waiting_tasks:
            self._has_waiting_tasks = True
            asyncio.get_running_loop().call_later(SHORT_SECONDS, forget)

    async def acquire(self, size: int) -> None:
        # With one message of each consumer in line, they take turns.
        async with self._next_to_load:
            await self._allowance.loaded.acquire(size)

    def release(self, size: int) -> None:
        self._allowance.loaded.release(size)
