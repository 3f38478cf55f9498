"""The commands' OTLP span exporter. It sends what the SDK's would, for a quarter of the CPU.

The SDK builds a protobuf object per attribute, which costs more than running a step does. Mesh's
own spans are plain and much alike, so they are written straight to bytes, mostly from a cache.
The SDK encodes all other spans, and the two results are concatenated, which protobuf allows.
"""

import os
import zlib
from collections.abc import Sequence
from functools import lru_cache
from struct import Struct

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import StatusCode
from requests import PreparedRequest, Request, Session

# Span's fields 6 to 8 (kind, start, end), 15 (an empty status) and 16 (flags), each after its tag.
_FIXED = Struct("<BBBQBQ4sI")
_STATUS_THEN_FLAGS = b"\x7a\x00\x85\x01"
_FLAGS = {False: 0x100, True: 0x300}
_ZLIB_WBITS = {"gzip": 31, "deflate": 15}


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


@lru_cache(1024)
def _name(name: str) -> bytes:
    return _field(b"\x2a", name.encode())


def _plain(span: ReadableSpan) -> bytes | None:
    """The span as an item of `ScopeSpans.spans`; None if it holds anything unusual."""
    context, parent, attributes = span.context, span.parent, span.attributes
    if span.events or span.links or span.dropped_attributes or context.trace_state:
        return None
    if span.status.status_code is not StatusCode.UNSET:
        return None
    try:
        pieces = [_attribute(key, attributes[key]) for key in attributes]
        pieces.append(_name(span.name))
    except (TypeError, UnicodeError):
        return None
    pieces.append(
        b"\x0a\x10%b\x12\x08%b" % (context.trace_id.to_bytes(16), context.span_id.to_bytes(8))
    )
    if parent is not None:
        pieces.append(b"\x22\x08" + parent.span_id.to_bytes(8))
    flags = _FLAGS[parent is not None and parent.is_remote]
    times = (0x39, span.start_time, 0x41, span.end_time)
    pieces.append(_FIXED.pack(0x30, span.kind.value + 1, *times, _STATUS_THEN_FLAGS, flags))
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


class _ReplacingSession(Session):
    """Sends `body` in place of each request's own, compressed as that was."""

    body, has_replaced = b"", False

    def prepare_request(self, request: Request) -> PreparedRequest:
        prepared, body = super().prepare_request(request), self.body
        self.has_replaced = True
        if wbits := _ZLIB_WBITS.get(str(prepared.headers.get("Content-Encoding"))):
            body = zlib.compress(body, wbits=wbits)
        else:
            prepared.headers.pop("Content-Encoding", None)
        prepared.prepare_body(body, None)
        return prepared


class _Exporter(SpanExporter):
    """The SDK's exporter handles the settings and retries, but has no public way to take bytes.
    So it is given one span to send, and its HTTP session sends the whole batch instead."""

    def __init__(self) -> None:
        self._session = _ReplacingSession()
        self._sender: SpanExporter = OTLPSpanExporter(session=self._session)

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self._session.body = encode(spans)
        # Until the session is seen to be used, the SDK gets every span: a release might bypass it.
        return self._sender.export(spans[:1] if self._session.has_replaced else spans)

    def shutdown(self) -> None:
        self._sender.shutdown()


def span_exporter() -> SpanExporter:
    """The SDK's own if a credential provider is set, since that supplies the HTTP session."""
    names = [f"OTEL_PYTHON_EXPORTER_OTLP_HTTP_{own}CREDENTIAL_PROVIDER" for own in ("", "TRACES_")]
    return OTLPSpanExporter() if any(map(os.environ.get, names)) else _Exporter()
