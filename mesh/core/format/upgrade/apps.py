"""Format 1's catalog, versions and tasks."""

from mesh.core.format.base import replace
from mesh.core.format.tasks import TaskMetadata
from mesh.core.format.upgrade.flows import upgrade_flow
from mesh.jsondata import Object


def catalog(old: Object, sequence: int) -> Object:
    """It did not record which versions had been active, so any that is older than it may have."""
    return old | {"once_active_below": sequence if "active" in old else 0, "upgrade": "needed"}


def version(old: Object) -> Object:
    return old | {"flow": upgrade_flow(old["flow"])}


def task(metadata: TaskMetadata, now: int) -> TaskMetadata:
    """Tasks have no format number. A timed one had a deadline, and its job's timer runs already."""
    if metadata.deadline is None:
        return metadata
    return replace(metadata, timeout_ms=max(metadata.deadline - now, 0))
