"""Messages that kill the process which handles them.

A delivery count alone proves nothing: restarts and poisonous neighbours raise it too. So from the
third delivery a strike is stored before the message is handled, and cleared on any clean end. A
message with a strike runs apart from other such messages, so it cannot earn them strikes.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakKeyDictionary

from mesh.store.backend import Backend

SUSPECT_FROM_DELIVERY = 3
MAX_STRIKES = 3
CONDEMNED = f"the process that handled it died {MAX_STRIKES} times or more in a row"

_APART: WeakKeyDictionary[Backend, asyncio.Lock] = WeakKeyDictionary()
"""One for a router and its workers, since they die together."""


class Strikes:
    def __init__(self, backend: Backend, stream: str) -> None:
        self._backend, self._stream = backend, stream
        self._apart = _APART.setdefault(backend, asyncio.Lock())

    @asynccontextmanager
    async def trial(
        self, sequence: int, step_back: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[bool]:
        """Gives whether the message may be handled once more.

        With a strike, it first awaits `step_back`: for others whose guilt it would share.
        """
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
        async with AsyncExitStack() as stack:
            if strikes:
                if step_back is not None:
                    await step_back()
                await stack.enter_async_context(self._apart)
            if strikes >= MAX_STRIKES:
                # Apart as well: a later signal would apply this one while it is in the queue.
                yield False
                return
            raw = b"%d" % (strikes + 1)
            await retries.forever("store a strike", lambda: transport.append(subject, raw))
            try:
                yield True
            except BaseException:
                # A stop is a clean end too, but it cannot wait for the server.
                transport.notify(subject, b"0")
                raise
            await retries.forever("clear a strike", lambda: transport.append(subject, b"0"))
