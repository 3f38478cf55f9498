"""Removing many expired journals with a few syncs. A purge costs one for each.

In one atomic batch, each journal is replaced by a server's timer, since a timer replaces all that
its subject holds, and that timer is cancelled. The batch expects each journal's last record, and no
parts beside it, so it needs no read and removes nothing that has changed.
A journal that lies too far back in its stream is left to a purge; see `store.blocks`.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, compress

from mesh.core.format.base import Head
from mesh.core.format.codec import FORMAT, encode
from mesh.core.format.messages import ExpiredMachine
from mesh.core.format.record import Draft
from mesh.errors import ServerError
from mesh.limits import MAX_DURATION_MS
from mesh.store.backend import Backend
from mesh.store.blocks import Blocks
from mesh.transport.port import (
    EXPECT_ON,
    MAX_BATCH,
    Append,
    BatchRefused,
    BatchTooLarge,
    Conflict,
    NoBatches,
    cancel_headers,
    schedule_headers,
)

_WRITES_PER_MACHINE = 3
_FEWEST = 8
"""For fewer journals, purges are cheaper."""
_ASK_AGAIN_MS = 600_000
_PAUSE_SHARE, _MAX_PAUSE_SECONDS = 0.5, 1.0
"""A batch holds up all other writes to its stream, so the next waits half as long as it took."""


class Removal:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._streams: dict[str, _StreamRemoval] = {}

    async def remove(self, machines: Sequence[ExpiredMachine]) -> list[ExpiredMachine]:
        """Gives those that are left, for the caller to purge. Safe to repeat."""
        by_stream: dict[str, dict[str, ExpiredMachine]] = defaultdict(dict)
        for each in machines:
            if each.record:
                by_stream[self._backend.layout.journal(each.key)[0]][each.key] = each
        work = (self._remove_from(stream, list(x.values())) for stream, x in by_stream.items())
        removed = set(chain.from_iterable(await asyncio.gather(*work)))
        return [each for each in machines if each not in removed]

    async def _remove_from(self, stream: str, some: list[ExpiredMachine]) -> list[ExpiredMachine]:
        if stream not in self._streams:
            self._streams[stream] = _StreamRemoval(self._backend, stream)
        remove = partial(self._streams[stream].remove, some)
        return await self._backend.retries.forever("purge a journal", remove)


class _StreamRemoval:
    """Removal from one stream. Its methods give the machines that they have removed."""

    def __init__(self, backend: Backend, stream: str) -> None:
        self._transport, self._layout, self._stream = backend.transport, backend.layout, stream
        self._blocks = Blocks(backend.transport.inner, stream, _FEWEST)
        self._no_batches_until, self._most = 0, MAX_BATCH // _WRITES_PER_MACHINE
        self._paused_until = 0.0

    async def remove(self, machines: list[ExpiredMachine]) -> list[ExpiredMachine]:
        if not self._is_for_batch(machines):
            return []
        left, gone = await self._blocks.prepare(machines), []
        now = asyncio.get_running_loop().time
        while left:
            await asyncio.sleep(max(self._paused_until - now(), 0))
            some, left, began = left[: self._most], left[self._most :], now()
            gone += await self._remove_some(some)
            self._paused_until = now() + min((now() - began) * _PAUSE_SHARE, _MAX_PAUSE_SECONDS)
        if gone:
            await self._transport.purge(self._stream, self._layout.removed(self._stream))
        return gone

    def _is_for_batch(self, machines: list[ExpiredMachine]) -> bool:
        return len(machines) >= _FEWEST and self._transport.now_ms() >= self._no_batches_until

    async def _remove_some(self, some: list[ExpiredMachine]) -> list[ExpiredMachine]:
        with suppress(Conflict):
            return await self._write(some)
        with suppress(Conflict, ServerError):
            found = await asyncio.gather(*map(self._is_as_expected, some))
            return await self._write(list(compress(some, found)))
        return []

    async def _is_as_expected(self, machine: ExpiredMachine) -> bool:
        transport, prefix = self._transport, self._layout.journal(machine.key)[1]
        for tail, expected in (("log.record", machine.record), ("value", 0), ("log.part", 0)):
            last = await transport.inner.last(self._stream, f"{prefix}.{tail}")
            if (last.sequence if last else 0) != expected:
                return False
        return True

    async def _write(self, some: list[ExpiredMachine]) -> list[ExpiredMachine]:
        transport, removed = self._transport, self._layout.removed(self._stream)
        if not self._is_for_batch(some):
            return []
        try:
            await transport.append_all([x for each in some for x in self._writes(each, removed)])
        except (BatchRefused, ServerError) as error:
            if isinstance(error, BatchTooLarge) and len(some) > _FEWEST:
                self._most = max(len(some) // 2, _FEWEST)
            elif isinstance(error, NoBatches | BatchTooLarge):
                self._no_batches_until = transport.now_ms() + _ASK_AGAIN_MS
            # A purge needs no room in the store, and does no harm if the batch has landed. What
            # the batch then left on `removed` goes with the next.
            return []
        return some

    def _writes(self, machine: ExpiredMachine, removed: str) -> Iterator[Append]:
        prefix = self._layout.journal(machine.key)[1]
        subject, never = f"{prefix}.log.record", self._transport.now_ms() + MAX_DURATION_MS
        # Whoever reads between the two writes finds the record of a machine that is gone.
        gone = Draft(FORMAT, machine.record, 0, 0, Head(expires=machine.expires))
        yield Append(subject, encode(gone), schedule_headers(never, removed), machine.record)
        yield Append(removed, b"", cancel_headers(subject) | {EXPECT_ON: f"{prefix}.value"}, 0)
        yield Append(removed, b"", {EXPECT_ON: f"{prefix}.log.part"}, 0)
