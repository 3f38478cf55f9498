"""`HistoryEvent`, and the one place that makes it from what a record stores."""

from dataclasses import dataclass, field
from datetime import datetime

from mesh.core.format import events
from mesh.core.format.codec import as_json
from mesh.core.format.job import JobHead, StoredJob
from mesh.core.format.record import Record
from mesh.core.format.steps import UNDO_SUFFIX
from mesh.core.job.view import JobError, error_of, moment
from mesh.jsondata import Object

_FIELDS = frozenset(
    {"at", "activity", "address", "retries", "code", "input", "output", "error", "began"}
)
"""Those of a stored event that are not `details`."""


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


@dataclass(slots=True)
class Details:
    """An event's `details`, typed. mesh itself reads them only in this form."""

    topic: str | None
    child: str | None
    """The id of the child job that an attempt starts."""
    items: int | None
    """How many items an `each` begins with."""
    index: int | None
    """Of the item that has this result."""
    retry_at: datetime | None
    wakes: datetime | None
    signal_topics: tuple[str, ...]
    """Those that a wait listens to."""
    signal: Object | None
    """The payload that a wait has received."""
    is_late: bool
    """The result came after the job had given up on its attempt."""
    is_redo: bool
    """The result is of a step that was undone, and has been done again."""
    version: str | None
    config: Object | None
    rewound_to: int | None
    """The number of the event that a rewind went back before."""


def details_of(event: HistoryEvent) -> Details:
    found = event.details
    # On `job_rewound`, the same key says whether signals are delivered again.
    waits = found.get("signals", ()) if event.type == "started" else ()
    return Details(
        topic=found.get("topic"),
        child=found.get("child"),
        items=found.get("items"),
        index=found.get("index"),
        retry_at=moment(found["retry_at"]) if "retry_at" in found else None,
        wakes=moment(found["wakes"]) if "wakes" in found else None,
        signal_topics=tuple(wait["topic"] for wait in waits),
        signal=found["signal"]["data"] if "signal" in found else None,
        is_late="late" in found,
        is_redo="redo" in found,
        version=found.get("version"),
        config=found.get("config"),
        rewound_to=found.get("to"),
    )


def activity_of(step_name: str) -> str:
    """The id of the activity that a step belongs to. An undo is named `<id>:undo`."""
    return step_name.removesuffix(UNDO_SUFFIX)


def numbered(record: Record[JobHead]) -> list[tuple[int, events.Event]]:
    """A record's stored events, each with its number."""
    return list(enumerate(record.events, record.head.events - len(record.events) + 1))


def events_of(record: Record[JobHead], after: int = 0) -> list[HistoryEvent]:
    return [_event(number, stored) for number, stored in numbered(record) if number > after]


def first_event(state: StoredJob) -> HistoryEvent:
    """`job_started`, made from the job's state, for when no record holds it."""
    head = state.head
    return _event(
        1, events.JobStarted(head.created, head.topic, head.version, state.start["input"])
    )


def _event(number: int, stored: events.Event) -> HistoryEvent:
    step = stored if isinstance(stored, events.ActivityEvent) else None
    began = stored.began if isinstance(stored, (events.Result, events.Cancelled)) else None
    details = {
        name: getattr(stored, name) for name in stored.__struct_fields__ if name not in _FIELDS
    }
    return HistoryEvent(
        number,
        stored.type,
        moment(stored.at),
        step.activity if step else None,
        step.address if step else None,
        step.retries + 1 if step else 1,
        stored.code if isinstance(stored, events.Result) else None,
        stored.input if isinstance(stored, (events.JobStarted, events.Started)) else None,
        stored.output if isinstance(stored, (events.Succeeded, events.Progress)) else None,
        error_of(stored.error) if isinstance(stored, (events.Failed, events.JobEnded)) else None,
        None if began is None else moment(began),
        {name: as_json(value) for name, value in details.items() if _is_set(value)},
    )


def _is_set(value: object) -> bool:
    return value is not None and value is not False and value != ()
