"""A job's history, read once and then only as it grows. Values stay in the journal."""

import asyncio
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from math import inf
from typing import NamedTuple

from mesh.client.attempts import Attempts
from mesh.client.history import HistoryEvent, event_of, numbered, read_history
from mesh.client.waiting import read_patiently
from mesh.core.keys import job_key
from mesh.core.record import Journal
from mesh.flow.model import Graph
from mesh.store.archive import history_records
from mesh.store.backend import Backend
from mesh.store.retries import patiently

_JOBS_KEPT = 16
_MARK_EVENTS = 64
_MARK_BYTES = 1 << 20
_PAGE_BYTES = 8 << 20


class _Mark(NamedTuple):
    """A place at which reading can begin: how much lies before it."""

    events: int
    sequence: int
    bytes: int


class Trace:
    def __init__(self, backend: Backend, journal: Journal, graph: Graph) -> None:
        self.journal, self.graph = journal, graph
        self.attempts = Attempts(graph)
        self.identity = _identity(journal)
        self._backend = backend
        self._read = _Mark(0, 0, 0)
        self._marks = [self._read]

    @property
    def is_behind(self) -> bool:
        return self._read.sequence < self.journal.sequence

    async def read(self, seconds: float = inf, events: float = inf) -> None:
        """Read on to the end, or for this long, or until this many events are known."""
        deadline = asyncio.get_running_loop().time() + seconds
        if self.is_behind and self._read.events < events:
            await patiently("read the history", partial(self._read_on, deadline, events))

    async def _read_on(self, deadline: float, events: float) -> None:
        journal, head, loop = self.journal, self.journal.state.head, asyncio.get_running_loop()
        start = max(journal.first, self._read.sequence + 1)
        records = history_records(self._backend, job_key(head["id"]), head, start, journal.sequence)
        async for record, sequence, size in records:
            for number, event in numbered(record):
                self.attempts.add(event_of(number, event))
            read = self._read = _Mark(record["head"]["events"], sequence, self._read.bytes + size)
            last = self._marks[-1]
            if read.events >= last.events + _MARK_EVENTS or read.bytes >= last.bytes + _MARK_BYTES:
                self._marks.append(read)
                # Other requests get their turn.
                await asyncio.sleep(0)
            if read.events >= events or loop.time() > deadline:
                return
        self._read = self._read._replace(sequence=journal.sequence)

    async def events(self, after: int, limit: int) -> list[HistoryEvent]:
        """The events after a number; fewer than `limit` where they are large."""
        while True:
            events, after = await self._page(after, limit)
            # What was read once may have been pruned since.
            if events or (after >= self._read.events and not self.is_behind):
                return events

    async def _page(self, after: int, limit: int) -> tuple[list[HistoryEvent], int]:
        await self.read(events=after + limit)
        marks = [*self._marks, self._read]
        begin = marks[bisect_right(marks, after, hi=len(marks) - 1, key=lambda m: m.events) - 1]
        for end in marks:
            is_full = end.events >= after + limit or end.bytes >= begin.bytes + _PAGE_BYTES
            if is_full and end.events > after:
                break
        journal = replace(self.journal, sequence=end.sequence)
        read = partial(read_history, self._backend, journal, after, begin.sequence)
        return (await patiently("read the history", read))[:limit], max(after, end.events)

    async def event(self, number: int | None) -> HistoryEvent | None:
        """None if it has been pruned."""
        found = await self.events(number - 1, 1) if number and number > 0 else []
        return found[0] if found and found[0].number == number else None


def _identity(journal: Journal) -> tuple[str, str]:
    return journal.state.head["life"], journal.state.head["version"]


class _Slot:
    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.trace: Trace | None = None


class Traces:
    """Of the jobs that were looked at last."""

    def __init__(self) -> None:
        self._slots: OrderedDict[tuple[Backend, str], _Slot] = OrderedDict()

    @asynccontextmanager
    async def of(self, backend: Backend, job_id: str) -> AsyncIterator[Trace]:
        """With its journal at the newest record, and for this caller alone."""
        slot = self._slots.pop((backend, job_id), None) or _Slot()
        self._slots[backend, job_id] = slot
        if len(self._slots) > _JOBS_KEPT:
            self._slots.popitem(last=False)
        async with slot.lock:
            trace = slot.trace
            journal = await read_patiently(backend, job_id, trace.journal if trace else None)
            if trace is None or trace.identity != _identity(journal):
                head = journal.state.head
                read = partial(backend.catalog.flow, head["version"])
                graph = (await patiently("read the flow", read)).graphs[head["topic"]]
                trace = slot.trace = Trace(backend, journal, graph)
            trace.journal = journal
            yield trace
