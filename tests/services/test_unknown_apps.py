"""A misspelt app is refused by whatever reads, and is not created by it."""

import pytest

import mesh
from tests.support.flows import chain, flow


async def listen(app):
    async with app.subscribe(">", group="g"):
        pass


NEED_A_FLOW = [
    lambda app: app.jobs(),
    lambda app: anext(aiter(app.jobs())),
    lambda app: app.jobs().count(),
    lambda app: app.jobs().stats(),
    lambda app: app.jobs.overview(),
    lambda app: app.jobs.rebuild(),
    listen,
]
NEED_AN_APP = [
    lambda app: app.flow(),
    lambda app: app.flow("1"),
    lambda app: app.activate("1"),
    lambda app: app.status(),
    lambda app: app.dead_letters.count(),
    lambda app: app.dead_letters.list(),
    lambda app: app.dead_letters.get(1),
    lambda app: app.job("j").state(),
    lambda app: app.job("j").history(),
    lambda app: app.job("j").result(timeout=30),
    lambda app: anext(app.job("j").follow()),
]


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr("mesh.index.location.user_cache_path", lambda name: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("misspell", [lambda name: name[:-1], str.upper], ids=["cut", "upper"])
async def test_every_read_refuses_and_creates_nothing(connect, app, cache, misspell):
    await app.deploy(flow(app, chain("t")))
    streams = sorted(await app.backend.transport.stream_names())
    async with connect(misspell(app.name)) as wrong:
        for read in NEED_A_FLOW + NEED_AN_APP:
            with pytest.raises(mesh.UnknownApp) as raised:
                await read(wrong)
            said = f"the server has no app {wrong.name}; did you mean {app.name}?"
            assert str(raised.value) == said
        with pytest.raises(mesh.UnknownTopic, match=f"did you mean {app.name}"):
            await wrong.publish("t")
    assert sorted(await app.backend.transport.stream_names()) == streams
    assert not cache.exists()


async def test_serving_a_name_does_not_make_it_an_empty_app(app):
    async with app.serve():
        for read in NEED_A_FLOW:
            with pytest.raises(mesh.UnknownApp, match=f"nothing is deployed to the app {app.name}"):
                await read(app)
        with pytest.raises(mesh.UnknownJob, match="nothing is deployed"):
            await app.job("j").state()
        assert (await app.status()).version is None
        await app.deploy(flow(app, chain("t")), activate=False)
        assert await app.jobs().count() == 0
        assert await app.versions() == ["1"]
        await listen(app)


def test_the_blocking_client_refuses_too(name, nats_url):
    with mesh.sync.connect(name, nats_url) as app:
        for read in (app.jobs().count, app.flow, app.subscribe(">").__enter__):
            with pytest.raises(mesh.UnknownApp, match=name):
                read()
