"""Telling long handlers that their work is no longer wanted."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress

from mesh.core.format.job import JobHead
from mesh.core.job.tasks import SLOW_SECONDS, wants_task
from mesh.errors import MeshError
from mesh.store.backend import Backend
from mesh.store.journals import read_job_head
from mesh.worker.queues import HeldTask

WATCH_SECONDS = 0.25
_MAX_WATCH_SECONDS = 5.0


async def watch_for_interrupts(
    backend: Backend, running: Collection[HeldTask], clock: Callable[[], float]
) -> None:
    """Read the jobs of running tasks, less often as the tasks grow older."""
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        now = clock()
        heads: dict[str, JobHead] = {}
        for held in [each for each in running if each.attempt and each.next_interrupt_check <= now]:
            if held.attempt is None or held.attempt[0].interrupted:
                continue
            (task, metadata), age = held.attempt, now - held.arrived
            if age > SLOW_SECONDS:
                # The topic counts as slow at once, and so leaves the shortcut before the task ends.
                held.queue.topic.seconds = max(held.queue.topic.seconds or 0, age)
            held.next_interrupt_check = now + min(age / 10, _MAX_WATCH_SECONDS)
            job_id = metadata.job_id
            with suppress(MeshError):
                if job_id not in heads:
                    heads[job_id] = await read_job_head(backend, job_id)
                overdue = (metadata.deadline or float("inf")) <= backend.transport.now_ms()
                if overdue or not wants_task(heads[job_id], metadata):
                    task.interrupted = True
