"""The worker pool: which task gets a slot.

Each free slot goes, by its priority's weight, to a queue that has a task ready here or a backlog on
the server. A task that finds no slot is declined after a moment, and goes to another worker.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mesh.core.turn import Message
from mesh.errors import Restart, ServerError
from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.supervisor import Background
from mesh.worker.capacity import SLOW_SECONDS, Books, Lane, Shares, Topic, Work
from mesh.worker.fetcher import Feeder
from mesh.worker.interrupts import watch_for_interrupts
from mesh.worker.lending import Lender, Slot, current_slot
from mesh.worker.options import ServeOptions
from mesh.worker.runner import Runner
from mesh.worker.workers import Workers

logger = logging.getLogger("mesh")

_GRACE_SECONDS = 0.1
_LOCAL_GRACE_SECONDS = 0.5
_BRIEF_OVERBOOKING = 10


class Pool:
    def __init__(self, backend: Backend, workers: Workers, options: ServeOptions) -> None:
        self._backend, self._prefetch = backend, options.prefetch
        self._loop = asyncio.get_running_loop()
        self.books = books = Books(backend.catalog, options)
        self.topics: dict[str, Topic] = {}
        for name, handler in workers.handlers.items():
            limit = min(handler.limit or books.capacity, books.capacity)
            self.topics[name] = Topic(name, backend.layout.call(name), handler, limit)
        self.lender = Lender(books, self.topics.values(), self.dispatch)
        # A task may be started from within another's handler, whose variables are not its own.
        self._context = contextvars.copy_context()
        self.background = Background()
        self.runner = Runner(backend, workers, self.dispatch)
        self.declined = 0
        self.on_restart: Callable[[Restart], None] = lambda error: None
        self._feeder = Feeder(backend, books, options.prefetch, self._admit, self.dispatch)
        self._lanes: dict[tuple[str, str], Lane] = {}
        self._shares = Shares(options.priority_weights)
        self._sweep: asyncio.TimerHandle | None = None
        self._last_start = 0.0

    async def start(self) -> None:
        backend = self._backend
        for name in self.topics:
            for priority in backend.catalog.record["priorities"]:
                spec = backend.layout.task_consumer(priority, name)
                # The lane's own loop reports a failure, and tries again.
                with suppress(ServerError):
                    await backend.transport.create_consumer(spec)
        backend.catalog.watchers.append(self._on_catalog)
        self._on_catalog()
        keep_alive = self.background.keep("the workers' keep-alive", self._feeder.keep_alive)
        self.runner.execution.companion = keep_alive
        watch = partial(watch_for_interrupts, backend, self.books.running)
        self.background.keep("the watch for interrupts", watch)

    def _on_catalog(self) -> None:
        for name in self.topics:
            for priority in self._backend.catalog.record["priorities"]:
                self._lane(name, priority)
        self.dispatch()

    def _lane(self, name: str, priority: str) -> Lane:
        lane = self._lanes.get((name, priority))
        if lane is None:
            lane = self._lanes[name, priority] = Lane(self.topics[name], priority)
            self.background.keep(f"the worker of {name}", partial(self._feeder.feed, lane))
        return lane

    # The shortcut

    def claim(self, name: str) -> bool:
        """Set a slot aside for a task that is being recorded. `unclaim` must follow."""
        books, topic = self.books, self.topics.get(name)
        if topic is None or not books.available or not books.taking:
            return False
        if books.throttle(name) or (topic.seconds or 0) > SLOW_SECONDS:
            return False
        # Brief tasks turn slots over faster than a record is written, so they may queue for one.
        running = len(books.running) - books.lent
        turning = running < books.capacity or self._last_start > self._loop.time() - _GRACE_SECONDS
        scale = _BRIEF_OVERBOOKING if turning and topic.is_brief else 1
        if (
            running + books.granted + books.booked >= books.capacity * scale
            or topic.booked - topic.room >= topic.limit * (scale - 1)
        ):
            return False
        books.book(topic, 1)
        return True

    def unclaim(self, name: str) -> None:
        self.books.book(self.topics[name], -1)

    def submit_local(
        self,
        priority: str,
        envelope: Object,
        trace: dict[str, str] | None,
        answer: Callable[[Message | None], None],
    ) -> None:
        lane = self._lane(envelope["metadata"]["topic"], priority)
        self._admit(Work(lane, self._loop.time(), None, envelope, trace, answer), False)

    # Slots

    def _admit(self, work: Work, granted: bool) -> None:
        """A task that was fetched for a granted slot has had its turn already."""
        books, lane = self.books, work.lane
        if not books.is_open(lane.topic):
            self._give_back(work)
            self.dispatch()
        elif (granted or not books.contenders) and books.has_room(lane.topic):
            self._start(work)
        else:
            lane.ready.append(work)
            books.book(lane.topic, 1)
            books.review(lane)
            if books.free > 0:
                self.dispatch()
            if lane.ready and self._sweep is None:
                self._sweep = self._loop.call_later(_GRACE_SECONDS, self._decline_overdue)

    def dispatch(self) -> None:
        """Give out whatever slots are free."""
        books, feeder = self.books, self._feeder
        if self.lender.returning:
            self.lender.resume_those_with_room()
        if feeder.asleep:
            feeder.offer()
        while books.contenders and books.free > 0:
            lane = self._shares.pick(filter(books.can_use_slot, books.contenders))
            if lane is None:
                break
            if lane.next_is_ready():
                books.book(lane.topic, -1)
                self._start(lane.ready.popleft())
                books.review(lane)
            else:
                lane.credit += 1
                books.grant(lane.topic, 1)
        if feeder.asleep:
            feeder.wake()

    def _start(self, work: Work) -> None:
        topic = work.lane.topic
        self.books.running[work] = None
        self._last_start = self._loop.time()
        topic.running += 1
        if self.books.throttle(topic.name):
            topic.gated += 1
            work.gated = True
        slot, context = Slot(self.lender, topic, is_call=False), self._context.copy()
        context.run(current_slot.set, slot)
        work.runner = self._loop.create_task(self.runner.run(work), context=context)
        work.runner.add_done_callback(partial(self._on_end, work, slot), context=self._context)

    def _on_end(self, work: Work, slot: Slot, runner: asyncio.Task[None]) -> None:
        del self.books.running[work]
        topic = work.lane.topic
        topic.running -= 1
        topic.gated -= work.gated
        self.lender.end(slot)
        if runner.cancelled():
            self._give_back(work)
        elif isinstance(error := runner.exception(), Restart):
            self.on_restart(error)
            self._give_back(work)
        elif error is not None:
            logger.error("a task of %s was handed back", topic.name, exc_info=error)
            self._give_back(work, delay_seconds=1)
        elif work.delivery is not None:
            self._feeder.forget(work.delivery)
        self.dispatch()

    def _give_back(self, work: Work, delay_seconds: float = 0) -> None:
        if work.delivery is not None:
            self._feeder.release(work.lane, work.delivery, delay_seconds)
        elif work.answer is not None:
            work.answer(None)

    def _decline_overdue(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
            self._sweep = None
        for lane in list(self.books.contenders):
            self._decline_in(lane)
            if lane.ready and self._sweep is None:
                self._sweep = self._loop.call_later(_GRACE_SECONDS, self._decline_overdue)
        self.dispatch()

    def _decline_in(self, lane: Lane) -> None:
        now, is_open = self._loop.time(), self.books.is_open(lane.topic)
        waiting, lane.ready = lane.ready, deque()
        for work in waiting:
            grace = _GRACE_SECONDS if work.delivery else _LOCAL_GRACE_SECONDS
            prefetched = work.delivery is not None and len(lane.ready) < self._prefetch
            if is_open and (prefetched or now < work.arrived + grace):
                lane.ready.append(work)
            else:
                self.declined += is_open
                self.books.book(lane.topic, -1)
                self._give_back(work)
        self.books.review(lane)

    # Going up and down

    def open(self, resource: object) -> None:
        self.runner.resource, self.books.available = resource, True
        self.dispatch()

    async def close(self, drain_seconds: float, reply_seconds: float) -> None:
        """Let handlers finish for a time, then cancel the rest and hand their tasks back."""
        self.books.available = False
        self._decline_overdue()
        await self._cancel(lambda work: work.gated, drain_seconds)
        await self._cancel(lambda work: not work.replying, reply_seconds)

    async def _cancel(self, chosen: Callable[[Work], bool], seconds: float) -> None:
        """Cancel some of the running tasks, and wait a while for all to end."""
        runners = {work.runner: chosen(work) for work in self.books.running if work.runner}
        for runner in filter(runners.get, runners):
            self.runner.execution.stop(runner)
        if runners:
            await asyncio.wait(runners, timeout=seconds)

    async def stop_taking(self) -> None:
        self.books.taking = False
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
        self._decline_overdue()
        await asyncio.gather(*(lane.puller.close() for lane in self._lanes.values() if lane.puller))

    async def finish(self) -> None:
        await self._cancel(lambda work: True, _GRACE_SECONDS)
        await self.background.cancel()
        self.runner.execution.close()
