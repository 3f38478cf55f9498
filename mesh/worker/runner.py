"""Seeing one task through: its checks, its handler, its replies and its acknowledgement."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from mesh.core.job.attempts import wants_task
from mesh.core.job.rows import POISONED
from mesh.core.job.timeouts import has_given_up
from mesh.core.keys import job_key
from mesh.core.turn import Message
from mesh.errors import InvalidData, MeshError
from mesh.jsondata import Object, copy_object
from mesh.limits import MAX_VALUE_BYTES
from mesh.models.codec import plain_data
from mesh.store.backend import RESUMED, Backend
from mesh.store.dead_letters import bury
from mesh.store.incoming import ENVELOPE_BYTES, read_task
from mesh.store.journals import read_head
from mesh.store.poison import CONDEMNED, SUSPECT_FROM_DELIVERY, Strikes
from mesh.store.timed_tasks import TIMED, state_reply
from mesh.telemetry import metrics, spans
from mesh.transport import parts
from mesh.transport.port import Delivery
from mesh.worker.capacity import Work
from mesh.worker.execution import Execution, error_reply
from mesh.worker.interrupts import WATCH_SECONDS
from mesh.worker.rate_limit import wait_for_turn
from mesh.worker.stopwatch import Send, Stopwatch
from mesh.worker.task import Task
from mesh.worker.workers import Workers

_STALE_MS = 1000


class Runner:
    def __init__(self, backend: Backend, workers: Workers, dispatch: Callable[[], None]) -> None:
        self._backend, self._transport, self._dispatch = backend, backend.transport, dispatch
        self._loop = asyncio.get_running_loop()
        self._strikes = Strikes(backend, backend.layout.tasks)
        self.execution = Execution(workers.middlewares)
        self.resource: Any = None
        self.counts: Counter[str] = Counter()

    async def run(self, work: Work) -> None:
        """If this raises or is cancelled, the task is handed back."""
        if work.gated:
            await wait_for_turn(self._backend, work.lane.topic.name)
            work.lane.topic.gated -= 1
            work.gated = False
            self._dispatch()
        if work.delivery is not None:
            await self._run_queued(work, work.delivery)
            return
        assert work.envelope is not None and work.answer is not None
        answer, envelope = work.answer, work.envelope
        metadata = envelope["metadata"]

        async def report(reply: Message) -> None:
            answer(reply)

        try:
            # The job's state shares this data, and the handler may change what it is given.
            data = copy_object(envelope["data"], f"the input of {metadata['aid']}")
        except InvalidData as error:
            result = error_reply(422, str(error))
        else:
            result = await self._attempt(work, {**envelope, "data": data}, report)
        answer({"type": "response", "metadata": metadata, **result})

    async def _run_queued(self, work: Work, delivery: Delivery) -> None:
        backend = self._backend
        retries = backend.retries
        async with AsyncExitStack() as stack:
            may_run = True
            if delivery.count >= SUSPECT_FROM_DELIVERY:
                may_run = await stack.enter_async_context(self._strikes.trial(delivery.sequence))
            raw = delivery.data
            try:
                if parts.PARTS in delivery.headers:
                    load = partial(parts.body, self._transport, backend.layout, delivery)
                    raw = await retries.forever("read a large task", load)
                work.envelope = read_task(raw, work.lane.topic.name)
            except InvalidData as error:
                await self._bury(delivery, raw, str(error))
            else:
                work.trace = spans.outside_trace(delivery.headers) if spans.is_tracing() else None
                await self._answer_queued(work, delivery, raw, may_run)
            work.replying = True
            await retries.forever("acknowledge a task", lambda: self._acknowledge(work))

    def _acknowledge(self, work: Work) -> Awaitable[None]:
        assert work.delivery is not None
        return self._transport.acknowledge(work.delivery)

    async def _answer_queued(
        self, work: Work, delivery: Delivery, raw: bytes, may_run: bool
    ) -> None:
        assert work.envelope is not None
        metadata, backend = work.envelope["metadata"], self._backend
        after: int | None = None
        in_order = asyncio.Lock()

        async def send(reply: Message) -> None:
            nonlocal after
            async with in_order:
                extra = {"after": after, "span": reply.pop("span", None)}
                given = reply.get("metadata") or metadata
                reply["metadata"] = given | {k: v for k, v in extra.items() if v is not None}
                after = await backend.retries.forever(
                    "send a reply", partial(backend.send_reply, reply)
                )

        waited_ms = self._transport.now_ms() - delivery.time_ms
        if metrics.is_measuring():
            metrics.queue_wait(backend.layout.app, metadata["topic"], waited_ms / 1000)
        # A task that may have been started before must run on, or its undo would be missed.
        untouched = delivery.count == 1 and RESUMED not in delivery.headers
        if not may_run:
            await self._bury(delivery, raw, CONDEMNED)
            result = error_reply(POISONED, f"{metadata['topic']} was given up: {CONDEMNED}")
        elif len(raw) > MAX_VALUE_BYTES + ENVELOPE_BYTES:
            result = error_reply(
                422, f"the input of {metadata['aid']} is over {MAX_VALUE_BYTES >> 20} MiB"
            )
        elif untouched and waited_ms > _STALE_MS and not await self._is_wanted(metadata):
            result = error_reply(410, "the job no longer wanted this task, so it was not started")
        elif not await self._announce_start(work, delivery, metadata, send):
            result = error_reply(408, f"{metadata['topic']} was not started in time")
        else:
            result = await self._attempt(work, work.envelope, send)
        work.replying = True
        await send({"type": "response", **result})

    async def _announce_start(
        self, work: Work, delivery: Delivery, metadata: Object, send: Send
    ) -> bool:
        """Tell the job of a timed task's start, unless it can assume it. False if too late."""
        work.began = True
        if TIMED not in delivery.headers:
            return True
        is_again = delivery.count > 1 or RESUMED in delivery.headers
        if not (is_again or work.said_waiting or "queue_timeout_ms" in metadata):
            return True
        await send(
            state_reply(metadata, "started", self._transport.new_id(), delivery=delivery.count)
        )
        try:
            return not has_given_up(await self._head_for(metadata), metadata)
        except MeshError:
            return True

    async def _bury(self, delivery: Delivery, raw: bytes, reason: str) -> None:
        identity = f"task-{delivery.sequence}"
        letter = partial(
            bury, self._backend, identity, delivery.subject, raw, delivery.headers, reason
        )
        await self._backend.retries.forever("store a dead letter", letter)

    async def _attempt(self, work: Work, envelope: Object, send: Send) -> Object:
        metadata, topic = envelope["metadata"], work.lane.topic
        seconds = None
        if "timeout_ms" in metadata:
            seconds = metadata["timeout_ms"] / 1000
            metadata["deadline"] = self._transport.now_ms() + metadata["timeout_ms"]
        elif "deadline" in metadata:
            # An earlier release queued it, and the job's timer runs already.
            seconds = (metadata["deadline"] - self._transport.now_ms()) / 1000
            if seconds <= 0:
                return error_reply(408, f"{metadata['topic']} was not started in time")

        async def report(data: Any) -> None:
            checked = plain_data(data, f"the progress of {metadata['topic']}")
            if work.task is not None:
                pending = {"type": "response", "status": "pending", "code": 202, "data": checked}
                await send({**pending, "metadata": metadata, "id": self._transport.new_id()})

        task = work.task = Task(envelope, self.resource, report)
        began = self._loop.time()
        work.next_check = began + WATCH_SECONDS
        stopwatch = None
        if seconds is not None:
            overdue = state_reply(metadata, "overdue", self._transport.new_id())
            stopwatch = Stopwatch(task, seconds, overdue, send)
        try:
            result = await self.execution.run(topic.handler, task, metadata, work.trace, seconds)
            if stopwatch is not None:
                await stopwatch.finish()
        finally:
            work.task = None
            if stopwatch is not None:
                stopwatch.cancel()
        topic.took(self._loop.time() - began)
        self.counts["failed" if result["status"] == "error" else "succeeded"] += 1
        return result

    async def _is_wanted(self, metadata: Object) -> bool:
        try:
            return wants_task(await self._head_for(metadata), metadata)
        except MeshError:
            return True

    def _head_for(self, metadata: Object) -> Awaitable[Object]:
        return read_head(self._backend, job_key(metadata.get("jid") or "-"))
