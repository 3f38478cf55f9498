import asyncio
from contextlib import AsyncExitStack

import pytest
from pydantic import BaseModel

import mesh
from tests.support.flows import chain, flow, worker
from tests.workers.support import deploy_step, workers_of


def stamped(app, version, stamp=None):
    step = {"type": "hook", "job": {"maps": {"stamp": stamp or version}}}
    return flow(app, chain("go", step), version=version)


async def test_versions_are_immutable_text(app):
    assert await app.versions() == []
    await app.deploy(stamped(app, "1.1"))
    await app.deploy(stamped(app, "1.10"), activate=False)
    await app.deploy(stamped(app, "1.1"))
    assert await app.versions() == ["1.1", "1.10"]
    with pytest.raises(mesh.VersionConflict, match=r"version 1\.1 .* other content"):
        await app.deploy(stamped(app, "1.1", "changed"))
    early = await app.publish("go")
    await app.activate("1.10")
    async with app.serve():
        assert await app.request("go", timeout=30) == {"stamp": "1.10"}
        assert await early.result(30) == {"stamp": "1.1"}
    with pytest.raises(mesh.UnknownVersion, match=r"no version 2; deployed: 1\.1, 1\.10"):
        await app.activate("2")
    with pytest.raises(mesh.InvalidOption, match="version must be text"):
        await app.activate(1.10)
    with pytest.raises(mesh.FlowError, match="for the app other"):
        await app.deploy(stamped("other", "1"))


async def test_a_job_has_a_state_before_any_router_runs(app):
    class Order(BaseModel):
        cents: int

    await deploy_step(app)
    job = await app.publish("go", Order(cents=5), id="A 1.*")
    state = await job.state()
    assert (state.id, state.status, state.version) == ("A 1.*", "running", "1")
    assert state.input == {"cents": 5} and "router" in state.waiting[0]
    async with app.serve(workers_of(lambda data: data)):
        assert await job.result(30) == {"work": {"cents": 5}}


async def test_one_of_ten_clients_gets_an_id(app, connect):
    await deploy_step(app)
    async with AsyncExitStack() as stack, app.serve(workers_of(lambda data: data)):
        clients = [await stack.enter_async_context(connect()) for _ in range(10)]
        outcomes = await asyncio.gather(
            *(client.publish("go", {"n": n}, id="one") for n, client in enumerate(clients)),
            return_exceptions=True,
        )
        [winner] = [n for n, each in enumerate(outcomes) if isinstance(each, mesh.Job)]
        del outcomes[winner]
        for error in outcomes:
            assert str(error) == "Duplicate job: one"
            assert await error.job.result(30) == {"work": {"n": winner}}


async def test_a_bad_start_names_its_cause(app):
    with pytest.raises(mesh.UnknownTopic, match="deploy one first"):
        await app.publish("order.place")
    schema = {"type": "object", "properties": {"cents": {"type": "integer"}}}
    await app.deploy(flow(app, chain("order.place", input={"schema": schema})))
    with pytest.raises(mesh.UnknownTopic, match=r"order\.plac\b.*order\.place"):
        await app.publish("order.plac")
    for data, text in [({"cents": "5"}, "cents"), ([1], "not a list"), ({"at": {1}}, "set.* at")]:
        with pytest.raises(mesh.InvalidData, match=text):
            await app.publish("order.place", data, id="never")
    with pytest.raises(mesh.UnknownJob, match="never"):
        await app.job("never").state()
    with pytest.raises(mesh.UnknownTopic, match="nothing"):
        await app.signal("nothing")


async def test_a_failed_job_raises_its_error(app):
    def refuse():
        raise mesh.TaskError(402, "declined")

    await deploy_step(app)
    async with app.serve(workers_of(refuse)):
        with pytest.raises(mesh.JobFailed, match="job A failed with code 402: declined") as failure:
            await app.request("go", id="A", timeout=30)
    error = failure.value
    assert (error.status, error.code, error.message) == ("failed", 402, "declined")


async def test_a_timeout_names_the_topic_that_nobody_serves_and_leaves_the_job(app):
    await app.deploy(flow(app, chain("go", worker("card.charge"))))
    async with app.serve():
        with pytest.raises(mesh.Timeout, match=r"job A gave no result in 1 s.*charge.*no worker"):
            await app.request("go", id="A", timeout=1)
        async with app.serve(workers_of(lambda data: {}, "card.charge"), router=False):
            assert await app.job("A").result(30) == {"card.charge": {}}


async def test_serving_and_subscribing_may_come_before_the_deploy(app, connect):
    async with app.subscribe("done") as events, app.serve(workers_of(lambda: {"n": 1})):
        async with connect() as other:
            graph = chain("go", worker("work"), publishes="done", priority="low")
            await other.deploy(flow(app, graph))
            await other.publish("go")
        assert (await anext(events)).data == {"work": {"n": 1}}
