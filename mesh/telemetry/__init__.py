"""Spans and metrics, through the host's OpenTelemetry providers."""
