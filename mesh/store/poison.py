"""Poison messages: those that kill the process which handles them.

A delivery count alone proves nothing: restarts and other poison messages raise it too. So from its
third delivery a message is a *suspect*. While it is handled, its *crash record* on the server says
what follows if the process dies now. Any clean end clears the record.

- If it runs alone, the crash is counted. After `MAX_CRASHES` of those it is poison.
- Otherwise it runs in a smaller group of suspects the next time, down to a group of one.
- It keeps its place in a group only for a time, so that long tasks do not take turns for hours.
  A crash after that leaves its group as large as it was, and makes the time longer.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress

from msgspec import DecodeError, json

from mesh.core.format.base import Row, replace
from mesh.store.backend import Backend
from mesh.store.gate import Entry

SUSPECT_FROM_DELIVERY = 3
MAX_CRASHES = 3
POISON_REASON = f"the process that handled it died {MAX_CRASHES} times or more in a row"

_GROUP_LIMITS = (1, 2, 4, 12, 36, 108)
_FIRST_TURN_SECONDS = 5
_TURN_GROWTH = 4
_FIRST_DRAIN_SECONDS = 10.0
"""How long the gate stays closed for running handlers to end. It doubles with each failure."""
_RECHECK_SECONDS = 1.0


class CrashRecord(Row):
    crashes: int = 0
    """Those while it ran alone."""
    limit: int = 0
    """The size of its group; 0 if it needs none."""
    turn_seconds: int = _FIRST_TURN_SECONDS
    must_be_alone: bool = False
    """Otherwise a group of one runs beside handlers that take too long to wait for."""


def _limit_below(count: int) -> int:
    return max((each for each in _GROUP_LIMITS if each < count), default=1)


def _after_crash(
    before: CrashRecord, company: int, *, is_late: bool, is_pardoned: bool
) -> CrashRecord:
    """`company` is the most that have run at once, itself included."""
    after = replace(before, turn_seconds=before.turn_seconds * _TURN_GROWTH) if is_late else before
    if company == 1:
        return replace(after, crashes=before.crashes + 1, limit=1, must_be_alone=True)
    if is_late or is_pardoned:
        return after
    limit = _limit_below(min(company, before.limit or company))
    return replace(after, limit=limit, must_be_alone=before.limit == 1)


class Suspect(Entry):
    def __init__(self, backend: Backend, subject: str, before: CrashRecord, is_brief: bool) -> None:
        super().__init__(backend.gate)
        self._backend, self._subject, self._is_brief = backend, subject, is_brief
        self._before = self._stored = before
        self.is_poison = before.crashes >= MAX_CRASHES
        self.limit, self.is_pardoned, self.wake = before.limit, False, asyncio.Event()
        # The likeliest go first: once they are found, the others need no more turns.
        self.rank: tuple[int, ...] = (
            -before.crashes,
            before.turn_seconds,
            before.limit,
            not before.must_be_alone,
        )
        self._company = 0
        """0 until it has begun."""
        self._is_late = self._is_over = False
        self._entering = asyncio.Lock()
        self._turn: asyncio.TimerHandle | None = None
        self._writing: asyncio.Task[None] | None = None

    def pardon(self) -> None:
        if not (self._company or self._before.must_be_alone):
            self.is_pardoned = self.limit > 0
            self.wake.set()

    async def enter(self) -> None:
        gate = self.gate
        async with self._entering:
            if self in gate.inside:
                return
            counts_as_alone = await self._wait_for_turn()
            self._step_in(counts_as_alone)
            await asyncio.shield(self._write())
            await gate.until_corrected()

    async def _wait_for_turn(self) -> bool:
        """Whether it counts as alone, whatever still runs."""
        gate, seconds = self.gate, _FIRST_DRAIN_SECONDS
        while self.limit and not self._is_late:
            await gate.join_group(self)
            if self.is_pardoned:
                gate.leave_group(self)
                break
            if self.limit > 1 or self.is_poison:
                return False
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await gate.until_empty()
            may_share = self._is_brief or self._is_late or not self._before.must_be_alone
            if may_share or not gate.inside:
                return self._is_brief
            gate.leave_group(self)
            slow, seconds = list(gate.inside), seconds * 2
            while any(each in gate.inside for each in slow):
                await asyncio.sleep(_RECHECK_SECONDS)
        await gate.until_open()
        return False

    def enter_now(self) -> None:
        if self not in self.gate.inside:
            self._step_in(counts_as_alone=False)
            self._write()

    def _step_in(self, counts_as_alone: bool) -> None:
        gate, company, self._company = self.gate, self._company, 0
        super().enter_now()
        is_alone = counts_as_alone or len(gate.inside) == 1
        self._company = 1 if is_alone else max(company, len(gate.inside))
        gate.note_start(self._company)
        if self._is_late:
            gate.leave_group(self)
        elif self.limit and not self.is_pardoned and self._turn is None:
            loop = asyncio.get_running_loop()
            self._turn = loop.call_later(self._before.turn_seconds, self._end_turn)

    def _end_turn(self) -> None:
        self._is_late = True
        # Written first, or a crash of the next group would count against this one.
        self._write().add_done_callback(lambda _: self.gate.leave_group(self))

    def leave(self) -> None:
        super().leave()
        self.gate.leave_group(self)

    def note_company(self, count: int) -> asyncio.Task[None] | None:
        if not 0 < (before := self._company) < count:
            return None
        self._company = count
        if before == 1:
            return self._write()
        if _limit_below(count) > _limit_below(before):
            self._write()
        return None

    def _record(self) -> CrashRecord:
        if self.is_poison:
            return self._before
        if self._is_over:
            return CrashRecord()
        late, pardoned = self._is_late, self.is_pardoned
        return _after_crash(self._before, self._company, is_late=late, is_pardoned=pardoned)

    def _write(self) -> asyncio.Task[None]:
        """Gives a task that ends once the stored record is up to date."""
        if self._writing is None or self._writing.done():
            self._writing = asyncio.create_task(self._write_changes())
        return self._writing

    async def _write_changes(self) -> None:
        async def write() -> None:
            self._stored = record = self._record()
            await self._backend.transport.append(self._subject, json.encode(record))

        while self._stored != self._record():
            await self._backend.retries.forever("store a crash record", write)

    async def clear(self) -> None:
        self._is_over = True
        await self._write()

    def close(self) -> None:
        if self._turn is not None:
            self._turn.cancel()
        if self._writing is not None:
            is_cleared = self._is_over and self._writing.done() and not self._writing.cancelled()
            self._writing.cancel()
            if not (is_cleared or self.is_poison):
                # A stop is a clean end too, but it cannot wait for the server.
                self._backend.transport.notify(self._subject, json.encode(CrashRecord()))
        self._is_over, self._stored = True, CrashRecord()
        self.leave()
        del self.gate.suspects[self]


@asynccontextmanager
async def counting_crashes(
    backend: Backend,
    stream: str,
    sequence: int,
    wait_first: Callable[[], Awaitable[None]] | None = None,
    *,
    is_brief: bool = False,
) -> AsyncIterator[Suspect]:
    """Around the handling of a suspect, which must not be run if it `is_poison`.

    One that has been in a crash first awaits `wait_first`, if there is one. One that `is_brief`
    counts as alone beside handlers that have run for long: they would hardly die at that moment.
    """
    transport, layout = backend.transport, backend.layout
    subject, before = layout.crash_count(stream, sequence), CrashRecord()
    stored = await backend.retries.forever(
        "read a crash record", lambda: transport.last(layout.notes, subject)
    )
    if stored is not None:
        with suppress(DecodeError):
            before = json.decode(stored.data, type=CrashRecord)
    if before.limit and wait_first is not None:
        await wait_first()
    suspect = Suspect(backend, subject, before, is_brief)
    suspect.gate.add(suspect)
    try:
        # Poison takes its turn too: a later signal would apply this one while it is in the queue.
        await suspect.enter()
        yield suspect
        await suspect.clear()
        if suspect.is_poison:
            suspect.gate.pardon_all()
    finally:
        suspect.close()
