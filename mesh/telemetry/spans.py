"""One trace per job.

The span that publishes a job is the parent of all its other spans. It ends at once, so it is
exported even if a process dies later. No span stays open across a wait: a worker traces an attempt
while it runs, and the router traces all else afterwards, from the history, with its real times.
"""

from collections.abc import Mapping
from functools import lru_cache

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, TraceFlags
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mesh.core.format import address, events
from mesh.core.format.job import JobHead
from mesh.core.format.tasks import TaskMetadata
from mesh.core.format.values import TraceHeaders
from mesh.flow.model import Graph
from mesh.jsondata import Object
from mesh.telemetry.providers import ProviderCheck

_tracer = trace.get_tracer("mesh")
_w3c = TraceContextTextMapPropagator()

provider = ProviderCheck(trace.__name__, trace.get_tracer_provider, trace.NoOpTracerProvider)
is_tracing = provider.is_set_cached


def headers_of(source: Context | None = None) -> TraceHeaders:
    headers: TraceHeaders = {}
    _w3c.inject(headers, source)
    return headers


def context_of(headers: Mapping[str, str] | None) -> Context:
    headers = headers or {}
    return _parse(headers.get("traceparent", ""), headers.get("tracestate", ""))


@lru_cache(2048)
def _parse(parent: str, state: str) -> Context:
    """Every step of a job asks for the same context."""
    headers = {"traceparent": parent, "tracestate": state} if state else {"traceparent": parent}
    return _w3c.extract(headers, Context())


def outside_trace(headers: Mapping[str, str]) -> TraceHeaders:
    """The trace context in headers from outside, if it is well formed."""
    return headers_of(context_of({name.lower(): value[:1024] for name, value in headers.items()}))


def _messaging(operation: str, topic: str) -> Object:
    return {
        "messaging.system": "nats",
        "messaging.operation.type": operation,
        "messaging.operation.name": operation,
        "messaging.destination.name": topic,
    }


def sent(topic: str, attributes: Object, parent: TraceHeaders | None = None) -> TraceHeaders:
    """Record the sending of a start, signal or call, and give the context that goes with it."""
    if not provider.is_set():
        return headers_of() if parent is None else parent
    span = _tracer.start_span(
        f"send {topic}",
        None if parent is None else context_of(parent),
        SpanKind.PRODUCER,
        _messaging("send", topic) | attributes,
    )
    span.end()
    return headers_of(trace.set_span_in_context(span))


def _step_attributes(job_id: str, step: TaskMetadata | events.ActivityEvent) -> Object:
    return {
        "mesh.job.id": job_id,
        "mesh.activity.id": step.activity,
        "mesh.activity.address": step.address,
        "mesh.activity.try": step.retries,
    }


def _links(parents: list[TraceHeaders]) -> list[Link]:
    return [Link(trace.get_current_span(context_of(each)).get_span_context()) for each in parents]


def begin_attempt(metadata: TaskMetadata, headers: TraceHeaders | None) -> Span:
    """The span of a handler's run, made current for the rest of this task: the handler's own spans
    nest inside it. The caller ends it."""
    topic = metadata.topic
    attributes = {
        **_messaging("process", topic),
        "messaging.message.id": metadata.guid,
        **_step_attributes(metadata.job_id, metadata),
        **(metadata.telemetry or {}),
    }
    links = _links([{"traceparent": each} for each in metadata.links or ()])
    span = _tracer.start_span(
        f"process {topic}", context_of(headers), SpanKind.CONSUMER, attributes, links
    )
    context.attach(trace.set_span_in_context(span))
    return span


def set_result(span: Span, code: int, failed: bool) -> None:
    span.set_attribute("mesh.code", code)
    if failed:
        # Error messages often quote payloads, which stay out of traces.
        span.set_attribute("error.type", str(code))
        span.set_status(StatusCode.ERROR)


def record_history(head: JobHead, graph: Graph, recorded: list[events.Event]) -> None:
    """Spans for the activities that no handler ran, for waits that are over, and for the job."""
    if not int(head.trace["traceparent"][-2:], 16) & TraceFlags.SAMPLED:
        return
    parent = context_of(head.trace)
    signals: list[TraceHeaders] = []
    for event in recorded:
        match event:
            case events.Signalled() if event.signal.trace:
                signals.append(event.signal.trace)
            case events.Started() if event.delayed_since is not None:
                _past(head, event, f"retry delay {event.activity}", event.delayed_since, parent, [])
            case events.Succeeded() | events.Failed() | events.Cancelled():
                if name := _name_of(graph, event):
                    _past(head, event, name, event.began or event.at, parent, signals)
                    signals = []
            case events.JobEnded():
                _whole_job(head, event, parent)


def _whole_job(head: JobHead, ending: events.JobEnded, parent: Context) -> None:
    """From the job's start, or from its latest retry or rewind, to its end."""
    began, error = head.restarted or head.created, ending.error
    attributes = {"mesh.job.id": head.id, "mesh.graph": head.topic, "mesh.status": ending.status}
    if error is not None and error.activity is not None:
        attributes["mesh.job.failed_activity"] = error.activity
    span = _tracer.start_span(
        f"job {head.topic}", parent, attributes=attributes, start_time=began * 1_000_000
    )
    set_result(span, error.code if error else 200, error is not None)
    span.end(max(began, ending.at) * 1_000_000)


def _name_of(graph: Graph, event: events.Result | events.Cancelled) -> str | None:
    activity = graph.activities.get(event.activity)
    if activity is None:
        return None
    is_whole = activity.each is not None and address.depth(event.address) == activity.place.depth
    # A worker traces its own attempts. The router adds those that no worker finished or began.
    is_traced = isinstance(event, events.Cancelled) or (event.span and event.telemetry is None)
    if activity.type == "worker" and is_traced and not is_whole:
        return None
    return f"{activity.type} {activity.id}"


def _past(
    head: JobHead,
    event: events.ActivityEvent,
    name: str,
    began: int,
    parent: Context,
    links: list[TraceHeaders],
) -> None:
    attributes = _step_attributes(head.id, event)
    if isinstance(event, events.Result):
        attributes |= event.telemetry or {}
        links = links + [{"traceparent": each} for each in event.links or ()]
    span = _tracer.start_span(
        name, parent, attributes=attributes, links=_links(links), start_time=began * 1_000_000
    )
    if isinstance(event, events.Result):
        set_result(span, event.code, isinstance(event, events.Failed))
    span.end(max(began, event.at) * 1_000_000)
