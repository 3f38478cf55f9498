"""A connection's subscriptions: renewed on each new wire, and retried if the server refuses them.

The server's refusal for `max_subscriptions` names no subscription. So a ping follows each one, and
an error belongs to the oldest whose ping is not yet answered.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count

from mesh.errors import ServerError
from mesh.transport.nats.wire import LineTooLong, Packet, Wire

logger = logging.getLogger("mesh")

_UNANSWERED_KEPT = 10_000


@dataclass(slots=True, eq=False)
class Listener:
    pattern: str
    group: str
    receive: Callable[[Packet], None]
    number: bytes
    is_essential: bool
    """It receives answers or deliveries. At `max_subscriptions`, it displaces one for notices."""
    pong: asyncio.Future[bool] | None = None
    refusal: ServerError | None = None

    def deliver(self, packet: Packet) -> None:
        try:
            self.receive(packet)
        except Exception:
            logger.exception("a message on %s could not be handled", packet.subject)


class Subscriptions:
    def __init__(self, warn: Callable[[str, str], None]) -> None:
        """`warn` takes a kind of problem, by which repeats are limited, and a message."""
        self._warn = warn
        self._numbers = count()
        self._wire: Wire | None = None
        self.previous: Wire | None = None
        """The wire to a lame duck, while that is being left. It has the subscriptions too."""
        self._listeners: dict[Listener, None] = {}
        self._without_room: dict[Listener, None] = {}
        self._unconfirmed: deque[tuple[Listener, asyncio.Future[bool]]] = deque()

    def use(self, wire: Wire | None) -> None:
        self._wire = wire
        self._without_room.clear()
        self._unconfirmed.clear()
        for listener in sorted(self._listeners, key=lambda each: not each.is_essential):
            self._subscribe(listener)

    def add(
        self,
        pattern: str,
        receive: Callable[[Packet], None],
        group: str = "",
        is_essential: bool = False,
    ) -> Listener:
        listener = Listener(pattern, group, receive, b"%d" % next(self._numbers), is_essential)
        self._listeners[listener] = None
        self._subscribe(listener)
        return listener

    def unsubscribe(self, listener: Listener) -> None:
        """What the server has already sent is still received."""
        if listener not in self._listeners:
            return
        del self._listeners[listener]
        for wire in filter(None, (self._wire, self.previous)):
            wire.unsubscribe(listener.number)
        if listener in self._without_room:
            del self._without_room[listener]
        elif self._without_room:
            self._subscribe(next(iter(self._without_room)))

    def remove(self, listener: Listener) -> None:
        self.unsubscribe(listener)
        for wire in filter(None, (self._wire, self.previous)):
            wire.receivers.pop(listener.number, None)

    async def confirm(self, listener: Listener) -> None:
        """Raise if the server refuses it. One that was refused before is tried again."""
        if listener.refusal is not None and listener in self._listeners:
            self._subscribe(listener)
        while listener.pong is not None and not listener.pong.done():
            await asyncio.wait([listener.pong])
        if listener.refusal is not None:
            raise listener.refusal

    def is_accepted(self, pattern: str) -> bool:
        found = next((each for each in self._listeners if each.pattern == pattern), None)
        return bool(found and not found.refusal and found.pong and found.pong.done())

    def _subscribe(self, listener: Listener) -> None:
        listener.pong = listener.refusal = None
        self._without_room.pop(listener, None)
        if (wire := self._wire) is None:
            return
        try:
            wire.subscribe(listener.pattern, listener.group, listener.number)
        except LineTooLong as error:
            self._refuse(listener, error)
            return
        deliver = (
            listener.deliver if listener.is_essential else partial(_deliver_notice, wire, listener)
        )
        wire.receivers[listener.number] = deliver
        listener.pong = wire.ping()
        self._forget_confirmed()
        self._unconfirmed.append((listener, listener.pong))

    def _forget_confirmed(self) -> None:
        while self._unconfirmed and self._unconfirmed[0][1].done():
            self._unconfirmed.popleft()

    def on_denied(self, pattern: str, error: ServerError) -> None:
        for listener in self._listeners:
            if listener.pattern == pattern:
                self._refuse(listener, error)

    def on_max_subscriptions(self, cause: str) -> None:
        self._forget_confirmed()
        if not self._unconfirmed or (listener := self._unconfirmed[0][0]) not in self._listeners:
            return
        if listener.is_essential and (other := self._first_to_give_up()):
            assert self._wire is not None
            self._wire.unsubscribe(other.number)
            self._subscribe(listener)
            listener = other
        if not listener.is_essential:
            self._without_room[listener] = None
        message = f"the server refuses a subscription to {listener.pattern}: {cause}"
        self._refuse(listener, ServerError(message))

    def _first_to_give_up(self) -> Listener | None:
        """The newest for notices. Those in a group go last: they serve calls, with no fallback."""
        live = [each for each in self._listeners if not each.is_essential and not each.refusal]
        return min(reversed(live), key=lambda each: bool(each.group), default=None)

    def _refuse(self, listener: Listener, error: ServerError) -> None:
        listener.refusal = error
        if not listener.is_essential:
            # Nobody calls `confirm` for it, so there is nobody to raise it to.
            self._warn(f"subscription {type(error).__name__}", str(error))


def _deliver_notice(wire: Wire, listener: Listener, packet: Packet) -> None:
    if packet.reply:
        wire.unanswered[packet.reply] = None
        if len(wire.unanswered) > _UNANSWERED_KEPT:
            del wire.unanswered[next(iter(wire.unanswered))]
    listener.deliver(packet)
