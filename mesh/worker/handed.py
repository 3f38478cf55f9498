"""Answering routers that ask whether this process still has a task that it was handed.

It also has a task whose reply has yet to reach the job, which may take long if the process stalls.
So the leases of answered tasks are kept for a while. That is counted in sweeps, which a stall puts
off.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from mesh.core.job.tasks import HAS_TASK, LACKS_TASK
from mesh.store.backend import Backend
from mesh.transport.port import Notice
from mesh.worker.heartbeat import Heartbeat
from mesh.worker.lease import Lease
from mesh.worker.queues import HeldTask, LocalTask

_SWEEP_SECONDS = 1.0
_SLOW_SECONDS = 1.0
_QUICK_SWEEPS = 2
"""The reply of a quick task is recorded at once, unless the process stalls."""
_SLOW_SWEEPS = 60
"""Other replies may go through the queue."""

_Answered = dict[str, Lease]
"""By the key of the attempt."""


class HandedTasks:
    def __init__(
        self, backend: Backend, heartbeat: Heartbeat, held: Callable[[], Iterable[HeldTask]]
    ) -> None:
        self._backend, self._heartbeat, self._held = backend, heartbeat, held
        self.number = backend.new_process_number()
        self._quick: deque[_Answered] = deque({} for _ in range(_QUICK_SWEEPS))
        self._slow: deque[_Answered] = deque({} for _ in range(_SLOW_SWEEPS))

    async def listen(self) -> None:
        backend = self._backend
        stop = await backend.transport.listen(backend.layout.worker(self.number), self._answer)
        try:
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                self._sweep()
        finally:
            stop()

    def note_answered(self, held: LocalTask, *, was_queued: bool = False) -> None:
        held.lease.note_answered()
        is_slow = was_queued or self._heartbeat.now() > held.arrived + _SLOW_SECONDS
        newest = (self._slow if is_slow else self._quick)[-1]
        key = held.task.envelope.metadata.attempt.key
        if newest.setdefault(key, held.lease) is not held.lease:
            held.lease.release()

    def _sweep(self) -> None:
        quick, slow = self._quick.popleft(), self._slow.popleft()
        since = self._heartbeat.now() - (_QUICK_SWEEPS + 1) * _SWEEP_SECONDS
        is_recorded = self._heartbeat.is_steady_since(since)
        self._quick.append({})
        self._slow.append({} if is_recorded else quick)
        for lease in (*slow.values(), *(quick.values() if is_recorded else ())):
            lease.release()

    def _answer(self, question: Notice) -> None:
        key = question.data.decode(errors="replace")
        has_task = any(key in each for each in (*self._quick, *self._slow)) or any(
            isinstance(held, LocalTask) and held.task.envelope.metadata.attempt.key == key
            for held in self._held()
        )
        if question.reply:
            self._backend.transport.notify(question.reply, HAS_TASK if has_task else LACKS_TASK)
