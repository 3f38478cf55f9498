"""Running a task that has a slot: its checks, its handler, its replies and its acknowledgement."""

import asyncio
from collections.abc import Awaitable, Coroutine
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
from mesh.worker.execution import Execution, error_reply
from mesh.worker.interrupts import WATCH_SECONDS
from mesh.worker.overdue import OverdueTimer, Send
from mesh.worker.queues import FetchedTask, HeldTask, LocalTask
from mesh.worker.task import Task

_STALE_MS = 1000
"""A task that was queued for longer is started only if its job still wants it."""


class Runner:
    def __init__(self, backend: Backend, execution: Execution) -> None:
        self._backend, self._transport, self._execution = backend, backend.transport, execution
        self._loop = asyncio.get_running_loop()
        self._strikes = Strikes(backend, backend.layout.tasks)
        self.counts = {"succeeded": 0, "failed": 0}

    def run(self, held: HeldTask) -> Coroutine[None, None, None]:
        """If this raises or is cancelled, the pool hands the task back."""
        return self._run_fetched(held) if isinstance(held, FetchedTask) else self._run_local(held)

    async def _run_local(self, held: LocalTask) -> None:
        answer, envelope, metadata = held.answer, held.envelope, held.envelope["metadata"]

        async def report(reply: Message) -> None:
            answer(reply)

        try:
            # The job's state shares this data, and the handler may change what it is given.
            data = copy_object(envelope["data"], f"the input of {metadata['aid']}")
        except InvalidData as error:
            result = error_reply(422, str(error))
        else:
            result = await self._attempt(held, {**envelope, "data": data}, held.trace, report)
        answer({"type": "response", "metadata": metadata, **result})

    async def _run_fetched(self, held: FetchedTask) -> None:
        transport, delivery, retry = self._transport, held.delivery, self._backend.retries.forever
        async with AsyncExitStack() as stack:
            may_run = True
            if delivery.count >= SUSPECT_FROM_DELIVERY:
                may_run = await stack.enter_async_context(self._strikes.trial(delivery.sequence))
            raw = delivery.data
            try:
                if parts.PARTS in delivery.headers:
                    load = partial(parts.body, transport, self._backend.layout, delivery)
                    raw = await retry("read a large task", load)
                envelope = read_task(raw, held.queue.topic.name)
            except InvalidData as error:
                await self._dead_letter(delivery, raw, str(error))
            else:
                await self._answer(held, delivery, envelope, raw, may_run)
            held.is_replying = True
            await retry("acknowledge a task", lambda: transport.acknowledge(held.delivery))

    async def _answer(
        self, held: FetchedTask, delivery: Delivery, envelope: Object, raw: bytes, may_run: bool
    ) -> None:
        metadata, backend = envelope["metadata"], self._backend
        after: int | None = None
        in_order = asyncio.Lock()

        async def send(reply: Message) -> None:
            """Each reply names the one before it, so that routers can apply them in order."""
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
        if not may_run:
            await self._dead_letter(delivery, raw, CONDEMNED)
            result = error_reply(POISONED, f"{metadata['topic']} was given up: {CONDEMNED}")
        elif len(raw) > MAX_VALUE_BYTES + ENVELOPE_BYTES:
            result = error_reply(
                422, f"the input of {metadata['aid']} is over {MAX_VALUE_BYTES >> 20} MiB"
            )
        elif waited_ms > _STALE_MS and not await self._is_wanted(delivery, metadata):
            result = error_reply(410, "the job no longer wanted this task, so it was not started")
        elif not await self._announce_start(held, delivery, metadata, send):
            result = error_reply(408, f"{metadata['topic']} was not started in time")
        else:
            trace = spans.outside_trace(delivery.headers) if spans.is_tracing() else None
            result = await self._attempt(held, envelope, trace, send)
        held.is_replying = True
        await send({"type": "response", **result})

    async def _announce_start(
        self, held: FetchedTask, delivery: Delivery, metadata: Object, send: Send
    ) -> bool:
        """Tell the job that a task with a timeout starts. False if the job has given it up."""
        held.has_started = True
        if TIMED not in delivery.headers:
            return True
        # Otherwise the job already takes the delivery for the start.
        if not (_is_repeat(delivery) or held.reported_waiting or "queue_timeout_ms" in metadata):
            return True
        identity = self._transport.new_id()
        await send(state_reply(metadata, "started", identity, delivery=delivery.count))
        try:
            return not has_given_up(await self._head_for(metadata), metadata)
        except MeshError:
            return True

    async def _dead_letter(self, delivery: Delivery, raw: bytes, reason: str) -> None:
        identity = f"task-{delivery.sequence}"
        letter = partial(
            bury, self._backend, identity, delivery.subject, raw, delivery.headers, reason
        )
        await self._backend.retries.forever("store a dead letter", letter)

    async def _attempt(
        self, held: HeldTask, envelope: Object, trace: spans.TraceHeaders | None, send: Send
    ) -> Object:
        metadata, topic = envelope["metadata"], held.queue.topic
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
            if held.attempt is not None:
                pending = {"type": "response", "status": "pending", "code": 202, "data": checked}
                await send({**pending, "metadata": metadata, "id": self._transport.new_id()})

        task, began = Task(envelope, self._execution.resource, report), self._loop.time()
        held.attempt, held.next_interrupt_check = (task, metadata), began + WATCH_SECONDS
        timer = None
        if seconds is not None:
            overdue = state_reply(metadata, "overdue", self._transport.new_id())
            timer = OverdueTimer(task, seconds, overdue, send)
        try:
            result = await self._execution.run(topic.handler, task, metadata, trace, seconds)
            if timer is not None:
                await timer.finish()
        finally:
            held.attempt = None
            if timer is not None:
                timer.cancel()
        topic.record_duration(self._loop.time() - began)
        self.counts["failed" if result["status"] == "error" else "succeeded"] += 1
        return result

    async def _is_wanted(self, delivery: Delivery, metadata: Object) -> bool:
        try:
            # A task that may have been started before must run again, or its undo would be missed.
            return _is_repeat(delivery) or wants_task(await self._head_for(metadata), metadata)
        except MeshError:
            return True

    def _head_for(self, metadata: Object) -> Awaitable[Object]:
        return read_head(self._backend, job_key(metadata.get("jid") or "-"))


def _is_repeat(delivery: Delivery) -> bool:
    return delivery.count > 1 or RESUMED in delivery.headers
