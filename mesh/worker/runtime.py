"""A process's workers, as the service sees them: the pool and the calls, inside the lifespan.

While the lifespan is down the pool is closed, so tasks stay on the server.
"""

import asyncio
import inspect
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from typing import Any

from mesh.errors import Restart
from mesh.store.backend import Backend
from mesh.supervisor import Supervisor
from mesh.telemetry.logs import USER_CODE
from mesh.worker.calls import CallServer
from mesh.worker.lifespan import Incarnation
from mesh.worker.options import ServeOptions
from mesh.worker.pool import Pool
from mesh.worker.workers import Workers

REPLY_SECONDS = 5.0
"""How long a closing pool waits for finished work to be stored."""


class WorkerRuntime:
    def __init__(self, backend: Backend, workers: Workers, options: ServeOptions) -> None:
        self._workers, self._drain_seconds = workers, options.drain_timeout
        self.pool = Pool(backend, workers, options, self._on_restart)
        self._calls = CallServer(backend, self.pool, workers.restart)
        self._supervisor = Supervisor("the workers' lifespan", workers.restart, USER_CODE)
        self.tried_lifespan = asyncio.Event()
        """Set once the first incarnation is up, or has failed."""
        self._entered: Incarnation | None = None
        self._exited = asyncio.Event()
        self._is_leaving = False

    @property
    def is_up(self) -> bool:
        return self.pool.capacity.lifespan_is_up

    @property
    def restarts(self) -> int:
        return self.pool.background.restarts + self._supervisor.restarts

    def running_job_ids(self) -> list[str | None]:
        attempts = filter(None, (held.attempt for held in self.pool.capacity.started))
        return list(dict.fromkeys(task.job_id for task, _ in attempts))

    def counts(self) -> dict[str, int]:
        return self.pool.runner.counts | {
            "running": self.pool.capacity.running,
            "declined": self.pool.declined,
            "calls": self._calls.answered,
            "declined_calls": self._calls.declined,
        }

    async def start(self) -> None:
        await self.pool.start()
        await self._calls.start()

    async def run_lifespan(self) -> None:
        """Until it ends in a way that is not to be restarted."""
        try:
            await self._supervisor.run(self._run_incarnation)
        finally:
            self._calls.stop_taking()

    async def stop_taking(self) -> None:
        self._calls.stop_taking()
        await self.pool.stop_taking()

    async def drain(self, seconds: float) -> None:
        await asyncio.gather(self.pool.close(seconds, REPLY_SECONDS), self._calls.close(seconds))

    async def finish(self) -> None:
        await self._calls.finish()
        await self.pool.finish(REPLY_SECONDS)

    async def leave_lifespan(self) -> None:
        """Without throwing into it, so that the code after its `yield` runs."""
        self._supervisor.stop_restarting()
        self._is_leaving = True
        if self._entered is not None:
            self._entered.stop()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._drain_seconds, REPLY_SECONDS)):
                    await self._exited.wait()

    def assert_idle(self) -> None:
        self.pool.capacity.assert_idle()

    def _on_restart(self, error: Restart) -> None:
        if self._entered is not None:
            self.pool.capacity.lifespan_is_up = False
            self._calls.up.clear()
            self._entered.fail(error)

    def _enter(self, incarnation: Incarnation) -> AbstractAsyncContextManager[Any]:
        if (lifespan := self._workers.lifespan) is None:
            return nullcontext()
        return lifespan(incarnation) if inspect.signature(lifespan).parameters else lifespan()

    async def _run_incarnation(self, number: int) -> None:
        incarnation = Incarnation(number)
        self._exited.clear()
        try:
            async with self._enter(incarnation) as resource:
                self._entered = incarnation
                await self._serve(incarnation, resource)
        finally:
            self._entered = None
            self._exited.set()
            self.tried_lifespan.set()
        if incarnation.ended.done() and (error := incarnation.ended.result()) is not None:
            raise error

    async def _serve(self, incarnation: Incarnation, resource: object) -> None:
        backoff = self._workers.restart
        if incarnation.number > 1 and backoff.grace:
            grace: asyncio.Future[Any] = asyncio.ensure_future(backoff.clock.sleep(backoff.grace))
            try:
                await asyncio.wait([grace, incarnation.ended], return_when=asyncio.FIRST_COMPLETED)
            finally:
                grace.cancel()
        if incarnation.ended.done() or self.pool.capacity.is_stopping:
            return
        self.pool.open(resource)
        self._calls.up.set()
        self.tried_lifespan.set()
        seconds = 0.0
        try:
            if await asyncio.shield(incarnation.ended) is None:
                seconds = self._drain_seconds
        finally:
            if not self._is_leaving:
                await self.drain(seconds)
