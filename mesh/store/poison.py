"""Poison messages: those that kill the process which handles them.

A delivery count alone proves nothing: restarts and other poison messages raise it too. So from its
third delivery, a message's *crash count* is raised before it is handled, and cleared on any clean
end. Messages with a count run one at a time, so that one cannot be blamed for another.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from weakref import WeakKeyDictionary

from mesh.store.backend import Backend

SUSPECT_FROM_DELIVERY = 3
MAX_CRASHES = 3
POISON_REASON = f"the process that handled it died {MAX_CRASHES} times or more in a row"

_ONE_AT_A_TIME: WeakKeyDictionary[Backend, asyncio.Lock] = WeakKeyDictionary()
"""One for a router and its workers, since they die together."""


@asynccontextmanager
async def counting_crashes(
    backend: Backend,
    stream: str,
    sequence: int,
    wait_first: Callable[[], Awaitable[None]] | None = None,
) -> AsyncIterator[bool]:
    """Around the handling of a suspect message. Gives False if it is poison, and must not be run.

    A message that has crashed a process first awaits `wait_first`, if there is one.
    """
    transport, layout, retry = backend.transport, backend.layout, backend.retries.forever
    subject = layout.crash_count(stream, sequence)
    stored = await retry("read a crash count", lambda: transport.last(layout.notes, subject))
    crashes = int(stored.data) if stored else 0
    async with AsyncExitStack() as stack:
        if crashes:
            if wait_first is not None:
                await wait_first()
            await stack.enter_async_context(_ONE_AT_A_TIME.setdefault(backend, asyncio.Lock()))
        if crashes >= MAX_CRASHES:
            # Under the lock too: a later signal would apply this one while it is in the queue.
            yield False
            return
        await retry("store a crash count", lambda: transport.append(subject, b"%d" % (crashes + 1)))
        try:
            yield True
        except BaseException:
            # A stop is a clean end too, but it cannot wait for the server.
            transport.notify(subject, b"0")
            raise
        await retry("clear a crash count", lambda: transport.append(subject, b"0"))
