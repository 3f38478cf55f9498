"""Which expired journals are worth removing in a batch.

A server keeps a stream in files, its *blocks*. For each journal in a batch, it searches every block
from the journal's first record on, and first loads those that it has not used lately. A purge reads
only the journal's own blocks, but costs a sync.

So a journal is worth a batch if it began recently, or if so many are being removed that loading the
whole stream pays. The server does not say how many blocks lie between two messages.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from mesh.core.format.messages import ExpiredMachine
from mesh.transport.port import StreamInfo, Transport

_RECENT_MS = 15 * 60_000
_BLOCK_BYTES = 8 * 1024 * 1024
_FREE_BLOCKS = 32
"""Any batch may load so few, by itself."""
_PURGES_PER_BLOCK = 8
"""Loading a block takes about as long as so many purges."""
_MOST_BLOCKS = 1000
"""Searching more for each journal would take about as long as its purge."""
_READS_AT_ONCE, _MOST_READS = 8, 4000
_LATELY_MS = 60_000
"""The server keeps a block's index in memory for two minutes after its last use."""


@dataclass(frozen=True, slots=True)
class _Call:
    """One call of `Blocks.prepare`."""

    at_ms: int
    journals: int
    loaded_from: int | None
    """The sequence from which on its batches searched, if it had any."""


class Blocks:
    """Chooses the journals for one stream's batches, and has the server load their blocks."""

    def __init__(self, transport: Transport, stream: str, fewest: int) -> None:
        """`fewest` is the size of the smallest batch."""
        self._transport, self._stream, self._fewest = transport, stream, fewest
        self._lately: deque[_Call] = deque()

    async def prepare(self, machines: Sequence[ExpiredMachine]) -> list[ExpiredMachine]:
        """Gives those that are worth a batch, oldest first, once their blocks are loaded."""
        transport, lately = self._transport, self._lately
        info = await transport.stream_info(self._stream)
        while lately and lately[0].at_ms < transport.now_ms() - _LATELY_MS:
            lately.popleft()
        journals = len(machines) + sum(each.journals for each in lately)
        affordable = min(_FREE_BLOCKS + journals // _PURGES_PER_BLOCK, _MOST_BLOCKS)
        can_load_all = info.bytes <= affordable * _BLOCK_BYTES
        doubtful: list[ExpiredMachine] = []
        chosen: list[ExpiredMachine] = []
        for each in sorted(machines, key=lambda each: each.first):
            # A stream that is small now may still have many blocks, each with a few old journals.
            is_cheap = can_load_all and _blocks_from(each.first, info) <= affordable
            (chosen if is_cheap else doubtful).append(each)
        chosen = await self._recent(doubtful) + chosen
        start = max(chosen[0].first, 1) if len(chosen) >= self._fewest else None
        if start is not None and info.bytes > _FREE_BLOCKS * _BLOCK_BYTES:
            at_least = info.bytes // _BLOCK_BYTES if can_load_all else 0
            await self._load(start, info.last_sequence, max(_blocks_from(start, info), at_least))
        lately.append(_Call(transport.now_ms(), len(machines), start))
        return [] if start is None else chosen

    async def _recent(self, oldest_first: list[ExpiredMachine]) -> list[ExpiredMachine]:
        transport = self._transport
        # A search by halves, which begins with the oldest since that is often enough.
        low, middle, high = 0, 0, len(oldest_first)
        while low < high:
            stored = await transport.first(self._stream, ">", max(oldest_first[middle].first, 1))
            if stored is not None and stored.time_ms < transport.now_ms() - _RECENT_MS:
                low = middle + 1
            else:
                high = middle
            middle = (low + high) // 2
        return oldest_first[low:]

    async def _load(self, start: int, end: int, blocks: int) -> None:
        """A few at a time. A batch would load all at once, and stall other writes for seconds."""
        # Two reads to a block, since messages differ in size.
        step = max((end - start) // min(2 * blocks + 1, _MOST_READS), 1)
        loaded = (each.loaded_from for each in self._lately if each.loaded_from is not None)
        sequences = range(start, min(loaded, default=end), step)
        for at in range(0, len(sequences), _READS_AT_ONCE):
            some = sequences[at : at + _READS_AT_ONCE]
            await asyncio.gather(*(self._transport.first(self._stream, ">", x) for x in some))


def _blocks_from(sequence: int, info: StreamInfo) -> int:
    """If all messages since, removed ones too, were of the stream's mean size."""
    return (info.last_sequence - sequence) * info.bytes // (max(info.messages, 1) * _BLOCK_BYTES)
