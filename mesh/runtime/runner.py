"""Seeing one task through: its checks, its handler, its replies and its acknowledgement."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any

import orjson

from mesh.core.job.attempts import wants_task
from mesh.core.job.rows import POISONED
from mesh.core.keys import job_key
from mesh.core.turn import Message
from mesh.errors import InvalidData, MeshError, ServerError
from mesh.jsondata import Object, copy_object
from mesh.limits import MAX_VALUE_BYTES
from mesh.runtime.backend import RESUMED, Backend
from mesh.runtime.dead import bury
from mesh.runtime.execution import Execution, error_reply, plain_data
from mesh.runtime.incoming import ENVELOPE_BYTES, read_task
from mesh.runtime.journals import read_head
from mesh.runtime.lanes import SLOW_SECONDS, Work
from mesh.runtime.options import ServeOptions
from mesh.runtime.strikes import CONDEMNED, SUSPECT_FROM_DELIVERY, Strikes
from mesh.runtime.workers import Task, Workers
from mesh.telemetry import metrics, spans
from mesh.transport import parts
from mesh.transport.port import Conflict, Delivery

_STALE_MS = 1000
_WATCH_SECONDS = 0.25
_MAX_WATCH_SECONDS = 5.0


class Runner:
    def __init__(
        self,
        backend: Backend,
        workers: Workers,
        options: ServeOptions,
        dispatch: Callable[[], None],
    ) -> None:
        self._backend, self._transport, self._dispatch = backend, backend.transport, dispatch
        self._loop = asyncio.get_running_loop()
        self._threads = ThreadPoolExecutor(2 * options.max_concurrent_tasks, "mesh-handler")
        self._strikes = Strikes(backend, backend.layout.tasks)
        self.execution = Execution(workers.middlewares, self._threads)
        self.resource: Any = None
        self.counts: Counter[str] = Counter()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def run(self, work: Work) -> None:
        """If this raises or is cancelled, the task is handed back."""
        if work.gated:
            await self._wait_for_turn(work)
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
                work.envelope = read_task(raw, work.lane.topic.handler.topic)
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
                reply["metadata"] = metadata | {k: v for k, v in extra.items() if v is not None}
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
        else:
            result = await self._attempt(work, work.envelope, send)
        work.replying = True
        await send({"type": "response", **result})

    async def _bury(self, delivery: Delivery, raw: bytes, reason: str) -> None:
        identity = f"task-{delivery.sequence}"
        letter = partial(
            bury, self._backend, identity, delivery.subject, raw, delivery.headers, reason
        )
        await self._backend.retries.forever("store a dead letter", letter)

    async def _attempt(
        self, work: Work, envelope: Object, send: Callable[[Message], Awaitable[None]]
    ) -> Object:
        metadata, topic = envelope["metadata"], work.lane.topic
        deadline = metadata.get("deadline")
        seconds = None if deadline is None else (deadline - self._transport.now_ms()) / 1000
        if seconds is not None and seconds <= 0:
            return error_reply(408, f"{metadata['topic']} was not started within its timeout")

        async def report(data: Any) -> None:
            checked = plain_data(data, f"the progress of {metadata['topic']}")
            if work.task is not None:
                pending = {"status": "pending", "code": 202, "data": checked}
                await send(
                    {
                        "type": "response",
                        "metadata": metadata,
                        "id": self._transport.new_id(),
                        **pending,
                    }
                )

        task = work.task = Task(envelope, self.resource, report)
        began = self._loop.time()
        work.next_check = began + _WATCH_SECONDS
        try:
            result = await self.execution.run(topic.handler, task, metadata, work.trace, seconds)
        except asyncio.CancelledError:
            # The only way to tell a handler in a thread.
            task.interrupted = True
            raise
        finally:
            work.task = None
        topic.took(self._loop.time() - began)
        self.counts["failed" if result["status"] == "error" else "succeeded"] += 1
        return result

    async def _is_wanted(self, metadata: Object) -> bool:
        try:
            head = await read_head(self._backend, job_key(metadata.get("jid") or "-"))
        except MeshError:
            return True
        return wants_task(head, metadata)

    async def watch(self, running: Collection[Work]) -> None:
        """Tell long handlers when their jobs have stopped. Older ones are checked less often."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            now, heads = self._loop.time(), {}
            for work in [each for each in running if each.task and each.next_check <= now]:
                task, age = work.task, now - work.arrived
                if task is None or work.envelope is None or task.interrupted:
                    continue
                if age > SLOW_SECONDS:
                    work.lane.topic.seconds = max(work.lane.topic.seconds or 0, age)
                work.next_check = now + min(age / 10, _MAX_WATCH_SECONDS)
                metadata = work.envelope["metadata"]
                key = job_key(metadata.get("jid") or "-")
                with suppress(MeshError):
                    if key not in heads:
                        heads[key] = await read_head(self._backend, key)
                    overdue = metadata.get("deadline", float("inf")) <= self._transport.now_ms()
                    task.interrupted = overdue or not wants_task(heads[key], metadata)

    async def _wait_for_turn(self, work: Work) -> None:
        """The fleet shares one note per limited topic: when its last task was let through."""
        topic, transport = work.lane.topic, self._transport
        name, layout = topic.handler.topic, self._backend.layout
        while throttle := self._backend.catalog.throttle(name):
            try:
                last = await transport.last(layout.notes, layout.rate(name))
                now = transport.now_ms()
                due = orjson.loads(last.data) + 1000 / throttle.get("rate", 1) if last else now
                if throttle.get("paused") or due > now:
                    await asyncio.sleep(
                        min((due - now) / 1000, _WATCH_SECONDS) if due > now else _WATCH_SECONDS
                    )
                    continue
                # A little lateness is made up for, or the delays would add up.
                passed = orjson.dumps(max(due, now - 20))
                await transport.append(
                    layout.rate(name), passed, expect=last.sequence if last else 0
                )
                break
            except Conflict:
                continue
            except ServerError as error:
                self._backend.retries.note("keep to a rate limit", error)
                await asyncio.sleep(_WATCH_SECONDS)
        topic.gated -= 1
        work.gated = False
        self._dispatch()
