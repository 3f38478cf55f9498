"""Operations on an app that the commands and the console need, and users' programs do not."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from mesh.client import deploying, fleet
from mesh.client.app import App
from mesh.core.job.start_message import make_start
from mesh.errors import UnknownTopic
from mesh.jsondata import Object
from mesh.store import apps
from mesh.store.catalog import worker_topics
from mesh.store.retries import with_retries


@dataclass(frozen=True, slots=True)
class ScheduleState:
    topic: str
    cron: str
    timezone: str
    last: datetime | None
    next: datetime | None
    """None until a router has planned it."""


class Admin:
    def __init__(self, app: App) -> None:
        self._app, self._backend = app, app.backend

    @property
    def active_version(self) -> str | None:
        """As the connection last read it."""
        return self._backend.catalog.active_version

    async def refresh(self) -> None:
        """Read the app's versions and settings if they may have changed. Raises if it is gone."""
        await with_retries("read the app", self._backend.catalog.current)

    async def require_deployed(self) -> None:
        """Raises `UnknownApp` unless the app has a flow."""
        await apps.require_deployed(self._backend)

    async def activate_in_place_of(self, version: str, expected: str | None) -> str:
        """Activate a version unless one other than `expected` is active. Gives the active one."""

        async def is_expected(active: str) -> bool:
            return active == expected

        return await deploying.activate(self._backend, version, is_expected)

    async def activate_if_new(self, version: str) -> str:
        return await deploying.activate_if_new(self._backend, version)

    async def worker_topics(self) -> set[str] | None:
        """Those of the active version. None if it computes a topic, or no version is active."""
        try:
            topics = {topic for _, topic in worker_topics(await self._app.flow())}
        except UnknownTopic:
            return None
        return None if None in topics else set(filter(None, topics))

    async def computed_id(self, topic: str, data: Object) -> str | None:
        """The id that the graph's `stats.id` gives this start data. None if it gives none."""
        transport = self._backend.transport
        random_id = transport.new_id()
        start = make_start(await self._app.flow(), topic, data, random_id, transport.now_ms())
        return None if start.job_id == random_id else start.job_id

    async def schedules(self) -> list[ScheduleState]:
        """Those of the active version."""
        await self.refresh()
        found = []
        for graph in (await self._app.flow()).graphs.values() if self.active_version else ():
            if rule := graph.schedule:
                read = partial(fleet.last_and_next_tick, self._backend, graph.topic)
                ticks = await with_retries("read the schedule", read)
                found.append(ScheduleState(graph.topic, rule.cron, rule.timezone, *ticks))
        return found
