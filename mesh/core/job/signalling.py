"""`signal` activities, and the `stats` indexes through which one signal reaches many jobs."""

from mesh.core.job.job import Job
from mesh.core.job.rows import Step, success
from mesh.core.job.scope import (
    DataScope,
    as_text,
    compact_time,
    read,
    read_integer,
    read_object,
    read_topic,
    refusal,
    require_limits,
    scope_of,
)
from mesh.core.job.transitions import settle
from mesh.core.keys import machine_key
from mesh.flow.durations import duration_ms, instant_ms
from mesh.flow.model import Activity, Send
from mesh.flow.values.base import ExpressionError, Scope
from mesh.jsondata import Object

_STATUSES = ("success", "pending", "error")


def begin_signal(job: Job, branch: Step, activity: Activity) -> None:
    send, scope = activity.send, scope_of(job, branch)
    assert send is not None
    status = read(send.status, scope, "success")
    if send.status is not None and status not in _STATUSES:
        raise refusal(send.status, f"a signal's status is one of {', '.join(_STATUSES)}")
    signal: Object = {
        "topic": read_topic(activity.topic, scope),
        "data": read_object(send.payload, scope),
        "status": status,
        "code": read_integer(send.code, scope, 200),
        "trace": job.head.get("trace"),
        "guid": f"{job.head['gid']}-{job.state.count()}",
    }
    require_limits(job, signal["data"], f"the signal of {activity.id}")
    if send.to_all:
        _broadcast(job, activity, send, scope, signal)
    else:
        job.turn.effect("signal", signal=signal)
    settle(job, branch, success({}))


def _broadcast(job: Job, activity: Activity, send: Send, scope: Scope, signal: Object) -> None:
    resolver = read_object(send.resolver, scope)
    field, value = as_text(read(send.key_name, scope)), as_text(read(send.key_value, scope))
    try:
        since, until = _period(resolver, job.turn.now)
    except ValueError as error:
        raise ExpressionError(f"{activity.position}: in the resolver, {error}") from None
    query = DataScope(resolver.get("data", {}), job.turn.now)
    facets = [
        machine_key("facet", graph.topic, as_text(read(graph.stats.key, query)), field, value)
        for graph in job.flow.graphs.values()
        if any(measure[:2] == ("index", field) for measure in graph.stats.measures)
        and any(
            rule.topic == signal["topic"]
            for hook in graph.activities.values()
            for rule in hook.signals
        )
    ]
    scrub = read(send.scrub, scope) is True
    for facet in facets:
        job.turn.send(facet, "broadcast", signal=signal, since=since, until=until, scrub=scrub)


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


def measure(job: Job) -> None:
    """Record the trigger's `stats`, and enter the job in the indexes that they declare."""
    stats, head = job.graph.stats, job.head
    if stats.key is None and not stats.measures:
        return
    scope = DataScope(job.state.get("start", "input"), head["created"], head["life"])
    key = as_text(read(stats.key, scope))
    head["key"] = key[:200]
    if stats.granularity_ms is not None:
        head["ts"] = compact_time(head["created"] - head["created"] % stats.granularity_ms)[:12]
    measures, facets = [], []
    for kind, field, target in stats.measures:
        if (value := read(target, scope)) is not None:
            measures.append([kind, field, as_text(value)[:200]])
            if kind == "index":
                facets.append(machine_key("facet", head["topic"], key, field, as_text(value)))
    head["measures"], head["facets"] = measures, facets
    for facet in facets:
        job.turn.send(facet, "enrol", member=head["gid"], job=head["id"], at=head["created"])
