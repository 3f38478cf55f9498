"""Answering searches from the tables. Each scans the jobs of its rarest term."""

from collections import Counter

import orjson
from sqlalchemy import ColumnElement, Connection, Select, exists, func, select, tuple_

from mesh.core.job.view import moment
from mesh.index.entries import decode_summary, number_of
from mesh.index.filters import STATUSES, Filters
from mesh.index.results import JobPage, JobSummary, Overview, Rate, Stats
from mesh.index.tables import jobs, tallies, terms
from mesh.jsondata import Object

_FEW_IDS = 1000
"""Up to this many jobs with an id prefix are fetched and sorted. Otherwise it is a filter."""


def _sizes(connection: Connection, source: str, filters: Filters) -> dict[int, int]:
    """How many jobs have each term of the search."""
    sizes = {number_of(source, term): 0 for term in filters.terms}
    query = select(tallies.c.number, tallies.c.jobs).where(tallies.c.number.in_(sizes))
    return sizes | {row.number: row.jobs for row in connection.execute(query)}


def _matches(connection: Connection, source: str, filters: Filters) -> "Select[int, str]":
    """The creation time and the `job` of each match."""
    sizes = _sizes(connection, source, filters)
    rarest, *others = sorted(sizes, key=sizes.__getitem__)
    walked = terms.alias()
    created: ColumnElement[int] = walked.c.created
    job: ColumnElement[str] = walked.c.job
    conditions: list[ColumnElement[bool]] = [walked.c.term == rarest]
    if prefix := filters.id_prefix:
        # No UTF-8 text holds the byte FF.
        fits = (jobs.c.id >= prefix, jobs.c.id < prefix + b"\xff")
        few = select(jobs.c.created, jobs.c.job).where(jobs.c.source == source, *fits)
        candidates = few.limit(_FEW_IDS).subquery()
        size = connection.scalar(select(func.count()).select_from(candidates)) or 0
        if size < min(_FEW_IDS, sizes[rarest]):
            created, job, conditions = candidates.c.created, candidates.c.job, []
            others.append(rarest)
        else:
            conditions.append(exists().where(jobs.c.job == job, *fits))
    conditions += [
        exists().where(terms.c.term == term, terms.c.created == created, terms.c.job == job)
        for term in others
    ]
    if filters.since is not None:
        conditions.append(created >= filters.since)
    if filters.until is not None and (filters.after is None or filters.until <= filters.after[0]):
        conditions.append(created < filters.until)
    elif filters.after is not None:
        conditions.append(tuple_(created, job) < (filters.after[0], source + filters.after[1]))
    return select(created, job).where(*conditions)


def page(connection: Connection, source: str, filters: Filters) -> JobPage:
    matches = _matches(connection, source, filters)
    newest = matches.order_by(*(column.desc() for column in matches.selected_columns))
    found = newest.limit(filters.limit + 1).subquery()
    summary = select(jobs.c.summary).where(jobs.c.job == found.c.job).scalar_subquery()
    query = select(found, summary).order_by(found.c.created.desc(), found.c.job.desc())
    rows = connection.execute(query).all()
    result = JobPage(JobSummary.of(decode_summary(row[2])) for row in rows[: filters.limit])
    if len(rows) > filters.limit:
        result.next = f"{rows[-2].created}.{rows[-2].job.removeprefix(source)}"
    return result


def count(connection: Connection, source: str, filters: Filters) -> int:
    bounded = filters.since is not None or filters.until is not None or filters.id_prefix
    if len(filters.terms) == 1 and not bounded:
        return sum(_sizes(connection, source, filters).values())
    matches = _matches(connection, source, filters).subquery()
    return connection.scalar(select(func.count()).select_from(matches)) or 0


def stats(connection: Connection, source: str, filters: Filters) -> Stats:
    found = _matches(connection, source, filters).subquery()
    summary = select(jobs.c.summary).where(jobs.c.job == found.c.job).scalar_subquery()
    query = select(summary).select_from(found).execution_options(yield_per=1000)
    return Stats.of(map(decode_summary, connection.scalars(query)))


def overview(connection: Connection, source: str, buckets: range) -> Overview:
    def tallied(kind: str, since: int = 0) -> list[tuple[int, list[str], int]]:
        query = select(tallies.c.minute, tallies.c.labels, tallies.c.jobs).where(
            tallies.c.source == source, tallies.c.kind == kind, tallies.c.minute >= since
        )
        return [(at, orjson.loads(labels), size) for at, labels, size in connection.execute(query)]

    statuses = dict.fromkeys(STATUSES, 0)
    places: dict[str, Object] = {"status": {}, "activity": {}}
    for kind, versions in places.items():
        for _, (version, topic, name), size in sorted(tallied(kind)):
            versions.setdefault(version, {}).setdefault(topic, {})[name] = size
            if kind == "status":
                statuses[name] += size
    counts: Counter[tuple[int, str]] = Counter()
    for minute, (event,), size in tallied("rate", buckets.start):
        counts[minute - minute % buckets.step, event] += size
    events = ("started", "completed", "failed", "interrupted")
    rates = [Rate(moment(at), *(counts[at, event] for event in events)) for at in buckets]
    return Overview(statuses, places["status"], places["activity"], rates)
