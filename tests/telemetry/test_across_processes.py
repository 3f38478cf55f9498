import json
import os
import sys
from contextlib import ExitStack

import mesh
from benchmarks.work import running
from tests.support.collector import Collector
from tests.support.flows import chain, flow, until, until_waiting, worker

WORKERS = """
import mesh
from opentelemetry import trace

workers = mesh.Workers()

@workers.on("charge")
def charge(data, task):
    with trace.get_tracer("shop").start_as_current_span("call the bank"):
        if task.attempt == 1:
            raise mesh.TaskError(503, "busy")
"""


async def test_a_job_is_one_trace_through_a_retry_a_signal_and_a_kill(name, nats_url, tmp_path):
    (tmp_path / "workers.py").write_text(WORKERS)
    wait = {"type": "hook", "signal": {"topic": "open", "match": {"id": 1}}}
    graph = chain(
        "go", worker("charge", retry={"503": [1]}), wait, {"type": "await", "topic": "child"}
    )
    with Collector() as collector, ExitStack() as stack:

        def start(service, *arguments):
            variables = {"MESH_URL": nats_url, "MESH_APP": name, "OTEL_SERVICE_NAME": service}
            variables |= {
                "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
                "OTEL_BSP_SCHEDULE_DELAY": "50",
            }
            command = (sys.executable, "-m", "mesh", *arguments)
            return stack.enter_context(running(*command, cwd=tmp_path, env=os.environ | variables))

        async with mesh.connect(name, nats_url) as app:
            await app.deploy(flow(app, graph, chain("child", worker("charge", retry={"503": [1]}))))
            router = start("router", "serve")
            start("worker", "serve", "--no-router", "--workers", "workers.py")
            assert start("client", "publish", "go", "--id", "A-1").wait(60) == 0
            await until_waiting(app.job("A-1"), "signal open", 60)
            await until(lambda: any(span.name == "retry delay a0" for span in collector.spans))
            router.kill()
            assert (
                start("signaller", "signal", "open", "--data", json.dumps({"id": 1})).wait(60) == 0
            )
            start("second router", "serve")
            await app.job("A-1").result(timeout=90)
        stack.close()

    (signal,) = [span for span in collector.spans if span.service == "signaller"]
    spans = [span for span in collector.spans if span is not signal]
    assert len({span.trace for span in spans}) == 1
    assert [span.name for span in spans if span.parent not in {each.id for each in spans}] == [
        "send go"
    ]
    assert {span.service for span in spans} == {"client", "router", "worker", "second router"}
    names = [span.name for span in spans]
    assert [names.count(each) for each in ("process charge", "call the bank", "await a2")] == [
        4,
        4,
        1,
    ]
    assert [span.links for span in spans if span.name == "hook a1"] == [[signal.id]]

    assert collector.metrics.keys() >= {
        "mesh.jobs.started",
        "mesh.jobs.ended",
        "mesh.job.duration",
        "mesh.step.duration",
        "mesh.step.retries",
        "mesh.queue.wait",
        "mesh.queue.depth",
    }
    assert sum(point.count for point in collector.metrics["mesh.queue.wait"]) == 4
