"""The worker pool: it decides which task gets a slot, the room for one running handler.

A slot is free, or used by a running task or call, or set aside for a task that is being fetched.
A handler that waits for a job lends its slot out (see `lending`). `Capacity` counts all this, for
the process and for each topic, since both have a limit. The life of one task:

1. It arrives, from the server (`TaskFetcher`) or straight from a router (`run`, `RemoteRouters`).
2. `admit` starts it if a slot is free and no other queue is waiting. Otherwise it is buffered.
3. `dispatch` runs whenever a slot may have come free. It picks a queue by its priority's weight,
   and starts a buffered task or sets the slot aside for one from the backlog on the server.
4. A task that stays buffered for a moment is declined: handed back, for another worker to take.
5. A started task waits for its topic's rate limit, if any. `Runner` then runs it and replies.
6. `_begin_reply` or `_on_end` frees the slot. A task that was cancelled, that mesh failed to run,
   or whose `lease` has expired in a stall, is handed back.
"""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from mesh.core.job.tasks import SHORT_SECONDS, SLOW_SECONDS, ReadyTask, TaskAnswers
from mesh.errors import Restart, ServerError
from mesh.store.backend import Backend
from mesh.store.retries import jittered
from mesh.supervisor import Background
from mesh.worker.capacity import Capacity, PriorityScheduler
from mesh.worker.execution import Execution
from mesh.worker.fetcher import TaskFetcher
from mesh.worker.handed import HandedTasks
from mesh.worker.heartbeat import Heartbeat
from mesh.worker.interrupts import watch_for_interrupts
from mesh.worker.lease import Lease, LeaseExpired, Leases
from mesh.worker.lending import Lender, Slot, current_slot
from mesh.worker.options import ServeOptions
from mesh.worker.queues import FetchedTask, HeldTask, LocalTask, TaskQueue, Topic
from mesh.worker.rate_limit import wait_for_turn
from mesh.worker.remote_routers import RemoteRouters
from mesh.worker.runner import Runner
from mesh.worker.workers import Workers

logger = logging.getLogger("mesh")

_GRACE_SECONDS = 0.1
_LOCAL_GRACE_SECONDS = 0.5
_LOCAL_LEASE_SECONDS = 2.0
"""After that, a router that has taken the task's message over may soon give up on this process."""
_STEADY_SECONDS = 3.0
"""For this long after a stall, the router may hold messages that have gone to others too."""
_MAX_WAITING_PER_SLOT = 9
_RETRY_SECONDS = 1.5


class Pool:
    def __init__(
        self,
        backend: Backend,
        workers: Workers,
        options: ServeOptions,
        on_restart: Callable[[Restart], None],
    ) -> None:
        self._backend, self._prefetch, self.on_restart = backend, options.prefetch, on_restart
        self._loop = asyncio.get_running_loop()
        self.heartbeat = heartbeat = Heartbeat()
        self.leases, self._now = Leases(heartbeat), heartbeat.now
        self.capacity = capacity = Capacity(backend.catalog, backend.gate, options)
        self.topics: dict[str, Topic] = {}
        for name, handler in workers.handlers.items():
            limit = min(handler.limit or capacity.task_slots, capacity.task_slots)
            self.topics[name] = Topic(name, backend.layout.call(name), handler, limit)
        self.lender = Lender(capacity, self.topics.values(), self.dispatch)
        # A task may be started from within another's handler, and must not inherit its context.
        self._context = contextvars.copy_context()
        self.background = Background()
        self.execution = Execution(workers.middlewares, self._is_loop_closing)
        self.runner = Runner(backend, self.execution, self._begin_reply, self._now)
        self.handed = HandedTasks(backend, heartbeat, self._held)
        self.number = self.handed.number
        self.remote = RemoteRouters(
            backend, self, self.topics, self.handed, self.background, self._now
        )
        self.declined = 0
        self._fetcher = TaskFetcher(
            backend, capacity, heartbeat, self.leases, self._prefetch, self.admit, self.dispatch
        )
        self._queues: dict[tuple[str, str], TaskQueue] = {}
        self._scheduler = PriorityScheduler(options.priority_weights)
        self._decline_timer: asyncio.TimerHandle | None = None
        self._keep_alive: asyncio.Task[None] | None = None
        self._last_start = 0.0

    async def start(self) -> None:
        backend, keep = self._backend, self.background.keep
        keep("the workers' heartbeat", self.heartbeat.run)
        for name in self.topics:
            for priority in backend.catalog.record.priorities:
                spec = backend.layout.task_consumer(priority, name)
                # The fetcher reports a failure, and tries again.
                with suppress(ServerError):
                    await backend.transport.create_consumer(spec)
        backend.catalog.watchers.append(self._on_catalog)
        self.capacity.gate.on_open.append(self.dispatch)
        self._on_catalog()
        self._keep_alive = keep("the workers' keep-alive", self._fetcher.keep_alive)
        watch = partial(watch_for_interrupts, backend, self.capacity.started, self._now)
        keep("the watch for interrupts", watch)
        keep("the answers about handed tasks", self.handed.listen)
        if backend.hands_over:
            keep("the watch for handed tasks", self.remote.listen)

    def _held(self) -> Iterator[HeldTask]:
        yield from self.capacity.started
        yield from self.remote.answered
        for queue in self.capacity.queues_with_tasks:
            yield from queue.buffer

    def _is_loop_closing(self) -> bool:
        """A loop that shuts down cancels every task, so one of mesh's own serves as the sign."""
        return bool(self._keep_alive and self._keep_alive.cancelling())

    def _on_catalog(self) -> None:
        for name in self.topics:
            for priority in self._backend.catalog.record.priorities:
                self._queue(name, priority)
        self.dispatch()

    def _queue(self, name: str, priority: str) -> TaskQueue:
        queue = self._queues.get((name, priority))
        if queue is None:
            queue = self._queues[name, priority] = TaskQueue(self.topics[name], priority)
            self.background.keep(f"the worker of {name}", partial(self._fetcher.fetch, queue))
        return queue

    # Tasks straight from a router. This process's own knows the pool as a `TaskReceiver`.

    def room_for(self, name: str, may_wait: bool) -> int:
        """How many more tasks of a topic may be handed over, to start at once or after a wait."""
        capacity, topic = self.capacity, self.topics.get(name)
        if topic is None or not capacity.lifespan_is_up or capacity.is_stopping:
            return 0
        is_slow = (topic.seconds or 0) > SLOW_SECONDS
        if is_slow or capacity.gate.is_closed or capacity.throttle(name):
            return 0
        if not self.heartbeat.is_steady_since((now := self._now()) - _STEADY_SECONDS):
            return 0
        free = capacity.free_slots
        in_all = free - capacity.unstarted
        in_topic = topic.free_slots - topic.unstarted
        if topic.seconds is None or (free <= 0 and self._last_start < now - SHORT_SECONDS):
            return min(in_all, in_topic)
        if topic.is_fast:
            # They end sooner than a record is written, so several may be promised one slot.
            in_all += capacity.task_slots * _MAX_WAITING_PER_SLOT
            in_topic += topic.limit * _MAX_WAITING_PER_SLOT
        elif may_wait and topic.is_short:
            per_slot = min(SHORT_SECONDS / topic.seconds, _MAX_WAITING_PER_SLOT)
            in_all += int(capacity.slots_for_short_tasks * per_slot)
            in_topic += int(topic.limit * per_slot)
        return min(in_all, in_topic)

    def reserve(self, name: str, may_wait: bool) -> bool:
        """Promise room to a task while the router records it. If true, `unreserve` must follow."""
        if has_room := self.room_for(name, may_wait) > 0:
            self.capacity.add_unstarted(self.topics[name], 1)
        return has_room

    def unreserve(self, name: str) -> None:
        self.capacity.add_unstarted(self.topics[name], -1)

    def run(self, task: ReadyTask, answers: TaskAnswers) -> None:
        self.admit(self.hold(task, answers, self._now() + _LOCAL_LEASE_SECONDS))

    def hold(self, task: ReadyTask, answers: TaskAnswers, expires: float) -> LocalTask:
        metadata = task.envelope.metadata
        queue, lease = (
            self._queue(metadata.topic, task.priority),
            Lease(self.leases, expires, "", metadata),
        )
        return LocalTask(queue, self._now(), lease, task, answers)

    def typical_seconds(self, name: str) -> float | None:
        return self.topics[name].seconds if name in self.topics else None

    # The life of a task

    def admit(self, held: HeldTask, had_turn: bool = False) -> None:
        """With `had_turn`, a slot was set aside for this task, so it goes before other queues."""
        capacity, topic = self.capacity, held.queue.topic
        is_next = had_turn or not capacity.queues_with_tasks
        if not capacity.accepts(topic):
            self._hand_back(held)
            self.dispatch()
        elif is_next and capacity.has_slot_for(topic, held.size):
            self._start(held)
        else:
            capacity.buffer(held)
            if capacity.free_slots > 0:
                self.dispatch()
            self._decline_later(held.queue)

    def dispatch(self) -> None:
        """Give out whatever slots are free."""
        capacity, fetcher = self.capacity, self._fetcher
        if self.lender.resuming:
            self.lender.resume_those_with_slots()
        if fetcher.sleeping:
            fetcher.allow_polls()
        while capacity.queues_with_tasks and capacity.free_slots > 0:
            queue = self._scheduler.pick(filter(capacity.can_use_slot, capacity.queues_with_tasks))
            if queue is None:
                break
            if queue.choose_buffer(capacity.may_fetch(queue)):
                capacity.unbuffer(held := queue.buffer[0])
                self._start(held)
            else:
                capacity.add_fetching(queue, 1)
        if fetcher.sleeping:
            fetcher.wake()

    def _start(self, held: HeldTask) -> None:
        self.capacity.start_task(held)
        self._last_start = self._now()
        slot, context = Slot(self.lender, held.queue.topic, is_call=False), self._context.copy()
        context.run(current_slot.set, slot)
        run = self._run_throttled(held, slot) if held.is_throttled else self.runner.run(held, slot)
        held.runner = self._loop.create_task(run, context=context)
        held.runner.add_done_callback(partial(self._on_end, held, slot), context=self._context)

    async def _run_throttled(self, held: HeldTask, slot: Slot) -> None:
        await wait_for_turn(self._backend, held.queue.topic.name)
        self.capacity.unthrottle(held)
        self.dispatch()
        await self.runner.run(held, slot)

    def _begin_reply(self, held: FetchedTask, slot: Slot) -> None:
        if not held.is_replying:
            self.lender.end(slot)
            self.capacity.begin_reply(held)
            self.dispatch()

    def _on_end(self, held: HeldTask, slot: Slot, runner: asyncio.Task[None]) -> None:
        slot.entry.leave()
        self.lender.end(slot)
        self.capacity.end_task(held)
        if runner.cancelled() or isinstance(runner.exception(), LeaseExpired):
            self._hand_back(held)
        elif isinstance(error := runner.exception(), Restart):
            self.on_restart(error)
            self._hand_back(held)
        elif error is not None:
            logger.error("a task of %s was handed back", held.queue.topic.name, exc_info=error)
            self._hand_back(held, delay_seconds=jittered(_RETRY_SECONDS))
        elif isinstance(held, FetchedTask):
            self._fetcher.forget(held)
        elif not held.is_remote:
            self.handed.note_answered(held)
        self.dispatch()

    def _hand_back(self, held: HeldTask, delay_seconds: float = 0) -> None:
        if isinstance(held, FetchedTask):
            self._fetcher.hand_back(held, delay_seconds)
        else:
            held.lease.release()
            held.answers.hand_back(may_have_started=held.runner is not None)

    def _decline_later(self, queue: TaskQueue) -> None:
        if queue.buffer and self._decline_timer is None:
            self._decline_timer = self._loop.call_later(_GRACE_SECONDS, self._decline_overdue)

    def _decline_overdue(self) -> None:
        if self._decline_timer is not None:
            self._decline_timer.cancel()
            self._decline_timer = None
        for queue in list(self.capacity.queues_with_tasks):
            now, accepts, kept = self._now(), self.capacity.accepts(queue.topic), 0
            for held in list(queue.buffer):
                is_fetched = isinstance(held, FetchedTask)
                due = held.arrived + (_GRACE_SECONDS if is_fetched else _LOCAL_GRACE_SECONDS)
                may_stay = now < due or (is_fetched and kept < self._prefetch)
                if accepts and may_stay and not held.lease.has_expired:
                    kept += 1
                else:
                    self.declined += accepts
                    self.capacity.unbuffer(held)
                    self._hand_back(held)
            self._decline_later(queue)
        self.dispatch()

    # Opening and closing, with the lifespan; then stopping for good

    def open(self, resource: object) -> None:
        self.execution.resource, self.capacity.lifespan_is_up = resource, True
        self.dispatch()

    async def close(self, drain_seconds: float, reply_seconds: float) -> None:
        """Let handlers finish for a time, then cancel the rest and hand their tasks back."""
        self.capacity.lifespan_is_up = False
        self._decline_overdue()
        await self._cancel(lambda held: held.is_throttled, drain_seconds)
        await self._cancel(lambda held: not held.is_replying, reply_seconds)

    async def _cancel(self, chosen: Callable[[HeldTask], bool], seconds: float) -> None:
        """Cancel some of the running tasks, and wait a while for all to end."""
        runners = {held.runner: chosen(held) for held in self.capacity.started if held.runner}
        for runner in filter(runners.get, runners):
            self.execution.stop(runner)
        if runners:
            await asyncio.wait(runners, timeout=seconds)

    async def stop_taking(self) -> None:
        self.capacity.is_stopping = True
        self.remote.leave()
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
            self.capacity.gate.on_open.remove(self.dispatch)
        self._decline_overdue()
        for queue in (queues := self._queues.values()):
            self._fetcher.free_unused_slots(queue)
        await asyncio.gather(*(queue.puller.close() for queue in queues if queue.puller))

    async def finish(self, reply_seconds: float) -> None:
        await self._cancel(lambda held: True, _GRACE_SECONDS)
        await self.remote.finish(reply_seconds)
        await self.background.cancel()
        self.execution.close()
        self.runner.chunk_logs.close()
