"""Fetching the pool's tasks from the server, and holding their claims.

A queue with a backlog pulls exactly as many tasks as it was granted slots, plus the prefetch. An
idle queue keeps one small pull open, so it may bring a task that finds no slot.
"""

import asyncio
from collections.abc import Callable
from functools import partial

from mesh.errors import ServerError
from mesh.store.backend import Backend
from mesh.store.timed_tasks import TIMED, say_not_started
from mesh.transport.port import KEEP_ALIVE_SECONDS, Delivery
from mesh.worker.capacity import Books, Lane, Work

_PULL_SECONDS = 5.0
_BRIEF_PULL = 32


class Feeder:
    def __init__(
        self,
        backend: Backend,
        books: Books,
        prefetch: int,
        admit: Callable[[Work, bool], None],
        dispatch: Callable[[], None],
    ) -> None:
        self._backend, self._transport, self._books = backend, backend.transport, books
        self._prefetch, self._admit, self._dispatch = prefetch, admit, dispatch
        self._loop = asyncio.get_running_loop()
        self._held: dict[int, Work] = {}
        self.asleep: dict[Lane, None] = {}

    def offer(self) -> None:
        """Let sleeping lanes look at their queues, though others may take the slot that is free.
        Else a flood would keep them from ever learning that they have a backlog."""
        for lane in self.asleep:
            if not lane.backlog and self._books.has_room(lane.topic):
                lane.may_look = True

    def wake(self) -> None:
        for lane in self.asleep:
            if self._pull_size(lane):
                lane.wake.set()

    def forget(self, delivery: Delivery) -> None:
        del self._held[delivery.sequence]

    def release(self, lane: Lane, delivery: Delivery, delay_seconds: float) -> None:
        self.forget(delivery)
        say_not_started(self._backend, delivery, "returned")
        self._transport.hand_back(delivery, delay_seconds)
        lane.backlog += 1
        self._books.review(lane)

    def _pull_size(self, lane: Lane) -> int:
        books, topic = self._books, lane.topic
        if not books.is_open(topic):
            return 0
        limited = books.throttle(topic.name)
        spare = 0 if limited else max(self._prefetch - len(lane.ready), 0)
        if lane.backlog or lane.credit:
            return lane.credit + spare
        holds_one = lane.ready and lane.ready[-1].delivery is not None
        if holds_one or not (lane.may_look or books.has_room(topic)):
            return spare
        room = min(books.free, topic.room, _BRIEF_PULL)
        return max(room, 1) if topic.is_brief and not limited else 1

    async def feed(self, lane: Lane) -> None:
        backend = self._backend
        spec = backend.layout.task_consumer(lane.priority, lane.topic.name)
        if lane.puller is None:
            lane.puller = await self._transport.puller(
                spec.stream, spec.name, partial(self._receive, lane)
            )
        while self._books.taking:
            if not (count := self._pull_size(lane)):
                await self._sleep(lane)
                continue
            try:
                await self._pull(lane, count)
            except ServerError as error:
                lane.waiting = True
                self._return_credit(lane)
                repair = partial(self._transport.create_consumer, spec)
                what = f"take tasks of {spec.subject}"
                await backend.retries.again(what, repair, error, pause=0.25)
                lane.waiting = False
            self._dispatch()

    async def _sleep(self, lane: Lane) -> None:
        self._return_credit(lane)
        self.asleep[lane] = None
        lane.wake.clear()
        await lane.wake.wait()
        del self.asleep[lane]

    def _return_credit(self, lane: Lane) -> None:
        if lane.credit:
            self._books.grant(lane.topic, -lane.credit)
            lane.credit = 0
            self._dispatch()

    async def _pull(self, lane: Lane, count: int) -> None:
        assert lane.puller is not None
        lane.waiting, lane.may_look = not (lane.backlog or lane.credit), False
        lane.pulling, lane.credit, expected = lane.credit, 0, lane.received + count
        try:
            await lane.puller.pull(count, _PULL_SECONDS if lane.waiting else 0)
        finally:
            self._books.grant(lane.topic, -lane.pulling)
            lane.pulling, lane.waiting = 0, False
            if lane.received < expected:
                lane.backlog = 0
                self._books.review(lane)
                self._dispatch()

    def _receive(self, lane: Lane, delivery: Delivery) -> None:
        if held := self._held.get(delivery.sequence):
            held.delivery = delivery
            return
        lane.received += 1
        lane.backlog = delivery.backlog
        self._books.review(lane)
        if granted := lane.pulling > 0:
            lane.pulling -= 1
            self._books.grant(lane.topic, -1)
        work = self._held[delivery.sequence] = Work(lane, self._loop.time(), delivery)
        self._admit(work, granted)

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE_SECONDS)
            recent = self._loop.time() - KEEP_ALIVE_SECONDS / 2
            for work in self._held.values():
                if work.arrived < recent and work.delivery is not None:
                    self._transport.keep_alive(work.delivery)
                    if TIMED in work.delivery.headers and not (work.began or work.replying):
                        work.said_waiting = True
                        say_not_started(self._backend, work.delivery, "waiting")
