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
from mesh.worker.capacity import SLOW_SECONDS, Work

WATCH_SECONDS = 0.25
_MAX_WATCH_SECONDS = 5.0


async def watch_for_interrupts(backend: Backend, running: Collection[Work]) -> None:
    """Older tasks are checked less often."""
    loop = asyncio.get_running_loop()
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        now = loop.time()
        heads: dict[str, Object] = {}
        for work in [each for each in running if each.task and each.next_check <= now]:
            task, age = work.task, now - work.arrived
            if task is None or work.envelope is None or task.interrupted:
                continue
            if age > SLOW_SECONDS:
                work.lane.topic.seconds = max(work.lane.topic.seconds or 0, age)
            work.next_check = now + min(age / 10, _MAX_WATCH_SECONDS)
            metadata = work.envelope["metadata"]
            key = job_key(metadata.get("jid") or "-")
            with suppress(MeshError):
                if key not in heads:
                    heads[key] = await read_head(backend, key)
                overdue = metadata.get("deadline", float("inf")) <= backend.transport.now_ms()
                if overdue or not wants_task(heads[key], metadata):
                    task.interrupted = True
