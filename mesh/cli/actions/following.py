"""Following a job to its end, or until it needs a topic that no worker serves."""

import asyncio
from collections import deque

from mesh import JobState
from mesh.cli.render.live import View
from mesh.client.app import App
from mesh.client.job import Job
from mesh.errors import UnknownJob

_GRACE_SECONDS = 2.0
_EVENT_SECONDS = 0.04
_STATE_SECONDS = 0.4
_MAX_CHILDREN_READ = 20


class Follower:
    def __init__(self, app: App, job: Job, view: View) -> None:
        self._app, self._job, self._view = app, job, view
        self._last_event = 0

    async def follow(self, grace_seconds: float = _GRACE_SECONDS) -> list[str]:
        """Gives the topics that have had no worker for `grace_seconds`; none if the job ended."""
        ending = asyncio.create_task(self._show_events())
        stuck = asyncio.create_task(self._find_unserved(grace_seconds))
        try:
            await asyncio.wait([ending, stuck], return_when=asyncio.FIRST_COMPLETED)
            return (ending if ending.done() else stuck).result()
        finally:
            ending.cancel()
            stuck.cancel()

    async def _show_events(self) -> list[str]:
        async for event in self._job.follow(_EVENT_SECONDS):
            if event.number > self._last_event:
                self._last_event = event.number
                self._view.add(event)
        return []

    async def _find_unserved(self, grace_seconds: float) -> list[str]:
        loop = asyncio.get_running_loop()
        since: dict[str, float] = {}
        while True:
            await asyncio.sleep(_STATE_SECONDS)
            state = await self._job.state()
            self._view.set_waits(state.waits)
            since = {topic: since.get(topic, loop.time()) for topic in await self._unserved(state)}
            if any(loop.time() - began >= grace_seconds for began in since.values()):
                return sorted(since)

    async def _unserved(self, state: JobState) -> set[str]:
        """The topics without a worker that the job, or a child that it awaits, is waiting for."""
        topics, waits, reads = set(), deque(state.waits), 0
        while waits:
            wait = waits.popleft()
            if wait.unserved and wait.topic is not None:
                topics.add(wait.topic)
            elif wait.job_id is not None and (reads := reads + 1) <= _MAX_CHILDREN_READ:
                try:
                    waits.extendleft((await self._app.job(wait.job_id).state()).waits)
                except UnknownJob:
                    continue
        return topics
