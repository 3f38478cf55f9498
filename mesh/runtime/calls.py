"""Serving `app.call`: a handler is asked directly, with no journal and no queue."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from mesh.core.job.view import view
from mesh.errors import InvalidData, MeshError, Restart
from mesh.jsondata import Object
from mesh.runtime.backend import Backend
from mesh.runtime.execution import error_reply
from mesh.runtime.incoming import read_task
from mesh.runtime.jobs import read_job
from mesh.runtime.lanes import Topic
from mesh.runtime.options import ServeOptions
from mesh.runtime.pool import Pool
from mesh.runtime.supervisor import Background, Backoff
from mesh.runtime.workers import Task
from mesh.transport.port import Notice

MAX_CALL_BYTES = 256 * 1024


async def _ignore_progress(data: Any) -> None:
    """Nobody follows a call."""


class Calls:
    def __init__(
        self, backend: Backend, pool: Pool, options: ServeOptions, restart: Backoff
    ) -> None:
        self._backend, self._pool, self._options, self._restart = backend, pool, options, restart
        self._background = Background()
        self._stops: list[Callable[[], None]] = []
        self._buffered = 0
        self._idle = asyncio.Event()
        self.up = asyncio.Event()
        self.answered = 0

    async def start(self) -> None:
        for name in self._pool.topics:
            subject = self._backend.layout.call(name)
            self._stops.append(
                await self._backend.transport.listen(subject, self._receive, "workers")
            )

    def stop_taking(self) -> None:
        for stop in self._stops:
            stop()

    async def close(self, drain_seconds: float) -> None:
        self.up.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(drain_seconds):
                while self._pool.calls:
                    self._idle.clear()
                    await self._idle.wait()

    async def finish(self) -> None:
        await self._background.cancel()

    def _receive(self, notice: Notice) -> None:
        if notice.reply and not notice.data:
            # An empty call only asks whether anybody serves the topic.
            self._backend.transport.notify(notice.reply, b"{}")
        elif notice.reply:
            self._background.spawn(self._serve(notice))

    async def _serve(self, notice: Notice) -> None:
        name = notice.subject.removeprefix(self._backend.layout.call(""))
        reply = error_reply(503, f"the worker of {name} stopped during the call")
        try:
            reply = await self._answer(self._pool.topics[name], read_task(notice.data, name))
        except Restart as error:
            self._pool.on_restart(error)
        except MeshError as error:
            reply = error_reply(422 if isinstance(error, InvalidData) else 500, str(error))
        finally:
            raw = orjson.dumps(reply)
            if len(raw) > MAX_CALL_BYTES:
                cause = (
                    f"the result of {name} is over {MAX_CALL_BYTES >> 10} KiB, too much for a call"
                )
                raw = orjson.dumps(error_reply(422, cause))
            self._backend.transport.notify(notice.reply, raw)

    async def _answer(self, topic: Topic, envelope: Object) -> Object:
        pool, metadata = self._pool, envelope["metadata"]
        deadline = metadata.get("deadline")

        def seconds_left() -> float | None:
            return (
                None if deadline is None else (deadline - self._backend.transport.now_ms()) / 1000
            )

        if not self.up.is_set() and not await self._wait_until_up(seconds_left()):
            return _declined("its workers are restarting")
        full = len(pool.running) + pool.calls >= self._options.max_concurrent_tasks
        if full or topic.running >= (topic.handler.limit or self._options.max_concurrent_tasks):
            pool.declined += 1
            return _declined("every worker is busy")
        pool.calls += 1
        topic.running += 1
        try:
            task = Task(envelope, pool.runner.resource, _ignore_progress)
            if metadata.get("jid"):
                task.job = view((await read_job(self._backend, metadata["jid"])).state)
            trace = envelope.get("trace")
            return await pool.runner.execution.run(
                topic.handler, task, metadata, trace, seconds_left()
            )
        finally:
            self.answered += 1
            pool.calls -= 1
            topic.running -= 1
            self._idle.set()
            pool.dispatch()

    async def _wait_until_up(self, seconds: float | None) -> bool:
        if self._restart.calls == "fail" or self._buffered >= self._restart.call_buffer:
            return False
        self._buffered += 1
        try:
            async with asyncio.timeout(seconds):
                await self.up.wait()
        except TimeoutError:
            return False
        finally:
            self._buffered -= 1
        return True


def _declined(why: str) -> Object:
    return {"status": "declined", "code": 503, "data": {"message": why}}
