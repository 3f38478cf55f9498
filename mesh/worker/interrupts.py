"""Telling long handlers that their work is no longer wanted."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from mesh.core.job.attempts import wants_task
from mesh.core.keys import job_key
from mesh.errors import MeshError
from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.store.journals import read_head
from mesh.worker.queues import SLOW_SECONDS, HeldTask

WATCH_SECONDS = 0.25
_MAX_WATCH_SECONDS = 5.0


async def watch_for_interrupts(backend: Backend, running: Collection[HeldTask]) -> None:
    """Read the jobs of running tasks, less often as the tasks grow older."""
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        now = loop.time()
        heads: dict[str, Object] = {}
        for held in [each for each in running if each.attempt and each.next_interrupt_check <= now]:
            if held.attempt is None or held.attempt[0].interrupted:
                continue
            (task, metadata), age = held.attempt, now - held.arrived
            if age > SLOW_SECONDS:
                # The topic counts as slow at once, and so leaves the shortcut before the task ends.
                held.queue.topic.seconds = max(held.queue.topic.seconds or 0, age)
            held.next_interrupt_check = now + min(age / 10, _MAX_WATCH_SECONDS)
            key = job_key(metadata.get("jid") or "-")
            with suppress(MeshError):
                if key not in heads:
                    heads[key] = await read_head(backend, key)
                overdue = metadata.get("deadline", float("inf")) <= backend.transport.now_ms()
                if overdue or not wants_task(heads[key], metadata):
                    task.interrupted = True
