"""Connections come back, callers are told meanwhile, and a copy of the store is a backup."""

import asyncio
import shutil

import pytest

import mesh
from mesh.store import retries
from tests.server.support import echo, echo_flow
from tests.support.flows import chain, flow, until, until_waiting, worker
from tests.support.servers import Server


async def test_callers_time_out_while_the_server_is_down(tmp_path, monkeypatch):
    workers, started, finish = mesh.Workers(), asyncio.Event(), asyncio.Event()

    @workers.on("echo")
    async def hold(data):
        started.set()
        await finish.wait()
        return data

    with Server(tmp_path) as server:
        async with mesh.connect("shop", server.url) as app:
            await app.deploy(echo_flow(app))
            async with app.serve(workers) as service:
                job = await app.publish("run", {"n": 1})
                await started.wait()
                server.kill()
                finish.set()
                with monkeypatch.context() as patch:
                    patch.setattr(retries, "CALLER_RETRY_SECONDS", 0.3)
                    calls = [
                        app.publish("run"),
                        app.request("run", timeout=0.3),
                        app.deploy(echo_flow(app)),
                        app.status(),
                        app.throttle("echo"),
                        app.dead_letters.get(1),
                        job.state(),
                        job.history(),
                        job.interrupt(),
                        job.result(timeout=0.3),
                    ]
                    errors = await asyncio.gather(*calls, return_exceptions=True)
                assert list(map(type, errors)) == [mesh.Timeout] * len(calls)
                assert all("server" in str(error) for error in errors), errors
                assert service.describe()["write_retries"]["pending"] > 0

                server.start()
                assert await job.result(timeout=60) == {"echo": {"n": 1}}

                async def caught_up():
                    reports = [each.write_retries for each in (await app.status()).processes]
                    return next((each for each in reports if not each.pending), None)

                report = await until(caught_up)
                assert report.failed >= sum(each.count for each in report.latest) > 0
                assert any(server.url in each.cause for each in report.latest)


async def test_a_frozen_server_is_left_though_writes_are_stuck(tmp_path, caplog):
    """With full buffers, neither the socket nor nats-py would ever give up."""
    data = {"text": "x" * 200_000}
    with Server(tmp_path) as server:
        async with mesh.connect("shop", server.url) as app:
            await app.deploy(echo_flow(app))
            async with app.serve(echo):
                transport, subject = app.backend.transport, app.backend.layout.rate("filler")
                server.pause()
                writes = [transport.append(subject, b"x" * 500_000) for _ in range(100)]
                errors = await asyncio.gather(*writes, return_exceptions=True)
                assert all(isinstance(error, mesh.Unavailable) for error in errors)
                assert "lost the connection" in caplog.text
                server.resume()
                assert await app.request("run", data, timeout=60) == {"echo": data}


async def test_a_value_that_does_not_fit_leaves_the_room_to_others(tmp_path, impatient):
    with Server(tmp_path, config="jetstream { max_file_store: 2MB }") as server:
        async with mesh.connect("shop", server.url) as app:
            await app.deploy(echo_flow(app))
            with pytest.raises(mesh.Timeout, match="the store is full"):
                await app.publish("run", {"text": "x" * 3_000_000})
            await app.publish("run", {"text": "x" * 1_000_000})


async def test_a_copy_of_the_stopped_store_restores_every_kind_of_job(tmp_path):
    approval = {"type": "hook", "signal": {"topic": "approve", "match": {"n": "{{ input.n }}"}}}
    graphs = [
        chain("quick", {"type": "hook"}),
        chain("queued", worker("echo")),
        chain("sleeping", {"type": "hook", "sleep": 2}, worker("echo")),
        chain("waiting", approval, worker("echo")),
    ]
    data = {"n": 1, "text": "x" * 600_000}
    with Server(tmp_path / "old") as old:
        async with mesh.connect("shop", old.url) as app:
            await app.deploy(flow(app, *graphs))
            async with app.serve():
                await app.request("quick", id="finished", timeout=60)
                await until_waiting(await app.publish("queued", data, id="queued"), "echo")
                await until_waiting(await app.publish("waiting", data, id="waiting"), "approve")
                sleeping = await app.publish("sleeping", data, id="sleeping")

                async def has_begun():
                    return len(await sleeping.history()) > 1

                await until(has_begun)
            await app.publish("queued", data, id="unstarted")
    shutil.copytree(old.directory / "store", tmp_path / "new" / "store")
    shutil.rmtree(old.directory)

    with Server(tmp_path / "new") as new:
        async with mesh.connect("shop", new.url) as app, app.serve(echo):
            assert (await app.job("finished").state()).status == "completed"
            await app.signal("approve", {"n": 1})
            for job_id in ("queued", "waiting", "sleeping", "unstarted"):
                assert await app.job(job_id).result(timeout=60) == {"echo": data}
