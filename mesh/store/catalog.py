"""An app's flows and settings on the server, and this process's copy of them.

Each version is stored once and never changes. One small record, changed by compare-and-set, says
which is active, and holds what routers and workers must know without loading every version.
"""

import asyncio
from collections.abc import Callable, Iterator
from functools import partial

import orjson

from mesh.core.format.upgrade.flows import upgrade_flow
from mesh.core.mailbox import signal_rules
from mesh.core.record import FORMAT, require_format
from mesh.errors import UnknownTopic, UnknownVersion, VersionConflict
from mesh.flow.load import restore_flow
from mesh.flow.model import Flow, SignalRule
from mesh.flow.values.base import Constant
from mesh.jsondata import Object
from mesh.store.setup import Setup
from mesh.transport import parts
from mesh.transport.layout import Layout
from mesh.transport.port import Conflict, ConsumerSpec, NoStream, Transport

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
        """Make the app's streams, if need be."""
        await self.refresh()
        if not self.record:
            await self._set_up(None)

    async def _set_up(self, flow: Flow | None) -> None:
        """Make what is missing of the app and of this version: all of it, or none."""
        setup = Setup(self._transport, self._layout, self._replicas)
        await setup.run(partial(self._make, setup, flow), partial(self._needs, flow))

    async def _make(self, setup: Setup, flow: Flow | None) -> None:
        """The record comes last, so it vouches for the streams, as a version does for its
        consumers."""
        layout = self._layout
        await self.refresh()
        if not self.record:
            layout.shards = self._shards or layout.shards
        # Other NATS clients may write to the queue as soon as it exists, so it comes late.
        streams = [] if self.record else layout.streams(self._replicas)
        await setup.make_streams([each for each in streams if each.name != layout.queue])
        is_new = flow is not None and not await self._has(flow)
        await setup.make_consumers(self._task_consumers(flow))
        if not self.record:
            await setup.make_streams([each for each in streams if each.name == layout.queue])
            await setup.make_consumers([layout.router])
        await setup.lock.renew()
        if flow is not None and is_new:
            raw = orjson.dumps({"format": FORMAT, "digest": flow.digest, "flow": flow.stored})
            await setup.store_version(layout.version(flow.version), raw)
        if not self.record:
            record = {"format": FORMAT, "shards": layout.shards, "priorities": ["normal"]}
            record |= {"signals": {}, "schedules": [], "throttles": {}}
            record |= {} if flow is None else _with_version(record, flow)
            raw = orjson.dumps(record)
            self._adopt(record, await self._transport.append(layout.catalog, raw, expect=0))

    def _task_consumers(self, flow: Flow | None) -> list[ConsumerSpec]:
        if flow is None:
            return []
        topics = sorted({topic for _, topic in worker_topics(flow) if topic})
        priorities = _priorities(self.record, flow)
        return [self._layout.task_consumer(each, topic) for topic in topics for each in priorities]

    def _needs(self, flow: Flow | None) -> str:
        shards = self.record.get("shards") or self._shards or self._layout.shards
        streams = len(Layout(self._layout.app, shards).streams())
        needs = f"The app needs {streams} streams ({streams - shards}, and {shards} for its shards)"
        if flow is None:
            return f"{needs} with no max_bytes."
        return (
            f"{needs} with no max_bytes. Version {flow.version} needs "
            f"{len(orjson.dumps(flow.stored)):,} bytes, and a consumer for each worker topic "
            f"and priority: {len(self._task_consumers(flow))} in all."
        )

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
        found = require_format(orjson.loads(raw), f"version {version}")
        if found["flow"]["format"] == 1:
            found["flow"] = upgrade_flow(found["flow"])
        return found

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
        """Raises `ServerError` if the server refuses, and then leaves nothing behind."""
        await self.refresh()
        if not await self._is_complete(flow):
            await self._set_up(flow)
        self.flows.setdefault(flow.version, flow)
        await self.update(lambda record: _with_version(record, flow))

    async def _is_complete(self, flow: Flow) -> bool:
        if not self.record or not await self._has(flow):
            return False
        for spec in self._task_consumers(flow):
            if await self._transport.consumer(spec.stream, spec.name) is None:
                return False
        return True

    async def _has(self, flow: Flow) -> bool:
        stored = await self._stored(flow.version)
        if stored is not None and stored["digest"] != flow.digest:
            raise VersionConflict(
                f"version {flow.version} of {flow.app} is already deployed with other content; "
                "jobs may be running on it, so give this flow a new `version`"
            )
        if stored is not None and stored["flow"]["places"] != flow.stored["places"]:
            # Another release deployed it, and its jobs count by the places that were stored.
            self.flows[flow.version] = restore_flow(stored["flow"])
        return stored is not None

    async def signal_rules(self) -> dict[str, dict[tuple[str, ...], SignalRule]]:
        """How signals are matched, in all versions: jobs may still wait on an old one."""
        revision = self.revision
        if self._rules[0] != revision:
            versions = sorted(set(self.record["signals"].values()))
            self._rules = (revision, signal_rules([await self.flow(each) for each in versions]))
        return self._rules[1]


def _priorities(record: Object, flow: Flow) -> list[str]:
    return sorted({"normal", *record.get("priorities", ()), *(p for p, _ in worker_topics(flow))})


def _with_version(record: Object, flow: Flow) -> Object:
    signals = {
        orjson.dumps([topic, fields]).decode(): flow.version
        for topic, rules in signal_rules([flow]).items()
        for fields in rules
    }
    return {"signals": signals | record["signals"], "priorities": _priorities(record, flow)}
