"""Telling a job that a handler has outlasted its timeout, since not every one can be cancelled."""

import asyncio
from collections.abc import Awaitable, Callable

from mesh.core.format.messages import Reply
from mesh.worker.task import Task

Send = Callable[[Reply], Awaitable[None]]


class OverdueTimer:
    def __init__(self, task: Task, seconds: float, overdue: Reply, send: Send) -> None:
        self._task, self._overdue, self._send = task, overdue, send
        self._loop = asyncio.get_running_loop()
        self._due = self._loop.time() + seconds
        self._timer = self._loop.call_at(self._due, self._fire)
        self._sending: asyncio.Future[None] | None = None

    def _fire(self) -> None:
        self._task.interrupted = True
        self._sending = asyncio.ensure_future(self._send(self._overdue))

    async def finish(self) -> None:
        """Await this before replying: a handler that blocked the loop has delayed the timer too."""
        self._timer.cancel()
        if self._sending is None and self._loop.time() >= self._due:
            self._fire()
        if self._sending is not None:
            await self._sending

    def cancel(self) -> None:
        self._timer.cancel()
        if self._sending is not None:
            self._sending.cancel()
