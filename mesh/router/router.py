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
from mesh.router.outbox import Outbox
from mesh.router.receiver import NoWorkers, TaskReceiver
from mesh.router.shortcut import Shortcut
from mesh.router.task_watcher import TaskWatcher
from mesh.router.watermark import Watermark
from mesh.router.writes import Writes
from mesh.store.backend import Backend
from mesh.store.journals import last_record
from mesh.supervisor import Background
from mesh.telemetry import metrics
from mesh.transport.port import Delivery, Puller

PULL_SECONDS = 5.0
_PULL_COUNT = 250
_UPKEEP_SECONDS = 5.0


class Router:
    def __init__(self, backend: Backend, workers: TaskReceiver | None) -> None:
        self._backend = backend
        self.background = background = Background()
        self.watermark = watermark = Watermark(backend)
        self.in_flight = in_flight = InFlightMessages(backend, background.spawn)
        self._expiry = expiry = Expiry(backend, watermark, background.spawn)
        outbox = Outbox(backend, in_flight, Writes(backend, expiry), background)
        self._shortcut = shortcut = Shortcut(backend, in_flight, workers or NoWorkers(), background)
        self.committer = Committer(backend, in_flight, outbox, shortcut, watermark, background)
        self._intake = Intake(backend, in_flight, self.committer, expiry, background)
        self._puller: Puller | None = None
        self._taking = True
        self._activated = 0

    async def start(self) -> None:
        layout = self._backend.layout
        self._puller = await self._backend.transport.puller(
            layout.queue, layout.router.name, self._receive
        )
        self.background.keep("the router", self._pull)
        self.background.keep("the router's keep-alive", self.in_flight.keep_alive)
        self.background.keep("the router's upkeep", self._upkeep)
        if self._backend.detaches_slow_tasks:
            self.background.keep("the watch for slow tasks", self._shortcut.runs.detach_slow_tasks)
        watcher = TaskWatcher(self._backend, self.background.spawn)
        self.background.keep("the watch for taken tasks", watcher.watch)
        self._backend.catalog.watchers.append(self._on_catalog)
        self._on_catalog()

    async def stop_taking(self) -> None:
        self._taking = self._shortcut.is_open = False
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
        if self._puller is not None:
            await self._puller.close()

    async def finish(self, seconds: float) -> None:
        """Complete what is in hand if the server allows, and hand the rest back."""
        self._expiry.hurry()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.in_flight.held:
                    self.in_flight.changed.clear()
                    await self.in_flight.changed.wait()
                if forwarding := self._shortcut.runs.forwarding:
                    await asyncio.wait(forwarding)
        for message in list(self.in_flight.held.values()):
            self.in_flight.hand_back(message)
        await self.background.cancel()

    def _receive(self, delivery: Delivery) -> None:
        if self._taking:
            self._intake.receive(delivery)
        else:
            self._backend.transport.hand_back(delivery)

    async def _pull(self) -> None:
        backend, in_flight = self._backend, self.in_flight
        assert self._puller is not None
        while self._taking:
            if in_flight.room <= 0:
                in_flight.changed.clear()
                await in_flight.changed.wait()
                continue
            try:
                await self._puller.pull(min(in_flight.room, _PULL_COUNT), PULL_SECONDS)
            except ServerError as error:
                repair = partial(backend.transport.create_consumer, backend.layout.router)
                await backend.retries.again("take from the queue", repair, error, pause=0.25)

    async def _upkeep(self) -> None:
        backend = self._backend
        while True:
            await backend.retries.forever("raise the watermark", self.watermark.advance)
            try:
                await self._apply_limits()
                if metrics.is_measuring():
                    await self._measure_queues()
            except ServerError as error:
                backend.retries.note("keep up limits and metrics", error)
            await asyncio.sleep(_UPKEEP_SECONDS)

    async def _measure_queues(self) -> None:
        transport, layout = self._backend.transport, self._backend.layout
        for stream in (layout.queue, layout.tasks):
            for consumer in await transport.consumers(stream):
                name = consumer.subject.removeprefix(f"{layout.root}.task.")
                queue = "router" if stream == layout.queue else name
                metrics.queue_depths[layout.app, queue] = consumer.waiting

    def _on_catalog(self) -> None:
        """Tell schedules and limits the active version. All routers do; repeats change nothing."""
        catalog, record = self._backend.catalog, self._backend.catalog.record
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
