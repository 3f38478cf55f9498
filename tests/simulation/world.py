"""One server, and the processes around it."""

import asyncio
from collections.abc import Awaitable, Callable
from random import Random
from typing import Any, Self

from mesh.client.app import App
from mesh.errors import ServerError, Timeout
from mesh.flow.model import Flow
from mesh.service.service import Service
from mesh.store.queue import KEPT_SECONDS
from mesh.transport.layout import Layout
from mesh.worker.workers import Workers
from tests.simulation.conditions import Conditions
from tests.simulation.server import Server
from tests.simulation.wire import Connection, Network

APP = "sim"
UPKEEP_SECONDS = 5.1 + KEPT_SECONDS
"""In this time each router sweeps the queue and looks at the watermark."""
_POLL_SECONDS = 0.1
_COLD_CHANCE = 0.05


class Process:
    def __init__(self, connection: Connection) -> None:
        self.connection, self.name = connection, connection.name
        conditions = connection.network.conditions
        self.app = App(connection, APP, shards=conditions.shards)
        self.app.backend.hands_over = conditions.hands_over
        self.service: Service | None = None
        self.task: asyncio.Task[Any]
        self._stopping = asyncio.Event()

    @property
    def running(self) -> bool:
        return self.connection.alive and not self.task.done()

    @property
    def paused(self) -> bool:
        return self.connection.gate.held is not None

    def run(self, main: Callable[[Self], Awaitable[object]]) -> Self:
        async def connected() -> object:
            async with self.app:
                return await main(self)

        self.task = asyncio.create_task(connected(), context=self.connection.gate.context.copy())
        return self

    async def serve(self, workers: Workers | None, **options: Any) -> None:
        try:
            async with self.app.serve(workers, worker_id=self.name, **options) as self.service:
                await self._stopping.wait()
        except (ServerError, Timeout):
            # A process that cannot reach the server at its start gives up, as a real one does.
            if self.service is not None:
                raise

    def stop(self) -> None:
        self._stopping.set()

    def crash(self) -> None:
        if self.connection.alive:
            self.connection.network.fault(self.name, "crash")
            self.connection.cut()

    def pause(self) -> None:
        self.connection.gate.shut()

    def resume(self) -> None:
        if self.connection.alive:
            self.connection.gate.open()


class World:
    connection_class = Connection

    def __init__(self, seed: int, conditions: Conditions | None = None) -> None:
        self.random = Random(seed)
        self.server = Server(seed)
        self.network = Network(self.server, self.random, conditions or Conditions())
        self.layout = Layout(APP)
        self.processes: list[Process] = []
        self.compiled: dict[str, Flow] = {}
        """Versions that nearly every process is born with: compiling is slow."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        """Only now do the dead unwind, with their connections long cut."""
        for process in self.processes:
            process.connection.alive = False
            process.connection.gate.open()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.sleep(0)

    def process(self, role: str) -> Process:
        connection = self.connection_class(self.network, f"{role}-{len(self.processes)}")
        process = Process(connection)
        if not self.network.befalls(_COLD_CHANCE):
            process.app.backend.catalog.flows.update(self.compiled)
        self.processes.append(process)
        return process

    async def skip(self, seconds: float) -> None:
        """Let time pass with nothing running. What is on the wire lands first."""
        processes, frozen = list(self.processes), []
        while True:
            # One that was paused already may wake meanwhile.
            for process in processes:
                if not process.paused:
                    process.pause()
                    frozen.append(process)
            if not self.network.in_flight:
                break
            await asyncio.sleep(_POLL_SECONDS)
        self.network.note("world", f"skip {seconds:g} s")
        self.server.skip(int(seconds * 1000))
        for process in frozen:
            process.resume()

    async def settle(self, patience: float) -> bool:
        """Wait for the work queues to be empty. False if they are not within the time."""
        for _ in range(int(patience / _POLL_SECONDS)):
            if not self.server.waiting():
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False
