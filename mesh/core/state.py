"""The state of one machine: a small head, and tables of rows, changed in transactions.

Rows, and the values in the head, are replaced and never edited. So a transaction knows what it
changed without comparing, can be rolled back, and values may be shared freely.
"""

from typing import Final

from mesh.jsondata import Json, Object

Tables = dict[str, dict[str, Json]]

_ABSENT: Final = object()
_NO_ROWS: Final[dict[str, Json]] = {}


class State:
    __slots__ = ("_committed_head", "_replaced", "head", "tables")

    def __init__(self) -> None:
        self.head: Object = {}
        self.tables: Tables = {}
        self._committed_head: Object = {}
        self._replaced: dict[tuple[str, str], Json] = {}

    def rows(self, table: str) -> dict[str, Json]:
        """A table, for reading only. Its order means nothing."""
        return self.tables.get(table, _NO_ROWS)

    def get(self, table: str, key: str) -> Json:
        return self.tables.get(table, _NO_ROWS).get(key)

    def put(self, table: str, key: str, row: Json) -> None:
        rows = self.tables.get(table)
        if rows is None:
            rows = self.tables[table] = {}
        self._replaced.setdefault((table, key), rows.get(key, _ABSENT))
        rows[key] = row

    def pop(self, table: str, key: str) -> Json:
        rows = self.tables.get(table)
        if rows is None or key not in rows:
            return None
        row = rows.pop(key)
        self._replaced.setdefault((table, key), row)
        if not rows:
            del self.tables[table]
        return row

    def clear(self, table: str) -> None:
        for key, row in self.tables.pop(table, _NO_ROWS).items():
            self._replaced.setdefault((table, key), row)

    def count(self, counter: str = "serial") -> int:
        """The next number, from 1, of a counter in the head."""
        number: int = self.head.get(counter, 0) + 1
        self.head[counter] = number
        return number

    @property
    def changed(self) -> bool:
        return bool(self._replaced) or self.head != self._committed_head

    @property
    def committed_head(self) -> Object:
        return self._committed_head

    def changes(self) -> tuple[Tables, dict[str, list[str]]]:
        """The rows written, and the keys removed, since the last commit."""
        written: Tables = {}
        removed: dict[str, list[str]] = {}
        for (table, key), old in self._replaced.items():
            row = self.tables.get(table, _NO_ROWS).get(key, _ABSENT)
            if row is not _ABSENT:
                written.setdefault(table, {})[key] = row
            elif old is not _ABSENT:
                removed.setdefault(table, []).append(key)
        return written, removed

    def commit(self) -> None:
        self._committed_head = self.head.copy()
        self._replaced = {}

    def roll_back(self) -> None:
        for (table, key), old in list(self._replaced.items()):
            if old is _ABSENT:
                self.pop(table, key)
            else:
                self.put(table, key, old)
        self.head = self._committed_head
        self.commit()
