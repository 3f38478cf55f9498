"""Local outbox entries, from their start to their last answer.

A run retains its message, and a message in flight holds back all purges. So a task that takes long
is *detached*: its message is released, its worker is asked about it from then on (see `asking`),
and its replies go through the queue.
"""

import asyncio
from collections.abc import Callable

from mesh.core.format.messages import Message, Reply
from mesh.core.format.tasks import TaskMetadata
from mesh.router.actors import Actor
from mesh.router.in_flight import InFlight, InFlightMessages
from mesh.router.inputs import LocalAnswer, LocalReturn
from mesh.store.backend import Backend
from mesh.store.forwarding import Forwarder, Sending, when_stored
from mesh.store.timed_tasks import handed_back
from mesh.supervisor import Background

DETACH_SECONDS = 10.0
_LOOK_SECONDS = 1.0


class LocalRuns:
    def __init__(
        self, backend: Backend, in_flight: InFlightMessages, background: Background
    ) -> None:
        self.in_flight, self.forwarder = in_flight, Forwarder(backend, background)
        self.tasks: dict[LocalRun, float] = {}
        """Those of tasks that are still attached, each with the time to detach it."""

    async def detach_slow_tasks(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            now = asyncio.get_running_loop().time()
            for run in [each for each, due in self.tasks.items() if due < now]:
                run.detach()


class LocalRun:
    __slots__ = ("_actor", "_is_detached", "_number", "_runs", "_sending", "_task", "source")

    def __init__(
        self,
        runs: LocalRuns,
        actor: Actor,
        number: int,
        source: InFlight,
        task: TaskMetadata | None,
    ) -> None:
        """`task` is None for a timer."""
        self._runs, self._actor, self._number, self._task = runs, actor, number, task
        self.source, self._is_detached = source, False
        self._sending: Sending | None = None
        source.retain()
        source.owed.add((actor.key, number))
        actor.local_runs.add((number, source))

    def reply(self, reply: Message, on_recorded: Callable[[], None] | None = None) -> None:
        if self._is_detached:
            assert isinstance(reply, Reply)
            self._sending = self._runs.forwarder.forward(reply, self._sending)
            if reply.status == "pending":
                when_stored(self._sending, on_recorded)
            return
        is_final = not isinstance(reply, Reply) or reply.status != "pending"
        self._actor.put(LocalAnswer(self.source, self._number, reply, is_final, on_recorded))
        if is_final:
            self._release()

    def hand_back(self, may_have_started: bool = True) -> None:
        if self._is_detached:
            assert self._task is not None
            self._runs.forwarder.forward(handed_back(self._task), self._sending)
        else:
            self._actor.put(LocalReturn(self.source, self._number, False, may_have_started))
            self._release()

    def detach(self) -> None:
        self._is_detached = True
        self._actor.put(LocalReturn(self.source, self._number, is_running=True))
        self._release()

    def _release(self) -> None:
        self._runs.tasks.pop(self, None)
        self._runs.in_flight.release(self.source)
