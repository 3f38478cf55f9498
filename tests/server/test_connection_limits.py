"""Limits on one connection are named, and never lead to a loop of reconnections."""

import asyncio
from functools import partial

import pytest

import mesh
from mesh.client.connect import open_transport
from mesh.store.retries import with_retries
from mesh.transport.port import StreamSpec
from tests.server.support import LOGIN, account, echo, echo_flow, open_and_close, run_a_job
from tests.support.flows import chain, flow, until, worker
from tests.support.servers import Server


@pytest.mark.parametrize(
    "config",
    ["max_subscriptions: 7\n" + account(), account(limits="max_subscriptions: 9")],
    ids=["server", "account"],
)
async def test_work_comes_before_notices_at_max_subscriptions(tmp_path, config, caplog):
    """The work needs seven: one for answers, five for the router's pulls, one for the worker's."""
    with Server(tmp_path, config=config) as server:
        async with mesh.connect("shop", server.url, **LOGIN) as app:
            await app.deploy(echo_flow(app))
            jobs = [await app.publish("run", {"n": n}) for n in range(20)]
            results = asyncio.gather(*(job.result(timeout=60) for job in jobs))
            await until(lambda: "maximum subscriptions exceeded" in caplog.text)
            async with app.serve(echo):
                assert await results == [{"echo": {"n": n}} for n in range(20)]
                assert "lost the connection" not in caplog.text
                server.kill()
                server.start()
                assert await app.request("run", timeout=60) == {"echo": {}}
    assert caplog.text.count("lost the connection") == 1


async def test_a_subscription_that_found_no_room_gets_the_next_that_is_free(tmp_path):
    with Server(tmp_path, config="max_subscriptions: 3") as server:
        async with mesh.connect("shop", server.url) as app:
            port, heard = app.backend.transport, []
            stop = await port.listen("first", heard.append)
            await port.listen("second", heard.append)
            await port.flush()
            stop()
            port.notify("second", b"")
            await until(lambda: heard)


async def test_too_few_subscriptions_for_the_work_are_named(tmp_path, caplog):
    with Server(tmp_path, config="max_subscriptions: 1") as server:
        async with mesh.connect("shop", server.url) as app:
            await app.deploy(echo_flow(app))
            with pytest.raises(mesh.ServerError, match="max_subscriptions"):
                async with app.serve(echo, stop_on_permanent_rejection=True):
                    await asyncio.sleep(60)
            with pytest.raises(mesh.ServerError, match="max_subscriptions"):
                async with app.subscribe("ran") as events:
                    await anext(events)
    assert "lost the connection" not in caplog.text


async def test_max_sub_tokens_is_named(tmp_path, caplog):
    with Server(tmp_path / "three", config="max_sub_tokens: 3") as server:
        await run_a_job(server.url)
    assert "max_sub_tokens" in caplog.text
    assert "lost the connection" not in caplog.text
    with (
        Server(tmp_path / "two", config="max_sub_tokens: 2") as server,
        pytest.raises(mesh.PermissionDenied, match="max_sub_tokens"),
    ):
        await open_and_close(server.url)


async def test_an_inbox_prefix_that_the_server_reserves(nats_url, name):
    async with mesh.connect(name, nats_url, inbox_prefix="_R_") as app:
        with pytest.raises(mesh.PermissionDenied, match="set another inbox_prefix"):
            await app.versions()


async def test_an_accounts_max_payload_counts(tmp_path):
    with Server(tmp_path, config=account(limits="max_payload: 100KB")) as server:
        with pytest.raises(mesh.ServerError, match="max_payload under 512 KB"):
            await open_and_close(server.url, **LOGIN)
        server.reload(account(limits="max_payload: 512KB"))
        async with mesh.connect("shop", server.url, **LOGIN) as app:
            await app.deploy(echo_flow(app))
            async with app.serve(echo):
                data = {"text": "x" * 900_000}
                assert await app.request("run", data, timeout=60) == {"echo": data}


async def test_a_max_payload_that_is_lowered_later_is_named(tmp_path, impatient, caplog):
    with Server(tmp_path) as server:
        async with mesh.connect("shop", server.url) as app:
            await app.deploy(echo_flow(app))
            server.reload("max_payload: 10KB")
            with pytest.raises((mesh.Timeout, mesh.ServerError), match="max_payload"):
                await app.publish("run", {"text": "x" * 100_000})
            await until(lambda: "max_payload under 512 KB" in caplog.text)


async def test_reads_shrink_to_fit_a_low_max_pending(tmp_path):
    with Server(tmp_path, config="max_pending: 2MB") as server:
        async with open_transport(server.url) as port:
            await port.create_stream(StreamSpec("large", ["large"]))
            for _ in range(40):
                await port.append("large", b"x" * 250_000)
            found = []
            while len(found) < 40:
                found += await with_retries(
                    "read", partial(port.scan, "large", ">", len(found) + 1, 40)
                )
            assert [each.sequence for each in found] == list(range(1, 41))


async def test_max_control_line_fails_only_what_is_too_long(tmp_path, caplog):
    topic = "x" * 200
    with Server(tmp_path, config="max_control_line: 230") as server:
        async with mesh.connect("shop", server.url) as app:
            with pytest.raises(mesh.ServerError, match=f"max_control_line .*{topic}"):
                await app.deploy(flow(app, chain("run", worker(topic))))
            assert await app.backend.transport.stream_names() == []
            await app.backend.transport.listen(f"{topic}.{topic}", print)
            await app.deploy(echo_flow(app))
            async with app.serve(echo):
                assert await app.request("run", timeout=60) == {"echo": {}}
        assert caplog.text.count("lost the connection") == 1
        with pytest.raises(mesh.ServerError, match="max_control_line"):
            await open_and_close(server.url, token=topic)


@pytest.mark.parametrize(
    "config",
    ["max_connections: 1\n" + account(), account(limits="max_connections: 1")],
    ids=["server", "account"],
)
async def test_max_connections_is_not_taken_for_a_bad_login(tmp_path, config):
    with Server(tmp_path, config=config) as server:
        async with mesh.connect("shop", server.url, **LOGIN):
            for _ in range(20):
                with pytest.raises(mesh.Unavailable, match="max_connections"):
                    await open_and_close(server.url, **LOGIN)
