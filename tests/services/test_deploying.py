"""Which version is active after deploys, rollbacks and restarts."""

import asyncio

import orjson
import pytest

import mesh
from mesh.core.format.base import replace
from mesh.core.format.codec import as_json
from mesh.flow.load import load_flow
from tests.support.flows import chain, flow


def numbered(app, version, *graphs):
    mark = {"type": "hook", "job": {"maps": {"version": version}}}
    return flow(app, chain("t", mark), *graphs, version=version)


async def deploy(app, *versions, **options):
    for version in versions:
        await app.deploy(numbered(app, version), **options)
    return (await app.flow()).version


async def deploy_without_marks(app, version, activate=True):
    """As format 1 did."""
    backend, catalog = app.backend, app.backend.catalog
    await catalog.store(load_flow(numbered(app, version)))
    if activate:
        record = as_json(replace(catalog.record, once_active_below=0))
        record |= {"format": 1, "active": version, "activated": catalog.record.activated + 1}
        await backend.transport.append(backend.layout.catalog, orjson.dumps(record))
        await catalog.refresh()


async def test_an_old_process_that_restarts_rolls_nothing_back(connect, caplog):
    async with connect() as new:
        assert await deploy(new, "1", "2", "2") == "2"
    assert not caplog.text
    async with connect() as old, old.serve():
        await deploy(old, "1")
        assert await old.request("t", timeout=30) == {"version": "2"}
    assert "has been active before, so version 2 stays active" in caplog.text
    assert "app.activate('1')" in caplog.text


async def test_a_version_that_was_only_stored_is_new(app):
    await deploy(app, "2")
    assert await deploy(app, "1", activate=False) == "2"
    assert await deploy(app, "3", "1") == "1"


async def test_a_redeploy_does_not_undo_a_rollback(app):
    await deploy(app, "1", "2")
    await app.activate("1")
    assert await deploy(app, "2") == "1"
    await app.activate("2")
    assert await deploy(app, "1") == "2"
    assert await deploy(app, "3") == "3"


async def test_a_removed_version_is_remembered(connect):
    async with connect() as app:
        await deploy(app, "1", "2")
        layout = app.backend.layout
        await app.backend.transport.purge(layout.meta, layout.version("1"))
        assert await app.versions() == ["2"]
    async with connect() as app:
        assert await deploy(app, "1") == "2"


async def test_racing_deploys_activate_each_version_once(connect):
    async with connect() as one, connect() as two, connect() as three:
        await deploy(one, "1")
        await asyncio.gather(deploy(one, "1", "1"), deploy(two, "2"), deploy(three, "3"))
        winner = (await one.status()).version
        assert winner in ("2", "3")
        await asyncio.gather(deploy(one, "1"), deploy(two, "2"), deploy(three, "3"))
        assert (await one.status()).version == winner


async def test_a_deploy_that_is_overtaken_chooses_again(connect, monkeypatch):
    async with connect() as slow, connect() as fast:
        await deploy(slow, "1")
        await deploy(slow, "2", activate=False)
        append = slow.backend.transport.append

        async def overtaken(subject, *arguments, **options):
            if subject == slow.backend.layout.catalog:
                monkeypatch.undo()
                await deploy(fast, "2", "3")
            return await append(subject, *arguments, **options)

        monkeypatch.setattr(slow.backend.transport, "append", overtaken)
        assert await deploy(slow, "2") == "3"


@pytest.mark.parametrize("first", ["1", "3", "4"])
async def test_the_versions_of_the_first_release_count_as_having_been_active(app, first):
    for version in ("1", "2"):
        await deploy_without_marks(app, version)
    await deploy_without_marks(app, "3", activate=False)
    await deploy(app, first, activate=False)
    assert await deploy(app, "1") == "2"
    assert await deploy(app, "3", "2") == "3"
    assert await deploy(app, "4", "1", "2", "3") == "4"


async def test_a_fleet_that_is_half_upgraded_is_not_rolled_back(app):
    await deploy(app, "1")
    for version in ("2", "3"):
        await deploy_without_marks(app, version)
    assert await deploy(app, "1", "2") == "3"


async def test_a_job_and_its_awaited_child_can_run_on_another_version(app):
    parent = chain("parent", {"type": "await", "topic": "t", "job": {"maps": "{{ output }}"}})
    await app.deploy(numbered(app, "2", parent), activate=False)
    with pytest.raises(mesh.UnknownTopic, match="no active flow"):
        await app.publish("t", version="2")
    await deploy(app, "1")
    async with app.serve():
        assert await app.request("parent", version="2", timeout=30) == {"version": "2"}
        assert await app.request("t", timeout=30) == {"version": "1"}
    with pytest.raises(mesh.UnknownVersion):
        await app.publish("t", version="3")
    with pytest.raises(mesh.InvalidOption, match="version"):
        await app.publish("t", version=2)


def test_the_blocking_app_keeps_the_newer_version(mesh_app):
    app = mesh_app(numbered("shop", "1"))
    for version in ("2", "1"):
        app.deploy(numbered(app, version))
    assert app.request("t", timeout=30) == {"version": "2"}
    assert app.publish("t", version="1").result(timeout=30) == {"version": "1"}
