"""The pool's counts: which slots are in use, and which queue gets the next free one.

A task needs bytes as well as a slot. Two kinds start even if there are none left: a light one,
within a slot's share of the bytes, and a topic's only one. So no topic holds up another.

A task from the server gives up its slot when its handler ends. It keeps its bytes while it is
*replying*: until its reply and its acknowledgement are stored, which may take longer than it ran.
There may be as many such tasks as slots, up to `_MAX_REPLYING`. Any more use slots again.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from mesh.store.catalog import Catalog
from mesh.store.gate import Gate
from mesh.worker.options import ServeOptions
from mesh.worker.queues import FetchedTask, HeldTask, LocalTask, TaskQueue, Topic

_MAX_REPLYING = 256


class Capacity:
    """Each count is the sum of the topics' own, so one method changes both."""

    def __init__(self, catalog: Catalog, gate: Gate, options: ServeOptions) -> None:
        self.gate = gate
        self.throttle = catalog.throttle
        self.total_slots = options.max_concurrent_tasks
        self.task_slots = self.total_slots - options.reserved_call_tasks
        self._max_replying = min(self.task_slots, _MAX_REPLYING)
        self.max_bytes, self.bytes = options.max_concurrent_bytes, 0
        self._light_bytes = self.max_bytes // self.task_slots
        self.started: dict[HeldTask, None] = {}
        """The tasks that are running or replying."""
        self.calls = self.fetching = self.unstarted = self.lent_to_all = self.lent_to_calls = 0
        self.running = self._replying = self._short = 0
        self.lifespan_is_up, self.is_stopping = False, False
        self.queues_with_tasks: dict[TaskQueue, None] = {}
        """An ordered set of the queues that have buffered tasks or a backlog."""
        self._priorities: Counter[str] = Counter()
        """How many of those queues each priority has, if it has any."""

    @property
    def free_slots(self) -> int:
        """For tasks. Below zero if a handler has gone on after a wait without a free slot."""
        if self.gate.is_closed:
            return 0
        calls = max(self.calls - self.lent_to_calls, 0) if self.calls else 0
        in_use = self.running - self.lent_to_all + self.fetching
        if self._replying > self._max_replying:
            in_use += self._replying - self._max_replying
        return min(self.task_slots, self.total_slots - calls) - in_use

    @property
    def slots_for_short_tasks(self) -> int:
        """Those that are free, or will be soon."""
        return min(max(self.free_slots, 0) + self._short, self.task_slots)

    @property
    def has_slot_for_call(self) -> bool:
        lent = self.lent_to_all + self.lent_to_calls
        return self.running + self.calls - lent < self.total_slots and not self.gate.is_closed

    def has_slot_for(self, topic: Topic, size: int | None = None) -> bool:
        """For a task of this size, or of the size that is expected."""
        size = topic.task_bytes if size is None else size
        return (
            self.free_slots > 0
            and topic.free_slots > 0
            and (size <= self._light_bytes or self.tasks_that_fit(topic, size) > 0)
            # Under a rate limit, only one task at a time may hold a slot without running.
            and not topic.throttled
            and not (topic.fetching and self.throttle(topic.name))
        )

    def tasks_that_fit(self, topic: Topic, size: int) -> int:
        """By their bytes alone, beside those that are being fetched."""
        if size <= self._light_bytes:
            return self.task_slots
        least = int(topic.running + topic.replying == topic.exempt)
        return max((self.max_bytes - self.bytes) // size, least) - topic.fetching

    def expect_bytes(self, topic: Topic, size: int) -> None:
        topic.task_bytes = max(size, topic.task_bytes // 2)
        topic.is_heavy = topic.task_bytes > self._light_bytes

    def accepts(self, topic: Topic) -> bool:
        is_paused = (throttle := self.throttle(topic.name)) and throttle.paused
        return self.lifespan_is_up and not self.is_stopping and not is_paused

    def may_fetch(self, queue: TaskQueue) -> bool:
        """Whether one more slot may be set aside for the queue's backlog."""
        has_backlog = queue.backlog > queue.fetching and not queue.is_blocked
        return has_backlog and not self._must_yield_to_handed_tasks(queue)

    def _must_yield_to_handed_tasks(self, queue: TaskQueue) -> bool:
        """Tasks from the server must, once as many are being fetched or replying as there are
        slots. Handed tasks would otherwise be queued as well, and the backlog would feed itself.

        Never while priorities compete for slots, since their weights come first.
        """
        topic = queue.topic
        return len(self._priorities) < 2 and (
            self.fetching + self._replying >= self.task_slots
            or topic.fetching + topic.replying >= topic.limit
        )

    def can_use_slot(self, queue: TaskQueue) -> bool:
        if not queue.buffer:
            has_task = self.may_fetch(queue)
        else:
            # Prefetched tasks yield like the backlog that they come from.
            is_handed = type(queue.buffer[0]) is LocalTask
            has_task = is_handed or not self._must_yield_to_handed_tasks(queue)
        size = queue.buffer[0].size if queue.buffer else None
        return has_task and self.has_slot_for(queue.topic, size) and self.accepts(queue.topic)

    def set_backlog(self, queue: TaskQueue, backlog: int) -> None:
        queue.backlog = backlog
        has_tasks = bool(backlog or queue.buffer)
        if has_tasks and queue not in self.queues_with_tasks:
            self.queues_with_tasks[queue] = None
            self._priorities[queue.priority] += 1
        elif not has_tasks and queue in self.queues_with_tasks:
            del self.queues_with_tasks[queue]
            self._priorities[queue.priority] -= 1
            if not self._priorities[queue.priority]:
                del self._priorities[queue.priority]

    def add_fetching(self, queue: TaskQueue, slots: int) -> None:
        self.fetching += slots
        queue.topic.fetching += slots
        queue.fetching += slots
        assert 0 <= queue.pulling <= queue.fetching

    def add_unstarted(self, topic: Topic, tasks: int) -> None:
        self.unstarted += tasks
        topic.unstarted += tasks
        assert topic.unstarted >= 0

    def add_waiting(self, topic: Topic, *, to_all: int, to_calls: int) -> None:
        self.lent_to_all += to_all
        self.lent_to_calls += to_calls
        topic.waiting += to_all + to_calls
        assert min(self.lent_to_all, self.lent_to_calls, topic.waiting) >= 0

    def buffer(self, held: HeldTask) -> None:
        held.queue.buffer.append(held)
        self.add_unstarted(held.queue.topic, 1)
        self.set_backlog(held.queue, held.queue.backlog)

    def unbuffer(self, held: HeldTask) -> None:
        queue = held.queue
        queue.buffer.remove(held)
        self.add_unstarted(queue.topic, -1)
        self.set_backlog(queue, queue.backlog)

    def start_task(self, held: HeldTask) -> None:
        topic = held.queue.topic
        self.started[held] = None
        self.bytes += held.size
        self.running += 1
        topic.running += 1
        held.is_short = topic.is_short
        self._short += held.is_short
        if self.throttle(topic.name):
            topic.throttled += 1
            held.is_throttled = True

    def unthrottle(self, held: HeldTask) -> None:
        held.queue.topic.throttled -= held.is_throttled
        held.is_throttled = False

    def begin_reply(self, held: FetchedTask) -> None:
        held.is_replying = True
        self._add_replying(held.queue.topic, 1)
        self._free_slot(held)

    def _add_replying(self, topic: Topic, tasks: int) -> None:
        self._replying += tasks
        topic.replying += tasks

    def end_task(self, held: HeldTask) -> None:
        del self.started[held]
        self.bytes -= held.size
        if held.is_replying:
            self._add_replying(held.queue.topic, -1)
        else:
            self._free_slot(held)

    def _free_slot(self, held: HeldTask) -> None:
        if held.is_throttled:
            self.unthrottle(held)
        self.running -= 1
        self._short -= held.is_short
        self._end(held.queue.topic)

    def start_call(self, topic: Topic) -> None:
        self.calls += 1
        topic.running += 1

    def end_call(self, topic: Topic) -> None:
        self.calls -= 1
        self._end(topic)

    def _end(self, topic: Topic) -> None:
        topic.running -= 1
        assert 0 <= topic.exempt <= topic.waiting <= topic.running - topic.throttled
        if not topic.running:
            topic.dependents = frozenset()

    def assert_idle(self) -> None:
        """After a stop, no count is left, unless a handler has ignored its cancellation."""
        counts = [self.fetching, self.unstarted, self.lent_to_all, self.lent_to_calls, self.bytes]
        counts += self.running, self._replying, self._short
        assert self.started or self.calls or not any(counts), counts


class PriorityScheduler:
    """Smooth weighted round robin between priorities; within one, the queues take turns."""

    def __init__(self, weights: Mapping[str, float]) -> None:
        self._weights = weights
        self._owed = dict.fromkeys(weights, 0.0)
        self._turns = 0

    def pick(self, queues: Iterable[TaskQueue]) -> TaskQueue | None:
        first: dict[str, TaskQueue] = {}
        for queue in queues:
            if queue.priority not in first or queue.last_turn < first[queue.priority].last_turn:
                first[queue.priority] = queue
        if not first:
            return None
        for priority in first:
            self._owed[priority] += self._weights[priority]
        chosen = max(first, key=self._owed.__getitem__)
        self._owed[chosen] -= sum(self._weights[priority] for priority in first)
        self._turns += 1
        first[chosen].last_turn = self._turns
        return first[chosen]
