"""Which expired journals lie near enough to their stream's end to be removed in a batch.

A server keeps a stream in files, its *blocks*. For each journal in a batch, it searches every block
from the journal's first record on, and first loads those that it has not used lately. A purge reads
only the journal's own blocks, but costs a sync.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from mesh.core.format.messages import ExpiredMachine
from mesh.transport.port import StreamInfo, Transport

_BLOCK_BYTES = 8 * 1024 * 1024
_FEW_BLOCKS = 32
"""So many are loaded for any batch."""
_PURGES_PER_BLOCK = 8
"""Loading a block takes about as long as so many purges."""
_MOST_BLOCKS = 1000
"""Searching more for each journal would take about as long as its purge."""
_LATELY_MS = 60_000
"""The server keeps a block's index in memory for two minutes after its last use."""


@dataclass(frozen=True, slots=True)
class _Use:
    """A request to remove so many journals, and the sequence from which its batch searched."""

    at_ms: int
    journals: int
    loaded_from: int | None


class Blocks:
    """Those of one journal stream."""

    def __init__(self, transport: Transport, stream: str) -> None:
        self._transport, self._stream = transport, stream
        self._uses: deque[_Use] = deque()

    async def prepare(
        self, machines: Sequence[ExpiredMachine], fewest: int
    ) -> list[ExpiredMachine]:
        """Gives those that are worth a batch, once the server has loaded their blocks."""
        transport, uses = self._transport, self._uses
        info = await transport.stream_info(self._stream)
        while uses and uses[0].at_ms < transport.now_ms() - _LATELY_MS:
            uses.popleft()
        lately = len(machines) + sum(each.journals for each in uses)
        near = _worth_a_batch(machines, info, lately / len(machines))
        if len(near) < fewest:
            uses.append(_Use(transport.now_ms(), len(machines), None))
            return []
        start = max(near[0].first, 1)
        loaded = (each.loaded_from for each in uses if each.loaded_from is not None)
        await self._load(start, min(loaded, default=info.last_sequence), info)
        uses.append(_Use(transport.now_ms(), len(machines), start))
        return near

    async def _load(self, start: int, end: int, info: StreamInfo) -> None:
        """One by one, between other writes. A batch would load all, and stall those for seconds."""
        # Two reads to a block, since messages differ in size.
        for sequence in range(start, end, max(_messages_per_block(info) // 2, 1)):
            await self._transport.first(self._stream, ">", sequence)


def _worth_a_batch(
    machines: Sequence[ExpiredMachine], info: StreamInfo, weight: float
) -> list[ExpiredMachine]:
    """Those from as far back as saves the most, oldest first.

    Loaded blocks serve later batches too, so each machine stands for `weight` like it.
    """
    newest_first = sorted(machines, key=lambda each: -each.first)
    per_block, best, most_saved = _messages_per_block(info), 0, 0.0
    for count, machine in enumerate(newest_first, 1):
        blocks = (info.last_sequence - machine.first) / per_block
        saved = count * weight - _PURGES_PER_BLOCK * max(blocks - _FEW_BLOCKS, 0)
        if saved > most_saved and blocks <= _MOST_BLOCKS:
            best, most_saved = count, saved
    return newest_first[:best][::-1]


def _messages_per_block(info: StreamInfo) -> int:
    return max(_BLOCK_BYTES * info.messages // max(info.bytes, 1), 1)
