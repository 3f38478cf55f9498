"""A program may start, and read its app, before the flow is deployed."""

from contextlib import nullcontext

import pytest

import mesh
from tests.support.flows import chain, flow


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr("mesh.index.location.user_cache_path", lambda name: tmp_path / "cache")


@pytest.mark.parametrize("is_served", [False, True])
async def test_the_app_is_empty(app, is_served):
    async with app.serve() if is_served else nullcontext():
        await app.jobs.rebuild()
        assert await app.jobs() == []
        assert await app.jobs().count() == 0
        assert await app.versions() == []
        assert await app.dead_letters.count() == 0
        assert await app.dead_letters.list() == []
        for error, call in [
            (mesh.UnknownJob, app.job("j").state),
            (mesh.UnknownJob, app.job("j").history),
            (mesh.UnknownTopic, app.flow),
            (mesh.UnknownTopic, lambda: app.publish("t")),
            (mesh.UnknownVersion, lambda: app.flow("1")),
            (mesh.UnknownVersion, lambda: app.activate("1")),
            (mesh.InvalidOption, lambda: app.dead_letters.get(1)),
        ]:
            with pytest.raises(error):
                await call()


async def test_a_start_on_a_misspelt_app_suggests_the_name(connect, app):
    await app.deploy(flow(app, chain("t")))
    async with connect(app.name.upper()) as wrong:
        with pytest.raises(mesh.UnknownTopic, match=f"did you mean {app.name}"):
            await wrong.publish("t")
