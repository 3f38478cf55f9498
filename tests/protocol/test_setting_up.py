"""Deploys take turns, and one that stops halfway holds up no other for good."""

import asyncio
from functools import partial

import pytest

import mesh
from mesh.core.format.job import JobHead
from mesh.store import setup_lock
from mesh.store.journals import last_record
from tests.support.flows import chain, flow, until, worker


def version(app, number):
    return flow(app, chain("run", worker("shared"), worker(f"own{number}")), version=str(number))


def stall_at(app, consumer, monkeypatch, then=None):
    """Gives the events `reached` and `go_on`. `then` is raised in place of making the consumer."""
    port, reached, go_on = app.backend.transport, asyncio.Event(), asyncio.Event()
    create = port.create_consumer

    async def create_late(spec):
        if spec.name == consumer:
            reached.set()
            await go_on.wait()
            if then is not None:
                raise then
        await create(spec)

    monkeypatch.setattr(port, "create_consumer", create_late)
    return reached, go_on


async def test_versions_deployed_at_once_are_all_stored(connect, name):
    async def deploy(number):
        async with connect() as app:
            await app.deploy(version(name, number), activate=False)

    await asyncio.gather(*map(deploy, [1, 2, 3, 1, 2, 3]))
    async with connect() as app:
        assert await app.versions() == ["1", "2", "3"]


async def test_a_cancelled_deploy_gives_up_its_turn(app, monkeypatch):
    reached, _ = stall_at(app, "normal~own1", monkeypatch)
    deploy = asyncio.create_task(app.deploy(version(app, 1)))
    await reached.wait()
    deploy.cancel()
    await asyncio.wait([deploy])
    monkeypatch.setattr(setup_lock, "_STALE_SECONDS", 3600)
    await app.deploy(version(app, 2))
    assert await app.versions() == ["2"]


async def test_a_frozen_deploy_is_overtaken_and_then_removes_nothing(connect, app, monkeypatch):
    monkeypatch.setattr(setup_lock, "_STALE_SECONDS", 0.5)
    monkeypatch.setattr(setup_lock, "_RENEW_SECONDS", 0.4)
    reached, go_on = stall_at(app, "normal~shared", monkeypatch, mesh.ServerError("refused"))
    frozen = asyncio.create_task(app.deploy(version(app, 1)))
    await reached.wait()
    async with connect() as other:
        await other.deploy(version(app, 1))
        go_on.set()
        with pytest.raises(mesh.ServerError, match="refused"):
            await frozen
        port, layout = other.backend.transport, other.backend.layout
        assert {each.name for each in layout.streams()} <= set(await port.stream_names())
        assert len(await port.consumers(layout.tasks)) == 2


async def test_no_stream_is_made_while_its_namesake_is_being_deleted(connect, app, monkeypatch):
    """The server forgets a stream first, and then removes its folder, whoever has it by then."""
    _, refuse = stall_at(app, "router", monkeypatch, mesh.ServerError("refused"))
    refuse.set()
    port, meta = app.backend.transport, app.backend.layout.meta
    delete, forgotten, removed = port.delete_stream, asyncio.Event(), asyncio.Event()

    async def delete_slowly(stream):
        await delete(stream)
        if stream == meta:
            forgotten.set()
            await removed.wait()

    monkeypatch.setattr(port, "delete_stream", delete_slowly)
    refused = asyncio.create_task(app.deploy(version(app, 1)))
    await forgotten.wait()
    async with connect() as other:
        pings = []
        await port.listen(app.backend.layout.removing, pings.append)
        await port.flush()
        deploy = asyncio.create_task(other.deploy(version(app, 1)))
        await until(lambda: len(pings) > 1 or deploy.done())
        assert meta not in await port.stream_names()
        removed.set()
        with pytest.raises(mesh.ServerError, match="refused"):
            await refused
        await deploy
        assert await other.versions() == ["1"]


async def test_a_job_that_was_started_during_a_refused_deploy_is_kept(app, monkeypatch):
    reached, go_on = stall_at(app, "router", monkeypatch, mesh.ServerError("refused"))
    steps = flow(app, chain("run", {"type": "hook"}))
    refused = asyncio.create_task(app.deploy(steps))
    await reached.wait()
    await app.backend.transport.append(f"mesh.{app.name}.start.run", b"{}", {"Mesh-Job-Id": "A"})
    go_on.set()
    with pytest.raises(mesh.ServerError, match="refused"):
        await refused
    monkeypatch.undo()
    await app.deploy(steps)
    async with app.serve():
        await until(partial(last_record, app.backend, "A", JobHead))
        assert await app.job("A").result(timeout=60) == {}
