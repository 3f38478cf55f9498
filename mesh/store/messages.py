"""Starts, tasks and replies that share their large values with their job's journal.

Such a message is in parts like any other, but its parts are cut where each large value begins and
ends. So whoever has read it can name the same parts again, in a record or in a reply.
"""

from collections.abc import Awaitable, Container, Sequence
from typing import NamedTuple

from msgspec import Raw

from mesh.core.format.codec import encode
from mesh.core.format.record import StoredValue
from mesh.core.values.cover import Part, Parts
from mesh.core.values.cut import Cutter, Large
from mesh.core.values.held import HeldValues
from mesh.jsondata import memory_of
from mesh.limits import PART_BYTES
from mesh.store.values import StoringValues
from mesh.transport import parts
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, Headers, Stored, StoreFull, Transport
from mesh.transport.writer import Owner, Writer

_MAX_VALUES = 64
_MAX_NAMED = parts.MAX_PARTS * 3 // 4
"""The rest of a message's parts are for the text between its values."""
_GAP = b"\0"
"""Stands for a large value. JSON never has this byte."""


class Destination(NamedTuple):
    subject: str
    owner: Owner
    headers: Headers
    expect: int | None = None


def send_with_values(
    writer: Writer, to: Destination, message: object, raw: bytes, bases: Sequence[Parts] = ()
) -> Awaitable[int]:
    """Send a large start or reply, whose JSON is `raw`. It may use the parts of `bases`."""

    async def send() -> int:
        await parts.give_way(raw)
        between, found = _cut(message, ())
        await parts.give_way(raw)
        if 0 < len(found) <= _MAX_VALUES:
            # With no bases, each value has as few parts as it can.
            usable = bases if len(found) * max(map(len, bases), default=0) < _MAX_NAMED else ()
            return await _store_and_send(writer, to, between, found, usable)
        return await writer.send(to.subject, raw, to.owner, to.headers, to.expect)

    return writer.counted(len(raw), send())


def send_task(
    writer: Writer, to: Destination, task: object, held: HeldValues | None
) -> Awaitable[int]:
    """It may name the values that its job holds. It stores no others: nothing would own them."""
    if held is not None and held.size:
        between, found = _cut(task, held.by_id)
        if 0 < len(found) <= _MAX_VALUES and all(id(each.value) in held.by_id for each in found):
            values = [held.by_id[id(each.value)] for each in found]
            size = sum(map(len, between)) + sum(p.size for each in values for p in each.parts)
            if size > PART_BYTES and _can_name(stored := [each.stored for each in values]):
                return writer.counted(size, _send_around(writer, to, between, stored))
    return writer.send(to.subject, encode(task), to.owner, to.headers, to.expect)


def _can_name(values: list[StoredValue]) -> bool:
    return sum(len(each.parts) for each in values) <= _MAX_NAMED


def _cut(message: object, known: Container[int]) -> tuple[list[bytes], list[Large]]:
    """Its large values, and its JSON before, between and after them."""
    cutter = Cutter(known, lambda value: Raw(_GAP))
    return encode(cutter.cut(message, ())).split(_GAP), cutter.found


async def _store_and_send(
    writer: Writer,
    to: Destination,
    between: list[bytes],
    found: list[Large],
    bases: Sequence[Parts],
) -> int:
    storing = StoringValues(writer, to.owner)
    try:
        values = [(await storing.store(each.raw or encode(each.value), bases))[0] for each in found]
        return await _send_around(writer, to, between, values)
    except (Conflict, StoreFull):
        await storing.take_back()
        raise


async def _send_around(
    writer: Writer, to: Destination, between: list[bytes], values: list[StoredValue]
) -> int:
    """Store the text around the values, and then the message that names all the parts."""
    for index, value in enumerate(values):
        between[index] += value.first.encode()
        between[index + 1] = value.last.encode() + between[index + 1]
    pieces = [parts.split(text) for text in between]
    own = await writer.store_parts(to.owner, [piece for some in pieces for piece in some])
    numbers, runs, left = [], [], iter(own)
    for some, stored in zip(pieces, [*values, None], strict=True):
        numbers += [next(left) for _ in some]
        if stored is not None:
            runs.append(f"{len(numbers)}-{len(numbers) + len(stored.parts) - 1}")
            numbers += stored.parts
    memory = sum(map(memory_of, between)) + sum(each.size for each in values)
    headers = to.headers | {parts.VALUES: ",".join(runs), parts.SIZE: str(memory)}
    return await writer.send_named(to.subject, to.owner, numbers, own, headers, to.expect)


async def read_with_values(
    transport: Transport, layout: Layout, message: Stored
) -> tuple[bytes, dict[str, list[Parts]]]:
    """Its body, and the parts of its large values by the subject that they are stored on."""
    if parts.PARTS not in message.headers:
        return message.data, {}
    found = await parts.read(transport, *parts.sequences(layout, message.headers[parts.PARTS]))
    values: dict[str, list[Parts]] = {}
    for run in parts.value_runs(message)[:_MAX_VALUES]:
        some = found[run.start : run.stop]
        if len({each.subject for each in some}) == 1:
            values.setdefault(some[0].subject, []).append(
                [Part.of(each.sequence, each.data) for each in some]
            )
    return b"".join(each.data for each in found), values
