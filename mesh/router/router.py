"""The router: takes messages from the queue and runs the state machines. Any number may run."""

import asyncio
from contextlib import suppress
from functools import partial

from mesh.core.limits import LIMITS_KEY
from mesh.core.schedule import schedule_key
from mesh.core.turn import Message
from mesh.errors import ServerError
from mesh.router.committer import Committer
from mesh.router.deliveries import Deliveries
from mesh.router.effects import Effects
from mesh.router.expiry import Expiry
from mesh.router.in_flight import Carriers
from mesh.router.intake import Intake
from mesh.router.outbox import Outbox
from mesh.router.watermark import Horizon
from mesh.store.backend import Backend
from mesh.store.journals import read_head
from mesh.supervisor import Background
from mesh.telemetry import metrics
from mesh.transport.port import Delivery, Puller
from mesh.worker.pool import Pool

PULL_SECONDS = 5.0
_PULL_COUNT = 250
_UPKEEP_SECONDS = 5.0


class Router:
    def __init__(self, backend: Backend, pool: Pool | None) -> None:
        self._backend = backend
        self.background = background = Background()
        self.horizon = Horizon(backend)
        self.carriers = carriers = Carriers(backend, background.spawn)
        self._expiry = Expiry(backend, self.horizon, background.spawn)
        self._outbox = Outbox(backend, carriers, Effects(backend, self._expiry), pool, background)
        self.committer = Committer(backend, carriers, self._outbox, self.horizon, background)
        self._intake = Intake(backend, carriers, self.committer, self._expiry, background)
        self._puller: Puller | None = None
        self._taking = True
        self._activated: int | None = None

    async def start(self) -> None:
        layout = self._backend.layout
        self._puller = await self._backend.transport.puller(
            layout.queue, layout.router.name, self._receive
        )
        self.background.keep("the router", self._pull)
        self.background.keep("the router's keep-alive", self.carriers.keep_alive)
        self.background.keep("the router's upkeep", self._upkeep)
        deliveries = Deliveries(self._backend, self.background.spawn)
        self.background.keep("the watch for taken tasks", deliveries.watch)
        self._backend.catalog.watchers.append(self._on_catalog)
        self._on_catalog()

    async def stop_taking(self) -> None:
        self._taking = self._outbox.open = False
        with suppress(ValueError):
            self._backend.catalog.watchers.remove(self._on_catalog)
        if self._puller is not None:
            await self._puller.close()

    async def finish(self, seconds: float) -> None:
        """Complete what is in hand if the server allows, and hand the rest back."""
        self._expiry.hurry()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.carriers.held:
                    self.carriers.changed.clear()
                    await self.carriers.changed.wait()
        for carrier in list(self.carriers.held.values()):
            self.carriers.hand_back(carrier)
        await self.background.cancel()

    def _receive(self, delivery: Delivery) -> None:
        if self._taking:
            self._intake.receive(delivery)
        else:
            self._backend.transport.hand_back(delivery)

    async def _pull(self) -> None:
        backend, carriers = self._backend, self.carriers
        assert self._puller is not None
        while self._taking:
            if carriers.room <= 0:
                carriers.changed.clear()
                await carriers.changed.wait()
                continue
            try:
                await self._puller.pull(min(carriers.room, _PULL_COUNT), PULL_SECONDS)
            except ServerError as error:
                repair = partial(backend.transport.create_consumer, backend.layout.router)
                await backend.retries.again("take from the queue", repair, error, pause=0.25)

    async def _upkeep(self) -> None:
        backend = self._backend
        while True:
            await backend.retries.forever("advance the horizon", self.horizon.advance)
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
        catalog = self._backend.catalog
        if catalog.record.get("activated") == self._activated:
            return
        self._activated = catalog.record["activated"]
        fields = {
            "revision": catalog.revision,
            "version": catalog.active_version,
            "at": self._activated,
        }
        for topic in catalog.record["schedules"]:
            message = {"type": "activated", "to": schedule_key(topic), "topic": topic, **fields}
            self.background.spawn(self._send(message))
        self.background.spawn(self._backend.retries.forever("apply limits", self._apply_limits))

    async def _apply_limits(self) -> None:
        """Also part of the upkeep, since a queue may form just as a version is activated."""
        backend, catalog = self._backend, self._backend.catalog
        head = await read_head(backend, LIMITS_KEY)
        if head and head.get("version") != catalog.active_version:
            fields = {"revision": catalog.revision, "version": catalog.active_version}
            await backend.send({"type": "activated", "to": LIMITS_KEY, **fields})

    async def _send(self, message: Message) -> None:
        await self._backend.retries.forever(
            "start a schedule", partial(self._backend.send, message)
        )
