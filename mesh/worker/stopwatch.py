"""Timing a handler."""

import asyncio
from collections.abc import Awaitable, Callable

from mesh.core.turn import Message
from mesh.worker.task import Task

Send = Callable[[Message], Awaitable[None]]


class Stopwatch:
    """Tells the job when a handler outlasts its timeout, since not every one can be cancelled."""

    def __init__(self, task: Task, seconds: float, overdue: Message, send: Send) -> None:
        self._task, self._overdue, self._send = task, overdue, send
        self._loop = asyncio.get_running_loop()
        self._due = self._loop.time() + seconds
        self._timer = self._loop.call_at(self._due, self._run_out)
        self._sending: asyncio.Future[None] | None = None

    def _run_out(self) -> None:
        self._task.interrupted = True
        self._sending = asyncio.ensure_future(self._send(self._overdue))

    async def finish(self) -> None:
        """Before the handler's result is sent. One that blocked the event loop is late too."""
        self._timer.cancel()
        if self._sending is None and self._loop.time() >= self._due:
            self._run_out()
        if self._sending is not None:
            await self._sending

    def cancel(self) -> None:
        self._timer.cancel()
        if self._sending is not None:
            self._sending.cancel()
