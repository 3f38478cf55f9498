"""Wrong arguments and unusual moments in the client."""

import asyncio
import logging

import pytest

import mesh
from tests.index.shop import shop
from tests.support.flows import chain, flow, until


async def test_wrong_arguments_are_refused_by_name(app):
    await app.deploy(flow(app, chain("t")))
    job = await app.publish("t", id="A")
    for call, message in (
        (lambda: app.throttle("a b"), "cannot be throttled"),
        (lambda: app.call("a b"), "cannot be called"),
        (lambda: app.jobs.overview(bucket="soon"), "bucket: "),
        (lambda: job.interrupt(expire="soon"), "expire: "),
        (lambda: anext(app.subscribe("a")), "use a subscription as"),
        (lambda: app.serve(attribute_stores=["a"]).__aenter__(), "must be a map of names"),
    ):
        with pytest.raises(mesh.InvalidOption, match=message):
            await call()
    with pytest.raises(mesh.WrongState, match="no router has started it yet"):
        await job.rewind()
    assert repr(job) == "<mesh.Job 'A'>"


async def test_an_app_that_does_not_exist(app):
    with pytest.raises(mesh.UnknownApp, match="deploy its flow first"):
        await app.status()
    with pytest.raises(mesh.UnknownTopic, match="has no flow"):
        await app.signal("go")


async def test_a_message_that_is_no_event_is_skipped(app, caplog):
    await app.deploy(flow(app, chain("t", publishes="done")))
    async with app.serve(), app.subscribe("done") as events:
        await app.backend.transport.append(app.backend.layout.event("done"), b"not JSON")
        job = await app.publish("t")
        assert (await anext(events)).job_id == job.id
    assert [each.levelno for each in caplog.records if "no event" in each.msg] == [logging.WARNING]


async def test_a_result_that_no_router_brings_warns_once(monkeypatch, caplog):
    monkeypatch.setattr("mesh.client.waiting._FIRST_READ_SECONDS", 0.01)
    async with mesh.testing.connect("shop") as app:
        await app.deploy(flow(app, chain("t")))
        result = asyncio.create_task((await app.publish("t", id="A")).result())
        await until(lambda: caplog.messages)
        async with app.serve():
            assert await result == {}
    assert caplog.messages == ["job 'A' is waiting: a router to start it"]


def test_the_blocking_app_has_the_overview_and_refuses_calls_from_its_own_loop(mesh_app):
    workers = mesh.Workers()

    @workers.on("pay")
    async def pay():
        app.versions()

    app = mesh_app(shop("shop"), workers)
    with pytest.raises(mesh.JobFailed, match="a blocking call cannot be made"):
        app.request("order", id="A")
    app.jobs.rebuild()
    assert app.jobs.overview().statuses["failed"] == 1
    assert (repr(app), repr(app.job("A"))) == ("<mesh.sync.App shop>", "<mesh.sync.Job 'A'>")
    with app.subscribe("a") as events:
        pass
    assert list(events) == []


async def test_a_search_ignores_a_reservation_that_mesh_did_not_write():
    async with mesh.testing.connect("shop") as app:
        await app.deploy(flow(app, chain("t")))
        job = await app.publish("t")
        await app.backend.transport.append(app.backend.layout.reserve("t", "other"), b"not JSON")
        assert [each.id async for each in app.jobs()] == [job.id]


async def test_a_flow_that_names_an_unknown_attribute_store_is_warned_of(caplog):
    graph = chain("t", config={"attribute_stores": ["sales"]})
    async with mesh.testing.serve(flow("shop", graph)):
        assert "jobs name the attribute store 'sales', which is not configured" in caplog.messages


async def test_a_subclass_of_str_is_text(app):
    class Safe(str):
        pass

    await app.deploy(flow(app, chain("t", {"type": "hook", "sleep": "1h"})))
    async with app.serve():
        await app.publish(Safe("t"), id=Safe("A"))
        await app.job(Safe("A")).interrupt(reason=Safe("enough"))
        state = await app.job("A").state()
    assert (state.status, state.error.message) == ("interrupted", "enough")
