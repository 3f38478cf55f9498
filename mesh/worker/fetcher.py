"""The task fetcher: it pulls tasks from the server, and keeps them alive while they are held.

Each task queue has a loop, which is always doing one of three things:

- Pulling its backlog. The pool has set slots aside (`TaskQueue.fetching`), and the loop asks for
  that many tasks, plus the prefetch. Each delivery uses up one slot, and the rest are freed.
- Long polling, when it knows of no backlog. No slot is set aside for a pull that may take seconds,
  so the task that it brings may find none. Every delivery says how long the backlog is.
- Sleeping, when there is no room for a task. `Pool.dispatch` wakes it.

The server gives a task to another worker unless it hears keep-alives. They are sent from delivery
until the task is acknowledged (`forget`) or handed back (`hand_back`), and each extends the task's
lease. A task whose lease has expired is dropped without a word: to hand it back would take it from
under the worker that has it now.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mesh.errors import ServerError
from mesh.store.backend import Backend
from mesh.store.retries import jittered
from mesh.store.timed_tasks import TIMED, say_not_started
from mesh.transport import parts
from mesh.transport.port import ACK_WAIT_SECONDS, KEEP_ALIVE_SECONDS, PULL_BYTES, Delivery, Puller
from mesh.worker.capacity import Capacity
from mesh.worker.heartbeat import Heartbeat
from mesh.worker.lease import Lease, Leases
from mesh.worker.queues import FetchedTask, TaskQueue

_LONG_POLL_SECONDS = 5.0
_MAX_FAST_POLL_TASKS = 32
_RETRY_SECONDS = 0.25
_LEASE_SECONDS = ACK_WAIT_SECONDS - KEEP_ALIVE_SECONDS
"""The rest is for the watchdog's first keep-alive, should the task stall its process at once."""


class TaskFetcher:
    def __init__(
        self,
        backend: Backend,
        capacity: Capacity,
        heartbeat: Heartbeat,
        leases: Leases,
        prefetch: int,
        admit: Callable[[FetchedTask, bool], None],
        dispatch: Callable[[], None],
    ) -> None:
        self._backend, self._transport, self._capacity = backend, backend.transport, capacity
        self._prefetch, self._admit, self._dispatch = prefetch, admit, dispatch
        self._heartbeat, self._leases, self._now = heartbeat, leases, heartbeat.now
        self._held: dict[int, FetchedTask] = {}
        self.sleeping: dict[TaskQueue, None] = {}

    def allow_polls(self) -> None:
        """Let sleeping queues poll, even if a busy queue now takes the free slot. Otherwise a
        flood on one queue would keep the others from ever learning that they have a backlog."""
        for queue in self.sleeping:
            if not queue.backlog and self._capacity.has_slot_for(queue.topic):
                queue.poll_due = True

    def wake(self) -> None:
        for queue in self.sleeping:
            if self._pull_size(queue):
                queue.wake.set()

    def forget(self, held: FetchedTask) -> None:
        del self._held[held.delivery.sequence]
        held.lease.release()

    def hand_back(self, held: FetchedTask, delay_seconds: float) -> None:
        if not held.lease.has_expired:
            say_not_started(self._backend, held.delivery, "returned")
            self._transport.hand_back(held.delivery, delay_seconds)
        self.forget(held)
        self._capacity.set_backlog(held.queue, held.queue.backlog + 1)

    def free_unused_slots(self, queue: TaskQueue) -> None:
        """Those that were set aside for a pull which has not begun."""
        if queue.fetching > queue.pulling:
            self._capacity.add_fetching(queue, queue.pulling - queue.fetching)
            self._dispatch()

    def _pull_size(self, queue: TaskQueue) -> int:
        capacity, topic = self._capacity, queue.topic
        if not capacity.accepts(topic):
            return 0
        throttle = capacity.throttle(topic.name)
        prefetch = min(self._prefetch, PULL_BYTES // (topic.task_bytes or 1))
        prefetch = 0 if throttle else max(prefetch - len(queue.buffer), 0)
        if queue.backlog or queue.fetching:
            return queue.fetching + prefetch
        holds_one = queue.buffer and isinstance(queue.buffer[-1], FetchedTask)
        if holds_one or not (queue.poll_due or capacity.has_slot_for(topic)):
            return prefetch
        fit = capacity.tasks_that_fit(topic, topic.task_bytes)
        free = min(capacity.free_slots, topic.free_slots, fit, _MAX_FAST_POLL_TASKS)
        return max(free, 1) if topic.is_fast and not throttle else 1

    async def fetch(self, queue: TaskQueue) -> None:
        spec = self._backend.layout.task_consumer(queue.priority, queue.topic.name)
        if queue.puller is None:
            receive = partial(self._receive, queue)
            queue.puller = await self._transport.puller(spec.stream, spec.name, receive)
        while True:
            # The tasks of the last pull start first. One may stall the process, and a pull that
            # was asked for before that would bring tasks which look too old to start.
            await asyncio.sleep(0)
            if self._capacity.is_stopping:
                return
            if not (count := self._pull_size(queue)):
                await self._sleep(queue)
                continue
            try:
                await self._pull(queue, queue.puller, count)
            except ServerError as error:
                queue.is_blocked = True
                self.free_unused_slots(queue)
                repair = partial(self._transport.create_consumer, spec)
                what = f"take tasks of {spec.subject}"
                await self._backend.retries.again(what, repair, error, pause=_RETRY_SECONDS)
                queue.is_blocked = False
            self._dispatch()

    async def _sleep(self, queue: TaskQueue) -> None:
        self.free_unused_slots(queue)
        self.sleeping[queue] = None
        queue.wake.clear()
        await queue.wake.wait()
        del self.sleeping[queue]

    async def _pull(self, queue: TaskQueue, puller: Puller, count: int) -> None:
        queue.is_blocked, queue.poll_due = not (queue.backlog or queue.fetching), False
        queue.pulling, expected = queue.fetching, queue.received + count
        queue.pulled_at = self._now()
        try:
            await puller.pull(count, _LONG_POLL_SECONDS if queue.is_blocked else 0)
        finally:
            unused, queue.pulling, queue.is_blocked = queue.pulling, 0, False
            self._capacity.add_fetching(queue, -unused)
            if queue.received < expected:
                self._capacity.set_backlog(queue, 0)
                self._dispatch()
        if queue.received < expected and not self._heartbeat.is_steady_since(queue.pulled_at):
            await self._read_late_deliveries(queue)

    async def _read_late_deliveries(self, queue: TaskQueue) -> None:
        """A pull may time out in a stall, with deliveries that would pass for the next one's."""
        queue.is_blocked = True
        self.free_unused_slots(queue)
        while not self._capacity.is_stopping:
            with suppress(ServerError):
                await self._transport.flush()
                break
            await asyncio.sleep(jittered(_RETRY_SECONDS))
        queue.is_blocked = False

    def _receive(self, queue: TaskQueue, delivery: Delivery) -> None:
        now = self._now()
        # In a stall, it may have lain in the socket ever since it was asked for.
        delivered = now if self._heartbeat.is_steady_since(queue.pulled_at) else queue.pulled_at
        if held := self._held.get(delivery.sequence):
            held.delivery = delivery
            held.lease.extend(delivered + _LEASE_SECONDS)
            return
        queue.received += 1
        self._capacity.set_backlog(queue, delivery.backlog)
        if had_turn := queue.pulling > 0:
            queue.pulling -= 1
            self._capacity.add_fetching(queue, -1)
        lease = Lease(self._leases, delivered + _LEASE_SECONDS, delivery.receipt, None)
        held = self._held[delivery.sequence] = FetchedTask(queue, now, lease, delivery)
        held.size = parts.size(delivery)
        self._capacity.expect_bytes(queue.topic, held.size)
        self._admit(held, had_turn)

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            now = self._now()
            due = [
                held
                for held in self._held.values()
                if held.arrived < now - KEEP_ALIVE_SECONDS / 2 and not held.lease.has_expired
            ]
            for held in due:
                self._transport.keep_alive(delivery := held.delivery)
                # A job assumes that a task with a timeout starts as soon as it is delivered.
                if TIMED in delivery.headers and not (held.has_started or held.is_replying):
                    held.reported_waiting = True
                    say_not_started(self._backend, delivery, "waiting")
            # They leave the process when the loop turns, and a stall may come first.
            await asyncio.sleep(0)
            for held in due:
                if not held.lease.has_expired:
                    held.lease.extend(now + _LEASE_SECONDS)
