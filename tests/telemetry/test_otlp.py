import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from mesh.telemetry.otlp import encode, span_exporter
from mesh.telemetry.spans import context_of
from tests.support.collector import Collector

PARENT = {"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}
texts = st.text(max_size=300) | st.just("long" * 5000)
values = texts | st.integers(-(2**63), 2**63 - 1) | st.booleans() | st.floats(allow_nan=False)
spans = st.tuples(
    st.sampled_from(["mesh", "mesh", "shop"]),
    texts,
    st.sampled_from([None, PARENT, PARENT, {**PARENT, "tracestate": "a=b"}]),
    st.sampled_from(SpanKind),
    st.dictionaries(st.text(min_size=1), values, max_size=3),
    st.sampled_from([StatusCode.UNSET, StatusCode.UNSET, StatusCode.ERROR]),
)


def flat(request):
    return {
        span.span_id: (resource.resource, scope.scope, span)
        for resource in request.resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    }


def finished(wanted):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    for scope, name, parent, kind, attributes, status in wanted:
        span = provider.get_tracer(scope).start_span(name, context_of(parent), kind, attributes)
        span.set_status(status)
        span.end()
    return exporter.get_finished_spans()


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(spans, max_size=5))
def test_the_exporter_sends_what_the_sdk_would(wanted):
    made = finished(wanted)
    assert flat(ExportTraceServiceRequest.FromString(encode(made))) == flat(encode_spans(made))


@pytest.mark.parametrize(
    ("compression", "decompress"),
    [
        ("none", bytes),
        ("gzip", lambda body: zlib.decompress(body, 31)),
        ("deflate", zlib.decompress),
    ],
)
def test_each_batch_arrives_whole_and_compressed_as_asked(monkeypatch, compression, decompress):
    class Decompressing(Collector):
        def add_spans(self, body):
            super().add_spans(decompress(body))

    names = [f"span {number}" for number in range(6)]
    made = finished(
        (scope, name, PARENT, SpanKind.INTERNAL, {}, StatusCode.UNSET)
        for scope, name in zip(["mesh", "mesh", "shop"] * 2, names, strict=True)
    )
    with Decompressing() as collector:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", compression)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        exporter = span_exporter()
        assert [exporter.export(batch).name for batch in (made[:4], made[4:])] == ["SUCCESS"] * 2
        exporter.shutdown()
    assert sorted(span.name for span in collector.spans) == names
