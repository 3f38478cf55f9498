"""`signal`: sending a signal to one key, or through a stats index to many jobs."""

from typing import get_args

from mesh.core.format.effects import SendSignal
from mesh.core.format.messages import Broadcast
from mesh.core.format.steps import Branch
from mesh.core.format.values import ResultStatus, Signal
from mesh.core.job.admission import stats_index_key
from mesh.core.job.job import Job
from mesh.core.job.outcome import success
from mesh.core.job.reading import (
    as_text,
    read,
    read_integer,
    read_object,
    read_topic,
    require_limits,
    unusable,
)
from mesh.core.job.scope import DataScope, scope_of
from mesh.core.job.transitions import apply_result
from mesh.flow.durations import duration_ms, instant_ms
from mesh.flow.model import Activity, Send
from mesh.flow.values.base import ExpressionError, Scope
from mesh.jsondata import Object

_STATUSES = get_args(ResultStatus)


def begin(job: Job, branch: Branch, activity: Activity) -> None:
    send, scope = activity.send, scope_of(job, branch)
    assert send is not None
    status = read(send.status, scope, "success")
    if send.status is not None and status not in _STATUSES:
        raise unusable(send.status, f"a signal's status is one of {', '.join(_STATUSES)}")
    topic, data = read_topic(activity.topic, scope), read_object(send.payload, scope)
    code = read_integer(send.code, scope, 200)
    signal = Signal(topic, data, status, code, guid=job.new_id(), trace=job.head.trace)
    require_limits(job, data, f"the signal of {activity.id}")
    if send.to_all:
        _broadcast(job, activity, send, scope, signal)
    else:
        job.turn.effect(SendSignal(signal))
    apply_result(job, branch, success({}))


def _broadcast(job: Job, activity: Activity, send: Send, scope: Scope, signal: Signal) -> None:
    resolver = read_object(send.resolver, scope)
    field, value = as_text(read(send.key_name, scope)), as_text(read(send.key_value, scope))
    try:
        since, until = _period(resolver, job.turn.now)
    except ValueError as error:
        raise ExpressionError(f"{activity.position}: in the resolver, {error}") from None
    query = DataScope(resolver.get("data", {}), job.turn.now)
    indexes = [
        stats_index_key(graph.topic, as_text(read(graph.stats.key, query)), field, value)
        for graph in job.flow.graphs.values()
        if any(measure[:2] == ("index", field) for measure in graph.stats.measures)
        and any(
            rule.topic == signal.topic
            for hook in graph.activities.values()
            for rule in hook.signals
        )
    ]
    scrub = read(send.scrub, scope) is True
    for index in indexes:
        job.turn.send(Broadcast(index, signal, since, until, scrub))


def _period(resolver: Object, now: int) -> tuple[int | None, int | None]:
    since, until = (
        None if (text := resolver.get(name)) is None else now if text == "NOW" else instant_ms(text)
        for name in ("start", "end")
    )
    span = resolver.get("range")
    if span is not None and span != "infinity":
        if since is None:
            since = (until or now) - duration_ms(span)
        elif until is None:
            until = since + duration_ms(span)
    return since, until
