"""A machine's state, and how it is written to its journal and read back.

A record is whole when the state is small, or when the changes since the last whole record outweigh
that record. So writing and loading both cost in proportion to the live state.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from msgspec import Raw

from mesh.core.format.base import Head
from mesh.core.format.codec import FORMAT, encode
from mesh.core.format.events import Event
from mesh.core.format.job import JobHead
from mesh.core.format.record import HeadType_co, Record
from mesh.core.format.state import State

SMALL_STATE_BYTES = 4096
HEAVY_STATE_BYTES = 32 * 1024 * 1024

StateType_co = TypeVar("StateType_co", bound=State, covariant=True)


class StoredRecord(NamedTuple, Generic[HeadType_co]):
    record: Record[HeadType_co]
    sequence: int
    size: int


@dataclass(slots=True)
class Journal(Generic[StateType_co]):
    """A machine's state, and the place in its journal that the state reflects."""

    state: StateType_co
    sequence: int = 0
    """Of the last record that was read or written; 0 if there is none."""
    base: int = 0
    first: int = 0
    whole_bytes: int = 0
    change_bytes: int = 0
    base_events: int = 0
    """How many events the job had with its last whole record."""

    @property
    def is_heavy(self) -> bool:
        return self.whole_bytes + self.change_bytes > HEAVY_STATE_BYTES

    @property
    def is_new_run(self) -> bool:
        """Whether the open transaction starts a job, perhaps in place of one that has expired."""
        before, head = self.state.committed_head, self.state.head
        return type(before) is JobHead and type(head) is JobHead and before.run_id != head.run_id

    def emptied(self) -> "Journal[StateType_co]":
        return Journal(type(self.state)())

    def draft(self, events: list[Event]) -> Record[Head]:
        """The record for the state's open transaction."""
        state = self.state
        before, head = state.committed_head, state.head
        is_new_run = self.is_new_run
        first = 0 if is_new_run else self.first
        # A machine that may expire can lose its earlier records to a purge at any moment.
        if (
            is_new_run
            or self.whole_bytes < max(SMALL_STATE_BYTES, self.change_bytes)
            or before.expires is not None
            or head.expires is not None
        ):
            tables = Raw(encode({name: rows for name, rows in state.tables.items() if rows}))
            return Record(FORMAT, self.sequence, 0, first, head, tables, {}, events)
        written, removed = state.changes()
        tables = Raw(encode(written))
        return Record(FORMAT, self.sequence, self.base, first, head, tables, removed, events)

    def written(self, stored: StoredRecord[Head]) -> None:
        record, self.sequence, size = stored
        self.first = record.first or self.sequence
        if record.base:
            self.change_bytes += size
        else:
            self.base, self.whole_bytes, self.change_bytes = self.sequence, size, 0
            self.base_events = record.head.events if isinstance(record.head, JobHead) else 0
        self.state.commit()

    def can_read(self, record: Record[Head]) -> bool:
        """Whether the record is whole, or the next after this state."""
        return not record.base or record.previous == self.sequence

    def read(self, stored: StoredRecord[Head]) -> None:
        record = stored.record
        state = self.state if record.base else type(self.state)()
        state.load(record.head, record.tables, record.removed)
        self.state = state
        self.written(stored)
