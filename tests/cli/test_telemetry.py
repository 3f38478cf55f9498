import re

import pytest
from opentelemetry import environment_variables
from opentelemetry.sdk import environment_variables as sdk_variables

from mesh.telemetry.environment import RULES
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


@pytest.mark.parametrize(
    "small",
    [
        {"OTEL_BSP_MAX_QUEUE_SIZE": "100", "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "1"},
        {"OTEL_BSP_MAX_QUEUE_SIZE": "100", "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "512"},
        {"OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "100000", "OTEL_BSP_SCHEDULE_DELAY": ""},
    ],
)
def test_any_sizes_of_queue_and_batch_export(project, collector, small):
    ran = project.mesh(*RUN, env=small)
    assert {"send t", "process a"} <= {span.name for span in collector.spans}
    assert "Traceback" not in ran.err
    assert ran.err.count("WARNING") <= 1


@pytest.mark.parametrize("value", ["many", "-1", "nan", "9" * 30])
def test_bad_values_are_named_and_the_defaults_used(project, collector, value):
    names = set(RULES) - {"OTEL_SERVICE_NAME", "OTEL_RESOURCE_ATTRIBUTES"}
    ran = project.mesh(*RUN, env=dict.fromkeys(names, value))
    assert set(re.findall(rf"(\w+)={value} is ignored: it must be", ran.err)) == names
    assert "Traceback" not in ran.err
    assert collector.spans
    assert collector.metrics


def test_no_variable_that_the_sdk_knows_stops_a_command(project, collector):
    modules = (environment_variables, sdk_variables)
    known = {name for module in modules for name in vars(module) if name.startswith("OTEL_")}
    names = {name for name in known if not name.endswith(("ENDPOINT", "PROTOCOL", "S_EXPORTER"))}
    ran = project.mesh(*RUN, env=dict.fromkeys(names, "wrong"))
    assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    "wrong",
    [
        {"OTEL_EXPORTER_OTLP_ENDPOINT": "collector"},
        {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "absent"},
    ],
)
def test_the_job_runs_when_nothing_can_be_exported(project, collector, wrong):
    ran = project.mesh(*RUN, env=wrong)
    assert "traces are not exported" in ran.err
    assert "Traceback" not in ran.err


def test_a_bad_header_is_skipped_and_not_shown(project, collector):
    headers = "team=a b,Authorization: Bearer hunter2,key=hunter2%0Ax"
    ran = project.mesh(*RUN, env={"OTEL_EXPORTER_OTLP_HEADERS": headers})
    assert re.findall(r"header (\d) of OTEL_EXPORTER_OTLP_HEADERS", ran.err) == ["2", "3"]
    assert "hunter2" not in ran.err
    assert collector.spans
