"""Serving several `Workers` side by side with one router, as the commands do."""

import asyncio
import signal
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Unpack

from mesh.client.app import App
from mesh.client.serving import ServeArguments
from mesh.errors import MeshError
from mesh.service.service import Service
from mesh.worker import process_signals
from mesh.worker.options import ServeOptions, ServiceArguments
from mesh.worker.workers import Workers

_POLL_SECONDS = 0.05
_MAX_WORKER_ID_CHARACTERS = 63


class Services:
    def __init__(self, services: Sequence[Service]) -> None:
        self._services = services
        self.worker_id = services[0].worker_id
        """That of the first service, which runs the router."""

    @property
    def ready(self) -> bool:
        return all(service.ready for service in self._services)

    @property
    def running_tasks(self) -> int:
        return sum(each.describe()["counts"].get("running", 0) for each in self._services)

    async def until_ready(self, seconds: float | None = None) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not self.ready:
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            message = "the workers' lifespan keeps failing; its error is logged above"
            raise MeshError(message) from None


def check_options(options: ServiceArguments) -> None:
    """Raise now the `InvalidOption` that serving would raise later."""
    ServeOptions.of(**options)


@asynccontextmanager
async def serving_all(
    app: App, workers: Sequence[Workers], **options: Unpack[ServeArguments]
) -> AsyncIterator[Services]:
    """Each is served from a task of its own, so that they all drain at the same time."""
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()

    async def hold(number: int, each: Workers | None, started: asyncio.Future[Service]) -> None:
        own = options.copy()
        if number > 1:
            own["router"] = own["index"] = False
            if name := options.get("worker_id"):
                suffix = f"-{number}"
                own["worker_id"] = name[: _MAX_WORKER_ID_CHARACTERS - len(suffix)] + suffix
        async with app.serve(each, **own) as service:
            started.set_result(service)
            await leaving.wait()

    try:
        async with asyncio.TaskGroup() as group:
            services = []
            for number, each in enumerate([*workers] or [None], 1):
                started: asyncio.Future[Service] = loop.create_future()
                group.create_task(hold(number, each, started))
                services.append(await asyncio.shield(started))
            yield Services(services)
            leaving.set()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def handle_stop_signals(handler: process_signals.SignalHandler) -> None:
    """Handle SIGINT and SIGTERM in this process, but not in those that users' handlers fork."""
    for number in (signal.SIGINT, signal.SIGTERM):
        process_signals.install(number, handler)
