"""Storing and reading the large values of records; see `mesh.core.values`."""

from collections.abc import Sequence
from itertools import chain

import orjson

from mesh.core.format.base import Head, replace
from mesh.core.format.codec import HeadType, encode
from mesh.core.format.record import Draft, Path, Record, StoredValue
from mesh.core.format.state import State
from mesh.core.journal import Journal, StoredRecord
from mesh.core.values.cover import Part, Parts, cover, prefix_of
from mesh.core.values.cut import LARGE_BYTES, Cutter, put
from mesh.core.values.held import HeldValues
from mesh.jsondata import Json, memory_of
from mesh.transport import parts
from mesh.transport.port import Transport
from mesh.transport.writer import Owner, Writer


class StoringValues:
    """Stores the large values of one record or message."""

    def __init__(self, writer: Writer, owner: Owner) -> None:
        self._writer, self._owner = writer, owner
        self.new_parts: list[int] = []
        """To take back, if the record or message is surely not stored."""

    async def store(self, raw: bytes, bases: Sequence[Parts]) -> tuple[StoredValue, Parts]:
        await parts.give_way(raw)
        view, pieces = memoryview(raw), cover(raw, bases)
        new = [view[each.start : each.end] for each in pieces if each.part is None]
        self.new_parts += (sequences := await self._writer.store_parts(self._owner, new))
        stored = map(Part.of, sequences, new)
        found = [each.part or next(stored) for each in pieces]
        await parts.give_way(raw)
        numbers, last = tuple(each.sequence for each in found), raw[pieces[-1].end :].decode()
        return StoredValue(raw[:1].decode(), numbers, last, memory_of(raw)), found

    async def take_back(self) -> None:
        await self._writer.take_back(self._owner, self.new_parts)


async def without_values(
    storing: StoringValues,
    held: HeldValues,
    draft: Draft,
    offered: Sequence[Parts],
    *,
    is_modest: bool,
) -> Draft:
    """Store the draft's large values, and give the draft that only names them.

    `offered` are those that came with its messages. If the draft `is_modest` in size, encoding a
    row is the quickest way to see that it has none.
    """
    cutter = Cutter(held.by_id)

    def cut(row: object, *path: str | int) -> Json:
        return row if is_modest and len(encode(row)) < LARGE_BYTES else cutter.cut(row, path)

    tables = {
        name: {key: cut(row, name, key) for key, row in rows.items()}
        for name, rows in draft.tables.items()
    }
    events = [cut(event, "events", index) for index, event in enumerate(draft.events)]
    if not cutter.found:
        return draft
    draft.head.has_values = True
    places: dict[StoredValue, list[Path]] = {}
    done: dict[int, StoredValue] = {}
    for path, value, raw in cutter.found:
        if id(value) in held.by_id:
            done[id(value)] = held.by_id[id(value)].stored
        elif id(value) not in done:
            raw = raw or encode(value)
            prefix = prefix_of(raw)
            bases = [*(each for each in offered if each[0].prefix == prefix), *held.bases(prefix)]
            stored, found = await storing.store(raw, bases)
            done[id(value)] = held.add(stored, value, found).stored
        places.setdefault(done[id(value)], []).append(path)
    return replace(draft, tables=tables, events=events, values=list(places.items()))


class ValueReader:
    """Reads one machine's values. Values that are read in a row often have most parts in common."""

    def __init__(self, transport: Transport, stream: str) -> None:
        self._transport, self._stream = transport, stream
        self._parts: dict[int, bytes] = {}
        self._values: dict[StoredValue, Json] = {}

    async def _read(self, stored: StoredValue) -> tuple[Json, list[bytes]]:
        known = {each: self._parts[each] for each in stored.parts if each in self._parts}
        wanted = [each for each in stored.parts if each not in known]
        found = await parts.read(self._transport, self._stream, wanted)
        self._parts = known | {each.sequence: each.data for each in found}
        pieces = [self._parts[each] for each in stored.parts]
        raw = b"".join(chain([stored.first.encode()], pieces, [stored.last.encode()]))
        await parts.give_way(raw)
        return orjson.loads(raw), pieces

    async def fill_rows(self, journal: Journal[State]) -> None:
        if (held := journal.values) is not None:
            for stored in held.unread():
                value, pieces = await self._read(stored)
                held.add(stored, value, [*map(Part.of, stored.parts, pieces)])
            held.fill(journal.state)

    async def fill_events(self, stored: StoredRecord[HeadType]) -> StoredRecord[HeadType]:
        record, values = stored.record, {}
        places = [
            (place, value) for value, all in record.values for place in all if place[0] == "events"
        ]
        for place, value in sorted(places, key=lambda each: len(each[0])):
            if value not in values:
                is_known = value in self._values
                values[value] = self._values[value] if is_known else (await self._read(value))[0]
            record = put(record, place, values[value])
        self._values = values or self._values
        return StoredRecord(
            record, stored.sequence, stored.size + sum(each.size for each in values)
        )


def parts_of(record: Record[Head]) -> set[int]:
    return {part for value, _ in record.values for part in value.parts}
