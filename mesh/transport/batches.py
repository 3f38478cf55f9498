"""Sharing syncs: the writes that wait for one stream go to the server as one atomic batch.

A single server syncs each write by itself, one after another, but a whole batch with about as many
syncs as five writes. So a few writes go at once and singly, and more wait until those are answered.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from functools import partial

from mesh.errors import ServerError, Unavailable
from mesh.transport.port import (
    EXPECT_ON,
    MAX_BATCH,
    Append,
    BatchRefused,
    BatchTooLarge,
    Conflict,
    Headers,
    NoBatches,
    Transport,
)

MAX_BATCHED_BYTES = 64 * 1024
"""The server writes a batch to disk twice, which for a larger message costs more than a sync."""
_BATCH_BYTES = 4 * 1024 * 1024
_SLOW_SECONDS, _USUAL_SYNC_SECONDS = 0.0005, 0.001
_BATCH_COST_IF_SLOW, _BATCH_COST_IF_FAST = 5, 16
"""In single writes, on a disk whose syncs are slow or fast."""
_SPACING_SECONDS = 0.005
"""Over a link with delay, several batches are on their way, this far apart."""
_FAR_SECONDS = 0.02
_LONGEST_WAIT_MS = 5000
"""Part of the time within which a write must land; see `limits.QUIET_MS`."""
_CONTENDED_MS = 10_000
_ASK_AGAIN_MS = 600_000


@dataclass(slots=True, eq=False)
class _Write(Append):
    stored: asyncio.Future[int]
    at_ms: int

    @property
    def expect_on(self) -> str:
        return self.headers.get(EXPECT_ON, self.subject) if self.headers else self.subject

    @property
    def is_large(self) -> bool:
        return len(self.data) > MAX_BATCHED_BYTES


class StreamWrites:
    """One process's writes to one stream."""

    def __init__(
        self,
        transport: Transport,
        stream: str,
        on_end: Callable[[int, int], None],
        *,
        keeps_order: bool,
    ) -> None:
        """`on_end` is told how many writes have ended, and their size."""
        self._transport, self._stream, self._on_end = transport, stream, on_end
        self._loop = asyncio.get_running_loop()
        self._waiting: deque[_Write] = deque()
        self._keeps_order, self._open_batches = keeps_order, 0
        self._is_woken = False
        self._timer: asyncio.TimerHandle | None = None
        self._cost_on_its_way = 0
        self._sent = self._fastest = math.inf
        """When the last writes were sent, and the shortest time in which any was stored."""
        self._max_batch = MAX_BATCH
        self._no_batches_until = 0
        self._contended: dict[str, int] = {}
        """Subjects whose writes go singly until then: one conflict would refuse a whole batch."""
        self._checks: set[asyncio.Task[None]] = set()

    def takes(self, subject: str, size: int, now_ms: int) -> bool:
        """If not, the write gains nothing here, and should go straight to the server."""
        if size > MAX_BATCHED_BYTES and not self._keeps_order:
            return False
        if self._contended and self._contended.get(subject, 0) > now_ms:
            return False
        return now_ms >= self._no_batches_until

    def add(
        self, subject: str, data: bytes, headers: Headers | None, expect: int | None, now_ms: int
    ) -> asyncio.Future[int]:
        stored: asyncio.Future[int] = self._loop.create_future()
        self._waiting.append(_Write(subject, data, headers, expect, stored, now_ms))
        if not self._is_woken:
            self._wake()
        return stored

    def _wake(self) -> None:
        self._is_woken = True
        self._loop.call_soon(self._send_waiting)

    def _send_waiting(self) -> None:
        self._is_woken, waiting = False, self._waiting
        too_old = self._transport.now_ms() - _LONGEST_WAIT_MS
        while waiting and waiting[0].at_ms < too_old:
            self._fail([waiting.popleft()], Unavailable("the server is behind with earlier writes"))
        batch_cost = _BATCH_COST_IF_FAST if self._fastest < _SLOW_SECONDS else _BATCH_COST_IF_SLOW
        while waiting and self._has_room(min(len(waiting), batch_cost), batch_cost):
            writes, self._sent = self._take(), self._loop.time()
            pays = len(writes) >= batch_cost and not (writes[0].is_large or self._is_limited)
            if pays and self._transport.now_ms() >= self._no_batches_until:
                self._send_batch(writes, batch_cost)
            else:
                self._send_singly(writes)

    @property
    def _is_limited(self) -> bool:
        """Whether the server allows batches so small that, one at a time, they are likely slower
        than single writes. A sync is not known apart from the link's delay, so one is assumed."""
        is_small = self._keeps_order and self._max_batch < MAX_BATCH
        return is_small and self._max_batch * _USUAL_SYNC_SECONDS < self._fastest < math.inf

    def _has_room(self, cost: int, batch_cost: int) -> bool:
        # A batch that is refused is sent again, and nothing may have overtaken it by then.
        if self._keeps_order and self._open_batches:
            return False
        total = self._cost_on_its_way + cost
        if total <= batch_cost:
            return True
        at_once = 1 if self._fastest == math.inf else 1 + int(self._fastest / _SPACING_SECONDS)
        if total > at_once * batch_cost:
            return False
        wait = self._sent + _SPACING_SECONDS - self._loop.time()
        if wait > 0 and self._timer is None:
            self._timer = self._loop.call_later(wait, self._on_timer)
        return wait <= 0

    def _on_timer(self) -> None:
        self._timer, self._sent = None, -math.inf
        self._send_waiting()

    def _take(self) -> list[_Write]:
        """The next writes: all of them large, or none."""
        writes: list[_Write] = []
        waiting, size, patterns = self._waiting, 0, set()
        are_large = waiting[0].is_large
        while waiting and len(writes) < self._max_batch and size < _BATCH_BYTES:
            if self._keeps_order and waiting[0].is_large != are_large:
                break
            if (headers := waiting[0].headers) and EXPECT_ON in headers:
                # The server checks a pattern only against what was stored before the batch.
                if headers[EXPECT_ON] in patterns:
                    break
                patterns.add(headers[EXPECT_ON])
            writes.append(write := waiting.popleft())
            size += len(write.data)
        return writes

    def _send_singly(self, writes: Sequence[_Write]) -> None:
        for each in writes:
            try:
                answer = self._transport.append(each.subject, each.data, each.headers, each.expect)
            except Exception as error:
                self._fail([each], error)
                continue
            self._cost_on_its_way += 1
            answer.add_done_callback(partial(self._on_answer, [each], 1, self._loop.time()))

    def _send_batch(self, writes: list[_Write], cost: int) -> None:
        try:
            answer = self._transport.append_all(writes)
        except Exception:
            self._send_singly(writes)
            return
        self._cost_on_its_way += cost
        self._open_batches += 1
        answer.add_done_callback(partial(self._on_answer, writes, cost, self._loop.time()))

    def _on_answer(
        self, writes: list[_Write], cost: int, sent: float, answer: asyncio.Future[int]
    ) -> None:
        if (error := answer.exception()) is None:
            self._fastest = min(self._fastest, self._loop.time() - sent)
            # The server stores the next writes while this process goes on with those that waited.
            self._make_room(cost)
            size = 0
            for sequence, write in enumerate(writes, answer.result() - len(writes) + 1):
                size += len(write.data)
                if not write.stored.done():
                    write.stored.set_result(sequence)
            self._on_end(len(writes), size)
            return
        if len(writes) > 1 and isinstance(error, Conflict) and self._is_far:
            self._send_singly(writes)
        elif len(writes) > 1 and isinstance(error, Conflict):
            self._checks.add(task := asyncio.create_task(self._drop_stale(writes, cost)))
            task.add_done_callback(self._checks.discard)
            return
        elif isinstance(error, BatchRefused):
            if isinstance(error, NoBatches):
                self._no_batches_until = self._transport.now_ms() + _ASK_AGAIN_MS
                # Later writes go straight to the server, and must not overtake those that wait.
                writes += self._waiting
                self._waiting.clear()
            elif isinstance(error, BatchTooLarge):
                self._max_batch = len(writes) // 2
            self._send_singly(writes)
        else:
            self._fail(writes, error)
        self._make_room(cost)

    @property
    def _is_far(self) -> bool:
        """Whether many reads would take longer than as many syncs."""
        return _FAR_SECONDS < self._fastest < math.inf

    def _make_room(self, cost: int) -> None:
        self._cost_on_its_way -= cost
        self._open_batches -= cost > 1
        if self._waiting and not self._is_woken:
            self._send_waiting()

    async def _drop_stale(self, writes: list[_Write], cost: int) -> None:
        """The server does not say which write of a batch conflicts. Reading costs no sync."""

        async def is_stale(write: _Write) -> bool:
            if write.expect is None:
                return False
            try:
                last = await self._transport.last(self._stream, write.expect_on)
            except ServerError:
                return False
            return write.expect != (last.sequence if last else 0)

        found = await asyncio.gather(*map(is_stale, writes))
        stale = {each for each, is_so in zip(writes, found, strict=True) if is_so}
        if stale:
            self._fail([each for each in writes if each in stale], Conflict("wrong last sequence"))
            self._waiting.extendleft(each for each in reversed(writes) if each not in stale)
        elif writes[0].at_ms < self._transport.now_ms() - _LONGEST_WAIT_MS:
            self._fail(writes, Unavailable("the server did not answer in time"))
        else:
            self._send_singly(writes)
        self._make_room(cost)

    def _fail(self, writes: list[_Write], error: BaseException) -> None:
        if isinstance(error, Conflict):
            self.note_conflicts([each.subject for each in writes])
        for write in writes:
            if not write.stored.done():
                # Each its own, since an error that is raised again and again grows its traceback.
                write.stored.set_exception(error if len(writes) == 1 else copy(error))
        self._on_end(len(writes), sum(len(each.data) for each in writes))

    def note_conflicts(self, subjects: list[str]) -> None:
        now, contended = self._transport.now_ms(), self._contended
        while contended and contended[oldest := next(iter(contended))] <= now:
            del contended[oldest]
        for subject in subjects:
            contended.pop(subject, None)
            contended[subject] = now + _CONTENDED_MS
