"""How long a process's event loop is kept from its other work."""

import asyncio
import time

_TICK_SECONDS = 0.002


class Pauses:
    def __init__(self):
        self._longest, self._watching = 0.0, None

    async def longest_ms(self):
        """Since the last call. The first begins the watch."""
        self._watching = self._watching or asyncio.create_task(self._watch())
        await asyncio.sleep(2 * _TICK_SECONDS)
        longest, self._longest = self._longest, 0.0
        return longest * 1000

    async def _watch(self):
        while True:
            due = time.perf_counter() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            self._longest = max(self._longest, time.perf_counter() - due)
