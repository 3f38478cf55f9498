"""Sending outbox entries to the server. Each retains its message until it is stored."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from functools import partial

from mesh.core.format.effects import OutboxEntry
from mesh.errors import ServerError
from mesh.router.actors import Actor
from mesh.router.in_flight import POSTPONE_SECONDS, InFlight, InFlightMessages
from mesh.router.writes import Write, Writes
from mesh.store.backend import Backend
from mesh.supervisor import Background

logger = logging.getLogger("mesh")


class Outbox:
    def __init__(
        self, backend: Backend, in_flight: InFlightMessages, writes: Writes, background: Background
    ) -> None:
        self._backend, self._in_flight = backend, in_flight
        self._writes, self._background = writes, background

    def send(self, actor: Actor, number: int, entry: OutboxEntry, source: InFlight) -> None:
        """Unless it was sent for this delivery of its message already."""
        if actor.started.get(number) is source:
            return

        def on_end() -> None:
            if not source.handed_back:
                actor.stored[number] = source.sequence
                source.owed.discard((actor.key, number))
            self._in_flight.release(source)

        actor.started[number] = source
        source.owed.add((actor.key, number))
        self._start(actor, entry, source, on_end)

    def send_unrecorded(self, actor: Actor, entry: OutboxEntry, source: InFlight) -> None:
        """An effect of a turn that changed nothing. A redelivery would cause it again."""
        self._start(actor, entry, source, partial(self._in_flight.release, source))

    def _start(
        self, actor: Actor, entry: OutboxEntry, source: InFlight, on_end: Callable[[], None]
    ) -> None:
        """`on_end` is called once the entry is stored, or its message has been handed back."""

        def on_answer(write: Write, first: asyncio.Future[object]) -> None:
            if first.cancelled():
                return
            if first.exception() is None or source.handed_back:
                on_end()
            else:
                self._background.spawn(self._try_again(actor.key, source, write, first, on_end))

        write = self._writes.write_for(actor.key, actor.journal.state, entry, source.is_redelivered)
        source.retain()
        if write is None:
            on_end()
            return
        first = self._checked(source, write) if self._in_flight.needs_check(source) else write()
        # Most writes are one request that succeeds, and need no task.
        if not asyncio.isfuture(first):
            first = self._background.adopt(asyncio.ensure_future(first))
        first.add_done_callback(partial(on_answer, write))

    async def _try_again(
        self,
        key: str,
        source: InFlight,
        write: Write,
        failed: Awaitable[object],
        on_end: Callable[[], None],
    ) -> None:
        try:
            try:
                await failed
            except ServerError as error:
                again = partial(self._checked, source, write)
                await self._backend.retries.again("send an effect", again, error)
        except Exception:
            logger.exception("an effect of %s could not be sent", key)
            self._in_flight.hand_back(source, POSTPONE_SECONDS)
        on_end()

    async def _checked(self, source: InFlight, write: Write) -> None:
        if await self._in_flight.check(source):
            await write()
