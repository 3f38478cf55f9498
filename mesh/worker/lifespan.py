"""The workers' lifespan. While it is down the pool is closed, so tasks stay in JetStream."""

import asyncio
import inspect
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

from mesh.errors import Restart
from mesh.supervisor import Supervisor
from mesh.worker.calls import Calls
from mesh.worker.pool import Pool
from mesh.worker.workers import Workers

REPLY_SECONDS = 5.0
"""How long a closing pool waits for finished work to be stored."""


class Incarnation:
    """One run of a lifespan. A lifespan function that takes an argument is given this."""

    def __init__(self, number: int) -> None:
        self.number = number
        """From 1."""
        self.ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

    def stop(self) -> None:
        """End this run cleanly, once the running handlers have drained."""
        if not self.ended.done():
            self.ended.set_result(None)

    def fail(self, error: Exception) -> None:
        """End this run as a failure. Running handlers are cancelled, and their tasks kept."""
        if not self.ended.done():
            self.ended.set_result(error)


class LifespanKeeper:
    def __init__(self, workers: Workers, pool: Pool, calls: Calls, drain_seconds: float) -> None:
        self._workers, self._pool, self._calls = workers, pool, calls
        self._drain_seconds = drain_seconds
        self.supervisor = Supervisor("the workers' lifespan", workers.restart)
        self.tried = asyncio.Event()
        """Set once the first incarnation is up, or has failed."""
        self._entered: Incarnation | None = None
        self._exited = asyncio.Event()
        self._finished = False
        pool.on_restart = self._on_restart

    def _on_restart(self, error: Restart) -> None:
        if self._entered is not None:
            self._pool.books.available = False
            self._calls.up.clear()
            self._entered.fail(error)

    async def run(self) -> None:
        await self.supervisor.run(self._incarnate)

    async def drain(self, seconds: float) -> None:
        await asyncio.gather(self._pool.close(seconds, REPLY_SECONDS), self._calls.close(seconds))

    async def finish(self) -> None:
        """Leave the lifespan without throwing into it, so that the code after its `yield` runs."""
        self.supervisor.retire()
        self._finished = True
        if self._entered is not None:
            self._entered.stop()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._drain_seconds, REPLY_SECONDS)):
                    await self._exited.wait()

    def _enter(self, incarnation: Incarnation) -> AbstractAsyncContextManager[Any]:
        lifespan = self._workers.lifespan
        if lifespan is None:
            return nullcontext()
        return lifespan(incarnation) if inspect.signature(lifespan).parameters else lifespan()

    async def _incarnate(self, number: int) -> None:
        incarnation = Incarnation(number)
        self._exited.clear()
        try:
            async with self._enter(incarnation) as resource:
                self._entered = incarnation
                await self._serve(incarnation, resource)
        finally:
            self._entered = None
            self._exited.set()
            self.tried.set()
        if (error := incarnation.ended.result() if incarnation.ended.done() else None) is not None:
            raise error

    async def _serve(self, incarnation: Incarnation, resource: object) -> None:
        if incarnation.number > 1:
            await self._outlast_grace(incarnation)
        if incarnation.ended.done() or not self._pool.books.taking:
            return
        self._pool.open(resource)
        self._calls.up.set()
        self.tried.set()
        seconds = 0.0
        try:
            if await asyncio.shield(incarnation.ended) is None:
                seconds = self._drain_seconds
        finally:
            if not self._finished:
                await self.drain(seconds)

    async def _outlast_grace(self, incarnation: Incarnation) -> None:
        backoff = self._workers.restart
        if backoff.grace:
            grace = asyncio.ensure_future(backoff.clock.sleep(backoff.grace))
            either: list[asyncio.Future[Any]] = [grace, incarnation.ended]
            try:
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            finally:
                grace.cancel()
