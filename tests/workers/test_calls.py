import asyncio
import json

import pytest

import mesh
from tests.support.flows import until
from tests.workers.support import Gate, deploy_step, workers_of


async def test_a_call_needs_no_flow_and_leaves_no_job(app):
    async with app.serve(workers_of(lambda data, task: {**data, "job": task.job_id})) as service:
        assert await app.call("work", {"n": 1}) == {"n": 1, "job": None}
        counts = service.describe()["counts"]
    assert (counts["calls"], counts["records"]) == (1, 0)


async def test_a_call_sees_the_state_of_its_job(app):
    await deploy_step(app)
    job = await app.publish("go", {"n": 1})
    peek = workers_of(lambda task: {"status": task.job.status, **task.job.input}, "peek")
    async with app.serve(peek):
        assert await app.call("peek", job=job) == {"status": "running", "n": 1}
        with pytest.raises(mesh.UnknownJob, match="nobody"):
            await app.call("peek", job="nobody")


async def test_the_errors_of_a_call(app):
    def refuse():
        raise mesh.TaskError(402, "declined")

    gate = Gate()
    workers = workers_of(gate)
    workers.on("refuse")(refuse)
    workers.on("large")(lambda: {"text": "x" * 300_000})
    async with app.serve(workers):
        with pytest.raises(mesh.TaskError, match="402: declined"):
            await app.call("refuse")
        with pytest.raises(mesh.NoWorker, match="absent has no worker"):
            await app.call("absent")
        with pytest.raises(mesh.TaskError, match="too much for a call"):
            await app.call("large")
        with pytest.raises(mesh.InvalidData, match="use a job"):
            await app.call("work", {"text": "x" * 300_000})
        with pytest.raises(mesh.Timeout, match="work gave no answer"):
            await app.call("work", timeout=0.3)
        await until(lambda: gate.cancelled == len(gate.tasks))


async def test_a_call_that_finds_no_room_fails_without_waiting_for_its_timeout(app):
    gate = Gate()
    async with app.serve(workers_of(gate), max_concurrent_tasks=2) as service:
        held = asyncio.gather(app.call("work"), app.call("work"))
        await until(lambda: gate.running == 2)
        with pytest.raises(mesh.NoWorker, match="every worker is busy"):
            await app.call("work", timeout=3600)
        assert service.describe()["counts"]["declined_calls"] > 0
        gate.open.set()
        assert await held == [{}, {}]


async def test_a_call_that_outlasts_the_drain_is_told_so(app):
    gate = Gate()
    async with app.serve(workers_of(gate), drain_timeout=0):
        call = asyncio.create_task(app.call("work", timeout=3600))
        await until(lambda: gate.running)
    with pytest.raises(mesh.TaskError, match=r"503.*stopped during the call"):
        await call


async def test_a_call_with_a_malformed_body_is_refused(app):
    async with app.serve(workers_of(Gate())):
        reply = await app.backend.transport.ask(app.backend.layout.call("work"), b"[1]", 30)
    assert json.loads(reply)["code"] == 422
