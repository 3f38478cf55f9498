"""A bound on the bytes that are held, or on their way, at one time."""

import asyncio
from collections import deque


class ByteBudget:
    """First come, first served. What is larger than the limit is admitted when nothing is held."""

    def __init__(self, limit: int) -> None:
        self.limit, self.held = limit, 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def try_acquire(self, size: int) -> bool:
        if has_room := not self._waiting and self._fits(size):
            self.held += size
        return has_room

    async def acquire(self, size: int) -> None:
        if self.try_acquire(size):
            return
        admitted = asyncio.get_running_loop().create_future()
        self._waiting.append((size, admitted))
        try:
            await admitted
        except asyncio.CancelledError:
            self.release(0 if admitted.cancelled() else size)
            raise

    def release(self, size: int) -> None:
        self.held -= size
        while self._waiting:
            wanted, admitted = self._waiting[0]
            if not admitted.cancelled():
                if not self._fits(wanted):
                    return
                self.held += wanted
                admitted.set_result(None)
            self._waiting.popleft()

    def _fits(self, size: int) -> bool:
        return not self.held or self.held + size <= self.limit
