import re
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.flows import chain, worker

RUN = ("run", "flow.json", "--workers", "workers.py", "--id", "j")


@pytest.fixture
def received(project):
    """What a collector was sent, by path."""
    bodies = defaultdict(bytes)

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies[self.path] += self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    project.write_flow(chain("t", worker("a")))
    project.write_workers('workers.on("a")(lambda: logging.info("working"))')
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        project.environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": endpoint, "no_proxy": "127.0.0.1"}
        yield bodies
        server.shutdown()


def test_traces_and_metrics_are_flushed_at_exit_and_logs_name_the_trace(project, received):
    logged = re.search(r"INFO root job=j trace=(\w{32}): working", project.mesh(*RUN).err)
    traces = ExportTraceServiceRequest.FromString(received["/v1/traces"]).resource_spans
    spans = [span for each in traces for scope in each.scope_spans for span in scope.spans]
    assert len(spans) >= 2
    assert {span.trace_id.hex() for span in spans} == {logged[1]}
    resource = {each.key: each.value.string_value for each in traces[0].resource.attributes}
    assert resource["service.name"] == "mesh"
    (metrics, *_) = ExportMetricsServiceRequest.FromString(received["/v1/metrics"]).resource_metrics
    assert "mesh.jobs.ended" in {m.name for scope in metrics.scope_metrics for m in scope.metrics}


def test_one_signal_can_be_turned_off_and_the_service_named(project, received):
    project.mesh(*RUN, env={"OTEL_METRICS_EXPORTER": "none", "OTEL_SERVICE_NAME": "billing"})
    assert list(received) == ["/v1/traces"]
    assert b"billing" in received["/v1/traces"]


def test_the_sdk_can_be_disabled(project, received):
    project.mesh(*RUN, env={"OTEL_SDK_DISABLED": "true"})
    assert not received


def test_grpc_is_declined_by_name(project, received):
    ran = project.mesh(*RUN, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})
    assert "traces are not exported: OTLP over grpc is not installed" in ran.err
    assert not received
