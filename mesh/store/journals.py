"""Reading journals. The newest record always comes from the leader."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial

from mesh.core.format.base import Head
from mesh.core.format.codec import HeadType, decode_record
from mesh.core.format.job import JobHead
from mesh.core.format.state import State
from mesh.core.journal import Journal, StateType_co, StoredRecord
from mesh.core.keys import job_key
from mesh.errors import Unavailable
from mesh.store.backend import Backend
from mesh.store.values import ValueReader
from mesh.transport import parts
from mesh.transport.port import Stored, read_page

_TRIES = 5

RecordReader = Callable[[int, int], AsyncIterator[StoredRecord[Head]]]
"""Gives the records that still exist, from one journal sequence to another."""
MakeRoom = Callable[[int], Awaitable[None]]
"""Awaited before much is read, with about how much memory the state will take in all."""


def record_subject(backend: Backend, key: str) -> tuple[str, str]:
    stream, prefix = backend.layout.journal(key)
    return stream, f"{prefix}.log.record"


async def open_record(
    backend: Backend, stored: Stored, head_class: type[HeadType]
) -> StoredRecord[HeadType]:
    raw = await parts.body(backend.transport, backend.layout, stored)
    return StoredRecord(decode_record(raw, head_class), stored.sequence, len(raw))


async def last_record(
    backend: Backend, key: str, head_class: type[HeadType]
) -> StoredRecord[HeadType] | None:
    for _ in range(_TRIES):
        stored = await backend.transport.last(*record_subject(backend, key))
        try:
            return None if stored is None else await open_record(backend, stored, head_class)
        except parts.PartsMissing:
            continue
    raise Unavailable(f"the journal of {key} lacks the parts of its last record")


async def read_head(backend: Backend, key: str, head_class: type[HeadType]) -> HeadType:
    """If there is no such machine, its head has only defaults."""
    last = await last_record(backend, key, head_class)
    return head_class() if last is None else last.record.head


async def read_job_head(backend: Backend, job_id: str) -> JobHead:
    return await read_head(backend, job_key(job_id), JobHead)


async def records(
    backend: Backend, key: str, head_class: type[HeadType], start: int, end: int
) -> AsyncIterator[StoredRecord[HeadType]]:
    """The records that are still in the journal, from sequence `start` to `end`."""
    stream, subject = record_subject(backend, key)
    while start <= end:
        found = await read_page(backend.transport, stream, subject, start)
        if not found:
            return
        for stored in found:
            if stored.sequence <= end:
                yield await open_record(backend, stored, head_class)
        start = found[-1].sequence + 1


async def load(
    backend: Backend,
    key: str,
    journal: Journal[State],
    target: StoredRecord[Head],
    read: RecordReader,
    make_room: MakeRoom | None = None,
) -> bool:
    """Bring a journal to its state as of a later record. False if records are missing.

    This is the only way in which a state is loaded.
    """
    record = target.record
    if not journal.can_read(record):
        async for earlier in read(max(journal.sequence + 1, record.base), record.previous):
            if journal.can_read(earlier.record):
                journal.read(earlier)
    if not journal.can_read(record):
        return False
    journal.read(target)
    if journal.values is not None:
        if make_room is not None and journal.values.unread():
            await make_room(journal.size)
        await ValueReader(backend.transport, backend.layout.journal(key)[0]).fill_rows(journal)
    return True


async def catch_up(
    backend: Backend, key: str, journal: Journal[StateType_co], make_room: MakeRoom | None = None
) -> Journal[StateType_co]:
    """The journal at its newest record: the same object if that could be brought up to date."""
    head_class = journal.state.head_class
    for _ in range(_TRIES):
        stored = await backend.transport.last(*record_subject(backend, key))
        if stored is None:
            return journal.emptied() if journal.sequence else journal
        # A load that was cut short may have left values unread.
        if stored.sequence == journal.sequence and not (journal.values and journal.values.unread()):
            return journal
        if stored.sequence == journal.sequence:
            journal = journal.emptied()
        try:
            if make_room is not None and parts.PARTS in stored.headers:
                await make_room(parts.size(stored))
            newest = await open_record(backend, stored, head_class)
            if await load(
                backend, key, journal, newest, partial(records, backend, key, head_class), make_room
            ):
                return journal
        except parts.PartsMissing:
            pass
        # Older records were trimmed while they were read, so a newer whole one exists.
        journal = journal.emptied()
    raise Unavailable(f"the journal of {key} has a gap")
