"""Taking tasks straight from routers in other processes; see `mesh.router.remote_workers`.

Each answer is kept until its router says that it is recorded. If that takes long, it goes through
the queue, so a router's death makes no handler run again.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import count, takewhile
from typing import NamedTuple, Protocol

from msgspec import DecodeError, Raw, json

from mesh.core.format.codec import FORMAT, encode
from mesh.core.format.hand_over import (
    ANNOUNCE_SECONDS,
    ATTACHED_SECONDS,
    LEASE_SECONDS,
    ROOM_SECONDS,
    Answer,
    HandedTask,
    HandOver,
    Room,
    TopicRoom,
)
from mesh.core.format.messages import Reply
from mesh.core.job.tasks import ReadyTask, TaskAnswers
from mesh.jsondata import is_surely_small
from mesh.limits import PART_BYTES
from mesh.store.backend import Backend
from mesh.store.forwarding import Forwarder, Sending, when_stored
from mesh.store.timed_tasks import handed_back
from mesh.supervisor import Background
from mesh.transport.bundle import Bundle
from mesh.transport.port import Notice
from mesh.worker.handed import HandedTasks
from mesh.worker.queues import LocalTask

logger = logging.getLogger("mesh")

_CONFIRM_SECONDS = 1.0
_FORGET_SECONDS = 60.0
_MAX_UNCONFIRMED_BYTES = 2 * 1024 * 1024
_LARGE_SECONDS = 10.0
"""For this long after a large result, a topic takes its tasks from the task stream."""
_HAND_OVERS, _TASKS = json.Decoder(HandOver), json.Decoder(HandedTask)


class Slots(Protocol):
    """The pool, as far as it is needed here."""

    def room_for(self, name: str, may_wait: bool) -> int: ...

    def typical_seconds(self, name: str) -> float | None: ...

    def hold(self, task: ReadyTask, answers: TaskAnswers, expires: float) -> LocalTask: ...

    def admit(self, held: LocalTask) -> None: ...


@dataclass(slots=True)
class _Router:
    received: int = 0
    active: float = 0
    bundles: dict[str, Bundle] = field(default_factory=dict)


class _Unconfirmed(NamedTuple):
    task: "_RemoteTask"
    reply: Reply
    size: int
    at: float


class RemoteRouters:
    def __init__(
        self,
        backend: Backend,
        slots: Slots,
        topics: Iterable[str],
        handed: HandedTasks,
        background: Background,
        now: Callable[[], float],
    ) -> None:
        self._backend, self._slots, self._topics = backend, slots, list(topics)
        self.handed, self.now = handed, now
        self.forwarder = Forwarder(backend, background)
        self.is_announced = self._is_leaving = False
        self._routers: dict[int, _Router] = {}
        self._large_until: dict[str, float] = {}
        self._numbers = count()
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        self._unconfirmed_bytes = 0
        self.answered: dict[LocalTask, None] = {}
        """The tasks whose final reply is neither recorded nor stored in the queue yet."""

    async def listen(self) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        subjects = {each: layout.hand_over(self.handed.number, each) for each in self._topics}
        stops = [await transport.listen(each, self._on_hand_over) for each in subjects.values()]
        try:
            while True:
                await asyncio.sleep(ANNOUNCE_SECONDS)
                self._forward_before(self.now() - _CONFIRM_SECONDS)
                long_ago = self.now() - _FORGET_SECONDS
                self._routers = {n: r for n, r in self._routers.items() if r.active > long_ago}
                # The permissions of this process decide which topics it may be handed.
                if transport.hears(layout.worker(self.handed.number)):
                    self._announce([name for name in subjects if transport.hears(subjects[name])])
        finally:
            for stop in stops:
                stop()

    def leave(self) -> None:
        self._is_leaving = True
        if self.is_announced:
            self._announce([])

    async def finish(self, seconds: float) -> None:
        self._forward_before(float("inf"))
        if self.forwarder.unfinished:
            await asyncio.wait(self.forwarder.unfinished, timeout=seconds)

    def _announce(self, topics: list[str]) -> None:
        if topics or self._is_leaving:
            self.is_announced = True
            received = {number: each.received for number, each in self._routers.items()}
            self._send(self._backend.layout.routers, topics, received, [])

    def _send(
        self, subject: str, topics: list[str], received: dict[int, int], answers: list[Raw]
    ) -> None:
        now, rooms = self.now(), {}
        routers = max(sum(each.active > now - ROOM_SECONDS for each in self._routers.values()), 1)
        for topic in topics:
            at_once = with_wait = 0
            if self._large_until.get(topic, now) <= now:
                at_once = self._slots.room_for(topic, may_wait=False) // routers
                with_wait = self._slots.room_for(topic, may_wait=True) // routers
            rooms[topic] = TopicRoom(at_once, with_wait, self._slots.typical_seconds(topic))
        message = Room(
            FORMAT, self.handed.number, now, rooms, received, self._is_leaving, False, answers
        )
        self._backend.transport.notify(subject, encode(message))

    def _on_hand_over(self, notice: Notice) -> None:
        try:
            message = _HAND_OVERS.decode(notice.data)
            tasks = [_TASKS.decode(each) for each in message.tasks]
        except (DecodeError, UnicodeDecodeError, RecursionError) as error:
            logger.debug("a message on %s cannot be read: %s", notice.subject, error)
            return
        for number in message.recorded:
            if number in self._unconfirmed:
                self._drop(number).task.on_recorded(number)
        if not tasks:
            return
        if (router := self._routers.get(message.router)) is None:
            router = self._routers[message.router] = _Router()
        router.active, router.received = self.now(), max(router.received, tasks[-1].number)
        if (topic := tasks[0].envelope.metadata.topic) not in router.bundles:
            router.bundles[topic] = Bundle(partial(self._answer, message.router, router, topic))
        for each in tasks:
            answers = _RemoteTask(self, router.bundles[topic], each.number)
            task = ReadyTask(each.priority, each.envelope, each.trace)
            answers.held = held = self._slots.hold(task, answers, message.clock + LEASE_SECONDS)
            held.is_remote = True
            self._slots.admit(held)

    def _answer(self, number: int, router: _Router, topic: str, answers: list[Raw]) -> None:
        self._send(self._backend.layout.router(number), [topic], {number: router.received}, answers)

    def send_straight(self, task: "_RemoteTask", reply: Reply) -> int | None:
        """Gives the answer's number, or None if it must go through the queue."""
        number = next(self._numbers)
        answer = Answer(task.number, number, task.sent, reply)
        if not is_surely_small(reply.data, PART_BYTES) or len(raw := encode(answer)) > PART_BYTES:
            self._large_until[reply.metadata.topic] = self.now() + _LARGE_SECONDS
            return None
        if self._unconfirmed_bytes > _MAX_UNCONFIRMED_BYTES:
            return None
        task.bundle.add(raw)
        self._unconfirmed[number] = _Unconfirmed(task, reply, len(raw), self.now())
        self._unconfirmed_bytes += len(raw)
        return number

    def take_back(self, number: int) -> Reply:
        return self._drop(number).reply

    def _drop(self, number: int) -> _Unconfirmed:
        self._unconfirmed_bytes -= (answer := self._unconfirmed.pop(number)).size
        return answer

    def _forward_before(self, moment: float) -> None:
        for answer in list(takewhile(lambda each: each.at < moment, self._unconfirmed.values())):
            answer.task.forward_unconfirmed()


class _RemoteTask:
    """The `TaskAnswers` of one task. Once an answer has gone through the queue, all do."""

    __slots__ = ("_routers", "_sending", "_unconfirmed", "bundle", "held", "number", "sent")
    held: LocalTask

    def __init__(self, routers: RemoteRouters, bundle: Bundle, number: int) -> None:
        self._routers, self.bundle, self.number = routers, bundle, number
        self.sent = 0
        self._unconfirmed: dict[int, Callable[[], None] | None] = {}
        """By the answer's number: what to call once it is stored."""
        self._sending: Sending | None = None

    @property
    def _is_awaited(self) -> bool:
        is_early = self._routers.now() < self.held.arrived + ATTACHED_SECONDS - _CONFIRM_SECONDS
        return is_early and self._sending is None

    def reply(self, reply: Reply, on_recorded: Callable[[], None] | None = None) -> None:
        routers = self._routers
        if reply.status != "pending":
            routers.answered[self.held] = None
        if self._is_awaited and (number := routers.send_straight(self, reply)) is not None:
            self._unconfirmed[number] = on_recorded
            self.sent += 1
        else:
            self.forward_unconfirmed()
            self._forward(reply, on_recorded)

    def hand_back(self, may_have_started: bool = True) -> None:
        if self._is_awaited:
            self.bundle.add(encode(Answer(self.number, -1, self.sent, None, may_have_started)))
        else:
            self.forward_unconfirmed()
            self._forward(handed_back(self.held.task.envelope.metadata))

    def on_recorded(self, number: int) -> None:
        if callback := self._unconfirmed.pop(number):
            callback()
        if not self._unconfirmed and not self._sending and self.held in self._routers.answered:
            del self._routers.answered[self.held]
            self.held.lease.release()

    def forward_unconfirmed(self) -> None:
        answers, self._unconfirmed = self._unconfirmed, {}
        for number, on_stored in answers.items():
            self._forward(self._routers.take_back(number), on_stored)

    def _forward(self, reply: Reply, on_stored: Callable[[], None] | None = None) -> None:
        self._sending = self._routers.forwarder.forward(reply, self._sending)
        self._sending.add_done_callback(self._on_stored)
        when_stored(self._sending, on_stored)

    def _on_stored(self, sending: Sending) -> None:
        if sending is self._sending and self.held in self._routers.answered:
            del self._routers.answered[self.held]
            self._routers.handed.note_answered(self.held, was_queued=True)
