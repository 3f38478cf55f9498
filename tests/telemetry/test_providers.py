"""In a process of its own, since OpenTelemetry lets a process set each provider only once."""

import subprocess
import sys

import pytest

PROGRAM = """
import time
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.trace import TracerProvider

def answers():
    from mesh.telemetry.metrics import is_measuring
    from mesh.telemetry.spans import is_tracing
    time.sleep(0.002)
    print(is_tracing(), is_measuring())

{before}
trace.set_tracer_provider({tracer}())
answers()
metrics.set_meter_provider({meter}())
answers()
"""


@pytest.mark.parametrize("before", ["", "answers()"])
@pytest.mark.parametrize(
    ("tracer", "meter"),
    [
        ("TracerProvider", "MeterProvider"),
        ("trace.NoOpTracerProvider", "metrics.NoOpMeterProvider"),
    ],
)
def test_a_provider_is_noticed_whether_set_before_or_after_mesh_is_imported(before, tracer, meter):
    program = PROGRAM.format(before=before, tracer=tracer, meter=meter)
    lines = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert lines == ["False False"] * bool(before) + ["True False", "True True"]
