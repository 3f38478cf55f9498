"""Answering routers that ask whether this process still has a task that it was handed."""

import asyncio
from collections.abc import Callable, Iterable

from mesh.core.job.tasks import HAS_TASK, LACKS_TASK
from mesh.store.backend import Backend
from mesh.transport.port import Notice
from mesh.worker.queues import HeldTask, LocalTask

_SLOW_SECONDS = 1.0
_REMEMBER_SECONDS = 60.0
"""For the reply to reach its job. A task that was quick has been recorded before anybody asks."""


class HandedTasks:
    def __init__(self, backend: Backend, held: Callable[[], Iterable[HeldTask]]) -> None:
        self._backend, self._held, self._loop = backend, held, asyncio.get_running_loop()
        self.number = int(backend.transport.new_id()[:13], 16) + 1
        self._answered: dict[str, float] = {}
        """The keys of slow attempts that have ended -> when."""

    async def listen(self) -> None:
        backend = self._backend
        stop = await backend.transport.listen(backend.layout.worker(self.number), self._answer)
        try:
            while True:
                await asyncio.sleep(_REMEMBER_SECONDS / 4)
                limit = self._loop.time() - _REMEMBER_SECONDS
                self._answered = {key: at for key, at in self._answered.items() if at > limit}
        finally:
            stop()

    def note_answered(self, held: LocalTask) -> None:
        if (now := self._loop.time()) > held.arrived + _SLOW_SECONDS:
            self._answered[held.task.envelope.metadata.attempt.key] = now

    def _answer(self, question: Notice) -> None:
        key = question.data.decode(errors="replace")
        has_task = key in self._answered or any(
            isinstance(held, LocalTask) and held.task.envelope.metadata.attempt.key == key
            for held in self._held()
        )
        if question.reply:
            self._backend.transport.notify(question.reply, HAS_TASK if has_task else LACKS_TASK)
