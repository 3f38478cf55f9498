"""Handlers that wait for a job or a call lend their slots to it.

A handler that waits for a job lends its slot to any task or call, and one that waits for a call
lends it to calls. It still counts under its own topic's limit, which bounds how many can wait.

That leaves a topic whose handlers, all waiting, need more of that same topic. To find this, the
waiters of a full topic tell each topic that they wait for who is held up, and its waiters pass that
on. A topic that hears its own name is recursive: its waiting handlers then stop counting under its
limit, up to `Lender.most_excused` of them. Topics are named by their call subjects, since the chain
may cross apps and processes.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from enum import Enum

from mesh.errors import JobFailed, NoWorker, TaskError
from mesh.worker.capacity import Books, Topic

_LEAST_EXCUSED = 1000
_EXCUSED_PER_SLOT = 10
_LONGEST_CHAIN = 100
_PATIENCE_SECONDS = 1.0
_STUCK_SECONDS = 10.0


class Loan(Enum):
    TO_CALLS = 1
    TO_ALL = 2


class Slot:
    """A running handler's place in the pool.

    A plain handler waits through `mesh.sync`, so these methods may be called on any event loop.
    """

    __slots__ = ("ended", "followed", "is_call", "lender", "loan", "topic", "waits")

    def __init__(self, lender: "Lender", topic: Topic, *, is_call: bool) -> None:
        self.lender, self.topic, self.is_call = lender, topic, is_call
        self.waits, self.ended = 0, False
        self.loan: Loan | None = None
        self.followed: dict[str, tuple[float, bool]] = {}
        """The unfinished jobs that the handler has read: when, and whether it counts as a wait."""

    def lend(self, loan: Loan) -> None:
        """`take_back` must follow."""
        self.lender.soon(lambda: self.lender.lend(self, loan))

    async def take_back(self, *, at_once: bool = False, gave_up: bool = False) -> None:
        """Wait for a free slot, but only while slots are coming free. Their holders may be
        waiting for something that this handler has, such as a lock."""
        lender = self.lender
        turn: Future[None] = Future()
        lender.soon(lambda: lender.take_back(self, turn, gave_up))
        # With no loan yet, the pool's loop is blocked by this very call, or is another process's.
        if turn.done() or at_once or self.loan is None:
            lender.soon(lambda: lender.resume(self))
            return
        waited, resumed = asyncio.wrap_future(turn), None
        try:
            while not turn.done() and resumed != (resumed := lender.resumed):
                await asyncio.wait([waited], timeout=_PATIENCE_SECONDS)
        finally:
            lender.soon(lambda: lender.resume(self))

    def held_up(self, *, always: bool = False) -> list[str]:
        """The topics that are held up by what this handler waits for."""
        topic = self.topic
        own = [topic.subject] if always or topic.waiting >= topic.limit else []
        return [] if self.ended else sorted({*topic.holds_up, *own})

    def is_stuck(self, needed: Collection[str]) -> bool:
        """Whether it needs a topic that it holds up, with no room left to let more in."""
        topic, lender = self.topic, self.lender
        return (
            topic.waiting >= topic.limit + lender.most_excused
            and not topic.holds_up.isdisjoint(needed)
            and lender.loop.time() > topic.moved + _STUCK_SECONDS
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
    """Keeps the books of the loans. Apart from `soon`, it runs on the pool's event loop."""

    def __init__(
        self, books: Books, topics: Collection[Topic], dispatch: Callable[[], None]
    ) -> None:
        self._books, self._dispatch = books, dispatch
        self._topics = {topic.subject: topic for topic in topics}
        self.loop = asyncio.get_running_loop()
        self.most_excused = max(_LEAST_EXCUSED, _EXCUSED_PER_SLOT * books.total)
        self._calling: dict[Slot, None] = {}
        self.returning: dict[Slot, Future[None]] = {}
        """Handlers whose wait is over. They come before all new tasks."""
        self.resumed = 0

    def soon(self, action: Callable[[], None]) -> None:
        if asyncio.get_running_loop() is self.loop:
            action()
        else:
            with suppress(RuntimeError):
                self.loop.call_soon_threadsafe(action)

    def lend(self, slot: Slot, loan: Loan) -> None:
        slot.waits += 1
        self._stop_returning(slot)
        if not slot.ended and slot.loan is not Loan.TO_ALL:
            self._book(slot, loan)
            self._dispatch()

    def take_back(self, slot: Slot, turn: Future[None], gave_up: bool) -> None:
        slot.waits -= 1
        if not gave_up:
            slot.topic.moved = self.loop.time()
        if slot.waits or slot.loan is None:
            turn.set_result(None)
            return
        self.returning[slot] = turn
        if self._has_room(slot):
            self.resume(slot)

    def resume(self, slot: Slot) -> None:
        if slot in self.returning:
            self._book(slot, None)
            self._stop_returning(slot)

    def resume_those_with_room(self) -> None:
        for slot in list(self.returning):
            if self._has_room(slot):
                self.resumed += 1
                self.resume(slot)

    def end(self, slot: Slot) -> None:
        """The handler is over, and is no longer counted in its topic's `running`."""
        slot.ended = True
        if slot.loan is not None:
            self._book(slot, None)
            self._stop_returning(slot)
        if slot.topic.holds_up and not slot.topic.running:
            slot.topic.holds_up = frozenset()

    def hear(self, subject: str, held_up: object) -> None:
        """These topics wait for the one with this subject. The list may come from outside."""
        topic = self._topics.get(subject)
        if topic is None or not isinstance(held_up, list):
            return
        names = {name for name in held_up[:_LONGEST_CHAIN] if isinstance(name, str)}
        if subject in names and subject not in topic.holds_up:
            topic.moved = self.loop.time()
        topic.holds_up |= names if len(topic.holds_up) < _LONGEST_CHAIN else names & {subject}
        self._excuse(topic)

    def hear_of_task(self, subject: str, held_up: object) -> None:
        """A call that waits for this task must not keep its caller's slot from it."""
        self.hear(subject, held_up)
        if subject in self._topics:
            holds_up = self._topics[subject].holds_up
            for slot in [each for each in self._calling if each.topic.subject in holds_up]:
                self._book(slot, Loan.TO_ALL)
            self._dispatch()

    def _has_room(self, slot: Slot) -> bool:
        books, topic = self._books, slot.topic
        if topic.excused and topic.running - topic.waiting >= topic.limit:
            return False
        return slot.loan is Loan.TO_CALLS or (not books.is_full if slot.is_call else books.free > 0)

    def _stop_returning(self, slot: Slot) -> None:
        if (turn := self.returning.pop(slot, None)) is not None:
            turn.set_result(None)

    def _book(self, slot: Slot, loan: Loan | None) -> None:
        books, topic = self._books, slot.topic
        topic.waiting += (loan is not None) - (slot.loan is not None)
        books.lent += (loan is Loan.TO_ALL) - (slot.loan is Loan.TO_ALL)
        if loan is Loan.TO_CALLS:
            self._calling[slot] = None
        else:
            self._calling.pop(slot, None)
        books.lent_to_calls, slot.loan = len(self._calling), loan
        self._excuse(topic)

    def _excuse(self, topic: Topic) -> None:
        is_recursive = topic.subject in topic.holds_up
        topic.excused = min(topic.waiting, self.most_excused) if is_recursive else 0
