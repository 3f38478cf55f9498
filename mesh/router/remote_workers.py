"""Python workers in other processes, to which tasks are handed as to this process's own.

Workers announce their room, and tasks and answers travel as plain notices. A worker keeps each
answer until it hears that it is recorded, and otherwise sends it through the queue. A task that
gets no answer is detached, and its worker is asked about it; see `local_runs`.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

from msgspec import DecodeError, Raw, json

from mesh.core.format.codec import FORMAT, encode
from mesh.core.format.hand_over import (
    ATTACHED_SECONDS,
    ROOM_SECONDS,
    Answer,
    HandedTask,
    HandOver,
    Room,
    TopicRoom,
)
from mesh.core.job.tasks import SLOW_SECONDS, ReadyTask, TaskAnswers
from mesh.limits import PART_BYTES
from mesh.router.receiver import TaskReceiver
from mesh.store.backend import Backend
from mesh.transport.bundle import Bundle
from mesh.transport.port import Notice

logger = logging.getLogger("mesh")

_MAX_BYTES = 4 * 1024 * 1024
"""Of one worker's unanswered tasks."""
_CONFIRM_SECONDS = 0.1
_FORGET_SECONDS = 2 * ATTACHED_SECONDS
_ROOMS, _ANSWERS = json.Decoder(Room), json.Decoder(Answer)
_NO_ROOM = TopicRoom(0)


@dataclass(slots=True)
class _Handed:
    answers: TaskAnswers
    size: int
    at: float
    heard: int = 0


class RemoteWorker:
    """A `TaskReceiver`."""

    def __init__(self, backend: Backend, router: int, number: int, numbers: Iterator[int]) -> None:
        """`numbers` are for tasks. They outlast this object, as the worker's memory of them may."""
        self._backend, self._router, self.number = backend, router, number
        self._numbers = numbers
        self._loop = asyncio.get_running_loop()
        self.topics: dict[str, TopicRoom] = {}
        self.heard = self._clock = 0.0
        self._is_leaving = False
        self._handed: dict[int, _Handed] = {}
        self._unseen: deque[int] = deque()
        """The tasks that its last `Room` has not taken into account."""
        self._reserved = self._bytes = 0
        self._bundles: dict[str, Bundle] = {}
        self._recorded: list[int] = []
        self._confirming: asyncio.TimerHandle | None = None

    def reserve(self, topic: str, may_wait: bool) -> bool:
        unseen, room = self._reserved + len(self._unseen), self.topics.get(topic, _NO_ROOM)
        tasks = room.with_wait if may_wait else room.tasks
        has_room = unseen < tasks and self._bytes < _MAX_BYTES
        if not has_room or self._is_leaving or self._loop.time() > self.heard + ROOM_SECONDS:
            return False
        self._reserved += 1
        return True

    def unreserve(self, topic: str) -> None:
        self._reserved -= 1

    def typical_seconds(self, topic: str) -> float | None:
        return self.topics.get(topic, _NO_ROOM).seconds

    def run(self, task: ReadyTask, answers: TaskAnswers) -> None:
        topic, number = task.envelope.metadata.topic, next(self._numbers)
        raw = encode(HandedTask(number, *task))
        if self._is_leaving or len(raw) > PART_BYTES or self._bytes > 2 * _MAX_BYTES:
            answers.hand_back(may_have_started=False)
            return
        self._unseen.append(number)
        self._bytes += len(raw)
        self._handed[number] = _Handed(answers, len(raw), self._loop.time())
        if topic not in self._bundles:
            self._bundles[topic] = Bundle(partial(self._send, topic))
        self._bundles[topic].add(raw)

    def _send(self, topic: str, tasks: list[Raw]) -> None:
        recorded, self._recorded = self._recorded, []
        subject = self._backend.layout.hand_over(self.number, topic)
        message = HandOver(self._router, self._clock, tasks, recorded)
        self._backend.transport.notify(subject, encode(message))

    def hear(self, room: Room) -> None:
        self.heard, self._clock = self._loop.time(), room.clock
        received = room.received.get(self._router, 0)
        while self._unseen and self._unseen[0] <= received:
            self._unseen.popleft()
        self.topics |= room.topics
        for raw in room.answers:
            self._take(_ANSWERS.decode(raw))
        if room.is_leaving:
            self._is_leaving = True
            unstarted = self._handed.keys() if room.has_died else self._unseen
            for number in [each for each in unstarted if each in self._handed]:
                self._end(number).answers.hand_back()

    def _take(self, answer: Answer) -> None:
        # After one that was lost, the worker sends them all through the queue, in order.
        if (handed := self._handed.get(answer.task)) is None or answer.index != handed.heard:
            return
        handed.heard += 1
        if answer.reply is None or answer.reply.status != "pending":
            self._end(answer.task)
        if answer.reply is None:
            handed.answers.hand_back(answer.may_have_started)
        else:
            # After progress, the handler waits to hear.
            is_urgent = answer.reply.status == "pending"
            handed.answers.reply(answer.reply, partial(self._on_recorded, answer.number, is_urgent))

    def _end(self, number: int) -> _Handed:
        self._bytes -= (handed := self._handed.pop(number)).size
        return handed

    def _on_recorded(self, number: int, is_urgent: bool) -> None:
        """The worker is told with its next tasks, or else after a moment."""
        self._recorded.append(number)
        if is_urgent:
            self.confirm()
        elif self._confirming is None:
            self._confirming = self._loop.call_later(_CONFIRM_SECONDS, self.confirm)

    def confirm(self) -> None:
        if self._confirming is not None:
            self._confirming.cancel()
        self._confirming = None
        if self._recorded:
            self._send(next(iter(self._bundles)), [])

    def forget_before(self, moment: float) -> None:
        """Those tasks are detached by now."""
        while self._handed and self._handed[oldest := next(iter(self._handed))].at < moment:
            self._end(oldest)
        while self._unseen and self._unseen[0] not in self._handed:
            self._unseen.popleft()


class RemoteWorkers:
    def __init__(self, backend: Backend, own: TaskReceiver) -> None:
        self._backend, self._own = backend, own
        self._number, self._task_numbers = backend.new_process_number(), count(1)
        self._subject = backend.layout.router(self._number)
        self.by_number: dict[int, RemoteWorker] = {}
        self._by_topic: dict[str, deque[RemoteWorker]] = {}

    async def listen(self) -> None:
        transport, loop = self._backend.transport, asyncio.get_running_loop()
        subjects = self._subject, self._backend.layout.routers
        stops = [await transport.listen(each, self._on_room) for each in subjects]
        try:
            while True:
                await asyncio.sleep(ROOM_SECONDS)
                self._forget_before(loop.time() - _FORGET_SECONDS)
        finally:
            for worker in self.by_number.values():
                worker.confirm()
            for stop in stops:
                stop()

    def reserve(self, topic: str, may_wait: bool) -> RemoteWorker | None:
        """The workers of a topic take turns."""
        workers = self._by_topic.get(topic)
        if not workers or self._backend.catalog.throttle(topic):
            return None
        # A handed task that takes long costs more than a queued one, so none is risked.
        if (seconds := self.typical_seconds_anywhere(topic)) is None:
            return None
        for _ in range(len(workers)):
            workers.rotate()
            worker = workers[0]
            may_be_slow = seconds > SLOW_SECONDS and worker.typical_seconds(topic) is None
            if not may_be_slow and worker.reserve(topic, may_wait):
                return worker
        return None

    def typical_seconds_anywhere(self, topic: str) -> float | None:
        """In this process, or else in the first other one where the handler has run."""
        for workers in (self._own, *self._by_topic.get(topic, ())):
            if (seconds := workers.typical_seconds(topic)) is not None:
                return seconds
        return None

    def _on_room(self, notice: Notice) -> None:
        try:
            room = _ROOMS.decode(notice.data)
            if room.format != FORMAT or room.worker == self._own.number:
                return
            if notice.subject == self._subject or self._backend.transport.hears(self._subject):
                self._worker_of(room).hear(room)
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            logger.debug("a message on %s cannot be read: %s", notice.subject, error)

    def _worker_of(self, room: Room) -> RemoteWorker:
        if (worker := self.by_number.get(room.worker)) is None:
            worker = RemoteWorker(self._backend, self._number, room.worker, self._task_numbers)
            self.by_number[room.worker] = worker
        for topic in room.topics:
            if topic not in worker.topics:
                self._by_topic.setdefault(topic, deque()).append(worker)
        return worker

    def _forget_before(self, moment: float) -> None:
        for worker in list(self.by_number.values()):
            worker.forget_before(moment)
            if worker.heard < moment:
                del self.by_number[worker.number]
                for topic in worker.topics:
                    self._by_topic[topic].remove(worker)
