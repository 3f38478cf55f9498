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

from msgspec import msgpack

from mesh.core.format.base import replace
from mesh.core.format.catalog import CatalogRecord
from mesh.core.format.codec import decode_message
from mesh.core.format.messages import Start
from mesh.errors import InvalidData, NewerFormat, Unavailable
from mesh.store.backend import STORED_AT, Backend, stored_at
from mesh.store.setup import Setup
from mesh.transport import parts
from mesh.transport.port import (
    SCHEDULE,
    SCHEDULE_TARGET,
    ConsumerSpec,
    Stored,
    StreamSpec,
    read_page,
)

logger = logging.getLogger("mesh")

_WRITES_AT_ONCE = 1000
_OLD_CONSUMER = "router"
_OLD_CONSUMER_IDLE_SECONDS = 86_400


async def upgrade(backend: Backend) -> bool:
    """Gives whether there was anything to do."""
    catalog = backend.catalog
    await catalog.refresh()
    if catalog.record.upgrade is None:
        return False
    # First, so that a version which cannot be read leaves the app as it was.
    flows = [await catalog.flow(version) for version in await catalog.versions()]
    graphs = tuple(sorted({topic for flow in flows for topic in flow.graphs}))
    logger.warning("upgrading %s, which an earlier mesh stored", backend.layout.app)
    setup = Setup(backend.transport, backend.layout, None)
    await setup.run(_Upgrade(backend, setup, graphs).run, lambda: "Run `mesh upgrade` again.")
    return True


class _Upgrade:
    def __init__(self, backend: Backend, setup: Setup, graphs: tuple[str, ...]) -> None:
        self._transport, self._layout = backend.transport, backend.layout
        self._catalog, self._writer, self._lock = backend.catalog, backend.writer, setup.lock
        self._graphs = graphs
        self._stream, self._prefix = self._layout.journal("upgrade=")
        """Where the copies are kept."""
        self._inlet = f"{self._layout.root}.upgrade"
        """While the queue is rebuilt it listens only here, so that nobody else can write to it."""
        self._gap = f"{self._layout.root}.gap"
        """The subject of the empty messages that take up the sequences between the copies."""

    async def run(self) -> None:
        catalog = self._catalog
        await catalog.refresh()
        while (before := catalog.record).upgrade is not None:
            match before.upgrade:
                case "needed":
                    # Old processes refuse the app once this is written.
                    after = replace(before, upgrade="copy out")
                case "copy out":
                    await self._copy_out()
                    after = replace(before, upgrade="copy in")
                case "copy in":
                    await self._copy_in()
                    after = replace(before, upgrade="reopen")
                case "reopen":
                    await self._reopen()
                    after = replace(before, upgrade=None, graphs=self._graphs)
            await self._advance(before, after)

    async def _advance(self, before: CatalogRecord, after: CatalogRecord) -> None:
        """If the record has changed meanwhile, the stage that it names is the next."""
        await self._lock.renew()
        await self._catalog.update(lambda record: after if record == before else record)

    async def _copy_out(self) -> None:
        transport, queue = self._transport, self._layout.queue
        await self._lock.renew()
        await transport.update_stream(self._closed_queue())
        await self._shut_out_old_routers()
        await transport.purge(self._stream, f"{self._prefix}.>")
        start, kept = 1, 0
        while page := await read_page(transport, queue, ">", start):
            await self._lock.renew()
            kept = await self._keep(page, kept)
            start = page[-1].sequence + 1
        # So that no sequence is used twice, even if the last messages are gone.
        last = (await transport.stream_info(queue)).last_sequence
        await self._keep([Stored(self._gap, last + 1, b"", {}, 0)], kept)

    async def _shut_out_old_routers(self) -> None:
        """One that still runs would make its consumer again, so that gets a subject with nothing
        on it. The server deletes it when no old router is left to pull from it."""
        transport, queue = self._transport, self._layout.queue
        empty = ConsumerSpec(
            queue, _OLD_CONSUMER, f"{self._inlet}.none", idle_seconds=_OLD_CONSUMER_IDLE_SECONDS
        )
        while True:
            await self._lock.renew()
            await transport.create_consumer(empty)
            found = await transport.consumer(queue, empty.name)
            if found is not None and found.subject == empty.subject:
                return
            await transport.delete_consumer(queue, empty.name)

    async def _keep(self, page: list[Stored], after: int) -> int:
        """`after` keeps out a late write of an earlier attempt."""
        owner, raw = (self._stream, f"{self._prefix}.part"), msgpack.encode(page)
        return await self._writer.send(f"{self._prefix}.page", raw, owner, expect=after)

    async def _copies(self) -> AsyncIterator[list[Stored]]:
        """From the leader: a replica may still have those of an earlier attempt."""
        transport, start = self._transport, 1
        while stored := await transport.first(self._stream, f"{self._prefix}.page", start):
            raw = await parts.body(transport, self._layout, stored)
            await self._lock.renew()
            yield msgpack.decode(raw, type=list[Stored])
            start = stored.sequence + 1

    async def _copy_in(self) -> None:
        """Timers wait until the queue is open: one that fired would take a sequence."""
        last: int | None = None
        async for page in self._copies():
            if messages := [each for each in page if SCHEDULE not in each.headers]:
                if last is None:
                    await self._replace_queue(messages[0].sequence)
                    last = messages[0].sequence - 1
                await self._restore(messages, last)
                last = messages[-1].sequence

    async def _replace_queue(self, first_sequence: int) -> None:
        transport = self._transport
        replicas = (await transport.stream_info(self._layout.tasks)).replicas
        await self._lock.renew()
        await transport.delete_stream(self._layout.queue)
        await transport.create_stream(
            with_fields(self._closed_queue(), replicas=replicas, first_sequence=first_sequence)
        )
        await self._shut_out_old_routers()

    async def _restore(self, messages: list[Stored], last: int) -> None:
        """`last` is the queue's last sequence so far."""
        subjects = [await self._subject_for(each) for each in messages]
        writes: list[Awaitable[int]] = []
        for message, subject in zip(messages, subjects, strict=True):
            for sequence in range(last + 1, message.sequence):
                writes.append(self._writer.append(self._through_inlet(self._gap), b""))
                if len(writes) >= _WRITES_AT_ONCE:
                    await self._confirm(writes, sequence)
            writes.append(self._write(subject, message))
            last = message.sequence
            if len(message.data) > parts.PART_BYTES:
                # Its parts go first, so the next write would overtake it.
                await self._confirm(writes, last)
        await self._confirm(writes, last)

    async def _subject_for(self, message: Stored) -> str:
        """A reservation gains its graph."""
        layout = self._layout
        if layout.is_slot(message.subject):
            with suppress(InvalidData, NewerFormat):
                start = decode_message(await parts.body(self._transport, layout, message))
                if isinstance(start, Start) and start.topic in self._graphs:
                    subject = layout.reserve(start.topic, start.to)
                    return self._through_inlet(subject.replace("~", "."))
        return self._through_inlet(message.subject)

    def _through_inlet(self, subject: str) -> str:
        """The stream turns each `~` back into a dot. No valid topic or key has one."""
        rest = subject.removeprefix(f"{self._layout.root}.")
        return f"{self._inlet}.{rest.replace('~', '%7E').replace('.', '~')}"

    def _write(self, subject: str, message: Stored) -> Awaitable[int]:
        kept = {
            name: text for name, text in message.headers.items() if not name.startswith("Nats-")
        }
        headers, owner = kept | {STORED_AT: str(stored_at(message))}, self._layout.values("resent=")
        return self._writer.send(subject, message.data, owner, headers)

    async def _confirm(self, writes: list[Awaitable[int]], last: int) -> None:
        if await _all(writes) != [*range(last - len(writes) + 1, last + 1)]:
            raise Unavailable("a message did not get its old place in the queue")
        writes.clear()
        await self._lock.renew()

    async def _reopen(self) -> None:
        transport, layout = self._transport, self._layout
        await transport.purge(layout.queue, self._gap)
        for consumer in layout.queue_consumers(self._graphs):
            await self._lock.renew()
            await transport.create_consumer(consumer)
        for stream in layout.streams():
            await self._lock.renew()
            await transport.update_stream(stream)
        async for page in self._copies():
            await _all([self._set_timer(each) for each in page if SCHEDULE in each.headers])
        await transport.purge(self._stream, f"{self._prefix}.>")

    def _set_timer(self, timer: Stored) -> Awaitable[int]:
        headers = {name: timer.headers[name] for name in (SCHEDULE, SCHEDULE_TARGET)}
        return self._writer.append(timer.subject, timer.data, headers)

    def _closed_queue(self) -> StreamSpec:
        split = self._inlet, self._layout.root
        return StreamSpec(self._layout.queue, [f"{self._inlet}.*"], schedules=True, split=split)


async def _all(writes: list[Awaitable[int]]) -> list[int]:
    """Raises only once all have ended, so that none lands in the next attempt."""
    sequences = []
    for result in await asyncio.gather(*writes, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        sequences.append(result)
    return sequences
