"""Large messages. The body is stored first, in parts, and the message only names them.

The header is `Mesh-Parts: <stream> <sequence>,<sequence>,…`. Parts lie in their owner's stream,
under its subjects, so the purge that removes the owner removes them too.
"""

import asyncio
import re
from collections.abc import Awaitable
from contextlib import suppress

from mesh.errors import InvalidData, ServerError
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, Headers, NoStream, Stored, StoreFull, Transport

PARTS = "Mesh-Parts"
PART_BYTES = 256 * 1024
_AT_ONCE = 16
_MAX_PARTS = 2048
_SEQUENCE = re.compile(r"[1-9][0-9]{0,17}")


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
        numbers = await _store(transport, data, owner)
        named = {**(headers or {}), PARTS: f"{owner[0]} {','.join(map(str, numbers))}"}
        try:
            return await transport.append(subject, b"", named, expect)
        except (Conflict, StoreFull):
            # After any other error the message may have landed, and then it needs its parts.
            await _take_back(transport, owner[0], numbers)
            raise

    return send_in_parts()


async def _store(transport: Transport, data: bytes, owner: tuple[str, str]) -> list[int]:
    stream, subject = owner
    if len(data) > PART_BYTES * _MAX_PARTS:
        raise InvalidData(f"{len(data):,} bytes are too many to store at once")
    numbers: list[int] = []
    for start in range(0, len(data), PART_BYTES * _AT_ONCE):
        offsets = range(start, min(len(data), start + PART_BYTES * _AT_ONCE), PART_BYTES)
        writes = [transport.append(subject, data[at : at + PART_BYTES]) for at in offsets]
        results = await asyncio.gather(*writes, return_exceptions=True)
        numbers += [each for each in results if isinstance(each, int)]
        if errors := [each for each in results if isinstance(each, BaseException)]:
            await _take_back(transport, stream, numbers)
            raise errors[0]
    return numbers


async def _take_back(transport: Transport, stream: str, numbers: list[int]) -> None:
    """Or each try at a value that does not fit would use up what room the store has left."""
    with suppress(ServerError):
        for sequence in numbers:
            await transport.delete(stream, sequence)


def sequences(layout: Layout, named: str) -> tuple[str, list[int]]:
    stream, _, listed = named.partition(" ")
    numbers = listed.split(",")
    own = {layout.events, layout.dead, *map(layout.journal_stream, range(layout.shards))}
    fits = len(numbers) <= _MAX_PARTS and all(map(_SEQUENCE.fullmatch, numbers))
    if stream not in own or not fits:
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
