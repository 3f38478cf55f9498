"""The event loop's heartbeat, by which a process knows that it has stalled."""

import asyncio
import math
import time
from collections.abc import Callable

from mesh.worker.watchdog.table import BEAT_SECONDS, STALL_SECONDS


class Heartbeat:
    def __init__(self) -> None:
        loop = asyncio.get_running_loop()
        self.now = loop.time if isinstance(loop, asyncio.BaseEventLoop) else time.monotonic
        """A clock that any thread may read, which uvloop's is not."""
        self.on_beat: Callable[[], None] = lambda: None
        self._last, self._last_stall = self.now(), -math.inf

    async def run(self) -> None:
        self._last = self.now()
        while True:
            await asyncio.sleep(BEAT_SECONDS)
            now = self.now()
            if now > self._last + STALL_SECONDS:
                self._last_stall = now
            self._last = now
            self.on_beat()

    def is_steady_since(self, moment: float) -> bool:
        return self._last_stall < moment and self.now() <= self._last + STALL_SECONDS
