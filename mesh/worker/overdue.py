"""Telling a job that a handler has outlasted its timeout, since not every one can be cancelled."""

import asyncio
from collections.abc import Awaitable, Callable

from mesh.core.format.messages import Reply
from mesh.worker.lease import Lease
from mesh.worker.task import Task

Send = Callable[[Reply], Awaitable[None]]

_EARLY_SECONDS = 0.002
"""By how much a timer of the event loop may fire early."""


class OverdueTimer:
    """It goes by the lease's times: a stall may delay a handler's start, or hide its end."""

    def __init__(
        self, task: Task, lease: Lease, now: Callable[[], float], overdue: Reply, send: Send
    ) -> None:
        self._task, self._lease, self._now = task, lease, now
        self._overdue, self._send = overdue, send
        self._loop = asyncio.get_running_loop()
        self._timer = self._loop.call_later(lease.timeout, self._check)
        self._sending: asyncio.Future[None] | None = None

    def _seconds_left(self) -> float:
        began, ended, timeout = self._lease.began, self._lease.ended, self._lease.timeout
        if began is None:
            return timeout
        return began + timeout - (self._now() if ended is None else ended)

    def _check(self) -> None:
        if self._lease.ended is not None:
            return
        if (left := self._seconds_left()) > _EARLY_SECONDS or self._lease.began is None:
            self._timer = self._loop.call_later(left, self._check)
        else:
            self._fire()

    def _fire(self) -> None:
        self._task.interrupted = True
        self._sending = asyncio.ensure_future(self._send(self._overdue))

    async def finish(self) -> None:
        """Await this before replying: a handler that blocked the loop has delayed the timer too."""
        self._timer.cancel()
        if self._sending is None and self._seconds_left() <= 0:
            self._fire()
        if self._sending is not None:
            await self._sending

    def cancel(self) -> None:
        self._timer.cancel()
        if self._sending is not None:
            self._sending.cancel()
