"""Running a task that has a slot: its checks, its handler, its replies and its acknowledgement."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

from mesh.core.format import upgrade
from mesh.core.format.base import replace
from mesh.core.format.codec import decode_task
from mesh.core.format.job import StoredJob
from mesh.core.format.messages import Reply
from mesh.core.format.tasks import ENVELOPE_BYTES, TaskEnvelope, TaskMetadata
from mesh.core.format.values import TraceHeaders
from mesh.core.job.outcome import POISONED
from mesh.core.job.tasks import wants_task
from mesh.core.job.timeouts import has_given_up
from mesh.core.journal import Journal
from mesh.core.keys import job_key
from mesh.core.values.cover import Parts
from mesh.errors import InvalidData, MeshError
from mesh.limits import MAX_VALUE_BYTES
from mesh.store.backend import RESUMED, Backend
from mesh.store.dead_letters import store_dead_letter
from mesh.store.journals import catch_up, read_job_head
from mesh.store.messages import read_with_values
from mesh.store.poison import POISON_REASON, SUSPECT_FROM_DELIVERY, counting_crashes
from mesh.store.timed_tasks import TIMED, notice
from mesh.store.user_data import checked_copy
from mesh.telemetry import metrics, spans
from mesh.transport import parts
from mesh.transport.port import Delivery
from mesh.worker.chunks import ChunkLogs, ChunkSender
from mesh.worker.execution import Execution, Result, error_result
from mesh.worker.interrupts import WATCH_SECONDS
from mesh.worker.lending import Slot
from mesh.worker.overdue import OverdueTimer, Send
from mesh.worker.queues import FetchedTask, HeldTask, LocalTask
from mesh.worker.task import Task

_STALE_MS = 1000
"""A task that was queued for longer is started only if its job still wants it."""
_PROGRESS_SECONDS = 2.0
"""A handed task waits no longer to hear that its progress is stored."""


class Runner:
    def __init__(
        self,
        backend: Backend,
        execution: Execution,
        begin_reply: Callable[[FetchedTask, Slot], None],
        now: Callable[[], float],
    ) -> None:
        self._backend, self._transport, self._execution = backend, backend.transport, execution
        self._begin_reply, self._now = begin_reply, now
        self.counts = {"succeeded": 0, "failed": 0}
        self.chunk_logs = ChunkLogs(backend)

    def run(self, held: HeldTask, slot: Slot) -> Coroutine[None, None, None]:
        """If this raises or is cancelled, the pool hands the task back."""
        if isinstance(held, FetchedTask):
            return self._run_fetched(held, slot)
        return self._run_local(held, slot)

    async def _run_local(self, held: LocalTask, slot: Slot) -> None:
        if not slot.entry.try_enter():
            await slot.entry.enter()
        (_, envelope, trace), metadata = held.task, held.task.envelope.metadata

        async def send(reply: Reply) -> None:
            if reply.metadata.state is not None:
                held.answers.reply(reply)
                return
            # Progress may be a checkpoint, so its handler goes on only once it is stored.
            held.answers.reply(reply, (is_stored := asyncio.Event()).set)
            with suppress(TimeoutError):
                await asyncio.wait_for(is_stored.wait(), _PROGRESS_SECONDS)

        if (limit_ms := metadata.queue_timeout_ms) and self._now() > held.arrived + limit_ms / 1000:
            held.lease.end()
            held.answers.reply(_reply(metadata, _not_started(metadata)))
            return
        try:
            # The job's state shares this data, and the handler may change what it is given.
            data = await checked_copy(envelope.data, f"the input of {metadata.activity}")
            if (last := envelope.last_progress) is not None:
                envelope = replace(envelope, last_progress=await checked_copy(last, "the progress"))
        except InvalidData as error:
            result = error_result(422, str(error))
        else:
            result = await self._attempt(held, replace(envelope, data=data), trace, send)
        held.answers.reply(_reply(metadata, result))

    async def _run_fetched(self, held: FetchedTask, slot: Slot) -> None:
        transport, delivery, retry = self._transport, held.delivery, self._backend.retries.forever
        held.lease.require()
        async with AsyncExitStack() as stack:
            may_run = True
            if delivery.count >= SUSPECT_FROM_DELIVERY:
                tasks = self._backend.layout.tasks
                counting = counting_crashes(self._backend, tasks, delivery.sequence)
                slot.entry = suspect = await stack.enter_async_context(counting)
                may_run = not suspect.is_poison
            elif not slot.entry.try_enter():
                await slot.entry.enter()
            raw, bases = delivery.data, []
            try:
                if parts.PARTS in delivery.headers:
                    load = partial(read_with_values, transport, self._backend.layout, delivery)
                    raw, values = await retry("read a large task", load)
                    bases = [each for some in values.values() for each in some]
                envelope = decode_task(raw, held.queue.topic.name)
            except InvalidData as error:
                await self._dead_letter(delivery, raw, str(error))
            else:
                held.lease.describe(held.delivery.receipt, envelope.metadata)
                await parts.give_way(raw)
                await self._answer(held, slot, delivery, envelope, raw, bases, may_run)
            self._begin_reply(held, slot)
            await retry("acknowledge a task", lambda: transport.acknowledge(held.delivery))

    async def _answer(
        self,
        held: FetchedTask,
        slot: Slot,
        delivery: Delivery,
        envelope: TaskEnvelope,
        raw: bytes,
        bases: list[Parts],
        may_run: bool,
    ) -> None:
        metadata, backend = envelope.metadata, self._backend
        after: int | None = None
        in_order = asyncio.Lock()

        async def send(reply: Reply) -> None:
            """Each reply names the one before it, so that routers can apply them in order."""
            nonlocal after
            async with in_order:
                reply = replace(reply, metadata=replace(reply.metadata, after=after))
                after = await backend.retries.forever(
                    "send a reply", partial(backend.send_reply, reply, bases)
                )

        waited_ms = self._transport.now_ms() - delivery.time_ms
        if metrics.is_measuring():
            metrics.queue_wait(backend.layout.app, metadata.topic, waited_ms / 1000)
        if not may_run:
            await self._dead_letter(delivery, raw, POISON_REASON)
            result = error_result(POISONED, f"{metadata.topic} was given up: {POISON_REASON}")
        elif len(raw) > MAX_VALUE_BYTES * (2 if envelope.last_progress else 1) + ENVELOPE_BYTES:
            result = error_result(
                422, f"the input of {metadata.activity} is over {MAX_VALUE_BYTES >> 20} MiB"
            )
        elif waited_ms > _STALE_MS and not await self._is_wanted(delivery, metadata):
            result = error_result(410, "the job no longer wanted this task, so it was not started")
        elif not await self._announce_start(held, delivery, metadata, send):
            result = _not_started(metadata)
        else:
            trace = spans.outside_trace(delivery.headers) if spans.is_tracing() else None
            if delivery.count > 1:
                envelope = await self._with_last_progress(envelope)
            result = await self._attempt(held, envelope, trace, send)
        held.lease.end()
        self._begin_reply(held, slot)
        await parts.give_way(raw)
        await send(_reply(metadata, result))

    async def _announce_start(
        self, held: FetchedTask, delivery: Delivery, metadata: TaskMetadata, send: Send
    ) -> bool:
        """Tell the job that a task with a timeout starts. False if the job has given it up."""
        held.lease.require()
        held.has_started = True
        if TIMED not in delivery.headers:
            return True
        # Otherwise the job already takes the delivery for the start.
        must_know = metadata.queue_timeout_ms or metadata.rated
        if not (must_know or held.reported_waiting or _is_repeat(delivery)):
            return True
        identity = self._transport.new_id()
        await send(notice(metadata, "started", identity, delivery=delivery.count))
        try:
            return not has_given_up(
                await read_job_head(self._backend, metadata.job_id), metadata.attempt
            )
        except MeshError:
            return True

    async def _dead_letter(self, delivery: Delivery, raw: bytes, reason: str) -> None:
        identity = f"task-{delivery.sequence}"
        letter = partial(
            store_dead_letter,
            self._backend,
            identity,
            delivery.subject,
            raw,
            delivery.headers,
            reason,
        )
        await self._backend.retries.forever("store a dead letter", letter)

    async def _attempt(
        self, held: HeldTask, envelope: TaskEnvelope, trace: TraceHeaders | None, send: Send
    ) -> Result:
        now, topic, seconds = self._transport.now_ms(), held.queue.topic, None
        metadata = upgrade.task(envelope.metadata, now)
        if metadata.timeout_ms == 0:
            return _not_started(metadata)
        if metadata.timeout_ms is not None:
            seconds = held.lease.timeout = metadata.timeout_ms / 1000
            metadata = replace(metadata, deadline=now + metadata.timeout_ms)
            envelope = replace(envelope, metadata=metadata)

        async def report(data: Any) -> None:
            checked = await checked_copy(data, f"the progress of {metadata.topic}")
            if held.attempt is not None:
                pending = _reply(metadata, Result("pending", 202, checked))
                await send(replace(pending, id=self._transport.new_id()))

        delivery = held.delivery.count if isinstance(held, FetchedTask) else 0
        chunks = ChunkSender(self.chunk_logs, metadata, delivery)
        task, began = Task(envelope, self._execution.resource, report, chunks.send), self._now()
        held.attempt, held.next_interrupt_check = (task, metadata), began + WATCH_SECONDS
        timer = None
        if seconds is not None:
            overdue = notice(metadata, "overdue", self._transport.new_id())
            timer = OverdueTimer(task, held.lease, self._now, overdue, send)
        try:
            handler, lease = topic.handler, held.lease
            result = await self._execution.run(handler, task, metadata, trace, seconds, lease)
            lease.end()
            if timer is not None:
                await timer.finish()
        finally:
            held.attempt = None
            chunks.end()
            if timer is not None:
                timer.cancel()
        topic.record_duration(self._now() - began)
        self.counts["failed" if result.status == "error" else "succeeded"] += 1
        return result

    async def _with_last_progress(self, envelope: TaskEnvelope) -> TaskEnvelope:
        """An earlier delivery may have got further than the task says."""
        backend, metadata = self._backend, envelope.metadata
        with suppress(MeshError):
            if (await read_job_head(backend, metadata.job_id)).has_progress:
                job = await catch_up(backend, job_key(metadata.job_id), Journal(StoredJob()))
                return replace(envelope, last_progress=job.state.progress.get(metadata.guid))
        return envelope

    async def _is_wanted(self, delivery: Delivery, metadata: TaskMetadata) -> bool:
        try:
            # A task that may have been started before must run again, or its undo would be missed.
            return _is_repeat(delivery) or wants_task(
                await read_job_head(self._backend, metadata.job_id), metadata
            )
        except MeshError:
            return True


def _reply(metadata: TaskMetadata, result: Result) -> Reply:
    status, code, data, stack, span = result
    if span is not None:
        metadata = replace(metadata, span=span)
    return Reply(metadata=metadata, status=status, code=code, data=data, stack=stack)


def _not_started(metadata: TaskMetadata) -> Result:
    return error_result(408, f"{metadata.topic} was not started in time")


def _is_repeat(delivery: Delivery) -> bool:
    return delivery.count > 1 or RESUMED in delivery.headers
