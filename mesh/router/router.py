"""The router: takes messages from the queue and runs the state machines. Any number may run."""

import asyncio
from contextlib import suppress
from functools import partial

from mesh.core.format.machines import LimitsHead
from mesh.core.format.messages import LimitsActivated, Message, ScheduleActivated
from mesh.core.machines.limits import LIMITS_KEY
from mesh.core.machines.schedule import schedule_key
from mesh.errors import ServerError
from mesh.router.committer import Committer
from mesh.router.expiry import Expiry
from mesh.router.in_flight import InFlightMessages
from mesh.router.intake import Intake
from mesh.router.key_order import KeyOrder
from mesh.router.outbox import Outbox
from mesh.router.pulling import Pulling
from mesh.router.receiver import NoWorkers, TaskReceiver
from mesh.router.shortcut import Shortcut
from mesh.router.signal_order import SignalOrder
from mesh.router.task_watcher import TaskWatcher
from mesh.router.watermark import Watermark
from mesh.router.writes import Writes
from mesh.store.backend import Backend
from mesh.store.journals import last_record
from mesh.store.queue import routers_consumers, sweep
from mesh.supervisor import Background
from mesh.telemetry import metrics

_UPKEEP_SECONDS = 5.0


class Router:
    def __init__(self, backend: Backend, workers: TaskReceiver | None) -> None:
        self._backend = backend
        self.background = background = Background()
        self.watermark = watermark = Watermark(backend)
        self.in_flight = in_flight = InFlightMessages(backend, background.spawn)
        self._expiry = expiry = Expiry(backend, watermark, background.spawn)
        key_order = KeyOrder()
        self._outbox = outbox = Outbox(
            backend, in_flight, Writes(backend, expiry), key_order, background
        )
        self._shortcut = shortcut = Shortcut(backend, in_flight, workers or NoWorkers(), background)
        self.committer = Committer(backend, in_flight, outbox, shortcut, watermark, background)
        self._signals = SignalOrder(backend, in_flight, self.committer, background)
        self._intake = Intake(
            backend, in_flight, self.committer, self._signals, key_order, expiry, background
        )
        self._pulling = Pulling(backend, in_flight, self._intake.receive, background)
        self._activated = 0

    async def start(self) -> None:
        self.background.keep("the router's keep-alive", self.in_flight.keep_alive)
        self.background.keep("the router's upkeep", self._upkeep)
        if self._backend.detaches_slow_tasks:
            self.background.keep("the watch for slow tasks", self._shortcut.runs.detach_slow_tasks)
            if self._backend.hands_over:
                self.background.keep("the watch for workers", self._shortcut.remote.listen)
        watcher = TaskWatcher(self._backend, self.background.spawn)
        self.background.keep("the watch for taken tasks", watcher.watch)
        self._backend.catalog.watchers.append(self._on_catalog)
        self._on_catalog()

    async def stop_taking(self) -> None:
        self._shortcut.is_open = False
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
        await self._pulling.close()

    async def finish(self, seconds: float) -> None:
        """Complete what is in hand if the server allows, and hand the rest back."""
        self._expiry.hurry()
        self._outbox.hurry()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.in_flight.held:
                    self.in_flight.changed.clear()
                    await self.in_flight.changed.wait()
                if forwarding := self._shortcut.runs.forwarder.unfinished:
                    await asyncio.wait(forwarding)
        for message in list(self.in_flight.held.values()):
            self.in_flight.hand_back(message)
        await self.background.cancel()

    async def _upkeep(self) -> None:
        backend = self._backend
        while True:
            try:
                await self._sweep()
            except ServerError as error:
                backend.retries.note("sweep the queue", error)
            await backend.retries.forever("raise the watermark", self.watermark.advance)
            try:
                await self._apply_limits()
                if metrics.is_measuring():
                    await self._measure_queues()
            except ServerError as error:
                backend.retries.note("keep up limits and metrics", error)
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _sweep(self) -> None:
        consumers = await sweep(self._backend)
        signals = self._backend.layout.signals.name
        applied = [each.acknowledged for each in consumers if each.name == signals]
        self._signals.forget_through(max([self.watermark.oldest_unacknowledged - 1, *applied]))
        # A deploy that was cut short may have left a graph that the catalog does not list.
        graphs = (self._backend.layout.graph_of_consumer(c.name) for c in consumers if c.waiting)
        self._pulling.follow(filter(None, graphs))

    async def _measure_queues(self) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        own = await routers_consumers(self._backend)
        waiting = sum(each.waiting for each in own if each.name != layout.stray_starts.name)
        metrics.queue_depths[layout.app, "router"] = waiting
        for consumer in await transport.consumers(layout.tasks):
            queue = consumer.subject.removeprefix(f"{layout.root}.task.")
            metrics.queue_depths[layout.app, queue] = consumer.waiting

    def _on_catalog(self) -> None:
        """Tell schedules and limits the active version. All routers do; repeats change nothing."""
        catalog, record = self._backend.catalog, self._backend.catalog.record
        self._pulling.follow(record.graphs)
        if record.active is None or record.activated == self._activated:
            return
        self._activated = at = record.activated
        for topic in record.schedules:
            message = ScheduleActivated(
                schedule_key(topic), catalog.revision, record.active, topic, at
            )
            self.background.spawn(self._send(message))
        self.background.spawn(self._backend.retries.forever("apply limits", self._apply_limits))

    async def _apply_limits(self) -> None:
        """Also part of the upkeep, since a queue may form just as a version is activated."""
        backend, catalog = self._backend, self._backend.catalog
        last = await last_record(backend, LIMITS_KEY, LimitsHead)
        if last is not None and last.record.head.version != catalog.active_version:
            await backend.send(
                LimitsActivated(LIMITS_KEY, catalog.revision, catalog.active_version)
            )

    async def _send(self, message: Message) -> None:
        await self._backend.retries.forever(
            "start a schedule", partial(self._backend.send, message)
        )
