"""An `App` in memory, whose clock jumps over the waits."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime

from mesh.client.app import App
from mesh.client.connect import require_app_id
from mesh.core.job.view import moment
from mesh.errors import InvalidOption
from mesh.flow.durations import duration_ms
from mesh.runtime.supervisor import Background
from mesh.transport.memory import MemoryTransport
from mesh.transport.memory_server import MemoryServer

_QUIET_TURNS = 20
_POLL_SECONDS = 0.001


class VirtualClock:
    """The app's clock. It runs at the real speed, and jumps whenever only a timer is left to wait
    for: by itself while a result is awaited, and on `advance`."""

    def __init__(self, server: MemoryServer) -> None:
        self._server = server

    def now(self) -> datetime:
        return moment(self._server.now_ms())

    async def advance(self, duration: float | str) -> None:
        """Move on by seconds or text such as "3d", letting all that falls due run in its order."""
        try:
            end = self._server.now_ms() + duration_ms(duration)
        except ValueError as error:
            raise InvalidOption(f"cannot advance the clock: {error}") from None
        await self.settle()
        while (due := self._server.next_schedule()) is not None and due <= end:
            self.jump_to(due)
            await self.settle()
        self.jump_to(end)

    async def settle(self) -> None:
        """Return once every job that can move has come to a wait or to its end."""
        quiet = 0
        while quiet < _QUIET_TURNS:
            quiet = quiet + 1 if self._server.is_idle() else 0
            await asyncio.sleep(0 if quiet else _POLL_SECONDS)

    def jump_to(self, at_ms: int) -> None:
        self._server.skip(max(at_ms - self._server.now_ms(), 0))


class TestApp(App):
    __test__ = False

    def __init__(self, server: MemoryServer, name: str) -> None:
        super().__init__(MemoryTransport(server), name)
        self.backend.gather_seconds = 0
        self.server = server
        self.clock = VirtualClock(server)

    async def skip_while_awaited(self) -> None:
        while True:
            await self.clock.settle()
            due = self.server.next_schedule()
            if self.backend.waiters and due is not None and self._has_own_timers():
                self.clock.jump_to(due)
            else:
                await asyncio.sleep(_POLL_SECONDS)

    def _has_own_timers(self) -> bool:
        """Running ahead only to purge finished jobs would make them vanish from under a test."""
        timers = self.server.stream(self.backend.layout.queue).select(
            self.backend.layout.timer("*")
        )
        return any(b'"type":"timehook"' in timer.data for timer in timers)


@asynccontextmanager
async def connect(
    name: str, *, now: datetime | None = None, skip_time: bool = True
) -> AsyncIterator[TestApp]:
    """A new, empty app. With `skip_time=False` the clock jumps only on `app.clock.advance`.

    The `timeout` of `request` and `result` stays in real seconds.
    """
    require_app_id(name)
    server = MemoryServer(now_ms=None if now is None else int(now.timestamp() * 1000))
    background = Background()
    async with TestApp(server, name) as app:
        if skip_time:
            background.spawn(app.skip_while_awaited())
        try:
            yield app
        finally:
            await background.cancel()
