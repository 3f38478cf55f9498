"""`durability: async`: running fast tasks *early*, before the record that will hold them all.

Their replies join the turn's group, so the turn can still be taken again after a conflict. Only a
lone step with no other effect runs early, and never one with an `undo`: its success must not be
forgotten. A handler that turns out slow is recorded as running, like any other local entry.
"""

import asyncio
from collections.abc import Callable
from itertools import islice

from mesh.core.format.effects import Effect, RunTask
from mesh.core.format.job import StoredJob
from mesh.core.format.messages import Reply
from mesh.core.format.state import State
from mesh.core.format.steps import Attempt
from mesh.core.job.tasks import FAST_SECONDS, ReadyTask, TaskAnswers, task_for
from mesh.core.turn import Turn
from mesh.router.actors import Actor
from mesh.router.inputs import EarlyAnswer, Input, LocalAnswer
from mesh.router.receiver import TaskReceiver

_RUN_SECONDS = 0.05


class _EarlyRun:
    """Keeps a handler's answers until its task has an outbox entry for them."""

    def __init__(self, effect: RunTask) -> None:
        self.effect, self.answered = effect, asyncio.Event()
        self.replies: list[Reply] = []
        self._on_recorded: list[Callable[[], None] | None] = []
        self._was_handed_back = False
        self._target: TaskAnswers | None = None

    def reply(self, reply: Reply, on_recorded: Callable[[], None] | None = None) -> None:
        self.replies.append(reply)
        self._on_recorded.append(on_recorded)
        self._pass_on()

    def hand_back(self, may_have_started: bool = True) -> None:
        self._was_handed_back = True
        self._pass_on()

    def attach(self, target: TaskAnswers) -> None:
        self._target = target
        self._pass_on()

    def _pass_on(self) -> None:
        self.answered.set()
        if self._target is not None:
            while self.replies:
                self._target.reply(self.replies.pop(0), self._on_recorded.pop(0))
            if self._was_handed_back:
                self._target.hand_back()


class EarlyRuns:
    def __init__(self, workers: TaskReceiver, now_ms: Callable[[], int]) -> None:
        self._workers, self._now_ms = workers, now_ms
        self.unfinished: dict[Actor, _EarlyRun] = {}

    async def run(
        self, actor: Actor, group: list[Input], turn: Turn[State], state: StoredJob
    ) -> bool:
        """Only on a state that this router has just written: a cached one proves nothing."""
        loop = asyncio.get_running_loop()
        if not _may_run_early(actor, group, state, turn.now):
            return True
        deadline, source = loop.time() + _RUN_SECONDS, group[0].source
        while len(turn.entries) == 1 and not actor.inbox and loop.time() < deadline:
            effect = turn.entries[0].effect
            if not isinstance(effect, RunTask) or not (
                task := self._fast_task(turn, state, effect)
            ):
                break
            run = self.unfinished[actor] = _EarlyRun(effect)
            self._workers.run(task, run)
            timer = loop.call_later(_RUN_SECONDS, run.answered.set)
            await run.answered.wait()
            timer.cancel()
            if len(run.replies) != 1 or run.replies[0].status == "pending":
                break
            del self.unfinished[actor]
            source.retain()
            group.append(EarlyAnswer(source, run.replies[0]))
            turn.entries.clear()
            turn.now = self._now_ms()
            try:
                actor.machine.apply(turn, run.replies[0])
            except Exception:
                # Taking the turn again meets the same trouble, and knows what to do about it.
                return False
        return True

    def _fast_task(self, turn: Turn[State], state: StoredJob, effect: RunTask) -> ReadyTask | None:
        flow = turn.flow(state.head.version)
        activity = flow.graphs[state.head.topic].activities.get(effect.attempt.activity)
        task = task_for(state, flow, effect.attempt)
        if (
            task is None
            or activity is None
            or activity.is_undoable
            or task.envelope.metadata.is_timed
        ):
            return None
        if not self._workers.reserve(topic := task.envelope.metadata.topic, may_wait=False):
            return None
        self._workers.unreserve(topic)
        seconds = self._workers.typical_seconds(topic)
        return task if seconds is not None and seconds < FAST_SECONDS else None

    def is_running(self, actor: Actor, effect: Effect) -> bool:
        return actor in self.unfinished and self.unfinished[actor].effect == effect

    def forget_unrecorded(self, actor: Actor) -> None:
        """After a commit: a run that did not get into the record has nobody to answer to."""
        if (run := self.unfinished.get(actor)) is not None:
            entries = actor.journal.state.outbox.values()
            if actor.must_read or not any(
                each.local and each.effect == run.effect for each in entries
            ):
                del self.unfinished[actor]


def _may_run_early(actor: Actor, group: list[Input], state: StoredJob, now: int) -> bool:
    first = group[0]
    attempts = (step for step in state.steps.values() if isinstance(step, Attempt))
    return (
        len(group) == len(actor.local_runs) == 1
        # The answer to another would change the job, perhaps in another router.
        and len([*islice(attempts, 2)]) < 2
        and isinstance(first, LocalAnswer)
        and first.is_final
        and first.was_applied
        # After a slow step, another router may long since have interrupted the job.
        and now - state.committed_head.updated <= _RUN_SECONDS * 1000
    )
