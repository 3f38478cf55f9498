"""Handlers that wait for a job or a call lend their slots to it.

A handler that waits for a job lends its slot to any task or call, and one that waits for a call
lends it to calls. It still counts under its own topic's limit, which bounds how many can wait.

That can deadlock a topic whose handlers all wait for jobs that need the same topic. To detect it,
the waiting handlers of a full topic tell each topic that they need: "these topics depend on you".
Its own waiting handlers pass that on. A topic that finds itself among its dependents is recursive,
and up to `Lender.max_exempt` of its waiting handlers are then exempt from its limit. Topics are
named by their call subjects, since the chain may cross apps and processes.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from enum import Enum

from mesh.errors import JobFailed, NoWorker, TaskError
from mesh.store.gate import Entry
from mesh.worker.capacity import Capacity
from mesh.worker.queues import Topic

_MIN_EXEMPT = 1000
_EXEMPT_PER_SLOT = 10
_MAX_DEPENDENTS = 100
_RESUME_SECONDS = 1.0
_DEADLOCK_SECONDS = 10.0


class Loan(Enum):
    TO_CALLS = 1
    TO_ALL = 2


class Slot:
    """A running handler's place in the pool.

    A plain handler waits through `mesh.sync`, so these methods may be called on any event loop.
    """

    __slots__ = ("ended", "entry", "followed", "is_call", "lender", "loan", "topic", "waits")

    def __init__(self, lender: "Lender", topic: Topic, *, is_call: bool) -> None:
        self.lender, self.topic, self.is_call = lender, topic, is_call
        self.waits, self.ended = 0, False
        self.entry = Entry(lender.gate)
        self.loan: Loan | None = None
        self.followed: dict[str, tuple[float, bool]] = {}
        """The unfinished jobs that the handler has read: when, and whether it is polling them."""

    def lend(self, loan: Loan) -> None:
        """`take_back` must follow."""
        self.lender.call_on_loop(lambda: self.lender.lend(self, loan))

    async def take_back(self, *, at_once: bool = False, gave_up: bool = False) -> None:
        """Wait for a free slot, but go on without one once none has come free for a moment:
        their holders may be waiting for something that this handler has, such as a lock."""
        lender = self.lender
        turn: Future[None] = Future()
        # If the loan is not yet recorded, the pool's loop cannot answer: this very call blocks it,
        # or this is a forked process.
        may_wait = not (at_once or self.loan is None)
        lender.call_on_loop(lambda: lender.take_back(self, turn, gave_up))
        try:
            if may_wait and not turn.done():
                waited, resumed = asyncio.wrap_future(turn), None
                while not turn.done() and resumed != (resumed := lender.resumed):
                    await asyncio.wait([waited], timeout=_RESUME_SECONDS)
            if may_wait and lender.gate.suspects and not self.waits:
                await asyncio.wrap_future(
                    asyncio.run_coroutine_threadsafe(self._enter(), lender.loop)
                )
        finally:
            lender.call_on_loop(self._go_on)

    async def _enter(self) -> None:
        if not (self.waits or self.ended):
            await self.entry.enter()

    def _go_on(self) -> None:
        self.lender.resume(self)
        if self.waits or self.ended:
            self.entry.leave()
        else:
            self.entry.enter_now()

    def dependents(self, *, always: bool = False) -> list[str]:
        """The topics that depend on what this handler waits for. Its own does once it is full."""
        topic = self.topic
        is_full = topic.waiting >= topic.limit or topic.is_heavy
        own = [topic.call_subject] if always or is_full else []
        return [] if self.ended else sorted({*topic.dependents, *own})

    def is_deadlocked(self, needed: Collection[str]) -> bool:
        """Whether it needs a topic that depends on its own, which can exempt no more handlers."""
        topic, lender = self.topic, self.lender
        return (
            topic.waiting >= topic.limit + lender.max_exempt
            and not topic.dependents.isdisjoint(needed)
            and lender.loop.time() > topic.last_progress + _DEADLOCK_SECONDS
        )


current_slot: ContextVar[Slot | None] = ContextVar("mesh.current_slot", default=None)


@asynccontextmanager
async def lending(loan: Loan) -> AsyncIterator[None]:
    """Lend the running handler's slot, if there is one, for the length of a wait."""
    if (slot := current_slot.get()) is None:
        yield
        return
    slot.lend(loan)
    try:
        yield
    except BaseException as error:
        at_once = not isinstance(error, JobFailed | TaskError)
        await slot.take_back(at_once=at_once, gave_up=isinstance(error, NoWorker))
        raise
    await slot.take_back()


class Lender:
    """Records the loans. From other threads, it is called only through `call_on_loop`."""

    def __init__(
        self, capacity: Capacity, topics: Collection[Topic], dispatch: Callable[[], None]
    ) -> None:
        self._capacity, self._dispatch, self.gate = capacity, dispatch, capacity.gate
        self._topics = {topic.call_subject: topic for topic in topics}
        self.loop = asyncio.get_running_loop()
        self.max_exempt = max(_MIN_EXEMPT, _EXEMPT_PER_SLOT * capacity.total_slots)
        self._calling: dict[Slot, None] = {}
        self.resuming: dict[Slot, Future[None]] = {}
        """Handlers whose wait is over. They come before all new tasks."""
        self.resumed = 0

    def call_on_loop(self, action: Callable[[], None]) -> None:
        if asyncio.get_running_loop() is self.loop:
            action()
        else:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(action)

    def lend(self, slot: Slot, loan: Loan) -> None:
        slot.waits += 1
        slot.entry.leave()
        self._stop_resuming(slot)
        if not slot.ended and slot.loan is not Loan.TO_ALL:
            self._set_loan(slot, loan)
            self._dispatch()

    def take_back(self, slot: Slot, turn: Future[None], gave_up: bool) -> None:
        slot.waits -= 1
        if not gave_up:
            slot.topic.last_progress = self.loop.time()
        if slot.waits or slot.loan is None:
            turn.set_result(None)
            return
        self.resuming[slot] = turn
        if self._can_resume(slot):
            self.resume(slot)

    def resume(self, slot: Slot) -> None:
        if slot in self.resuming:
            self._set_loan(slot, None)
            self._stop_resuming(slot)

    def resume_those_with_slots(self) -> None:
        for slot in list(self.resuming):
            if self._can_resume(slot):
                self.resumed += 1
                self.resume(slot)

    def end(self, slot: Slot) -> None:
        """The handler is over, though a task that it started may still wait."""
        slot.ended = True
        if slot.loan is not None:
            self._set_loan(slot, None)
            self._stop_resuming(slot)

    def add_dependents(self, subject: str, dependents: object) -> None:
        """These topics wait for the one with this subject. The list is unchecked input."""
        topic = self._topics.get(subject)
        if topic is None or not isinstance(dependents, list):
            return
        names = {name for name in dependents[:_MAX_DEPENDENTS] if isinstance(name, str)}
        if subject in names and subject not in topic.dependents:
            topic.last_progress = self.loop.time()
        topic.dependents |= names if len(topic.dependents) < _MAX_DEPENDENTS else names & {subject}
        self._update_exempt(topic)

    def add_task_dependents(self, subject: str, dependents: object) -> None:
        """They wait for a task, so slots that they have lent only to calls now go to tasks too."""
        self.add_dependents(subject, dependents)
        if subject in self._topics:
            names = self._topics[subject].dependents
            for slot in [each for each in self._calling if each.topic.call_subject in names]:
                self._set_loan(slot, Loan.TO_ALL)
            self._dispatch()

    def _can_resume(self, slot: Slot) -> bool:
        capacity, topic = self._capacity, slot.topic
        if topic.exempt and topic.running - topic.waiting >= topic.limit:
            return False
        is_free = capacity.has_slot_for_call if slot.is_call else capacity.free_slots > 0
        return is_free or slot.loan is Loan.TO_CALLS

    def _stop_resuming(self, slot: Slot) -> None:
        if (turn := self.resuming.pop(slot, None)) is not None:
            turn.set_result(None)

    def _set_loan(self, slot: Slot, loan: Loan | None) -> None:
        to_all = (loan is Loan.TO_ALL) - (slot.loan is Loan.TO_ALL)
        to_calls = (loan is Loan.TO_CALLS) - (slot.loan is Loan.TO_CALLS)
        self._capacity.add_waiting(slot.topic, to_all=to_all, to_calls=to_calls)
        slot.loan = loan
        if loan is Loan.TO_CALLS:
            self._calling[slot] = None
        else:
            self._calling.pop(slot, None)
        self._update_exempt(slot.topic)

    def _update_exempt(self, topic: Topic) -> None:
        is_recursive = topic.call_subject in topic.dependents
        topic.exempt = min(topic.waiting, self.max_exempt) if is_recursive else 0
