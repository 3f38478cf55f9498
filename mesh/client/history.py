"""A job's history, as its records tell it."""

from dataclasses import dataclass, field
from datetime import datetime

from mesh.core.job.view import JobError, error_of, moment
from mesh.core.keys import job_key
from mesh.core.record import Journal
from mesh.jsondata import Object
from mesh.store.archive import history_records
from mesh.store.backend import Backend

_FIELDS = frozenset(
    {"type", "at", "activity", "address", "try", "code", "input", "output", "error", "began"}
)


@dataclass(frozen=True, slots=True)
class HistoryEvent:
    number: int
    """From 1. Numbers are missing where the history was pruned."""
    type: str
    """Of an activity: started, progress, signalled, succeeded, failed, cancelled or skipped.
    Of the job: job_started, job_admitted, job_paused, job_resumed, job_configured, job_retried,
    job_rewound, job_completed, job_failed or job_interrupted."""
    at: datetime
    activity: str | None = None
    address: str | None = None
    attempt: int = 1
    code: int | None = None
    input: Object | None = None
    output: Object | None = None
    error: JobError | None = None
    began: datetime | None = None
    """On a result: when its attempt or wait began."""
    details: Object = field(default_factory=dict)
    """What only some events have, such as `topic`, `child`, `index` and `retry_at` (epoch ms)."""


def event_of(number: int, event: Object) -> HistoryEvent:
    return HistoryEvent(
        number,
        event["type"],
        moment(event["at"]),
        event.get("activity"),
        event.get("address"),
        event.get("try", 0) + 1,
        event.get("code"),
        event.get("input"),
        event.get("output"),
        error_of(event),
        moment(event["began"]) if "began" in event else None,
        {name: value for name, value in event.items() if name not in _FIELDS},
    )


def numbered(record: Object) -> list[tuple[int, Object]]:
    return list(enumerate(record["events"], record["head"]["events"] - len(record["events"]) + 1))


async def read_history(
    backend: Backend, journal: Journal, after: int = 0, after_sequence: int = 0
) -> list[HistoryEvent]:
    """The events after a number. `after_sequence` spares reading the records up to it."""
    head, events = journal.state.head, []
    if journal.sequence and head["events"] > after:
        start = max(journal.first, after_sequence + 1)
        async for record, _, _ in history_records(
            backend, job_key(head["id"]), head, start, journal.sequence
        ):
            events += [event_of(*each) for each in numbered(record) if each[0] > after]
    if not after and (not events or events[0].number > 1):
        first = {"type": "job_started", "at": head["created"], "topic": head["topic"]}
        first |= {"version": head["version"], "input": journal.state.get("start", "input")}
        events.insert(0, event_of(1, first))
    return events
