"""Local outbox entries, from their start to their last answer.

A run retains its message, and a message in flight holds back all purges. So a task that takes long
is *detached*: its message is released, its worker is asked about it from then on (see `asking`),
and its replies go through the queue.
"""

import asyncio
from functools import partial

from mesh.core.format.base import replace
from mesh.core.format.messages import CheckTask, Message, Reply
from mesh.core.format.values import AttemptId
from mesh.router.actors import Actor
from mesh.router.in_flight import InFlight, InFlightMessages
from mesh.router.inputs import LocalAnswer, LocalReturn
from mesh.store.backend import Backend
from mesh.supervisor import Background

DETACH_SECONDS = 10.0

_Sending = asyncio.Task[int]
"""Gives the sequence of an answer, once it is stored."""


class LocalRuns:
    def __init__(
        self, backend: Backend, in_flight: InFlightMessages, background: Background
    ) -> None:
        self.backend, self.in_flight, self._background = backend, in_flight, background
        self.tasks: dict[LocalRun, None] = {}
        """Those of tasks that are still attached, oldest first."""
        self.forwarding: dict[_Sending, None] = {}

    async def detach_slow_tasks(self) -> None:
        while True:
            await asyncio.sleep(DETACH_SECONDS / 10)
            limit = asyncio.get_running_loop().time() - DETACH_SECONDS
            for run in [each for each in self.tasks if each.source.received < limit]:
                run.detach()

    def forward(self, answer: Reply | CheckTask, before: _Sending | None = None) -> _Sending:
        """Send an answer through the queue, after an earlier one of the same attempt."""
        sending = self._background.adopt(asyncio.create_task(self._forward(answer, before)))
        self.forwarding[sending] = None
        sending.add_done_callback(self.forwarding.pop)
        return sending

    async def _forward(self, answer: Reply | CheckTask, before: _Sending | None) -> int:
        backend, after = self.backend, None if before is None else await before
        if isinstance(answer, CheckTask):
            return await backend.retries.forever("hand a task back", partial(backend.send, answer))
        reply = replace(answer, metadata=replace(answer.metadata, after=after))
        return await backend.retries.forever("send a reply", partial(backend.send_reply, reply))


class LocalRun:
    _sending: _Sending | None = None
    _is_detached = False

    def __init__(
        self,
        runs: LocalRuns,
        actor: Actor,
        number: int,
        source: InFlight,
        attempt: AttemptId | None,
    ) -> None:
        """`attempt` is None for a timer."""
        self._runs, self._actor, self._number, self._attempt = runs, actor, number, attempt
        self.source = source
        source.retain()
        source.owed.add((actor.key, number))
        actor.local_runs.add((number, source))
        if attempt is not None:
            runs.tasks[self] = None

    def reply(self, reply: Message) -> None:
        if self._is_detached:
            assert isinstance(reply, Reply)
            self._sending = self._runs.forward(reply, self._sending)
            return
        is_final = not isinstance(reply, Reply) or reply.status != "pending"
        self._actor.put(LocalAnswer(self.source, self._number, reply, is_final))
        if is_final:
            self._release()

    def hand_back(self) -> None:
        if self._is_detached:
            assert self._attempt is not None
            self._runs.forward(CheckTask(self._actor.key, self._attempt), self._sending)
        else:
            self._actor.put(LocalReturn(self.source, self._number))
            self._release()

    def detach(self) -> None:
        self._is_detached = True
        self._actor.put(LocalReturn(self.source, self._number, is_running=True))
        self._release()

    def _release(self) -> None:
        self._runs.tasks.pop(self, None)
        self._runs.in_flight.release(self.source)
