"""Expiry. Readers honour `expires` at once; the purge waits for the horizon, in batches."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from functools import partial

from mesh.core.turn import Message
from mesh.router.watermark import LAG_MS, QUIET_MS, Horizon
from mesh.store.archive import forget_objects
from mesh.store.backend import Backend, encode_message
from mesh.store.journals import last_record

_MAX_BATCH = 1000
_AT_ONCE = 32
_MAX_IN_LINE = 1000

Entry = tuple[str, int, int]
"""A machine's key, when it expires, and its newest carrier. For stray parts, the last sequence that
they can have takes the place of the time."""


class Expiry:
    def __init__(self, backend: Backend, horizon: Horizon, spawn: Callable[..., object]) -> None:
        self._backend, self._horizon, self._spawn = backend, horizon, spawn
        self._batches: dict[int, list[tuple[Entry, asyncio.Future[None]]]] = {}
        self._hurry = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()
        self._in_line = 0

    def plan(self, entry: Entry) -> asyncio.Future[None]:
        """Have a machine purged. One timer serves all that expire in the same minute."""
        due = max(entry[1], self._backend.transport.now_ms() + LAG_MS)
        due += -due % QUIET_MS
        batch = self._batches.get(due)
        if batch is None or len(batch) >= _MAX_BATCH:
            batch = self._batches[due] = []
            self._spawn(self._store(due, batch))
        batch.append((entry, asyncio.get_running_loop().create_future()))
        return batch[-1][1]

    def hurry(self) -> None:
        self._hurry.set()

    async def _store(self, due: int, batch: list[tuple[Entry, asyncio.Future[None]]]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._backend.gather_seconds):
                await self._hurry.wait()
        if self._batches.get(due) is batch:
            del self._batches[due]
        entries = [entry for entry, _ in batch]
        await self._backend.retries.forever(
            "plan an expiry", lambda: self._set_timer(due, entries=entries)
        )
        for _, stored in batch:
            if not stored.done():
                stored.set_result(None)

    def _set_timer(self, due: int, **lists: list[Entry]) -> Awaitable[int]:
        transport, layout = self._backend.transport, self._backend.layout
        raw = encode_message({"type": "expire", **lists})
        return transport.schedule(layout.timer(transport.new_id()), due, layout.step, raw)

    async def purge(self, message: Message) -> None:
        """What is not ready gets a new timer: to hold the carrier would hold the horizon back.

        So does what comes while many batches are in line, which would crowd out the jobs' work.
        """
        entries, strays = message["entries"], message.get("strays", [])
        if self._in_line < _MAX_IN_LINE:
            self._in_line += 1
            try:
                async with self._one_at_a_time:
                    entries, strays = await self._purge_ready(iter(entries), iter(strays))
            finally:
                self._in_line -= 1
        if entries or strays:
            due = self._backend.transport.now_ms() + QUIET_MS // 2
            await self._backend.retries.forever(
                "plan an expiry", lambda: self._set_timer(due, entries=entries, strays=strays)
            )

    async def _purge_ready(
        self, entries: Iterator[Entry], old_strays: Iterator[Entry]
    ) -> tuple[list[Entry], list[Entry]]:
        retries = self._backend.retries
        waiting: list[Entry] = []
        strays: list[Entry] = []

        async def work() -> None:
            for key, expires, carrier in entries:
                if carrier <= self._horizon.sequence:
                    purge = partial(self._purge_one, key, expires, strays)
                    carrier = await retries.forever("purge a journal", purge)
                if carrier:
                    waiting.append((key, expires, carrier))
            for key, through, carrier in old_strays:
                if carrier <= self._horizon.sequence:
                    await retries.forever("purge a journal", partial(self._sweep, key, through))
                else:
                    strays.append((key, through, carrier))

        await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        return waiting, strays

    async def _purge_one(self, key: str, expires: int, strays: list[Entry]) -> int:
        """Gives 0, or the carrier that the horizon has yet to pass."""
        backend, transport = self._backend, self._backend.transport
        stream, prefix = backend.layout.journal(key)
        if last := await last_record(backend, key):
            record, sequence = last
            if record["head"].get("expires") != expires:
                # It lives again. Whatever ends that life plans its own purge.
                return 0
            carrier: int = record["head"]["carrier"]
            if carrier > self._horizon.sequence:
                return carrier
            if "offloaded" in record["head"]:
                await forget_objects(backend, key, sequence)
            # Only through the record that was read: a new life may have begun since.
            await transport.purge(stream, f"{prefix}.>", sequence + 1)
        if await transport.first(stream, f"{prefix}.>"):
            # Parts of a write that failed or was repeated, or of a start that is on its way.
            through = (await transport.stream_info(stream)).last_sequence
            queued = (await transport.stream_info(backend.layout.queue)).last_sequence
            strays.append((key, through, queued + 1))
        return 0

    async def _sweep(self, key: str, through: int) -> None:
        """No message that names these parts can still come. A new life would purge them itself."""
        stream, prefix = self._backend.layout.journal(key)
        if await last_record(self._backend, key) is None:
            await self._backend.transport.purge(stream, f"{prefix}.>", through + 1)
