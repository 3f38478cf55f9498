"""Choosing the version that new jobs use.

A deploy activates only a version that has never been active, so an old process that restarts and
deploys its flow again rolls nothing back. To know that, an empty message, the version's *mark*, is
stored before an active version is replaced. Each mark has a subject of its own, so it outlasts its
version, and the catalog record that every process reads does not grow with each deploy.
"""

from collections.abc import Awaitable, Callable
from functools import partial

from mesh.flow.model import Flow
from mesh.jsondata import Object
from mesh.store.backend import Backend
from mesh.store.retries import patiently

MayReplace = Callable[[str], Awaitable[bool]]


async def store(backend: Backend, flow: Flow) -> None:
    # This comes first, or the new version would be marked along with the older ones.
    await _mark_unrecorded(backend)
    await backend.catalog.store(flow)


async def activate(backend: Backend, version: str, may_replace: MayReplace | None = None) -> str:
    """Activate a version, unless `may_replace` protects the active one. Gives the active one."""
    return await patiently("activate", partial(_activate, backend, version, may_replace))


async def activate_if_new(backend: Backend, version: str) -> str:
    """Activate a version unless it has been active before. Gives the active version."""

    async def is_new(active: str) -> bool:
        return await backend.transport.last(backend.layout.meta, _mark(backend, version)) is None

    return await activate(backend, version, is_new)


async def _activate(backend: Backend, version: str, may_replace: MayReplace | None) -> str:
    catalog = backend.catalog
    flow = await catalog.flow(version)
    while True:
        seen = await _mark_unrecorded(backend)
        active: str | None = seen.get("active")
        if active is not None:
            if active == version or (may_replace and not await may_replace(active)):
                return active
            await backend.transport.append(_mark(backend, active), b"")
        await catalog.update(partial(_switch, seen, flow, backend.transport.now_ms()))
        if catalog.active_version == version:
            return version


def _switch(seen: Object, flow: Flow, now: int, record: Object) -> Object:
    """The change to the catalog record; empty if another activation has come since `seen`."""
    if record.get("activated") != seen.get("activated"):
        return {}
    activated = max(now, record.get("activated", 0) + 1)
    scheduled = {graph.topic for graph in flow.graphs.values() if graph.schedule}
    return {
        "active": flow.version,
        "activated": activated,
        "marked": activated,
        "schedules": sorted(scheduled.union(record["schedules"])),
    }


async def _mark_unrecorded(backend: Backend) -> Object:
    """Add any marks that are missing, and give the current catalog record.

    Its `marked` is the time of the last activation that the marks cover. It lags if a release that
    stored no marks has activated since. Any version older than the record may then have been
    active, so all of those are marked.
    """
    transport, layout, catalog = backend.transport, backend.layout, backend.catalog
    await catalog.refresh()
    seen, revision = catalog.record, catalog.revision
    activated = seen.get("activated")
    if seen.get("marked") != activated:
        # Raises `NewerFormat` before anything is written.
        await catalog.active()
        for version in await catalog.versions():
            stored = await transport.last(layout.meta, layout.version(version))
            if stored is not None and stored.sequence < revision:
                await transport.append(_mark(backend, version), b"")
        await catalog.update(
            lambda record: {"marked": activated} if record["activated"] == activated else {}
        )
    return seen


def _mark(backend: Backend, version: str) -> str:
    return f"{backend.layout.root}.meta.was_active.{version.encode().hex()}"
