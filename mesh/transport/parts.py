"""Large messages. The body is stored first, in parts, and the message only names them.

The header is `Mesh-Parts: <stream> <sequence>,<sequence>,…`. Parts lie in their owner's stream,
under its subjects, so the purge that removes the owner removes them too.
"""

import asyncio
import re

from mesh.errors import InvalidData
from mesh.jsondata import memory_of
from mesh.limits import PART_BYTES as PART_BYTES
from mesh.transport.layout import Layout
from mesh.transport.port import NoStream, Stored, Transport

PARTS = "Mesh-Parts"
SIZE = "Mesh-Size"
"""Beside `PARTS`: about how much memory the body takes once it is parsed."""
VALUES = "Mesh-Values"
"""Beside `PARTS`: the runs of them, such as `1-4,6-6`, that each hold a large value. Such parts
belong to the job, and stay when the message goes."""
MAX_PARTS = 2048
VERY_LARGE_BYTES = 1024 * 1024
_AT_ONCE = 8
_SEQUENCE = re.compile(r"[1-9][0-9]{0,17}")


class PartsMissing(InvalidData):
    """The parts are gone: their owner was purged."""


def sequences(layout: Layout, named: str) -> tuple[str, list[int]]:
    stream, _, listed = named.partition(" ")
    numbers = listed.split(",")
    own = {layout.events, layout.dead, *map(layout.journal_stream, range(layout.shards))}
    fits = len(numbers) <= MAX_PARTS and all(map(_SEQUENCE.fullmatch, numbers))
    if stream not in own or not fits:
        raise InvalidData(f"the {PARTS} header does not name parts of this app")
    return stream, [int(each) for each in numbers]


async def give_way(raw: bytes) -> None:
    """Let other work in between two passes over a very large value."""
    if len(raw) > VERY_LARGE_BYTES:
        await asyncio.sleep(0)


def split(data: bytes) -> list[memoryview]:
    view = memoryview(data)
    return [view[at : at + PART_BYTES] for at in range(0, len(data), PART_BYTES)]


def size(message: Stored) -> int:
    """About how much memory a message takes, once it is put together and parsed."""
    if PARTS not in message.headers:
        return memory_of(message.data)
    given = message.headers.get(SIZE, "")
    parts = message.headers[PARTS].count(",") + 1
    return int(given) if _SEQUENCE.fullmatch(given) else parts * PART_BYTES


def value_runs(message: Stored) -> list[range]:
    runs = re.findall(r"([0-9]{1,4})-([0-9]{1,4})", message.headers.get(VALUES, ""))
    return [range(int(first), int(last) + 1) for first, last in runs]


async def body(transport: Transport, layout: Layout, message: Stored) -> bytes:
    if PARTS not in message.headers:
        return message.data
    found = await read(transport, *sequences(layout, message.headers[PARTS]))
    return b"".join(part.data for part in found)


async def read(transport: Transport, stream: str, numbers: list[int]) -> list[Stored]:
    found: dict[int, Stored] = {}
    wanted = list(dict.fromkeys(numbers))
    for start in range(0, len(wanted), _AT_ONCE):
        reads = [transport.get(stream, each) for each in wanted[start : start + _AT_ONCE]]
        for part in await asyncio.gather(*reads, return_exceptions=True):
            if part is None or isinstance(part, NoStream):
                raise PartsMissing("the parts of a large message are gone")
            if isinstance(part, BaseException):
                raise part
            found[part.sequence] = part
    return [found[each] for each in numbers]


async def discard(
    transport: Transport, layout: Layout, message: Stored, *, with_values: bool = False
) -> None:
    """Remove the parts of a message that has been dealt with."""
    stream, numbers = sequences(layout, message.headers[PARTS])
    kept = () if with_values else {index for run in value_runs(message) for index in run}
    for sequence in (each for index, each in enumerate(numbers) if index not in kept):
        part = await transport.get(stream, sequence)
        # The header may come from outside, so it must not be able to remove records.
        if part is not None and part.subject.endswith((".value", ".dead.part")):
            await transport.delete(stream, sequence)
