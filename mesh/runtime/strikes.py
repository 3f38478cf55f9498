"""Messages that kill the process which handles them.

A delivery count alone proves nothing: restarts and poisonous neighbours raise it too. So from the
third delivery a strike is stored before the message is handled, and cleared on any clean end. A
message with a strike runs apart from other such messages, so it cannot earn them strikes.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from mesh.runtime.backend import Backend

SUSPECT_FROM_DELIVERY = 3
MAX_STRIKES = 3
CONDEMNED = f"the process that handled it died {MAX_STRIKES} times in a row"


class Strikes:
    def __init__(self, backend: Backend, stream: str) -> None:
        self._backend, self._stream = backend, stream
        self._apart = asyncio.Lock()

    @asynccontextmanager
    async def trial(self, sequence: int) -> AsyncIterator[bool]:
        """Gives whether the message may be handled once more."""
        transport, layout, retries = (
            self._backend.transport,
            self._backend.layout,
            self._backend.retries,
        )
        subject = layout.strike(self._stream, sequence)
        stored = await retries.forever(
            "read a strike", lambda: transport.last(layout.notes, subject)
        )
        strikes = int(stored.data) if stored else 0
        if strikes >= MAX_STRIKES:
            yield False
            return
        async with AsyncExitStack() as stack:
            if strikes:
                await stack.enter_async_context(self._apart)
            raw = b"%d" % (strikes + 1)
            await retries.forever("store a strike", lambda: transport.append(subject, raw))
            try:
                yield True
            except BaseException:
                # A stop is a clean end too, but it cannot wait for the server.
                transport.notify(subject, b"0")
                raise
            await retries.forever("clear a strike", lambda: transport.append(subject, b"0"))
