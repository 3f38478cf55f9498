"""A server that is about to stop is left at once, if there is another."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress

import mesh
from mesh.client.connect import open_transport
from mesh.transport.port import ConsumerSpec, NoListener, StreamSpec
from tests.server.support import echo_flow
from tests.support.flows import until
from tests.support.servers import HOST, Cluster, Relay, Server

# So long that only a client which leaves by itself is gone before the test's time is up.
LINGERING = 'lame_duck_grace_period: "5m"\nlame_duck_duration: "10m"\n'


async def test_jobs_go_on_through_another_node(tmp_path, caplog):
    workers, runs, moved = mesh.Workers(), Counter(), asyncio.Event()

    @workers.on("echo")
    async def count(data):
        runs[data["n"]] += 1
        if data["n"] == "held":
            await moved.wait()
        return data

    with Cluster(tmp_path, config=LINGERING) as cluster:
        duck = cluster.servers[0]
        async with (
            mesh.connect("shop", duck.url, shards=1) as app,
            mesh.connect("shop", duck.url) as hand,
        ):
            await app.deploy(echo_flow(app))
            async with app.serve(), hand.serve(workers, router=False):
                jobs = {"held": await app.publish("run", {"n": "held"})}
                await until(lambda: runs)
                signalled = asyncio.create_task(asyncio.to_thread(duck.enter_lame_duck_mode))
                async with asyncio.timeout(60):
                    while caplog.text.count("moved from") < 2:
                        jobs[len(jobs)] = await app.publish("run", {"n": len(jobs)})
                        await asyncio.sleep(0.02)
                await signalled
                moved.set()
                for n, job in jobs.items():
                    assert await job.result(timeout=90) == {"echo": {"n": n}}
                assert runs == Counter(list(jobs))
                assert "lost the connection" not in caplog.text
        for server in cluster.servers:
            server.kill()


def user(name, permissions=""):
    return f"{{user: {name}, password: x, permissions: {{ {permissions} }} }}"


async def test_no_message_is_lost_repeated_or_reordered_by_the_move(tmp_path, caplog, monkeypatch):
    """The stream and the sender are on other nodes, so that only the move could do harm."""
    restricted = user("answers", 'publish: "$JS.API.INFO", allow_responses: true')
    users = f"authorization {{ users: [{user('all')}, {restricted}] }}"
    with Cluster(tmp_path, config=LINGERING + users) as cluster:
        login = {"user": "all", "password": "x"}
        async with open_transport(cluster.url, **login) as port:
            await port.create_stream(StreamSpec("numbers", ["number"], replicas=1))
            await port.create_consumer(ConsumerSpec("numbers", "reader", "number"))
        home = await until(lambda: cluster.leader("numbers"))
        duck = next(each for each in cluster.servers if each is not home)
        relay = Relay(duck.port)

        def delay_the_last_writes(record):
            if f"{relay.port} is in lame duck mode" in record.getMessage():
                relay.passable.clear()
                asyncio.get_running_loop().call_later(0.3, relay.passable.set)
            return True

        monkeypatch.setattr(logging.getLogger("mesh"), "filters", [delay_the_last_writes])
        async with (
            open_transport(f"{HOST}:{relay.port}", **login) as port,
            open_transport(duck.url, user="answers", password="x") as answerer,
            open_transport(home.url, **login) as sender,
        ):
            appends, delivered, heard, asked = [], [], [], []

            def receive(delivery):
                delivered.append(delivery.sequence)
                port.acknowledge_nowait(delivery)

            async def is_heard():
                with suppress(NoListener):
                    return await sender.ask("ready", b"yes", 10)

            await answerer.listen("slow", asked.append, "group")
            await port.listen("notice", lambda notice: heard.append(int(notice.data)))
            await answerer.flush()
            await port.listen("ready", lambda notice: port.notify(notice.reply, notice.data))
            await until(is_heard)
            call = asyncio.create_task(port.ask("slow", b"", 120))
            await until(lambda: asked)
            puller = await port.puller("numbers", "reader", receive)
            pull = asyncio.create_task(puller.pull(1_000_000, 120))

            signalled = asyncio.create_task(asyncio.to_thread(duck.enter_lame_duck_mode))
            after_the_move = 0
            async with asyncio.timeout(60):
                while after_the_move < 1000:
                    sender.notify("notice", b"%d" % len(appends))
                    appends.append(port.append("number", b""))
                    after_the_move += caplog.text.count("moved from") == 2
                    await asyncio.sleep(0.001)
            await signalled
            answerer.notify(asked[0].reply, b"late")
            assert await call == b"late"
            count = len(appends)
            assert await asyncio.gather(*appends) == list(range(1, count + 1))
            await until(lambda: min(len(delivered), len(heard)) >= count)
            assert sorted(delivered) == list(range(1, count + 1))
            assert sorted(heard) == list(range(count))
            await puller.close()
            await pull
        relay.close()
        for server in cluster.servers:
            server.kill()


async def test_with_nowhere_to_go_the_connection_stays(tmp_path, caplog):
    with Server(tmp_path / "duck", config=LINGERING) as duck:
        other = Server(tmp_path / "other")
        async with open_transport(f"{duck.url},{other.url}") as port:
            await port.listen("echo", lambda notice: port.notify(notice.reply, notice.data))
            duck.enter_lame_duck_mode()
            await until(lambda: "lame duck mode" in caplog.text)
            assert await port.ask("echo", b"here", 10) == b"here"
            with other:
                await until(lambda: f"moved from {duck.url} to {other.url}" in caplog.text)
                assert await port.ask("echo", b"there", 10) == b"there"
                assert await port.stream_names() == []
                assert "lost the connection" not in caplog.text
        duck.kill()
