"""Rebuilding the queue of format 1, which was a work queue with one consumer.

A stream cannot change its retention, so the messages are copied out, and into a new stream of the
same name. Each keeps its sequence, by which journals name it. The catalog says which stage is next,
and each stage can be cut short and begun again. All else is upgraded as it is read.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from dataclasses import replace as with_fields
from functools import partial

from msgspec import msgpack

from mesh.core.format.base import replace
from mesh.core.format.codec import decode_message
from mesh.core.format.messages import Start
from mesh.errors import InvalidData, Unavailable
from mesh.store.backend import STORED_AT, Backend, stored_at
from mesh.store.setup import Setup
from mesh.transport import parts
from mesh.transport.port import SCHEDULE, SCHEDULE_TARGET, Stored, StreamSpec, read_page

logger = logging.getLogger("mesh")

_PAGE = 1000
_GAP = "gap"
"""The subject of the empty messages that take up the sequences between the copies."""


async def upgrade(backend: Backend) -> bool:
    """Gives whether there was anything to do."""
    await backend.catalog.refresh()
    if backend.catalog.record.upgrade is None:
        return False
    logger.warning("upgrading %s, which an earlier mesh stored", backend.layout.app)
    setup = Setup(backend.transport, backend.layout, None)
    await setup.run(_Upgrade(backend, setup).run, lambda: "Run `mesh upgrade` again.")
    return True


class _Upgrade:
    def __init__(self, backend: Backend, setup: Setup) -> None:
        self._transport, self._layout = backend.transport, backend.layout
        self._catalog, self._writer, self._lock = backend.catalog, backend.writer, setup.lock
        self._stream, self._prefix = self._layout.journal("upgrade=")
        self._door = f"{self._layout.root}.upgrade"
        """While the queue is rebuilt it listens only here, so that nobody else can write to it."""

    async def run(self) -> None:
        catalog = self._catalog
        await catalog.refresh()
        while (stage := catalog.record.upgrade) is not None:
            if stage == "needed":
                # Old processes refuse the app from here on.
                await catalog.update(partial(replace, upgrade="copy out"))
            elif stage == "copy out":
                await self._copy_out()
                await self._lock.renew()
                await catalog.update(partial(replace, upgrade="copy in"))
            elif stage == "copy in":
                await self._copy_in()
                await self._lock.renew()
                await catalog.update(partial(replace, upgrade="reopen"))
            else:
                graphs = await self._reopen()
                await catalog.update(partial(replace, upgrade=None, graphs=graphs))

    async def _copy_out(self) -> None:
        transport, queue = self._transport, self._layout.queue
        await self._lock.renew()
        await transport.update_stream(self._closed_queue())
        await transport.purge(self._stream, f"{self._prefix}.>")
        start = 1
        while page := await self._scan(queue, ">", start):
            await self._keep(page)
            start = page[-1].sequence + 1
        last = (await transport.stream_info(queue)).last_sequence
        await self._keep([Stored(f"{self._layout.root}.{_GAP}", last + 1, b"", {}, 0)])

    async def _keep(self, page: list[Stored]) -> None:
        owner = self._stream, f"{self._prefix}.part"
        await self._writer.send(f"{self._prefix}.page", msgpack.encode(page), owner)

    async def _copies(self) -> AsyncIterator[list[Stored]]:
        start = 1
        while found := await self._scan(self._stream, f"{self._prefix}.page", start):
            for stored in found:
                raw = await parts.body(self._transport, self._layout, stored)
                await self._lock.renew()
                yield msgpack.decode(raw, type=list[Stored])
            start = found[-1].sequence + 1

    async def _scan(self, stream: str, pattern: str, start: int) -> list[Stored]:
        await self._lock.renew()
        return await read_page(self._transport, stream, pattern, start)

    async def _copy_in(self) -> None:
        transport, last = self._transport, None
        replicas = (await transport.stream_info(self._layout.tasks)).replicas
        async for page in self._copies():
            writes: list[Awaitable[int]] = []
            for message in (each for each in page if SCHEDULE not in each.headers):
                if last is None:
                    await self._lock.renew()
                    await transport.delete_stream(self._layout.queue)
                    first, last = message.sequence, message.sequence - 1
                    spec = with_fields(
                        self._closed_queue(), replicas=replicas, first_sequence=first
                    )
                    await transport.create_stream(spec)
                subject = await self._subject_for(message)
                for last in range(last + 1, message.sequence):  # noqa: B020
                    writes.append(self._writer.append(f"{self._door}.{_GAP}", b""))
                    if len(writes) >= _PAGE:
                        await self._confirm(writes, last)
                writes.append(self._write(subject, message))
                last = message.sequence
                if len(message.data) > parts.PART_BYTES:
                    # Its parts go first, so the next write would overtake it.
                    await self._confirm(writes, last)
            if writes and last is not None:
                await self._confirm(writes, last)

    async def _subject_for(self, message: Stored) -> str:
        """A reservation gains its graph. The stream turns each `~` into a dot."""
        layout = self._layout
        tokens = message.subject.removeprefix(f"{layout.root}.").replace("~", "%7E").split(".")
        if tokens[0] == "slot":
            with suppress(InvalidData):
                start = decode_message(await parts.body(self._transport, layout, message))
                if isinstance(start, Start):
                    tokens[1] = layout.reserve(start.topic, start.to).rpartition(".")[2]
        return f"{self._door}.{'~'.join(tokens)}"

    def _write(self, subject: str, message: Stored) -> Awaitable[int]:
        kept = {
            name: text for name, text in message.headers.items() if not name.startswith("Nats-")
        }
        headers, owner = kept | {STORED_AT: str(stored_at(message))}, self._layout.values("resent=")
        return self._writer.send(subject, message.data, owner, headers)

    async def _confirm(self, writes: list[Awaitable[int]], last: int) -> None:
        sequences = await asyncio.gather(*writes)
        if sequences != [*range(last - len(writes) + 1, last + 1)]:
            raise Unavailable("a message did not get its old place in the queue")
        writes.clear()
        await self._lock.renew()

    async def _reopen(self) -> tuple[str, ...]:
        transport, layout, catalog = self._transport, self._layout, self._catalog
        graphs: set[str] = set()
        for version in await catalog.versions():
            await self._lock.renew()
            graphs |= (await catalog.flow(version)).graphs.keys()
        for consumer in layout.queue_consumers(sorted(graphs)):
            await self._lock.renew()
            await transport.create_consumer(consumer)
        for stream in layout.streams():
            await self._lock.renew()
            await transport.update_stream(stream)
        async for page in self._copies():
            timers = [each for each in page if SCHEDULE in each.headers]
            await asyncio.gather(*map(self._set_timer, timers))
        await transport.purge(self._stream, f"{self._prefix}.>")
        return tuple(sorted(graphs))

    def _set_timer(self, timer: Stored) -> Awaitable[int]:
        headers = {name: timer.headers[name] for name in (SCHEDULE, SCHEDULE_TARGET)}
        return self._writer.append(timer.subject, timer.data, headers)

    def _closed_queue(self) -> StreamSpec:
        split = self._door, self._layout.root
        return StreamSpec(self._layout.queue, [f"{self._door}.*"], schedules=True, split=split)
