"""Starting a job. Its start waits on a subject of its own, which *reserves* the job's id.

Reading the journal before and after taking that subject makes ids unique.
"""

import asyncio
from collections.abc import Awaitable
from typing import NamedTuple

from mesh.core.format.base import replace
from mesh.core.format.codec import decode_message, encode_message
from mesh.core.format.job import JobHead
from mesh.core.format.messages import Start
from mesh.core.job.start_message import may_take_id
from mesh.errors import InvalidData
from mesh.store.backend import Backend
from mesh.store.journals import read_head
from mesh.transport import parts
from mesh.transport.port import Conflict


class WaitingStart(NamedTuple):
    start: Start
    sequence: int


def queue_start(backend: Backend, start: Start) -> Awaitable[object]:
    """The result is false if another job has its id. Safe to repeat."""
    if start.job_id == start.run_id:
        # Nobody else can want a generated id.
        return _put(backend, start, None)
    return _reserve(backend, start)


def _put(backend: Backend, start: Start, expect: int | None) -> Awaitable[int]:
    layout, key, raw = backend.layout, start.to, encode_message(start)
    return parts.send(
        backend.transport, layout.reservation(key), raw, layout.values(key), expect=expect
    )


async def _reserve(backend: Backend, start: Start) -> bool:
    delay = 0.005
    while True:
        head = await read_head(backend, start.to, JobHead)
        if _has_run(start, head):
            return True
        if not may_take_id(start, head, backend.transport.now_ms()):
            return False
        replaces = head.run_id if head.exists else None
        try:
            await _put(backend, replace(start, replaces=replaces), 0)
        except Conflict:
            rival = await waiting_start(backend, start.to)
            if rival is None or rival.start.replaces != replaces:
                # The subject is about to be free: the start there has run, or can never run.
                await asyncio.sleep(delay := min(delay * 2, 0.5))
                continue
            if rival.start.run_id != start.run_id:
                return False
        # A rival may have come and gone since the first read. If none did, none can.
        head = await read_head(backend, start.to, JobHead)
        return not head.exists or head.run_id == replaces or _has_run(start, head)


def _has_run(start: Start, head: JobHead) -> bool:
    return start.run_id in (head.run_id, *head.earlier_runs)


async def waiting_start(backend: Backend, key: str) -> WaitingStart | None:
    """The start that has reserved a job's id. Read this before the journal, never after."""
    stored = await backend.transport.last(backend.layout.queue, backend.layout.reservation(key))
    if stored is None:
        return None
    try:
        start = decode_message(await parts.body(backend.transport, backend.layout, stored))
    except InvalidData:
        # It has just been dealt with, or is on its way to the dead letters.
        return None
    return WaitingStart(start, stored.sequence) if isinstance(start, Start) else None
