"""The network, and one process's connection through it."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from random import Random
from typing import Any, TypeVar

import orjson

from mesh.errors import Unavailable
from mesh.transport.memory.transport import MemoryPuller, MemoryTransport
from mesh.transport.port import (
    PULL_BYTES,
    Append,
    BatchRefused,
    BatchTooLarge,
    Conflict,
    ConsumerInfo,
    Delivery,
    Headers,
    NoBatches,
    NoListener,
    Notice,
    Stored,
)
from tests.simulation.conditions import Conditions
from tests.simulation.evidence import Fault
from tests.simulation.gauge import Gauge
from tests.simulation.loop import Gate
from tests.simulation.server import Server

Result = TypeVar("Result")

LATEST_LANDING_SECONDS = 25.0
"""With a router's recheck of its message, this stays inside the protocol's one minute."""
_TIMEOUT_SECONDS = 0.5
_TICK = 1e-5
_SYNCS_PER_BATCH = 5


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
    """The most that is added to the link's own delay."""
    lost: float = 0
    unanswered: float = 0
    late: float = 0
    lost_posts: float = 0
    lost_arrivals: float = 0
    delayed: float = 0
    duplicated: float = 0
    stale: float = 0
    lost_hand_overs: float = 0
    """For the notices between routers and workers, on top of the above."""


class Network:
    def __init__(self, server: Server, random: Random, conditions: Conditions) -> None:
        self.server, self.random, self.conditions = server, random, conditions
        self.loop = asyncio.get_running_loop()
        self.weather = Weather()
        self.faults: Counter[str] = Counter()
        self.fault_log: list[Fault] = []
        self.counts: Counter[str] = Counter()
        """Of batches and hand-overs."""
        self.trace: list[tuple[int, str, str]] = []
        self.in_flight = 0
        self.overloads: list[str] = []
        """When a process had more bytes in flight than it may."""
        self._context = Context()

    @property
    def round_trip(self) -> float:
        """The longest, for a router or a worker."""
        return 2 * (self.conditions.link_delay + self.weather.latency)

    def note(self, who: str, what: str) -> None:
        self.trace.append((self.server.now_ms(), who, what))

    def fault(self, who: str, kind: str, detail: str = "") -> None:
        self.faults[kind] += 1
        self.fault_log.append(Fault(len(self.trace), who, kind))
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
    """What it sends keeps its order, as on a socket, unless a write has timed out or is syncing."""

    def __init__(self, network: Network, name: str) -> None:
        super().__init__(network.server)
        self.network, self.name = network, name
        self.gate = Gate()
        self.alive = True
        self.fuse: int | None = None
        """Writes, hand-overs and replies left before the process dies."""
        self.freeze_after: int | None = None
        """Operations left before it is paused, so that this happens in the midst of its work."""
        conditions = network.conditions
        is_far = conditions.clients_are_far or not name.startswith("client")
        self._delay = conditions.link_delay if is_far else 0
        self._gauge = Gauge()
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
        if name.startswith(("append", "acknowledge", "purge")) and self._blows_fuse():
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

    def _blows_fuse(self) -> bool:
        if self.fuse is None:
            return False
        self.fuse -= 1
        return self.fuse < 0

    def lateness(self) -> float:
        return _TIMEOUT_SECONDS + LATEST_LANDING_SECONDS * self.network.random.random() ** 5

    def request(self, name: str, operation: Callable[[], Result]) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = self._loop.create_future()
        self._send(name, operation, future)
        return future

    def post(self, name: str, operation: Callable[[], object]) -> None:
        self._send(name, operation, None)

    def _write(
        self, name: str, stream: str, operation: Callable[[], Result], syncs: int = 1
    ) -> asyncio.Future[Result]:
        """A request that takes syncs of this stream."""
        future: asyncio.Future[Result] = self._loop.create_future()
        self._send(name, operation, future, stream, syncs)
        return future

    def _send(
        self,
        name: str,
        operation: Callable[[], object],
        future: asyncio.Future[Any] | None,
        stream: str = "",
        syncs: int = 1,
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
        if fate is Fate.LOST:
            return
        at = self._loop.time() + self.lateness() if fate is Fate.LATE else self._departure()
        land = partial(self._land, name, operation, future)
        if stream and (sync_time := syncs * network.conditions.sync_time):
            network.carry(at, lambda: network.carry(self.server.synced_at(stream, sync_time), land))
        else:
            network.carry(at, land)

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
        jitter = self.network.weather.latency * self.network.random.random()
        return self._loop.time() + self._delay + jitter

    def _departure(self) -> float:
        self._sent_until = max(self._sent_until + _TICK, self._latency())
        return self._sent_until

    def _arrival(self) -> float:
        self._heard_until = max(self._heard_until + _TICK, self._latency())
        return self._heard_until

    def append(
        self, subject: str, data: bytes, headers: Headers | None = None, expect: int | None = None
    ) -> asyncio.Future[int]:
        append = partial(self.server.append, subject, data, headers, expect)
        return self._append(subject, append, [len(data)], 1)

    def append_all(self, batch: Sequence[Append]) -> asyncio.Future[int]:
        network, most = self.network, self.network.conditions.max_batch
        is_refused = len(batch) > most or network.befalls(network.conditions.refusal_chance)

        def append() -> int:
            network.note(self.name, f"batch of {' '.join(each.subject for each in batch)}")
            try:
                if len(batch) > most:
                    raise BatchTooLarge if most else NoBatches
                if is_refused:
                    raise BatchRefused
                last = self.server.append_all(batch)
            except (BatchRefused, Conflict) as error:
                network.counts[
                    "batch conflict" if type(error) is Conflict else "refused batch"
                ] += 1
                raise
            network.counts["batch"] += 1
            return last

        sizes = [len(each.data) for each in batch]
        return self._append(batch[0].subject, append, sizes, 0 if is_refused else _SYNCS_PER_BATCH)

    def _append(
        self, subject: str, append: Callable[[], int], sizes: list[int], syncs: int
    ) -> asyncio.Future[int]:
        stream = ""
        with suppress(Unavailable):
            stream = self.server.stream_for(subject).spec.name
        stored = self._write(f"append {subject}", stream, append, syncs)
        for size in sizes if stream.endswith("_TASKS") else ():
            self._note_overloads(self._gauge.send_task(size))
            stored.add_done_callback(lambda _, size=size: self._gauge.task_sent(size))
        return stored

    def notify(self, subject: str, data: bytes) -> None:
        network, kind = self.network, _kind_of_notice(subject, data)
        if kind is None or not self.alive:
            super().notify(subject, data)
        elif kind != "room" and self._blows_fuse():
            network.fault(self.name, Fate.FATAL.value, kind)
            self.cut()
        elif network.befalls(network.weather.lost_hand_overs):
            network.fault(self.name, f"lost {kind}")
        else:
            if kind == "hand-over":
                network.counts[kind] += 1
            super().notify(subject, data)

    async def purge(self, stream: str, pattern: str, below: int = 0) -> None:
        await self._write("purge", stream, partial(self.server.purge, stream, pattern, below))

    async def delete(self, stream: str, sequence: int) -> None:
        if _is_queue(stream):
            self._gauge.release(sequence)
        await self._write("purge", stream, partial(self.server.delete, stream, sequence))

    async def acknowledge(self, delivery: Delivery) -> None:
        answer = partial(self.server.answer, delivery, None)
        await self._write("acknowledge", self._let_go(delivery), answer)

    def acknowledge_nowait(self, delivery: Delivery) -> None:
        answer = partial(self.server.answer, delivery, None)
        self._send("acknowledge", answer, None, self._let_go(delivery))

    def hand_back(self, delivery: Delivery, delay_seconds: float = 0) -> None:
        self._let_go(delivery)
        super().hand_back(delivery, delay_seconds)

    def _let_go(self, delivery: Delivery) -> str:
        """Gives the stream that an acknowledgement would sync. Only a work queue does."""
        stream = delivery.receipt.partition(" ")[0]
        if _is_queue(stream):
            self._gauge.release(delivery.sequence)
        return stream if stream.endswith("_TASKS") else ""

    def _note_overloads(self, found: Iterable[str]) -> None:
        """A fault may bring a delivery at any time, and then no bound holds."""
        network = self.network
        for overload in found:
            if network.conditions.window is not None and not network.faults:
                network.overloads.append(f"{self.name} {overload}")

    async def last(self, stream: str, subject: str) -> Stored | None:
        found = await super().last(stream, subject)
        if found is not None and ".slot." in found.subject:
            # A command reads the start that it must not overtake within its own allowance.
            self._gauge.release(found.sequence)
        return found

    async def get(self, stream: str, sequence: int) -> Stored | None:
        if found := await super().get(stream, sequence):
            self._note_overloads(self._gauge.read(stream, found))
        return found

    async def consumers(self, stream: str) -> list[ConsumerInfo]:
        found = await super().consumers(stream)
        is_counting = _is_queue(stream) and any(each.waiting or each.held for each in found)
        if is_counting and self.network.befalls(self.network.weather.stale):
            # A consumer counts a message only a moment after it is stored.
            self.network.fault(self.name, "stale count")
            return [replace(each, waiting=0, held=0) for each in found]
        return found

    async def survey(self, subject: str, seconds: float) -> list[bytes]:
        with suppress(NoListener):
            async with self._asking(subject, b"") as answers:
                await asyncio.sleep(min(seconds, 0.01 + 2 * self.network.conditions.link_delay))
                return [answers.get_nowait() for _ in range(answers.qsize())]
        return []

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
        self,
        stream: str,
        consumer: str,
        receive: Callable[[Delivery], None],
        max_bytes: int = PULL_BYTES,
    ) -> MemoryPuller:
        def note_and_receive(delivery: Delivery) -> None:
            what = f"got {delivery.subject} {delivery.sequence} (delivery {delivery.count})"
            self.network.note(self.name, what)
            if _is_queue(stream):
                self._note_overloads(self._gauge.take(consumer, delivery))
            receive(delivery)

        puller = await super().puller(stream, consumer, note_and_receive, max_bytes)
        self._hang_ups.append(lambda: puller.withdraw())
        return puller


def _kind_of_notice(subject: str, data: bytes) -> str | None:
    """None unless it is about handed tasks."""
    match subject.split(".")[2:]:
        case ["router", "all"]:
            return "room"
        case ["router", _]:
            return "reply"
        case ["worker", _, _, *_]:
            return "hand-over" if orjson.loads(data).get("tasks") else "confirmation"
    return None


def _is_queue(stream: str) -> bool:
    return stream.endswith("_QUEUE")


def _resolve(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.done():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)
        # Its process may die before it looks.
        future.exception()
