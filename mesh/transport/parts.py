"""Large messages. The body is stored first, in parts, and the message only names them.

The header is `Mesh-Parts: <stream> <sequence>,<sequence>,…`. Parts lie in their owner's stream,
under its subjects, so the purge that removes the owner removes them too.
"""

from collections.abc import Awaitable

from mesh.errors import InvalidData
from mesh.transport.layout import Layout
from mesh.transport.port import Headers, NoStream, Stored, Transport

PARTS = "Mesh-Parts"
PART_BYTES = 256 * 1024
_AT_ONCE = 16
_MAX_PARTS = 2048


class PartsMissing(InvalidData):
    """The parts are gone: their owner was purged."""


def send(
    transport: Transport,
    subject: str,
    data: bytes,
    owner: tuple[str, str],
    headers: Headers | None = None,
    expect: int | None = None,
) -> Awaitable[int]:
    """Append a message of any size. `owner` is the stream and subject for its parts."""
    if len(data) <= PART_BYTES:
        return transport.append(subject, data, headers, expect)

    async def send_in_parts() -> int:
        named = await store(transport, data, owner)
        return await transport.append(subject, b"", {**(headers or {}), PARTS: named}, expect)

    return send_in_parts()


async def store(transport: Transport, data: bytes, owner: tuple[str, str]) -> str:
    stream, subject = owner
    if len(data) > PART_BYTES * _MAX_PARTS:
        raise InvalidData(f"{len(data):,} bytes are too many to store at once")
    numbers: list[int] = []
    for start in range(0, len(data), PART_BYTES * _AT_ONCE):
        offsets = range(start, min(len(data), start + PART_BYTES * _AT_ONCE), PART_BYTES)
        numbers += await all_of(
            [transport.append(subject, data[at : at + PART_BYTES]) for at in offsets]
        )
    return f"{stream} {','.join(map(str, numbers))}"


async def all_of(writes: list[Awaitable[int]]) -> list[int]:
    """Wait for all, and only then raise the first error, so that none is left unread."""
    results, errors = [], []
    for write in writes:
        try:
            results.append(await write)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return results


def sequences(layout: Layout, named: str) -> tuple[str, list[int]]:
    stream, _, listed = named.partition(" ")
    numbers = listed.split(",")
    own = {layout.events, layout.dead, *map(layout.journal_stream, range(layout.shards))}
    if stream not in own or not all(each.isdecimal() and len(each) < 20 for each in numbers):
        raise InvalidData(f"the {PARTS} header does not name parts of this app")
    return stream, [int(each) for each in numbers]


async def body(transport: Transport, layout: Layout, message: Stored) -> bytes:
    if PARTS not in message.headers:
        return message.data
    return await load(transport, layout, message.headers[PARTS])


async def load(transport: Transport, layout: Layout, named: str) -> bytes:
    stream, numbers = sequences(layout, named)
    chunks = []
    for sequence in numbers:
        try:
            part = await transport.get(stream, sequence)
        except NoStream:
            part = None
        if part is None:
            raise PartsMissing("the parts of a large message are gone")
        chunks.append(part.data)
    return b"".join(chunks)


async def discard(transport: Transport, layout: Layout, named: str) -> None:
    """Remove the parts of a message that has been dealt with."""
    stream, numbers = sequences(layout, named)
    for sequence in numbers:
        part = await transport.get(stream, sequence)
        # The header may come from outside, so it must not be able to remove records.
        if part is not None and part.subject.endswith((".value", ".dead.part")):
            await transport.delete(stream, sequence)
