"""The worker pool: which task gets a slot, and when to ask the server for more.

A queue with a backlog is granted free slots by its priority's weight, and pulls exactly that many.
An idle queue keeps one small pull open, so it may bring a task that finds no slot. Such a task is
declined after a moment, and goes to another worker.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mesh.core.turn import Message
from mesh.errors import Restart, ServerError
from mesh.jsondata import Object
from mesh.runtime.backend import Backend
from mesh.runtime.lanes import SLOW_SECONDS, Lane, Shares, Topic, Work
from mesh.runtime.options import ServeOptions
from mesh.runtime.runner import Runner
from mesh.runtime.supervisor import Background
from mesh.runtime.workers import Workers
from mesh.transport.port import KEEP_ALIVE_SECONDS, Delivery

logger = logging.getLogger("mesh")

_PULL_SECONDS = 5.0
_GRACE_SECONDS = 0.1
_LOCAL_GRACE_SECONDS = 0.5
_BRIEF_OVERBOOKING = 10
_BRIEF_PULL = 32


class Pool:
    def __init__(self, backend: Backend, workers: Workers, options: ServeOptions) -> None:
        self._backend, self._transport, self._options = backend, backend.transport, options
        self._loop = asyncio.get_running_loop()
        self.capacity = options.max_concurrent_tasks - options.reserved_call_tasks
        self.topics = {
            name: Topic(handler, min(handler.limit or self.capacity, self.capacity))
            for name, handler in workers.handlers.items()
        }
        self.background = Background()
        self.runner = Runner(backend, workers, options, self.dispatch)
        self.running: dict[Work, None] = {}
        self.calls = 0
        self.declined = 0
        self.available = False
        self.on_restart: Callable[[Restart], None] = lambda error: None
        self._taking = True
        self._used = 0
        self._claims = 0
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._held: dict[int, Work] = {}
        # Ordered sets of the lanes that have ready tasks, have a backlog, and wait to pull.
        self._ready: dict[Lane, None] = {}
        self._backlogged: dict[Lane, None] = {}
        self._asleep: dict[Lane, None] = {}
        self._starts, self._grants = (Shares(options.priority_weights) for _ in range(2))
        self._sweep: asyncio.TimerHandle | None = None
        self._idle = asyncio.Event()
        self._last_end = 0.0

    async def start(self) -> None:
        layout = self._backend.layout
        for name in self.topics:
            for priority in self._backend.catalog.record["priorities"]:
                # The lane's own loop reports a failure, and tries again.
                with suppress(ServerError):
                    await self._transport.create_consumer(layout.task_consumer(priority, name))
        self._backend.catalog.watchers.append(self._on_catalog)
        self._on_catalog()
        self.background.keep("the workers' keep-alive", self._keep_alive)
        self.background.keep("the watch for interrupts", partial(self.runner.watch, self.running))

    def _on_catalog(self) -> None:
        for name in self.topics:
            for priority in self._backend.catalog.record["priorities"]:
                self._lane(name, priority)
        self.dispatch()

    def _lane(self, name: str, priority: str) -> Lane:
        lane = self._lanes.get((name, priority))
        if lane is None:
            lane = self._lanes[name, priority] = Lane(self.topics[name], priority)
            self.background.keep(f"the worker of {name}", partial(self._pull, lane))
        return lane

    # The shortcut

    def claim(self, name: str) -> bool:
        """Set a slot aside for a task that is being recorded. `unclaim` must follow."""
        topic = self.topics.get(name)
        if topic is None or not self.available or not self._taking:
            return False
        if self._backend.catalog.throttle(name) or (topic.seconds or 0) > SLOW_SECONDS:
            return False
        # Brief tasks turn slots over faster than a record is written, so they may queue for one.
        turning = (
            len(self.running) < self.capacity or self._last_end > self._loop.time() - _GRACE_SECONDS
        )
        scale = _BRIEF_OVERBOOKING if topic.is_brief and turning else 1
        claims = topic.claims + topic.used
        if self._used + self._claims >= self.capacity * scale or claims >= topic.limit * scale:
            return False
        topic.claims += 1
        self._claims += 1
        return True

    def unclaim(self, name: str) -> None:
        self.topics[name].claims -= 1
        self._claims -= 1

    def submit_local(
        self,
        priority: str,
        envelope: Object,
        trace: dict[str, str] | None,
        answer: Callable[[Message | None], None],
    ) -> None:
        lane = self._lane(envelope["metadata"]["topic"], priority)
        self._use(lane.topic, 1)
        self._admit(Work(lane, self._loop.time(), None, envelope, trace, answer))

    # Slots

    def _use(self, topic: Topic, slots: int) -> None:
        self._used += slots
        topic.used += slots

    def _is_open(self, topic: Topic) -> bool:
        throttle = self._backend.catalog.throttle(topic.handler.topic)
        return self.available and self._taking and not (throttle and throttle.get("paused"))

    def _can_start(self, topic: Topic) -> bool:
        running = len(self.running)
        return (
            running < self.capacity
            and running + self.calls < self._options.max_concurrent_tasks
            and topic.running < topic.limit
            and not topic.gated
        )

    def _admit(self, work: Work) -> None:
        lane = work.lane
        if not self._is_open(lane.topic):
            self._give_back(work)
        elif not self._ready and self._can_start(lane.topic):
            self._start(work)
        else:
            lane.ready.append(work)
            self._ready[lane] = None
            self._start_ready()
            if self._ready and self._sweep is None:
                self._sweep = self._loop.call_later(_GRACE_SECONDS, self._decline_overdue)

    def _start_ready(self) -> None:
        while self._ready and len(self.running) < self.capacity:
            lane = self._starts.pick(
                each
                for each in self._ready
                if self._can_start(each.topic) and self._is_open(each.topic)
            )
            if lane is None:
                return
            work = lane.ready.popleft()
            if not lane.ready:
                del self._ready[lane]
            self._start(work)

    def dispatch(self) -> None:
        """Give out whatever slots are free: to ready tasks, then to backlogs, then to watchers."""
        if self._ready:
            self._start_ready()
        while self._backlogged and self._used < self.capacity:
            lane = self._grants.pick(filter(self._wants_credit, self._backlogged))
            if lane is None:
                break
            lane.credit += 1
            self._use(lane.topic, 1)
        for lane in self._asleep:
            if self._pull_size(lane):
                lane.wake.set()

    def _wants_credit(self, lane: Lane) -> bool:
        topic = lane.topic
        if (
            self._backend.catalog.throttle(topic.handler.topic)
            and topic.used > topic.running - topic.gated
        ):
            return False
        return (
            lane.backlog > lane.credit + lane.pulling
            and topic.used < topic.limit
            and self._is_open(topic)
        )

    def _start(self, work: Work) -> None:
        topic = work.lane.topic
        self.running[work] = None
        topic.running += 1
        if self._backend.catalog.throttle(topic.handler.topic):
            topic.gated += 1
            work.gated = True
        work.runner = self._loop.create_task(self.runner.run(work))
        work.runner.add_done_callback(partial(self._on_end, work))

    def _on_end(self, work: Work, runner: asyncio.Task[None]) -> None:
        del self.running[work]
        topic = work.lane.topic
        topic.running -= 1
        topic.gated -= work.gated
        self._last_end = self._loop.time()
        error = None if runner.cancelled() else runner.exception()
        if runner.cancelled() or error is not None:
            if isinstance(error, Restart):
                self.on_restart(error)
            elif error is not None:
                logger.error("a task of %s was handed back", topic.handler.topic, exc_info=error)
            self._give_back(work, 0 if error is None else 1)
        else:
            self._forget(work)
        if not self.running:
            self._idle.set()
        self.dispatch()

    def _forget(self, work: Work) -> None:
        self._use(work.lane.topic, -1)
        if work.delivery is not None:
            del self._held[work.delivery.sequence]

    def _give_back(self, work: Work, delay_seconds: float = 0) -> None:
        self._forget(work)
        if work.delivery is not None:
            self._transport.release(work.delivery, delay_seconds)
            self._set_backlog(work.lane, work.lane.backlog + 1)
        elif work.answer is not None:
            work.answer(None)

    def _decline_overdue(self) -> None:
        now = self._loop.time()
        for lane in list(self._ready):
            prefetch = self._options.prefetch if self._is_open(lane.topic) else 0
            waiting, lane.ready = lane.ready, type(lane.ready)()
            for work in waiting:
                grace = _GRACE_SECONDS if work.delivery else _LOCAL_GRACE_SECONDS
                prefetched = work.delivery is not None and len(lane.ready) < prefetch
                if self._is_open(lane.topic) and (prefetched or now < work.arrived + grace):
                    lane.ready.append(work)
                else:
                    self.declined += 1
                    self._give_back(work)
            if not lane.ready:
                del self._ready[lane]
        if self._sweep is not None:
            self._sweep.cancel()
        self._sweep = (
            self._loop.call_later(_GRACE_SECONDS, self._decline_overdue) if self._ready else None
        )
        self.dispatch()

    # The server's queues

    def _set_backlog(self, lane: Lane, backlog: int) -> None:
        lane.backlog = backlog
        if backlog:
            self._backlogged[lane] = None
        else:
            self._backlogged.pop(lane, None)

    def _pull_size(self, lane: Lane) -> int:
        topic = lane.topic
        if not self._is_open(topic):
            return 0
        limited = self._backend.catalog.throttle(topic.handler.topic)
        spare = 0 if limited else max(self._options.prefetch - len(lane.ready), 0)
        if lane.backlog or lane.credit:
            return lane.credit + spare
        if not self._can_start(topic) or lane.ready:
            return spare
        room = min(self.capacity - self._used, topic.limit - topic.used, _BRIEF_PULL)
        return max(room, 1) if topic.is_brief and not limited else 1

    async def _pull(self, lane: Lane) -> None:
        backend = self._backend
        spec = backend.layout.task_consumer(lane.priority, lane.topic.handler.topic)
        if lane.puller is None:
            lane.puller = await self._transport.puller(
                spec.stream, spec.name, partial(self._receive, lane)
            )
        while self._taking:
            count = self._pull_size(lane)
            if not count:
                self._use(lane.topic, -lane.credit)
                lane.credit = 0
                self._asleep[lane] = None
                lane.wake.clear()
                await lane.wake.wait()
                del self._asleep[lane]
                continue
            waits = not (lane.backlog or lane.credit)
            lane.pulling, lane.credit, expected = lane.credit, 0, lane.received + count
            error = None
            try:
                await lane.puller.pull(count, _PULL_SECONDS if waits else 0)
            except ServerError as failure:
                error = failure
            self._use(lane.topic, -lane.pulling)
            lane.pulling = 0
            if lane.received < expected:
                self._set_backlog(lane, 0)
            self.dispatch()
            if error is not None:
                repair = partial(self._transport.create_consumer, spec)
                await backend.retries.again(
                    f"take tasks of {spec.subject}", repair, error, pause=0.25
                )

    def _receive(self, lane: Lane, delivery: Delivery) -> None:
        if held := self._held.get(delivery.sequence):
            held.delivery = delivery
            return
        lane.received += 1
        self._set_backlog(lane, delivery.backlog)
        if lane.pulling:
            lane.pulling -= 1
        else:
            self._use(lane.topic, 1)
        work = self._held[delivery.sequence] = Work(lane, self._loop.time(), delivery)
        self._admit(work)

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            recent = self._loop.time() - KEEP_ALIVE_SECONDS / 2
            for work in self._held.values():
                if work.arrived < recent and work.delivery is not None:
                    self._transport.keep_alive(work.delivery)

    # Going up and down

    def open(self, resource: object) -> None:
        self.runner.resource, self.available = resource, True
        self.dispatch()

    async def close(self, drain_seconds: float, reply_seconds: float) -> None:
        """Let handlers finish for a time, then cancel the rest and hand their tasks back."""
        self.available = False
        self._decline_overdue()
        await self._wait_until_idle(drain_seconds)
        for work in self.running:
            if work.runner is not None and not work.replying:
                work.runner.cancel()
        await self._wait_until_idle(reply_seconds)

    async def _wait_until_idle(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.running:
                    self._idle.clear()
                    await self._idle.wait()

    async def stop_taking(self) -> None:
        self._taking = False
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
        self._decline_overdue()
        await asyncio.gather(*(lane.puller.close() for lane in self._lanes.values() if lane.puller))

    async def finish(self) -> None:
        for work in self.running:
            if work.runner is not None:
                work.runner.cancel()
        await self._wait_until_idle(_GRACE_SECONDS)
        await self.background.cancel()
        self.runner.close()
