"""A machine's state, and how it is written to its journal and read back.

A record is whole when the state is small, or when the changes since the last whole record outweigh
that record. So writing and loading both cost in proportion to the live state.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from mesh.core.format.base import Head
from mesh.core.format.codec import FORMAT
from mesh.core.format.events import Event
from mesh.core.format.job import JobHead
from mesh.core.format.record import Draft, HeadType_co, Record
from mesh.core.format.state import State
from mesh.core.values.held import HeldValues, Keys
from mesh.limits import QUIET_MS

SMALL_STATE_BYTES = 4096
_PURGE_MARGIN_MS = 5 * QUIET_MS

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
    values: HeldValues | None = None
    """None if no row has held a large value."""

    @property
    def size(self) -> int:
        """About how much memory the state takes."""
        return self.whole_bytes + self.change_bytes + (self.values.size if self.values else 0)

    @property
    def is_new_run(self) -> bool:
        """Whether the open transaction starts a job, perhaps in place of one that has expired."""
        before, head = self.state.committed_head, self.state.head
        return type(before) is JobHead and type(head) is JobHead and before.run_id != head.run_id

    def emptied(self) -> "Journal[StateType_co]":
        return Journal(type(self.state)())

    def may_be_purged(self, now: int) -> bool:
        """Whether a purge could take its records and parts before the next record is stored."""
        expires = self.state.committed_head.expires
        return expires is not None and expires < now + _PURGE_MARGIN_MS

    def draft(self, events: list[Event], now: int) -> Draft:
        """The record for the state's open transaction."""
        state = self.state
        before, head = state.committed_head, state.head
        is_new_run = self.is_new_run
        first = 0 if is_new_run else self.first
        if (
            is_new_run
            or self.whole_bytes < max(SMALL_STATE_BYTES, self.change_bytes)
            or self.may_be_purged(now)
            # A job that has ended is read in one piece.
            or (type(head) is JobHead and (before.expires or head.expires) is not None)
        ):
            tables = {name: rows for name, rows in state.tables.items() if rows}
            return Draft(FORMAT, self.sequence, 0, first, head, tables, {}, events)
        return Draft(FORMAT, self.sequence, self.base, first, head, *state.changes(), events)

    def written(self, record: Draft, sequence: int, size: int) -> None:
        self._move_to(record, sequence, size, record.tables)
        if self.values is not None:
            self.values.fill(self.state)

    def _move_to(self, record: Record[Head], sequence: int, size: int, written: Keys) -> None:
        self.sequence, self.first = sequence, record.first or sequence
        if record.base:
            self.change_bytes += size
        else:
            self.base, self.whole_bytes, self.change_bytes = sequence, size, 0
            self.base_events = record.head.events if isinstance(record.head, JobHead) else 0
        self.state.commit()
        if record.values or self.values is not None:
            self.values = self.values or HeldValues()
            self.values.note_record(
                record.values, (written, record.removed) if record.base else None
            )

    def can_read(self, record: Record[Head]) -> bool:
        """Whether the record is whole, or the next after this state."""
        return not record.base or record.previous == self.sequence

    def read(self, stored: StoredRecord[Head]) -> None:
        """Its rows lack their large values until `values.fill`."""
        record = stored.record
        state = self.state if record.base else type(self.state)()
        written = state.load(record.head, record.tables, record.removed)
        self.state = state
        self._move_to(*stored, written)
