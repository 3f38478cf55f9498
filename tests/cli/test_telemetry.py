import re

import pytest

from tests.support.collector import Collector
from tests.support.flows import chain, worker
from tests.support.servers import Server

RUN = ("run", "flow.json", "--workers", "workers.py", "--id", "j")


class Recorder(Collector):
    raw = b""

    def add_spans(self, body):
        self.raw += body
        super().add_spans(body)


@pytest.fixture
def collector(project):
    project.write_flow(chain("t", worker("a")))
    project.write_workers('workers.on("a")(lambda: logging.info("working"))')
    with Recorder() as running:
        project.environment |= {"OTEL_EXPORTER_OTLP_ENDPOINT": running.url, "no_proxy": "127.0.0.1"}
        yield running


def test_traces_and_metrics_are_flushed_at_exit_and_logs_name_the_trace(project, collector):
    logged = re.search(r"INFO root job=j trace=(\w{32}): working", project.mesh(*RUN).err)
    assert len(collector.spans) >= 2
    assert {(span.trace, span.service) for span in collector.spans} == {(logged[1], "mesh")}
    assert "mesh.jobs.ended" in collector.metrics


def test_one_signal_can_be_turned_off_and_the_service_named(project, collector):
    project.mesh(*RUN, env={"OTEL_METRICS_EXPORTER": "none", "OTEL_SERVICE_NAME": "billing"})
    assert {span.service for span in collector.spans} == {"billing"}
    assert not collector.metrics


def test_the_sdk_can_be_disabled(project, collector):
    project.mesh(*RUN, env={"OTEL_SDK_DISABLED": "true"})
    assert (collector.spans, collector.metrics) == ([], {})


def test_grpc_is_declined_by_name(project, collector):
    ran = project.mesh(*RUN, env={"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"})
    assert "traces are not exported: OTLP over grpc is not installed" in ran.err
    assert (collector.spans, collector.metrics) == ([], {})


@pytest.mark.parametrize("place", ["argument", "variable"])
def test_no_secret_of_a_login_reaches_a_span(project, collector, tmp_path, place):
    # Even a handler that puts the login into its error must not get it exported.
    project.write_workers("""
        import sys

        @workers.on("a")
        def fail():
            raise RuntimeError(f"{sys.argv} {os.environ.get('MESH_PASSWORD')}")
    """)
    config = "authorization { user: ada, password: hunter2 }"
    with Server(tmp_path / "locked", config=config) as server:
        if place == "argument":
            ran = project.mesh(*RUN, "--url", server.url.replace("//", "//ada:hunter2@"), status=1)
        else:
            login = {"MESH_URL": server.url, "MESH_USER": "ada", "MESH_PASSWORD": "hunter2"}
            ran = project.mesh(*RUN, env=login, status=1)
    assert "RuntimeError" in ran.err
    assert {"send t", "process a"} <= {span.name for span in collector.spans}
    assert b"hunter2" not in collector.raw
