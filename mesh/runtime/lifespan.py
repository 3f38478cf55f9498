"""The workers' lifespan. While it is down the pool is closed, so tasks stay in JetStream."""

import asyncio
import inspect
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from mesh.errors import Restart
from mesh.runtime.calls import Calls
from mesh.runtime.pool import Pool
from mesh.runtime.supervisor import Supervisor
from mesh.runtime.workers import Workers

REPLY_SECONDS = 5.0
"""How long a closing pool waits for finished work to be stored."""


class Incarnation:
    """One run of a lifespan. A lifespan function that takes an argument is given this."""

    def __init__(self, number: int) -> None:
        self.number = number
        """From 1."""
        self.ended: asyncio.Future[BaseException | None] = (
            asyncio.get_running_loop().create_future()
        )

    def stop(self) -> None:
        """End this run cleanly."""
        if not self.ended.done():
            self.ended.set_result(None)

    def fail(self, error: BaseException) -> None:
        if not self.ended.done():
            self.ended.set_result(error)


class LifespanKeeper:
    def __init__(self, workers: Workers, pool: Pool, calls: Calls) -> None:
        self._workers, self._pool, self._calls = workers, pool, calls
        self.supervisor = Supervisor("the workers' lifespan", workers.restart)
        self.tried = asyncio.Event()
        """Set once the first incarnation is up, or has failed."""
        self.incarnation: Incarnation | None = None
        pool.on_restart = self._on_restart

    def _on_restart(self, error: Restart) -> None:
        if self.incarnation is not None:
            self._pool.available = False
            self.incarnation.fail(error)

    async def run(self) -> None:
        await self.supervisor.run(self._incarnate)

    def _enter(self, incarnation: Incarnation) -> AbstractAsyncContextManager[Any]:
        lifespan = self._workers.lifespan
        if lifespan is None:
            return nullcontext()
        return lifespan(incarnation) if inspect.signature(lifespan).parameters else lifespan()

    async def _incarnate(self, number: int) -> None:
        incarnation = self.incarnation = Incarnation(number)
        try:
            async with self._enter(incarnation) as resource:
                if number > 1:
                    await self._outlast_grace(incarnation)
                try:
                    if not incarnation.ended.done():
                        self._pool.open(resource)
                        self._calls.up.set()
                        self.tried.set()
                    error = await asyncio.shield(incarnation.ended)
                finally:
                    self._calls.up.clear()
                    await self._pool.close(0, REPLY_SECONDS)
                if error is not None:
                    raise error
        finally:
            self.tried.set()

    async def _outlast_grace(self, incarnation: Incarnation) -> None:
        backoff = self._workers.restart
        if backoff.grace:
            grace = asyncio.ensure_future(backoff.clock.sleep(backoff.grace))
            either: list[asyncio.Future[Any]] = [grace, incarnation.ended]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                grace.cancel()
