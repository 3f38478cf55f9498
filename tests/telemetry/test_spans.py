import pytest
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode

import mesh
from mesh.telemetry.spans import context_of
from tests.support.flows import chain, flow, until, until_waiting, worker

both_paths = pytest.mark.parametrize("shortcut", [True, False], ids=["shortcut", "queued"])
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
WAIT = {"type": "hook", "signal": {"topic": "open", "match": {"id": 1}}}
JOIN = """
subscribes: go
activities:
  start: {type: trigger}
  left: {type: worker, topic: step}
  right: {type: worker, topic: step}
  both: {type: %s}
transitions:
  start: [{to: left}, {to: right}]
  left: [{to: both}]
  right: [{to: both}]
"""


@pytest.fixture
def workers():
    workers = mesh.Workers()
    workers.seen = []

    @workers.on("step")
    async def step(data, task):
        workers.seen.append(task.envelope.metadata)
        trace.get_tracer("user").start_span("own").end()
        if data.get("flaky") and task.attempt == 1:
            raise mesh.TaskError(503, f"busy with {data}")

    @workers.on("plain")
    def plain(data):
        trace.get_tracer("user").start_span("in a thread").end()

    return workers


def named(exporter, name):
    return [span for span in exporter.get_finished_spans() if span.name == name]


def assert_one_whole_trace(spans):
    assert len({span.context.trace_id for span in spans}) == 1
    ids = {span.context.span_id for span in spans}
    assert [span.parent.span_id in ids for span in spans if span.parent].count(False) == 0
    assert sum(span.parent is None for span in spans) == 1


@both_paths
async def test_each_attempt_is_a_span_in_the_callers_trace(app, workers, tracing, shortcut):
    child = {"type": "await", "topic": "child"}
    graph = chain("go", worker("step", retry={"503": [1]}), child)
    await app.deploy(flow(app, graph, chain("child", worker("plain"))))
    async with app.serve(workers, router=shortcut), app.serve(router=not shortcut):
        with trace.get_tracer("user").start_as_current_span("caller"):
            await app.request("go", {"flaky": True, "card": "visa-4242"}, id="A-1", timeout=30)
    spans = tracing.get_finished_spans()
    assert_one_whole_trace(spans)

    first, second = named(tracing, "process step")
    assert [span.status.status_code for span in (first, second)] == [
        StatusCode.ERROR,
        StatusCode.UNSET,
    ]
    assert second.kind == SpanKind.CONSUMER
    assert dict(second.attributes) == {
        "messaging.system": "nats",
        "messaging.operation.type": "process",
        "messaging.operation.name": "process",
        "messaging.destination.name": "step",
        "messaging.message.id": workers.seen[1].guid,
        "mesh.job.id": "A-1",
        "mesh.activity.id": "a0",
        "mesh.activity.address": ",0,0",
        "mesh.activity.try": 1,
        "mesh.code": 200,
    }
    assert (workers.seen[0].trc, workers.seen[0].spn) == (
        f"{first.context.trace_id:032x}",
        f"{first.parent.span_id:016x}",
    )
    assert [span.parent for span in named(tracing, "own")] == [first.context, second.context]
    assert named(tracing, "in a thread")[0].parent == named(tracing, "process plain")[0].context
    routers = sorted(
        span.name
        for span in spans
        if span.kind == SpanKind.INTERNAL and "mesh.job.id" in span.attributes
    )
    assert routers == ["await a1", "job child", "job go", "retry delay a0", *["trigger start"] * 2]
    assert "visa-4242" not in "".join(span.to_json() for span in spans)


async def test_a_wait_is_recorded_afterwards_with_its_real_times_and_its_signal(name, tracing):
    async with mesh.testing.connect(name, skip_time=False) as app, app.serve():
        await app.deploy(flow(app, chain("go", WAIT)))
        job = await app.publish("go")
        await until_waiting(job, "signal open")
        await app.clock.advance("2d")
        assert not named(tracing, "hook a0")
        await app.signal("open", {"id": 1})
        await job.result(timeout=30)
    (wait,), (signal,) = named(tracing, "hook a0"), named(tracing, "send open")
    assert round((wait.end_time - wait.start_time) / 1e9 / 3600) == 48
    assert [link.context.span_id for link in wait.links] == [signal.context.span_id]


@both_paths
@pytest.mark.parametrize("join", ["hook", "worker, topic: plain"])
async def test_a_join_links_to_its_branches(app, workers, tracing, shortcut, join):
    await app.deploy(flow(app, JOIN % join))
    async with app.serve(workers, router=shortcut), app.serve(router=not shortcut):
        await app.request("go", timeout=30)
    (both,) = named(tracing, "hook both") + named(tracing, "process plain")
    branches = {span.context.span_id for span in named(tracing, "process step")}
    assert {link.context.span_id for link in both.links} == branches


@both_paths
async def test_telemetry_adds_attributes(app, workers, tracing, shortcut):
    telemetry = {"order": "{{ input.order }}", "absent": "{{ input.nothing }}"}
    steps = worker("step", telemetry=telemetry), {"type": "hook", "telemetry": telemetry}
    await app.deploy(flow(app, chain("go", *steps)))
    async with app.serve(workers, router=shortcut), app.serve(router=not shortcut):
        await app.request("go", {"order": 7}, timeout=30)
    for (span,) in (named(tracing, "process step"), named(tracing, "hook a1")):
        assert span.attributes["order"] == 7
        assert "absent" not in span.attributes


async def test_telemetry_that_reads_the_reply_is_kept_too(app, workers, tracing):
    workers.on("price")(lambda: {"cents": 990})
    await app.deploy(
        flow(app, chain("go", worker("price", telemetry={"cents": "{{ output.cents }}"})))
    )
    async with app.serve(workers):
        await app.request("go", timeout=30)
    assert [
        span.attributes["cents"]
        for span in tracing.get_finished_spans()
        if "cents" in span.attributes
    ] == [990]


@both_paths
@pytest.mark.parametrize("sampled", [True, False])
async def test_the_callers_decision_and_tracestate_are_kept(
    app, workers, tracing, shortcut, sampled
):
    await app.deploy(flow(app, chain("go", worker("step"), {"type": "hook"})))
    caller = {"traceparent": f"00-{TRACE}-{PARENT}-0{int(sampled)}", "tracestate": "shop=gold"}
    async with app.serve(workers, router=shortcut), app.serve(router=not shortcut):
        with trace.use_span(trace.get_current_span(context_of(caller))):
            await app.request("go", timeout=30)
    spans = tracing.get_finished_spans()
    assert workers.seen[0].trc == TRACE
    assert len(spans) == (6 if sampled else 0)
    assert all(span.context.trace_state["shop"] == "gold" for span in spans)


@pytest.mark.parametrize(
    "headers", [{"traceparent": f"00-{TRACE}-{PARENT}-01"}, {"traceparent": "nonsense"}, {}]
)
async def test_a_start_from_outside_continues_its_trace_or_begins_one(
    app, workers, tracing, headers
):
    await app.deploy(flow(app, chain("go", worker("step"))))
    async with app.serve(workers):
        await app.backend.transport.append(f"mesh.{app.name}.start.go", b"{}", headers)
        await until(lambda: named(tracing, "process step"))
    (root,), (step,) = named(tracing, "send go"), named(tracing, "process step")
    assert step.parent.span_id == root.context.span_id
    assert (f"{root.context.trace_id:032x}" == TRACE) == (TRACE in str(headers))


async def test_an_attempt_that_no_worker_took_has_a_span_too(app, tracing):
    await app.deploy(flow(app, chain("go", worker("nobody", queue_timeout="50ms"))))
    async with app.serve():
        with pytest.raises(mesh.JobFailed):
            await app.request("go", timeout=30)
    assert named(tracing, "worker a0")[0].attributes["mesh.code"] == 408


async def test_a_span_says_how_long_each_generation_of_a_job_took_and_that_it_failed(
    app, workers, tracing
):
    await app.deploy(flow(app, chain("go", {"type": "hook", "sleep": "20ms"}, worker("step"))))
    async with app.serve(workers):
        job = await app.publish("go", {"flaky": True}, id="A-1")
        for _ in range(2):
            with pytest.raises(mesh.JobFailed):
                await job.result(timeout=30)
            state = await job.state()
            if not state.generation:
                await job.retry()
        await app.request("go", id="A-2", timeout=30)
    failed, retried, completed = named(tracing, "job go")
    assert failed.start_time // 10**6 == round(state.created.timestamp() * 1000)
    assert failed.end_time - failed.start_time >= 20 * 10**6
    assert retried.start_time >= failed.end_time
    assert (failed.status.status_code, completed.status.status_code) == (
        StatusCode.ERROR,
        StatusCode.UNSET,
    )
    assert dict(failed.attributes) == {
        "mesh.job.id": "A-1",
        "mesh.graph": "go",
        "mesh.status": "failed",
        "mesh.job.failed_activity": "a1",
        "mesh.code": 503,
        "error.type": "503",
    }


async def test_a_job_from_a_client_that_does_not_trace_is_traced_by_its_router(
    app, workers, request
):
    await app.deploy(flow(app, chain("go", worker("step"))))
    job = await app.publish("go")
    tracing = request.getfixturevalue("tracing")
    async with app.serve(workers):
        await job.result(timeout=30)
    assert named(tracing, "own")
    assert_one_whole_trace(tracing.get_finished_spans())
    assert (await job.state()).trace_id == f"{named(tracing, 'own')[0].context.trace_id:032x}"
