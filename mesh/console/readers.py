"""The history readers of the jobs that were looked at last, so a poll reads only new events."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from mesh.client.app import App
from mesh.client.reader import HistoryReader
from mesh.client.snapshot import read_snapshot

_JOBS_KEPT = 16


@dataclass(slots=True)
class _Entry:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    reader: HistoryReader | None = None


class Readers:
    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[App, str], _Entry] = OrderedDict()

    @asynccontextmanager
    async def of(self, app: App, job_id: str) -> AsyncIterator[HistoryReader]:
        """With a new snapshot of the job, and for this caller alone."""
        entry = self._entries.setdefault((app, job_id), _Entry())
        self._entries.move_to_end((app, job_id))
        if len(self._entries) > _JOBS_KEPT:
            self._entries.popitem(last=False)
        async with entry.lock:
            earlier = entry.reader.snapshot if entry.reader else None
            snapshot = await read_snapshot(app, job_id, earlier)
            if entry.reader is None or not entry.reader.fits(snapshot):
                entry.reader = await HistoryReader.open(snapshot, keep_attempts=True)
            entry.reader.snapshot = snapshot
            yield entry.reader
