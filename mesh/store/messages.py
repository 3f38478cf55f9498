"""Starts, tasks and replies that share their large values with their job's journal.

Such a message is in parts like any other, but its parts are cut where each large value begins and
ends. So whoever has read it can name the same parts again, in a record or in a reply.
"""

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Raw

from mesh.core.format.codec import encode
from mesh.core.values.cover import Part, Parts
from mesh.core.values.cut import Cutter
from mesh.core.values.held import HeldValues
from mesh.jsondata import memory_of
from mesh.limits import PART_BYTES
from mesh.store.values import StoringValues
from mesh.transport import parts
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, Headers, Stored, StoreFull, Transport
from mesh.transport.writer import Owner, Writer

_INLINE_BYTES = 64 * 1024
_MAX_VALUES = 64
_GAP = b"\0"
"""Stands for a large value. JSON never has this byte."""


def send_with_values(
    writer: Writer,
    subject: str,
    message: object,
    owner: Owner,
    headers: Headers,
    expect: int | None = None,
    *,
    bases: Sequence[Parts] = (),
    held: HeldValues | None = None,
    before_parts: Callable[[], Awaitable[object]] | None = None,
) -> Awaitable[int]:
    """For a task, `held` has its job's values. It stores no others: nothing would own them."""
    raw = b"" if held and held.size else encode(message)
    if raw and (held or len(raw) <= _INLINE_BYTES):
        return writer.send(subject, raw, owner, headers, expect)
    cutter = Cutter(held.by_id if held else (), lambda value: Raw(_GAP))
    between = encode(cutter.cut(message, ())).split(_GAP)
    known = [held.by_id.get(id(each.value)) if held else None for each in cutter.found]
    size = sum(map(len, between)) + sum(part.size for each in known if each for part in each.parts)
    if not 0 < len(known) <= _MAX_VALUES or (held and not (all(known) and size > PART_BYTES)):
        return writer.send(subject, raw or encode(message), owner, headers, expect)

    storing = StoringValues(writer, owner)

    async def send_or_take_back() -> int:
        try:
            return await send()
        except (Conflict, StoreFull):
            await storing.take_back()
            raise

    async def send() -> int:
        values = []
        for found, each in zip(cutter.found, known, strict=True):
            if each is None:
                values.append((await storing.store(found.raw or encode(found.value), bases))[0])
            else:
                values.append(each.stored)
        for index, value in enumerate(values):
            between[index] += value.first.encode()
            between[index + 1] = value.last.encode() + between[index + 1]
        pieces = [
            [text[at : at + PART_BYTES] for at in range(0, len(text), PART_BYTES)]
            for text in between
        ]
        own = await writer.store_parts(owner, [piece for some in pieces for piece in some])
        numbers, runs, left = [], [], iter(own)
        for some, stored in zip(pieces, [*values, None], strict=True):
            numbers += [next(left) for _ in some]
            if stored is not None:
                runs.append(f"{len(numbers)}-{len(numbers) + len(stored.parts) - 1}")
                numbers += stored.parts
        memory = sum(map(memory_of, between)) + sum(each.size for each in values)
        described = headers | {parts.VALUES: ",".join(runs), parts.SIZE: str(memory)}
        return await writer.send_named(subject, owner, numbers, own, described, expect)

    return writer.counted(size if held else len(raw), send_or_take_back())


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
