"""What workers and routers tell a job about a task that has a timeout; see `core.job.timeouts`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import quote, unquote

import orjson

from mesh.core.turn import Message
from mesh.jsondata import Object
from mesh.runtime.backend import Backend
from mesh.runtime.task import Task
from mesh.transport.port import Headers, Stored

TIMED = "Mesh-Timed"
"""On a timed task: what a reply needs of its metadata, so that its body need not be read."""
SAY_WAITING_SECONDS = 0.1
"""Sooner than a router would take the task for started."""

Send = Callable[[Message], Awaitable[None]]


def timed_headers(metadata: Object) -> Headers:
    if "timeout_ms" not in metadata and "queue_deadline" not in metadata:
        return {}
    step = {name: metadata[name] for name in ("guid", "jid", "gid", "aid", "dad", "try")}
    return {TIMED: quote(orjson.dumps(step))}


def state_reply(metadata: Object, state: str, identity: str, **data: int) -> Message:
    reply = {"type": "response", "status": "pending", "code": 202, "data": data, "id": identity}
    return reply | {"metadata": metadata | {"state": state}}


def stored_state_reply(task: Stored, state: str, identity: str, **data: int) -> Message | None:
    """None if the task is not a timed one."""
    with suppress(KeyError, ValueError, TypeError):
        return state_reply(orjson.loads(unquote(task.headers[TIMED])), state, identity, **data)
    return None


def say_not_started(backend: Backend, task: Stored, state: str) -> None:
    """Unconfirmed, since a task is handed back where nothing can wait for the server."""
    if TIMED in task.headers and (reply := stored_state_reply(task, state, "")):
        backend.transport.notify(backend.layout.reply, orjson.dumps(reply))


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
