"""Reading a job, whether it is in its journal or still waits in its slot."""

from contextlib import suppress

from mesh.core.job.admission import is_expired
from mesh.core.job.starting import preview
from mesh.core.keys import job_key
from mesh.core.record import Journal
from mesh.core.state import State
from mesh.core.turn import Turn
from mesh.errors import UnknownJob
from mesh.store.backend import Backend
from mesh.store.journals import catch_up
from mesh.store.reservations import waiting_start
from mesh.transport.port import NoStream


async def read_job(backend: Backend, job_id: str, journal: Journal | None = None) -> Journal:
    """A job that no router has started yet has a made-up journal, whose sequence is 0."""
    key, catalog = job_key(job_id), backend.catalog
    if not catalog.record:
        await catalog.refresh()
    with suppress(NoStream):
        waiting = await waiting_start(backend, key)
        if journal is None or not journal.sequence:
            journal = Journal()
        journal = await catch_up(backend, key, journal)
        head, now = journal.state.head, backend.transport.now_ms()
        if waiting is not None and (not head or waiting[0].get("replaces") == head["life"]):
            await catalog.flow(waiting[0]["version"])
            turn = Turn(key, State(), now, catalog.flows, catalog.active_version)
            preview(turn, waiting[0])
            return Journal(turn.state)
        if head and not is_expired(head, now):
            return journal
    raise UnknownJob(
        f"{backend.layout.app} has no job {job_id[:200]!r}: "
        "it never started, has expired or was deleted"
    )
