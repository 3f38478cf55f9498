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

from mesh.telemetry.metrics import is_measuring
from mesh.telemetry.spans import is_tracing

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
    """Set up what is asked for, unless the workers' code has a provider, and flush at the end."""
    shutdowns = []
    is_disabled = _setting("OTEL_SDK_DISABLED").lower() == "true"
    for signal, has_provider, export in (
        ("TRACES", is_tracing, _export_traces),
        ("METRICS", is_measuring, _export_metrics),
    ):
        if not (is_disabled or has_provider()) and (names := _exporters(signal)):
            try:
                shutdowns.append(export(names))
            except Exception as error:
                # The SDK and its plugins raise what they like. No setting of theirs stops the work.
                logger.warning("%s are not exported: %s", signal.lower(), error)
    try:
        yield
    finally:
        # In threads, so that a collector that is away holds up the exit only briefly.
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
    if "otlp" in names and otlp("PROTOCOL") not in ("", _PROTOCOL):
        logger.warning(
            "%s are not exported: OTLP over %s is not installed. Set "
            "OTEL_EXPORTER_OTLP_PROTOCOL=%s, and use the collector's HTTP port (usually 4318)",
            signal.lower(),
            otlp("PROTOCOL"),
            _PROTOCOL,
        )
        names.remove("otlp")
    endpoint = otlp("ENDPOINT").lower()
    if "otlp" in names and endpoint and not endpoint.startswith(("http://", "https://")):
        logger.warning(
            "%s are not exported: OTEL_EXPORTER_OTLP_ENDPOINT, or the one for them, must begin "
            "with http:// or https://",
            signal.lower(),
        )
        names.remove("otlp")
    return names


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource

    is_named = SERVICE_NAME in OTELResourceDetector().detect().attributes
    return Resource.create({} if is_named else {SERVICE_NAME: "mesh"})


def _span_buffer_sizes() -> tuple[int, int]:
    """Of the queue and of a batch, which the SDK refuses to have larger than the queue."""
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

    from mesh.telemetry.otlp import Exporter

    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    queue, batch = _span_buffer_sizes()
    for name in names:
        exporter = Exporter() if name == "otlp" else ConsoleSpanExporter(out=sys.stderr)
        provider.add_span_processor(BatchSpanProcessor(exporter, queue, None, batch))
    trace.set_tracer_provider(provider)
    return provider.shutdown


def _export_metrics(names: set[str]) -> Callable[[], object]:
    from opentelemetry import metrics
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import (
        ConsoleMetricExporter,
        PeriodicExportingMetricReader,
    )

    readers = [
        PeriodicExportingMetricReader(
            OTLPMetricExporter() if name == "otlp" else ConsoleMetricExporter(out=sys.stderr)
        )
        for name in names
    ]
    provider = MeterProvider(readers, _resource(), shutdown_on_exit=False)
    metrics.set_meter_provider(provider)
    return provider.shutdown
