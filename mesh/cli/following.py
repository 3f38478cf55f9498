"""Following a job to its end, or until it plainly cannot get there."""

import asyncio
from collections import deque

from mesh import JobState
from mesh.cli.live import View
from mesh.client.app import App
from mesh.client.job import Job
from mesh.errors import UnknownJob

UNSERVED_SECONDS = 2.0
_EVENT_SECONDS = 0.04
_STATE_SECONDS = 0.4
_MAX_CHILDREN_READ = 20


class Follower:
    def __init__(self, app: App, job: Job, view: View) -> None:
        self._app, self._job, self._view = app, job, view
        self._last_event = 0

    async def follow(self, patience: float = UNSERVED_SECONDS) -> list[str]:
        """Gives nothing once the job has ended, or the topics that had no worker for too long."""
        ending = asyncio.create_task(self._show_events())
        stuck = asyncio.create_task(self._find_unserved(patience))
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

    async def _find_unserved(self, patience: float) -> list[str]:
        loop = asyncio.get_running_loop()
        since: dict[str, float] = {}
        while True:
            await asyncio.sleep(_STATE_SECONDS)
            state = await self._job.state()
            self._view.set_waits(state.waits)
            since = {topic: since.get(topic, loop.time()) for topic in await self._unserved(state)}
            if any(loop.time() - began >= patience for began in since.values()):
                return sorted(since)

    async def _unserved(self, state: JobState) -> set[str]:
        """In the job, or in the children that it awaits."""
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
