"""Reading a job, whether it is in its journal or its start still waits in the queue."""

from contextlib import suppress

from mesh.core.format.job import StoredJob
from mesh.core.job.starting import preview
from mesh.core.journal import Journal
from mesh.core.keys import job_key
from mesh.core.turn import Turn
from mesh.errors import UnknownJob
from mesh.store.backend import Backend
from mesh.store.journals import catch_up
from mesh.store.reservations import waiting_start
from mesh.transport.port import NoStream

JobJournal = Journal[StoredJob]


async def read_job(
    backend: Backend, job_id: str, journal: JobJournal | None = None, awaited: str | None = None
) -> JobJournal:
    """A job that no router has started yet has a made-up journal, whose sequence is 0.

    `awaited` is a generation whose result the caller is waiting for. It is read even if it expired.
    """
    key, catalog = job_key(job_id), backend.catalog
    if not catalog.exists:
        await catalog.refresh()
    with suppress(NoStream):
        waiting = await waiting_start(backend, key)
        if journal is None or not journal.sequence:
            journal = Journal(StoredJob())
        journal = await catch_up(backend, key, journal)
        head, now = journal.state.head, backend.transport.now_ms()
        if waiting is not None and (not head.exists or waiting.start.replaces == head.run_id):
            await catalog.flow(waiting.start.version)
            turn = Turn(key, StoredJob(), now, catalog.flows, catalog.active_version)
            preview(turn, waiting.start)
            return Journal(turn.state)
        if not head.is_gone(now) or (head.exists and head.generation_id == awaited):
            return journal
    # Its start may wait in an earlier release's queue.
    await catalog.require_upgraded()
    raise UnknownJob(
        f"{backend.layout.app} has no job {job_id[:200]!r}: "
        "it never started, has expired or was deleted"
    )
