"""What the requests of one console share."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from mesh.client.app import App
from mesh.console.settings import Settings
from mesh.console.trace import Traces
from mesh.errors import MeshError, ServerError, UnknownApp
from mesh.names import is_app_id
from mesh.store.apps import app_hint, app_names, is_deployed
from mesh.store.retries import patiently
from mesh.transport.port import Transport

logger = logging.getLogger("mesh")

_ANSWER_SECONDS = 0.9
"""Within the second that probes commonly allow."""


class Console:
    def __init__(self, transport: Transport, settings: Settings, only: str | None) -> None:
        self.settings, self.traces = settings, Traces()
        self._transport, self._only = transport, only
        self._apps: dict[str, tuple[App, AsyncExitStack]] = {}
        self._opening = asyncio.Lock()
        self._lasting: set[asyncio.Timeout] = set()

    async def names(self) -> list[str]:
        return [name for name in await app_names(self._transport) if self._only in (None, name)]

    async def app(self, name: str) -> App:
        """From its first use on, an app's search index is kept current."""
        if name not in self._apps:
            app = await self._deployed(name)
            async with self._opening, AsyncExitStack() as stack:
                if name not in self._apps:
                    await stack.enter_async_context(app)
                    await stack.enter_async_context(app.jobs.following())
                    self._apps[name] = (app, stack.pop_all())
        app = self._apps[name][0]
        # If the app has been deleted, this raises: its copies here must not answer for it.
        await patiently("read the app", app.backend.catalog.current)
        return app

    async def _deployed(self, name: str) -> App:
        """Every route gets its app from here, so none answers for a misspelt one."""
        fact = "there is no app"
        if is_app_id(name) and self._only in (None, name):
            app = App(self._transport, name)
            if await is_deployed(app.backend):
                return app
            if app.backend.catalog.record:
                fact = "nothing is deployed to the app"
        raise UnknownApp(f"{fact} {name[:100]!r}{app_hint(name[:100], await self.names())}")

    async def warm_up(self) -> None:
        """So that the first page does not wait for a large app to be indexed."""
        try:
            for name in await self.names():
                with suppress(UnknownApp):
                    await self.app(name)
        except MeshError as error:
            logger.warning("the console could not open the apps yet: %s", error)

    async def forget(self, name: str) -> None:
        if name in self._apps:
            await self._apps.pop(name)[1].aclose()

    async def is_ready(self) -> bool:
        with suppress(ServerError, TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._transport.flush()
                return True
        return False

    @asynccontextmanager
    async def until_stopped(self) -> AsyncIterator[None]:
        """For requests that last: the block is left early when the console stops."""
        limit = asyncio.timeout(None)
        try:
            async with limit:
                self._lasting.add(limit)
                yield
        except TimeoutError:
            if not limit.expired():
                raise
        finally:
            self._lasting.discard(limit)

    def stop_lasting_requests(self) -> None:
        while self._lasting:
            self._lasting.pop().reschedule(0)

    async def close(self) -> None:
        for name in list(self._apps):
            await self.forget(name)
