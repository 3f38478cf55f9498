"""The lock under which one process at a time makes an app's streams and consumers.

It is a message that names its holder, written by compare-and-set and written again as the work goes
on. One that stays the same for too long has lost its holder. Each process times that by its own
clock, so no two clocks need agree.
"""

import asyncio
from contextlib import suppress

from mesh.errors import Unavailable
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, Transport

_POLL_SECONDS = 0.02
_RENEW_SECONDS = 2.0
_STALE_SECONDS = 10.0


class LockLost(Unavailable):
    """Another process took this one for dead."""


class SetupLock:
    def __init__(self, transport: Transport, layout: Layout) -> None:
        self._transport, self._stream, self._subject = transport, layout.meta, layout.setup_lock
        self._holder = transport.new_id().encode()
        self._loop = asyncio.get_running_loop()
        self._written: float | None = None
        self._seen, self._seen_since = 0, 0.0

    @property
    def is_held(self) -> bool:
        return self._written is not None

    async def acquire(self) -> None:
        while True:
            stored = await self._transport.last(self._stream, self._subject)
            if stored is None or stored.data == self._holder or self._is_stale(stored.sequence):
                with suppress(Conflict):
                    await self._write(stored.sequence if stored else 0)
                    return
            await asyncio.sleep(_POLL_SECONDS)

    def _is_stale(self, sequence: int) -> bool:
        if sequence != self._seen:
            self._seen, self._seen_since = sequence, self._loop.time()
        return self._loop.time() - self._seen_since > _STALE_SECONDS

    async def _write(self, expect: int) -> None:
        began = self._loop.time()
        await self._transport.append(self._subject, self._holder, expect=expect)
        self._written = began

    async def renew(self) -> None:
        """Call this before each step. After it, nobody can take the lock for several seconds."""
        while self._written is None or self._loop.time() - self._written > _RENEW_SECONDS:
            stored = await self._transport.last(self._stream, self._subject)
            if stored is None or stored.data != self._holder:
                self._written = None
                raise LockLost("another process has taken over setting up the app")
            with suppress(Conflict):
                await self._write(stored.sequence)

    async def release(self) -> None:
        self._written = None
        stored = await self._transport.last(self._stream, self._subject)
        if stored is not None and stored.data == self._holder:
            await self._transport.purge(self._stream, self._subject, stored.sequence + 1)
