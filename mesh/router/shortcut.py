"""The shortcut: a task goes straight to a worker, in this process or another, and a short timer
runs in memory. So a step costs one write.

The outbox entry is recorded as `local`. Its message stays in flight meanwhile, and the answer is
applied under that same message. If the router dies, the message is delivered again. A router that
holds a message, and finds a local entry of it that it is not running, first records the entry as
no longer local. It then sets the timer in the usual way, or asks the task's worker (see `asking`).

The committer calls `accept` and `run_early` as it applies inputs, `plan` before the append, and
`unreserve`, `finish` and `send` after it.
"""

import asyncio
from collections.abc import Awaitable

from mesh.core.format.effects import AskWorker, Effect, OutboxEntry, RunTask, Send, SetTimer
from mesh.core.format.hand_over import ATTACHED_SECONDS
from mesh.core.format.job import StoredJob, as_job
from mesh.core.format.messages import Message, Reply
from mesh.core.format.state import State
from mesh.core.format.steps import Request, TaskStep
from mesh.core.job.tasks import task_for, task_step
from mesh.core.turn import Turn
from mesh.flow.config import settings_of
from mesh.jsondata import is_surely_small
from mesh.limits import PART_BYTES
from mesh.router.actors import Actor
from mesh.router.early_runs import EarlyRuns
from mesh.router.in_flight import InFlight, InFlightMessages
from mesh.router.inputs import EarlyAnswer, Held, Input, LocalAnswer, LocalReturn, Passed, Queued
from mesh.router.local_runs import DETACH_SECONDS, LocalRun, LocalRuns
from mesh.router.passing import may_pass
from mesh.router.receiver import TaskReceiver
from mesh.router.remote_workers import RemoteWorkers
from mesh.store.backend import Backend
from mesh.supervisor import Background
from mesh.transport.port import ACK_WAIT_SECONDS

CHAIN_SECONDS = 1.0
"""After this long under one message, a job goes back through the queue, so that long loops starve
nobody."""
_INSTANT_SECONDS = 0.001
_LATEST_START_SECONDS = ACK_WAIT_SECONDS / 2
"""Later than this, the process has stalled, and another router may be taking the message over."""
_LONG_QUEUE_TIMEOUT_MS = 60_000
"""Only in the task stream can a job take back a task that has not started in time. With this much
time it need not: a handed task starts within seconds, or goes to that stream. Its time begins anew
there, since a lost worker may have started it."""

Reserved = list[tuple[TaskReceiver, str]]
"""Room that is promised, each for a task of a topic."""


class Shortcut:
    def __init__(
        self,
        backend: Backend,
        in_flight: InFlightMessages,
        workers: TaskReceiver,
        background: Background,
    ) -> None:
        self._backend, self.runs = backend, LocalRuns(backend, in_flight, background)
        self._in_flight, self._workers, self._background = in_flight, workers, background
        self.remote = RemoteWorkers(backend, workers)
        self._early = EarlyRuns(workers, backend.transport.now_ms)
        self._loop = asyncio.get_running_loop()
        self.is_open = True

    def accept(self, turn: Turn[State], item: Input, first: Input) -> Message | None:
        """The message to apply for an input, if any. `first` is the first input of its group."""
        message = _message_of(turn.state, item, first)
        turn.must_yield = isinstance(message, Reply) and self._must_yield(turn, item, message)
        return message

    def _must_yield(self, turn: Turn[State], item: Input, reply: Reply) -> bool:
        """Whether a job that is about to leave the shortcut should go on as one queued message.

        Otherwise its next tasks would be queued. Tasks that take no time gain nothing from other
        workers, and their replies would have every router contend for one journal.
        """
        if item.source.received > self._loop.time() - CHAIN_SECONDS / 2:
            return False
        step = task_step(as_job(turn.state), reply.metadata.attempt)
        if step is None:
            return False
        seconds = self.remote.typical_seconds_anywhere(step.request.topic)
        return seconds is not None and seconds < _INSTANT_SECONDS

    def run_early(
        self, actor: Actor, group: list[Input], turn: Turn[State]
    ) -> Awaitable[bool] | None:
        """Under `durability: async`, add steps to the turn. False if it must be taken again."""
        state = turn.state
        if not (isinstance(state, StoredJob) and state.head.config and self.is_open):
            return None
        is_async = settings_of(state.head.config)["durability"] == "async"
        return self._early.run(actor, group, turn, state) if is_async else None

    def plan(self, actor: Actor, turn: Turn[State], held: Held) -> Reserved:
        """Decide which entries the record has as local. Gives the room to `unreserve` after it."""
        for number, entry in turn.state.outbox.items():
            source = (
                held.get(entry.sequence) if entry.local and type(entry.effect) is not Send else None
            )
            if source is not None and (number, source) not in actor.local_runs:
                _make_queued(turn.state, number, may_be_running=True, resumed=True)
        reserved: Reserved = []
        for index, entry in enumerate(turn.entries if self.is_open else ()):
            # A task that may have ended its process is queued, where its deliveries are counted.
            if (source := held.get(entry.sequence)) is None or entry.resumed:
                continue
            effect = entry.effect
            if type(effect) is RunTask:
                worker = self._worker_for(actor, turn, effect, source, reserved)
            else:
                stays = self._is_short_timer(effect, turn.now) or may_pass(effect, source)
                worker = 0 if stays and self._is_fresh(source) else None
            if worker is not None:
                turn.entries[index] = OutboxEntry(entry.sequence, effect, True, worker)
        return reserved

    def unreserve(self, reserved: Reserved) -> None:
        for workers, topic in reserved:
            workers.unreserve(topic)

    def _is_fresh(self, source: InFlight) -> bool:
        # A redelivered message skips the shortcut, so that a crash is blamed on the right task.
        return not source.is_redelivered and source.received >= self._loop.time() - CHAIN_SECONDS

    def _is_short_timer(self, effect: Effect, now: int) -> bool:
        if type(effect) is not SetTimer or effect.by_server:
            return False
        return effect.at - now <= self._backend.short_wait_ms

    def _worker_for(
        self, actor: Actor, turn: Turn[State], task: RunTask, source: InFlight, reserved: Reserved
    ) -> int | None:
        """The number of the process that takes a task, or None if it must be queued."""
        if self._early.unfinished and self._early.is_running(actor, task):
            return self._workers.number
        if not self._is_fresh(source):
            return None
        step = as_job(turn.state).step_known_as(task.attempt.step)
        # Only of a task in the task stream does the job learn when it starts, as a rate needs.
        if not isinstance(step, TaskStep) or step.request.rate is not None:
            return None
        if (workers := self._reserve(step.request, source)) is None:
            return None
        reserved.append((workers, step.request.topic))
        return workers.number

    def _reserve(self, request: Request, source: InFlight) -> TaskReceiver | None:
        """A free slot, or else a place in line for one. This process comes first for each."""
        topic, own = request.topic, self._workers
        if own.reserve(topic, may_wait=False):
            return own
        if not _can_be_kept_waiting(request):
            return None
        if other := self.remote.reserve(topic, may_wait=False):
            return other
        is_own = own.reserve(topic, may_wait=True)
        workers = own if is_own else self.remote.reserve(topic, may_wait=True)
        if workers is not None and source.share:
            source.share.note_waiting_task(self._in_flight.changed.set)
        return workers

    def finish(self, actor: Actor, group: list[Input]) -> None:
        """The group is recorded, or handed back. Close the local entries that it has answered."""
        for item in group:
            if isinstance(item, LocalReturn) or (isinstance(item, LocalAnswer) and item.is_final):
                actor.local_runs.discard((item.entry, item.source))
                item.source.owed.discard((actor.key, item.entry))
            if not isinstance(item, LocalAnswer) or not isinstance(item.message, Reply):
                continue
            if item.source.handed_back or not item.was_applied:
                # Another router will see to the entry, but a handler's work need not be lost.
                self.runs.forwarder.forward(item.message)
            elif item.on_recorded is not None:
                item.on_recorded()
        if self._early.unfinished:
            self._early.forget_unrecorded(actor)

    def send(self, actor: Actor, number: int, entry: OutboxEntry, source: InFlight) -> None:
        """Start a local entry, unless it is running."""
        if (number, source) in actor.local_runs:
            return
        effect = entry.effect
        if isinstance(effect, SetTimer):
            run = LocalRun(self.runs, actor, number, source, None)
            self._background.spawn(self._wait(effect, run))
            return
        assert isinstance(effect, RunTask)
        job, now = as_job(actor.journal.state), self._loop.time()
        task = task_for(job, self._backend.catalog.flows[job.head.version], effect.attempt)
        run = LocalRun(self.runs, actor, number, source, task and task.envelope.metadata)
        workers: TaskReceiver | None
        if entry.worker == self._workers.number:
            workers, self.runs.tasks[run] = self._workers, source.received + DETACH_SECONDS
        else:
            workers = self.remote.by_number.get(entry.worker)
            self.runs.tasks[run] = now + ATTACHED_SECONDS
        if self._early.unfinished and self._early.is_running(actor, effect):
            self._early.unfinished.pop(actor).attach(run)
        elif workers and task and source.received > now - _LATEST_START_SECONDS:
            workers.run(task, run)
        else:
            run.hand_back()

    async def _wait(self, timer: SetTimer, run: LocalRun) -> None:
        await asyncio.sleep((timer.at - self._backend.transport.now_ms() + 1) / 1000)
        run.reply(timer.message)


def _can_be_kept_waiting(request: Request) -> bool:
    """For a slot, or on its way to another process."""
    timeout_ms = request.queue_timeout_ms
    has_time = timeout_ms is None or timeout_ms >= _LONG_QUEUE_TIMEOUT_MS
    return has_time and is_surely_small(request.input, PART_BYTES)


def _message_of(state: State, item: Input, first: Input) -> Message | None:
    match item:
        case LocalAnswer():
            item.was_applied = _is_still_local(state, item)
            if item.was_applied and item.is_final:
                state.outbox.pop(item.entry)
            return item.message if item.was_applied else None
        case Queued() | Passed() if not item.source.handed_back:
            return item.message
        case EarlyAnswer() if isinstance(first, LocalAnswer) and first.was_applied:
            return item.message
        case LocalReturn() if _is_still_local(state, item):
            _make_queued(
                state, item.entry, may_be_running=item.is_running, resumed=item.may_have_started
            )
    return None


def _is_still_local(state: State, item: LocalAnswer | LocalReturn) -> bool:
    """If not, another router has taken the entry over, and its message may have left the queue."""
    entry = state.outbox.get(item.entry)
    is_local = entry is not None and entry.local and entry.sequence == item.source.sequence
    return is_local and not item.source.handed_back


def _make_queued(state: State, number: int, *, may_be_running: bool, resumed: bool) -> None:
    entry = state.outbox[number]
    if may_be_running and entry.worker and isinstance(entry.effect, RunTask):
        question = AskWorker(entry.effect.attempt, entry.worker)
        state.outbox.put(number, OutboxEntry(entry.sequence, question))
    else:
        state.outbox.put(number, OutboxEntry(entry.sequence, entry.effect, resumed=resumed))
