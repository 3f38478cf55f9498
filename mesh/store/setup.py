"""Making streams and consumers, and removing them again if the server refuses any of it.

Processes take turns, under a lock in the app's meta stream. So what was missing when a turn began
is that process's own, and no other deploy has come to rely on it when it is removed.

The meta stream itself is made before there is a lock, and removed with it. A stream that is made
while one of its name is still being deleted loses its files. So its remover answers pings
meanwhile, and the others wait.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial

from mesh.errors import PermissionDenied, ServerError, Timeout, Unavailable
from mesh.store.retries import with_retries
from mesh.store.setup_lock import LockLost, SetupLock
from mesh.transport.layout import Layout
from mesh.transport.port import (
    Conflict,
    ConsumerSpec,
    NoListener,
    NoStream,
    StoreFull,
    StreamSpec,
    Transport,
)
from mesh.transport.writer import Writer

_RELEASE_SECONDS = 2.0
_PING_SECONDS = 1.0
_PAUSE_SECONDS = 0.05
_REMOVING = b"removing"
_STRAGGLER_SECONDS = 0.25
"""For others' requests to make the meta stream to arrive, if they were sent before it existed."""


class Setup:
    """One turn."""

    def __init__(self, transport: Transport, layout: Layout, replicas: int | None) -> None:
        self._transport, self._layout = transport, layout
        self._meta = next(each for each in layout.streams(replicas) if each.name == layout.meta)
        self.lock = SetupLock(transport, layout)
        self._made_meta = False
        self._streams: set[str] = set()
        self._consumers: dict[ConsumerSpec, None] = {}
        self._version: str | None = None

    async def run(self, work: Callable[[], Awaitable[None]], needs: Callable[[], str]) -> None:
        """`work` must be safe to repeat. `needs` says what it takes, for the error of a refusal."""
        try:
            await with_retries("set up the app", partial(self._attempt, work))
        except ServerError as error:
            try:
                await with_retries("remove it", self._undo)
                outcome = ""
            except (ServerError, Timeout) as obstacle:
                outcome = f" Some of what was made may remain: {obstacle}."
            kind = PermissionDenied if isinstance(error, PermissionDenied) else ServerError
            message = f"cannot set up the app {self._layout.app}: {error}. {needs()}{outcome}"
            raise kind(message) from None
        finally:
            # A lock that stays behind only makes the next deploy wait.
            with suppress(ServerError, TimeoutError):
                async with asyncio.timeout(_RELEASE_SECONDS):
                    await self.lock.release()

    async def _attempt(self, work: Callable[[], Awaitable[None]]) -> None:
        try:
            await self._take_turn()
            await work()
        except Conflict:
            raise Unavailable("another process is setting up the app") from None
        except StoreFull as error:
            raise ServerError(str(error)) from None

    async def _take_turn(self) -> None:
        if self.lock.is_held:
            await self.lock.renew()
            return
        # If the lock was lost, another process may now rely on what was made under it.
        self._streams.clear()
        self._consumers.clear()
        self._version = None
        while not self.lock.is_held:
            try:
                await self.lock.acquire()
            except NoStream:
                if await self._is_meta_being_removed():
                    await asyncio.sleep(_PAUSE_SECONDS)
                else:
                    self._made_meta = True
                    await self._transport.create_stream(self._meta)

    async def _is_meta_being_removed(self) -> bool:
        try:
            answer = await self._transport.ask(self._layout.removing, b"", _PING_SECONDS)
        except (NoListener, TimeoutError):
            return False
        # Somebody else's stream may hold this subject, and answer too.
        return answer == _REMOVING

    async def make_streams(self, specs: Sequence[StreamSpec]) -> None:
        await self.lock.renew()
        # All must have ended before any is removed.
        results = await asyncio.gather(*map(self._make_stream, specs), return_exceptions=True)
        if errors := [each for each in results if each is not None]:
            raise errors[0]

    async def _make_stream(self, spec: StreamSpec) -> None:
        try:
            await self._transport.stream_info(spec.name)
        except NoStream:
            self._streams.add(spec.name)
            await self._transport.create_stream(spec)

    async def make_consumers(self, specs: Sequence[ConsumerSpec]) -> None:
        for spec in specs:
            await self.lock.renew()
            if await self._transport.consumer(spec.stream, spec.name) is None:
                self._consumers[spec] = None
                await self._transport.create_consumer(spec)

    async def store_version(self, subject: str, raw: bytes) -> None:
        self._version = subject
        await Writer(self._transport, self._layout).send(
            subject, raw, self._layout.values("flow="), expect=0
        )

    async def _undo(self) -> None:
        transport, layout = self._transport, self._layout
        with suppress(LockLost, NoStream):
            if not self.lock.is_held:
                # The lock itself was refused.
                if self._made_meta:
                    await self._remove_meta()
                return
            await self._remove_consumers()
            # Once the app has its record, any process may use its streams and versions.
            if await transport.last(layout.meta, layout.catalog) is None:
                await self._remove_streams()

    async def _remove_consumers(self) -> None:
        for spec in list(self._consumers):
            await self.lock.renew()
            # Workers and throttles take no lock.
            found = await self._transport.consumer(spec.stream, spec.name)
            if found and not (found.pulls or found.held or found.waiting or found.paused):
                await self._transport.delete_consumer(spec.stream, spec.name)
            del self._consumers[spec]

    async def _remove_streams(self) -> None:
        transport, layout = self._transport, self._layout
        for stream in sorted(self._streams):
            await self.lock.renew()
            # A plain NATS client may have started a job meanwhile.
            if stream != layout.queue or not await self._was_written(stream):
                await transport.delete_stream(stream)
            self._streams.remove(stream)
        if self._made_meta:
            await self._remove_meta()
        elif self._version is not None:
            await self.lock.renew()
            await transport.purge(layout.meta, self._version)

    async def _remove_meta(self) -> None:
        transport, layout = self._transport, self._layout
        stop = await transport.listen(
            layout.removing, lambda ping: transport.notify(ping.reply, _REMOVING)
        )
        try:
            await asyncio.sleep(_STRAGGLER_SECONDS)
            if self.lock.is_held:
                await self.lock.renew()
            elif await self._was_written(layout.meta):
                return
            await transport.delete_stream(layout.meta)
        finally:
            stop()

    async def _was_written(self, stream: str) -> bool:
        try:
            return (await self._transport.stream_info(stream)).last_sequence > 0
        except NoStream:
            return False
