"""The servers that other tests stand on."""

import nats
import pytest

from tests.support.servers import Cluster, Server


async def append(url, replicas=1):
    connection = await nats.connect(url.split(","))
    try:
        streams = connection.jetstream(timeout=30)
        await streams.add_stream(name="notes", num_replicas=replicas)
        return (await streams.publish("notes", b"")).seq
    finally:
        await connection.close()


async def test_server_restarts_on_its_port_and_store(tmp_path):
    with Server(tmp_path, fsync=True) as server:
        assert await append(server.url) == 1
        server.kill()
        server.start()
        assert await append(server.url) == 2
    assert not server.running


async def test_paused_server_answers_only_once_resumed(tmp_path):
    with Server(tmp_path) as server:
        connection = await nats.connect(server.url)
        server.pause()
        with pytest.raises(TimeoutError):
            await connection.jetstream(timeout=0.05).account_info()
        server.resume()
        assert (await connection.jetstream().account_info()).streams == 0
        await connection.close()


def test_bad_configuration_shows_the_log(tmp_path):
    with pytest.raises(RuntimeError, match="no_such_setting"):
        Server(tmp_path, config="no_such_setting: 1").start()


async def test_cluster_can_replicate_at_once(tmp_path):
    with Cluster(tmp_path) as cluster:
        assert await append(cluster.url, replicas=3) == 1
