"""Reading a job's events from its records."""

from mesh.history.events import HistoryEvent, events_of, first_event
from mesh.store.archive import history_records
from mesh.store.backend import Backend
from mesh.store.jobs import JobJournal


async def read_history(
    backend: Backend, journal: JobJournal, after: int = 0, after_sequence: int = 0
) -> list[HistoryEvent]:
    """The events after a number. The records up to `after_sequence` are not read."""
    head, events = journal.state.head, []
    if journal.sequence and head.events > after:
        start = max(journal.first, after_sequence + 1)
        async for record, _, _ in history_records(backend, head, start, journal.sequence):
            events += events_of(record, after)
    if not after and (not events or events[0].number > 1):
        events.insert(0, first_event(journal.state))
    return events
