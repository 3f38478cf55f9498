"""Records: how a machine's state is written to its journal and read back.

A record holds results, so reading evaluates nothing. It has the whole head, and either all the
tables or the rows that changed. It is whole when the state is small or the changes since the last
whole record outweigh that record, so writing and loading both cost in proportion to the live state.

format    FORMAT                                  head     the machine's head
previous  sequence of the record before, or 0     tables   all rows, or those written
base      of the last whole record; 0 in one      removed  keys removed, by table
first     of this life's first record; 0 in it    events   what happened, for the history
"""

from dataclasses import dataclass, field

import orjson

from mesh.core.state import State
from mesh.errors import NewerFormat
from mesh.jsondata import Object

FORMAT = 1
SMALL_STATE_BYTES = 4096
HEAVY_STATE_BYTES = 32 * 1024 * 1024


def require_format(stored: Object, what: str) -> Object:
    if stored.get("format", FORMAT) > FORMAT:
        raise NewerFormat(
            f"{what} has format {stored['format']}, and this mesh reads up to {FORMAT}: "
            "upgrade mesh"
        )
    return stored


def decode_record(raw: bytes) -> Object:
    return require_format(orjson.loads(raw), "a journal record")


@dataclass(slots=True)
class Journal:
    """A machine's state, and the place in its journal that the state reflects."""

    state: State = field(default_factory=State)
    sequence: int = 0
    base: int = 0
    first: int = 0
    whole_bytes: int = 0
    change_bytes: int = 0
    base_events: int = 0

    @property
    def is_heavy(self) -> bool:
        return self.whole_bytes + self.change_bytes > HEAVY_STATE_BYTES

    def draft(self, events: list[Object]) -> Object:
        """The record for the state's open transaction."""
        state = self.state
        before = state.committed_head
        reborn = before.get("life") != state.head.get("life")
        record = {
            "format": FORMAT,
            "previous": self.sequence,
            "base": 0,
            "first": 0 if reborn else self.first,
            "head": state.head,
            "tables": state.tables,
            "events": events,
        }
        # A machine that may expire can lose its earlier records to a purge at any moment.
        if not (
            reborn
            or self.whole_bytes < max(SMALL_STATE_BYTES, self.change_bytes)
            or "expires" in before
            or "expires" in state.head
        ):
            record["base"] = self.base
            record["tables"], record["removed"] = state.changes()
        return record

    def written(self, record: Object, sequence: int, size: int) -> None:
        self.sequence = sequence
        self.first = record["first"] or sequence
        if record["base"]:
            self.change_bytes += size
        else:
            self.base, self.whole_bytes, self.change_bytes = sequence, size, 0
            self.base_events = record["head"].get("events", 0)
        self.state.commit()

    def follows(self, record: Object) -> bool:
        return not record["base"] or record["previous"] == self.sequence

    def read(self, record: Object, sequence: int, size: int) -> None:
        state = self.state
        state.head = record["head"]
        if record["base"]:
            for table, keys in record["removed"].items():
                for key in keys:
                    state.pop(table, key)
            for table, rows in record["tables"].items():
                state.tables.setdefault(table, {}).update(rows)
        else:
            state.tables = record["tables"]
        self.written(record, sequence, size)
