"""The large values that a machine's rows hold, and the stored parts that new values may use.

Old records are trimmed up to a whole record, and with them go the parts that it does not name. So a
value's parts are used again only while some row holds it.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from mesh.core.format.record import Path, StoredValue
from mesh.core.format.state import State
from mesh.core.values.cover import Parts
from mesh.core.values.cut import put
from mesh.jsondata import Json

_BASES = 8
_ALIKE = 64

Keys = Mapping[str, Iterable[str | int]]
"""Of rows, by table."""


@dataclass(slots=True, eq=False)
class Value:
    stored: StoredValue
    value: Json = None
    """None until it has been read."""
    parts: Parts = ()
    places: int = 0


class HeldValues:
    def __init__(self) -> None:
        self.size = 0
        """About how much memory they take, once all are read."""
        self.by_id: dict[int, Value] = {}
        self._values: dict[StoredValue, Value] = {}
        self._rows: dict[Path, list[tuple[Path, Value]]] = {}
        self._unfilled: dict[Path, None] = {}
        self._doubtful: list[Value] = []
        """Those that may have no place any more."""
        self._by_prefix: dict[bytes, deque[Value]] = {}
        self._recent: deque[Value] = deque(maxlen=_BASES)

    def bases(self, prefix: bytes) -> list[Parts]:
        """The values that one with this beginning may have parts in common with, newest first."""
        found = (*self._by_prefix.get(prefix, ()), *self._recent)
        return [each.parts for each in dict.fromkeys(found)]

    def add(self, stored: StoredValue, value: Json, parts: Parts) -> Value:
        """A value that was stored or read. An equal one that is held already takes its place."""
        held = self._held(stored)
        if held.value is None:
            held.value, held.parts, self.by_id[id(value)] = value, parts, held
            self._by_prefix.setdefault(parts[0].prefix, deque(maxlen=_ALIKE)).appendleft(held)
            self._recent.appendleft(held)
        return held

    def _held(self, stored: StoredValue) -> Value:
        if stored not in self._values:
            self._values[stored] = Value(stored)
            self._doubtful.append(self._values[stored])
            self.size += stored.size
        return self._values[stored]

    def note_record(
        self, values: list[tuple[StoredValue, list[Path]]], changed: Iterable[Keys] | None
    ) -> None:
        """`changed` has the rows that the record wrote and removed; None if it is whole."""
        if changed is None:
            rows = list(self._rows)
        else:
            rows = [(name, key) for keys in changed for name in keys for key in keys[name]]
        for row in rows:
            for _, held in self._rows.pop(row, ()):
                held.places -= 1
                self._doubtful.append(held)
        for stored, places in values:
            for place in (each for each in places if each[0] != "events"):
                (held := self._held(stored)).places += 1
                self._rows.setdefault(place[:2], []).append((place[2:], held))
                self._unfilled[place[:2]] = None

    def unread(self) -> list[StoredValue]:
        """These must be added before `fill`."""
        held = (each for row in self._unfilled for _, each in self._rows.get(row, ()))
        return [each.stored for each in dict.fromkeys(held) if each.value is None]

    def fill(self, state: State) -> None:
        """Put the values into the latest records' rows, and let go of those without a place."""
        for name, key in (row for row in self._unfilled if row in self._rows):
            assert isinstance(name, str)
            row = state.tables[name][key]
            for path, held in sorted(self._rows[name, key], key=lambda each: len(each[0])):
                row = put(row, path, held.value)
            state.restore(name, key, row)
        self._unfilled.clear()
        for held in self._doubtful:
            if not held.places and self._values.get(held.stored) is held:
                self._forget(held)
        self._doubtful.clear()

    def _forget(self, held: Value) -> None:
        del self._values[held.stored]
        self.size -= held.stored.size
        if held.value is not None:
            del self.by_id[id(held.value)]
            alike = self._by_prefix.get(prefix := held.parts[0].prefix)
            for values in (alike, self._recent):
                if values is not None and held in values:
                    values.remove(held)
            if not alike:
                self._by_prefix.pop(prefix, None)
