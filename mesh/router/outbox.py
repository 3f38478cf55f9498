"""Sending outbox entries to the server. Each retains its message until it is stored."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from mesh.core.format.effects import (
    CancelTimer,
    OutboxEntry,
    PublishEvent,
    Send,
    SendSignal,
    SetTimer,
)
from mesh.core.format.messages import Acquire
from mesh.errors import ServerError
from mesh.router.actors import Actor
from mesh.router.in_flight import POSTPONE_SECONDS, InFlight, InFlightMessages
from mesh.router.key_order import KeyOrder
from mesh.router.writes import Write, Writes
from mesh.store.backend import Backend
from mesh.supervisor import Background

logger = logging.getLogger("mesh")

_DISTANT_MS = 2000

_TimerWrite = tuple[Literal["set", "cancel"], str]


@dataclass(slots=True)
class _Sending:
    actor: Actor
    number: int | None
    """None for an effect of a turn that changed nothing. A redelivery would cause it again."""
    source: InFlight
    write: Write
    is_ordered: bool
    """A signal or an event. It waits for any earlier one of its machine that `is_waited_for`."""
    is_waited_for: bool
    """True of an ordered entry that takes several requests, and of a signal, in case it fails."""


class Outbox:
    def __init__(
        self,
        backend: Backend,
        in_flight: InFlightMessages,
        writes: Writes,
        key_order: KeyOrder,
        background: Background,
    ) -> None:
        self._backend, self._in_flight, self._key_order = backend, in_flight, key_order
        self._writes, self._background = writes, background
        self._waiting: dict[Actor, deque[_Sending]] = {}
        """What is not encoded yet, because too much is on its way. The machines take turns."""
        self._in_line: dict[str, deque[_Sending]] = {}
        """By machine: the ordered entries that wait for an earlier one to be stored."""
        self._defer_seconds = backend.defer_seconds
        self._deferred: dict[_TimerWrite, tuple[_Sending, asyncio.TimerHandle]] = {}
        """Distant timers are set after a moment. One that is cancelled by then costs no write."""

    def send(self, actor: Actor, number: int | None, entry: OutboxEntry, source: InFlight) -> None:
        """Unless it was sent for this delivery of its message already."""
        if number is not None:
            if actor.started.get(number) is source:
                return
            actor.started[number] = source
            source.owed.add((actor.key, number))
        source.retain()
        write = self._writes.write_for(actor.key, actor.journal, entry, source.is_redelivered)
        if write is None:
            self._end(actor, number, source)
            return
        effect = entry.effect
        is_signal = type(effect) is SendSignal
        is_ordered = is_signal or type(effect) is PublishEvent
        sending = _Sending(actor, number, source, write, is_ordered, is_signal)
        if type(effect) is Send and type(effect.message) is Acquire:
            self._key_order.in_turn(effect.message.to, source, partial(self._start, sending))
        elif type(effect) is SetTimer and self._is_distant(effect) and not source.is_redelivered:
            self._defer(("set", effect.timer), sending, self._defer_seconds)
        elif type(effect) is CancelTimer and ("set", effect.timer) in self._deferred:
            setting = self._undefer(("set", effect.timer))
            self._end(setting.actor, setting.number, setting.source)
            self._end(actor, number, source)
        elif type(effect) is CancelTimer:
            # Another router may have yet to set it.
            self._defer(("cancel", effect.timer), sending, 2 * self._defer_seconds)
        else:
            self._start_in_turn(sending)

    def _is_distant(self, effect: SetTimer) -> bool:
        return effect.at > self._backend.transport.now_ms() + _DISTANT_MS

    def _defer(self, key: _TimerWrite, sending: _Sending, seconds: float) -> None:
        if not seconds or key in self._deferred:
            self._start_in_turn(sending)
        else:
            due = asyncio.get_running_loop().call_later(seconds, self._start_deferred, key)
            self._deferred[key] = sending, due

    def _undefer(self, key: _TimerWrite) -> _Sending:
        sending, due = self._deferred.pop(key)
        due.cancel()
        return sending

    def _start_deferred(self, key: _TimerWrite) -> None:
        self._start_in_turn(self._undefer(key))

    def hurry(self) -> None:
        self._defer_seconds = 0
        for key in list(self._deferred):
            self._start_deferred(key)

    def _start_in_turn(self, sending: _Sending) -> None:
        if self._waiting or self._backend.writer.is_full:
            if not self._waiting:
                self._background.spawn(self._start_the_waiting())
            self._waiting.setdefault(sending.actor, deque()).append(sending)
        else:
            self._start(sending)

    async def _start_the_waiting(self) -> None:
        while self._waiting:
            await self._backend.writer.wait_for_room()
            line = self._waiting.pop(actor := next(iter(self._waiting)))
            sending = line.popleft()
            if line:
                self._waiting[actor] = line
            self._start(sending)

    def _start(self, sending: _Sending) -> None:
        if sending.is_ordered and sending.actor.key in self._in_line:
            self._in_line[sending.actor.key].append(sending)
            return
        is_old = sending.source.handed_back or self._in_flight.needs_check(sending.source)
        first = self._checked(sending) if is_old else sending.write()
        # Most writes are one request that succeeds, and need no task.
        if not asyncio.isfuture(first):
            first = self._background.adopt(asyncio.ensure_future(first))
            sending.is_waited_for = sending.is_ordered
        if sending.is_waited_for:
            self._in_line[sending.actor.key] = deque()
        first.add_done_callback(partial(self._on_answer, sending))

    def _on_answer(self, sending: _Sending, first: asyncio.Future[object]) -> None:
        if first.cancelled():
            return
        if first.exception() is None or sending.source.handed_back:
            self._finish(sending)
        else:
            self._background.spawn(self._try_again(sending, first))

    async def _try_again(self, sending: _Sending, failed: Awaitable[object]) -> None:
        try:
            try:
                await failed
            except ServerError as error:
                again = partial(self._checked, sending)
                await self._backend.retries.again("send an effect", again, error)
        except Exception:
            logger.exception("an effect of %s could not be sent", sending.actor.key)
            self._in_flight.hand_back(sending.source, POSTPONE_SECONDS)
        self._finish(sending)

    def _finish(self, sending: _Sending) -> None:
        self._end(sending.actor, sending.number, sending.source)
        if sending.is_waited_for:
            line = self._in_line.pop(key := sending.actor.key)
            while line and key not in self._in_line:
                self._start(line.popleft())
            if line:
                self._in_line[key] = line

    async def _checked(self, sending: _Sending) -> None:
        await self._backend.writer.wait_for_room()
        if await self._in_flight.check(sending.source):
            await sending.write()

    def _end(self, actor: Actor, number: int | None, source: InFlight) -> None:
        """The entry is stored, or its message has been handed back."""
        if number is not None and not source.handed_back:
            actor.stored[number] = source.sequence
            source.owed.discard((actor.key, number))
        self._in_flight.release(source)
