"""An app's flows and settings on the server, and this process's copy of them.

Each version is stored once and never changes. One small record, changed by compare-and-set, says
which is active, and holds what routers and workers must know without loading every version.
"""

import asyncio
from collections.abc import Callable, Iterator

import orjson

from mesh.core.mailbox import signal_rules
from mesh.core.record import FORMAT, require_format
from mesh.errors import UnknownTopic, UnknownVersion, VersionConflict
from mesh.flow.load import restore_flow
from mesh.flow.model import Flow, SignalRule
from mesh.flow.values.base import Constant
from mesh.jsondata import Object
from mesh.transport import parts
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, NoStream, Transport

_FRESH_SECONDS = 1.0


def worker_topics(flow: Flow) -> Iterator[tuple[str, str | None]]:
    """The priority and topic of every kind of task; None where the topic is computed."""
    for graph in flow.graphs.values():
        for activity in graph.activities.values():
            topics = [activity.topic] if activity.type == "worker" else []
            for topic in topics + ([activity.undo.topic] if activity.undo else []):
                name = topic.value if isinstance(topic, Constant) else None
                yield activity.priority or graph.priority, name


class Catalog:
    def __init__(
        self, transport: Transport, layout: Layout, replicas: int | None, shards: int | None
    ) -> None:
        self._shards = shards
        self._transport, self._layout, self._replicas = transport, layout, replicas
        self.record: Object = {}
        self.revision = 0
        self.flows: dict[str, Flow] = {}
        self.watchers: list[Callable[[], None]] = []
        self._fresh_until = 0.0
        self._changes = 0
        self._reading = asyncio.Lock()
        self._loading = asyncio.Lock()
        self._rules: tuple[int, dict[str, dict[tuple[str, ...], SignalRule]]] = (0, {})

    @property
    def active_version(self) -> str | None:
        return self.record.get("active")

    def throttle(self, topic: str) -> Object | None:
        throttle: Object | None = self.record["throttles"].get(topic)
        return throttle

    def mark_stale(self) -> None:
        self._changes += 1
        self._fresh_until = 0

    async def current(self) -> None:
        """Refresh, unless that was just done and no change has been announced since."""
        loop = asyncio.get_running_loop()
        if loop.time() >= self._fresh_until:
            async with self._reading:
                if loop.time() >= self._fresh_until:
                    await self.refresh()

    async def refresh(self) -> None:
        changes, began = self._changes, asyncio.get_running_loop().time()
        try:
            stored = await self._transport.last(self._layout.meta, self._layout.catalog)
        except NoStream:
            if self.record:
                raise NoStream(f"the app {self._layout.app} was deleted from the server") from None
            return
        if stored is None:
            return
        if stored.sequence > self.revision:
            self._adopt(require_format(orjson.loads(stored.data), "this app"), stored.sequence)
        if changes == self._changes:
            self._fresh_until = began + _FRESH_SECONDS

    def _adopt(self, record: Object, revision: int) -> None:
        if revision > self.revision:
            self.record, self.revision = record, revision
            self._layout.shards = record["shards"]
            for watcher in self.watchers:
                watcher()

    async def create(self) -> None:
        """Make the app's streams, if need be. The record comes last, so it vouches for them."""
        await self.refresh()
        if self.record:
            return
        layout = self._layout
        layout.shards = self._shards or layout.shards
        await asyncio.gather(*map(self._transport.create_stream, layout.streams(self._replicas)))
        await self._transport.create_consumer(layout.router)
        record = {"format": FORMAT, "shards": layout.shards, "priorities": ["normal"]}
        record |= {"signals": {}, "schedules": [], "throttles": {}}
        try:
            await self._transport.append(layout.catalog, orjson.dumps(record), expect=0)
        except Conflict:
            await asyncio.sleep(0.01)
        await self.create()

    async def update(self, change: Callable[[Object], Object]) -> None:
        while True:
            await self.refresh()
            record = self.record | change(self.record)
            if record == self.record:
                return
            try:
                raw, layout = orjson.dumps(record), self._layout
                revision = await self._transport.append(layout.catalog, raw, expect=self.revision)
            except Conflict:
                await asyncio.sleep(0.01)
                continue
            self._adopt(record, revision)
            self._transport.notify(layout.changed, b"")
            await self._transport.flush()
            return

    async def _stored(self, version: str) -> Object | None:
        stored = await self._transport.last(self._layout.meta, self._layout.version(version))
        if stored is None:
            return None
        raw = await parts.body(self._transport, self._layout, stored)
        return require_format(orjson.loads(raw), f"version {version}")

    async def flow(self, version: str) -> Flow:
        if version not in self.flows:
            async with self._loading:
                if version not in self.flows:
                    await self.refresh()
                    stored = await self._stored(version) if self.record else None
                    if stored is None:
                        known = ", ".join((await self.versions())[-10:]) or "none"
                        raise UnknownVersion(
                            f"{self._layout.app} has no version {version}; deployed: {known}"
                        )
                    self.flows[version] = restore_flow(stored["flow"])
        return self.flows[version]

    def fresh_active(self) -> Flow | None:
        """The active flow, if the server need not be asked."""
        is_fresh = asyncio.get_running_loop().time() < self._fresh_until
        return self.flows.get(self.record.get("active", "")) if is_fresh else None

    async def active(self) -> Flow:
        await self.current()
        if self.active_version is None:
            await self.refresh()
        if self.active_version is None:
            raise UnknownTopic(f"the app {self._layout.app} has no active flow: deploy one first")
        return await self.flow(self.active_version)

    async def versions(self) -> list[str]:
        await self.current()
        if not self.record:
            return []
        pattern = self._layout.version("") + "*"
        subjects = await self._transport.subject_counts(self._layout.meta, pattern)
        return sorted(bytes.fromhex(subject.rpartition(".")[2]).decode() for subject in subjects)

    async def store(self, flow: Flow) -> None:
        await self.create()
        layout = self._layout
        while (stored := await self._stored(flow.version)) is None:
            raw = orjson.dumps({"format": FORMAT, "digest": flow.digest, "flow": flow.stored})
            subject = layout.version(flow.version)
            try:
                await parts.send(self._transport, subject, raw, layout.values("flow="), expect=0)
            except Conflict:
                await asyncio.sleep(0.01)
        if stored["digest"] != flow.digest:
            raise VersionConflict(
                f"version {flow.version} of {flow.app} is already deployed with other content; "
                "jobs may be running on it, so give this flow a new `version`"
            )
        self.flows.setdefault(flow.version, flow)
        tasks = set(worker_topics(flow))
        priorities = sorted({*self.record["priorities"], *(priority for priority, _ in tasks)})
        for topic in sorted({topic for _, topic in tasks if topic}):
            for priority in priorities:
                await self._transport.create_consumer(layout.task_consumer(priority, topic))
        await self.update(lambda record: _with_version(record, flow, priorities))

    async def signal_rules(self) -> dict[str, dict[tuple[str, ...], SignalRule]]:
        """How signals are matched, in all versions: jobs may still wait on an old one."""
        revision = self.revision
        if self._rules[0] != revision:
            versions = sorted(set(self.record["signals"].values()))
            self._rules = (revision, signal_rules([await self.flow(each) for each in versions]))
        return self._rules[1]


def _with_version(record: Object, flow: Flow, priorities: list[str]) -> Object:
    signals = {
        orjson.dumps([topic, fields]).decode(): flow.version
        for topic, rules in signal_rules([flow]).items()
        for fields in rules
    }
    return {
        "signals": signals | record["signals"],
        "priorities": sorted({*record["priorities"], *priorities}),
    }
