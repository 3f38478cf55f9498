"""Serving `app.call`: a handler is asked directly, with no journal and no queue."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from mesh.core.format.codec import decode_task, encode
from mesh.core.format.tasks import CallAnswer, TaskEnvelope, TaskMetadata
from mesh.core.job.view import view
from mesh.errors import InvalidData, MeshError, Restart, UnknownJob
from mesh.store.backend import Backend
from mesh.store.jobs import read_job
from mesh.supervisor import Background, Backoff
from mesh.transport.port import Notice
from mesh.worker.execution import error_result
from mesh.worker.lending import Slot, current_slot
from mesh.worker.pool import Pool
from mesh.worker.queues import Topic
from mesh.worker.task import Task

MAX_CALL_BYTES = 256 * 1024
_CANCEL_SECONDS = 1.0


async def _ignore(data: object) -> None:
    """A call is no step of a job, so nobody reads its progress or its chunks."""


class CallServer:
    def __init__(self, backend: Backend, pool: Pool, restart: Backoff) -> None:
        self._backend, self._pool, self._restart = backend, pool, restart
        self._background = Background()
        self._stops: list[Callable[[], None]] = []
        self._running: dict[asyncio.Task[Any], None] = {}
        self._buffered = 0
        self.up = asyncio.Event()
        """Set while the lifespan is up."""
        self.answered = self.declined = 0

    async def start(self) -> None:
        listen = self._backend.transport.listen
        for topic in self._pool.topics.values():
            self._stops.append(await listen(topic.call_subject, self._receive, "workers"))

    def stop_taking(self) -> None:
        while self._stops:
            self._stops.pop()()

    async def close(self, drain_seconds: float) -> None:
        """Let running calls finish for a time, then cancel the rest."""
        self.up.clear()
        if self._running:
            await asyncio.wait(self._running, timeout=drain_seconds)
        self._cancel_running()
        if self._running:
            await asyncio.wait(self._running, timeout=_CANCEL_SECONDS)

    def _cancel_running(self) -> None:
        for call in self._running:
            self._pool.execution.stop(call)

    async def finish(self) -> None:
        self._cancel_running()
        await self._background.cancel()

    def _receive(self, notice: Notice) -> None:
        if notice.reply and not notice.data:
            # An empty call only asks whether anybody serves the topic.
            self._backend.transport.notify(notice.reply, b"{}")
        elif notice.reply:
            self._background.spawn(self._serve(notice))
        else:
            # With no reply subject, it names the topics that wait for this one: see `lending`.
            with suppress(ValueError, TypeError, KeyError):
                dependents = orjson.loads(notice.data)["held_up"]
                self._pool.lender.add_task_dependents(notice.subject, dependents)

    async def _serve(self, notice: Notice) -> None:
        name = notice.subject.removeprefix(self._backend.layout.call(""))
        # `reply` is always what the caller should hear if this is cancelled at the next await.
        reply = _declined("its workers are stopping")
        try:
            topic, envelope = self._pool.topics[name], decode_task(notice.data, name)
            self._pool.lender.add_dependents(topic.call_subject, envelope.held_up)
            if refusal := await self._refusal(topic, envelope.metadata):
                self.declined += 1
                reply = _declined(refusal)
            else:
                reply = _error(503, f"the worker of {name} stopped during the call")
                reply = await self._answer(topic, envelope)
        except Restart as error:
            self._pool.on_restart(error)
        except UnknownJob as error:
            reply = CallAnswer("unknown job", 404, {"message": str(error)})
        except MeshError as error:
            reply = _error(422 if isinstance(error, InvalidData) else 500, str(error))
        finally:
            raw = encode(reply)
            if len(raw) > MAX_CALL_BYTES:
                cause = f"is over {MAX_CALL_BYTES >> 10} KiB, too much for a call"
                raw = encode(_error(422, f"the result of {name} {cause}"))
            self._backend.transport.notify(notice.reply, raw)

    def _seconds_left(self, metadata: TaskMetadata) -> float | None:
        deadline = metadata.deadline
        return None if deadline is None else (deadline - self._backend.transport.now_ms()) / 1000

    async def _refusal(self, topic: Topic, metadata: TaskMetadata) -> str | None:
        if not self.up.is_set() and not await self._wait_until_up(self._seconds_left(metadata)):
            return "its workers are restarting"
        capacity = self._pool.capacity
        limit = topic.handler.limit or capacity.total_slots
        if not capacity.has_slot_for_call or topic.running - topic.exempt >= limit:
            return "every worker is busy"
        return None

    async def _answer(self, topic: Topic, envelope: TaskEnvelope) -> CallAnswer:
        pool, metadata, call = self._pool, envelope.metadata, asyncio.current_task()
        assert call is not None
        self._running[call] = None
        pool.capacity.start_call(topic)
        slot = Slot(pool.lender, topic, is_call=True)
        current_slot.set(slot)
        try:
            await slot.entry.enter()
            task = Task(envelope, pool.execution.resource, _ignore, _ignore)
            if metadata.job_id:
                task.job = view((await read_job(self._backend, metadata.job_id)).state)
            trace, seconds = envelope.trace, self._seconds_left(metadata)
            result = await pool.execution.run(topic.handler, task, metadata, trace, seconds)
            return CallAnswer(result.status, result.code, result.data)
        finally:
            del self._running[call]
            self.answered += 1
            slot.entry.leave()
            pool.lender.end(slot)
            pool.capacity.end_call(topic)
            pool.dispatch()

    async def _wait_until_up(self, seconds: float | None) -> bool:
        if self._restart.calls == "fail" or self._buffered >= self._restart.call_buffer:
            return False
        self._buffered += 1
        try:
            async with asyncio.timeout(seconds):
                while not self.up.is_set():
                    await self.up.wait()
        except TimeoutError:
            return False
        finally:
            self._buffered -= 1
        return True


def _error(code: int, message: str) -> CallAnswer:
    return CallAnswer("error", code, error_result(code, message).data)


def _declined(why: str) -> CallAnswer:
    return CallAnswer("declined", 503, {"message": why})
