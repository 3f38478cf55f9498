"""A process's appends, of any size, and how much of them is on its way to the server."""

import asyncio
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from functools import partial

from mesh.errors import InvalidData, ServerError
from mesh.jsondata import memory_of
from mesh.transport.batches import StreamWrites
from mesh.transport.budget import ByteBudget
from mesh.transport.layout import Layout
from mesh.transport.parts import MAX_PARTS, PART_BYTES, PARTS, SIZE, split
from mesh.transport.port import Conflict, Headers, StoreFull, Transport

_MAX_WRITES = 2000
_MAX_BYTES = 16 * 1024 * 1024
_PARTS_AT_ONCE = 16

Owner = tuple[str, str]
"""The stream and the subject for a message's parts."""


class Writer:
    def __init__(self, transport: Transport, layout: Layout) -> None:
        self._transport, self._layout = transport, layout
        self._streams: dict[str, StreamWrites] = {}
        self._writes = self._bytes = 0
        self._has_room = asyncio.Event()
        self._parts = ByteBudget(_MAX_BYTES)

    @property
    def is_full(self) -> bool:
        """Whoever has much more to write should `wait_for_room`. Nothing is refused."""
        return self._writes >= _MAX_WRITES or self._bytes >= _MAX_BYTES

    async def wait_for_room(self) -> None:
        while self.is_full:
            self._has_room.clear()
            await self._has_room.wait()

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        """As `Transport.append`, but it may wait for a batch; see `Layout.keeps_order`."""
        self._writes += 1
        self._bytes += (size := len(data))
        name = self._layout.stream_of(subject)
        stream = None if name is None else self._streams.get(name) or self._add_stream(name)
        if stream is not None and stream.takes(subject, size, now := self._transport.now_ms()):
            return stream.add(subject, data, headers, expect, now)
        stored = self._transport.append(subject, data, headers, expect)
        stored.add_done_callback(partial(self._on_answer, stream, subject, size))
        return stored

    def _add_stream(self, name: str) -> StreamWrites:
        stream = self._streams[name] = StreamWrites(
            self._transport, name, self._on_end, keeps_order=self._layout.keeps_order(name)
        )
        return stream

    def _on_answer(
        self, stream: StreamWrites | None, subject: str, size: int, stored: asyncio.Future[int]
    ) -> None:
        if stream and not stored.cancelled() and isinstance(stored.exception(), Conflict):
            stream.note_conflicts([subject])
        self._on_end(1, size)

    def _on_end(self, writes: int, size: int) -> None:
        self._writes -= writes
        self._bytes -= size
        self._has_room.set()

    def counted(self, size: int, write: Awaitable[int]) -> Awaitable[int]:
        """For a write of several steps, whose data is in memory from now until it ends."""
        self._writes += 1
        self._bytes += size

        async def run() -> int:
            try:
                return await write
            finally:
                self._on_end(1, size)

        return run()

    def send(
        self,
        subject: str,
        data: bytes,
        owner: Owner,
        headers: Headers | None = None,
        expect: int | None = None,
    ) -> Awaitable[int]:
        """Append a message of any size."""
        if len(data) <= PART_BYTES:
            return self.append(subject, data, headers, expect)

        async def send_in_parts() -> int:
            if len(data) > PART_BYTES * MAX_PARTS:
                raise InvalidData(f"{len(data):,} bytes are too many to store at once")
            numbers = await self.store_parts(owner, split(data))
            sized = {**(headers or {}), SIZE: str(memory_of(data))}
            return await self.send_named(subject, owner, numbers, numbers, sized, expect)

        return self.counted(len(data), send_in_parts())

    async def send_named(
        self,
        subject: str,
        owner: Owner,
        numbers: list[int],
        own: list[int],
        headers: Headers,
        expect: int | None,
    ) -> int:
        """Append a message whose body is these parts. Those in `own` were stored only for it."""
        named = headers | {PARTS: f"{owner[0]} {','.join(map(str, numbers))}"}
        try:
            return await self.append(subject, b"", named, expect)
        except (Conflict, StoreFull):
            # After any other error the message may have landed, and then it needs its parts.
            await self.take_back(owner, own)
            raise

    async def store_parts(self, owner: Owner, pieces: Sequence[bytes | memoryview]) -> list[int]:
        numbers: list[int] = []
        for start in range(0, len(pieces), _PARTS_AT_ONCE):
            some = pieces[start : start + _PARTS_AT_ONCE]
            await self._parts.acquire(size := sum(map(len, some)))
            try:
                writes = [self.append(owner[1], bytes(each)) for each in some]
                results = await asyncio.gather(*writes, return_exceptions=True)
            finally:
                self._parts.release(size)
            numbers += [each for each in results if isinstance(each, int)]
            if errors := [each for each in results if isinstance(each, BaseException)]:
                await self.take_back(owner, numbers)
                raise errors[0]
        return numbers

    async def take_back(self, owner: Owner, numbers: list[int]) -> None:
        """Or each try at a value that does not fit would use up what room the store has left."""
        with suppress(ServerError):
            for sequence in numbers:
                await self._transport.delete(owner[0], sequence)
