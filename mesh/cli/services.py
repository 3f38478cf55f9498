"""Serving several `Workers` side by side, with one router."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from mesh.cli.failure import Failure
from mesh.client.app import App
from mesh.service.service import Service
from mesh.worker.workers import Workers

EDITING_DRAIN_SECONDS = 5.0
"""`run` and `dev` wait less for handlers than a service does."""
LIFESPAN_SECONDS = 3.0
_POLL_SECONDS = 0.05
_MAX_WORKER_ID_CHARACTERS = 63


@asynccontextmanager
async def serving_all(
    app: App, workers: Sequence[Workers], **options: Any
) -> AsyncIterator[list[Service]]:
    """Each has a task of its own, so that they all drain at the same time."""
    loop, leaving = asyncio.get_running_loop(), asyncio.Event()

    async def hold(number: int, each: Workers | None, started: asyncio.Future[Service]) -> None:
        own: dict[str, Any] = {"router": False, "index": False} if number > 1 else {}
        if number > 1 and (name := options.get("worker_id")):
            suffix = f"-{number}"
            own["worker_id"] = name[: _MAX_WORKER_ID_CHARACTERS - len(suffix)] + suffix
        async with app.serve(each, **options | own) as service:
            started.set_result(service)
            await leaving.wait()

    try:
        async with asyncio.TaskGroup() as group:
            services = []
            for number, each in enumerate([*workers] or [None], 1):
                started: asyncio.Future[Service] = loop.create_future()
                group.create_task(hold(number, each, started))
                services.append(await asyncio.shield(started))
            yield services
            leaving.set()
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def until_ready(services: Sequence[Service], seconds: float | None = None) -> None:
    try:
        async with asyncio.timeout(seconds):
            while not all(service.ready for service in services):
                await asyncio.sleep(_POLL_SECONDS)
    except TimeoutError:
        raise Failure("the workers' lifespan keeps failing; its error is logged above") from None


def topics_of(workers: Sequence[Workers]) -> list[str]:
    return sorted(topic for each in workers for topic in each.handlers)


def listed(names: Sequence[str], limit: int = 12) -> str:
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
