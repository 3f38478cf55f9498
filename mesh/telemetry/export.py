"""Exporting traces and metrics from the commands, as the standard OTEL_* variables ask.

A program that embeds mesh sets up the SDK itself; mesh only ever uses the API.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mesh.telemetry import metrics, spans

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

logger = logging.getLogger("mesh")

_FLUSH_SECONDS = 5.0
_QUEUED_SPANS = 32_768
"""The SDK's default holds a third of a second of a busy router's spans, and drops the rest."""
_SPANS_PER_EXPORT = 2048
_PROTOCOL = "http/protobuf"


@contextmanager
def exporting() -> Iterator[None]:
    """Set up each provider that is asked for and not already set, and flush them at the end."""
    shutdowns = []
    is_disabled = _setting("OTEL_SDK_DISABLED").lower() == "true"
    for signal, has_provider, export in (
        ("TRACES", spans.provider.is_set, _export_traces),
        ("METRICS", metrics.provider.is_set, _export_metrics),
    ):
        if not (is_disabled or has_provider()) and (names := _exporters(signal)):
            try:
                shutdowns.append(export(names))
            except Exception as error:
                # The SDK and its plugins may raise anything, and the command must still run.
                logger.warning("%s are not exported: %s", signal.lower(), error)
    try:
        yield
    finally:
        # In threads, so that an unreachable collector delays the exit only briefly.
        threads = [threading.Thread(target=each, daemon=True) for each in shutdowns]
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if any(thread.is_alive() for thread in threads):
            logger.warning("the collector did not take the last traces or metrics in time")


def _setting(*names: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), "")


def _exporters(signal: str) -> set[str]:
    def otlp(key: str) -> str:
        return _setting(f"OTEL_EXPORTER_OTLP_{signal}_{key}", f"OTEL_EXPORTER_OTLP_{key}")

    variable = f"OTEL_{signal}_EXPORTER"
    asked = _setting(variable).lower() or ("otlp" if otlp("ENDPOINT") else "none")
    names = {name.strip() for name in asked.split(",")} - {"none", ""}
    for name in sorted(names - {"otlp", "console"}):
        logger.warning("%s=%s is ignored: mesh has otlp, console and none", variable, name)
        names.remove(name)
    if "otlp" in names and (problem := _otlp_problem(otlp("PROTOCOL"), otlp("ENDPOINT"))):
        logger.warning("%s are not exported: %s", signal.lower(), problem)
        names.remove("otlp")
    return names


def _otlp_problem(protocol: str, endpoint: str) -> str | None:
    if protocol not in ("", _PROTOCOL):
        advice = f"Set OTEL_EXPORTER_OTLP_PROTOCOL={_PROTOCOL}, and use the collector's HTTP port"
        return f"OTLP over {protocol} is not installed. {advice} (usually 4318)"
    if not endpoint or endpoint.lower().startswith(("http://", "https://")):
        return None
    return "OTEL_EXPORTER_OTLP_ENDPOINT, or the one for them, must begin with http:// or https://"


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource

    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    return Resource.create({} if is_named else {SERVICE_NAME: "mesh"})


def _span_buffer_sizes() -> tuple[int, int]:
    """The sizes of the span queue and of a batch. The SDK refuses a batch over the queue's size."""
    batch = int(_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or 0)
    queue = int(_setting("OTEL_BSP_MAX_QUEUE_SIZE") or max(_QUEUED_SPANS, batch))
    if batch > queue:
        logger.warning("OTEL_BSP_MAX_EXPORT_BATCH_SIZE is cut to the queue's size, %d", queue)
    # An export begins when a batch is full, and the rest of the queue takes what comes meanwhile.
    return queue, min(batch, queue) or min(_SPANS_PER_EXPORT, max(queue // 4, 1))


def _export_traces(names: set[str]) -> Callable[[], object]:
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

    from mesh.telemetry.otlp import span_exporter

    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    queue, batch = _span_buffer_sizes()
    for name in names:
        exporter = span_exporter() if name == "otlp" else ConsoleSpanExporter(out=sys.stderr)
        provider.add_span_processor(BatchSpanProcessor(exporter, queue, None, batch))
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _export_metrics(names: set[str]) -> Callable[[], object]:
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics import MeterProvider, export

    console = export.ConsoleMetricExporter(out=sys.stderr)
    exporters = [OTLPMetricExporter() if name == "otlp" else console for name in names]
    readers = [export.PeriodicExportingMetricReader(each) for each in exporters]
    provider = MeterProvider(readers, _resource(), shutdown_on_exit=False)
    set_meter_provider(provider)
    return provider.shutdown
