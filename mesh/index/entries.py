"""What the index keeps of a job: its summary, its search terms and its counters."""

from collections.abc import Iterator
from hashlib import blake2b

import orjson
from msgspec import json

from mesh.core.format.base import Row
from mesh.core.format.job import JobHead, StoredJob
from mesh.core.format.steps import UNDO_SUFFIX, ChildStep, WaitStep
from mesh.core.job.reading import as_text
from mesh.flow.config import settings_of
from mesh.index.filters import Term, place_terms
from mesh.jsondata import Json, Object

MINUTE_MS = 60_000
_SHOWN_CHARACTERS = 1000

Tally = tuple[str, int, tuple[str, ...]]
"""A counter of the overview: its kind, its minute or 0, and its labels."""


class SummaryError(Row):
    code: int
    message: str
    activity: str | None


class Summary(Row):
    """Stored as JSON in the table of jobs."""

    id: str
    status: str
    topic: str
    version: str
    created: int
    updated: int
    active: list[str]
    attributes: Object
    ended: int | None = None
    key: str | None = None
    ts: str | None = None
    measures: list[tuple[str, str, str]] | None = None
    """With `key` and `ts`: its trigger's `stats`."""
    parent: str | None = None
    error: SummaryError | None = None


decode_summary = json.Decoder(Summary).decode


def needs_tables(head: JobHead) -> bool:
    return (
        bool(settings_of(head.config)["attributes"])
        or settings_of(head.config)["search"] == "waiting"
    )


def attributes_of(state: StoredJob) -> Object:
    """The job's `attributes` that have a value."""
    attributes = {}
    for name, path in settings_of(state.head.config)["attributes"].items():
        value: Json = dict(state.data)
        for part in path.split("."):
            if isinstance(value, list) and part.isdecimal() and len(part) < 10:
                value = value[int(part)] if int(part) < len(value) else None
            else:
                value = value.get(part) if isinstance(value, dict) else None
        if value is not None:
            attributes[name] = value
    return attributes


def _active(state: StoredJob) -> set[str]:
    search = settings_of(state.head.config)["search"]
    if search == "none":
        return set()
    if search == "waiting":
        return {
            step.role.activity
            for step in state.steps.values()
            if isinstance(step, WaitStep)
            or (isinstance(step, ChildStep) and not step.request.detached)
        }
    return {name.removesuffix(UNDO_SUFFIX) for name in state.head.active}


def describe(state: StoredJob) -> tuple[Summary, list[Term]]:
    head, active, attributes = state.head, sorted(_active(state)), {}
    terms: list[Term] = [("activity", name) for name in active]
    for status in (None, head.status):
        for flow, version in ((None, None), (head.topic, head.version)):
            terms += place_terms(status, flow, version)
    for name, value in attributes_of(state).items():
        text = as_text(value)
        terms.append(("attribute", name, text))
        attributes[name] = (
            value if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + "…"
        )
    if head.parent is not None:
        terms.append(("parent", head.parent.job_id))
    if head.stats_key is not None:
        terms += [("key",), ("key", head.stats_key)]
    summary = Summary(
        *(head.id, head.status, head.topic, head.version, head.created, head.updated),
        *(active, attributes, head.ended, head.stats_key, head.stats_period, head.measures),
        parent=head.parent.job_id if head.parent else None,
        error=SummaryError(error.code, error.message, error.activity)
        if (error := head.error)
        else None,
    )
    return summary, terms


def tallies_of(summary: Summary) -> Iterator[Tally]:
    place = (summary.version, summary.topic)
    yield "status", 0, (*place, summary.status)
    for activity in summary.active:
        yield "activity", 0, (*place, activity)
    for at, event in ((summary.created, "started"), (summary.ended, summary.status)):
        if at is not None:
            yield "rate", at - at % MINUTE_MS, (event,)


def number_of(source: str, named: Term | Tally) -> int:
    """Terms are stored as hashes, so no text of a user's enters a query, whatever its length."""
    hashed = blake2b(orjson.dumps([source, named]), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)
