"""Replicas, the loss of a node, leaf nodes and domains."""

from contextlib import suppress

import nats
import pytest

import mesh
from tests.server.support import echo, echo_flow, open_and_close, run_a_job
from tests.support.flows import until
from tests.support.servers import HOST, Cluster, Server, free_port


async def replica_counts(url):
    async with await nats.connect(url) as client:
        return {each.config.num_replicas for each in await client.jetstream().streams_info()}


async def test_three_replicas_outlive_the_only_node_that_was_named(tmp_path):
    """A node that is cut off is harder to leave than a dead one: it still answers pings."""
    with Cluster(tmp_path, relays=True) as cluster:
        named = cluster.servers[0]
        async with mesh.connect("shop", named.url, shards=1) as app:
            await app.deploy(echo_flow(app))
            assert await replica_counts(named.url) == {3}
            job = await app.publish("run", {"n": 1})
            cluster.cut_off(named)

            async def is_served_elsewhere():
                with suppress(mesh.Timeout):
                    return await app.publish("run")

            await until(is_served_elsewhere, 90)
            named.kill()
            async with app.serve(echo):
                assert await job.result(timeout=90) == {"echo": {"n": 1}}
        for server in cluster.servers:
            server.kill()


async def test_two_nodes_keep_two_replicas(tmp_path):
    with Cluster(tmp_path, 2) as cluster:
        await run_a_job(cluster.url, shards=1)
        assert await replica_counts(cluster.servers[0].url) == {2}


async def test_a_domain_is_reached_through_a_leaf_node(tmp_path, monkeypatch):
    address = f"{HOST}:{free_port()}"
    hub = Server(
        tmp_path / "hub", config=f"jetstream {{ domain: hub }}\nleaf {{ listen: {address} }}"
    )
    remote = f'leaf {{ remotes: [{{url: "nats://{address}"}}] }}\njetstream {{ domain: edge }}'
    with hub, Server(tmp_path / "edge", config=remote) as edge:

        async def is_joined():
            with suppress(mesh.ServerError):
                await open_and_close(edge.url, domain="hub")
                return True
            return False

        await until(is_joined)
        with pytest.raises(mesh.ServerError, match="reaches no JetStream domain elsewhere"):
            await open_and_close(edge.url, domain="elsewhere")
        await run_a_job(edge.url, domain="hub")
        monkeypatch.setenv("MESH_DOMAIN", "hub")
        await run_a_job(edge.url)
        assert await replica_counts(hub.url) == {1}
        assert await replica_counts(edge.url) == set()
