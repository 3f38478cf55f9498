"""Reading journals. The newest record always comes from the leader."""

from collections.abc import AsyncIterator

from mesh.core.record import Journal, decode_record
from mesh.errors import Unavailable
from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.transport import parts
from mesh.transport.port import Stored

_SCAN_LIMIT = 1000
_TRIES = 5


def record_subject(backend: Backend, key: str) -> tuple[str, str]:
    stream, prefix = backend.layout.journal(key)
    return stream, f"{prefix}.log.record"


async def open_record(backend: Backend, stored: Stored) -> tuple[Object, int, int]:
    """The record, its sequence and its size."""
    raw = await parts.body(backend.transport, backend.layout, stored)
    return decode_record(raw), stored.sequence, len(raw)


async def last_record(backend: Backend, key: str) -> tuple[Object, int] | None:
    for _ in range(_TRIES):
        stored = await backend.transport.last(*record_subject(backend, key))
        try:
            return None if stored is None else (await open_record(backend, stored))[:2]
        except parts.PartsMissing:
            continue
    raise Unavailable(f"the journal of {key} lacks the parts of its last record")


async def read_head(backend: Backend, key: str) -> Object:
    """The machine's head; empty if there is no such machine."""
    last = await last_record(backend, key)
    return {} if last is None else dict(last[0]["head"])


async def records(
    backend: Backend, key: str, start: int, end: int
) -> AsyncIterator[tuple[Object, int, int]]:
    """The records that still exist from sequence `start` to `end`."""
    stream, subject = record_subject(backend, key)
    while start <= end:
        found = await backend.transport.scan(stream, subject, start, _SCAN_LIMIT)
        if not found:
            # The replica that answered may be behind.
            stored = await backend.transport.first(stream, subject, start)
            found = [stored] if stored else []
        if not found:
            return
        for stored in found:
            if stored.sequence <= end:
                yield await open_record(backend, stored)
        start = found[-1].sequence + 1


async def catch_up(backend: Backend, key: str, journal: Journal) -> Journal:
    """The journal at its newest record: the same object if that could be brought up to date."""
    for _ in range(_TRIES):
        stored = await backend.transport.last(*record_subject(backend, key))
        if stored is None:
            return Journal() if journal.sequence else journal
        if stored.sequence == journal.sequence:
            return journal
        try:
            last = await open_record(backend, stored)
            record = last[0]
            if not journal.follows(record):
                start = max(journal.sequence + 1, record["base"])
                async for earlier in records(backend, key, start, record["previous"]):
                    if journal.follows(earlier[0]):
                        journal.read(*earlier)
            if journal.follows(record):
                journal.read(*last)
                return journal
        except parts.PartsMissing:
            pass
        # Older records were trimmed while they were read, so a newer whole one exists.
        journal = Journal()
    raise Unavailable(f"the journal of {key} has a gap")
