"""Admitting a job, as it starts and after a retry or a rewind: at once, or when its concurrency key
is granted. From then on its `timeout` counts, and its stats indexes list it."""

from mesh.core.format.events import JobAdmitted
from mesh.core.format.messages import Acquire, EnterIndex, Grant, LeaveIndex, Release
from mesh.core.format.values import ConcurrencyRule
from mesh.core.job import lifecycle
from mesh.core.job.job import Job
from mesh.core.job.parking import park, unpark
from mesh.core.job.reading import as_text, read, read_time, read_timeout
from mesh.core.job.scope import DataScope, StepScope, compact_time
from mesh.core.keys import machine_key
from mesh.flow.model import Graph
from mesh.flow.values.base import ExpressionError


def ask_admission(job: Job) -> None:
    """Let the ready branches run, or park them until the job's concurrency key is granted."""
    head, concurrency = job.head, job.graph.concurrency
    _read_expiry(job)
    if concurrency is None or head.concurrency_key is None:
        _admit(job)
        return
    park(job)
    semaphore = head.concurrency_key.semaphore
    job.turn.send(
        Acquire(
            semaphore,
            head.generation_id,
            job.turn.key,
            concurrency.limit,
            ticket=job.turn.sequence,
            rule=_rule(job.graph),
            lender=head.parent.key_holders.get(semaphore) if head.parent else None,
        )
    )


def on_grant(job: Job, grant: Grant) -> None:
    if grant.generation_id == job.head.generation_id and job.head.phase == "queued":
        job.note(JobAdmitted(job.turn.now))
        unpark(job)
        _admit(job)


def give_up_place(job: Job) -> None:
    """Release the concurrency key, granted or not, and leave the stats indexes."""
    head = job.head
    for index in head.stats_indexes:
        job.turn.send(LeaveIndex(index, head.generation_id))
    head.stats_indexes = ()
    if head.concurrency_key is not None:
        job.turn.send(Release(head.concurrency_key.semaphore, head.generation_id, _rule(job.graph)))


def trigger_scope(job: Job) -> StepScope:
    return StepScope(job, job.graph.activities[job.graph.trigger], {})


def stats_index_key(topic: str, stats_key: str, field: str, value: str) -> str:
    return machine_key("facet", topic, stats_key, field, value)


def _rule(graph: Graph) -> ConcurrencyRule | None:
    return ConcurrencyRule(graph.topic, graph.concurrency.key_source) if graph.concurrency else None


def _read_expiry(job: Job) -> None:
    """Before admission, since a job may end while it waits for its turn."""
    if job.graph.expire is None:
        return
    try:
        if (expire_ms := read_time(job.graph.expire, trigger_scope(job))) is not None:
            job.head.expire_ms = expire_ms
    except ExpressionError as error:
        job.fail(422, str(error))


def _admit(job: Job) -> None:
    head, limit = job.head, job.graph.timeout
    lifecycle.enter(head, "redoing" if job.state.redos or head.must_recompute else "running")
    try:
        _record_stats(job)
        if limit is not None and (timeout := read_timeout(limit, trigger_scope(job))):
            head.timer = job.turn.set_timer(head.generation_id, job.turn.now + timeout)
    except ExpressionError as error:
        job.fail(422, str(error))


def _record_stats(job: Job) -> None:
    """Work out the trigger's `stats`, and enter the job in the indexes that they declare."""
    stats, head = job.graph.stats, job.head
    if stats.key is None and not stats.measures:
        return
    scope = DataScope(job.state.start["input"], head.created, head.run_id)
    key = as_text(read(stats.key, scope))
    head.stats_key = key[:200]
    if stats.granularity_ms is not None:
        head.stats_period = compact_time(head.created - head.created % stats.granularity_ms)[:12]
    measures, indexes = [], []
    for kind, field, target in stats.measures:
        if (value := read(target, scope)) is not None:
            measures.append((kind, field, as_text(value)[:200]))
            if kind == "index":
                indexes.append(stats_index_key(head.topic, key, field, as_text(value)))
    head.measures, head.stats_indexes = measures, tuple(indexes)
    for index in indexes:
        job.turn.send(EnterIndex(index, head.generation_id, head.id, head.created))
