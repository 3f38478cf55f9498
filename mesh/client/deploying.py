"""Choosing the version that new jobs use."""

from mesh.jsondata import Object
from mesh.runtime.backend import Backend


async def activate(backend: Backend, version: str) -> None:
    flow = await backend.catalog.flow(version)
    scheduled = {graph.topic for graph in flow.graphs.values() if graph.schedule}

    def change(record: Object) -> Object:
        if record.get("active") == version:
            return {}
        return {
            "active": version,
            "activated": max(backend.transport.now_ms(), record.get("activated", 0) + 1),
            "schedules": sorted(scheduled.union(record["schedules"])),
        }

    await backend.catalog.update(change)
