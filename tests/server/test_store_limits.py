"""JetStream's limits: mesh works within them, or says what it needs and leaves nothing behind."""

import asyncio
from contextlib import asynccontextmanager

import nats
import orjson
import pytest

import mesh
from mesh.client.connect import open_transport
from mesh.transport.port import StreamSpec
from tests.server.keys import Key, trusting, write_credentials
from tests.server.support import LOGIN, account, echo, echo_flow, run_a_job
from tests.support.flows import chain, flow, until, worker
from tests.support.servers import Cluster, Server


async def contents(server, **login):
    """Each stream's consumers and subjects."""
    async with open_transport(server.url, **(login or LOGIN)) as port:
        return {
            stream: (
                sorted(each.name for each in await port.consumers(stream)),
                sorted(await port.subject_counts(stream, ">")),
            )
            for stream in await port.stream_names()
        }


@asynccontextmanager
async def limited(tmp_path, limits):
    with Server(tmp_path, config=account(limits)) as server:
        async with mesh.connect("shop", server.url, **LOGIN) as app:
            yield server, app


def with_topics(*topics, version="1"):
    return flow("shop", chain("run", *map(worker, topics)), version=version)


@pytest.mark.parametrize(
    "config",
    [
        account("max_consumers: 5, max_streams: 11, max_ack_pending: 2"),
        account("disk_max_stream_bytes: 1MB, max_file: 50MB, max_mem: 0"),
        account() + "jetstream { limits { max_request_batch: 100, max_ack_pending: 2 } }",
        account() + 'jetstream { limits { max_request_batch: 1, duplicate_window: "1s" } }',
    ],
    ids=["counts", "bytes", "batch of 100", "batch of 1"],
)
async def test_work_goes_on_within_the_limits(tmp_path, config, caplog):
    with Server(tmp_path, config=config) as server:
        async with mesh.connect("shop", server.url, **LOGIN) as app:
            await app.deploy(flow(app, chain("run", worker("echo"), publishes="ran")))
            jobs = [await app.publish("run", {"n": n}) for n in range(120)]
            async with app.subscribe("ran") as events, app.serve():
                async with app.serve(echo, router=False, prefetch=150):
                    results = [await job.result(timeout=60) for job in jobs]
                assert results == [{"echo": {"n": n}} for n in range(120)]
                assert len({(await anext(events)).job_id for _ in jobs}) == 120
    assert caplog.text == ""


@pytest.mark.parametrize(
    "limit", [{"max_batch": 2}, {"max_bytes": 5000}, {"max_expires": 200_000_000}], ids=str
)
async def test_a_consumer_that_was_made_with_limits_is_pulled_within_them(nats_url, name, limit):
    async with open_transport(nats_url) as port, await nats.connect(nats_url) as client:
        await port.create_stream(StreamSpec(name, [name]))
        config = {"durable_name": "own", "ack_policy": "explicit", **limit}
        body = orjson.dumps({"stream_name": name, "config": config})
        await client.request(f"$JS.API.CONSUMER.CREATE.{name}.own", body, 10)
        for _ in range(5):
            await port.append(name, b"x")
        received = []
        await (await port.puller(name, "own", received.append)).pull(5, 30)
        assert [each.sequence for each in received] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("max_streams: 1", "max_streams is reached.*needs 8 streams"),
        ("max_streams: 5", "max_streams is reached.*needs 8 streams"),
        ("max_streams: 7", "max_streams is reached.*needs 8 streams"),
        ("max_bytes_required: true", "has max_bytes_required.*11 streams .* with no max_bytes"),
        ("max_consumers: 4", "max_consumers.*each graph and three more: 5 in all"),
        ("max_consumers: 4", "max_consumers.*each worker topic and priority: 5 in all"),
        ("max_file: 10", r"store is full.*needs [\d,]+ bytes"),
        ("max_file: 300", r"store is full.*needs [\d,]+ bytes"),
    ],
)
async def test_a_refused_first_deploy_names_the_need_and_leaves_nothing(tmp_path, limits, message):
    async with limited(tmp_path, limits) as (server, app):
        with pytest.raises(mesh.ServerError, match=message):
            await app.deploy(with_topics(*"abcd", "echo"))
        assert await contents(server) == {}
        server.reload(account())
        await app.deploy(with_topics(*"abcd", "echo"))
        assert await app.versions() == ["1"]


async def test_a_refused_serve_leaves_nothing(tmp_path):
    async with limited(tmp_path, "max_streams: 8") as (server, _):
        async with mesh.connect("shop", server.url, shards=4, **LOGIN) as app:
            with pytest.raises(mesh.ServerError, match="needs 11 streams"):
                async with app.serve():
                    pass
        assert await contents(server) == {}
        await run_a_job(server.url, shards=1, **LOGIN)


async def test_a_refused_deploy_keeps_what_was_there(tmp_path):
    async with limited(tmp_path, "max_streams: 8") as (server, app):
        layout, port = app.backend.layout, app.backend.transport
        for spec in layout.streams():
            if spec.name in (layout.meta, layout.tasks):
                await port.create_stream(spec)
        await port.create_stream(StreamSpec("OTHER", ["other"]))
        before = await contents(server)
        with pytest.raises(mesh.ServerError, match="max_streams"):
            await app.deploy(echo_flow(app))
        assert await contents(server) == before


async def test_subjects_that_another_stream_holds_refuse_the_deploy(tmp_path):
    async with limited(tmp_path, "") as (server, app):
        await app.backend.transport.create_stream(StreamSpec("OTHER", ["mesh.>"]))
        with pytest.raises(mesh.ServerError, match="subjects overlap"):
            await app.deploy(echo_flow(app))
        assert list(await contents(server)) == ["OTHER"]


async def test_a_refused_version_leaves_the_running_app_as_it_was(tmp_path):
    async with limited(tmp_path, "max_consumers: 5") as (server, app):
        await app.deploy(echo_flow(app))
        before = await contents(server)
        with pytest.raises(
            mesh.ServerError, match=r"max_consumers.*Version 2 needs.*priority: 6 in all"
        ):
            await app.deploy(with_topics(*"abcde", "echo", version="2"))
        assert await contents(server) == before
        with pytest.raises(mesh.ServerError, match=r"max_consumers.*three more: 7 in all"):
            await app.deploy(flow(app, chain("run", worker("a")), chain("more"), version="2"))
        assert await contents(server) == before
        await app.deploy(with_topics("echo", "a", version="2"), activate=False)
        async with app.serve(echo):
            assert await app.request("run", timeout=60) == {"echo": {}}


async def test_a_consumer_that_a_worker_has_begun_to_use_stays(tmp_path, monkeypatch):
    async with limited(tmp_path, "max_consumers: 5") as (server, app):
        await app.deploy(with_topics())
        port, tasks = app.backend.transport, app.backend.layout.tasks
        create, reached, go_on = port.create_consumer, asyncio.Event(), asyncio.Event()

        async def create_slowly(spec):
            if spec.name == "normal~z":
                reached.set()
                await go_on.wait()
            await create(spec)

        async def is_pulled():
            return (await port.consumer(tasks, "normal~echo")).pulls

        monkeypatch.setattr(port, "create_consumer", create_slowly)
        deploy = asyncio.create_task(app.deploy(with_topics(*"abcd", "echo", "z", version="2")))
        await reached.wait()
        async with mesh.connect("shop", server.url, **LOGIN) as other, other.serve(echo):
            await until(is_pulled)
            go_on.set()
            with pytest.raises(mesh.ServerError, match="max_consumers"):
                await deploy
            assert [each.name for each in await port.consumers(tasks)] == ["normal~echo"]


async def deploy_alone(server, shards):
    async with mesh.connect("shop", server.url, shards=shards, **LOGIN) as app:
        await app.deploy(echo_flow(app))


async def test_deploys_that_are_all_refused_at_once_leave_nothing(tmp_path):
    with Server(tmp_path, config=account("max_streams: 8")) as server:
        deploys = [deploy_alone(server, 4) for _ in range(5)]
        for error in await asyncio.gather(*deploys, return_exceptions=True):
            assert "needs 11 streams" in str(error)
        assert await contents(server) == {}


@pytest.mark.parametrize("place", range(3))
async def test_refused_deploys_do_not_harm_one_that_fits(tmp_path, place):
    with Server(tmp_path, config=account("max_streams: 8")) as server:
        deploys = [deploy_alone(server, 1 if each == place else 4) for each in range(3)]
        assert (await asyncio.gather(*deploys, return_exceptions=True))[place] is None
        assert len(await contents(server)) == 8
        await run_a_job(server.url, **LOGIN)


def tiered(folder, **tiers):
    """A server's settings, and the login of an account with these tiers."""
    owner, unlimited = Key("account"), {"disk_storage": -1, "streams": -1, "consumer": -1}
    write_credentials(folder / "user.creds", owner)
    config = trusting(owner, tiered_limits={name: unlimited | tiers[name] for name in tiers})
    return config, {"credentials": folder / "user.creds"}


@pytest.mark.parametrize(
    "tiers", [{"R1": {"consumer": 5}}, {"R1": {}, "R3": {"consumer": 5}}], ids=["R1", "R1, R3"]
)
async def test_one_server_uses_the_tier_for_one_replica(tmp_path, tiers, caplog):
    config, login = tiered(tmp_path, **tiers)
    with Server(tmp_path, config=config) as server:
        await run_a_job(server.url, **login)
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("tiers", "message"),
    [({"R5": {}}, "no tier for this number of replicas"), ({"R1": {"streams": 4}}, "max_streams")],
)
async def test_a_tier_that_will_not_do(tmp_path, tiers, message):
    config, login = tiered(tmp_path, **tiers)
    with Server(tmp_path, config=config) as server:
        with pytest.raises(mesh.ServerError, match=message):
            await run_a_job(server.url, **login)
        assert await contents(server, **login) == {}


async def test_a_cluster_that_is_at_its_limit_is_left_empty(tmp_path):
    config = account() + "jetstream { limits { max_ha_assets: 4 } }"
    with Cluster(tmp_path, config=config) as cluster:
        with pytest.raises(mesh.ServerError, match=r"max_ha_assets.*needs 8 streams"):
            await deploy_alone(cluster, 1)
        assert await contents(cluster) == {}
        for server in cluster.servers:
            server.kill()
