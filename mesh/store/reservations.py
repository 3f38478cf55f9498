"""Starting a job. Its start waits on a subject of its own, its *slot*, so that ids are unique."""

import asyncio
from collections.abc import Awaitable

from mesh.core.job.admission import gives_way
from mesh.core.turn import Message
from mesh.errors import InvalidData
from mesh.jsondata import Object
from mesh.store.backend import Backend, encode_message
from mesh.store.incoming import read_internal
from mesh.store.journals import read_head
from mesh.transport import parts
from mesh.transport.port import Conflict


def _put(backend: Backend, start: Message, expect: int | None) -> Awaitable[int]:
    layout, key = backend.layout, start["to"]
    raw = encode_message(start)
    return parts.send(backend.transport, layout.slot(key), raw, layout.values(key), expect=expect)


def claim(backend: Backend, start: Message) -> Awaitable[object]:
    """Queue a start; the result is false if another job has its id. Safe to repeat."""
    if start["id"] == start["life"]:
        # Nobody else can want a generated id.
        return _put(backend, start, None)
    return _contend(backend, start)


async def _contend(backend: Backend, start: Message) -> bool:
    key, life, now_ms = start["to"], start["life"], backend.transport.now_ms
    delay = 0.005
    while True:
        head = await read_head(backend, key)
        if _has_run(life, head):
            return True
        if head and not gives_way(head, start, now_ms()):
            return False
        replaces = head.get("life")
        try:
            await _put(backend, {**start, "replaces": replaces}, 0)
        except Conflict:
            rival = await waiting_start(backend, key)
            if rival is None or rival[0].get("replaces") != replaces:
                # The slot is about to be free: what it holds has run, or can never run.
                await asyncio.sleep(delay := min(delay * 2, 0.5))
                continue
            if rival[0]["life"] != life:
                return False
        # A rival may have passed through the slot since the first read. If none did, none can.
        head = await read_head(backend, key)
        return head.get("life") in (None, replaces) or _has_run(life, head)


def _has_run(life: str, head: Object) -> bool:
    return life in (head.get("life"), *head.get("earlier_lives", ()))


async def waiting_start(backend: Backend, key: str) -> tuple[Message, int] | None:
    """The start in a job's slot, and its sequence. Read this before the journal, never after."""
    stored = await backend.transport.last(backend.layout.queue, backend.layout.slot(key))
    if stored is None:
        return None
    try:
        raw = await parts.body(backend.transport, backend.layout, stored)
        start = read_internal(raw)
    except InvalidData:
        # It has just been dealt with, or is on its way to the dead letters.
        return None
    return (start, stored.sequence) if start["type"] == "start" else None
