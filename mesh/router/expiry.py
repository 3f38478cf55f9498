"""Purging expired machines, in batches.

Readers treat a machine as gone as soon as it expires. Its records stay until the watermark has
passed its last message, or a late copy of its start would run the job again.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mesh.core.format.base import replace
from mesh.core.format.codec import encode_message
from mesh.core.format.job import JobHead
from mesh.core.format.messages import ExpiredMachine, Purge, StrayParts
from mesh.core.format.state import State
from mesh.core.journal import Journal
from mesh.core.machines.table import machine_for
from mesh.errors import MeshError, Unavailable
from mesh.limits import QUIET_MS
from mesh.router.watermark import LAG_MS, Watermark
from mesh.store.archive import forget_objects
from mesh.store.backend import Backend
from mesh.store.journals import last_record, record_subject
from mesh.store.removal import Removal

_MAX_BATCH = 1000
_MAX_TOGETHER = 1000
"""Waiting purges are offered for removal together until they have so many machines."""
_AT_ONCE = 32
_MAX_WAITING = 10_000
"""Machines that wait for their purge. Their messages take a small part of the steps' bytes."""
_POSTPONE_SECONDS = 30
_RETURNING_PER_SECOND = 5000
"""A router's postponed machines come back no faster, which bounds the writes for a backlog."""

_Batch = list[tuple[ExpiredMachine, asyncio.Future[None]]]


def expired_machine(key: str, journal: Journal[State], at: int) -> ExpiredMachine:
    head = journal.state.head
    has_more = head.has_values or (isinstance(head, JobHead) and head.archived)
    record = journal.sequence if head.expires == at and not has_more else 0
    return ExpiredMachine(key, at, head.last_sequence, record, journal.first)


def _weight(purge: Purge) -> int:
    """In machines. A message costs about as much as ten."""
    return len(purge.machines) + len(purge.strays) + 10


class Expiry:
    def __init__(
        self, backend: Backend, watermark: Watermark, spawn: Callable[..., object]
    ) -> None:
        self._backend, self._watermark, self._spawn = backend, watermark, spawn
        self._removal = Removal(backend)
        self._batches: dict[int, _Batch] = {}
        self._hurry = asyncio.Event()
        self._one_at_a_time = asyncio.Lock()
        self._waiting = 0
        self._untried: dict[object, Purge] = {}
        """The waiting purges that have not been offered for a batch yet, oldest first."""
        self._postponed_until = 0.0
        """When the last postponed purge is due, in the event loop's time."""

    def plan(self, machine: ExpiredMachine) -> asyncio.Future[None]:
        """Have a machine purged. One timer serves all that end now and are kept about as long.

        So purges come as evenly as the machines ended, and no burst of them holds up other writes.
        """
        delay = max(machine.expires - self._backend.transport.now_ms(), LAG_MS)
        delay += -delay % QUIET_MS
        batch = self._batches.get(delay)
        if batch is None or len(batch) >= _MAX_BATCH:
            batch = self._batches[delay] = []
            self._spawn(self._store(delay, batch))
        batch.append((machine, asyncio.get_running_loop().create_future()))
        return batch[-1][1]

    def hurry(self) -> None:
        self._hurry.set()

    async def _store(self, delay: int, batch: _Batch) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._backend.gather_seconds):
                await self._hurry.wait()
        if self._batches.get(delay) is batch:
            del self._batches[delay]
        due = self._backend.transport.now_ms() + delay
        await self._set_timer(due, Purge([machine for machine, _ in batch]))
        for _, stored in batch:
            if not stored.done():
                stored.set_result(None)

    async def _set_timer(self, due: int, purge: Purge) -> None:
        backend, raw = self._backend, encode_message(purge)
        write = partial(backend.set_timer, backend.transport.new_id(), due, raw)
        await backend.retries.forever("plan an expiry", write)

    async def purge(self, purge: Purge) -> None:
        """What is not ready gets a new timer, since a message in flight holds the watermark back.

        So does a purge that comes while many wait, which would crowd out the jobs' own messages.
        """
        soon = self._backend.transport.now_ms() + QUIET_MS
        await asyncio.gather(*(self.plan(each) for each in purge.machines if each.expires > soon))
        expired = [each for each in purge.machines if each.expires <= soon]
        passed, weight = self._watermark.sequence, _weight(purge)
        purge = replace(purge, machines=[each for each in expired if each.last_sequence <= passed])
        if (purge.machines or purge.strays) and self._waiting < _MAX_WAITING:
            purge = await self._purge_ready(purge, weight)
        purge.machines.extend(each for each in expired if each.last_sequence > passed)
        if purge.machines or purge.strays:
            await self._postpone(purge)

    async def _postpone(self, purge: Purge) -> None:
        now = asyncio.get_running_loop().time()
        in_line = self._postponed_until + _weight(purge) / _RETURNING_PER_SECOND
        self._postponed_until = max(now + _POSTPONE_SECONDS, in_line)
        delay_ms = round((self._postponed_until - now) * 1000)
        await self._set_timer(self._backend.transport.now_ms() + delay_ms, purge)

    async def _purge_ready(self, purge: Purge, weight: int) -> Purge:
        """Gives what is left for later. `weight` is of the whole message, all of which waits."""
        self._untried[ticket := object()] = purge
        self._waiting += weight
        try:
            async with self._one_at_a_time:
                if ticket in self._untried:
                    await self._remove_in_batches()
                return await self._purge_singly(purge)
        finally:
            self._untried.pop(ticket, None)
            self._waiting -= weight

    async def _remove_in_batches(self) -> None:
        """For several waiting purges at once, which is how removal catches up.

        What is removed is taken out of them. Each purges the rest by itself.
        """
        purges: list[Purge] = []
        machines: list[ExpiredMachine] = []
        while self._untried and len(machines) < _MAX_TOGETHER:
            purges.append(purge := self._untried.pop(next(iter(self._untried))))
            machines += purge.machines
        removed = set(machines).difference(await self._removal.remove(machines))
        for purge in purges:
            purge.machines[:] = [each for each in purge.machines if each not in removed]

    async def _purge_singly(self, purge: Purge) -> Purge:
        """Gives what is left for later."""
        retry = partial(self._backend.retries.forever, "purge a journal")
        machines, strays, later = iter(purge.machines), iter(purge.strays), Purge([], [])

        async def work() -> None:
            for machine in machines:
                try:
                    await self._purge_machine(machine, later)
                except MeshError as error:
                    # One journal that cannot be read must not hold up the rest.
                    self._backend.retries.note("purge a journal", Unavailable(str(error)))
                    later.machines.append(machine)
            for stray in strays:
                if stray.last_sequence > self._watermark.sequence:
                    later.strays.append(stray)
                else:
                    await retry(partial(self._purge_strays, stray))

        if purge.machines or purge.strays:
            await asyncio.gather(*(work() for _ in range(_AT_ONCE)))
        return later

    async def _purge_machine(self, machine: ExpiredMachine, later: Purge) -> None:
        backend, transport, key = self._backend, self._backend.transport, machine.key
        stream, prefix = backend.layout.journal(key)
        if last := await last_record(backend, key, machine_for(key).state_class.head_class):
            head = last.record.head
            if head.expires != machine.expires:
                # It is in use again, and will plan its own purge when that ends.
                return
            if head.last_sequence > self._watermark.sequence:
                later.machines.append(replace(machine, last_sequence=head.last_sequence, record=0))
                return
            if isinstance(head, JobHead) and head.archived:
                await forget_objects(backend, key, last.sequence)
            # Only through the record that was read: a new run may have begun since.
            await transport.purge(stream, f"{prefix}.>", last.sequence + 1)
        if await transport.inner.first(stream, f"{prefix}.>"):
            # Parts of a write that failed or was repeated, or of a start that is on its way.
            through = (await transport.stream_info(stream)).last_sequence
            queued = (await transport.stream_info(backend.layout.queue)).last_sequence
            later.strays.append(StrayParts(key, through, queued + 1))

    async def _purge_strays(self, stray: StrayParts) -> None:
        """No message that names these parts can still come. A new run would purge them itself."""
        stream, prefix = self._backend.layout.journal(stray.key)
        if (
            await self._backend.transport.inner.last(*record_subject(self._backend, stray.key))
            is None
        ):
            await self._backend.transport.purge(stream, f"{prefix}.>", stray.through + 1)
