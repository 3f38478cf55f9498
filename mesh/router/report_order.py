"""The replies of one attempt are applied in order, however many routers take them.

Each names the pending reply, or *report*, before it. A router reads those that it has not had from
the queue, and borrows them.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from mesh.core.format.messages import Reply
from mesh.errors import InvalidData
from mesh.router.in_flight import InFlight, InFlightMessages
from mesh.router.incoming import read_reply
from mesh.store.backend import Backend
from mesh.transport import parts

_REMEMBERED = 10_000


class ReportOrder:
    def __init__(
        self,
        backend: Backend,
        in_flight: InFlightMessages,
        submit: Callable[[InFlight, Reply, int], None],
    ) -> None:
        self._backend, self._in_flight, self._submit = backend, in_flight, submit
        self._own: dict[int, asyncio.Event] = {}
        """This router's latest reports, by sequence. Each is set once submitted or handed back."""

    def add(
        self, source: InFlight, reply: Reply, size: int
    ) -> Callable[[], Awaitable[None]] | None:
        """Gives the work that is left if the reply must wait for another."""
        submitted = asyncio.Event()
        if reply.status == "pending":
            self._own[source.sequence] = submitted
            source.on_end = partial(self._on_end, source, submitted)
            if len(self._own) > _REMEMBERED:
                del self._own[next(iter(self._own))]

        def submit() -> None:
            self._submit(source, reply, size)
            submitted.set()

        async def submit_in_turn() -> None:
            for sequence, report in await self._missing_before(source, reply):
                self._submit(self._in_flight.borrow(sequence), report, 0)
            submit()

        after = reply.metadata.after
        if after and not (after in self._own and self._own[after].is_set()):
            return submit_in_turn
        submit()
        return None

    def _on_end(self, source: InFlight, submitted: asyncio.Event) -> None:
        if source.handed_back and self._own.get(source.sequence) is submitted:
            del self._own[source.sequence]
        submitted.set()

    async def _missing_before(self, source: InFlight, reply: Reply) -> list[tuple[int, Reply]]:
        transport, layout = self._backend.transport, self._backend.layout
        missing: list[tuple[int, Reply]] = []
        sequence, below = reply.metadata.after or 0, source.sequence
        with suppress(InvalidData):
            while 0 < sequence < below and not await self._was_submitted(sequence):
                stored = await transport.get(layout.queue, below := sequence)
                if stored is None or stored.subject != layout.reply:
                    break
                report = read_reply(stored, await parts.body(transport, layout, stored))
                missing.append((sequence, report))
                sequence = report.metadata.after or 0
        return missing[::-1]

    async def _was_submitted(self, sequence: int) -> bool:
        if (submitted := self._own.get(sequence)) is None:
            return False
        await submitted.wait()
        return self._own.get(sequence) is submitted
