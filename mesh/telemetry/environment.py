"""Checking the OTEL_* variables before OpenTelemetry reads them.

Its specification says to warn of a bad value and go on with the default. The Python packages raise
for many instead, some as they are imported. So this module must not import them.
"""

import math
import os
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import unquote

_MAX_NUMBER = 2**31 - 1
_HEADER = re.compile(r"""\s*[\w!#$%&'*+.^`|~-]+\s*=[^";\\]*""", re.ASCII)


class _Rule(NamedTuple):
    wanted: str
    accepts: Callable[[str], bool]
    """Raising `ValueError` counts as false."""


def _whole(least: int) -> _Rule:
    wanted = f"a whole number from {least} to {_MAX_NUMBER}"
    return _Rule(wanted, lambda text: least <= int(text) <= _MAX_NUMBER)


def _one_of(*names: str) -> _Rule:
    return _Rule(f"one of {', '.join(names)}", names.__contains__)


def _plugins(group: str) -> set[str]:
    from importlib.metadata import entry_points

    return entry_points(group=f"opentelemetry_{group}").names


def _installed(group: str) -> _Rule:
    wanted = f"the name of an installed {group.replace('_', ' ')}"
    return _Rule(wanted, lambda text: text in _plugins(group))


def _are_propagators(text: str) -> bool:
    names = {name.strip() for name in text.split(",") if name.strip().lower() != "none"}
    return names <= _plugins("propagator")


_TIME = _Rule(f"a number above 0, up to {_MAX_NUMBER}", lambda text: 0 < float(text) <= _MAX_NUMBER)
_INTERVAL = _Rule(_TIME.wanted, lambda text: float(text) == math.inf or _TIME.accepts(text))
_TEXT = _Rule("UTF-8 text", lambda text: bool(text.encode()))
_LIMITS = (
    "ATTRIBUTE_COUNT",
    "ATTRIBUTE_VALUE_LENGTH",
    "EVENT_ATTRIBUTE_COUNT",
    "LINK_ATTRIBUTE_COUNT",
    "SPAN_ATTRIBUTE_COUNT",
    "SPAN_ATTRIBUTE_VALUE_LENGTH",
    "SPAN_EVENT_COUNT",
    "SPAN_LINK_COUNT",
)
RULES = {
    "OTEL_BSP_MAX_QUEUE_SIZE": _whole(1),
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": _whole(1),
    "OTEL_BSP_SCHEDULE_DELAY": _whole(0),
    "OTEL_BSP_EXPORT_TIMEOUT": _whole(1),
    "OTEL_METRIC_EXPORT_INTERVAL": _INTERVAL,
    "OTEL_METRIC_EXPORT_TIMEOUT": _TIME,
    "OTEL_METRICS_EXEMPLAR_FILTER": _one_of("trace_based", "always_on", "always_off"),
    "OTEL_PROPAGATORS": _Rule("names of installed propagators", _are_propagators),
    "OTEL_PYTHON_CONTEXT": _installed("context"),
    "OTEL_PYTHON_METER_PROVIDER": _installed("meter_provider"),
    "OTEL_PYTHON_TRACER_PROVIDER": _installed("tracer_provider"),
    "OTEL_RESOURCE_ATTRIBUTES": _TEXT,
    "OTEL_SERVICE_NAME": _TEXT,
    **{f"OTEL_EXPORTER_OTLP_{signal}TIMEOUT": _TIME for signal in ("", "TRACES_", "METRICS_")},
    **{f"OTEL_{limit}_LIMIT": _whole(0) for limit in _LIMITS},
}


def drop_bad_variables() -> list[str]:
    """Unset the OTEL_* variables that are blank or unusable. Gives the warnings to show."""
    warnings = []
    for name, text in list(os.environ.items()):
        if not name.startswith("OTEL_"):
            continue
        if not text.strip():
            del os.environ[name]
        elif name in RULES and not _accepts(RULES[name], text):
            del os.environ[name]
            warnings.append(f"{name}={text[:100]} is ignored: it must be {RULES[name].wanted}")
        elif name.startswith("OTEL_EXPORTER_OTLP_") and name.endswith("_HEADERS"):
            # The SDK would skip a bad header too, but log it with the secret that it holds.
            headers = [each for each in text.split(",") if each.strip()]
            os.environ[name] = ",".join(filter(_is_header, headers))
            warnings += [
                f"header {number} of {name} is ignored: it must be name=value, percent-encoded"
                for number, header in enumerate(headers, 1)
                if not _is_header(header)
            ]
    return warnings


def _is_header(text: str) -> bool:
    decoded = unquote(text).strip()
    return bool(_HEADER.fullmatch(text)) and decoded.isascii() and decoded.isprintable()


def _accepts(rule: _Rule, text: str) -> bool:
    try:
        return rule.accepts(text)
    except ValueError:
        return False
