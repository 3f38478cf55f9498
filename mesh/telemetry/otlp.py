"""The commands' OTLP span exporter. It sends what the SDK's would, for a quarter of the CPU.

The SDK builds a protobuf object per attribute, which costs more than running a step does. Mesh's
own spans are plain and much alike, so they are written straight to bytes, mostly from a cache.
Serialised requests may be joined, so all other spans are left to the SDK.
"""

from collections.abc import Sequence
from functools import lru_cache
from struct import Struct
from typing import Any

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import StatusCode

# Span's fields 6 to 8 (kind, start, end), 15 (an empty status) and 16 (flags), each after its tag.
_FIXED = Struct("<BBBQBQ4sI")
_STATUS_THEN_FLAGS = b"\x7a\x00\x85\x01"
_FLAGS = {False: 0x100, True: 0x300}


def _varint(number: int) -> bytes:
    if number < 0x80:
        return bytes((number,))
    return bytes((number & 0x7F | 0x80,)) + _varint(number >> 7)


def _field(tag: bytes, body: bytes) -> bytes:
    size = len(body)
    return b"%b%c%b" % (tag, size, body) if size < 0x80 else tag + _varint(size) + body


@lru_cache(4096, typed=True)
def _attribute(key: str, value: str | int) -> bytes:
    if type(value) is str:
        body = _field(b"\x0a", value.encode())
    elif type(value) is int and 0 <= value < 2**63:
        body = b"\x18" + _varint(value)
    else:
        raise TypeError(key)
    return _field(b"\x4a", _field(b"\x0a", key.encode()) + _field(b"\x12", body))


def _plain(span: Any) -> bytes | None:
    """The span as an item of `ScopeSpans.spans`; None if it holds anything unusual."""
    context, parent, attributes = span._context, span._parent, span._attributes
    if span._events or span._links or attributes.dropped or context.trace_state:
        return None
    if span._status.status_code is not StatusCode.UNSET:
        return None
    try:
        pieces = list(map(_attribute, attributes._dict, attributes._dict.values()))
        pieces.append(_field(b"\x2a", span._name.encode()))
    except (TypeError, UnicodeError):
        return None
    pieces.append(
        b"\x0a\x10%b\x12\x08%b" % (context.trace_id.to_bytes(16), context.span_id.to_bytes(8))
    )
    if parent is not None:
        pieces.append(b"\x22\x08" + parent.span_id.to_bytes(8))
    flags = _FLAGS[parent is not None and parent.is_remote]
    times = (0x39, span._start_time, 0x41, span._end_time)
    pieces.append(_FIXED.pack(0x30, span._kind.value + 1, *times, _STATUS_THEN_FLAGS, flags))
    return _field(b"\x12", b"".join(pieces))


def encode(spans: Sequence[ReadableSpan]) -> bytes:
    own, others, sample = [], [], None
    for span in spans:
        scope = span.instrumentation_scope
        if scope is not None and scope.name == "mesh" and (plain := _plain(span)):
            own.append(plain)
            sample = span
        else:
            others.append(span)
    encoded: bytes = encode_spans(others).SerializeToString()
    if sample is None:
        return encoded
    # One provider has one resource, so the SDK's encoding of any one span gives the frame.
    request: ExportTraceServiceRequest = encode_spans([sample])
    scope_spans = request.resource_spans[0].scope_spans[0]
    scope_spans.ClearField("spans")
    scope_spans.MergeFromString(b"".join(own))
    return encoded + bytes(request.SerializeToString())


class Exporter(OTLPSpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        sent = self._client.export(encode(spans)).success
        return SpanExportResult.SUCCESS if sent else SpanExportResult.FAILURE
