"""The floor and the horizon: how routers know what they may forget, however long an outage was.

The *floor* is the oldest message still in the queue. The *horizon* trails it: once the floor has
passed a sequence, wait a minute for slow writes, see those through the queue as well, and wait a
minute for slow routers. After that, no copy of a message up to that sequence can arrive.
"""

from contextlib import suppress

import orjson

from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.transport.port import Conflict

UNOWNED = ("signal=", "resent=")
QUIET_MS = 60_000
LAG_MS = 5 * QUIET_MS // 2
"""How long after an event the horizon passes it, at the soonest."""


class Horizon:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.floor = 0
        self.sequence = 0

    async def advance(self) -> None:
        """Take the next stage if it is due. The stages are stored, so any router can go on."""
        transport, layout = self._backend.transport, self._backend.layout
        stored = await transport.last(layout.meta, layout.horizon)
        progress: Object = orjson.loads(stored.data) if stored else {"horizon": 0, "stage": 0}
        now = transport.now_ms()
        last = (await transport.stream_info(layout.queue)).last_sequence
        oldest = await transport.first(layout.queue, layout.router.subject)
        self.floor = min(oldest.sequence, last + 1) if oldest else last + 1

        advanced = progress
        while (following := self._next(advanced, last, now)) is not None:
            advanced = following
        self.sequence = progress["horizon"]
        if advanced is not progress:
            if advanced["horizon"] > progress["horizon"]:
                await self._sweep_parts(progress.get("parts", {}))
            if advanced.get("goal") not in (None, progress.get("goal")):
                advanced["parts"] = await self._mark_parts()
            with suppress(Conflict):
                expect = stored.sequence if stored else 0
                await transport.append(layout.horizon, orjson.dumps(advanced), expect=expect)
                self.sequence = advanced["horizon"]

    async def _mark_parts(self) -> Object:
        transport, layout = self._backend.transport, self._backend.layout
        streams = {key: layout.values(key)[0] for key in UNOWNED}
        return {key: (await transport.stream_info(streams[key])).last_sequence for key in UNOWNED}

    async def _sweep_parts(self, marks: Object) -> None:
        """Large signals belong to no job. A crash may leave their parts after their message."""
        for key, last in marks.items():
            await self._backend.transport.purge(*self._backend.layout.values(key), last + 1)

    def _next(self, progress: Object, last: int, now: int) -> Object | None:
        stage = progress["stage"]
        if stage == 0 and last > progress["horizon"]:
            return {**progress, "stage": 1, "goal": last, "mark": last}
        if stage in (1, 3) and self.floor > progress["mark"]:
            return {**progress, "stage": stage + 1, "since": self._backend.transport.now_ms()}
        if stage == 2 and now >= progress["since"] + QUIET_MS:
            return {**progress, "stage": 3, "mark": last}
        if stage == 4 and now >= progress["since"] + QUIET_MS:
            return {"horizon": progress["goal"], "stage": 0}
        return None
