"""Deploys take turns, and one that stops halfway holds up no other for good."""

import asyncio
from functools import partial

import pytest

import mesh
from mesh.core.format.job import JobHead
from mesh.store import setup_lock
from mesh.store.journals import last_record
from mesh.transport.port import Conflict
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
    _, refuse = stall_at(app, "steps", monkeypatch, mesh.ServerError("refused"))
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
    reached, go_on = stall_at(app, "steps", monkeypatch, mesh.ServerError("refused"))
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


# When the server refuses, or another deploy gets in between


def refuse(app, monkeypatch, operation, target, error=None, then=None):
    """Once, for this subject or stream. `then` is awaited first."""
    port = app.backend.transport
    original = getattr(port, operation)

    async def fail():
        if then is not None:
            await then()
        raise error or mesh.ServerError("refused")

    def refusing(name, *arguments, **options):
        if name != target:
            return original(name, *arguments, **options)
        monkeypatch.setattr(port, operation, original)
        return asyncio.ensure_future(fail())

    monkeypatch.setattr(port, operation, refusing)


async def streams_of(app):
    names = await app.backend.transport.stream_names()
    return [each.name for each in app.backend.layout.streams() if each.name in names]


async def test_a_refused_lock_removes_nothing_of_an_app_that_exists(app, monkeypatch):
    await app.deploy(version(app, 1))
    refuse(app, monkeypatch, "append", app.backend.layout.setup_lock)
    with pytest.raises(mesh.ServerError, match="refused"):
        await app.deploy(version(app, 2))
    assert len(await streams_of(app)) == len(app.backend.layout.streams())
    assert await app.versions() == ["1"]


@pytest.mark.parametrize("is_in_use", [False, True])
async def test_a_refused_lock_removes_its_stream_unless_another_deploy_uses_it(
    connect, app, monkeypatch, is_in_use
):
    async def deploy_from_elsewhere():
        async with connect() as other:
            await other.deploy(version(app, 2))

    then = deploy_from_elsewhere if is_in_use else None
    refuse(app, monkeypatch, "append", app.backend.layout.setup_lock, then=then)
    with pytest.raises(mesh.ServerError, match="refused"):
        await app.deploy(version(app, 1))
    assert await app.versions() == ["2"] * is_in_use
    assert bool(await streams_of(app)) == is_in_use


@pytest.mark.parametrize("refused", ["a consumer", "the catalog"])
async def test_a_refused_first_deploy_leaves_no_version_in_a_stream_that_it_found(
    app, monkeypatch, refused
):
    port, layout = app.backend.transport, app.backend.layout
    await port.create_stream(next(each for each in layout.streams() if each.name == layout.meta))
    if refused == "the catalog":
        refuse(app, monkeypatch, "append", layout.catalog)
    else:
        stall_at(app, "steps", monkeypatch, mesh.ServerError("refused"))[1].set()
    with pytest.raises(mesh.ServerError, match="refused"):
        await app.deploy(version(app, 1))
    assert await streams_of(app) == [layout.meta]
    assert await port.last(layout.meta, layout.version("1")) is None


async def test_a_deploy_that_cannot_clean_up_says_so(app, monkeypatch):
    layout = app.backend.layout
    refuse(app, monkeypatch, "append", layout.catalog)
    refuse(app, monkeypatch, "delete_stream", layout.dead, mesh.ServerError("in use"))
    with pytest.raises(mesh.ServerError, match=r"refused.*may remain: in use"):
        await app.deploy(version(app, 1))


async def test_a_deploy_whose_write_conflicts_takes_another_turn(app, monkeypatch):
    refuse(app, monkeypatch, "append", app.backend.layout.catalog, Conflict("not the last"))
    await app.deploy(version(app, 1))
    assert await app.versions() == ["1"]


async def test_a_slow_deploy_writes_its_lock_again_as_it_goes(app, monkeypatch):
    async def lock():
        return await port.last(layout.meta, layout.setup_lock)

    port, layout = app.backend.transport, app.backend.layout
    first_reached, first_goes_on = stall_at(app, "normal~own1", monkeypatch)
    second_reached, second_goes_on = stall_at(app, "normal~shared", monkeypatch)
    deploy = asyncio.create_task(app.deploy(version(app, 1)))
    await first_reached.wait()
    before = await lock()
    monkeypatch.setattr(setup_lock, "_RENEW_SECONDS", 0.1)
    await asyncio.sleep(0.11)
    first_goes_on.set()
    await second_reached.wait()
    after = await lock()
    assert after.data == before.data and after.sequence > before.sequence
    second_goes_on.set()
    await deploy


async def test_deploying_again_makes_a_consumer_that_was_deleted(app):
    port, tasks = app.backend.transport, app.backend.layout.tasks
    await app.deploy(version(app, 1))
    await port.delete_consumer(tasks, "normal~own1")
    await app.deploy(version(app, 1))
    assert await port.consumer(tasks, "normal~own1") is not None
