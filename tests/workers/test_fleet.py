import asyncio
import socket
from itertools import pairwise

import pytest

import mesh
from tests.support.flows import chain, flow, until, until_waiting, worker
from tests.workers.support import (
    Gate,
    deploy_step,
    publish_many,
    results,
    serving,
    virtually,
    workers_of,
)


async def test_status_shows_processes_queues_and_unserved_topics(app):
    gate = Gate()
    await app.deploy(flow(app, chain("go", worker("work")), chain("lost", worker("nobody"))))
    async with app.serve(), app.serve(workers_of(gate), router=False, worker_id="a.worker_1"):
        await app.publish("go", id="busy")
        await publish_many(app, 2, "lost")
        await until(lambda: gate.running)

        async def settled():
            status = await app.status()
            depths = {queue.topic: queue.depth for queue in status.queues}
            whole = depths == {None: 0, "work": 1, "nobody": 2} and len(status.processes) == 2
            return status if whole else None

        status = await until(settled)
        gate.open.set()
    [router], [process] = status.routers, status.workers
    assert router.worker_id.startswith(socket.gethostname()[:8]) and router.counts["records"] >= 3
    assert (process.worker_id, process.topics, process.state) == ("a.worker_1", ["work"], "up")
    assert (process.running_job_ids, process.counts["running"]) == (["busy"], 1)
    assert (process.restarts, process.write_retries.failed) == (0, 0)
    assert [queue.oldest_seconds is None for queue in status.queues] == [True, False, False]
    assert (status.unserved, status.version) == (["nobody"], "1")


async def test_the_fleet_of_an_unknown_app_and_bad_throttles(app):
    with pytest.raises(mesh.UnknownApp, match=app.name):
        await app.status()
    with pytest.raises(mesh.UnknownApp):
        await app.throttle("work", paused=True)
    for options in ({"rate": 0}, {"rate": "3"}, {"paused": "no"}):
        with pytest.raises(mesh.InvalidOption, match=next(iter(options))):
            await app.throttle("work", **options)


async def test_a_pause_holds_over_restarts_until_it_is_lifted(app, connect, shortcut):
    ran = []
    workers = workers_of(lambda data: ran.append(data))
    await deploy_step(app)
    async with serving(app, workers, shortcut):
        await app.request("go", timeout=30)
        await app.throttle("work", paused=True)
        jobs = [await app.publish("go")]
        await until_waiting(jobs[0], "paused")
    async with connect() as other, serving(other, workers, shortcut):
        jobs.append(await app.publish("go"))
        await until_waiting(jobs[1], "paused")
        assert (await app.status()).throttles == {"work": {"paused": True}}
        assert len(ran) == 1
        await app.throttle("work")
        await results(jobs)
    assert len(ran) == 3


async def test_workers_share_a_rate(app, connect):
    times = []

    async def handler():
        times.append(app.backend.transport.now_ms())

    await deploy_step(app)
    await app.throttle("work", rate=40)
    async with connect() as other, app.serve(workers_of(handler)), other.serve(workers_of(handler)):
        began = app.backend.transport.now_ms()
        await results(await publish_many(app, 21))
    assert len(times) == 21
    assert all(at >= began + 25 * index - 1 for index, at in enumerate(times))


@virtually
async def test_a_rate_is_reached_and_can_be_lifted(app):
    times = []

    async def handler():
        times.append(asyncio.get_running_loop().time())
        await asyncio.sleep(3)

    await deploy_step(app)
    await app.throttle("work", rate=2)
    async with app.serve(workers_of(handler)), app.serve(workers_of(handler)):
        jobs = await publish_many(app, 60)
        await until(lambda: len(times) == 20)
        await app.throttle("work")
        await results(jobs)
    gaps = [later - earlier for earlier, later in pairwise(times[:20])]
    assert gaps == pytest.approx([0.5] * 19, abs=0.01)
    assert times[-1] - times[19] < 1


@virtually
async def test_a_pause_stops_a_task_that_waits_for_its_turn_under_a_rate(app):
    gate = Gate()
    gate.open.set()
    await deploy_step(app)
    await app.throttle("work", rate=0.1)
    async with app.serve(workers_of(gate)):
        jobs = await publish_many(app, 2)
        await asyncio.sleep(1)
        await app.throttle("work", paused=True)
        await asyncio.sleep(60)
        assert len(gate.tasks) == 1
        await app.throttle("work")
        await results(jobs)
