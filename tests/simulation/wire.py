"""The network, and one process's connection through it."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from enum import Enum
from random import Random
from typing import Any, TypeVar

from mesh.errors import Unavailable
from mesh.transport.memory.transport import MemoryPuller, MemoryTransport
from mesh.transport.port import Delivery, Headers, Notice, Stored
from tests.simulation.loop import Gate
from tests.simulation.server import Server

Result = TypeVar("Result")

LATEST_LANDING_SECONDS = 25.0
"""With a router's recheck of its message, this stays inside the protocol's one minute."""
_TIMEOUT_SECONDS = 0.5
_TICK = 1e-5


class Fate(Enum):
    FINE = "fine"
    LOST = "lost request"
    UNANSWERED = "lost answer"
    LATE = "late write"
    FATAL = "crash"
    """The process dies instead of sending this."""


@dataclass(slots=True)
class Weather:
    """The chance of each fault, per operation."""

    latency: float = 0.001
    lost: float = 0
    unanswered: float = 0
    late: float = 0
    lost_posts: float = 0
    lost_arrivals: float = 0
    delayed: float = 0
    duplicated: float = 0
    stale: float = 0


class Network:
    def __init__(self, server: Server, random: Random) -> None:
        self.server, self.random = server, random
        self.loop = asyncio.get_running_loop()
        self.weather = Weather()
        self.faults: Counter[str] = Counter()
        self.trace: list[tuple[int, str, str]] = []
        self.in_flight = 0
        self._context = Context()

    def note(self, who: str, what: str) -> None:
        self.trace.append((self.server.now_ms(), who, what))

    def fault(self, who: str, kind: str, detail: str = "") -> None:
        self.faults[kind] += 1
        self.note(who, f"FAULT {kind} {detail}")

    def befalls(self, chance: float) -> bool:
        return chance > 0 and self.random.random() < chance

    def carry(self, at: float, landing: Callable[[], None]) -> None:
        """Have something happen at the server, whatever becomes of the sender."""

        def land() -> None:
            self.in_flight -= 1
            landing()

        self.in_flight += 1
        self.loop.call_at(at, land, context=self._context)


class Connection(MemoryTransport):
    """What it sends keeps its order, as on a socket, unless a write has timed out."""

    def __init__(self, network: Network, name: str) -> None:
        super().__init__(network.server)
        self.network, self.name = network, name
        self.gate = Gate()
        self.alive = True
        self.fuse: int | None = None
        """Writes left before the process dies."""
        self.freeze_after: int | None = None
        """Operations left before it is paused, so that this happens in the midst of its work."""
        self._sent_until = self._heard_until = 0.0
        self._hang_ups: list[Callable[[], None]] = []

    def cut(self) -> None:
        """The process is dead from this instant, even in the middle of a callback."""
        self.alive = False
        self.gate.shut()
        self.network.carry(self._departure(), self._hang_up)

    def _hang_up(self) -> None:
        for hang_up in self._hang_ups:
            hang_up()

    def fate(self, name: str, answered: bool) -> Fate:
        network, weather = self.network, self.network.weather
        if self.fuse is not None and name.startswith(("append", "acknowledge", "purge")):
            self.fuse -= 1
            if self.fuse < 0:
                return Fate.FATAL
        if name in ("pull", "flush"):
            return Fate.FINE
        if self.freeze_after is not None:
            self.freeze_after -= 1
            if self.freeze_after < 0:
                self.gate.shut()
        if network.befalls(weather.lost if answered else weather.lost_posts):
            return Fate.LOST
        if answered and network.befalls(weather.unanswered):
            return Fate.UNANSWERED
        if name.startswith(("append", "purge")) and network.befalls(weather.late):
            return Fate.LATE
        return Fate.FINE

    def lateness(self) -> float:
        return _TIMEOUT_SECONDS + LATEST_LANDING_SECONDS * self.network.random.random() ** 5

    def request(self, name: str, operation: Callable[[], Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._send(name, operation, future)
        return future

    def post(self, name: str, operation: Callable[[], object]) -> None:
        self._send(name, operation, None)

    def _send(
        self, name: str, operation: Callable[[], object], future: asyncio.Future[Any] | None
    ) -> None:
        network = self.network
        fate = self.fate(name, future is not None) if self.alive else Fate.FATAL
        if fate is not Fate.FINE and self.alive:
            network.fault(self.name, fate.value, name)
        if fate is Fate.FATAL:
            if self.alive:
                self.cut()
            return
        if fate is not Fate.FINE and future is not None:
            timeout = Unavailable(f"no answer to {name}")
            self._loop.call_later(_TIMEOUT_SECONDS, _resolve, future, None, timeout)
            future = None
        if fate is not Fate.LOST:
            at = self._loop.time() + self.lateness() if fate is Fate.LATE else self._departure()
            network.carry(at, lambda: self._land(name, operation, future))

    def _land(
        self, name: str, operation: Callable[[], object], future: asyncio.Future[Any] | None
    ) -> None:
        result, error = None, None
        try:
            self.network.server.require_up()
            result = operation()
        except Exception as raised:
            error = raised
        outcome = type(error).__name__ if error else result if type(result) is int else ""
        self.network.note(self.name, f"{name} {outcome}")
        if future is not None:
            self._bring(self._arrival(), _resolve, future, result, error)

    def arrive(self, name: str, callback: Callable[[], object]) -> None:
        network, weather, at = self.network, self.network.weather, self._arrival()
        if name != "finish" and network.befalls(weather.lost_arrivals):
            network.fault(self.name, f"lost {name}")
            return
        if name == "delivery" and network.befalls(weather.duplicated):
            network.fault(self.name, "duplicate")
            self._bring(at + self.lateness() - _TIMEOUT_SECONDS, callback)
        if name == "delivery" and network.befalls(weather.delayed):
            network.fault(self.name, "delay")
            at += self.lateness() - _TIMEOUT_SECONDS
        self._bring(at, callback)

    def _bring(self, at: float, callback: Callable[..., object], *arguments: object) -> None:
        if self.alive:
            self._loop.call_at(at, callback, *arguments, context=self.gate.context)

    def _latency(self) -> float:
        return self._loop.time() + self.network.weather.latency * self.network.random.random()

    def _departure(self) -> float:
        self._sent_until = max(self._sent_until + _TICK, self._latency())
        return self._sent_until

    def _arrival(self) -> float:
        self._heard_until = max(self._heard_until + _TICK, self._latency())
        return self._heard_until

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        return self.request(
            f"append {subject}", lambda: self.server.append(subject, data, headers, expect)
        )

    async def scan(self, stream: str, pattern: str, start: int, limit: int) -> list[Stored]:
        found = await super().scan(stream, pattern, start, limit)
        if found and self.network.befalls(self.network.weather.stale):
            self.network.fault(self.name, "stale scan")
            del found[self.network.random.randrange(len(found)) :]
        return found

    async def listen(
        self, pattern: str, receive: Callable[[Notice], None], group: str = ""
    ) -> Callable[[], None]:
        stop = await super().listen(pattern, receive, group)
        self._hang_ups.append(stop)
        return stop

    async def puller(
        self, stream: str, consumer: str, receive: Callable[[Delivery], None], max_bytes: int = 0
    ) -> MemoryPuller:
        def note_and_receive(delivery: Delivery) -> None:
            what = f"got {delivery.subject} {delivery.sequence} (delivery {delivery.count})"
            self.network.note(self.name, what)
            receive(delivery)

        puller = await super().puller(stream, consumer, note_and_receive)
        self._hang_ups.append(lambda: puller.withdraw())
        return puller


def _resolve(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
        # Its process may die before it looks.
        future.exception()
